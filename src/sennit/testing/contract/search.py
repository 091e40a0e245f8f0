"""Checks the keyword index of a `Searchable` store. Any other store passes."""

from sennit.journal.search import IndexEntry, Searchable
from sennit.journal.store import Store
from sennit.testing.contract.kit import Client, Contract, case

_PARTS = {"a": ["tea green", "tea", ""], "b": ["green 退款 tea²", "xx คื"]}


class SearchContract(Contract):
    """These tests cover adding, finding and removing the entries of an index."""

    @case
    @staticmethod
    async def test_the_entries_with_the_highest_sums_are_found(store: Store, _: Client) -> None:
        if isinstance(store, Searchable):
            await store.add_to_index("c", _PARTS)
            assert set(await store.best_entries("c", {"tea": 2, "green": 1, "退款": 4}, 2)) == {
                IndexEntry("b", 0, frozenset({"green", "退款", "tea²"})),
                IndexEntry("a", 0, frozenset({"tea", "green"})),
            }
            assert [entry[:2] for entry in await store.best_entries("c", {"tea": 1}, 1)] == [("a", 0)]
            assert [entry.terms for entry in await store.best_entries("c", {"xx": 1}, 9)] == [{"xx", "คื"}]

    @case
    @staticmethod
    async def test_terms_are_counted_exactly_and_within_their_collection(store: Store, _: Client) -> None:
        if isinstance(store, Searchable):
            await store.add_to_index("c", _PARTS)
            await store.add_to_index("d", {"a": ["tea te"]})
            counts = {"tea": 2, "tea²": 1, "te": 0, "คื": 1, "ค": 0}
            assert await store.count_terms("c", list(counts)) == counts
            assert await store.count_terms("e", ["tea"]) == {"tea": 0}
            assert await store.best_entries("c", {"te": 1}, 9) == []

    @case
    @staticmethod
    async def test_an_index_has_a_new_revision_only_after_a_change(store: Store, _: Client) -> None:
        if isinstance(store, Searchable):
            await store.add_to_index("c", _PARTS)
            first = await store.index_revision("c")
            await store.add_to_index("c", _PARTS)
            await store.remove_from_index("c", ["absent"])
            assert await store.index_revision("c") == first
            assert await store.count_terms("c", ["tea"]) == {"tea": 2}
            await store.remove_from_index("c", ["a"])
            assert await store.index_revision("c") not in (first, None)

    @case
    @staticmethod
    async def test_a_removed_part_is_not_found(store: Store, _: Client) -> None:
        if isinstance(store, Searchable):
            for collection in "cd":
                await store.add_to_index(collection, _PARTS)
            await store.remove_from_index("c", ["a"])
            assert await store.indexed_parts("c") == {"b"}
            assert await store.count_terms("c", ["tea", "green"]) == {"tea": 0, "green": 1}
            await store.remove_from_index("c", ["b"])
            assert await store.index_revision("c") is None
            assert await store.indexed_parts("d") == {"a", "b"}
