"""Checks what goes into an agent and what comes out, and acts when a check fails."""

import re
import unicodedata
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, Protocol, TypeVar, get_args

from sennit.agents.kinds import GUARD
from sennit.agents.prompts import as_data
from sennit.errors import Blocked, InvalidValue, UsageError
from sennit.extend import CallKey, Marked, RunContext, codec
from sennit.extend.checks import Signature, suggest
from sennit.extend.labels import beneath, edit_of, labelled, marks_for
from sennit.models import Model

T = TypeVar("T")
Side = Literal["input", "output"]
Then = Literal["repair", "block", "ask"]


@dataclass(frozen=True)
class Fixed(Generic[T]):
    """A check, or the person who was asked, gives a fixed value to have it used instead."""

    value: T


@dataclass(frozen=True)
class _Finding(Generic[T]):
    problem: str = ""
    fixed: Fixed[T] | None = None


@dataclass(frozen=True)
class Judgement:
    """A judgement is a model's verdict on whether something keeps a rule, with what is wrong if not."""

    passed: bool
    problem: str = ""


class Guard:
    """A guard checks an agent's input or output, as `on` says.

    `check` is a function of the input's text or the typed output, or a rule in words for `model` to judge.
    A function returns None or True to pass, False or a text that says what is wrong, or `Fixed(value)`.
    If it fails, `then` decides: "repair" has the model try again, "block" raises Blocked, and "ask" asks
    a person with the role `to`.
    """

    def __init__(
        self,
        check: Callable[[Any], Any] | str,
        *,
        on: Side = "output",
        then: Then = "repair",
        to: str | None = None,
        model: Model | None = None,
        name: str | None = None,
    ) -> None:
        self.name = name or ("judge" if isinstance(check, str) else Signature.name_of(check))
        for option, value, choices in (("on", on, get_args(Side)), ("then", then, get_args(Then))):
            if value not in choices:
                raise UsageError(
                    f"`{option}` of the guard {self.name!r} is {value!r}. {suggest(value, choices)}"
                )
        if isinstance(check, str) != (model is not None):
            raise UsageError(f"Give the guard {self.name!r} a function, or a rule in words with a `model`.")
        self.check, self.on, self.then, self.to, self.model = check, on, then, to, model


class GuardedAgent(Protocol):
    """This is what a guard needs to know of the agent that it guards."""

    name: str
    description: str
    clearance: frozenset[str]

    @property
    def labels(self) -> frozenset[str]: ...

    @property
    def output_type(self) -> Any: ...


Judge = Callable[[str, Model, str, Any], Awaitable[Judgement]]
"""A judge has a model decide on a rule. It takes the guard's name, its model, instructions and a subject."""


