"""Moves the bytes of Files into a store before the values that name them, and reads them back.

Encoding a value tells the current storage of each File in it. Whoever is about to write that value first
awaits `save`, which holds the blobs and writes those that are missing. Decoding gives Files whose bytes are
read on demand, and only if one of the storage's holders holds them.
"""

import asyncio
import hashlib
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from sennit.errors import InvalidValue, NotFound, StoreError
from sennit.journal.blobs import HOLD_SECONDS, Blob, Holder, chunk_count, save_blobs
from sennit.journal.files import SHA256, Content, LocalContent, current_storage
from sennit.journal.store import RunRow, Store

_MAX_INLINE_BYTES = 12_000_000
"""This is the largest file that format 1 could hold."""


class StoredContent:
    """Stored content is a blob, together with the storage whose holders give the right to read it."""

    def __init__(self, storage: "Files", sha256: str, size: int) -> None:
        self.storage, self.sha256, self.size = storage, sha256, size

    def chunks(self) -> Iterator[bytes]:
        return self.storage.read(self.sha256, self.size)


class Files:
    """This keeps the files of one run or request: those that it has yet to store, and those that it may read.

    With no store, the contents stay in this process.
    """

    def __init__(
        self, store: Store | None, holders: Sequence[Holder], now: Callable[[], float] = time.time
    ) -> None:
        self.holders = list(holders)
        """Their blobs may be read. The first is the run or the caller itself."""
        self.unsaved: dict[str, Content] = {}
        """These contents have been encoded and not yet stored. The keys are their hashes."""
        self.known: set[str] = set()
        """These are the hashes of all the files that have been encoded or decoded."""
        self._saved: set[str] = set()
        self.on_outage: Callable[[StoreError], None] | None = None
        """It is told, on any thread, when the store fails under code that is reading a file."""
        self.inline_except: Collection[str] | None = None
        """A run from format 1 holds only these blobs. Its other files stay inline, as they were shown
        in its open approvals and its prompts."""
        self._store, self._now = store, now

    def in_use(self) -> "_InUse":
        """Make this the storage of the Files that are encoded or decoded inside a `with` block."""
        return _InUse(self)

    def add(self, content: Content) -> bool:
        self.known.add(sha256 := content.sha256)
        if isinstance(content, LocalContent):
            may_be_inline = self.inline_except is not None and content.size <= _MAX_INLINE_BYTES
            if may_be_inline and sha256 not in (self.inline_except or ()):
                return False
            if sha256 not in self._saved:
                self.unsaved[sha256] = content
        elif sha256 not in self._saved:
            self.unsaved.setdefault(sha256, content)
        return True

    def find(self, sha256: str, size: int) -> Content:
        self.known.add(sha256)
        if self._store is None and sha256 in self.unsaved:
            return self.unsaved[sha256]
        return StoredContent(self, sha256, size)

    def read(self, sha256: str, size: int) -> Iterator[bytes]:
        """Yield the chunks of a blob that is ours to read. It blocks."""
        unsaved = self.unsaved.get(sha256)
        if unsaved and not (isinstance(unsaved, StoredContent) and unsaved.storage is self):
            yield from unsaved.chunks()
            return
        if self._store is None:
            raise _not_found(sha256)
        digest, unread = hashlib.sha256(), size
        try:
            if not self._readable([sha256]):
                raise _not_found(sha256)
            for number in range(count := chunk_count(size)):
                [chunk] = self._store.blobs.read(self.holders[0].tenant, [(sha256, number)])
                if chunk is None:
                    raise _not_found(sha256)
                digest.update(chunk)
                unread -= len(chunk)
                # Before the last chunk, so that no reader takes damaged bytes for a whole file.
                if number == count - 1 and (unread or digest.hexdigest() != sha256):
                    raise NotFound(
                        f"The stored bytes of the file {sha256[:12]} do not match its hash and size. "
                        "If its reference is unchanged, restore the store from a backup."
                    )
                yield chunk
        except StoreError as error:
            if self.on_outage:
                self.on_outage(error)
            raise

    async def save(self, holder: Holder) -> None:
        """Store for `holder` all the files that have been encoded. Raise NotFound if one cannot be read."""
        if lost := await self.save_readable(holder):
            raise _not_found(min(lost))

    async def save_readable(self, holder: Holder) -> set[str]:
        """Store what can be read, and return the hashes of the rest, whose references stay mere names."""
        if not (contents := dict(self.unsaved)):
            return set()
        assert self._store is not None
        lost = await asyncio.to_thread(_unreadable, contents.values())
        blobs = {h: Blob(content.size, content.chunks) for h, content in contents.items() if h not in lost}
        try:
            await save_blobs(self._store.blobs, holder, blobs, self._now())
        except NotFound:  # a source has been removed just now, which must not cost us the other files
            for sha256, blob in blobs.items():
                try:
                    await save_blobs(self._store.blobs, holder, {sha256: blob}, self._now())
                except NotFound:
                    lost.add(sha256)
        self._saved |= contents.keys() - lost
        for sha256, content in contents.items():
            if self.unsaved.get(sha256) is content or sha256 in self._saved:
                self.unsaved.pop(sha256, None)
        return lost

    async def share(self, holder: Holder, texts: Iterable[str]) -> None:
        """Let a holder that may outlive ours hold those of our files that `texts` mention.

        This only errs towards keeping a file, so it can go by the hashes alone, whatever the texts' format.
        """
        mentioned = {sha256 for text in texts for sha256 in SHA256.findall(text)} & self.known
        if mentioned and (hashes := await asyncio.to_thread(self._readable, mentioned)):
            assert self._store is not None
            await self._store.blobs.hold(holder, hashes, self._now() + HOLD_SECONDS)

    async def save_for_shared(self, space: str, key: str, text: str) -> None:
        """Store the files in the text of a shared value, which is about to be written."""
        if self._store is not None and self.known:
            await self.save_readable(self.holders[0])
            await self.share(Holder(self.holders[0].tenant, "shared", key, space), [text])

    def allow_shared(self, space: str, key: str) -> None:
        """Allow the files of a shared value to be read, since that value has just been read."""
        if (
            self.holders
            and (holder := Holder(self.holders[0].tenant, "shared", key, space)) not in self.holders
        ):
            self.holders.append(holder)

    def _readable(self, hashes: Collection[str]) -> set[str]:
        return self._store.blobs.readable(self.holders, hashes, self._now()) if self._store else set()


