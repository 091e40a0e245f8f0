"""Defines what flows, steps, graphs and agents share, so that each can stand wherever another can."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import cached_property, partial
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from sennit.core.caller import check_name
from sennit.core.calls import call, call_at
from sennit.core.leftovers import must_be_awaited
from sennit.core.retry import NO_RETRY, RetryPolicy
from sennit.core.scope import current
from sennit.core.signature import Signature
from sennit.errors import InvalidValue
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry
from sennit.journal.codec import Codec, Encoded, Marked, codec
from sennit.journal.digest import digest
from sennit.journal.kinds import kind_of_runnable
from sennit.journal.paths import key_of

In = TypeVar("In")
Out = TypeVar("Out")

_AWAIT_IT = "{runnable!r} has no {name!r}. Await it with its input, or use `rt.run(runnable, input)`."
_CALL_SUPER = "{cls}.__init__ must call `super().__init__(name)`."


class _Absent:
    """This explains why an attribute is missing. A `__getattr__` would slow down reading all the others."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, runnable: object, owner: type) -> NoReturn:
        if runnable is None:
            raise AttributeError(f"type object {owner.__name__!r} has no attribute {self._name!r}")
        raise AttributeError(self._message.format(runnable=runnable, name=self._name, cls=owner.__name__))


class Runnable(ABC, Generic[In, Out]):
    """A runnable is something with a name that is awaited with one input, and whose result is recorded.

    A subclass needs only `perform`, whose annotations give the types of the input and the result.
    """

    kind: str = kinds.RUNNABLE.name
    """This is the kind of its records. See `RecordKind` for one that needs properties."""
    description: str = ""
    was: str | None = None
    """This is its old name, under which runs may have recorded it."""
    main_field: str | None = None
    """A graph, an agent or a team takes this field of its result. With None, it takes the whole."""
    _policy: RetryPolicy = NO_RETRY

    def __init__(self, name: str) -> None:
        self.name = check_name(name, f"The name of a {self.kind}")
        self._kind = kind_of_runnable(self.kind)

    def __init_subclass__(cls, *, may_be_dropped: bool = False, **options: Any) -> None:
        """Watch a subclass's own `__call__` too, so that a call which is never awaited fails its run."""
        super().__init_subclass__(**options)
        if not may_be_dropped and iscoroutinefunction(own := vars(cls).get("__call__")):
            cls.__call__ = must_be_awaited(own)  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r}>"

    if not TYPE_CHECKING:
        compile, invoke, ainvoke, kickoff, run, run_sync = (_Absent(_AWAIT_IT) for _ in range(6))
        name, _kind = _Absent(_CALL_SUPER), _Absent(_CALL_SUPER)

    @abstractmethod
    async def perform(self, input: In) -> Out:
        """Do the work, inside the call that records it. A resumed run enters it again until it has ended."""

    @property
    def input_type(self) -> Any:
        signature = self._signature_of_perform
        return signature.type_of(signature.parameters[0].name)

    @cached_property
    def output_type(self) -> Any:
        return self._signature_of_perform.type_of("return")

    @cached_property
    def _signature_of_perform(self) -> Signature:
        return Signature(self.perform, self.name)

    @property
    def input_codec(self) -> Codec:
        return codec(self.input_type)

    @property
    def output_codec(self) -> Codec:
        return codec(self.output_type)

    @must_be_awaited
    async def __call__(self, input: In) -> Out:
        return await self.recorded(input, partial(self.perform, input))

    def recorded(self, input: Any, work: Callable[[], Awaitable[Out]]) -> Coroutine[Any, Any, Out]:
        """Record `work` as a call of this runnable, for a subclass whose `__call__` takes more options."""
        key = f"{key_of(self.name)}:{digest(input, self.name)}"
        return call(self._kind, self.name, key, work, self.output_codec, self._policy, self.was)

    def at(
        self, position: str, input: In, *, codec: Codec | None = None, is_small: bool = True
    ) -> Coroutine[Any, Any, Out]:
        """Call it as a node, a turn or a tool, which a resumed run finds by its position whatever the input.

        So the input, such as a prompt, may change under a waiting run. Pass `is_small=False` for an input
        that grows from call to call, such as a whole state, since hashing each would take quadratic time.
        """
        work, known = partial(self.perform, input), self._input_digest(input) if is_small else ""
        stored_by = codec or self.output_codec
        return call_at(self._kind, self.name, position, work, stored_by, self._policy, self.was, known)

    def _input_digest(self, input: Any) -> str:
        """Hash the input, so that a replay can tell whether it changed, or return "" if none is reused."""
        scope = current.get()
        if self._kind is kinds.STEP and scope and not scope.execution.durable:  # it can have no replay
            return ""
        try:
            return digest(input, self.name) if self._kind.is_reused else ""
        except InvalidValue:
            return ""

    def main_part(self, recorded: Marked) -> Marked:
        """Return the part of a recorded result that is passed on."""
        return recorded.part(self.main_field) if self.main_field else recorded

    def main_codecs(self) -> list[Codec]:
        """Return a codec for each type that the part which is passed on may have."""
        return [self.output_codec]

    def check_state_edit(self, values: Mapping[str, Any], call: CallEntry) -> None:
        """Raise InvalidValue if a fork's `state=`, as JSON data, does not fit the state of this call."""

    def check_replacement(self, name: str, value: Any) -> None:
        """Raise InvalidValue if a replay's JSON data does not fit its "by_style" call of this name."""

    async def run_as_root(self, input: In) -> Encoded:
        """Do the work as a whole run. Only here should a runnable carry anything over from its thread."""
        return self.output_codec.encode(await self.perform(input), f"the result of {self.name!r}")

    def from_checkpoint(self, data: Any) -> Callable[[], Awaitable[Encoded]] | None:
        """Return the rest of `run_as_root` after a checkpoint, or None to have the whole journal replayed."""
        return None
