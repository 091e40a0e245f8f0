"""Works out what `replacing=` leaves behind on a thread, checks that the caller may, and stops all of it."""

import asyncio
import time
from collections.abc import Container
from dataclasses import replace
from typing import NamedTuple

from sennit.core.caller import Caller
from sennit.core.execution import Execution
from sennit.errors import Conflict, Forbidden, UsageError
from sennit.journal.branches import Branches, Replacement
from sennit.journal.run_ids import public_id
from sennit.journal.store import Filter, NewBranch, RunRow, Signal, Store
from sennit.runtime import access
from sennit.runtime.ending import cancel_idle

_PAGE = 50
_POLL_INTERVAL = 0.05


class BranchPlan(NamedTuple):
    """A branch plan holds for as long as the thread gets no other run."""

    branch: NewBranch
    unfinished: list[RunRow]
    """These are the runs that the branch cancels."""


async def plan_branch(store: Store, new: RunRow, replacing: str, caller: Caller | None) -> BranchPlan:
    """Return what it takes to put a new run in the place of another, or raise if that cannot be done."""
    replaced = await _find(store, new, replacing, caller)
    since = await _runs_since(store, replaced)
    branches = await Branches.read(store, replaced.tenant, replaced.thread_key)
    _check_reachable(replaced, since, branches)
    # A series of `continue_as_new` counts as one run, which stays if it began before the replaced one.
    series = {replaced.continues, *(public_id(row.id) for row in since)}
    spared = [row.id for row in since if row.continues and row.continues not in series]
    unaffected = branches.left_behind().union(spared)
    left = [row for row in since if row.id not in unaffected]
    if not all(access.controls(caller, row) for row in left):
        raise Forbidden(
            f"Someone else has had a run on the thread {new.thread!r} since run {replacing}, so only an "
            "operator may replace that. Send a new message."
        )
    unfinished = [row for row in left if row.status not in ("done", "cancelled")]
    entry = Replacement(new.id, [row.id for row in left], spared).as_entry()
    return BranchPlan(NewBranch(since[-1].id, entry, [row.id for row in unfinished]), unfinished)


async def _find(store: Store, new: RunRow, replacing: str, caller: Caller | None) -> RunRow:
    if new.thread is None:
        raise UsageError(f"`replacing` is {replacing!r}, but no thread is given. Pass that run's `thread`.")
    row = await access.find_run(store, replacing, caller, tenant=new.tenant, to_change=True)
    if row.thread != new.thread:
        where = "no thread" if row.thread is None else f"the thread {row.thread!r}"
        raise UsageError(
            f"`replacing` is run {replacing}, which is on {where}. Give a run of the thread {new.thread!r}."
        )
    return row


async def _runs_since(store: Store, first: RunRow) -> list[RunRow]:
    """Return a run and all that its thread has had since, oldest first."""
    where, found = Filter(first.tenant, first.thread, limit=_PAGE), []
    while page := await store.runs(where):
        for row in page:
            found.append(row)
            if row.id == first.id:
                return found[::-1]
        where = replace(where, after=page[-1].id)
    raise Conflict(f"Run {public_id(first.id)} has just been removed, so it cannot be replaced.")


def _check_reachable(replaced: RunRow, since: list[RunRow], branches: Branches) -> None:
    """Refuse a run whose place is gone. One that has only been replaced itself may be replaced again."""
    later = {row.id for row in since[1:]}
    for each in branches.replacements:
        if each.by in later and each.runs and each.runs[0] not in {replaced.id, *later}:
            raise Conflict(
                f"Run {public_id(replaced.id)} was left behind when run {public_id(each.by)} replaced an "
                "earlier one. Replace a run that the thread's transcript shows."
            )


async def cancel_replaced_children(
    store: Store, run: RunRow, now: float, but: Container[str] = ()
) -> list[str]:
    """Cancel the descendants of the runs that this one has replaced. Return the keys of those not yet ended.

    That goes for detached ones too, since the replacing run may start their work anew.
    """
    going = []
    for key in (await Branches.read(store, run.tenant, run.thread_key)).replaced_by(run.id):
        family = await store.descendants(run.tenant, public_id(key))
        unfinished = (each.id for each in family if each.status not in ("done", "cancelled"))
        rows = [await store.run(child) for child in unfinished if child not in but]
        # A parent goes first, or it would take its child's end for a failure to handle.
        for row in sorted(filter(None, rows), key=lambda row: row.first.details()["family"]["generation"]):
            if not await cancel_idle(store, row, run.owner, now):
                await store.signal(row.id, Signal("cancel", by=run.owner))
                going.append(row.id)
    return going


async def wait_for_replaced_children(execution: Execution) -> None:
    """Hold a replacing run back while a child that it has left behind may still begin an effect.

    The thread's own runs need no such wait, since they are ahead of it in the thread's queue.
    """
    assert execution.durable is not None
    store, row, worker = execution.durable
    signalled: set[str] = set()
    # A child may start one of its own before it hears of its cancel.
    while going := set(await cancel_replaced_children(store, row, execution.clock.now(), signalled)):
        worker.look_for_work(is_signal=True)
        signalled |= going
        for key in going:
            while not execution.activity.interrupted and _has_live_lease(await store.run(key)):
                await asyncio.sleep(_POLL_INTERVAL)


def _has_live_lease(row: RunRow | None) -> bool:
    return row is not None and row.status == "running" and (row.due or 0) > time.time()
