"""Removes data for good: archives and prunes old runs, and erases a thread or a user."""

import asyncio
import gzip
import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple
from uuid import uuid4

from sennit.audit.archives import LinePacker
from sennit.audit.attachments import chunks_of, folder_beside
from sennit.audit.backups import unmark
from sennit.audit.exporting import Exporter
from sennit.audit.files import Location
from sennit.audit.reading import lineage, rows
from sennit.audit.workspace_keepers import take_over_workspaces, trim_workspaces
from sennit.core.accounts import SPENT, AccountName
from sennit.core.alerts import OUTBOX, Delivery
from sennit.core.caller import DEFAULT_TENANT, Caller, check_name
from sennit.core.clock import Duration, seconds
from sennit.core.effects.claims import ONCE_CLAIMS
from sennit.core.effects.fork_claims import remove_fork_claims
from sennit.core.family_limits import FAMILY, family_account
from sennit.errors import Conflict, LeaseLost, NotFound, StoreError
from sennit.journal.branches import Branches
from sennit.journal.call_tree import CallTree
from sennit.journal.file_storage import run_holder
from sennit.journal.owners import is_or_acts_for
from sennit.journal.run_ids import public_id
from sennit.journal.store import Batch, Filter, Lease, Release, RunRow, Store
from sennit.runtime import access, cron
from sennit.runtime.api_keys import API_KEYS
from sennit.runtime.families import has_children
from sennit.runtime.runtime import Runtime

RUNS_PER_FILE = 200
"""An archive takes no further thread once it has this many runs."""
STOP_TIMEOUT = 30
"""Seconds that erasing waits for runs to stop."""

_ENDED = ("done", "cancelled")


@dataclass(frozen=True)
class Pruned:
    """The outcome of `prune`."""

    runs: list[str] = field(default_factory=list)
    """These runs were removed, or with `dry_run` would be."""
    spared: list[str] = field(default_factory=list)
    """These runs are old enough, but an unfinished run still needs them."""
    files: list[Path] = field(default_factory=list)
    """These archives were written."""


class _Old(NamedTuple):
    lease: Lease
    thread: tuple[str, str] | None
    """An unfinished run on this thread keeps it."""
    home: tuple[str, str]
    """The runs with the same tenant and thread key are archived together."""


async def prune(
    rt: Runtime,
    older_than: Duration,
    *,
    archive: Location | None = None,
    failed: bool = False,
    dry_run: bool = False,
    caller: Caller | None = None,
) -> Pruned:
    """Remove the runs that ended this long ago, and with `failed` those that failed.

    With `archive`, a folder, each is on disk there before it is removed, private fields and all.
    """
    access.require_operator(caller, "prune runs")
    store, where, result = rt.store, Filter(access.tenant(caller)), Pruned()
    before = (rt.clock.now() - seconds(older_than, "`older_than`")) * 1e6
    needed, old = _Needed(store), []
    async for row in rows(store, where):
        if (row.status in _ENDED or (failed and row.status == "failed")) and row.last.at <= before:
            old.append(_Old(Lease(row.id, row.epoch), needed.thread_that_keeps(row), _home_of(row)))
            needed.note_old(row)
        else:
            await needed.note(row)
        needed.note_family(row)
    spared = needed.with_families({run.lease.run_id for run in old if run.thread not in needed.threads})
    unneeded = [run for run in old if run.thread not in needed.threads and run.lease.run_id not in spared]
    going = [run.lease for run in unneeded]
    gone = {lease.run_id for lease in going} if dry_run else set()
    if not dry_run:
        if archive is not None:
            # All come first, so that a run is archived while its sources and its earlier turns are there.
            for batch in _in_files(unneeded):
                result.files.append(await _archive(store, batch, Path(archive).expanduser(), rt.clock.now()))
        for start in range(0, len(going), RUNS_PER_FILE):
            batch = going[start : start + RUNS_PER_FILE]
            # A run may have started or resumed since the listing, so the store checks again as it deletes.
            gone.update(await _delete(rt, batch, if_unneeded=True))
        # A failed run in one batch has held back its thread's runs in the others.
        if failed and (held_back := [lease for lease in going if lease.run_id not in gone]):
            gone.update(await _delete(rt, held_back, if_unneeded=True))
        await remove_fork_claims(store, gone)
        await store.forget_expired(rt.clock.now())
        await _collect_blobs(rt, where.tenant)
    for run in old:
        (result.runs if run.lease.run_id in gone else result.spared).append(public_id(run.lease.run_id))
    return result


def _home_of(row: RunRow) -> tuple[str, str]:
    return row.tenant, row.thread_key


def _in_files(runs: list[_Old]) -> Iterator[list[Lease]]:
    """Divide runs among archives. No thread is split, or each archive would hold its earlier turns again."""
    threads: defaultdict[tuple[str, str], list[Lease]] = defaultdict(list)
    for run in runs:
        threads[run.home].append(run.lease)
    batch: list[Lease] = []
    for leases in threads.values():
        batch += leases
        if len(batch) >= RUNS_PER_FILE:
            yield batch
            batch = []
    if batch:
        yield batch


async def _collect_blobs(rt: Runtime, tenant: str | None) -> None:
    await trim_workspaces(rt.store, tenant, rt.clock.now())
    await rt.store.blobs.collect(rt.clock.now())


async def _delete(rt: Runtime, runs: list[Lease], *, if_unneeded: bool) -> list[str]:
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


