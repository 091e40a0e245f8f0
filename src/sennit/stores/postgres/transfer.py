"""Copies a SQLite store into PostgreSQL, in one transaction, and seals the file."""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import psycopg

from sennit.errors import Conflict, StoreError
from sennit.stores.postgres.database import Database
from sennit.stores.postgres.text import escaped
from sennit.stores.sql import LATER_COLUMNS, TALLY_COLUMNS
from sennit.stores.sqlite.connection import BUSY_SECONDS
from sennit.stores.sqlite.seal import seal, sealed_for, unseal

_RUN = f"""number, id, name, tenant, thread, owner, status, epoch, due, wake_at, usage, turn, replied,
    id_is_chosen, is_continued, tallied_as, {LATER_COLUMNS}"""
_RECORD = "kind, name, path, at, took, began, value, meta, hash"
_ANSWERED = "answered_at, answered_by, answered_by_name"
_COLUMNS = {
    "runs": f"{_RUN}, tell_at",
    "records": f"run, seq, {_RECORD}",
    "questions": f"number, id, run, role, expires_at, asked, state, {_ANSWERED}",
    "inbox": "number, run, kind, question, value, author",
    "kept": "number, tenant, thread, topic, value, marks, writer",
    "shared": "space, key, value, tenant, owner, thread, expires_at",
    "threads": "thread, tenant, owner, active_at, title, is_hidden",
    "tallies": f"run, {TALLY_COLUMNS}",
    "run_words": "run, words",
    "thread_callers": "thread, tenant, caller",
    "tombstones": "hash",
    "events": "number, tenant, id, name, value, at, expires_at",
    "waits": "run, tenant, name, schema",
    "blob_chunks": "tenant, sha256, number, data",
    "blob_holds": "tenant, sha256, kind, name, space, until",
    "blob_releases": "tenant, sha256",
}
_SOURCES = _COLUMNS | {
    "runs": f"{_RUN}, iif(coalesce(due, wake_at) IS NULL, NULL, 0)",
    "records": f"id >> 32, id & 4294967295, {_RECORD}",
}


def move_from_sqlite(path: str, target: Database) -> dict[str, int]:
    """Copy the file and seal it. Both must be stores of today's format. Return each table's size.

    The seal is committed before the copy, so that no crash can leave the runs alive in both places.
    """
    with closing(
        sqlite3.connect(Path(path).expanduser(), timeout=BUSY_SECONDS, isolation_level=None)
    ) as source:
        is_sealed = False
        try:
            with target.connect() as db, db.transaction():
                db.execute(f"LOCK TABLE {', '.join(_COLUMNS)} IN EXCLUSIVE MODE")
                source.executescript("PRAGMA synchronous=FULL; PRAGMA fullfsync=ON")
                source.execute("BEGIN IMMEDIATE")  # nothing is written between the copy and the seal
                _check_both(source, path, db, target.place)
                rows = {table: _copy(source, db, table) for table in _COLUMNS}
                _copy_last_event_number(source, db)
                if not sealed_for(source):
                    seal(source, target.place)
                source.execute("COMMIT")
                is_sealed = True
        except sqlite3.Error as error:
            raise StoreError(f"Cannot copy and seal the store {path}: {error}. Nothing was copied.") from None
        except psycopg.Error as error:
            if not is_sealed:
                raise StoreError(f"{target.explained(error)} Nothing was copied.") from None
            raise _failed_commit(source, path, target, error) from None
    return rows


def _failed_commit(
    source: sqlite3.Connection, path: str, target: Database, error: psycopg.Error
) -> StoreError:
    """Take the seal off if the copy is known not to be there. After a lost reply, it may be."""
    if error.diag.severity_nonlocalized == "ERROR":
        with suppress(sqlite3.Error):
            source.execute("BEGIN IMMEDIATE")
            unseal(source)
            source.execute("COMMIT")
            return StoreError(f"{target.explained(error)} Nothing was copied.")
    return StoreError(
        f"{target.explained(error)} The copy may be complete, so {path} is sealed. Run the same `migrate` "
        "again: it makes the copy, or says that the runs have moved."
    )


def _check_both(source: sqlite3.Connection, path: str, db: psycopg.Connection[Any], place: str) -> None:
    is_empty = not any(db.execute(f"SELECT FROM {table} LIMIT 1").rowcount for table in _COLUMNS)
    # A file that is sealed for a database which is still empty was cut short between the two commits.
    if (address := sealed_for(source)) and (address != place or not is_empty):
        state = "" if is_empty else f"{place} is not empty, and "
        raise Conflict(
            f"Nothing was copied: {state}the runs of {path} have moved to {address}. Use that store."
        )
    held = "SELECT id FROM runs WHERE status = 'running' AND due > ?"
    if running := source.execute(held, (time.time(),)).fetchone():
        raise Conflict(
            f"A worker is advancing run {running[0]} in {path}, so nothing was copied. Stop every process "
            "that uses it. A killed one's leases end within seconds."
        )
    if not is_empty:
        raise Conflict(f"The store {place} is not empty, so nothing was copied. Give a new database.")


def _copy_last_event_number(source: sqlite3.Connection, db: psycopg.Connection[Any]) -> None:
    """Number new events above the expired ones too, since a run still knows which of those it has had."""
    for last in source.execute("SELECT seq FROM sqlite_sequence WHERE name = 'events'"):
        db.execute("SELECT setval(pg_get_serial_sequence('events', 'number'), %s)", last)


def _copy(source: sqlite3.Connection, db: psycopg.Connection[Any], table: str) -> int:
    cursor = db.cursor()
    with cursor.copy(f"COPY {table} ({_COLUMNS[table]}) FROM STDIN") as copy:
        for row in source.execute(f"SELECT {_SOURCES[table]} FROM {table}"):
            copy.write_row(escaped(row))
    if _COLUMNS[table].startswith("number"):
        db.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'number'), max(number)) FROM {table}")
    db.execute(f"ANALYZE {table}")
    return cursor.rowcount
