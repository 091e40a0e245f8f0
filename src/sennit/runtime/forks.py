"""Makes the journal that a fork or a replay starts from."""

import json
from collections.abc import Collection, Mapping
from typing import Any, Literal
from uuid import uuid4

from sennit.core.execution import Execution
from sennit.core.fork_policy import NOT_A_FORK, ForkPolicy
from sennit.core.forks import ANY_MODEL, CopyPolicy
from sennit.errors import Diverged, NotFound, UsageError, suggest
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry, CallTree
from sennit.journal.codec import check_size, shown
from sennit.journal.details import all_marks
from sennit.journal.folds import REPLACE
from sennit.journal.paths import CallPath
from sennit.journal.private import Mark, beneath, combined
from sennit.journal.records import Record, dumps, following
from sennit.journal.run_ids import public_id, run_of_tenant
from sennit.journal.store import LogEntry, RunRow, Store, queued_row
from sennit.models.llm import LLM
from sennit.models.model import Model
from sennit.runtime.copy_checks import CopyChecks, state_declared_in
from sennit.runtime.replay_targets import ReplayTargets, Target

Effects = Literal["reuse", "live"]


class ForkBuilder:
    """This builds a run that starts with some of another's records. Call `fork` or `replay`, then `row`."""

    def __init__(self, source: RunRow, records: list[Record], now: float, details: dict[str, Any]) -> None:
        if details["effects"] == "live" and any(record.kind == kinds.UNDOING for record in records):
            raise UsageError(
                f"Run {public_id(source.id)} has undone effects, which a live copy would take to hold still. "
                "Start a new run."
            )
        self.models: dict[str, Model] = {}
        self.records = records
        self._source, self._all, self._now = source, records, int(now * 1e6)
        earlier = next((record.details() for record in records if record.kind == kinds.FORKED), None)
        self._source_id = public_id(source.id)
        own = {"id": self._source_id, "thread": source.thread, "owner": source.owner}
        limits = {
            name: bound
            for r in records
            if not r.path
            for name, bound in r.details().get("limits", {}).items()
        }
        self._details: dict[str, Any] = details | {
            "from": self._source_id,
            "home": earlier["home"] if earlier else own,
            "limits": limits | {"deadline": None},
        }

    def copy_id(self, ending: str | None) -> str:
        """Return an id that starts with the original run's, and has this ending or a random one."""
        return f"{self._details['home']['id']}~{ending or uuid4().hex[:8]}"

    def row(self, key: str) -> RunRow:
        """Return the new run's row."""
        return queued_row(key, self._source.name, self._source.tenant, self.records[0], last=self.records[-1])

    def is_same_copy(self, forked: Record | None) -> bool:
        """Tell whether a stored copy's `forked` record asks for what this one does."""

        def request(record: Record) -> list[Any]:
            return [record.value, *map(record.details().get, ("from", "at", "effects", "offline"))]

        return forked is not None and request(forked) == request(self.records[-1])

    async def fork(self, at: int, state: Mapping[str, Any] | None, checks: CopyChecks, store: Store) -> None:
        """Keep the records up to `at`, and note the edit that `state` makes."""
        if not isinstance(at, int) or not 1 <= at <= len(self._all):
            raise NotFound(
                f"Run {self._source_id} has events 1 to {len(self._all)}, and none numbered {at!r}."
            )
        self.records = self._all[: at - (self._all[at - 1].kind in (kinds.DONE, kinds.CANCELLED))]
        calls, last = CallTree.of(self.records), self.records[-1]
        data, marks = shown(state, "the edited state") if state else (None, [])
        details: dict[str, Any] = {
            "at": at,
            "causes": last.details().get("causes") if last.kind == kinds.FAILED else None,
        }
        if data:
            details["graph"], labels = _state_to_edit(calls, last, data)
            checks.check_edit(graph := calls.find(details["graph"]), data)
            marks += [([name], [label]) for name in data for label in labels.get(name, ())]
            marks = combined(marks, _marks_of_fields(graph, await self._kept_by(graph, store), data))
        # Its questions are asked anew, under ids of their own.
        for entry in calls.root.beneath(finished=False):
            if entry.is_open_question:
                self._add(kinds.WITHDRAWN, entry.notes[-1].name, entry.path, "null", {})
        self._add_forked({"state": data}, beneath(marks, "state"), details)

    def replay(
        self,
        replace: Mapping[str, Any],
        rerun: Collection[str],
        checks: CopyChecks,
        clearance: Collection[str] | None,
    ) -> None:
        """Keep only the first record, and note which calls are replaced or run again."""
        calls = CallTree.of(self._all)
        known = ReplayTargets(self._source, calls, clearance)
        targets = [known.to_rerun(key) for key in sorted(rerun)]
        changes: dict[str, Any] = {"replace": [], "rerun": [target.key for target in targets]}
        marks: list[Mark] = []
        for key, value in replace.items():
            if isinstance(value, Model):
                target = Target(kinds.MODEL, key, []) if key == ANY_MODEL else known.for_model(key)
                self.models[target.key] = value
            else:
                target = known.to_replace(key)
                data, own_marks = shown(value, f"the replacement for {key!r}")
                checks.check_replacement(calls, target, data)
                marks += beneath(own_marks + _marks_of(target), "replace", len(changes["replace"]), 2)
                changes["replace"].append([target.kind, target.key, data])
            targets.append(target)
        changes["models"] = {name: model.spec for name, model in self.models.items()}
        changes["paths"] = _paths_of(targets)
        self.records = self._all[:1]
        self._add_forked(changes, marks, {"at": 1})

    async def _kept_by(self, graph: CallEntry, store: Store) -> list[LogEntry]:
        """Return the changes that a graph has kept on the original run's thread."""
        start, thread = state_declared_in(graph), self._details["home"]["thread"]
        kept: Any = start.details().get("kept") if start else None
        return await store.kept(self._source.tenant, thread, kept["topic"]) if kept and thread else []

    def _add_forked(self, value: Any, marks: list[Mark], details: dict[str, Any]) -> None:
        given = {
            name: detail for name, detail in (self._details | details | {"private": marks}).items() if detail
        }
        self._add(kinds.FORKED, self._source.name, "", check_size(dumps(value), "the changes"), given)

    def _add(self, kind: str, name: str, path: str, value: str, details: dict[str, Any]) -> None:
        last, meta = self.records[-1], dumps(details) if details else ""
        self.records = [*self.records, following(last, kind, name, path, self._now, value=value, meta=meta)]


