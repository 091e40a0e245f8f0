"""Defines `Task`, which is one piece of a crew's work."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from sennit import Escalation
from sennit.errors import UsageError
from sennit.extend import Participant
from sennit.extend.checks import Option, suggest


class Task:
    """A task is a piece of work for an agent, or for any other runnable.

    With no `context` it sees the outputs of all earlier tasks; with one it sees just those, and starts as
    soon as they are done. `when` gets those outputs by task name. `review` is an agent or a function that
    may send the work back, and `sign_off` (True, a role or an Escalation) asks a person last.
    `on_failure` is "stop", "skip", or another worker. With `may_ask`, its agent can put questions to the
    agents of its context.
    """

    def __init__(
        self,
        description: str,
        agent: Callable[..., Any] | None = None,
        *,
        expected_output: str = "",
        output: Any = None,
        context: Iterable["Task"] | None = None,
        name: str | None = None,
        when: Callable[[Mapping[str, Any]], object] | None = None,
        input: Callable[[Mapping[str, Any], Mapping[str, Any]], Any] | None = None,
        review: Callable[..., Any] | None = None,
        max_revisions: int = 2,
        sign_off: bool | str | Escalation = False,
        on_failure: Literal["stop", "skip"] | Callable[..., Any] = "stop",
        may_ask: bool = False,
    ) -> None:
        if not isinstance(description, str) or not description.strip():
            raise UsageError(f"A task's description is {description!r:.80}. Say in words what is to be done.")
        self.description = description.strip()
        self.expected_output = (expected_output or "").strip()
        self.name = name
        self.agent = None if agent is None else Participant(agent).runnable
        self.output = output
        self.context = None if context is None else [context] if isinstance(context, Task) else list(context)
        self.when = when
        self.input = input
        self.review = None if review is None else Participant(review).runnable
        self.max_revisions = Option(max_revisions, f"`max_revisions` of {self!r}").whole_number(least=0)
        self.sign_off = sign_off
        self.may_ask = may_ask
        if isinstance(on_failure, str) and on_failure not in ("stop", "skip"):
            raise UsageError(
                f"`on_failure` of {self!r} is {on_failure!r}. {suggest(on_failure, ('stop', 'skip'))}"
            )
        self.on_failure = on_failure if isinstance(on_failure, str) else Participant(on_failure).runnable

    def __repr__(self) -> str:
        return f"<task {self.name or self.description[:40]!r}>"
