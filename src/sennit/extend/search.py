"""`StoreIndex` gives a run the store's keyword index."""

from collections.abc import Collection, Mapping, Sequence
from typing import cast

from sennit.core.execution import Execution
from sennit.core.scope import current_scope
from sennit.errors import UsageError
from sennit.journal.search import IndexEntry, Searchable


class StoreIndex:
    """A store index has the methods of `sennit.stores.Searchable`. Use it in a call: it records nothing."""

    def __init__(self, execution: Execution, store: Searchable) -> None:
        self._store, self._stored = store, execution.stored
        self.is_writable = not execution.is_isolated
        """This is false in a fork or replay, which must leave alone what other runs can see."""

    @classmethod
    def current(cls) -> "StoreIndex | None":
        """Return the index of the run's store, or None if there is no store or it keeps no index."""
        execution = current_scope("`StoreIndex.current`").execution
        # By type, so that a wrapper that encrypts values is not bypassed through its `__getattr__`.
        if execution.durable is None or not issubclass(type(execution.durable.store), Searchable):
            return None
        return cls(execution, cast(Searchable, execution.durable.store))

    async def index_revision(self, collection: str) -> str | None:
        return await self._stored(self._store.index_revision(collection))

    async def indexed_parts(self, collection: str) -> set[str]:
        return await self._stored(self._store.indexed_parts(collection))

    async def add_to_index(self, collection: str, parts: Mapping[str, Sequence[str]]) -> None:
        self._check_writable()
        await self._stored(self._store.add_to_index(collection, parts))

    async def remove_from_index(self, collection: str, parts: Collection[str]) -> None:
        self._check_writable()
        await self._stored(self._store.remove_from_index(collection, parts))

    async def count_terms(self, collection: str, terms: Collection[str]) -> dict[str, int]:
        return await self._stored(self._store.count_terms(collection, terms))

    async def best_entries(self, collection: str, weights: Mapping[str, int], limit: int) -> list[IndexEntry]:
        return await self._stored(self._store.best_entries(collection, weights, limit))

    def _check_writable(self) -> None:
        if not self.is_writable:
            raise UsageError("A fork or replay cannot change the store's index. Check `is_writable` first.")
