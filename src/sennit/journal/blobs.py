"""Defines the interface to a store's blobs, which keep large or repeated bytes out of the journal.

A blob belongs to one tenant, and is named by the SHA-256 of its bytes, so the tenant stores it once. It is
cut into chunks, so that no transaction is long and no reader needs all of it in memory.

A blob lives for as long as something holds it. Whoever stores one first takes a hold, then writes the chunks,
and only then writes the value that names the blob. The collector removes only what nobody holds, so it cannot
race with a writer. Holds also decide who may read a blob: knowing its hash is never enough.
"""

import asyncio
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

CHUNK_BYTES = 512 * 1024
"""Every chunk of a blob but its last has this size. It is part of the stored format."""
HOLD_SECONDS = 24 * 3600
"""A hold lasts this long if its holder does not exist, as for an upload or a run that was never submitted."""


class Holder(NamedTuple):
    """A holder is what keeps a blob alive: a run, a thread, a shared value, or a caller's uploads."""

    tenant: str
    kind: Literal["run", "thread", "shared", "upload"]
    name: str
    """This is the run's key, the thread's name, the shared value's key, or the caller's id."""
    space: str = ""
    """Only a shared value has a space."""


class Chunk(NamedTuple):
    """A chunk is one piece of a blob. The pieces are numbered from 0."""

    sha256: str
    number: int
    data: bytes


class BlobStore(Protocol):
    """A blob store is the part of a store that keeps blobs. `StoreContract` checks each of these promises.

    Removing a run, a thread or a shared value drops its holds in the same transaction.
    """

    async def hold(self, holder: Holder, hashes: Collection[str], until: float) -> dict[str, int]:
        """Keep these blobs for the holder, and return how many chunks each has so far.

        Neither the blobs nor the holder need exist yet. Once `until` has come, `collect` drops the hold
        unless the holder exists. An upload's holder never does.
        """

    async def write(self, tenant: str, chunks: Sequence[Chunk]) -> None:
        """Store chunks in one transaction. One that is there already, or that nobody holds, is ignored."""

    def read(self, tenant: str, chunks: Sequence[tuple[str, int]]) -> list[bytes | None]:
        """Return chunks by their hash and number, with None for each that is missing. It checks no hold.

        It blocks, and may be called from any thread, even after the store has been closed.
        """

    def readable(self, holders: Sequence[Holder], hashes: Collection[str], now: float) -> set[str]:
        """Return those of the blobs that one of the holders holds. It blocks, as `read` does.

        A thread may also read what its runs hold. An upload whose `until` has come cannot be read.
        """

    async def held(self, holder: Holder) -> set[str]:
        """Return the hashes of all the blobs that the holder holds."""

    async def drop_uploads(self, tenant: str, owner: str, hashes: Collection[str] | None = None) -> None:
        """Drop some or all of the upload holds of an owner, and of the people behind the owner's key."""

    async def collect(self, now: float) -> None:
        """Drop the holds that have run out and remove the blobs that nobody holds, in short transactions."""


@dataclass(frozen=True)
class Blob:
    """This blob is on its way to a store. `chunks` yields it in pieces of `CHUNK_BYTES`, and may block."""

    size: int
    chunks: Callable[[], Iterator[bytes]]


def chunk_count(size: int) -> int:
    """Return how many chunks a blob of this size has."""
    return -(-size // CHUNK_BYTES)


async def save_blobs(store: BlobStore, holder: Holder, blobs: Mapping[str, Blob], now: float) -> None:
    """Hold blobs, given by their hashes, and write those that are not whole. Small ones share a write."""
    counts = await store.hold(holder, blobs.keys(), now + HOLD_SECONDS)
    missing = (
        Chunk(sha256, number, data)
        for sha256, blob in blobs.items()
        if counts[sha256] < chunk_count(blob.size)
        for number, data in enumerate(blob.chunks())
    )
    while group := await asyncio.to_thread(_next_group, missing):
        await store.write(holder.tenant, group)


def _next_group(chunks: Iterator[Chunk]) -> list[Chunk]:
    group, size = [], 0
    for chunk in chunks:
        group.append(chunk)
        size += len(chunk.data)
        if size >= 2 * CHUNK_BYTES or len(group) >= 500:
            break
    return group


async def copy_holds(store: BlobStore, source: Holder, target: Holder, now: float) -> None:
    """Make `target` hold all that `source` holds."""
    if hashes := await store.held(source):
        await store.hold(target, hashes, now + HOLD_SECONDS)
