"""`flow` and `step` turn plain functions into runnables."""

import copy
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    NotRequired,
    Optional,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    overload,
)

from sennit.core.arguments import Arguments, changed_argument, own_arguments
from sennit.core.breakers import Breaker
from sennit.core.calls import call, call_at
from sennit.core.clock import Duration
from sennit.core.parallel import in_thread
from sennit.core.retry import NO_RETRY, RetryPolicy
from sennit.core.runnable import Runnable
from sennit.core.scope import current, current_scope
from sennit.core.signature import Signature, name_of
from sennit.core.step_inputs import attach_input
from sennit.core.voice import Voice, pass_voice, voice_names
from sennit.errors import LimitReached, UsageError
from sennit.journal import kinds
from sennit.journal.codec import ATOMS, Encoded, TypeCodec, codec
from sennit.journal.declared import bare_flag_error
from sennit.journal.digest import digest
from sennit.journal.paths import key_of

P = ParamSpec("P")
Bound = ParamSpec("Bound")
R = TypeVar("R")
NoMethod = TypeVar("NoMethod", bound="Function[[object], Any]")
"""A function whose first parameter may be anything is held in an object's field, and so keeps its type."""
Invoke = Callable[[tuple[Any, ...], dict[str, Any]], Awaitable[Any]]


