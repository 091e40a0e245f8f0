"""Keeps the blobs of a MemoryStore. `journal/blobs.py` states the rules."""

from collections.abc import Callable, Collection, Iterable, Sequence

from sennit.journal.blobs import Chunk, Holder
from sennit.journal.owners import is_or_acts_for


class MemoryBlobs:
    """The store says through `exists` whether a holder is there, and through `runs_on` what a thread has."""

    def __init__(
        self, exists: Callable[[Holder], bool], runs_on: Callable[[Holder], Iterable[Holder]]
    ) -> None:
        self._exists, self._runs_on = exists, runs_on
        self._chunks: dict[tuple[str, str], dict[int, bytes]] = {}
        """The keys are tenants and hashes. A blob has an entry from its first hold until it is collected."""
        self._holds: dict[Holder, dict[str, float]] = {}
        """This has the `until` of each hold, by holder."""

    async def hold(self, holder: Holder, hashes: Collection[str], until: float) -> dict[str, int]:
        self._holds.setdefault(holder, {}).update(dict.fromkeys(hashes, until))
        return {sha256: len(self._chunks.setdefault((holder.tenant, sha256), {})) for sha256 in hashes}

    async def write(self, tenant: str, chunks: Sequence[Chunk]) -> None:
        for chunk in chunks:
            self._chunks.get((tenant, chunk.sha256), {}).setdefault(chunk.number, chunk.data)

    def read(self, tenant: str, chunks: Sequence[tuple[str, int]]) -> list[bytes | None]:
        return [self._chunks.get((tenant, sha256), {}).get(number) for sha256, number in chunks]

    def readable(self, holders: Sequence[Holder], hashes: Collection[str], now: float) -> set[str]:
        runs = [run for holder in holders if holder.kind == "thread" for run in self._runs_on(holder)]
        return {
            sha256
            for holder in (*holders, *runs)
            for sha256 in hashes
            if (until := self._holds.get(holder, {}).get(sha256)) is not None
            and (holder.kind != "upload" or until > now)
        }

    async def held(self, holder: Holder) -> set[str]:
        return set(self._holds.get(holder, ()))

    async def drop_uploads(self, tenant: str, owner: str, hashes: Collection[str] | None = None) -> None:
        for holder, holds in self._holds.items():
            if holder[:2] == (tenant, "upload") and is_or_acts_for(owner, holder.name):
                for sha256 in list(holds) if hashes is None else hashes:
                    holds.pop(sha256, None)

    async def collect(self, now: float) -> None:
        for holder, holds in list(self._holds.items()):
            if not self._exists(holder):
                self._holds[holder] = {sha256: until for sha256, until in holds.items() if until > now}
        self._holds = {holder: holds for holder, holds in self._holds.items() if holds}
        held = {(holder.tenant, sha256) for holder, holds in self._holds.items() for sha256 in holds}
        self._chunks = {blob: chunks for blob, chunks in self._chunks.items() if blob in held}

    def drop(self, holder: Holder) -> None:
        """Drop the holds of a run or a thread that the store has just removed."""
        self._holds.pop(holder, None)

    def drop_shared(self, space: str, key: str) -> None:
        """Drop the holds of a shared value that the store has just removed."""
        for holder in [holder for holder in self._holds if holder[1:] == ("shared", key, space)]:
            del self._holds[holder]
