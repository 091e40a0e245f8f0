"""Makes, checks and upgrades the tables. Any number of processes may do so at once."""

from importlib.resources import files
from typing import Any

from psycopg import Connection

from sennit.errors import NotFound, StoreError
from sennit.journal.run_search import words_of_run
from sennit.journal.store import FORMAT
from sennit.stores.postgres.text import restored

# Locks order the writes, so each statement must see what was committed before it. Plans outlive the tables'
# growth, so none may scan a table because it was small.
SESSION = """
SET search_path = sennit; SET default_transaction_isolation = 'read committed';
SET enable_seqscan = off; SET jit = off; SET idle_in_transaction_session_timeout = '30s';
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_LOCK = 0x53454E4E  # "SENN"


def prepare(db: Connection[Any], place: str, *, creates: bool) -> str:
    """Bring the database to today's format, and return the store's id. A refused one is left as it was."""
    encoding, version = db.info.parameter_status("server_encoding"), db.info.server_version // 10_000
    if encoding != "UTF8" or version < 14:
        raise StoreError(
            f"The database at {place} has the encoding {encoding}, on PostgreSQL {version}. Give one that "
            "was created with ENCODING 'UTF8', on version 14 or later."
        )
    if (found := _format(db)) > FORMAT:
        raise StoreError(
            f"The store {place} has format {found}, from a newer version of Sennit; this one reads up to "
            f"{FORMAT}. It was left as it is. Upgrade Sennit."
        )
    if not found and not creates:
        raise NotFound(f"There is no store in {place}. `sennit worker`, `serve` or `run` makes one.")
    if found < FORMAT:
        _upgrade(db)
    return str(db.execute("SELECT id FROM store").fetchall()[0][0])


def _format(db: Connection[Any]) -> int:
    # `to_regclass` would not do, since its cache may be older than the lock that was just waited for.
    exists = db.execute("SELECT FROM pg_tables WHERE schemaname = 'sennit' AND tablename = 'store'").rowcount
    return db.execute("SELECT format FROM sennit.store").fetchall()[0][0] if exists else 0


def _upgrade(db: Connection[Any]) -> None:
    with db.transaction():
        db.execute("SELECT pg_advisory_xact_lock(%s)", (_LOCK,))
        if not (found := _format(db)):
            # Even IF NOT EXISTS needs the right to make schemas, which the owner of this one may lack.
            if not db.execute("SELECT FROM pg_namespace WHERE nspname = 'sennit'").rowcount:
                db.execute("CREATE SCHEMA sennit")
            db.execute("CREATE TABLE store AS SELECT 0 AS format, left(gen_random_uuid()::text, 8) AS id")
        db.execute("SET LOCAL enable_seqscan = on")  # the scripts read whole tables
        for format in range(found + 1, FORMAT + 1):
            db.execute(files(__package__).joinpath(f"format{format}.sql").read_bytes())
            db.execute("UPDATE store SET format = %s", (format,))
        if found == 1:
            _fill_run_words(db)
        if found < FORMAT:
            for functions in ("functions.sql", "blobs.sql", "search.sql"):
                db.execute(files(__package__).joinpath(functions).read_bytes())


def _fill_run_words(db: Connection[Any]) -> None:
    """Make the runs of format 1 searchable, which SQL alone cannot do."""
    insert = "INSERT INTO run_words SELECT * FROM unnest(%s::bigint[], %s::text[])"
    with db.cursor("old_runs") as runs:
        runs.execute(
            "SELECT number, id, thread, value, meta FROM runs JOIN records ON run = number AND seq = 1"
        )
        while rows := [restored(row) for row in runs.fetchmany(500)]:
            db.execute(insert, ([row[0] for row in rows], [words_of_run(*row[1:]) for row in rows]))
