"""Checks the journals that a trial has left: each is whole, each run was started once, and limits held."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sennit.audit.chain import follows
from sennit.core.budgets import DEFAULT_BOUNDS, MODEL_CALLS_WITH_WORKSPACE
from sennit.journal import kinds
from sennit.journal.failure import Failure
from sennit.journal.file_history import moves_in
from sennit.journal.records import Record
from sennit.journal.run_ids import public_id
from sennit.journal.store import RunRow
from sennit.journal.usage import Usage
from sennit.testing.crashes.crashing_store import WriteLog
from sennit.testing.crashes.monitor import Monitor

_COUNTED = ("steps", "model_calls", "retries", "tokens", "cost")
_REPEATABLE = "Take a call's arguments from steps, `sennit.now()` and `sennit.uuid()`, or give it `key=`."


@dataclass
class StoredRun:
    """This is a run as the store has it at the end of a trial."""

    row: RunRow
    journal: list[Record]

    @property
    def own_records(self) -> list[Record]:
        """Return the records that it has not inherited from the source of a fork."""
        forks = [record.seq for record in self.journal if record.kind == kinds.FORKED]
        return [record for record in self.journal if record.seq > max(forks, default=0)]

    @property
    def is_undoing(self) -> bool:
        """Tell whether it has been cancelled with a saga open, after which no limit binds it."""
        return any(record.kind == kinds.CANCELLING for record in self.journal)

    def given_limits(self) -> dict[str, Any]:
        limits: dict[str, Any] = {}
        for record in self.journal:
            limits |= {} if record.path else record.details().get("limits", {})
        return limits

    def counted(self, name: str) -> float:
        """Return what it counts against a limit, without its descendants."""
        usage = Usage(**json.loads(self.row.usage))
        return float(getattr(usage, name) + getattr(usage, f"reserved_{name}", 0))


class JournalChecks:
    """These checks report to a trial's monitor."""

    def __init__(self, runs: list[StoredRun], write_log: WriteLog, monitor: Monitor) -> None:
        self._runs, self._write_log, self._monitor, self._report = runs, write_log, monitor, monitor.report

    def check_all(self) -> None:
        self._check_nothing_is_lost()
        self._check_each_event_came_once()
        for run in self._runs:
            self._check_chain(run)
            self._check_replay(run)
            self._check_started_once(run)
            self._check_those_it_started(run)
            self._check_usage(run)
            self._check_family_usage(run)

    def _check_nothing_is_lost(self) -> None:
        journals = {run.row.id: run.journal for run in self._runs}
        for run_id, taken in self._write_log.records.items():
            if lost := set(taken).difference(journals.get(run_id, ())):
                self._report("P1", f"the store has lost the record {min(lost).kind} {min(lost).name!r}.")

    def _check_chain(self, run: StoredRun) -> None:
        for last, record in zip([None, *run.journal], run.journal, strict=False):
            if not follows(last, record):
                self._report("P1", f"the journal of {run.row.name!r} is not whole at record {record.seq}.")
                return

    def _check_replay(self, run: StoredRun) -> None:
        if run.row.status == "failed" and (failure := Failure.decode(run.row.last.value)).type == "Diverged":
            self._report("P7", failure.message)
        for unmatched in (record for record in run.journal if record.kind == kinds.UNMATCHED):
            self._report("P7", f"the resumed code did not reach {unmatched.value}. {_REPEATABLE}")

    def _check_started_once(self, run: StoredRun) -> None:
        """A child or successor that no record names is one too many: the call was made again."""
        row = run.row
        if row.continues:
            if not any(other.row.successor == row.id for other in self._runs):
                self._report("P1", f"{row.name!r} has a successor that no run has continued as.")
        elif row.parent:
            parents = (other for other in self._runs if public_id(other.row.id) == row.parent)
            if not any(row.id in _spawned(parent) for parent in parents):
                self._report("P1", f"the child {row.name!r} was started, and no `spawn` has recorded it.")

    def _check_those_it_started(self, run: StoredRun) -> None:
        stored = {other.row.id for other in self._runs}
        if not stored.issuperset(_spawned(run)):
            self._report("P1", f"{run.row.name!r} has recorded a child that the store lacks.")
        if run.row.successor and run.row.successor not in stored:
            self._report("P1", f"{run.row.name!r} has continued as a run that the store lacks.")

    def _check_each_event_came_once(self) -> None:
        deliveries: Counter[tuple[str, str, str, str]] = Counter()
        for run in self._runs:
            for record in run.own_records:
                if record.kind in (kinds.EVENT, kinds.PUT_BACK) and (event := record.details().get("event")):
                    change = 1 if record.kind == kinds.EVENT else -1
                    deliveries[run.row.tenant, run.row.series, record.name, event] += change
        for (_, _, name, _), times in deliveries.items():
            if times > 1:
                self._report("P1", f"a run and its successors got one event {name!r} {times} times.")

    def _check_usage(self, run: StoredRun) -> None:
        made = {
            "steps": sum(kinds.kind_named(record.kind).counts_as_step for record in run.own_records),
            "model_calls": self._monitor.model_calls[run.row.id],
            "tokens": self._monitor.tokens[run.row.id],
        }
        # A limit of an ancestor takes the place of a default.
        shared = {name for other in self._ancestors(run) for name in other.given_limits()}
        defaults = {name: bound for name, bound in DEFAULT_BOUNDS.items() if name not in shared}
        if "model_calls" in defaults and moves_in(run.own_records):
            defaults["model_calls"] = MODEL_CALLS_WITH_WORKSPACE
        bounds = {} if run.is_undoing else defaults | run.given_limits()
        for name in _COUNTED:
            counted = run.counted(name)
            if counted < made.get(name, 0):
                self._report("P5", f"{name} came to {made[name]}, and the run counts {counted:g}.")
            if (bound := bounds.get(name)) is not None and counted > bound + 1e-9:
                self._report("P5", f"the run counts {name}={counted:g}, above its limit of {bound:g}.")

    def _check_family_usage(self, run: StoredRun) -> None:
        """The limits of the latest run in a series cover all its runs, with all their descendants."""
        if run.row.successor or run.is_undoing:
            return
        family = [
            member
            for member in self._runs
            if not member.is_undoing
            and any(_series(other) == _series(run) for other in (member, *self._ancestors(member)))
        ]
        for name, bound in run.given_limits().items():
            if name in _COUNTED and bound is not None and len(family) > 1:
                counted = sum(member.counted(name) for member in family)
                if counted > bound + 1e-9:
                    self._report("P5", f"a family counts {name}={counted:g}, above its limit of {bound:g}.")

    def _ancestors(self, run: StoredRun) -> Iterator[StoredRun]:
        for other in self._runs if run.row.parent else ():
            if (other.row.tenant, public_id(other.row.id)) == (run.row.tenant, run.row.parent):
                yield other
                yield from self._ancestors(other)


def _series(run: StoredRun) -> tuple[str, str]:
    return run.row.tenant, run.row.series


def _spawned(run: StoredRun) -> list[str]:
    return [json.loads(record.value) for record in run.journal if record.kind == kinds.SPAWN]