class _Needed:
    """The threads and runs that unfinished runs read when they resume. A fork reads its sources' too."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.threads: set[tuple[str, str]] = set()
        self._runs: set[str] = set()
        self._readers: defaultdict[tuple[str, str], list[RunRow]] = defaultdict(list)
        self._children: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        self._families: list[list[str]] = []
        self._later: defaultdict[tuple[str, str], list[str]] = defaultdict(list)

    def thread_that_keeps(self, row: RunRow) -> tuple[str, str] | None:
        """Return a run's thread, or None if it has continued as new and no later run saw it unfinished."""
        thread = (row.tenant, row.thread_key)
        readers = (run for run in self._readers.get(thread, ()) if run.series != row.series)
        is_turn = row.successor is None or any(run.started_at <= (row.ended_at or 0) for run in readers)
        return thread if is_turn else None

    def note_family(self, row: RunRow) -> None:
        """Gather the family of a run. Runs come newest first, so its descendants have been noted."""
        family = [row.id, *self._children.pop((row.tenant, public_id(row.id)), ())]
        if row.parent is not None:
            self._children[row.tenant, row.parent] += family
        elif len(family) > 1:
            self._families.append(family)

    def with_families(self, going: set[str]) -> set[str]:
        """Return the runs to spare. A family goes together, as its results, usage and limits are shared."""
        going = going - self._runs
        held_back = (family for family in self._families if not going.issuperset(family))
        return self._runs.union(*held_back)

    def note_old(self, row: RunRow) -> None:
        if row.thread is not None and row.successor is None:
            self._later[row.tenant, row.thread].append(row.id)

    async def _note_replaceable(self, row: RunRow, thread: str) -> None:
        """Spare the runs that replacing this one would leave behind, or their effects would be forgotten."""
        self._runs.update(self._later.pop((row.tenant, thread), ()))
        if "replacing" in row.first.details():
            self._runs.update((await Branches.read(self._store, row.tenant, thread)).replaced_by(row.id))

    async def note(self, row: RunRow) -> None:
        if row.thread is not None:
            await self._note_replaceable(row, row.thread)
        if row.status not in _ENDED:
            runs = [run for run, _ in await lineage(self._store, row)] if row.forked_from else [row]
            self.threads.update((run.tenant, run.thread_key) for run in runs)
            self._runs.update(run.id for run in runs)
            for run in (run for run in runs if run.thread is not None):
                self._readers[run.tenant, run.thread_key].append(run)
            self._runs.update(row.first.details().get("doubts_from", ()) if row.continues else ())


async def _archive(store: Store, runs: list[Lease], folder: Path, now: float) -> Path:
    lines, packer = [], LinePacker()
    tenants: dict[str, str] = {}  # by each file's hash, a tenant that has it
    for lease in runs:
        if row := await store.run(lease.run_id):
            data = await Exporter(store, None).export(row)
            lines.append(await asyncio.to_thread(packer.line, data))
            tenants |= dict.fromkeys(data.get("files", ()), row.tenant)
    path = folder / f"runs-{datetime.fromtimestamp(now, UTC):%Y%m%d-%H%M%S}-{uuid4().hex[:8]}.jsonl.gz"
    try:
        for blob, tenant in tenants.items():  # first, so that no archive lacks its files
            chunks = chunks_of(store.blobs, tenant, blob)
            await asyncio.to_thread(_write_durably, folder_beside(path) / blob, partial(_copy, chunks))
        await asyncio.to_thread(_write_durably, path, partial(_compress, lines))
    except OSError as error:
        raise StoreError(
            f"Cannot write the archive {path}: {error.strerror}. Its runs are still in the store. "
            "Check its folder and disk."
        ) from None
    return path


def _copy(chunks: Iterable[bytes], file: BinaryIO) -> None:
    file.writelines(chunks)


def _compress(lines: list[bytes], file: BinaryIO) -> None:
    with gzip.GzipFile("", "wb", 6, file) as packed:
        packed.writelines(lines)


def _write_durably(path: Path, write: Callable[[BinaryIO], None]) -> None:
    """Write a file that only its owner may read, and give it its name only once it is whole and on disk."""
    changed = [path.parent, *(folder.parent for folder in path.absolute().parents if not folder.exists())]
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, part = tempfile.mkstemp(".part", path.name, path.parent)
    try:
        with open(descriptor, "wb") as file:
            write(file)
            file.flush()
            os.fsync(descriptor)
        os.replace(part, path)
    finally:
        Path(part).unlink(missing_ok=True)
    for folder in changed if os.name == "posix" else ():
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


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
    await _collect_blobs(rt, tenant)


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
    return list(map(public_id, await _delete(rt, leases, if_unneeded=if_unneeded)))


async def _stop(rt: Runtime, runs: list[RunRow], caller: Caller | None) -> list[Lease]:
    """Cancel each run, and wait for whoever holds it to let go."""
    asked: set[tuple[str, int]] = set()
    try:
        async with asyncio.timeout(STOP_TIMEOUT):
            while unfinished := [row for row in runs if row.status not in _ENDED]:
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
                runs = [
                    now
                    for row in runs
                    if (now := row if row.status in _ENDED else await rt.store.run(row.id))
                ]
    except TimeoutError:
        raise Conflict(
            f"Run {public_id(unfinished[0].id)} was cancelled and has not stopped, so it is not erased. "
            "It may have a saga to undo: start a worker that has its code, answer what it asks, then erase "
            "again."
        ) from None
    return [Lease(row.id, row.epoch) for row in runs]
