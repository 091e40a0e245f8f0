"""Keeps the keyword index of a SQLite store, with FTS5. `journal/search.py` states the rules.

FTS5 gets each term behind its collection's number, as in "7xtea", so collections share no list of matches.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from sqlite3 import Connection
from uuid import uuid4

from sennit.journal.search import IndexEntry
from sennit.stores.sqlite.connection import SqliteFile

_NUMBER = "(SELECT number FROM index_collections WHERE name = ?1)"
_PART = f"collection = {_NUMBER} AND part = ?2"
_PREFIXED = "collection || 'x' || replace(terms, ' ', ' ' || collection || 'x')"
_MATCHES = f"""index_terms MATCH '"' || coalesce({_NUMBER}, '') || 'x' || wanted.key || '"'"""


class SqliteSearch:
    """These are the methods that make a SQLite store `Searchable`."""

    _file: SqliteFile

    async def index_revision(self, collection: str) -> str | None:
        query = "SELECT max(revision) FROM index_collections WHERE name = ?"
        revision: str | None = await self._file.submit(
            lambda db: db.execute(query, (collection,)).fetchone()[0]
        )
        return revision

    async def indexed_parts(self, collection: str) -> set[str]:
        query = f"SELECT DISTINCT part FROM index_entries WHERE collection = {_NUMBER}"
        return {part for (part,) in await self._file.read_apart(query, [collection])}

    async def add_to_index(self, collection: str, parts: Mapping[str, Sequence[str]]) -> None:
        await self._file.submit(lambda db: _add(db, collection, parts), writes=True)

    async def remove_from_index(self, collection: str, parts: Collection[str]) -> None:
        if await self._file.submit(lambda db: _remove(db, collection, parts), writes=True):
            await self._file.empty_log()

    async def count_terms(self, collection: str, terms: Collection[str]) -> dict[str, int]:
        query = f"SELECT key, (SELECT count(*) FROM index_terms WHERE {_MATCHES}) FROM json_each(?2) wanted"
        return dict(await self._file.read_apart(query, [collection, _json(dict.fromkeys(terms, 0))]))

    async def best_entries(self, collection: str, weights: Mapping[str, int], limit: int) -> list[IndexEntry]:
        query = f"""SELECT part, number, terms FROM index_entries WHERE id IN (
            SELECT index_terms.rowid FROM json_each(?2) wanted CROSS JOIN index_terms WHERE {_MATCHES}
            GROUP BY 1 ORDER BY sum(wanted.value) DESC, 1 LIMIT ?3)"""
        rows = await self._file.read_apart(query, [collection, _json(weights), limit])
        return [IndexEntry(part, number, frozenset(terms.split())) for part, number, terms in rows]


def _add(db: Connection, collection: str, parts: Mapping[str, Sequence[str]]) -> None:
    exists = f"SELECT 1 FROM index_entries WHERE {_PART}"
    new = [part for part in parts if parts[part] and not db.execute(exists, (collection, part)).fetchone()]
    if not new:
        return
    _revise(db, collection)
    [(last,)] = db.execute("SELECT coalesce(max(id), 0) FROM index_entries")
    rows = [(collection, part, *entry) for part in new for entry in enumerate(parts[part])]
    db.executemany(f"INSERT INTO index_entries VALUES (NULL, {_NUMBER}, ?2, ?3, ?4)", rows)
    db.execute(
        f"INSERT INTO index_terms (rowid, terms) SELECT id, {_PREFIXED} FROM index_entries WHERE id > ?",
        (last,),
    )


def _remove(db: Connection, collection: str, parts: Collection[str]) -> bool:
    """Remove parts, and tell whether those were the last of their collection."""
    rows = [(collection, part) for part in parts]
    db.executemany(
        f"""INSERT INTO index_terms (index_terms, rowid, terms)
        SELECT 'delete', id, {_PREFIXED} FROM index_entries WHERE {_PART}""",
        rows,
    )
    if db.executemany(f"DELETE FROM index_entries WHERE {_PART}", rows).rowcount <= 0:
        return False
    if db.execute(f"SELECT 1 FROM index_entries WHERE collection = {_NUMBER}", (collection,)).fetchone():
        _revise(db, collection)
        return False
    db.execute("DELETE FROM index_collections WHERE name = ?", (collection,))
    # FTS5 keeps a deleted term in the file until the segment that has it is merged.
    db.execute("INSERT INTO index_terms (index_terms) VALUES ('optimize')")
    return True


def _revise(db: Connection, collection: str) -> None:
    upsert = "INSERT INTO index_collections VALUES (NULL, ?1, ?2) ON CONFLICT DO UPDATE SET revision = ?2"
    db.execute(upsert, (collection, uuid4().hex))


def _json(weights: Mapping[str, int]) -> str:
    return json.dumps(dict(weights), ensure_ascii=False)
