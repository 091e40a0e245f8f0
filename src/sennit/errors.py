"""Defines every error that Sennit raises on purpose, and the helpers that suggest a fix."""

from collections.abc import Coroutine, Iterable
from typing import Any, get_args

__all__ = [
    "AgentError",
    "AlreadyAnswered",
    "Blocked",
    "BreakerOpen",
    "ChildCancelled",
    "Conflict",
    "ContextOverflow",
    "Diverged",
    "Expired",
    "Final",
    "Forbidden",
    "GraphError",
    "InvalidValue",
    "LeaseLost",
    "LimitReached",
    "MissingExtra",
    "ModelError",
    "NoOutput",
    "NotDone",
    "NotFound",
    "Rejected",
    "SennitError",
    "StepFailed",
    "StoreError",
    "TaskFailed",
    "UsageError",
    "Withdrawn",
    "WorkspaceError",
]

_FRAMEWORKS = ("langchain", "langgraph", "crewai", "autogen", "agent_framework")


class SennitError(Exception):
    """This is the base of Sennit's errors. The message gives the place, the value and the fix."""


class Final(SennitError):
    """Another attempt cannot mend this error, so `attempts=` does not retry it."""


class UsageError(Final):
    """There is a mistake in the program or its input. `on_error=` does not hide it."""


class GraphError(UsageError):
    """A graph is wired wrongly, or a node returned something that the graph does not declare."""


class InvalidValue(UsageError, ValueError):
    """A value does not fit its declared type, or would not come back from the journal."""


class MissingExtra(UsageError):
    """An optional dependency is not installed."""


class Diverged(UsageError):
    """A resumed run no longer does what its journal says it did."""


class LimitReached(Final):
    """A limit refused a call."""

    run_limit: str | None = None
    """This names the run's own limit, such as "steps". It is None for a cap or a `with Limits` block."""
    account: str | None = None
    """This tells apart the limits that a run shares with its children. It is None for any other."""


class BreakerOpen(SennitError):
    """A call was not made, because its breaker is open and it has a fallback."""


class Rejected(Final):
    """A person refused to approve an effect."""


class NotDone(Final):
    """An effect or a tool raises this to say that it changed nothing, so that no doubt is left."""


class Expired(Final):
    """A question or a `wait_for` with no default reached its deadline."""


class ChildCancelled(Final):
    """A run waited for the result of a child that was cancelled."""


class Withdrawn(Final):
    """A question was withdrawn before anyone answered it."""


class StepFailed(SennitError):
    """This stands in for an exception that cannot be rebuilt from the journal."""

    def __init__(self, type: str, message: str, traceback: str = "") -> None:
        super().__init__(f"{type}: {message}")
        self.type = type
        self.message = message
        self.traceback = traceback


class ModelError(SennitError):
    """A model call failed.

    `retryable` says whether the same request may succeed later, and `retry_after` how many seconds the
    provider asked for. `billed` is true when the provider may have charged for the call all the same.
    `throttled` is true when the provider is rate-limiting or overloaded, which calls for a longer wait.
    """

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        billed: bool = False,
        throttled: bool = False,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.billed = billed
        self.throttled = throttled


class ContextOverflow(ModelError):
    """A prompt is too long for its model. Raised by a model, it makes the call trim the prompt and ask again.

    `window` is the most tokens that the model takes, and `prompt_tokens` how many this prompt has, if known.
    """

    def __init__(self, message: str, *, window: int | None = None, prompt_tokens: int | None = None) -> None:
        super().__init__(message)
        self.window = window
        self.prompt_tokens = prompt_tokens


class AgentError(SennitError):
    """An agent used up its turns or its corrections without giving a valid answer."""


class Blocked(Final):
    """A guard stopped an agent's input or output."""


class WorkspaceError(Final):
    """A workspace refused a path or a command, and its files are as they were."""


class TaskFailed(SennitError):
    """A crew's task gave no output that could be passed on."""


class NotFound(SennitError):
    """There is no such run or question, or none that this caller may see."""


class Forbidden(SennitError):
    """The caller may see this, but not change it."""


class Conflict(SennitError):
    """The request does not fit the state that the run or thread is in."""


class AlreadyAnswered(Conflict):
    """The question is closed: answered, expired or withdrawn."""


class NoOutput(SennitError):
    """`output` was read from a run that is not done."""


class StoreError(SennitError):
    """The store cannot be opened, read or written."""


class LeaseLost(StoreError):
    """Another worker has taken over the run, so this one may no longer write to it."""


def suggest(name: object, known: Iterable[str]) -> str:
    """Return the closing sentence of an error about an unknown name."""
    from difflib import get_close_matches

    names = list(known)
    if close := get_close_matches(str(name), names, n=1):
        return f"Did you mean {close[0]!r}?"
    if not names:
        return "There are none to choose from."
    return f"Choose from {', '.join(map(repr, names[:20]))}{', ...' if len(names) > 20 else ''}."


def whole_number(value: int, place: str, *, least: int = 1) -> int:
    """Return a whole number from `least` up, or raise an error that names its place."""
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise UsageError(f"{place} is {value!r}. Give a whole number from {least} up.")
    return value


def check_choice(value: object, place: str, choices: Any) -> None:
    """Raise an error that names its place, unless a value is one of those of the Literal type `choices`."""
    if value not in get_args(choices):
        raise UsageError(f"{place} is {value!r}. {suggest(value, get_args(choices))}")


def advice(value: object) -> str:
    """Return a closing sentence, with a space before it, if a misplaced value shows what the mistake was."""
    if isinstance(value, Coroutine):
        return " That is a call that was not awaited. Put `await` before it, in an `async def`."
    packages = (kind.__module__ for kind in type(value).__mro__)
    if any(package.startswith(_FRAMEWORKS) for package in packages):
        return " For another framework's tool, graph or agent, use `sennit.interop.frameworks.wrap(...)`."
    return ""


def missing_extra(extra: str, needed_by: str) -> MissingExtra:
    """Return the error for a missing extra. Its command names packages, so it works for any install."""
    from importlib.metadata import distributions

    declared = (
        line.partition(";") for found in distributions(name="sennit") for line in found.requires or ()
    )
    packages = {f'"{package.strip()}"' for package, _, marker in declared if f"'{extra}'" in marker}
    fix = f"Run: python -m pip install {' '.join(sorted(packages))}"
    if not packages:  # Sennit is on the path, but is not installed.
        fix = f'In Sennit\'s folder, run: python -m pip install ".[{extra}]"'
    return MissingExtra(f"{needed_by} needs the {extra!r} extra. {fix}")
