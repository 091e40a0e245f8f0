"""Removes runs from a store, with what they hold there. Pruning and erasing both end here."""

import asyncio
import json
from dataclasses import replace

from sennit.audit.backups import unmark
from sennit.audit.workspace_keepers import take_over_workspaces, trim_workspaces
from sennit.core.accounts import SPENT
from sennit.core.effects.claims import ONCE_CLAIMS
from sennit.core.family_limits import FAMILY, family_account
from sennit.journal.call_tree import CallTree
from sennit.journal.store import Lease, RunRow, Store
from sennit.runtime.families import has_children
from sennit.runtime.runtime import Runtime

ENDED = ("done", "cancelled")
"""A failed run has not ended for good, since it can be resumed."""


async def collect_blobs(rt: Runtime, tenant: str | None) -> None:
    """Free the files and the versions of workspaces that only removed runs needed."""
    await trim_workspaces(rt.store, tenant, rt.clock.now())
    await rt.store.blobs.collect(rt.clock.now())


async def delete_runs(rt: Runtime, runs: list[Lease], *, if_unneeded: bool) -> list[str]:
    """Remove runs, and return those that went. `if_unneeded` spares any that an unfinished run needs."""
    store = rt.store
    found = [row for row in await asyncio.gather(*(store.run(run.run_id) for run in runs)) if row]
    await _release_claims(store, found)
    await take_over_workspaces(store, found, rt.clock.now())
    gone = await store.delete(runs, if_unneeded=if_unneeded)
    await unmark(store, gone)
    await _close_accounts(store, found, set(gone))
    return gone


async def _close_accounts(store: Store, runs: list[RunRow], gone: set[str]) -> None:
    """Remove the accounts of the families whose last run in a series is gone, with those of their blocks."""
    ended = (row for row in runs if row.id in gone and row.successor is None)
    closed = {
        (row.tenant, FAMILY, family_account(row)) for row in ended if has_children(row) or row.continues
    }

    def is_closed(key: str, _: object) -> bool:
        tenant, period, which = json.loads(key)
        return (tenant, period, which.partition(".")[0]) in closed

    if closed:
        await SPENT.on(store).remove_where(is_closed)


async def _release_claims(store: Store, runs: list[RunRow]) -> None:
    """Turn the `once` claims that these runs still hold into doubts, which do not name their run.

    A claim outlives its run, and the id that a caller chose may be personal. Only a call that was cut off
    leaves such a claim, so the claims are searched only if there was one.
    """
    holders = {run.id: run.epoch for run in runs if await _was_cut_off(store, run)}
    claims = ONCE_CLAIMS.on(store)
    for seen in await claims.read_all() if holders else ():
        # A later epoch is a run that was resumed meanwhile, whose call may be alive.
        if (claim := seen.value) and claim.lease and claim.lease[1] < holders.get(claim.lease[0], 0):
            await claims.replace(seen, replace(claim, state="doubt", lease=None))


async def _was_cut_off(store: Store, run: RunRow) -> bool:
    return run.status != "done" and bool(CallTree.of(await store.records(run.id)).unsettled)