class GuardRunner:
    """A guard runner applies guards for one agent. It is given its `judge`, since that is an agent too."""

    def __init__(self, agent: GuardedAgent, judge: Judge) -> None:
        self._agent, self._judge = agent, judge

    async def apply(self, guards: Iterable[Guard], where: str, value: Any, request: str) -> Any:
        """Return the value to go on with. Raise Blocked, or InvalidValue if the model is to repair it."""
        counts: dict[str, int] = {}
        for guard in guards:
            # A guard is found again by its name, so adding one leaves a run that waits on another alone.
            counts[guard.name] = counts.get(guard.name, 0) + 1
            position = f"guard:{CallKey.escape(guard.name)}#{where}.{counts[guard.name]}"
            value = await self._apply_one(guard, position, value, request)
        return value

    async def _apply_one(self, guard: Guard, position: str, value: Any, request: str) -> Any:
        guarded_type: Any = self._guarded_type(guard)
        body, findings = partial(self._check, guard, value, request), codec(_Finding[guarded_type])
        found = await RunContext.current().call(GUARD, guard.name, position, body, findings)
        if found.fixed or not found.problem:
            return found.fixed.value if found.fixed else value
        if guard.then == "repair" and guard.on == "output":
            raise InvalidValue(found.problem)
        if guard.then == "ask" and (verdict := await self._ask(guard, position, value, found.problem)):
            return value if verdict is True else verdict.value
        why = "The run's journal says why." if self._agent.labels else found.problem
        raise Blocked(f"The guard {guard.name!r} blocked the {guard.on} of {self._agent.name!r}. {why}")

    def _guarded_type(self, guard: Guard) -> Any:
        return self._agent.output_type if guard.on == "output" else str

    async def _ask(self, guard: Guard, position: str, value: Any, problem: str) -> Any:
        """Return a person's verdict, which is True, False or a Fixed value."""
        agent = self._agent
        guarded_type: Any = self._guarded_type(guard)
        shown = Marked.of(value, guard.name, guarded_type)
        marks = beneath(shown.marks, guard.on) + beneath(marks_for(agent.labels), "problem")
        marks += beneath(marks_for(agent.clearance), guard.on) if guarded_type is str else []
        own = labelled(value, [(path[1:], labels) for path, labels in marks if path[0] == guard.on])
        prompt = f"{guard.name} objects to the {guard.on} of {agent.name}. Let it through?"
        chinese = {"input": "输入", "output": "输出", "problem": "问题"}
        chinese[prompt] = f"{guard.name} 拦下了 {agent.name} 的{chinese[guard.on]}。是否放行？"
        return await RunContext.current().ask(
            f"{position}:ask",
            prompt,
            bool | Fixed[guarded_type],
            about=Marked({guard.on: shown.data, "problem": problem}, marks),
            to=guard.to,
            kind="approval",
            translations={"zh": chinese},
            adjust=lambda verdict: (
                verdict if isinstance(verdict, bool) else Fixed(edit_of(own, verdict.value))
            ),
        )

    async def _check(self, guard: Guard, value: Any, request: str) -> _Finding[Any]:
        context = RunContext.current()
        context.mark_private(self._agent.labels)
        if isinstance(guard.check, str):
            with context.private(self._agent.labels):
                result = await self._judged(guard, value, request)
        else:
            result = await context.in_thread(partial(guard.check, value))
        if isinstance(result, Fixed):
            try:
                codec(self._guarded_type(guard)).encode(result.value, "its Fixed value")
            except InvalidValue as error:
                raise UsageError(f"The guard {guard.name!r} is at fault. {error}") from None
            return _Finding(fixed=result)
        if not isinstance(result, str | bool | None):
            raise UsageError(
                f"The guard {guard.name!r} returned a {type(result).__name__}. Return None, True, False, "
                "a text that says what is wrong, or Fixed(value)."
            )
        if isinstance(result, str):
            return _Finding(result)
        return _Finding(f"It fails {guard.name}." if result is False else "")

    async def _judged(self, guard: Guard, value: Any, request: str) -> bool | str:
        """Return True if the guard's model finds that the value keeps the rule, and else what is wrong."""
        assert guard.model is not None
        agent = self._agent
        rule = (
            f"Judge whether the {guard.on} below keeps this rule. If not, say what is wrong.\n{guard.check}"
        )
        subject = {"goal": agent.description, "input": request, guard.on: as_data(value, agent.labels)}
        judgement = await self._judge(guard.name, guard.model, rule, subject)
        return judgement.passed or judgement.problem or f"It breaks the rule: {guard.check}"


def banned_words(words: Iterable[str]) -> Callable[[Any], str | None]:
    """Make a check for whole words or phrases, in any case or width. In Chinese, they match anywhere."""
    listed = [word for word in ([words] if isinstance(words, str) else words) if word.strip()]
    patterns = {word: re.compile(_whole(_plain(word))) for word in listed}

    def banned_words(value: Any) -> str | None:
        text = _plain("\n".join(_texts(Marked.of(value, "the guarded value").data)))
        found = [word for word, pattern in patterns.items() if pattern.search(text)]
        return f"It must not say {', '.join(map(repr, found))}." if found else None

    return banned_words


def cites(pattern: str, known: Collection[str]) -> Callable[[Any], str | None]:
    """Make a check that something is cited, and that each match of `pattern` (or its group) is `known`."""
    compiled = re.compile(pattern)

    def cites(value: Any) -> str | None:
        text = "\n".join(_texts(Marked.of(value, "the guarded value").data))
        cited = [found[found.lastindex or 0] for found in compiled.finditer(text)]
        if unknown := [name for name in cited if name not in known]:
            return f"It cites {unknown[0]!r}, which does not exist."
        return None if cited else f"It must cite its source, in a form that matches {pattern}."

    return cites


def _texts(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _texts(item)
    else:
        yield str(data)


def _plain(text: str) -> str:
    normal = unicodedata.normalize("NFKC", text).casefold()
    return " ".join("".join(char for char in normal if unicodedata.category(char) != "Cf").split())


def _whole(word: str) -> str:
    # Scripts from U+2E80 on put no spaces between words.
    letter = r"[^\W_\u2e80-\U0010ffff]"
    before, after = (re.match(letter, char) for char in (word[0], word[-1]))
    return f"{f'(?<!{letter})' if before else ''}{re.escape(word)}{f'(?!{letter})' if after else ''}"
