"""Makes a graph's first state: its defaults, then what the thread has kept, then the input."""

import json
from functools import partial

from sennit.errors import Diverged, InvalidValue
from sennit.extend import RunContext
from sennit.graph.changes import follow_edges, settle
from sennit.graph.history import StateHistory
from sennit.graph.nodes import PendingNode
from sennit.graph.outcome import NodeOutcome, OutcomeCodec
from sennit.graph.records import INPUT, REPLACE, GraphDetails
from sennit.graph.schema import Change
from sennit.graph.shape import START
from sennit.graph.state import State


class GraphStart:
    """The start of a graph is recorded like a node at the position START, whose change is the input."""

    def __init__(self, history: StateHistory) -> None:
        self._history, self._graph, self._context = history, history.graph, history.context
        self._kept = history.kept
        self._kept_names = self._kept.names if self._kept else set()

    async def record(self, input: Change) -> list[PendingNode]:
        """Record the input, merge it as the first change of the history, and return the first nodes."""
        graph, history = self._graph, self._history
        defaults = graph.schema.defaults(input)
        body = partial(self._outcome, defaults, input)
        outcome = await self._context.call(INPUT, graph.name, START, body, OutcomeCodec(graph))
        history.defaults = defaults | (outcome.defaults or {})
        if self._kept:
            self._kept.save_snapshot_if_due(partial(self._before_input, history.defaults))
        state = outcome.after or self._before_input(history.defaults).merged(outcome.changes)
        if lacking := graph.schema.missing(state.values):
            await self._context.halt(
                Diverged(f"This run has no {lacking[0]!r}. Give it a default, then resume.")
            )
        history.state = state
        history.note(START, outcome.changes)
        return outcome.next

    async def _outcome(self, defaults: Change, input: Change) -> NodeOutcome:
        graph, schema = self._graph, self._graph.schema
        self._describe(RunContext.current())
        if lacking := schema.missing({*input, *self._kept_names}):
            raise InvalidValue(f"The input of {graph.name!r} lacks {lacking[0]!r}, and the thread has none.")
        outcome = NodeOutcome(graph)
        # Defaults are recorded, because a factory may give another value each time.
        outcome.start_from(defaults := self._as_in_source(defaults, input))
        unset = {name: defaults[name] for name in schema.kept - self._kept_names if defaults.get(name)}
        outcome.change(self._as_change(unset | input), f"the input of {graph.name!r}")
        before = self._before_input(outcome.defaults or {})
        if schema.validates_merges:
            settle(outcome, before, f"the input of {graph.name!r}")
        await follow_edges(outcome, START, before)
        return outcome

    def _describe(self, call: RunContext) -> None:
        """Record what a reader without the code needs, to draw the graph and add its changes up."""
        shape, schema = self._graph.shape, self._graph.schema
        fields = schema.fields.values()
        call.declare_state(
            schema.reducers, {field.name: sorted(field.labels) for field in fields if field.labels}
        )
        details: GraphDetails = {"shape": {"nodes": shape.nodes, "edges": shape.edges}}
        if text_fields := [field.name for field in fields if field.reducer and field.is_text]:
            details["text_fields"] = text_fields
        nodes = self._graph.nodes.values()
        if outputs := {node.name: node.output for node in nodes if isinstance(node.output, str)}:
            details["outputs"] = outputs
        if self._kept:
            details["kept"] = {"topic": self._kept.log.topic, "count": self._kept.count}
        call.attach(details)

    def _before_input(self, defaults: Change) -> State:
        schema, kept = self._graph.schema, self._kept
        empty = State(schema)
        empty.folds = kept.folds if kept else {}
        return empty.merged([schema.replacing(defaults), *(kept.changes if kept else ())], is_whole=False)

    def _as_in_source(self, defaults: Change, input: Change) -> Change:
        """In a replay, give a default that differs each time, such as an id, its value in the source."""
        record, schema = self._context.fork.outcome(START), self._graph.schema
        if record is None or record.kind != INPUT:
            return defaults
        before = json.loads(record.value)["defaults"]
        again = schema.defaults(input)
        varying = {
            name: before[name] for name in defaults if again[name] != defaults[name] and name in before
        }
        return defaults | schema.decode(varying, "the source", whole=True)

    def _as_change(self, input: Change) -> Change:
        """Return the input as a change, which replaces a default but adds to what the thread has kept."""
        change = {}
        for name, value in input.items():
            field = self._graph.schema.fields[name]
            starts_empty = (
                field.keep and field.default is not None and field.default(input) in ([], {}, set())
            )
            adds = field.reducer and (name in self._kept_names or starts_empty) and field.takes(value)
            change[REPLACE + name if field.reducer and not adds else name] = value
        return change
