"""Keeps the copy of a folder's documents in shared values, so that any store can hold, back up and move it.

Passages are stored in parts, each under the digest of its content. A manifest lists each file's parts, and is
stored under its own digest. The value "version" names the current manifest, and is the only one that changes.
So no reader meets half an update, and a writer that crashes leaves the last version whole.
"""

import asyncio
import json
from base64 import b64decode
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

from sennit.agents.retrieval.documents import Passage
from sennit.extend import SharedValues, Space
from sennit.extend.values import dumps

T = TypeVar("T")

PART_SIZE = 64
"""A part has at most this many passages, all of one file."""
AT_ONCE = 100
"""At most this many requests go to the store together."""


class Outdated(Exception):
    """Another process has changed the copy or its index meanwhile."""


class Incomplete(Outdated):
    """A value that the manifest names is gone."""


class Document(NamedTuple):
    """A document is a manifest's entry for one file."""

    digest: str
    parts: dict[str, int]
    """These are the keys of its parts, each with its number of passages."""
    problem: str


Manifest = dict[str, Document]


class StoredCopy:
    """A stored copy is the values that lie under one address in a store."""

    def __init__(self, open: Callable[[Space[str]], SharedValues[str]], address: Sequence[Any]) -> None:
        self._open, self._address = open, address
        self._values = self._space("documents")
        # A key is listed here before its value is written, so the sweep also finds what a crash has left.
        self._keys = self._space("document keys")

    async def version(self) -> str | None:
        return await self._values.get("version")

    async def manifest(self, version: str) -> Manifest:
        [text] = await self.read([version])
        return {name: Document(*document) for name, document in json.loads(text).items()}

    async def publish(self, manifest: Manifest, instead_of: str | None) -> str:
        """Make a manifest the current one and return its version, unless a third has come meanwhile."""
        version = digest(text := dumps(manifest))
        await self.write({version: text})
        if version != await self._values.update("version", lambda now: version if now == instead_of else now):
            raise Outdated
        return version

    async def keys(self) -> set[str]:
        """Return the keys that may have a value."""
        return set(await self._keys.all())

    async def get(self, keys: Sequence[str]) -> list[str | None]:
        return [
            v for some in batches(keys, AT_ONCE) for v in await asyncio.gather(*map(self._values.get, some))
        ]

    async def read(self, keys: Sequence[str]) -> list[str]:
        values = [value for value in await self.get(keys) if value is not None]
        if len(values) < len(keys):
            raise Incomplete
        return values

    async def write(self, values: Mapping[str, str]) -> None:
        for some in batches(list(values), AT_ONCE):
            await asyncio.gather(*(self._keys.add(key, "") for key in some))
            await asyncio.gather(*(self._values.add(key, values[key]) for key in some))

    async def sweep(self, version: str | None, parts: Collection[str]) -> None:
        """Remove all but this version and these parts. The key "PART/NAME" goes with its part."""
        unused = [key for key in await self.keys() if key != version and key.partition("/")[0] not in parts]
        for some in batches(unused, AT_ONCE):
            if await self.version() != version:
                raise Outdated
            await asyncio.gather(*map(self._values.remove, some))
            await asyncio.gather(*map(self._keys.remove, some))

    async def clear(self) -> None:
        await self._values.remove("version")
        await self.sweep(None, ())

    async def format1_passages(self) -> str | None:
        """Return the one value in which format 1 stored all passages, if it has not been converted yet."""
        return await self._space("knowledge").get("passages")

    async def format1_vectors(self, embedder: str) -> dict[str, bytes]:
        """Return the vectors that format 1 stored, by the digest of their text."""
        stored = await self._space("vectors", embedder).all()
        return {key: b64decode(value) for key, value in stored.items() if key != "version"}

    async def remove_format1(self, embedder: str | None) -> None:
        for space in [self._space("knowledge"), *([self._space("vectors", embedder)] if embedder else [])]:
            for some in batches(list(await space.all()), AT_ONCE):
                await asyncio.gather(*map(space.remove, some))

    def _space(self, family: str, *more: str) -> SharedValues[str]:
        return self._open(Space(f"{family}:{dumps([*self._address, *more])}", str))


def as_parts(passages: Sequence[Passage]) -> tuple[dict[str, int], dict[str, str]]:
    """Return the size and the value of each part of a file, by key."""
    sizes, values = {}, {}
    for number, some in enumerate(batches(passages, PART_SIZE)):
        # The number keeps apart two parts that are equal, as those of one long line can be.
        value = dumps([number, [[p.file, p.line, p.heading, p.text, p.page] for p in some]])
        sizes[key := digest(value)] = len(some)
        values[key] = value
    return sizes, values


def passages_in(part: str) -> list[Passage]:
    return [Passage(*row) for row in json.loads(part)[1]]


def passage_in(part: str, number: int) -> Passage:
    return Passage(*json.loads(part)[1][number])


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]


def batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
