"""Stands in for a store, or only for its index, in the memory of one process."""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from heapq import nsmallest
from itertools import count
from typing import Any, TypeVar, cast
from uuid import uuid4

from sennit.extend import IndexEntry, RunContext

T = TypeVar("T")


class LocalValues:
    """These are shared values that go to no store."""

    def __init__(self) -> None:
        self._spaces: dict[str, dict[str, str]] = {}

    async def get(self, space: str, key: str) -> str | None:
        return self._spaces.get(space, {}).get(key)

    async def scan(self, space: str) -> dict[str, str]:
        return dict(self._spaces.get(space, {}))

    async def swap(self, space: str, key: str, old: str | None, new: str | None, tags: Any = None) -> bool:
        values = self._spaces.setdefault(space, {})
        if values.get(key) != old:
            return False
        if new is None:
            values.pop(key, None)
        else:
            values[key] = new
        return True


class LocalIndex:
    """A local index has the methods of `sennit.stores.Searchable`, for one collection."""

    is_writable = True

    def __init__(self) -> None:
        self._revision: str | None = None
        self._ids = count()
        self._parts: dict[str, list[int]] = {}
        self._entries: dict[int, tuple[str, int, str]] = {}
        self._matches: dict[str, list[int]] = {}
        self._lock = threading.Lock()

    async def index_revision(self, collection: str) -> str | None:
        return self._revision

    async def indexed_parts(self, collection: str) -> set[str]:
        return await self._in_thread(lambda: set(self._parts))

    async def add_to_index(self, collection: str, parts: Mapping[str, Sequence[str]]) -> None:
        def add() -> None:
            for part in [part for part in parts if part not in self._parts]:
                self._revision, self._parts[part] = uuid4().hex, []
                for number, terms in enumerate(parts[part]):
                    self._parts[part].append(id := next(self._ids))
                    self._entries[id] = part, number, terms
                    for term in terms.split():
                        self._matches.setdefault(term, []).append(id)

        await self._in_thread(add)

    async def remove_from_index(self, collection: str, parts: Collection[str]) -> None:
        def remove() -> None:
            if gone := {id for part in parts for id in self._parts.pop(part, ())}:
                self._revision = uuid4().hex if self._parts else None
            for term in {term for id in gone for term in self._entries.pop(id)[2].split()}:
                if left := [id for id in self._matches.pop(term) if id not in gone]:
                    self._matches[term] = left

        await self._in_thread(remove)

    async def count_terms(self, collection: str, terms: Collection[str]) -> dict[str, int]:
        return await self._in_thread(lambda: {term: len(self._matches.get(term, ())) for term in terms})

    async def best_entries(self, collection: str, weights: Mapping[str, int], limit: int) -> list[IndexEntry]:
        def best() -> list[IndexEntry]:
            sums = Counter[int]()
            for term, weight in weights.items():
                for id in self._matches.get(term, ()):
                    sums[id] += weight
            found = [self._entries[id] for id in nsmallest(limit, sums, key=lambda id: (-sums[id], id))]
            return [IndexEntry(part, number, frozenset(terms.split())) for part, number, terms in found]

        return await self._in_thread(best)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        def locked() -> T:
            with self._lock:
                return work()

        return cast(T, await RunContext.in_thread(locked))
