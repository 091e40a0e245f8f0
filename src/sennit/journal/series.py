"""A run that calls `continue_as_new` begins a series. Whoever addresses one of its runs means the latest."""

from sennit.journal.run_ids import public_id, run_of_tenant
from sennit.journal.store import Filter, RunRow, Signal, Store


async def latest_of(store: Store, run: RunRow) -> RunRow:
    """Return the run itself, or the latest of its successors."""
    if run.successor is None:
        return run
    return await latest_in_series(store, run.tenant, run.series) or run


async def latest_in_series(store: Store, tenant: str, first_id: str) -> RunRow | None:
    """Return the latest successor of a run, which may itself have been pruned."""
    return next(iter(await store.runs(Filter(tenant, continues=first_id, limit=1))), None)


async def predecessor_of(store: Store, run: RunRow) -> RunRow | None:
    """Return the run that continued as this one, unless there is none or it has been pruned."""
    if run.continues is None:
        return None
    earlier = await store.runs(Filter(run.tenant, continues=run.continues, after=run.id, limit=1))
    before = earlier[0] if earlier else await run_of_tenant(store, run.tenant, run.continues)
    return before if before and before.successor == public_id(run.id) else None


async def signal_latest(store: Store, run: RunRow, signal: Signal) -> bool:
    """Signal a run, or its successor if it has just continued as new. Return False if that is too late."""
    while not await store.signal(run.id, signal):
        latest = await latest_of(store, await store.run(run.id) or run)
        if latest.id == run.id or signal.question_id:
            return False
        run = latest
    return True
