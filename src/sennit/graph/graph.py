"""Defines `Graph`, on which a user declares nodes and edges, and which checks them before its first run."""

from collections.abc import Awaitable, Callable, Collection, Hashable, Iterable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from sennit import Duration, Runnable
from sennit.errors import GraphError, InvalidValue
from sennit.extend import CallEntry, Codec, Encoded, NeedsWholeJournal, RetryPolicy, codec
from sennit.extend.checks import Option, Signature, Voice, suggest, voice_names
from sennit.extend.labels import label_set
from sennit.graph.checkpoint import Checkpoint
from sennit.graph.inputs import FieldsCodec, InputCodec, StateCodec, UserFields
from sennit.graph.nodes import Branch, CompiledGraph, Exits, Node, declared_jumps, declared_routes
from sennit.graph.records import GRAPH
from sennit.graph.runner import GraphRunner
from sennit.graph.schema import StateSchema
from sennit.graph.shape import END, START, Edge, Shape
from sennit.graph.topology import Topology

if TYPE_CHECKING:
    from sennit.graph.kept import KeptFields

S = TypeVar("S")
Targets = Mapping[Any, str] | Iterable[str]


class Graph(Runnable[S | Mapping[str, Any], S]):
    """A graph has nodes that change a state, which is a pydantic model, a dataclass or a TypedDict.

    It takes some of the state's fields, or only those in `inputs`, and gives the final state. It is checked
    on first use. `voice` is the agent or team, or several, whose tokens and tool progress the end user gets.
    """

    kind = GRAPH.name

    def __init__(
        self,
        state: type[S],
        name: str | None = None,
        *,
        inputs: Collection[str] | None = None,
        was: str | None = None,
        description: str = "",
        voice: Voice = None,
    ) -> None:
        super().__init__(name or getattr(state, "__name__", "graph"))
        self.was = was
        self.description = description
        self._voice = voice_names(voice, self.name)
        self._schema = StateSchema(state, self.name, inputs)
        self._user_fields = UserFields(self._schema)
        self._nodes: dict[str, Node] = {}
        self._edges: list[Edge] = []
        self._branches: list[tuple[str, Branch]] = []
        self._pauses: dict[tuple[str, str], str | None] = {}
        self._compiled: CompiledGraph | None = None

    def add_node(
        self,
        name: str | Callable[..., Any],
        action: Callable[..., Any] | None = None,
        *,
        was: str | None = None,
        input: Callable[[S], Any] | None = None,
        output: str | Callable[[Any], Any] | None = None,
        attempts: int = 1,
        timeout: Duration | None = None,
        backoff: Duration = 0.1,
        on_error: str | None = None,
        writes: Collection[str] | None = None,
        destinations: Targets = (),
        concurrency: int = 256,
        per_minute: int | None = None,
    ) -> Self:
        """Add a function that returns a dict of changes, or any runnable.

        `input` picks what it gets from the state, and `output` names the field for its result, or makes
        changes of it. `on_error` names the node to go to when all attempts have failed. `destinations` are
        the nodes that its Command may jump to, and default to those in its `-> Command[Literal[...]]`.
        `concurrency` caps the Sends that run at once, and `per_minute` the visits that start, across all
        runs and workers. `was` is the name that waiting runs know it by.
        """
        if not isinstance(name, str):
            action = name
            name = action.name if isinstance(action, Runnable) else Signature.name_of(action)
        if Option(name, f"A node's name in {self.name!r}").name() in (START, END) or name in self._nodes:
            raise GraphError(f"{self.name!r} has a node named {name!r} already. Give this one another name.")
        if action is None or not (input is None or callable(input)):
            raise GraphError(
                f"In {self.name!r}, give {name!r} a function or runnable, and `input=` a function."
            )
        Option(concurrency, f"`concurrency` of {name!r}").whole_number()
        allowed = None if writes is None else label_set(writes)
        inner = action._compile if isinstance(action, Graph) and output is None else None
        policy = RetryPolicy.of(name, attempts, timeout, backoff, per_minute=per_minute)
        policy = policy.with_rate_named(f"{self.name}.{name}")
        jumps = _by_label(destinations or declared_jumps(output if callable(output) else action, name))
        self._nodes[name] = Node(
            name, action, policy, input, output, on_error, allowed, jumps, concurrency, was, inner
        )
        errors = [] if on_error is None else [Edge(name, on_error, "error")]
        return self._connect(*errors, *(Edge(name, target, "jump") for target in jumps.values()))

    def add_edge(self, source: str | Iterable[str], target: str) -> Self:
        """Run `target` after `source`. With several edges into it, it waits for all that are on the way."""
        sources: Any = source if isinstance(source, Iterable) and not isinstance(source, str) else [source]
        return self._connect(*(Edge(name, target, "always") for name in sources))

    def add_conditional_edges(self, source: str, router: Callable[[S], Any], targets: Targets = ()) -> Self:
        """Let a router choose what follows `source`.

        It returns a key of `targets` (or an item, if that is a list), a Send, or a list of those. With no
        `targets`, they are the names in the `Literal[...]` that it is annotated to return.
        """
        by_label = _by_label(targets or declared_routes(router, source)) if callable(router) else {}
        if not by_label:
            raise GraphError(
                f"In {self.name!r}, the edges from {source!r} need a router and its targets. Give them as a "
                "list, or annotate the router with `-> Literal[...]`."
            )
        self._connect(
            *(Edge(source, to, "route", "" if label == to else str(label)) for label, to in by_label.items())
        )
        self._branches.append((source, Branch(router, by_label, f"the router of {source!r}")))
        return self

    def pause_before(self, node: str, *, to: str | None = None) -> Self:
        """Put the state to a person, or to the role `to`, who may edit it before the node runs."""
        self._pauses["before", node] = to
        return self._connect()

    def pause_after(self, node: str, *, to: str | None = None) -> Self:
        """Put the state to a person or a role after the node. Its routers then see the edited state."""
        self._pauses["after", node] = to
        return self._connect()

    def check(self) -> Self:
        """Raise GraphError if the graph, or one nested in it, is wired wrongly."""
        self._compile()
        return self

    def mermaid(self) -> str:
        """Return the graph as a Mermaid flowchart."""
        return self._compile().shape.mermaid()

    @property
    def input_type(self) -> Any:
        return self.output_type if self._schema.inputs is None else self._schema.input_type

    @cached_property
    def output_type(self) -> Any:
        return self._schema.partial_type if self._schema.is_dict else self._schema.state_class.declared

    @property
    def input_codec(self) -> Codec:
        return InputCodec(self._compile().schema)

    @cached_property
    def output_codec(self) -> Codec:
        if self._schema.is_dict:
            return FieldsCodec(self._schema)
        return StateCodec(self._schema) if self._schema.has_validators else codec(self.output_type)

    async def perform(self, input: S | Mapping[str, Any]) -> S:
        fields = self.input_codec.encode(input, f"the input of {self.name!r}").value
        state = (await GraphRunner(self._compile()).run(fields)).state
        return cast(S, state.as_object())

    async def run_as_root(self, input: Any) -> Encoded:
        if kept := self._kept_fields():
            await kept.load()
        history = await GraphRunner(self._compile(), kept).run(input)
        return history.encode_as_output()

    def check_state_edit(self, values: Mapping[str, Any], call: CallEntry) -> None:
        from sennit.graph.replacements import check_edit

        check_edit(self._schema, values, call)

    def check_replacement(self, name: str, value: Any) -> None:
        from sennit.graph.replacements import read_replacement

        for node in self._nodes.values():
            if name in (node.name, node.was):
                read_replacement(self._schema, node, value)

    def from_checkpoint(self, data: Any) -> Callable[[], Awaitable[Encoded]] | None:
        try:
            checkpoint = Checkpoint.from_data(self._compile(), data)
        except GraphError:  # `run_as_root` raises it again, as the run's failure
            return None
        return partial(self._resume, checkpoint) if checkpoint else None

    async def _resume(self, checkpoint: Checkpoint) -> Encoded:
        history = await GraphRunner(self._compile(), self._kept_fields()).resume(checkpoint)
        try:
            return history.encode_as_output()
        except InvalidValue as error:  # a state that is too large whole can be stored as its changes
            raise NeedsWholeJournal from error

    def _kept_fields(self) -> "KeptFields | None":
        if not self._schema.kept:
            return None
        from sennit.graph.kept import KeptFields  # on first use, since it brings all that a thread needs

        return KeptFields(self._schema, self.was)

    def _connect(self, *edges: Edge) -> Self:
        """Add edges. Every change of the graph ends here, even with none, so that it is checked again."""
        for end in (end for edge in edges for end in (edge.source, edge.target)):
            if not isinstance(end, str):
                raise GraphError(f"In {self.name!r}, an edge is given {end!r:.80}. Give the name of a node.")
        self._edges += edges
        self._compiled = None
        return self

    def _compile(self) -> CompiledGraph:
        """Return the graph as it runs, which is checked and built again only after a change."""
        if self._compiled is None:
            kinds = {name: getattr(node.action, "kind", "function") for name, node in self._nodes.items()}
            shape = Shape(kinds, dict.fromkeys(self._edges))
            topology = Topology(shape)
            topology.check(self.name)
            exits = {name: Exits([], []) for name in (START, *self._nodes)}
            for edge in shape.edges:
                if edge.kind == "always":
                    exits[edge.source].edges.append(edge.target)
            for source, branch in self._branches:
                exits[source].branches.append(branch)
            # Set first, because a graph may be nested in itself.
            self._compiled = CompiledGraph(
                self.name,
                self._schema,
                shape,
                topology,
                dict(self._nodes),
                exits,
                dict(self._pauses),
                self._voice,
            )
            try:
                self._check_names()
            except GraphError:
                self._compiled = None
                raise
        return self._compiled

    def _check_names(self) -> None:
        """Check the nodes and fields that options name, and the graphs nested in this one."""
        for when, name in self._pauses:
            if name not in self._nodes:
                hint = suggest(name, self._nodes)
                raise GraphError(f"{self.name!r} pauses {when} the unknown node {name!r}. {hint}")
        for name, node in self._nodes.items():
            for field in sorted(node.writes or ()):
                self._schema.field(field, f"`writes` of {name!r}")
            if isinstance(node.output, str):
                self._schema.field(node.output, f"`output` of {name!r}")
            if isinstance(node.action, Graph):
                node.action.check()
                self._check_shared(name, node.action._schema if node.inner else None)

    def _check_shared(self, node: str, inner: StateSchema | None) -> None:
        """Refuse a shared field that is private in only one of the graphs, since the other would show it."""
        for name, field in inner.fields.items() if inner else ():
            ours = self._schema.fields.get(name)
            if ours and bool(ours.labels) != bool(field.labels):
                raise GraphError(
                    f"{name!r} is Private in only one of {self.name!r} and its node {node!r}, which "
                    "share it. Mark it in both."
                )


def user_fields(graph: Graph[Any]) -> UserFields:
    """Return the fields that an end user may set when this graph is served."""
    return graph._user_fields


def _by_label(targets: Targets) -> dict[Hashable, str]:
    if isinstance(targets, Mapping):
        return dict(targets)
    return {name: name for name in ([targets] if isinstance(targets, str) else targets or ())}
