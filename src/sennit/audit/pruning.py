"""Archives and removes old runs, but spares those that an unfinished run still needs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from sennit.audit.archive_writer import write_archive
from sennit.audit.files import Location
from sennit.audit.reading import lineage, rows
from sennit.audit.removal import ENDED, collect_blobs, delete_runs
from sennit.core.caller import Caller
from sennit.core.clock import Duration, seconds
from sennit.core.effects.fork_claims import remove_fork_claims
from sennit.journal.branches import Branches
from sennit.journal.run_ids import public_id
from sennit.journal.store import Filter, Lease, RunRow, Store
from sennit.runtime import access
from sennit.runtime.runtime import Runtime

RUNS_PER_FILE = 200
"""An archive takes no further thread once it has this many runs."""


@dataclass(frozen=True)
class Pruned:
    """This says what `prune` has removed, spared and written."""

    runs: list[str] = field(default_factory=list)
    """These runs were removed, or with `dry_run` would be."""
    spared: list[str] = field(default_factory=list)
    """These runs are old enough, but an unfinished run still needs them."""
    files: list[Path] = field(default_factory=list)
    """These archives were written."""


class _Old(NamedTuple):
    """This is a run that is old enough to be pruned."""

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
        if (row.status in ENDED or (failed and row.status == "failed")) and row.last.at <= before:
            home = row.tenant, row.thread_key
            old.append(_Old(Lease(row.id, row.epoch), needed.thread_that_keeps(row), home))
            needed.note_old(row)
        else:
            await needed.note_staying(row)
        needed.note_family(row)
    spared = needed.with_families({run.lease.run_id for run in old if run.thread not in needed.threads})
    unneeded = [run for run in old if run.thread not in needed.threads and run.lease.run_id not in spared]
    going = [run.lease for run in unneeded]
    gone = {lease.run_id for lease in going} if dry_run else set()
    if not dry_run:
        if archive is not None:
            # All come first, so that a run is archived while its sources and its earlier turns are there.
            for batch in _in_files(unneeded):
                result.files.append(
                    await write_archive(store, batch, Path(archive).expanduser(), rt.clock.now())
                )
        for start in range(0, len(going), RUNS_PER_FILE):
            batch = going[start : start + RUNS_PER_FILE]
            # A run may have started or resumed since the listing, so the store checks again as it deletes.
            gone.update(await delete_runs(rt, batch, if_unneeded=True))
        # A failed run in one batch has held back its thread's runs in the others.
        if failed and (held_back := [lease for lease in going if lease.run_id not in gone]):
            gone.update(await delete_runs(rt, held_back, if_unneeded=True))
        await remove_fork_claims(store, gone)
        await store.forget_expired(rt.clock.now())
        await collect_blobs(rt, where.tenant)
    for run in old:
        (result.runs if run.lease.run_id in gone else result.spared).append(public_id(run.lease.run_id))
    return result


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


class _Needed:
    """This gathers the threads and runs that unfinished runs read when they resume, a fork's sources too."""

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
        """Take note of a run that is old enough to go."""
        if row.thread is not None and row.successor is None:
            self._later[row.tenant, row.thread].append(row.id)

    async def _note_replaceable(self, row: RunRow, thread: str) -> None:
        """Spare the runs that replacing this one would leave behind, or their effects would be forgotten."""
        self._runs.update(self._later.pop((row.tenant, thread), ()))
        if "replacing" in row.first.details():
            self._runs.update((await Branches.read(self._store, row.tenant, thread)).replaced_by(row.id))

    async def note_staying(self, row: RunRow) -> None:
        """Take note of a run that stays, and of all that it may still read."""
        if row.thread is not None:
            await self._note_replaceable(row, row.thread)
        if row.status not in ENDED:
            runs = [run for run, _ in await lineage(self._store, row)] if row.forked_from else [row]
            self.threads.update((run.tenant, run.thread_key) for run in runs)
            self._runs.update(run.id for run in runs)
            for run in (run for run in runs if run.thread is not None):
                self._readers[run.tenant, run.thread_key].append(run)
            self._runs.update(row.first.details().get("doubts_from", ()) if row.continues else ())
