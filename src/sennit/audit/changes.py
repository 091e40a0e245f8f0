"""Lists what a fork or a replay was told to do differently from its source."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from sennit.audit.differences import Difference, differences
from sennit.audit.states import state
from sennit.core.caller import Caller
from sennit.core.forks import ANY_MODEL, is_changed
from sennit.graph.records import EDIT, NODE, is_fork_edit
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry, CallTree
from sennit.journal.masks import Reader
from sennit.journal.records import Record
from sennit.journal.run_ids import public_id, run_of_tenant
from sennit.journal.store import RunRow
from sennit.runtime import access
from sennit.runtime.runtime import Runtime
from sennit.runtime.views import Clearance, event_view

Action = Literal["replaced", "rerun", "edited"]


@dataclass(frozen=True)
class Change:
    """A change is a call that a replay has replaced or run again, or a fork's edit of the state."""

    action: Action
    name: str
    path: str | None
    """This is the call's path in the copy, or None if the copy has not come to the change."""
    fields: list[Difference]
    """These tell how the result, or the state, differs from the source's."""


async def changes_of(rt: Runtime, row: RunRow, calls: CallTree, caller: Caller | None) -> list[Change]:
    """Return the changes of a copy in the order made, then those not made. Another run has none."""
    if (forked := calls.root.last_note(kinds.FORKED)) is None:
        return []
    given, clearance = json.loads(forked.value), access.clearance(caller)
    if "replace" not in given:
        return [await _edit(rt, row, calls, forked, caller)] if given.get("state") else []
    source = await run_of_tenant(rt.store, row.tenant, forked.details()["from"])
    before = CallTree.of(await rt.store.records(source.id) if source else [])
    changed = sorted(filter(is_changed, calls.root.beneath(finished=True)), key=_ended_at)
    made = []
    for call in changed:
        assert call.outcome is not None
        old, new = before.find(call.path).outcome, _result(row, call.outcome, clearance)
        fields = [Difference([], None, new, "b")]
        if source and old:
            fields = list(differences(_result(source, old, clearance), new))
        action: Action = "replaced" if "replaced" in call.outcome.details() else "rerun"
        made.append(Change(action, call.name, Reader(row, clearance).path(call.path), fields))
    return [*made, *_not_made(given, changed, before)]


def _ended_at(call: CallEntry) -> int:
    return call.outcome.seq if call.outcome else 0


def _result(row: RunRow, outcome: Record, clearance: Clearance) -> Any:
    """Return how a call ended as the reader may see it, without what no replacement can give."""
    value = event_view(Reader(row, clearance).record(outcome), clearance).value
    if not isinstance(value, dict):
        return value
    if outcome.kind == kinds.ERROR:
        return f"{value.get('type')}: {value.get('message')}"
    if outcome.kind == NODE:
        return value["changes"][0] if len(value["changes"]) == 1 else value["changes"] or {}
    if outcome.kind == kinds.MODEL and isinstance(message := value["message"], dict):
        return {"content": message.get("content", ""), "calls": message.get("calls", [])}
    return value["message"] if outcome.kind == kinds.MODEL else value


def _not_made(given: dict[str, Any], changed: list[CallEntry], source: CallTree) -> Iterator[Change]:
    """Yield a change for each name or path that none of the changed calls has."""
    found = {key for call in changed for key in (call.path, call.name, source.find(call.path).name)}
    found |= {ANY_MODEL for call in changed if call.kind == kinds.MODEL}
    # A replaced answer has no record of its prompt, so any one stands for all that were given by prompt.
    if any(call.kind == kinds.ANSWER for call in changed):
        asked = {key for kind, key, _ in given["replace"] if kind == kinds.ANSWER}
        found |= asked - set(given.get("paths", ()))
    keys: list[tuple[Action, str]] = [("replaced", key) for _, key, _ in given["replace"]]
    keys += [("replaced", key) for key in given.get("models", ())]
    keys += [("rerun", key) for key in given.get("rerun", ())]
    for action, key in keys:
        if key not in found:
            yield Change(action, source.find(key).name if key.startswith("/") else key, None, [])


async def _edit(rt: Runtime, row: RunRow, calls: CallTree, forked: Record, caller: Caller | None) -> Change:
    """Compare a fork's `state=` with the state that it was applied to."""
    reader, graph = Reader(row, access.clearance(caller)), calls.find(forked.details().get("graph", ""))
    edits = (call for key, call in (graph.children or {}).items() if is_fork_edit(key))
    made = next((call for call in edits if _ended_at(call) > forked.seq and call.kind == EDIT), None)
    names = json.loads(forked.value)["state"].keys()
    given = event_view(reader.record(forked), access.clearance(caller)).value["state"]

    async def edited_fields(at: int) -> tuple[str, dict[str, Any]]:
        scopes = await state(rt, public_id(row.id), at, caller, tenant=row.tenant)
        scope = next(scope for scope in scopes if scope.path == reader.path(graph.path))
        return scope.name, {name: value for name, value in (scope.fields or {}).items() if name in names}

    name, before = await edited_fields(_ended_at(made) - 1 if made else forked.seq)
    # The state's type may have added defaults to what was given, or converted it.
    after = (await edited_fields(_ended_at(made)))[1] if made else given
    path = reader.path(made.path) if made else None
    return Change("edited", name, path, list(differences(before, after)))
