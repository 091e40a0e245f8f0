"""Lets people change a graph's state: at a pause before or after a node, and at the start of a fork."""

from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache, partial
from itertools import count
from typing import Any, Literal

from sennit.extend import CallEntry, RunContext, StateEdit, TypeCodec
from sennit.extend.labels import MarkHolder, edit_of
from sennit.graph.changes import follow_edges, take_edit
from sennit.graph.history import StateHistory
from sennit.graph.nodes import PendingNode
from sennit.graph.outcome import NodeOutcome, OutcomeCodec, Visit
from sennit.graph.records import EDIT, GUARDED, REPLACE, GraphDetails, is_fork_edit, is_pause
from sennit.graph.schema import Change
from sennit.graph.shape import START

Routes = tuple[str | None, list[PendingNode]]
"""Routes are the nodes that were chosen next, with the node whose edges led to them if any did."""


class StateEditor:
    """A state editor records each edit as a call of its own, and merges it like a node's change."""

    def __init__(self, history: StateHistory, guarded: Callable[[], frozenset[str]]) -> None:
        """`guarded` gives the fields that an end user may not edit at a pause."""
        self._history, self._graph, self._context = history, history.graph, history.context
        self._guarded = guarded
        self._rounds = 0
        self._forked_fields: dict[str, int] = {}
        """Each field that a fork has edited has the number of the latest such record."""
        # The journal decides for visits that have begun, so a pause can be added or removed under a run.
        self.may_pause = bool(self._graph.pauses) or any(map(is_pause, self._context.entry.children or ()))

    async def pause_before(self, visits: list[Visit]) -> None:
        """Pause once for each node of a round that asks for it, before any of them runs."""
        has_recorded = self._context.has_recorded
        first_visits = {pending.node.name: position for position, pending in reversed(visits)}
        for name, position in first_visits.items():
            is_new = ("before", name) in self._graph.pauses and not has_recorded(position)
            if is_new or has_recorded(f"before:{position}"):
                await self._edit(name, f"before:{position}", partial(self._ask, "before", name), [])

    async def pause_after(self, visits: list[Visit], outcomes: list[NodeOutcome]) -> list[PendingNode]:
        """Pause once for each node of a round that asks for it, and return where its edges then lead."""
        pairs = zip(visits, outcomes, strict=True)
        last_visits = {pending.node.name: at for (at, pending), outcome in pairs if outcome.pauses}
        chosen = []
        for name, position in last_visits.items():
            pause = await self._edit(name, f"after:{position}", partial(self._ask, "after", name), [name])
            chosen += pause.next
        return chosen

    async def apply_fork_edit(self, routes: list[Routes]) -> list[PendingNode]:
        """Apply a fork's edit once its inherited nodes are merged, and let their routers choose again.

        A fork calls this after every round, and gets back the nodes to go on with.
        """
        graph, context = self._graph, self._context
        edit = context.fork.state_edit()
        routed = dict.fromkeys(name for name, _ in routes if name and graph.exits[name].branches)
        # A Command's jumps are in the same record as its node's edges, and cannot be chosen again.
        again = [name for name in routed if name == START or not graph.nodes[name].destinations]
        self._rounds += 1
        settled = [pending for name, chosen in routes if name not in again for pending in chosen]
        result = [pending for _, chosen in routes for pending in chosen]
        # A fork of a fork has inherited edits too, and the routes of the last one hold.
        for position in (f"fork#{self._rounds}.{number}" for number in count(1)):
            if not context.has_recorded(position) and not (edit and _is_due(context.entry, edit)):
                break
            result = settled + await self._fork_edit(position, again)
        return result

    async def apply_fork_edit_within(self, visits: list[Visit]) -> None:
        """Apply the edit of a fork that has inherited a part of this round, so that the rest reads it.

        The round has been chosen already, so no router chooses again.
        """
        context = self._context
        calls = context.entry.children or {}
        edit = context.fork.state_edit()
        has_work = any(at not in calls or calls[at].outcome is None for at, _ in visits)
        for position in (f"fork#{self._rounds}.0.{number}" for number in count(1)):
            is_due = edit and has_work and not _is_made(context.entry, edit)
            if not context.has_recorded(position) and not is_due:
                break
            await self._fork_edit(position, [], {"round": visits[0][0], "index": -1})

    def overrule_inherited(self, outcomes: dict[str, NodeOutcome]) -> None:
        """Drop what calls had written to a field before a fork edited it, since they are merged later."""
        for position, outcome in outcomes.items() if self._forked_fields else ():
            ended = self._ended_at(position)
            if names := {name for name, seq in self._forked_fields.items() if seq > ended}:
                outcome.changes, outcome.after = [_without(change, names) for change in outcome.changes], None
                self._history.store_whole(names)

    async def _fork_edit(
        self, position: str, sources: Iterable[str], order: GraphDetails | None = None
    ) -> list[PendingNode]:
        edit = self._context.fork.state_edit()

        async def edited() -> Any:
            if order:
                RunContext.current().attach(order)
            values = self._graph.schema.decode(edit.values if edit else {}, "the edited state", whole=True)
            return self._as_edits(values)

        outcome = await self._edit("fork", position, edited, sources)
        names = (key.removeprefix(REPLACE) for change in outcome.changes for key in change)
        self._forked_fields |= dict.fromkeys(names, self._ended_at(position))
        return outcome.next

    def _ended_at(self, position: str) -> int:
        record = self._context.entry.child(position).outcome
        assert record is not None
        return record.seq

    async def _ask(self, when: str, name: str) -> Any:
        graph, state = self._graph, self._history.state.view()
        prompt = f"{graph.name} is paused {when} {name}. Answer yes to go on, or with the fields to change."
        answer = _answer_codec(graph.schema.partial_type, self._guarded())
        chinese = f"{graph.name} 已在 {name} {'之前' if when == 'before' else '之后'}暂停。是否继续？"
        to = graph.pauses.get((when, name))
        return await RunContext.current().ask(
            "ask",
            prompt,
            answer,
            about=state,
            to=to,
            translations={"zh": {prompt: chinese}},
            adjust=self._as_edits,
        )

    def _as_edits(self, values: Any) -> Any:
        """Give each edited field the labels and the untouched parts of the value that it replaces."""
        if not isinstance(values, dict):
            return values
        now = self._history.state.values
        return MarkHolder.pass_on(values, {name: edit_of(now.get(name), values[name]) for name in values})

    async def _edit(
        self, name: str, position: str, edited: Callable[[], Awaitable[Any]], sources: Iterable[str]
    ) -> NodeOutcome:
        """Record and merge an edit, and follow the edges of `sources` from the state that it leaves."""
        history = self._history

        async def body() -> NodeOutcome:
            outcome = NodeOutcome(self._graph)
            if isinstance(values := await edited(), dict):
                take_edit(outcome, values, history.state, f"the edit at {position}")
            for source in sources:
                await follow_edges(outcome, source, history.state)
            return outcome

        outcome = await self._context.call(EDIT, name, position, body, OutcomeCodec(self._graph))
        self.overrule_inherited({position: outcome})
        history.merge(position, outcome)
        return outcome