class Function(Runnable[Any, R], Generic[P, R], may_be_dropped=True):
    """This is a function whose calls are recorded.

    As a runnable, its one input is its only required parameter, or else a dict of its parameters.
    """

    _supplied = ""
    """This is the name of a parameter that Sennit fills in."""
    _fixed: Mapping[str, Any] = MappingProxyType({})
    """A `partial` around it binds these arguments, so they are neither copied nor open to edits."""

    def __init__(
        self,
        kind: str,
        function: Callable[..., Any],
        name: str | None = None,
        key: Callable[..., Any] | None = None,
        policy: RetryPolicy = NO_RETRY,
        was: str | None = None,
    ) -> None:
        self.kind = kind[:]
        super().__init__(name or name_of(function))
        if isinstance(function, Runnable):
            raise UsageError(f"{self.name!r} is a {function.kind} already. Use one decorator.")
        self.function = self.__wrapped__ = function
        self.signature = Signature(function, self.name, self._supplied)
        self.description = self.__doc__ = inspect.getdoc(getattr(function, "func", function)) or ""
        self._policy = policy
        self.was = was
        self._key = key
        self._prefix = f"{key_of(self.name)}:"

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self: NoMethod, instance: object, owner: type | None = None) -> NoMethod: ...
    @overload
    def __get__(
        self: "Function[Concatenate[Any, Bound], R]", instance: object, owner: type | None = None
    ) -> "Function[Bound, R]": ...
    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """Bind it as a method to its object, which is no part of the call's identity."""
        if instance is None:
            return self
        bound = copy.copy(self)
        bound.function = self.function.__get__(instance, owner)
        bound.signature = Signature(bound.function, self.name, self._supplied)
        return bound

    async def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._misplaced_mark and current.get():
            raise self._misplaced_mark
        # What is approved must be what is called, whatever the caller does meanwhile.
        if self._kind is kinds.EFFECT:
            args, kwargs = self._own_arguments(args, kwargs)  # type: ignore[assignment]
        identity = digest(self._identity(args, kwargs), self.name)
        key = self._prefix + identity
        if self.was and (scope := current.get()):
            old = f"{key_of(self.was)}:{identity}"
            key = old if f"{old}#1" in (scope.entry.children or ()) else key
        body = partial(self._on_copies, self._invoke, args, kwargs)
        result: R = await call(self._kind, self.name, key, body, self.output_codec, self._policy, self.was)
        return result

    def _identity(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Return the arguments in order, less those at their default, so that parameters can be renamed."""
        if self._key is not None:
            return self._key(*args, **kwargs)
        if not kwargs and len(args) == self._count_if_all_required:
            return args
        parameters, given = self.signature.visible.parameters, self._bind(args, kwargs).items()
        required = [value for name, value in given if name in self._required]
        optional = {n: v for n, v in given if n not in self._required and not _same(v, parameters[n].default)}
        return [*required, optional] if optional else required

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments that were given, by name."""
        if (
            not kwargs
            and len(args) == len(names := self.signature.positional_names) == self._count_if_all_required
        ):
            return dict(zip(names, args, strict=True))
        try:
            return self.signature.visible.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise UsageError(f"Cannot call {self.name}{self.signature.visible}: {error}.") from None

    def _invoke(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Awaitable[Any]:
        args, kwargs = self.signature.labelled(args, kwargs)
        if self._kind is not kinds.EFFECT:
            attach_input(self.signature, args, kwargs, self._key)
        if self.signature.is_async:
            return self.function(*args, **kwargs)  # type: ignore[no-any-return]
        return in_thread(partial(self.function, *args, **kwargs))

    def _on_copies(self, invoke: Invoke, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Awaitable[Any]:
        """Call `invoke` so that what it does to the arguments is hidden from the caller.

        An effect makes its own copies, one for each time that its function is called.
        """
        if self._kind is kinds.EFFECT or (not kwargs and ATOMS.issuperset(map(type, args))):
            return invoke(args, kwargs)
        return self._invoke_and_compare(invoke, (args, kwargs), self._own_arguments(args, kwargs))

    def _own_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        # A client that is passed with `key=` may well be a dataclass, and an effect acts on the real one.
        has_key = self._kind is kinds.EFFECT and self._key is not None
        return own_arguments(args, kwargs, shares_dataclasses=has_key, shared=self._fixed.values())

    async def _invoke_and_compare(self, invoke: Invoke, given: Arguments, own: Arguments) -> Any:
        result = await invoke(*own)
        # With no result, the change was the point of the call, and must not be lost in silence.
        if result is None and (name := changed_argument(self._bind(*given), self._bind(*own))):
            raise UsageError(
                f"{self.name!r} changes its argument {name!r}, but a resumed run skips the call and would "
                "not see the change. Return the new value, and have the caller use that."
            )
        return result

    async def perform(self, input: Any) -> R:
        result: R = await self._invoke(*self._arguments(input))
        return result

    def apply(self, position: str, arguments: Mapping[str, Any]) -> Coroutine[Any, Any, R]:
        """Call it by its position as `at` does, with the arguments by name."""
        body, known = partial(self._invoke, *self._spread(arguments)), self._input_digest(arguments)
        by = self.output_codec
        return call_at(self._kind, self.name, position, body, by, self._policy, self.was, known)

    async def run_as_root(self, input: Any) -> Encoded:
        if self._kind is kinds.FLOW:
            return await super().run_as_root(input)
        return self.output_codec.encode(await self.at("call", input), f"the result of {self.name!r}")

    def _arguments(self, input: Any) -> Arguments:
        if (only := self._only_parameter) is not None:
            return self._spread(
                {} if input is None and only.name not in self._required else {only.name: input}
            )
        return self._spread(input if self.signature.parameters and input else {})

    def _spread(self, arguments: Mapping[str, Any]) -> Arguments:
        """Pass required arguments by position, so that `key=`, `once=` and `approve=` can rename them."""
        return self.signature.spread(arguments)

    @cached_property
    def _misplaced_mark(self) -> UsageError | None:
        return bare_flag_error(self.output_type, self.name)

    @cached_property
    def _required(self) -> frozenset[str]:
        return frozenset(p.name for p in self.signature.parameters if p.default is p.empty)

    @cached_property
    def _count_if_all_required(self) -> int | None:
        count = len(self.signature.visible.parameters)
        return count if count == len(self._required) else None

    @cached_property
    def _only_parameter(self) -> inspect.Parameter | None:
        parameters = self.signature.parameters
        candidates = [p for p in parameters if p.name in self._required] or parameters
        return candidates[0] if len(candidates) == 1 else None

    @cached_property
    def arguments_type(self) -> Any:
        """Return a TypedDict of the parameters."""
        from sennit.journal.schemas import typed_dict

        types = {p.name: self.signature.type_of(p.name) for p in self.signature.parameters}
        fields = {name: t if name in self._required else NotRequired[t] for name, t in types.items()}
        return typed_dict(f"set of arguments for {self.name}", fields, closed=True)

    @cached_property
    def input_type(self) -> Any:
        if (only := self._only_parameter) is not None:
            declared = self.signature.type_of(only.name)
            return declared if only.name in self._required else Optional[declared]  # noqa: UP045
        if not self.signature.parameters:
            return Any
        return self.arguments_type if self._required else self.arguments_type | None

    @cached_property
    def input_codec(self) -> TypeCodec:
        return codec(self.input_type)

    @cached_property
    def output_type(self) -> Any:
        return self.signature.type_of("return")

    @cached_property
    def output_codec(self) -> TypeCodec:
        return codec(self.output_type)


class Flow(Function[P, R]):
    """A flow that is never awaited may drop effects, where a step drops only its own result."""

    _voice: frozenset[str] = frozenset()

    if not TYPE_CHECKING:
        __call__ = Function.__call__

    def _invoke(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Awaitable[Any]:
        if self._voice:
            pass_voice(current_scope("A flow"), self.name, self._voice)
        return super()._invoke(args, kwargs)


class WithFallback(Function[P, R]):
    """This is a step that tries its function, and else gives what `fallback` makes of the same arguments."""

    def __init__(self, first: Function[P, R], fallback: Callable[..., Any]) -> None:
        super().__init__("step", first.function, first.name, first._key, NO_RETRY, first.was)
        self._tries = replace(first._policy, has_fallback=True)
        self._fallback = fallback if isinstance(fallback, Function) else Function("step", fallback)

    async def _invoke(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        first = partial(self._on_copies, super()._invoke, args, kwargs)
        spare = partial(self._on_copies, self._fallback._invoke, args, kwargs)
        known = digest(self._identity(args, kwargs), self.name)
        attempt = partial(call_at, codec=self.output_codec)
        try:
            return await attempt(
                kinds.STEP, self.name, "try", first, policy=self._tries, was=self.was, digest=f"try {known}"
            )
        except (UsageError, LimitReached):
            raise
        except Exception:
            other = self._fallback
            return await attempt(
                other._kind, other.name, "fallback", spare, policy=other._policy, was=other.was, digest=known
            )


def _same(value: Any, default: Any) -> bool:
    return value is default or (type(value) is type(default) and type(value) in ATOMS and value == default)


class Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> Function[P, R]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Function[P, R]: ...


@overload
def flow(function: Callable[P, Coroutine[Any, Any, R]], /) -> Function[P, R]: ...
@overload
def flow(
    *,
    name: str | None = None,
    was: str | None = None,
    key: Callable[..., Any] | None = None,
    voice: Voice = None,
) -> Decorator: ...
def flow(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    was: str | None = None,
    key: Callable[..., Any] | None = None,
    voice: Voice = None,
) -> Any:
    """Mark an async function that directs recorded calls. On a resume it runs again from the top.

    `voice` is the agent or team, or several, whose tokens and tool progress the run's end user gets.
    """

    def decorate(function: Any) -> Any:
        made: Flow[..., Any] = Flow("flow", function, name, key, was=was)
        made._voice = voice_names(voice, made.name)
        if not made.signature.is_async:
            raise UsageError(f"The flow {made.name!r} is not async. Write `async def`, or make it a `@step`.")
        return made

    return decorate if function is None else decorate(function)


@overload
def step(function: Callable[P, Coroutine[Any, Any, R]], /) -> Function[P, R]: ...
@overload
def step(function: Callable[P, R], /) -> Function[P, R]: ...
@overload
def step(
    *,
    name: str | None = None,
    was: str | None = None,
    key: Callable[..., Any] | None = None,
    attempts: int = 1,
    timeout: Duration | None = None,
    backoff: Duration = 0.1,
    breaker: Breaker | None = None,
    per_minute: int | None = None,
    concurrency: int | None = None,
    fallback: Callable[..., Any] | None = None,
) -> Decorator: ...
def step(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    was: str | None = None,
    key: Callable[..., Any] | None = None,
    attempts: int = 1,
    timeout: Duration | None = None,
    backoff: Duration = 0.1,
    breaker: Breaker | None = None,
    per_minute: int | None = None,
    concurrency: int | None = None,
    fallback: Callable[..., Any] | None = None,
) -> Any:
    """Mark a function that is safe to run again. Once its result is committed, it never is.

    `fallback` is called with the same arguments when all attempts have failed, or the `breaker` is open.
    `per_minute` and `concurrency` limit its attempts across all runs and workers. `was` is the name that
    waiting runs know it by.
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
        made: Function[..., Any] = Function("step", function, name, key, policy, was)
        return WithFallback(made, fallback) if fallback else made

    return decorate if function is None else decorate(function)
