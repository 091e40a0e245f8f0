"""Reads a run's state as it was at any event, what one node was given, and the history of one field."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sennit.audit.fields import NEEDS_CODE, Fields, marked
from sennit.audit.reading import forked, home_thread
from sennit.core.caller import Caller
from sennit.core.forks import READ_LOG
from sennit.errors import NotFound, suggest
from sennit.graph.records import EDIT, INPUT, GraphDetails, input_record, merge_order
from sennit.graph.visits import read_by, visits_in
from sennit.journal import kinds
from sennit.journal.branches import LogView
from sennit.journal.call_tree import CallEntry, CallTree
from sennit.journal.folds import REPLACE
from sennit.journal.masks import Reader
from sennit.journal.records import Record
from sennit.journal.store import RunRow, Store
from sennit.runtime import access
from sennit.runtime.runtime import Runtime
from sennit.runtime.views import Clearance, Event, event_view


@dataclass(frozen=True)
class Scope:
    """A scope is a call that has begun and not ended, or the run itself. Its values are plain data."""

    path: str
    name: str
    fields: dict[str, Any] | None
    """A graph has its state here, and any other scope has None."""
    needs_code: dict[str, list[Any]]
    """Each field shown as "[needs the code]" has its starting value, then what went to its reducer."""
    calls: list[Event]
    """Any scope but a graph lists how each of its finished calls ended."""


@dataclass(frozen=True)
class Visit:
    """A visit is one call of a graph's node, or an edit, with what it was given and what it made of that."""

    state: dict[str, Any]
    """This is the state that it read, which has no change of the nodes that ran beside it."""
    after: dict[str, Any] | None
    """This is that state with its own changes alone. It is None unless the call has succeeded."""
    is_sent: bool
    """A Send has led to it, so it was called with `item` in place of the state."""
    item: Any
    beside: int
    """So many other nodes are known to have run in its round."""
    fork_at: int
    """A fork at this event starts just before its round."""


@dataclass(frozen=True)
class Write:
    """A write is one change to one field of a graph's state."""

    seq: int
    at: datetime
    scope: str
    """This is the path of the graph."""
    kind: str
    """It is `input`, `node` or `edit`, or `kept` for a change that the thread carried into the run."""
    name: str
    change: Any
    reducer: str | None
    """This is what the change went through, or None if it set the field."""
    replaced: Any
    """This is the value before, or None if there was none or the change was only added to it."""
    sources: list[Event]
    """These events tell how the calls inside the node or edit ended."""
    by: str | None
    """An edit has the id of the person who made it."""
    question: str | None
    """An edit at a pause has the id of the question that was answered."""


async def state(
    rt: Runtime,
    run_id: str,
    at: int | None = None,
    caller: Caller | None = None,
    *,
    tenant: str | None = None,
) -> list[Scope]:
    """Return the scopes that are open just after the event `at`, or now. The run's own comes first."""
    row = await access.find_run(rt.store, run_id, caller, tenant=tenant)
    records, clearance = await _records(rt.store, row, caller), access.clearance(caller)
    if at is not None and not (isinstance(at, int) and 1 <= at <= len(records)):
        raise NotFound(f"Run {run_id} has events 1 to {len(records)}, and none numbered {at!r}.")
    root = CallTree.of(past := records[:at]).root
    inner = () if past[-1].kind in (kinds.DONE, kinds.CANCELLED) else root.beneath(finished=False)
    scopes = []
    for entry in (root, *(entry for entry in inner if entry.children and entry.outcome is None)):
        if start := input_record(entry):
            fields = await _fields(rt.store, row, records, entry, start, clearance)
            scopes.append(_graph_scope(entry.path, start.name, fields))
        else:
            ended = (call.outcome for call in merge_order(entry))
            calls = [event_view(each, clearance) for each in ended if each and each.kind != kinds.KEPT]
            scopes.append(Scope(entry.path, entry.name, None, {}, calls))
    return scopes


