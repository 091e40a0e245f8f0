"""Keeps the keyword index of a PostgreSQL store. Reads are here; the rules for writes are in `search.sql`."""

from collections.abc import Collection, Mapping, Sequence

from sennit.journal.search import IndexEntry
from sennit.stores.postgres.database import Database

_NUMBER = "(SELECT number FROM index_collections WHERE name = %s)"
_MATCHES = f"terms @@ quote_literal({_NUMBER} || 'x' || term)::tsquery"


class PostgresSearch:
    """These are the methods that make a PostgreSQL store `Searchable`."""

    database: Database

    async def index_revision(self, collection: str) -> str | None:
        query = "SELECT revision::text FROM index_collections WHERE name = %s"
        return next((revision for (revision,) in await self.database.select(query, collection)), None)

    async def indexed_parts(self, collection: str) -> set[str]:
        query = f"SELECT part FROM index_entries WHERE collection = {_NUMBER} AND number = 0"
        return {part for (part,) in await self.database.select(query, collection)}

    async def add_to_index(self, collection: str, parts: Mapping[str, Sequence[str]]) -> None:
        query = "SELECT add_to_index(%s, %s::text[], %s::int[], %s::text[])"
        if rows := [(part, *entry) for part in parts for entry in enumerate(parts[part])]:
            columns = map(list, zip(*rows, strict=True))
            await self.database.call(self.database.write, query, collection, *columns)

    async def remove_from_index(self, collection: str, parts: Collection[str]) -> None:
        query = "SELECT remove_from_index(%s, %s::text[])"
        await self.database.call(self.database.write, query, collection, list(parts))

    async def count_terms(self, collection: str, terms: Collection[str]) -> dict[str, int]:
        query = (
            f"SELECT term, (SELECT count(*) FROM index_entries WHERE {_MATCHES}) FROM unnest(%s::text[]) term"
        )
        return dict(await self.database.select(query, collection, list(terms)))

    async def best_entries(self, collection: str, weights: Mapping[str, int], limit: int) -> list[IndexEntry]:
        # OFFSET 0 keeps the planner to one scan of the index for each term.
        query = f"""SELECT part, number, array_to_string(tsvector_to_array(terms), ' ') FROM index_entries
            WHERE id = ANY (ARRAY(
                SELECT id FROM unnest(%s::text[], %s::int[]) wanted(term, weight),
                LATERAL (SELECT id FROM index_entries WHERE {_MATCHES} OFFSET 0) found
                GROUP BY id ORDER BY sum(weight) DESC, id LIMIT %s))"""
        rows = await self.database.select(query, list(weights), list(weights.values()), collection, limit)
        return [IndexEntry(part, number, _without_prefix(terms)) for part, number, terms in rows]


def _without_prefix(terms: str) -> frozenset[str]:
    prefix = terms[: terms.index("x") + 1]
    return frozenset(f" {terms}".replace(f" {prefix}", " ").split())
