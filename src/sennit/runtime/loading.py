"""Reads a run's journal back into memory: all of it, or a snapshot and what came after."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from sennit.core.effects.doubts import Doubts
from sennit.core.effects.sagas import left_open
from sennit.core.execution import Execution
from sennit.core.family_limits import join_family
from sennit.core.settings import FixedSettings, variant_in
from sennit.core.snapshots import WORTHWHILE, NeedsWholeJournal, Snapshot, read_snapshot, save_snapshot
from sennit.errors import Diverged
from sennit.journal import kinds
from sennit.journal.codec import Encoded
from sennit.journal.details import Details
from sennit.journal.file_storage import holders_of
from sennit.journal.files import current_storage
from sennit.journal.records import Record
from sennit.journal.store import RunRow, Status
from sennit.journal.usage import Usage, add_record
from sennit.runtime.files import open_files
from sennit.runtime.forks import policy_for


def subject_of(row: RunRow) -> str:
    """Return the name under which a run's snapshot is kept."""
    return f"run:{row.id}"


class RunLoader:
    """A loader fills an execution from the store, and saves its snapshot when it ends."""

    def __init__(self, execution: Execution) -> None:
        assert execution.durable is not None
        self.records: list[Record] = []
        self.resume_from_checkpoint: Callable[[], Awaitable[Encoded]] | None = None
        """This replaces the runnable's `run_as_root`, if a snapshot stands for the journal's start."""
        self._execution, (self._store, self._row, self._state) = execution, execution.durable
        self._take_snapshot: Callable[[], Snapshot | None] | None = None
        self._spent_before: dict[str, Any] = {}
        self._must_reread = False
        self._snapshot_upto = 0

    async def read(self) -> None:
        """Read the journal into the execution, and set up its fork policy and its files."""
        execution, row = self._execution, self._row
        files = await open_files(execution.journal.writer, self._store, row, execution.clock)
        if row.continues:
            self._carry_over(row.first.details())
        if row.last.seq > WORTHWHILE and await self._restore():
            self._apply(self.records[1:])
        else:
            self.records = [row.first] if row.last.seq == 1 else await self._store.records(row.id)
            self._apply(self.records)
        execution.journal.last = self.records[-1]
        if row.parent or execution.budget.is_shared:
            await join_family(execution)
        try:
            execution.fork = await policy_for(execution)
        except Diverged as error:
            execution.activity.stop(error)
        if execution.fork.is_copy and execution.original:  # whose thread it reads
            files.holders += holders_of(execution.original)
        if len(self.records) > WORTHWHILE and not execution.fork.is_copy:
            execution.on_checkpoint = self._note_checkpoint

    def go_on(self) -> None:
        """Prepare a parked execution, which has all its journal already, for its new lease."""
        execution = self._execution
        assert execution.durable is not None and execution.journal.last is not None
        self._row, self.records = execution.durable.row, [last := execution.journal.last]
        current_storage.set(execution.journal.writer.files)
        # A snapshot costs as much as the run is long, and only a replay needs it, so they become rarer.
        is_due = last.seq - self._snapshot_upto > max(WORTHWHILE, last.seq // 2)
        self._take_snapshot, execution.on_checkpoint = None, self._note_checkpoint if is_due else None

    def leave(self, status: Status) -> None:
        """Save or drop the snapshot. A run that has failed is read whole when it is resumed."""
        if status in ("waiting", "queued") and not self._must_reread:
            if snapshot := self._take_snapshot and self._take_snapshot():
                save_snapshot(self._execution, subject_of(self._row), snapshot)
                self._snapshot_upto = snapshot.upto
        elif self._row.last.seq > WORTHWHILE:
            save_snapshot(self._execution, subject_of(self._row), None)

    def _carry_over(self, first: Details) -> None:
        """Count what a successor's predecessors have used against the limits that it has from them."""
        budget = self._execution.budget
        budget.carried, budget.has_children = first.get("carried", {}), first.get("has_account", False)
        budget.active_since -= budget.carried.get("seconds", 0)

    def _apply(self, records: list[Record]) -> None:
        execution, active, previous = self._execution, 0, self.records[0]
        for record in records:
            execution.journal.calls.apply(execution.journal.calls.find(record.path), record)
            add_record(execution.budget.spent, record)
            if '"files"' in record.meta and "files" in record.details():
                execution.budget.allow_for_workspace()
            if record.kind == kinds.SETTING:
                execution.locals.of(FixedSettings)[record.name] = variant_in(record)
            if record.kind == kinds.FORKED:  # what came before was its source's to pay for
                execution.budget.spent, active = Usage(), 0
            if record.kind in (kinds.STARTED, kinds.RESUMED, kinds.FORKED):
                execution.budget.set(record.details().get("limits", {}))
            else:
                # The first execution has no record of its own beginning, but its first call has.
                active += (
                    record.took if previous.kind in (kinds.STARTED, kinds.FORKED) else record.at - previous.at
                )
            previous = record
        execution.budget.active_since -= active / 1e6

    async def _restore(self) -> bool:
        """Start from the run's snapshot, and return False if it has none that still fits."""
        execution, row = self._execution, self._row
        if (snapshot := await read_snapshot(self._store, row, subject_of(row))) is None:
            return False
        data, records = snapshot.data, await self._store.records(row.id, snapshot.upto - 1)
        # A snapshot from format 1 has no "given", and cannot tell the user's limits from the defaults.
        fits = "given" in data and records and records[0].hash.hex() == data["hash"]
        if fits and (resume_from_checkpoint := self._state.runnables[row.name].from_checkpoint(data["own"])):
            self.resume_from_checkpoint = partial(self._resume_or_reread, resume_from_checkpoint)
            self.records = records
            execution.locals.of(FixedSettings).update(
                (name, tuple(its)) for name, its in data["settings"].items()
            )
            execution.budget.set(data["given"])
            if data.get("has_workspace"):
                execution.budget.allow_for_workspace()
            self._spent_before, self._snapshot_upto = data["spent"], snapshot.upto
            execution.budget.spent = Usage(**data["spent"])
            execution.budget.active_since -= data["active"]
        return self.resume_from_checkpoint is not None

    async def _resume_or_reread(self, resume_from_checkpoint: Callable[[], Awaitable[Encoded]]) -> Encoded:
        try:
            return await resume_from_checkpoint()
        except NeedsWholeJournal:
            self._must_reread = True
            self._execution.activity.interrupt("close")
            raise

    def _note_checkpoint(self, describe: Callable[[], Any]) -> None:
        """Remember a checkpoint. Only the last of an execution is described, and only if the run waits."""
        execution, budget = self._execution, self._execution.budget
        assert execution.journal.last is not None
        if not execution.replay.missing:
            data = {
                "hash": execution.journal.last.hash.hex(),
                "settings": dict(execution.locals.of(FixedSettings)),
                "given": dict(budget.given),
                "has_workspace": budget.has_workspace,
                "active": execution.clock.now() - budget.active_since - budget.carried.get("seconds", 0),
            }
            self._take_snapshot = partial(self._snapshot, execution.journal.last.seq, data, describe)

    def _snapshot(self, upto: int, data: dict[str, Any], describe: Callable[[], Any]) -> Snapshot | None:
        calls = self._execution.journal.calls
        # A cancel could not undo or list an effect whose records it does not read.
        hides_an_undo = any(member.order <= upto for member in left_open(calls))
        hides_a_doubt = (self._execution.locals.get(Doubts) or Doubts()).left_by(calls)
        if hides_an_undo or hides_a_doubt or (own := describe()) is None:
            return None
        # Not the budget's own count, which includes calls that were cancelled and left no record.
        spent = Usage(**self._spent_before)
        for record in calls.root.records():
            if record.seq <= upto:
                add_record(spent, record)
        return Snapshot(upto, data | {"spent": spent.amounts(), "own": own})
