"""Checks that the code is somewhere that a run can wait, or start another run."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, NamedTuple, TypeVar, cast

from sennit.core.awaiting import Unawaited
from sennit.core.scope import Scope, current, current_scope
from sennit.errors import UsageError
from sennit.journal import kinds

F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])

NO_DEFAULT: Any = object()
"""A wait with this default raises Expired when its time is up."""


class _Named(NamedTuple):
    kind: str
    name: str


def fails_unless_awaited(function: F) -> F:
    """Make a call of an async function fail its caller if nothing awaits it, as a call of a step does."""

    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        coroutine = function(*args, **options)
        if scope := current.get():
            scope.unawaited = scope.unawaited or Unawaited()
            scope.unawaited.add(coroutine, _Named("call", function.__name__))
        return coroutine

    return cast(F, call)


def durable_scope(needed_by: str) -> Scope:
    """Return the current call, which must be in a run that a Runtime has stored."""
    scope = current_scope(needed_by)
    if scope.execution.durable is None:
        raise UsageError(
            f"{needed_by} needs a Runtime. Start the run with `Runtime(store, [runnable])` and "
            "`rt.run(runnable, input)`."
        )
    return scope


def refuse_inside_effect(scope: Scope, what: str) -> None:
    """Raise if the call is inside an effect, which would be in doubt as soon as its run left memory."""
    for outer in (scope, *scope.ancestors()):
        if outer.entry.last_note(kinds.INTENT):
            raise UsageError(
                f"The effect {outer.name!r} {what}, but an effect cannot pause half done. Use "
                "`@effect(approve=...)`, or make it a `@flow` that waits and then calls an effect. "
                "A plain function that is used as a tool counts as an effect."
            )
