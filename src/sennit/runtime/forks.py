"""Makes the journal that a fork or a replay starts from."""

import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal
from uuid import uuid4

from sennit.core import settings
from sennit.core.execution import Execution
from sennit.core.fork_policy import NOT_A_FORK, ForkPolicy
from sennit.core.forks import ANY_MODEL, CopyPolicy
from sennit.errors import Diverged, NotFound, UsageError, suggest
from sennit.journal import kinds
from sennit.journal.call_tree import CallTree
from sennit.journal.codec import check_size, shown
from sennit.journal.kinds import NOTES, RecordKind, kind_named
from sennit.journal.paths import CallPath
from sennit.journal.private import Mark, beneath
from sennit.journal.records import Record, dumps, following
from sennit.journal.run_ids import public_id, run_of_tenant
from sennit.journal.store import RunRow
from sennit.models.llm import LLM
from sennit.models.model import Model

Effects = Literal["reuse", "live"]

_FIRST_CHOICES = (kinds.SETTING, kinds.STEP, kinds.EFFECT, kinds.ANSWER, "agent", kinds.FLOW)
"""In `replace=`, a name that several kinds of call have means the first of these, if it can."""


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

    def row(self) -> RunRow:
        """Return the new run's row, under a new id that starts with the original run's."""
        source, id = self._source, f"{self._details['home']['id']}~{uuid4().hex[:8]}"
        first, last = self.records[0], self.records[-1]
        return RunRow(id, source.name, source.tenant, None, None, "queued", 0, None, None, "{}", first, last)

    def fork(self, at: int, state: Mapping[str, Any] | None) -> None:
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
            marks += [([name], [label]) for name in data for label in labels.get(name, ())]
        # Its questions are asked anew, under ids of their own.
        for entry in calls.root.beneath(finished=False):
            if entry.is_open_question:
                self._add(kinds.WITHDRAWN, entry.notes[-1].name, entry.path, "null", {})
        self._add_forked({"state": data}, beneath(marks, "state"), details)

    def replay(self, replace: Mapping[str, Any], rerun: Collection[str]) -> None:
        """Keep only the first record, and note which calls are replaced or run again."""
        names = _names_in(self._all)
        steps = [name for name, its in names.items() if kinds.STEP in its or kinds.FILES in its]
        for name in (name for name in rerun if name not in steps):
            raise UsageError(
                f"Run {self._source_id} has no step {name!r} to run again. {suggest(name, steps)}"
            )
        replaced: list[Any] = []
        marks: list[Mark] = []
        for name, value in replace.items():
            its_kinds = names.get(name, {})
            if isinstance(value, Model) and (name == ANY_MODEL or kinds.MODEL in its_kinds):
                self.models[name] = value
                continue
            if isinstance(value, Model) or (kind := _replaceable(its_kinds)) is None:
                usable = (n for n, its in names.items() if _replaceable(its) and not n.startswith("q_"))
                hint = suggest(name, (known for known in usable if known != name))
                raise UsageError(
                    f"Run {self._source_id} has no call named {name!r} that this can replace. {hint}"
                )
            data, inner = shown(value, f"the replacement for {name!r}")
            marks += beneath(inner, "replace", len(replaced), 2)
            replaced.append([kind, its_kinds[kind], data])
        models = {name: model.spec for name, model in self.models.items()}
        self.records = self._all[:1]
        self._add_forked({"replace": replaced, "rerun": list(rerun), "models": models}, marks, {"at": 1})

    def _add_forked(self, value: Any, marks: list[Mark], details: dict[str, Any]) -> None:
        given = {
            name: detail for name, detail in (self._details | details | {"private": marks}).items() if detail
        }
        self._add(kinds.FORKED, self._source.name, "", check_size(dumps(value), "the changes"), given)

    def _add(self, kind: str, name: str, path: str, value: str, details: dict[str, Any]) -> None:
        last, meta = self.records[-1], dumps(details) if details else ""
        self.records = [*self.records, following(last, kind, name, path, self._now, value=value, meta=meta)]


def in_replacement_order(candidates: Iterable[RecordKind]) -> list[RecordKind]:
    """Return the kinds that `replace=` can replace. A name that several of them have means the first."""

    def rank(kind: RecordKind) -> tuple[int, bool, bool]:
        # A node's action goes before the node itself.
        first = _FIRST_CHOICES.index(kind) if kind in _FIRST_CHOICES else len(_FIRST_CHOICES)
        return first, kind.replacement != "result", kind.is_bookkeeping

    return sorted((kind for kind in candidates if kind.replacement != "refused"), key=rank)


def _replaceable(names: Collection[str]) -> str | None:
    """Choose among the kinds of call that have one name, or return None if none can be replaced."""
    stored_as = {kind_named(name): name for name in names}  # which differs if this process lacks the style
    return next((stored_as[kind] for kind in in_replacement_order(stored_as)), None)


def _state_to_edit(
    calls: CallTree, last: Record, state: Mapping[str, Any]
) -> tuple[str, dict[str, list[str]]]:
    """Find the innermost open call whose state has the fields, and the labels of its private ones."""
    graphs = {
        entry.path: details
        for entry in (calls.root, *calls.root.beneath(finished=False))
        if entry.outcome is None
        for child in (entry.children or {}).values()
        if child.outcome
        and child.outcome.kind != kinds.ERROR
        and "fields" in (details := child.outcome.details())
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


def _names_in(records: list[Record]) -> dict[str, dict[str, str]]:
    """Return what a replacement can be called, and for each kind of call the name that the call goes by."""
    names: dict[str, dict[str, str]] = {name: {kinds.SETTING: name} for name in settings.in_this_process}
    prompts: dict[str, dict[str, str]] = {}
    for record in records:
        if record.kind == kinds.ASKED:
            prompts.setdefault(json.loads(record.value)["prompt"], {})[record.details()["question"]] = (
                record.path
            )
        elif record.kind == kinds.INTENT or record.kind not in NOTES:
            kind = record.call_kind() or record.kind
            names.setdefault(record.name, {})[kind] = record.name
    for prompt, paths in prompts.items():
        names.setdefault(prompt, {})[kinds.ANSWER] = prompt
        # By its wording where that is unique, so that it holds even if what is asked about changes.
        names |= {id: {kinds.ANSWER: path if len(paths) > 1 else prompt} for id, path in paths.items()}
    return names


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
