"""Defines a graph's parts as they were declared, and the `Send` and `Command` with which code routes it."""

import inspect
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any, Generic, Literal, NamedTuple, get_args, get_origin, get_type_hints

from pydantic_core import to_json
from typing_extensions import TypeVar

from sennit import Runnable
from sennit.errors import GraphError, UsageError
from sennit.extend import CallKey, Codec, Encoded, RetryPolicy, RunContext, codec
from sennit.extend.checks import Signature
from sennit.extend.labels import beneath
from sennit.graph.inputs import FieldsCodec
from sennit.graph.schema import StateSchema
from sennit.graph.shape import Shape
from sennit.graph.topology import Topology

Target = TypeVar("Target", bound=str, default=str, covariant=True)


@dataclass(frozen=True, slots=True)
class Send:
    """A router returns a Send to run `node` once, with `item` in place of the state."""

    node: str
    item: Any


@dataclass(frozen=True)
class Command(Generic[Target]):
    """A node returns a Command to both change the state and choose among its `destinations`.

    A node that is annotated to return `Command[Literal["a", "b"]]` has those as its destinations.
    """

    update: Mapping[str, Any] | None = None
    goto: Target | Send | Sequence[Target | Send] = ()


def declared_jumps(action: Any, name: str) -> list[str]:
    """Return the nodes in the `Command[Literal[...]]` that a node's action is annotated to return."""
    commands = _parts_of(_result_type(action, name), Command)
    return [target for command in commands for target in _names_in(command)]


def declared_routes(router: Any, source: str) -> list[str]:
    """Return the nodes in the `Literal[...]` that a router is annotated to return."""
    return _names_in(_result_type(router, source))


def _result_type(function: Any, name: str) -> Any:
    """Return the type of a result. A graph needs no annotations, so one that cannot be read is no error."""
    with suppress(UsageError, NameError, TypeError, AttributeError):
        if isinstance(function, Runnable):
            return function.output_type
        signature = Signature(function, name)
        with suppress(UsageError):
            return signature.type_of("return")
        # The type of a parameter may be imported only for type checkers.
        result = SimpleNamespace(__annotations__={"return": signature.visible.return_annotation})
        namespace = inspect.unwrap(getattr(function, "func", function)).__globals__
        return get_type_hints(result, namespace)["return"]
    return Any


def _names_in(hint: Any) -> list[str]:
    return [name for each in _parts_of(hint, Literal) for name in get_args(each) if isinstance(name, str)]


def _parts_of(hint: Any, origin: Any, within: tuple[Any, ...] = ()) -> list[Any]:
    """Return each use of the generic type `origin` in a type, such as in a union or a list."""
    if (named := getattr(hint, "__value__", None)) and hint not in within:  # a `type` statement
        return _parts_of(named, origin, (*within, hint))
    if get_origin(hint) is origin:
        return [hint]
    return [part for argument in get_args(hint) for part in _parts_of(argument, origin, within)]


class Branch(NamedTuple):
    """A branch is a router with the nodes that it may choose, by the key that it returns for each."""

    router: Callable[[Any], Any]
    targets: dict[Hashable, str]
    chooser: str
    """This names the router in an error."""


class Exits(NamedTuple):
    """The exits of a node are the targets of its plain edges, and its branches."""

    edges: list[str]
    branches: list[Branch]


