"""Makes a graph's state again from its journal, with the graph's code and without running any node."""

from collections.abc import Callable, Iterable, Iterator

from sennit.extend import CallEntry, Marked
from sennit.graph.records import EDIT, INPUT, NODE, REPLACE, GraphDetails
from sennit.graph.schema import Change, StateSchema
from sennit.graph.shape import START
from sennit.graph.state import State
from sennit.graph.visits import in_finished_rounds


class RebuiltState:
    """This merges recorded changes round by round, as the runner did, so that validators see the same."""

    def __init__(self, schema: StateSchema, defaults: Marked) -> None:
        self._schema = schema
        known = (name for name in defaults.data if schema.present_key(name) in schema.fields)
        changes = [self._decoded(REPLACE + name, defaults.part(name)) for name in known]
        self._before = State(schema).merged(changes, is_whole=False)
        self._round = START
        self._changes: list[Change] = []

    def add(self, call: CallEntry | None, key: str, value: Marked) -> None:
        """Merge one field of a call's change. With no call, it is a change that the thread has kept."""
        change = self._decoded(key, value)
        if call is None:
            self._before = self._before.merged([change], is_whole=False)
            return
        if (its_round := _round_of(call)) != self._round:
            self._before, self._round, self._changes = self.state(), its_round, []
        self._changes.append(change)

    def state(self) -> State:
        """Return the state after the changes so far."""
        return self._before.merged(self._changes)

    def _decoded(self, key: str, value: Marked) -> Change:
        change = self._schema.decode({key: value.data}, "the journal")
        return self._schema.restored(change, [([key, *path], labels) for path, labels in value.marks], None)


def state_for_edit(schema: StateSchema, graph: CallEntry) -> State:
    """Return the state that a fork's edit would find in a call of a graph which has nothing kept."""
    rebuilt = RebuiltState(schema, graph.child(START).result().part("defaults"))
    for change in changes_in(in_finished_rounds(graph), CallEntry.result):
        rebuilt.add(*change)
    return rebuilt.state()


def changes_in(
    calls: Iterable[CallEntry], result_of: Callable[[CallEntry], Marked]
) -> Iterator[tuple[CallEntry, str, Marked]]:
    """Yield the call, key and value of each change that counts. The calls are in the order of merging."""
    edited_at: dict[str, int] = {}
    for call in calls:
        if (record := call.outcome) is None or record.kind not in (INPUT, NODE, EDIT):
            continue
        for key, value in fields_in(result_of(call).part("changes")):
            name = key.removeprefix(REPLACE)
            if record.kind == EDIT:
                edited_at[name] = record.seq
            # A fork's edit in the middle of a round overrules the nodes that had ended before it.
            if record.seq >= edited_at.get(name, 0):
                yield call, key, value


def fields_in(changes: Marked) -> Iterator[tuple[str, Marked]]:
    """Yield each key and value in a stored list of changes."""
    for change in map(changes.part, range(len(changes.data))):
        yield from ((key, change.part(key)) for key in change.data)


def _round_of(call: CallEntry) -> str:
    """Return a name that only the calls which were merged together have in common."""
    assert call.outcome is not None
    position = call.path.rpartition("/")[2]
    return call.outcome.details_as(GraphDetails).get("round", position) if call.kind == NODE else position
