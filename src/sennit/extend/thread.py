"""`Thread` tells whose conversation a run belongs to, and what its other runs have done."""

from itertools import takewhile
from typing import NamedTuple

from sennit.core.branches import branches_of, left_before, read_runs
from sennit.core.caller import DEFAULT_TENANT
from sennit.core.execution import Execution
from sennit.core.thread_logs import ThreadCache, ThreadLog
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry, CallTree
from sennit.journal.run_ids import public_id, run_of_tenant
from sennit.journal.store import Filter, RunRow, Status


class OtherRun(NamedTuple):
    """This is another run of the same thread, as its journal stands now."""

    id: str
    status: Status
    root: CallEntry
    """This is the tree of its calls."""

    @property
    def has_continued(self) -> bool:
        """Tell whether the run has ended by `continue_as_new`."""
        done = self.root.last_note(kinds.DONE)
        return done is not None and "successor" in done.details()


class _LaterRuns(list[OtherRun]):
    """These cannot move while this run is in memory, so they are read once."""


class Thread:
    """This is the thread of a run, or of the first source of a fork.

    What it tells of other runs is not recorded, so read that inside a call such as `RunContext.observe`.
    """

    def __init__(self, execution: Execution) -> None:
        self._execution, row = execution, execution.original
        self.name = row.thread if row else None
        """It is None if the run has no thread."""
        self.tenant = row.tenant if row else DEFAULT_TENANT
        self.own_run = public_id(row.id) if row else None
        """The thread knows this run by this id. A fork or replay has its first source's."""
        self.caller_id = row.owner if row else None
        """This is the id of the caller who started the run."""

    def log(self, topic: str) -> ThreadLog:
        return ThreadLog(topic)

    async def cache(self, topic: str) -> ThreadCache:
        return await ThreadCache.open(topic)

    async def run(self, run_id: str) -> OtherRun | None:
        """Read a run of this thread, or return None if it has been pruned or is on another thread."""
        execution = self._execution
        if execution.durable is None or self.name is None:
            return None
        store, run_id = execution.durable.store, public_id(run_id)  # format 1 kept keys in messages
        row = await execution.stored(run_of_tenant(store, self.tenant, run_id))
        if row is None or row.thread != self.name:
            return None
        return OtherRun(run_id, row.status, CallTree.of(await execution.stored(store.records(row.id))).root)

    async def unfinished_runs(self) -> list[str]:
        """Return the ids of the earlier runs of the same runnable that are not done, oldest first."""
        rows = await self._runs_of_this_runnable(only_earlier=True)
        left = await left_before(self._execution)
        return [public_id(row.id) for row in reversed(rows) if row.status != "done" and row.id not in left]

    async def replacing_runs(self) -> list[str]:
        """Return the ids of the runs on this one's branch that have replaced others, oldest first."""
        branches, row = await branches_of(self._execution), self._execution.original
        return list(map(public_id, branches.replacing_runs(branches.last_with(row.id)))) if row else []

    async def replaced_by(self, run_id: str) -> list[OtherRun]:
        """Read the runs that one of `replacing_runs` has left behind, with their children, oldest first."""
        execution, branches = self._execution, await branches_of(self._execution)
        key = next((each.by for each in branches.replacements if public_id(each.by) == run_id), None)
        if execution.durable is None or key is None:
            return []
        runs = await execution.stored(
            read_runs(execution.durable.store, self.tenant, branches.replaced_by(key))
        )
        return [OtherRun(public_id(row.id), row.status, calls.root) for row, calls in runs]

    async def later_runs(self) -> list[OtherRun]:
        """Read the runs of the same runnable that came while this one waited, oldest first."""
        execution = self._execution
        if execution.fork.is_copy or execution.lease.epoch <= 1:  # it has held the thread all along
            return []
        if (later := execution.locals.get(_LaterRuns)) is None:
            rows = await self._runs_of_this_runnable(only_earlier=False)
            newer = [
                public_id(row.id) for row in takewhile(lambda row: row.id != execution.lease.run_id, rows)
            ]
            found = [run for run_id in reversed(newer) if (run := await self.run(run_id))]
            later = execution.locals.add(_LaterRuns(found))
        return list(later)

    async def _runs_of_this_runnable(self, *, only_earlier: bool) -> list[RunRow]:
        execution, row = self._execution, self._execution.original
        if execution.durable is None or row is None or self.name is None:
            return []
        where = Filter(self.tenant, self.name, name=row.name, after=row.id if only_earlier else None)
        return await execution.stored(execution.durable.store.runs(where))
