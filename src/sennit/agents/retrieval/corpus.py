"""Searches the documents of one folder, and first brings their stored copy and its index up to date."""

import asyncio
import logging
from bisect import bisect_right
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple

from sennit.agents.retrieval import terms
from sennit.agents.retrieval.documents import Passage
from sennit.agents.retrieval.embedded import PassageVectors
from sennit.agents.retrieval.folder import Folder, Listed
from sennit.agents.retrieval.formats import SUFFIXES
from sennit.agents.retrieval.importing import Index, import_files, import_format1, update_index
from sennit.agents.retrieval.local import LocalIndex, LocalValues
from sennit.agents.retrieval.ranking import CANDIDATES, Scorer, fused, query_terms
from sennit.agents.retrieval.stored import Incomplete, Manifest, Outdated, StoredCopy, digest, passage_in
from sennit.agents.retrieval.vectors import can_read, embed, nearest
from sennit.errors import InvalidValue
from sennit.extend import RunContext, StoreIndex
from sennit.extend.values import dumps
from sennit.models import Embedder

log = logging.getLogger("sennit")

ATTEMPTS = 5
"""A search starts again this often when other processes change the stored copy under it."""
FUSED = 20
"""At least this many passages of each ranking are merged."""
MAX_COUNTS = 50_000


class Found(NamedTuple):
    """This is what a search has found, with the cause for each file that it could not search whole."""

    passages: list[Passage]
    problems: dict[str, str]


@dataclass
class _Version:
    """A version is what a process keeps of one manifest. Its passages are numbered through all its parts."""

    id: str
    files: dict[str, Listed] | None
    parts: dict[str, int]
    problems: dict[str, str]
    vectors: list[bytes]
    revisions: set[str | None] = field(default_factory=set)
    """An index with one of these revisions has been seen to hold exactly these parts."""
    counts: dict[str, int] = field(default_factory=dict)
    """This says for the terms of earlier queries how many passages have them."""

    @cached_property
    def starts(self) -> dict[str, int]:
        """Return the number of each part's first passage."""
        return dict(zip(self.parts, accumulate(self.parts.values(), initial=0), strict=False))

    @cached_property
    def size(self) -> int:
        return sum(self.parts.values())

    def places(self, numbers: Sequence[int]) -> list[tuple[str, int]]:
        """Return the part of each passage, and its place there."""
        keys, starts = list(self.starts), list(self.starts.values())
        return [(keys[at := bisect_right(starts, number) - 1], number - starts[at]) for number in numbers]


