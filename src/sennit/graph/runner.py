"""Runs a graph in rounds. Each round runs the ready nodes together, then merges their changes in order."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from sennit.errors import UsageError
from sennit.extend import CallKey, RunContext
from sennit.graph.changes import (
    follow_edges,
    handed_back,
    note_derived,
    shared_input,
    take_change,
    take_result,
)
from sennit.graph.checkpoint import Checkpoint
from sennit.graph.edits import StateEditor, routes_of
from sennit.graph.frozen import own_copy
from sennit.graph.history import StateHistory
from sennit.graph.inputs import InputCodec, SuccessorInputCodec, UserFields
from sennit.graph.nodes import NO_ITEM, CompiledGraph, Node, PendingNode
from sennit.graph.outcome import NodeOutcome, OutcomeCodec, Visit
from sennit.graph.records import NODE, GraphDetails
from sennit.graph.schema import Change, StateSchema
from sennit.graph.shape import END, START
from sennit.graph.start import GraphStart
from sennit.graph.topology import Topology

if TYPE_CHECKING:
    from sennit.graph.kept import KeptFields


class GraphRunner:
    """A graph runner takes one call of a graph from its input to its end."""

    def __init__(
        self,
        graph: CompiledGraph,
        kept: "KeptFields | None" = None,
        guarded_outside: Callable[[], frozenset[str]] = frozenset,
    ) -> None:
        """`guarded_outside` gives the guarded fields of an outer graph that shares fields with this one."""
        self._graph, self._context = graph, RunContext.current()
        self._context.pass_voice(graph.name, graph.voice)
        self._history = StateHistory(graph, self._context, kept)
        self._guarded = partial(_guarded_fields, graph.schema, self._context.is_root, guarded_outside)
        self._editor = StateEditor(self._history, self._guarded)
        self._codec = OutcomeCodec(graph)
        self._visits = dict.fromkeys(graph.nodes, 0)
        self._is_copy = self._context.fork.is_copy
        if kept and self._context.thread.name is not None:
            history = self._history
            self._context.encode_successors_input(SuccessorInputCodec(graph.schema, lambda: history.state))

    async def run(self, input: Change) -> StateHistory:
        """Run the graph from START, and return its final state."""
        pending = await GraphStart(self._history).record(input)
        if self._is_copy:
            pending = await self._editor.apply_fork_edit([(START, pending)])
        return await self._run_rounds(pending)

    async def resume(self, checkpoint: Checkpoint) -> StateHistory:
        """Run the graph from a checkpoint, and return its final state."""
        self._history.restore(checkpoint.values)
        self._visits = checkpoint.visits
        return await self._run_rounds(checkpoint.pending)

    async def _run_rounds(self, pending: list[PendingNode]) -> StateHistory:
        history, editor = self._history, self._editor
        wants_checkpoint = self._context.wants_checkpoint
        while pending:
            if wants_checkpoint:
                self._offer_checkpoint(pending)
            visits, waiting = self._schedule(pending)
            if editor.may_pause:
                await editor.pause_before(visits)
            if len(visits) == 1:  # the usual round, which needs no asyncio task and has one writer
                position, only = visits[0]
                outcomes = [outcome := await self._visit(position, only)]
                history.merge(position, outcome)
                chosen, pauses = outcome.next, outcome.pauses
            else:
                outcomes = await self._run_together(visits)
                chosen = [node for outcome in outcomes for node in outcome.next]
                pauses = any(outcome.pauses for outcome in outcomes)
            if self._is_copy:
                chosen = await editor.apply_fork_edit(routes_of(visits, outcomes))
            pending = waiting + chosen
            if pauses:
                pending += await editor.pause_after(visits, outcomes)
        if history.state.refusal:
            raise history.state.refusal
        return history

    def _offer_checkpoint(self, pending: list[PendingNode]) -> None:
        checkpoint = Checkpoint(self._history.state.marked_values(), pending, dict(self._visits))
        self._context.checkpoint(partial(checkpoint.to_data, self._graph))

    def _schedule(self, pending: list[PendingNode]) -> tuple[list[Visit], list[PendingNode]]:
        """Return the visits of this round, and the nodes that must wait for a later one."""
        ready, waiting = (
            _ready_and_waiting(pending, self._graph.topology) if len(pending) > 1 else (pending, [])
        )
        visits = []
        for each in ready:
            node = each.node
            number = self._visits[node.name] = self._visits[node.name] + 1
            position = f"{node.key}{number}"
            if node.was:
                old, has_recorded = f"{CallKey.escape(node.was)}#{number}", self._context.has_recorded
                position = old if has_recorded(old) or has_recorded(f"before:{old}") else position
            visits.append((position, each))
        return visits, waiting

    async def _run_together(self, visits: list[Visit]) -> list[NodeOutcome]:
        """Run a round of several nodes, merge their changes, and return their outcomes in order."""
        if self._is_copy:
            await self._editor.apply_fork_edit_within(visits)
        outcomes = await self._visit_together(visits)
        by_position = {at: each for (at, _), each in zip(visits, outcomes, strict=True)}
        if self._is_copy:
            self._editor.overrule_inherited(by_position)
        self._history.merge_together(by_position)
        return outcomes

    async def _visit_together(self, visits: list[Visit]) -> list[NodeOutcome]:
        """Make the visits at once, within each node's `concurrency`, and return their outcomes in order."""
        places: defaultdict[Node, list[int]] = defaultdict(list)
        for index, (_, pending) in enumerate(visits):
            places[pending.node].append(index)

        def visit_next(unstarted: Iterator[int]) -> Awaitable[NodeOutcome]:
            order: GraphDetails = {"round": visits[0][0], "index": (index := next(unstarted))}
            if not index:
                order["size"] = len(visits)
            return self._visit(*visits[index], order)

        def visit_all(node: Node) -> Awaitable[list[NodeOutcome]]:
            # Jobs start in their order, so one function serves them all, however wide the fan-out.
            jobs = [partial(visit_next, iter(places[node]))] * len(places[node])
            return self._context.parallel(jobs, node.concurrency)

        groups = await self._context.parallel([partial(visit_all, node) for node in places])
        outcomes = {node: iter(group) for node, group in zip(places, groups, strict=True)}
        return [next(outcomes[pending.node]) for _, pending in visits]

    def _visit(
        self, position: str, pending: PendingNode, order: GraphDetails | None = None
    ) -> Awaitable[NodeOutcome]:
        """Make the recorded call of one node. `order` is its place in the merge, for readers."""
        node, body = pending.node, partial(self._run_node, pending, order)
        call = self._context.call(
            NODE, node.name, position, body, self._codec, retry=node.policy, was=node.was
        )
        return call if node.on_error is None else self._or_go_to(node.on_error, call)

    async def _or_go_to(self, handler: str, call: Awaitable[NodeOutcome]) -> NodeOutcome:
        """Return a node's outcome, or if it fails, one that leads to its `on_error` node."""
        try:
            return await call
        except UsageError:
            raise
        except Exception as error:
            outcome = NodeOutcome(self._graph)
            outcome.has_failed = True
            outcome.next = [] if handler == END else [PendingNode(self._graph.nodes[handler], error=error)]
            return outcome

    async def _run_node(self, pending: PendingNode, order: GraphDetails | None) -> NodeOutcome:
        """Run a node inside its recorded call, take its changes, and follow its edges."""
        graph, node, state = self._graph, pending.node, self._history.state
        if state.refusal:
            raise state.refusal
        outcome = NodeOutcome(graph)
        if order:
            RunContext.current().attach(order)
        if state.derived:
            note_derived(state)
        given = state.view() if pending.item is NO_ITEM else own_copy(pending.item)
        if node.input:
            given = node.input(given)
        if self._is_copy and (replaced := RunContext.current().fork.replacement()):
            position = RunContext.current().entry.path.rpartition("/")[2]
            from sennit.graph.replacements import take_replacement  # only a copy of a run needs it

            take_replacement(outcome, node, replaced.value, state, self._context.fork.outcome(position))
        elif node.is_plain:
            take_result(outcome, node, await node.action(given), state)
        elif node.inner:
            shares = pending.item is NO_ITEM and not node.input
            for change in await self._run_nested(node.inner(), given, shares=shares):
                take_change(outcome, node, change, state)
        else:
            take_result(outcome, node, await node.run(given, pending.error, state.schema), state)
        if graph.pauses and ("after", node.name) in graph.pauses:
            outcome.pause()
        else:
            await follow_edges(outcome, node.name, state)
        return outcome

    async def _run_nested(self, inner: CompiledGraph, given: Any, *, shares: bool) -> list[Change]:
        """Run a nested graph, and return what it changed in the fields that both graphs have."""
        if shares:
            given = shared_input(given, inner.schema)
        input = InputCodec(inner.schema).encode(given, f"the input of {inner.name!r}").value
        history = await GraphRunner(inner, guarded_outside=self._guarded).run(input)
        made = list(history.merged.values())[1:]  # the first is its input
        changes = [change for its in made for change in its]
        return handed_back(changes, history.state, self._graph.schema, given if shares else {})


def _guarded_fields(
    schema: StateSchema, is_root: bool, outside: Callable[[], frozenset[str]]
) -> frozenset[str]:
    """Return the fields that an end user may not edit at a pause."""
    if is_root:
        return UserFields(schema).guarded
    # Its inputs come from other code, and not from the user. A field that it shares with an outer graph is
    # handed back, so that graph's rule holds for it too.
    return schema.kept_or_private | outside().intersection(schema.fields)


def _ready_and_waiting(
    pending: list[PendingNode], topology: Topology
) -> tuple[list[PendingNode], list[PendingNode]]:
    """Split the pending nodes. However many edges lead to a node it runs once, but each Send runs."""
    distinct: dict[object, PendingNode] = {}
    for index, each in enumerate(pending):
        key = each.node if each.item is NO_ITEM else index
        if key not in distinct or (each.error and not distinct[key].error):
            distinct[key] = each
    names = {each.node.name for each in pending}
    if (ready := topology.ready(names)) == names:
        return list(distinct.values()), []
    return (
        [each for each in distinct.values() if each.node.name in ready],
        [each for each in distinct.values() if each.node.name not in ready],
    )
