"""`effect` marks a call that changes the world, and so is never silently repeated.

Its intent is committed before the call and its outcome after. An intent with no outcome is a doubt, which
is settled by calling again with the same idempotency key, or else by a person: see `doubts`.
"""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, overload

from typing_extensions import ParamSpec, TypeVar

from sennit.core.breakers import Breaker
from sennit.core.clock import Duration
from sennit.core.effects.attempt import EffectAttempt
from sennit.core.effects.definition import Approve, EffectDefinition, Fails
from sennit.core.effects.keyed_types import Takes0, Takes1, Takes2, TakesMore
from sennit.core.effects.sagas import is_spawned_in_saga, note_undoable
from sennit.core.effects.undo import Undo
from sennit.core.functions import Function
from sennit.core.rates.turns import end_turn
from sennit.core.retry import NO_RETRY, RetryPolicy
from sennit.core.scope import current_scope
from sennit.core.signature import name_of
from sennit.errors import UsageError

R = TypeVar("R")
P = ParamSpec("P", default=...)
A = TypeVar("A", default=Any)
B = TypeVar("B", default=Any)
C = TypeVar("C", default=Any)
Async = Coroutine[Any, Any, R]


class Effect(EffectDefinition[P, R], Generic[R, P]):
    """An effect is a function that changes the world, and whose calls are recorded before and after."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        key: Callable[..., Any] | None = None,
        policy: RetryPolicy = NO_RETRY,
        was: str | None = None,
        *,
        once: Callable[..., Any] | None = None,
        approve: Approve = False,
        fails: Fails = (),
        undo: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(function, name, key, policy, was, once=once, approve=approve, fails=fails)
        self._undo = None
        if undo is not None:
            self._undo = Undo(self, undo if isinstance(undo, Function) else self._as_undo(undo))
            for known_as in filter(None, (self.name, was)):
                note_undoable(known_as, self._undo)

    def _as_undo(self, function: Callable[..., Any]) -> Function[..., Any]:
        """Make an effect of a plain `undo`. What a `partial` binds for this effect is bound for it too."""
        plain: Function[..., Any] = Effect(function, f"undo {self.name}")
        bound = self.signature.all_bound
        shared = {p.name: bound[p.name] for p in plain.signature.parameters if p.name in bound}
        return Effect(partial(function, **shared), plain.name) if shared else plain

    if not TYPE_CHECKING:
        __call__ = Function.__call__

    async def _invoke(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._undo:
            note_undoable(self.name, self._undo)
        scope = current_scope("An effect")
        if self._undo and is_spawned_in_saga(scope.execution):
            raise UsageError(
                f"{self.name!r} has an `undo`, but its run was spawned inside a saga, which cannot reach "
                "into a child. Call the job directly in the block, or spawn it with `detached=True`."
            )
        undo_takes = self._undo.recorded_names if self._undo else None
        try:
            return await EffectAttempt(self, scope, args, kwargs, undo_takes=undo_takes).make()
        finally:
            if scope.turn:
                await end_turn(scope)


class KeyedEffect(Effect[R], Generic[R, A, B, C]):
    """Type checkers see this class for an effect that takes `idempotency_key`, which its callers leave out.

    They check the first three arguments that are passed by position, and the result.
    """

    if TYPE_CHECKING:

        async def __call__(self, a: A = ..., b: B = ..., c: C = ..., /, *args: Any, **kwargs: Any) -> R: ...

        @overload  # type: ignore[override]
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(self, instance: object, owner: type | None = None) -> "KeyedEffect[R, B, C]": ...
        def __get__(self, instance: Any, owner: type | None = None) -> Any: ...


class Decorator(Protocol):
    """`effect(...)` with options returns this decorator."""

    @overload
    def __call__(self, function: TakesMore[Async[R], A, B, C], /) -> KeyedEffect[R, A, B, C]: ...
    @overload
    def __call__(self, function: TakesMore[R, A, B, C], /) -> KeyedEffect[R, A, B, C]: ...
    @overload
    def __call__(self, function: Takes2[Async[R], A, B], /) -> KeyedEffect[R, A, B]: ...
    @overload
    def __call__(self, function: Takes2[R, A, B], /) -> KeyedEffect[R, A, B]: ...
    @overload
    def __call__(self, function: Takes1[Async[R], A], /) -> KeyedEffect[R, A]: ...
    @overload
    def __call__(self, function: Takes1[R, A], /) -> KeyedEffect[R, A]: ...
    @overload
    def __call__(self, function: Takes0[Async[R]], /) -> KeyedEffect[R]: ...
    @overload
    def __call__(self, function: Takes0[R], /) -> KeyedEffect[R]: ...
    @overload
    def __call__(self, function: Callable[P, Async[R]], /) -> Effect[R, P]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Effect[R, P]: ...


@overload
def effect(function: TakesMore[Async[R], A, B, C], /) -> KeyedEffect[R, A, B, C]: ...
@overload
def effect(function: TakesMore[R, A, B, C], /) -> KeyedEffect[R, A, B, C]: ...
@overload
def effect(function: Takes2[Async[R], A, B], /) -> KeyedEffect[R, A, B]: ...
@overload
def effect(function: Takes2[R, A, B], /) -> KeyedEffect[R, A, B]: ...
@overload
def effect(function: Takes1[Async[R], A], /) -> KeyedEffect[R, A]: ...
@overload
def effect(function: Takes1[R, A], /) -> KeyedEffect[R, A]: ...
@overload
def effect(function: Takes0[Async[R]], /) -> KeyedEffect[R]: ...
@overload
def effect(function: Takes0[R], /) -> KeyedEffect[R]: ...
@overload
def effect(function: Callable[P, Async[R]], /) -> Effect[R, P]: ...
@overload
def effect(function: Callable[P, R], /) -> Effect[R, P]: ...
@overload
def effect(
    *,
    name: str | None = None,
    was: str | None = None,
    key: Callable[..., Any] | None = None,
    once: Callable[..., Any] | None = None,
    approve: Approve = False,
    fails: Fails = (),
    undo: Callable[..., Any] | None = None,
    attempts: int = 1,
    timeout: Duration | None = None,
    backoff: Duration = 0.1,
    breaker: Breaker | None = None,
    per_minute: int | None = None,
    concurrency: int | None = None,
) -> Decorator: ...
def effect(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    was: str | None = None,
    key: Callable[..., Any] | None = None,
    once: Callable[..., Any] | None = None,
    approve: Approve = False,
    fails: Fails = (),
    undo: Callable[..., Any] | None = None,
    attempts: int = 1,
    timeout: Duration | None = None,
    backoff: Duration = 0.1,
    breaker: Breaker | None = None,
    per_minute: int | None = None,
    concurrency: int | None = None,
) -> Any:
    """Mark a function that changes the world. A parameter named `idempotency_key` is filled in.

    `once` maps the arguments to a key for which it happens once across a tenant's runs. `approve` asks
    first: True, a role, an Escalation, an ApprovalRequest, or a function of the arguments that returns one
    of those. `fails` lists the exceptions which mean that it did not happen. `undo` takes it back if its
    `saga` fails. `per_minute` and `concurrency` limit its calls across all runs and workers.
    """

    def decorate(function: Any) -> Any:
        policy = RetryPolicy.of(
            name or name_of(function),
            attempts,
            timeout,
            backoff,
            breaker,
            per_minute=per_minute,
            concurrency=concurrency,
        )
        return Effect(function, name, key, policy, was, once=once, approve=approve, fails=fails, undo=undo)

    return decorate if function is None else decorate(function)