class _InUse:
    """This is written by hand because every run passes through it, and `contextmanager` is slower."""

    def __init__(self, files: Files) -> None:
        self._files = files

    def __enter__(self) -> Files:
        self._token = current_storage.set(self._files)
        return self._files

    def __exit__(self, *_: object) -> None:
        current_storage.reset(self._token)


class InlineFiles(Files):
    """This storage keeps files inside the JSON, for a message, whose reader gets only plain data."""

    def add(self, content: Content) -> bool:
        if content.size > _MAX_INLINE_BYTES:
            raise InvalidValue(
                f"A message cannot hold a file of {content.size:,} bytes, since the limit is "
                f"{_MAX_INLINE_BYTES:,}. Pass the file as a run's input, or as the answer to a question."
            )
        return False


def _unreadable(contents: Iterable[Content]) -> set[str]:
    """Return the hashes of the contents that are only names. The store may have the blob for someone else."""
    lost: set[str] = set()
    by_storage: dict[Files, set[str]] = {}
    for content in contents:
        if isinstance(content, StoredContent):
            by_storage.setdefault(content.storage, set()).add(content.sha256)
        elif not isinstance(content, LocalContent):
            lost.add(content.sha256)
    for storage, hashes in by_storage.items():
        unsaved = {h for h in hashes if isinstance(storage.unsaved.get(h), LocalContent)}
        lost |= hashes - unsaved - storage._readable(hashes)
    return lost


def run_holder(run: RunRow) -> Holder:
    """Return the holder that stands for a run."""
    return Holder(run.tenant, "run", run.id)


def holders_of(run: RunRow) -> list[Holder]:
    """Return the holders whose files a run may read: itself, and its thread."""
    thread = [] if run.thread is None else [Holder(run.tenant, "thread", run.thread)]
    return [run_holder(run), *thread]


def _not_found(sha256: str) -> NotFound:
    # One error for another's file and for none, so that hashes cannot be probed.
    return NotFound(
        f"The file {sha256[:12]} is not here to read: it was never given to this run or uploaded by this "
        "caller, or it has since expired or been removed. Give or upload the file again."
    )
