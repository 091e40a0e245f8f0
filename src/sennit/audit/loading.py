"""Loads an export into a store in memory, where its run can be read and replayed offline."""

import base64
from collections.abc import Mapping
from typing import Any

from sennit.audit.chain import (
    LOADED_OPENINGS,
)
from sennit.audit.files import Export, Location, SavedRun, SavedTurn, exports, parsed
from sennit.audit.reading import Journal
from sennit.errors import InvalidValue, UsageError
from sennit.journal.blobs import Blob, save_blobs
from sennit.journal.file_storage import run_holder
from sennit.journal.files import LocalContent
from sennit.journal.records import Record, dumps, following
from sennit.journal.store import Batch, Lease, LogEntry, Release, RunRow, Store
from sennit.runtime.submission import new_run
from sennit.stores import MemoryStore


async def load(source: Location | Mapping[str, Any]) -> MemoryStore:
    """Return a store that holds an export or an audit file, on which a Runtime can read or replay the run."""
    return await store_of(one_export(source))


def one_export(source: Location | Mapping[str, Any]) -> Export:
    """Return the export that is given, or the only one in a file."""
    if isinstance(source, Mapping):
        return parsed(source, "The export")
    found = exports(source)
    if (data := next(found, None)) is None or next(found, None):
        raise UsageError(f"{source} does not hold exactly one run. Take one from `audit.exports(path)`.")
    return one_export(data)


async def store_of(saved: Export) -> MemoryStore:
    """Return an open store that holds the runs, topics and files of an export."""
    store, runs = MemoryStore(), [*reversed(saved.sources), saved.run]
    await store.open()
    blobs = {sha256: _blob(sha256, saved.file_data.get(sha256, "")) for sha256 in saved.files}
    for turn in saved.turns:
        await _put(store, *_turn_journal(turn, runs[0]), turn.status, "{}")
    for run in runs:
        records = [record.record() for record in run.records]
        row = new_run(run.id, run.name, "null", [], run.tenant, 0, run.thread, run.owner)
        await _put(store, row, records, run.status, dumps(run.usage))
        await save_blobs(store.blobs, run_holder(row), blobs, 0)
        if all(openings := [record.opening for record in run.records]):
            await LOADED_OPENINGS.on(store).add(row.id, openings)
    for topic in saved.kept:
        # Only a run can keep something, and the one that did may have been pruned.
        row = new_run("\n", "keeper", "null", [], saved.run.tenant, 0, topic.thread_key)
        kept = tuple(LogEntry(topic.topic, entry.value, dumps(entry.marks)) for entry in topic.entries)
        await store.submit(row)
        await store.commit(Lease(row.id, 0), Batch(kept=kept, release=Release("done")))
        await store.delete([Lease(row.id, 1)])
    return store


def _blob(sha256: str, encoded: str) -> Blob:
    """Decode a file. One whose bytes were left out is still held, so that a replay knows it by its hash."""
    try:
        content = LocalContent(base64.b64decode(encoded))
    except ValueError:
        raise InvalidValue(
            f"The export's file {sha256[:12]} is not in base64. Export the run again."
        ) from None
    return Blob(content.size, content.chunks)


def _turn_journal(turn: SavedTurn, home: SavedRun) -> Journal:
    records: list[Record] = []
    for kind, saved in (("started", turn.input), ("done", turn.output)):
        if saved is not None:
            meta = dumps({"private": saved.marks, "exact": saved.exact})
            last = records[-1] if records else None
            records.append(following(last, kind, turn.name, "", 0, value=saved.value, meta=meta))
    return new_run(turn.id, turn.name, "null", [], home.tenant, 0, home.thread), records


async def _put(store: Store, row: RunRow, records: list[Record], status: Any, usage: str) -> None:
    """Store a run. No worker is to carry it on, so one that was under way is left waiting."""
    idle = status in ("queued", "running") or (status == "failed" and records[-1].kind != "failed")
    await store.submit(row, records=records)
    await store.commit(Lease(row.id, 0), Batch(usage=usage, release=Release("waiting" if idle else status)))