@dataclass(eq=False)
class Node:
    """A node is an action with the options that `Graph.add_node` was given."""

    name: str
    action: Callable[..., Any]
    policy: RetryPolicy
    input: Callable[[Any], Any] | None
    output: str | Callable[[Any], Any] | None
    on_error: str | None
    writes: frozenset[str] | None
    destinations: dict[Hashable, str]
    concurrency: int
    was: str | None
    inner: "Callable[[], CompiledGraph] | None"
    """If the node is a graph that shares fields with this one, this returns it compiled."""
    signature: Signature | None = field(init=False)

    def __post_init__(self) -> None:
        self.key = f"{CallKey.escape(self.name)}#"
        self.pending = PendingNode(self)
        """Every plain edge to the node shares this."""
        self.place = f"the changes of {self.name!r}"
        self.item_place = f"the item sent to {self.name!r}"
        self.signature = (
            None if isinstance(self.action, Runnable) else Signature(self.action, self.name, "error")
        )
        is_async = bool(self.signature and self.signature.is_async and not self.signature.takes_supplied)
        self.is_plain = is_async and self.output is None
        """Its action can simply be awaited, with no need of `run`."""
        if self.signature:
            try:
                self.signature.visible.bind("state")
            except TypeError:
                raise GraphError(
                    f"The node {self.name!r} takes {self.signature.visible}, but it is called with one "
                    "argument: the state, or the item of a Send. Get clients from `sennit.deps`."
                ) from None

    def run(self, given: Any, error: Exception | None, schema: StateSchema) -> Awaitable[Any]:
        """Call the action. `error` is the failure that it is to handle, if `on_error` has led here."""
        if isinstance(self.output, str) and (labels := schema.fields[self.output].labels):
            return _privately(labels, partial(self._start, given, error, schema))
        return self._start(given, error, schema)

    def _start(self, given: Any, error: Exception | None, schema: StateSchema) -> Awaitable[Any]:
        action, signature = self.action, self.signature
        if signature is None:
            assert isinstance(action, Runnable)
            by = action.output_codec if self.output else _ChangesCodec(action.output_codec, schema)
            return action.at("call", given, codec=by, is_small=not schema.is_state(given))
        if signature.takes_supplied:
            action = partial(action, error=error)
        return action(given) if signature.is_async else RunContext.current().in_thread(partial(action, given))

    def item_codec(self, schema: StateSchema) -> Codec:
        """Return the codec of what a Send brings, which has the type that the node declares."""
        if self.signature is None and self.input is None:
            assert isinstance(self.action, Runnable)
            return self.action.input_codec
        return FieldsCodec(schema) if self._item_type is schema.cls and schema.is_dict else self._item_codec

    @cached_property
    def _item_type(self) -> Any:
        signature = Signature(self.input, self.name) if self.input else self.signature
        return signature.type_of(signature.parameters[0].name) if signature and signature.parameters else Any

    @cached_property
    def _item_codec(self) -> Codec:
        return codec(Any) if self._item_type is Any else codec(self._item_type)


NO_ITEM: Any = object()


@dataclass(slots=True)
class PendingNode:
    """A pending node is due to run, with the item of its Send or the error that it is to handle."""

    node: Node
    item: Any = NO_ITEM
    error: Exception | None = None


async def _privately(labels: frozenset[str], work: Callable[[], Awaitable[Any]]) -> Any:
    """Do work whose result goes into a private field, and so is private on its way there too."""
    with RunContext.current().private(labels):
        return await work()


class _ChangesCodec(NamedTuple):
    """This codec adds the state's marks to the changes that a runnable records as its own result."""

    own: Codec
    schema: StateSchema

    def encode(self, value: Any, place: str) -> Encoded:
        encoded, fields = self.own.encode(value, place), self.schema.fields
        path, change = (["update"], value.update) if isinstance(value, Command) else ([], value)
        names = [name for name in change if name in fields] if isinstance(change, Mapping) else []
        marks = [mark for name in names for mark in beneath(fields[name].marks, *path, name)]
        return encoded._replace(marks=encoded.marks + marks)

    def decode(self, json: str, place: str) -> Any:
        return self.own.decode(json, place)


@dataclass(frozen=True, eq=False, repr=False)
class CompiledGraph:
    """A compiled graph has passed its check, and does not change while it runs."""

    name: str
    schema: StateSchema
    shape: Shape
    topology: Topology
    nodes: dict[str, Node]
    exits: dict[str, Exits]
    pauses: dict[tuple[str, str], str | None]
    """This gives the role that each pause asks, by "before" or "after" and the node's name."""
    voice: frozenset[str]

    @cached_property
    def quoted(self) -> dict[str, str]:
        """Return each target's name as JSON."""
        return {edge.target: to_json(edge.target).decode() for edge in self.shape.edges}