def _marks_of(target: Target) -> list[Mark]:
    """Return the marks that keep a replacement as private as any part of what it replaces."""
    outcomes = (call.outcome for call in target.calls if call.outcome)
    found = {tuple(labels) for outcome in outcomes for _, labels in all_marks(outcome.details())}
    return [([], list(labels)) for labels in sorted(found)]


def _marks_of_fields(graph: CallEntry, kept: list[LogEntry], names: Collection[str]) -> list[Mark]:
    """Return the marks that keep each edited field as private as any part that was ever written to it."""
    outcomes = (call.outcome for call in (graph.children or {}).values() if call.outcome)
    written = [mark for outcome in outcomes for mark in outcome.details().get("private", ())]
    written += beneath((mark for entry in kept for mark in json.loads(entry.marks)), "changes")
    marks: list[Mark] = []
    for mark in written:
        match mark:
            case (["changes", _, str(key), *_], labels) if key.removeprefix(REPLACE) in names:
                marks = combined(marks, [([key.removeprefix(REPLACE)], labels)])
    return marks


def _paths_of(targets: list[Target]) -> list[str]:
    """Return the paths that the replay must reach."""
    paths = [target.key for target in targets if target.is_path]
    if len(set(paths)) < len(paths):
        name = next(t.calls[0].name for t in targets if t.is_path and paths.count(t.key) > 1)
        raise UsageError(f"One call of {name!r} is given twice. Either replace it or run it again.")
    return paths


def _state_to_edit(
    calls: CallTree, last: Record, state: Mapping[str, Any]
) -> tuple[str, dict[str, list[str]]]:
    """Find the innermost open call whose state has the fields, and the labels of its private ones."""
    graphs = {
        entry.path: start.details()
        for entry in (calls.root, *calls.root.beneath(finished=False))
        if entry.outcome is None and (start := state_declared_in(entry))
    }
    if not graphs:
        raise UsageError(
            f"No graph is open at event {last.seq}, so there is no state to edit. Fork from a graph's "
            "`input` event or a later one, or use `replay` with `replace=`."
        )
    here = CallPath.parse(last.path)
    around = {path for path in graphs if path == last.path or here.is_inside(CallPath.parse(path))}
    paths = sorted(graphs, key=lambda path: (path not in around, -len(path)))
    for path in (path for path in paths if state.keys() <= graphs[path]["fields"].keys()):
        return path, graphs[path].get("labels", {})
    fields = graphs[paths[0]]["fields"]
    unknown = next(name for name in state if name not in fields)
    raise UsageError(
        f"The graph that is open at event {last.seq} has no field {unknown!r}. {suggest(unknown, fields)}"
    )


async def policy_for(execution: Execution) -> ForkPolicy:
    """Return how a run that has just been read differs from an ordinary one, after reading its sources."""
    assert execution.durable is not None
    store, row, worker = execution.durable
    ancestors: list[tuple[RunRow, CallTree]] = []
    nearest = own = execution.journal.calls
    while forked := nearest.root.last_note(kinds.FORKED):
        source = forked.details()["from"]
        found = await run_of_tenant(store, row.tenant, source)
        if found is None or not (records := await store.records(found.id)):
            raise Diverged(f"This run is a copy of {source}, which is no longer in the store. Cancel it.")
        ancestors.append((found, nearest := CallTree.of(records)))
    return (
        CopyPolicy(own, ancestors, execution.replay, worker.models.get(row.id, {}), LLM)
        if ancestors
        else NOT_A_FORK
    )
