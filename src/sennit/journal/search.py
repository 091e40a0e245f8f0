"""Says what a store must do to search documents by keyword. `StoreContract` checks each of these promises.

The index is derived data. The documents themselves are shared values, from which it can be built again.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable


class IndexEntry(NamedTuple):
    """An index entry stands for one passage."""

    part: str
    number: int
    """This is its place in its part, counted from 0."""
    terms: frozenset[str]


@runtime_checkable
class Searchable(Protocol):
    """A searchable store keeps a keyword index for knowledge. With any other, each process builds its own.

    A collection is a set of named parts, and a part is a list of entries that never changes. Nothing that is
    asked of one collection depends on another. A term has no white space, and no ASCII characters but
    lower-case letters and digits. Terms are compared exactly.
    """

    async def index_revision(self, collection: str) -> str | None:
        """Return a text that is new after each change to the collection, or None if it has no parts."""

    async def indexed_parts(self, collection: str) -> set[str]:
        """Return the names of the collection's parts."""

    async def add_to_index(self, collection: str, parts: Mapping[str, Sequence[str]]) -> None:
        """Add each part that is not there yet, whole. An entry is given as its terms, with spaces between."""

    async def remove_from_index(self, collection: str, parts: Collection[str]) -> None:
        """Remove those of these parts that are there."""

    async def count_terms(self, collection: str, terms: Collection[str]) -> dict[str, int]:
        """Return for each term how many entries have it."""

    async def best_entries(self, collection: str, weights: Mapping[str, int], limit: int) -> list[IndexEntry]:
        """Return the entries whose terms have the highest sums of weights, in any order.

        One that has none of the terms is left out. Of those with equal sums, the first added are taken.
        """
