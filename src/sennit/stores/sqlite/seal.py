"""Seals a SQLite store whose runs have moved elsewhere, so that they cannot go on in both places.

The seal is a set of triggers, so it also binds the processes that already have the file open.
A sealed file can still be read.
"""

from sqlite3 import Connection, IntegrityError

_EVENTS = ("INSERT", "UPDATE", "DELETE")


def sealed_for(db: Connection) -> str | None:
    """Return the address that the store has moved to, if it has."""
    rows = db.execute("SELECT address FROM moved").fetchall()
    return rows[0][0] if rows else None


def refuse_if_sealed(db: Connection) -> None:
    """Fail as a write would, so that a worker with nothing to write is told too."""
    if address := sealed_for(db):
        raise IntegrityError(_refusal(address))


def seal(db: Connection, address: str) -> None:
    db.execute("INSERT INTO moved VALUES (?)", (address,))
    # A trigger's message must be a literal, so SQLite itself quotes it.
    [(message,)] = db.execute("SELECT quote(?)", (_refusal(address),))
    for table in _tables(db):
        for event in _EVENTS:
            trigger = f"seal_{table}_{event} BEFORE {event} ON {table}"
            db.execute(f"CREATE TRIGGER {trigger} BEGIN SELECT RAISE(ABORT, {message}); END")


def unseal(db: Connection) -> None:
    for table in _tables(db):
        for event in _EVENTS:
            db.execute(f"DROP TRIGGER seal_{table}_{event}")
    db.execute("DELETE FROM moved")


def _tables(db: Connection) -> list[str]:
    # FTS5's tables take no triggers. They are only ever written together with `index_entries`.
    query = """SELECT name FROM sqlite_master WHERE type = 'table'
        AND name NOT GLOB 'sqlite_*' AND name NOT GLOB 'index_terms*'"""
    return [name for (name,) in db.execute(query) if name.isidentifier()]


def _refusal(address: str) -> str:
    return f"its runs have moved to {address}, and this file can only be read. Use that address as the store"
