"""Keeps the vectors of a folder's passages, in the store and in this process."""

from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from sennit.agents.retrieval.stored import StoredCopy, batches, digest, passages_in
from sennit.agents.retrieval.vectors import embed
from sennit.models import Embedder

PARTS_AT_ONCE = 16


class _Block(NamedTuple):
    """A block holds the vectors of one part, end to end, and the digests of their texts."""

    digests: str
    vectors: bytes

    @classmethod
    def decode(cls, value: str) -> "_Block":
        digests, _, vectors = value.partition("\n")
        return cls(digests, b64decode(vectors))

    def encode(self) -> str:
        return f"{self.digests}\n{b64encode(self.vectors).decode()}"


class PassageVectors:
    """These are one embedder's vectors. They are kept by text, so an edit embeds only what it changed."""

    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._blocks: dict[str, _Block] = {}

    async def sync(self, copy: StoredCopy, parts: Collection[str]) -> list[bytes]:
        """Return each part's vectors, and store those that are not stored yet."""
        stored = {part for key in await copy.keys() if key == self._key(part := key.partition("/")[0])}
        await self._load(copy, [part for part in parts if part in stored])
        for some in batches(
            [part for part in parts if part in self._blocks and part not in stored], PARTS_AT_ONCE
        ):
            await self._save(copy, some)
        if missing := [part for part in parts if part not in self._blocks]:
            await self._load(copy, stored.difference(parts))
            known = await copy.format1_vectors(self._embedder.name) | self._by_text()
            for some in batches(missing, PARTS_AT_ONCE):
                await self._embed(copy, some, known)
                await self._save(copy, some)
        self._blocks = {part: self._blocks[part] for part in parts}
        return [block.vectors for block in self._blocks.values()]

    def forget(self) -> None:
        self._blocks = {}

    def _key(self, part: str) -> str:
        return f"{part}/{self._embedder.name}"

    async def _load(self, copy: StoredCopy, parts: Iterable[str]) -> None:
        for some in batches([part for part in parts if part not in self._blocks], PARTS_AT_ONCE):
            values = zip(some, await copy.get(list(map(self._key, some))), strict=True)
            self._blocks |= {part: _Block.decode(value) for part, value in values if value}

    async def _save(self, copy: StoredCopy, parts: Sequence[str]) -> None:
        await copy.write({self._key(part): self._blocks[part].encode() for part in parts})

    async def _embed(self, copy: StoredCopy, parts: Sequence[str], known: dict[str, bytes]) -> None:
        """Make these parts' blocks, and add the vectors that are new to those that are `known`."""
        texts = [
            [f"{passage.heading}\n{passage.text}".strip() for passage in passages_in(value)]
            for value in await copy.read(parts)
        ]
        new = {key: text for its in texts for text in its if (key := digest(text)) not in known}
        known |= zip(new, await embed(self._embedder, list(new.values())), strict=True)
        for part, its in zip(parts, texts, strict=True):
            keys = list(map(digest, its))
            self._blocks[part] = _Block(" ".join(keys), b"".join(known[key] for key in keys))

    def _by_text(self) -> dict[str, bytes]:
        known: dict[str, bytes] = {}
        for block in self._blocks.values():
            size = len(block.vectors) // len(keys := block.digests.split())
            known |= {key: block.vectors[n * size : (n + 1) * size] for n, key in enumerate(keys)}
        return known
