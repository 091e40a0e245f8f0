"""Backs up a store, and keeps a restored one from repeating what its original went on to do.

A backup knows nothing of what happened after it was made. A run that it holds unfinished may have made its
effects since, so each such run is marked, and the engine puts a marked run's further effects to a person.
"""

import asyncio
import os
from pathlib import Path
from uuid import uuid4

from sennit.audit.files import Location
from sennit.audit.reading import pages
from sennit.core.effects.restores import RESTORE_MARKS
from sennit.errors import StoreError, UsageError
from sennit.journal.run_ids import public_id
from sennit.journal.store import Filter, Status, Store
from sennit.runtime import cron
from sennit.runtime.runtime import Runtime
from sennit.stores import Copyable, SqliteStore

UNFINISHED: tuple[Status, ...] = ("queued", "running", "waiting", "failed")
_MARK = "{}"
"""Only the presence of a mark counts."""


async def backup(rt: Runtime, path: Location) -> None:
    """Copy a store that is in use to a new file. It holds every tenant's runs, so it takes no Caller.

    In the copy, each run that is unfinished now will ask a person before it makes another effect.
    """
    if not isinstance(store := rt.store, Copyable):
        raise UsageError(
            f"Only a SQLite store is backed up this way, and this is a {type(rt.store).__name__}. For "
            "PostgreSQL, use `pg_dump --schema sennit`, and after restoring it run `sennit mark-restored`."
        )
    target = Path(path).expanduser()
    if target.exists():
        raise StoreError(f"{path} exists already, and was left as it is. Choose a new name for the backup.")
    # Only a copy that has its marks gets the name.
    unmarked = target.with_name(f"{target.name}.{uuid4().hex[:8]}.part")
    try:
        await store.back_up(unmarked)
        copy = SqliteStore(unmarked)
        await copy.open()
        try:
            await _mark(copy)
        finally:
            await copy.close()
        os.rename(unmarked, target)
    except OSError as error:
        raise StoreError(f"Cannot write the backup {path}: {error}. Check its folder and disk.") from None
    finally:
        if unmarked.exists():
            unmarked.unlink()


async def mark_restored(rt: Runtime) -> list[str]:
    """Make each unfinished run ask a person before it makes another effect, and return the runs' ids.

    Call it on a store that was restored from a dump or a disk snapshot, in a Runtime with `worker=False`,
    before any worker starts. A file from `backup` is marked already. Calling it again does no harm.
    """
    return list(map(public_id, await _mark(rt.store)))


async def _mark(store: Store) -> list[str]:
    marks, runs = RESTORE_MARKS.on(store), list[str]()
    for status in UNFINISHED:
        async for page in pages(store, Filter(status=status)):
            await asyncio.gather(*(marks.add(row.id, _MARK) for row in page))
            runs += (row.id for row in page)
    # The ticks that a restored schedule has missed become one run, and the original may have fired them all.
    for key, schedule in (await cron.SCHEDULES.on(store).all()).items():
        await marks.add(await cron.next_tick_key(store, key, schedule), _MARK)
    return runs


async def unmark(store: Store, runs: list[str]) -> None:
    """Remove the marks of runs that have been removed."""
    await asyncio.gather(*map(RESTORE_MARKS.on(store).remove, runs))