def routes_of(visits: list[Visit], outcomes: list[NodeOutcome]) -> list[Routes]:
    """Return the routes of a round. A node that has failed or paused has followed none of its edges."""
    return [
        (None if outcome.has_failed or outcome.pauses else pending.node.name, outcome.next)
        for (_, pending), outcome in zip(visits, outcomes, strict=True)
    ]


@lru_cache(maxsize=256)
def _answer_codec(changes: Any, guarded: frozenset[str]) -> TypeCodec:
    """Return the codec of a pause's answer. Its schema tells a server without the code what is guarded."""
    answer = TypeCodec(changes | Literal[True] | None)
    if guarded:
        answer.public_schema[GUARDED] = sorted(guarded)
    return answer


def _is_due(graph: CallEntry, edit: StateEdit) -> bool:
    """Tell whether a fork's edit is still to make, and all the inherited nodes have been merged."""
    return not _is_made(graph, edit) and not any(
        call.missing and call.outcome and call.outcome.kind != "kept" and not is_pause(position)
        for position, call in (graph.children or {}).items()
    )


def _is_made(graph: CallEntry, edit: StateEdit) -> bool:
    return any(
        call.outcome and call.kind == EDIT and is_fork_edit(position) and call.outcome.seq > edit.forked_at
        for position, call in (graph.children or {}).items()
    )


def _without(change: Change, names: set[str]) -> Change:
    rest = {key: value for key, value in change.items() if key.removeprefix(REPLACE) not in names}
    return MarkHolder.pass_on(change, rest)