async def visit(
    rt: Runtime, run_id: str, path: str, caller: Caller | None = None, *, tenant: str | None = None
) -> Visit:
    """Return what the node or edit at `path` was given, even if it has failed or is still at work."""
    row = await access.find_run(rt.store, run_id, caller, tenant=tenant)
    records, clearance = await _records(rt.store, row, caller), access.clearance(caller)
    calls, (outer, _, position) = CallTree.of(records), path.rpartition("/")
    graph = calls.find(outer)
    is_recorded, call = graph.find(position) is not None, graph.child(position)
    node = next((each for each in visits_in(graph) if each.call is call), None)
    route, start = node.route if node else None, input_record(graph)
    # A node that has recorded nothing yet is known by the route that leads to it.
    if start is None or not (route or (is_recorded and (node or call.kind in (INPUT, EDIT)))):
        raise NotFound(f"Run {run_id} has no node at {path!r:.200}. Give the `path` of a `node` event.")
    fields, earlier = await _fields(rt.store, row, records, graph, start, clearance), read_by(graph, call)
    for change in fields.changes(earlier):
        fields.apply(*change)
    before, after, item = fields.values(), None, None
    if call.outcome and call.outcome.kind != kinds.ERROR:
        for change in fields.changes_of([call]):
            fields.apply(*change)
        after = fields.values()
    if route and route.send is not None:
        item = fields.shown(marked(route.source).part("next").part(route.send).part("item"))
    is_sent = route is not None and route.send is not None
    fork_at = max((each.outcome.seq for each in earlier if each.outcome), default=start.seq - 1)
    return Visit(before, after, is_sent, item, len(node.round) - 1 if node else 0, fork_at)


async def writes(
    rt: Runtime, run_id: str, field: str, caller: Caller | None = None, *, tenant: str | None = None
) -> list[Write]:
    """Return each change to a field, graph by graph, in the order in which they were merged."""
    row = await access.find_run(rt.store, run_id, caller, tenant=tenant)
    records, clearance = await _records(rt.store, row, caller), access.clearance(caller)
    root = CallTree.of(records).root
    known: set[str] = set()
    found = []
    for graph in (root, *root.beneath(finished=True)):
        if (start := input_record(graph)) is None:
            continue
        fields = await _fields(rt.store, row, records, graph, start, clearance)
        known.update(fields.reducers)
        for entry, key, value in fields.changes():
            if key.removeprefix(REPLACE) == field:
                reducer, record = fields.reducer(key), (entry and entry.outcome) or start
                replaces = field in fields.parts and reducer not in ("add", "or")
                change = fields.shown(value), reducer, fields.value(field) if replaces else None
                found.append(_write(graph, entry, record, change, records, clearance))
            fields.apply(entry, key, value)
    if not found and field not in known:
        raise NotFound(f"No graph in run {run_id} has a field {field!r}. {suggest(field, sorted(known))}")
    return found


async def _records(store: Store, row: RunRow, caller: Caller | None) -> list[Record]:
    return list(map(Reader(row, access.clearance(caller)).record, await store.records(row.id)))


async def _fields(
    store: Store, row: RunRow, records: list[Record], graph: CallEntry, start: Record, clearance: Clearance
) -> Fields:
    kept = []
    if (recalled := start.details_as(GraphDetails).get("kept")) and (thread := home_thread(row, records)):
        read = graph.find(READ_LOG)
        view = LogView.from_data(read.result().data) if read else LogView(recalled["count"])
        kept = await view.entries(store, row.tenant, thread, recalled["topic"])
    return Fields(graph, start, kept, clearance)


def _graph_scope(path: str, name: str, fields: Fields) -> Scope:
    for change in fields.changes():
        fields.apply(*change)
    values = fields.values()
    unknown = (field for field, value in values.items() if value is NEEDS_CODE)
    parts = {field: list(map(fields.shown, fields.parts.get(field, ()))) for field in unknown}
    return Scope(path, name, values, parts, [])


def _write(
    graph: CallEntry,
    entry: CallEntry | None,
    record: Record,
    change: tuple[Any, str | None, Any],
    records: list[Record],
    clearance: Clearance,
) -> Write:
    inside = (call.outcome for call in entry.beneath(finished=True)) if entry else ()
    sources = sorted((event_view(each, clearance) for each in inside if each), key=lambda event: event.seq)
    edit: dict[str, Any] = {}
    if record.kind == EDIT:
        answers = (event.details for event in sources if event.kind == kinds.ANSWER)
        edit = next(answers, forked(records[: record.seq]) or {})
    at = datetime.fromtimestamp(record.at / 1e6, UTC)
    who = record.kind if entry else kinds.KEPT.name, record.name
    return Write(record.seq, at, graph.path, *who, *change, sources, edit.get("by"), edit.get("question"))
