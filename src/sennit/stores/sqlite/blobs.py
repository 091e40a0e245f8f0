"""Keeps the blobs of a SQLite store. `journal/blobs.py` states the rules."""

import json
import sqlite3
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from sennit.errors import StoreError
from sennit.journal.blobs import Chunk, Holder
from sennit.stores.blob_queries import readable_query
from sennit.stores.sql import owner_test, owner_values
from sennit.stores.sqlite.connection import BUSY_SECONDS, SqliteFile

_HOLDS_AT_ONCE = 500
_BYTES_AT_ONCE = 4_000_000
"""These two bound what one transaction of the collector does."""

_IS_WANTED = "sha256 IN (SELECT value FROM json_each(?))"
_BLOB = "tenant = ?1 AND sha256 = ?2"
_HOLDER_EXISTS = """CASE kind
    WHEN 'run' THEN EXISTS (SELECT 1 FROM runs WHERE id = h.name)
    WHEN 'thread' THEN EXISTS (SELECT 1 FROM threads t WHERE t.thread = h.name AND t.tenant = h.tenant)
    WHEN 'shared' THEN EXISTS (SELECT 1 FROM shared s WHERE s.space = h.space AND s.key = h.name) END"""


class SqliteBlobs:
    def __init__(self, file: SqliteFile) -> None:
        self._file = file
        self._address = f"{Path(file.path).expanduser().absolute().as_uri()}?mode=rw"
        self._lock = threading.Lock()
        self._is_closed = False
        self._idle: Connection | None = None
        """A reader leaves its connection here, since opening one costs more than reading a small file."""

    def open(self) -> None:
        """Let readers share a connection again after `close`."""
        self._is_closed = False

    def close(self) -> None:
        """Close the idle connection. Files can still be read, each time on a new one."""
        with self._lock:
            if self._idle:
                self._idle.close()
            self._idle, self._is_closed = None, True

    async def hold(self, holder: Holder, hashes: Collection[str], until: float) -> dict[str, int]:
        upsert = "INSERT INTO blob_holds VALUES (?1,?2,?3,?4,?5,?6) ON CONFLICT DO UPDATE SET until = ?6"
        count = f"SELECT count(*) FROM blob_chunks WHERE {_BLOB}"

        def work(db: Connection) -> dict[str, int]:
            db.executemany(upsert, [(holder.tenant, sha256, *holder[1:], until) for sha256 in hashes])
            return {sha256: db.execute(count, (holder.tenant, sha256)).fetchone()[0] for sha256 in hashes}

        return await self._file.submit(work, writes=True)

    async def write(self, tenant: str, chunks: Sequence[Chunk]) -> None:
        insert = f"""INSERT OR IGNORE INTO blob_chunks SELECT ?1, ?2, ?3, ?4
            WHERE EXISTS (SELECT 1 FROM blob_holds WHERE {_BLOB})"""
        rows = [(tenant, *chunk) for chunk in chunks]
        await self._file.submit(lambda db: db.executemany(insert, rows).rowcount, writes=True)

    def read(self, tenant: str, chunks: Sequence[tuple[str, int]]) -> list[bytes | None]:
        query = """SELECT data FROM json_each(?) wanted LEFT JOIN blob_chunks ON tenant = ?
            AND sha256 = json_extract(value, '$[0]') AND number = json_extract(value, '$[1]') ORDER BY key"""
        return self._select(query, [json.dumps(list(chunks)), tenant])

    def readable(self, holders: Sequence[Holder], hashes: Collection[str], now: float) -> set[str]:
        return set(self._select(*readable_query(holders, _IS_WANTED, json.dumps(list(hashes)), now, "?")))

    async def held(self, holder: Holder) -> set[str]:
        query = "SELECT sha256 FROM blob_holds WHERE tenant = ? AND kind = ? AND name = ? AND space = ?"
        return await self._file.submit(lambda db: {sha256 for (sha256,) in db.execute(query, holder)})

    async def drop_uploads(self, tenant: str, owner: str, hashes: Collection[str] | None = None) -> None:
        drop = f"DELETE FROM blob_holds WHERE tenant = ? AND kind = 'upload' AND {owner_test('name', '?')}"
        values = [tenant, *owner_values(owner)]
        if hashes is not None:
            drop, values = f"{drop} AND {_IS_WANTED}", [*values, json.dumps(list(hashes))]
        await self._file.submit(lambda db: db.execute(drop, values).rowcount, writes=True)

    async def collect(self, now: float) -> None:
        while await self._file.submit(lambda db: _settle_due_holds(db, now), writes=True):
            pass
        has_removed = False
        while await self._file.submit(_remove_unheld, writes=True):
            has_removed = True
        if has_removed:
            await self._file.empty_log()

    def _select(self, query: str, values: Sequence[Any]) -> list[Any]:
        """Read one column on a connection of its own, which holds up no commit and outlasts `close`."""
        try:
            with self._connection() as db:
                return [value for (value,) in db.execute(query, values)]
        except sqlite3.Error as error:
            raise StoreError(
                f"Cannot read a file from the store {self._file.path}: {error}. Check that it is still there."
            ) from None

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        with self._lock:
            db, self._idle = self._idle, None
        db = db or sqlite3.connect(self._address, timeout=BUSY_SECONDS, uri=True, check_same_thread=False)
        try:
            yield db
            with self._lock:
                if self._idle is None and not self._is_closed:
                    db, self._idle = None, db
        finally:
            if db:
                db.close()


def _settle_due_holds(db: Connection, now: float) -> bool:
    """Make some of the holds that are due last as long as their holders, or drop them. False if none is."""
    query = f"SELECT rowid, {_HOLDER_EXISTS} FROM blob_holds h WHERE until <= ? LIMIT {_HOLDS_AT_ONCE}"
    due = db.execute(query, (now,)).fetchall()
    for rowid, holder_exists in due:
        change = "UPDATE blob_holds SET until = NULL" if holder_exists else "DELETE FROM blob_holds"
        db.execute(f"{change} WHERE rowid = ?", (rowid,))
    return bool(due)


def _remove_unheld(db: Connection) -> bool:
    """Remove some chunks of the blobs that have lost their last hold. False if there was nothing to check."""
    released = db.execute(
        f"SELECT rowid, tenant, sha256 FROM blob_releases LIMIT {_HOLDS_AT_ONCE}"
    ).fetchall()
    unheld = f"""SELECT rowid, length(data) FROM blob_chunks WHERE {_BLOB}
        AND NOT EXISTS (SELECT 1 FROM blob_holds WHERE {_BLOB})"""
    removed = 0
    for rowid, *blob in released:
        for chunk, size in db.execute(unheld, blob).fetchall():
            db.execute("DELETE FROM blob_chunks WHERE rowid = ?", (chunk,))
            if (removed := removed + size) >= _BYTES_AT_ONCE:
                return True
        db.execute("DELETE FROM blob_releases WHERE rowid = ?", (rowid,))
    return bool(released)
