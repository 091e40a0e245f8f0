"""Erases a thread or a user for good, with all that has come from them."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from sennit.audit.backups import unmark
from sennit.audit.reading import rows
from sennit.audit.removal import ENDED, collect_blobs, delete_runs
from sennit.core.accounts import SPENT, AccountName
from sennit.core.alerts import OUTBOX, Delivery
from sennit.core.caller import DEFAULT_TENANT, Caller, check_name
from sennit.errors import Conflict, LeaseLost, NotFound
from sennit.journal.file_storage import run_holder
from sennit.journal.owners import is_or_acts_for
from sennit.journal.run_ids import public_id
from sennit.journal.store import Batch, Filter, Lease, Release, RunRow, Store
from sennit.runtime import access, cron
from sennit.runtime.api_keys import API_KEYS
from sennit.runtime.runtime import Runtime

STOP_TIMEOUT = 30
"""Erasing waits this many seconds for runs to stop."""


async def erase(
    rt: Runtime, thread: str, tenant: str | None = None, caller: Caller | None = None
) -> list[str]:
    """Remove a thread and all that came from it, and return the ids of its runs and their copies.

    That covers what it kept, its prompts, files and workspace, the notes that it saved, the results of its
    `once` effects, its alerts and its account. Unfinished runs are cancelled first. If it is cut short, call
    it again.
    """
    access.require_operator(caller, "erase a thread")
    tenant = access.tenant_in_scope(caller, tenant) or DEFAULT_TENANT
    return await _erase_thread(rt, tenant, check_name(thread, "A thread"), caller)


async def erase_user(
    rt: Runtime, user: str, tenant: str | None = None, caller: Caller | None = None
) -> list[str]:
    """Remove a user, given by their `Caller.id`, and return the ids of the runs that went with them.

    That covers their API keys, the threads that they own and the schedules on those, their other runs, the
    copies of these, their files, their notes and the results of their `once` effects. If it is cut short,
    call it again.
    """
    access.require_operator(caller, "erase a user")
    store, tenant = rt.store, access.tenant_in_scope(caller, tenant) or DEFAULT_TENANT
    theirs = Filter(tenant, owner=check_name(user, "A user"))

    # First, so that they cannot start more runs meanwhile.
    await API_KEYS.on(store).remove_where(
        lambda _, key: key.tenant == tenant and is_or_acts_for(user, key.user)
    )
    erased: list[str] = []
    while True:
        # Their runs are listed first: a run that starts later on a new thread must not be taken for a visit.
        runs = await _runs_and_copies(store, theirs)
        if threads := [row.name for row in await store.threads(theirs) if is_or_acts_for(user, row.owner)]:
            await _unschedule(store, tenant, threads)
            for thread in threads:
                erased += await _erase_thread(rt, tenant, thread, caller)
            continue
        # What is left on a thread is an operator's run on someone else's, whose own runs may be reading it.
        gone = await _erase_runs(rt, runs, caller, if_unneeded=True)
        erased += gone
        if not gone:
            break
    await store.blobs.drop_uploads(tenant, user)
    await store.forget_owner(tenant, user)
    await _drop_traces(rt, tenant)
    if left := await _runs_and_copies(store, theirs):
        raise Conflict(
            f"Run {public_id(left[0].id)} of {user!r} is not erased, because an unfinished run on another "
            "caller's thread may read it again. Finish or cancel that thread's runs, then erase again."
        )
    return erased


async def _unschedule(store: Store, tenant: str, threads: list[str]) -> None:
    schedules = cron.SCHEDULES.on(store)
    for key, schedule in (await schedules.all()).items():
        if schedule.run.tenant == tenant and schedule.run.thread in threads:
            await schedules.remove(key)
            await unmark(store, [await cron.next_tick_key(store, key, schedule)])


async def _erase_thread(rt: Runtime, tenant: str, thread: str, caller: Caller | None) -> list[str]:
    def is_its_alert(_: str, delivery: Delivery) -> bool:
        return (delivery.alert.tenant, delivery.alert.thread) == (tenant, thread)

    store, erased = rt.store, []
    while True:
        if runs := await _runs_and_copies(store, Filter(tenant, thread)):
            erased += await _erase_runs(rt, runs, caller, if_unneeded=False)
            continue
        await OUTBOX.on(store).remove_where(is_its_alert)  # also those about runs that were pruned
        await SPENT.on(store).remove(AccountName(tenant, "thread", thread).key)
        # After the rest, because it also clears the store's own log of what has been removed.
        if await store.forget(tenant, thread):
            await _drop_traces(rt, tenant)
            return erased


async def _drop_traces(rt: Runtime, tenant: str) -> None:
    """Free what erasing has left in this process's memory, and the files that nothing holds any more."""
    rt._state.warm.clear(tenant)
    await collect_blobs(rt, tenant)


async def _runs_and_copies(store: Store, where: Filter) -> list[RunRow]:
    """List runs with their children and copies. Those go by the thread and owner that they stem from."""
    found = [row for forks in (True, False) async for row in rows(store, replace(where, forks=forks))]
    if where.thread is not None:
        async for child in rows(store, Filter(where.tenant, root_thread=where.thread)):
            copies = Filter(child.tenant, child.thread_key, forks=True)
            found += [child, *[copy async for copy in rows(store, copies)]]
    return found


async def _erase_runs(
    rt: Runtime, runs: list[RunRow], caller: Caller | None, *, if_unneeded: bool
) -> list[str]:
    ids = {(row.tenant, public_id(row.id)) for row in runs}
    leases = await _stop(rt, runs, caller)
    # Before the runs go, since nothing else tells whose an alert is if this is cut short.
    await OUTBOX.on(rt.store).remove_where(lambda _, its: (its.alert.tenant, its.alert.run_id) in ids)
    for row in runs:  # or the upload of a run's file would keep its bytes for up to a day
        if hashes := await rt.store.blobs.held(run_holder(row)):
            await rt.store.blobs.drop_uploads(row.tenant, row.owner or "", hashes)
    return list(map(public_id, await delete_runs(rt, leases, if_unneeded=if_unneeded)))


async def _stop(rt: Runtime, runs: list[RunRow], caller: Caller | None) -> list[Lease]:
    """Cancel each run, and wait for whoever holds it to let go."""
    asked: set[tuple[str, int]] = set()
    try:
        async with asyncio.timeout(STOP_TIMEOUT):
            while unfinished := [row for row in runs if row.status not in ENDED]:
                for row in unfinished:
                    if row.status == "running" and (row.due or 0) < datetime.now(UTC).timestamp():
                        with suppress(LeaseLost):  # its worker has died, and is fenced out
                            await rt.store.commit(Lease(row.id, row.epoch), Batch(release=Release("queued")))
                        asked.discard((row.id, 0))
                    elif (turn := (row.id, row.epoch if row.status == "failed" else 0)) not in asked:
                        asked.add(turn)
                        with suppress(NotFound):
                            await rt.cancel(public_id(row.id), caller=caller, tenant=row.tenant)
                await asyncio.sleep(0.01)
                latest = [row if row.status in ENDED else await rt.store.run(row.id) for row in runs]
                runs = [row for row in latest if row]
    except TimeoutError:
        raise Conflict(
            f"Run {public_id(unfinished[0].id)} was cancelled and has not stopped, so it is not erased. "
            "It may have a saga to undo: start a worker that has its code, answer what it asks, then erase "
            "again."
        ) from None
    return [Lease(row.id, row.epoch) for row in runs]