class Corpus:
    """A corpus is the documents of one folder: those that all tenants share, or one tenant's own."""

    def __init__(
        self, folder: Folder, address: Sequence[Any], language: str, embedder: Embedder | None
    ) -> None:
        self._folder, self._address, self._language, self._embedder = folder, address, language, embedder
        self._collection = digest(dumps(address))
        self._vectors = PassageVectors(embedder) if embedder else None
        self._local_values, self._local_index = LocalValues(), LocalIndex()
        self._version: _Version | None = None
        self._loop_and_lock: tuple[asyncio.AbstractEventLoop, asyncio.Lock] | None = None

    async def search(self, query: str, limit: int) -> Found:
        """Search by keyword and by meaning. A folder that this process has is searched as it is now."""
        vector = None
        if self._embedder and query.strip() and can_read(self._embedder, query):
            [vector] = await embed(self._embedder, [query])
        must_repair = False
        for attempt in range(ATTEMPTS):
            # Processes whose folders differ, as in a deploy, may keep replacing each other's copy.
            copy, index = self._open(
                alone=attempt == ATTEMPTS - 1 and self._folder.path.expanduser().exists()
            )
            try:
                async with self._lock():
                    version = await self._current_version(copy, must_repair)
                    index, revision = await self._current_index(index, copy, version)
                numbers = await self._ranked(version, index, revision, query, vector, limit)
                return Found(await _passages(copy, version.places(numbers)), dict(version.problems))
            except Outdated as error:
                must_repair = isinstance(error, Incomplete) and attempt > 0
        raise InvalidValue(
            f"The documents of {self._folder.path} keep changing, or the store's copy is incomplete. Search "
            "again on a machine that has the folder. Give different folders different values of `name=`."
        )

    async def clear(self) -> None:
        """Remove the stored copy, with its vectors and its index."""
        copy, index = self._open()
        async with self._lock():
            await copy.remove_format1(self._embedder.name if self._embedder else None)
            try:
                await copy.clear()
            except Outdated:
                raise InvalidValue(
                    f"A search has stored {self._folder.path} again. Delete the files, and then clear it."
                ) from None
            if index.is_writable:
                await update_index(index, self._collection, {}, copy, self._language)
            self._version, self._local_values, self._local_index = None, LocalValues(), LocalIndex()
            if self._vectors:
                self._vectors.forget()

    def _open(self, *, alone: bool = False) -> tuple[StoredCopy, Index]:
        """Return the copy and the index in the store, or else in this process."""
        context = RunContext.current()
        if alone or not context.is_stored:
            return StoredCopy(lambda space: space.on(self._local_values), self._address), self._local_index
        return StoredCopy(context.shared, self._address), StoreIndex.current() or self._local_index

    def _lock(self) -> asyncio.Lock:
        """Return this event loop's lock, which keeps searches that start together from each importing."""
        loop = asyncio.get_running_loop()
        if self._loop_and_lock is None or self._loop_and_lock[0] is not loop:
            self._loop_and_lock = loop, asyncio.Lock()
        return self._loop_and_lock[1]

    async def _current_version(self, copy: StoredCopy, must_repair: bool) -> _Version:
        """Return the folder's version and copy it to the store, or with no folder return the store's."""
        files, stored = await RunContext.in_thread(self._folder.files), await copy.version()
        if (known := self._version) and (known.id, known.files) == (stored, files) and not must_repair:
            return known
        writes = files is not None or stored is None
        manifest = await copy.manifest(stored) if stored and not (must_repair and writes) else {}
        if writes:
            manifest = await self._imported(files, manifest, copy)
        parts = {key: size for document in manifest.values() for key, size in document.parts.items()}
        problems = {name: document.problem for name, document in manifest.items() if document.problem}
        self._report(problems, is_empty=not parts)
        vectors = await self._vectors.sync(copy, parts) if self._vectors else []
        if writes or stored is None:
            stored = await copy.publish(manifest, instead_of=stored)
            await copy.sweep(stored, parts)
            await copy.remove_format1(self._embedder.name if self._embedder else None)
        self._version = _Version(stored, files, parts, problems, vectors)
        return self._version

    async def _imported(
        self, files: dict[str, Listed] | None, stored: Manifest, copy: StoredCopy
    ) -> Manifest:
        if files is not None:
            return await import_files(self._folder, files, stored, copy)
        if passages := await copy.format1_passages():
            return await import_format1(passages, copy)
        if await copy.version():
            raise Outdated
        raise InvalidValue(
            f"There is no folder {self._folder.path}, and the store has no copy of it. Check the path, "
            "or search once on a machine that has the folder, with the same `name=`."
        )

    def _report(self, problems: dict[str, str], *, is_empty: bool) -> None:
        """Log each new problem. A folder with no text at all is a mistake, unless it is a tenant's."""
        if is_empty and self._folder.tenant is None:
            listed = [f"\n{name}: {problem}" for name, problem in problems.items()]
            fix = "".join(listed[:10]) or f" Add documents ({', '.join(SUFFIXES)})."
            raise InvalidValue(f"There is no text in {self._folder.path}.{fix}")
        reported = self._version.problems if self._version else {}
        for name, problem in problems.items():
            if reported.get(name) != problem:
                path = self._folder.path / (self._folder.tenant or "") / name
                log.warning("Searches do not cover all of %s: %s", path, problem)

    async def _current_index(
        self, index: Index, copy: StoredCopy, version: _Version
    ) -> tuple[Index, str | None]:
        """Return an index that holds exactly this version, and its revision."""
        if (revision := await index.index_revision(self._collection)) in version.revisions:
            return index, revision
        analyser = f"{self._language}-{terms.VERSION}"
        parts = {f"{key}/{analyser}": size for key, size in version.parts.items()}
        if index.is_writable:
            await update_index(index, self._collection, parts, copy, self._language)
            revision = await index.index_revision(self._collection)
        if await index.indexed_parts(self._collection) != parts.keys():
            if index.is_writable:
                raise Outdated
            return await self._current_index(self._local_index, copy, version)
        version.revisions.add(revision)
        return index, revision

    async def _ranked(
        self,
        version: _Version,
        index: Index,
        revision: str | None,
        query: str,
        vector: bytes | None,
        limit: int,
    ) -> list[int]:
        depth = max(limit, FUSED)
        rankings: list[Awaitable[list[int]]] = [self._by_keyword(version, index, revision, query, depth)]
        if vector is not None:
            rankings.append(
                RunContext.in_thread(partial(nearest, vector, version.vectors, version.size, depth))
            )
        return fused(await asyncio.gather(*rankings), limit)

    async def _by_keyword(
        self, version: _Version, index: Index, revision: str | None, query: str, limit: int
    ) -> list[int]:
        wanted = await RunContext.in_thread(partial(query_terms, query, self._language))
        counts = {term: version.counts[term] for term in wanted if term in version.counts}
        if new := [term for term in wanted if term not in counts]:
            counts |= await index.count_terms(self._collection, new)
        scorer = Scorer(counts, version.size)
        weights = scorer.weights()
        found = await index.best_entries(self._collection, weights, max(limit, CANDIDATES)) if weights else []
        if await index.index_revision(self._collection) != revision:
            raise Outdated
        if len(version.counts) > MAX_COUNTS:
            version.counts.clear()
        version.counts |= counts
        entries = {
            version.starts[entry.part.partition("/")[0]] + entry.number: entry.terms for entry in found
        }
        numbers = sorted(entries)
        return [numbers[at] for at in scorer.best([entries[number] for number in numbers], limit)]


async def _passages(copy: StoredCopy, places: list[tuple[str, int]]) -> list[Passage]:
    parts = await copy.read([key for key, _ in places])
    return [passage_in(part, at) for part, (_, at) in zip(parts, places, strict=True)]
