"""Stores a workspace as a Merkle tree of blobs, whose root's hash is the workspace's version.

A folder is a blob of JSON that lists its entries by name, so a change stores only the folders above it.
Whoever has a version from a run's journal may read all that is under it. Nothing here checks a hold, so a
version must never be taken from a user or a model.
"""

import json
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from hashlib import sha256
from tempfile import TemporaryFile
from threading import Lock
from typing import BinaryIO, Literal, NamedTuple

from sennit.errors import NotFound
from sennit.journal.blobs import CHUNK_BYTES, Blob, chunk_count

FILE_MODE, FOLDER_MODE = 0o644, 0o755
_UNSAVED_BYTES = 16_000_000
_CACHED_ENTRIES = 200_000


class Entry(NamedTuple):
    """An entry is one file, folder or symbolic link in a folder. A link's blob is its target."""

    kind: Literal["file", "folder", "link"]
    mode: int
    sha256: str
    size: int
    """For a folder, this is the bytes of all that is under it."""
    total: int = 1
    """This counts the entry and all those under it."""
    labels: tuple[str, ...] = ()
    """A reader needs all of these, even to learn its name."""
    labels_inside: tuple[str, ...] = ()
    """These are the labels of all the entries under a folder."""


Folder = Mapping[str, Entry]

EMPTY = sha256(b"{}").hexdigest()
"""This is the version of a workspace with nothing in it. It needs no blob."""


class Trees:
    """This reads and writes the blobs of a tenant's workspaces. Its methods block, so use a thread."""

    def __init__(
        self,
        read: Callable[[list[tuple[str, int]]], list[bytes | None]],
        save: Callable[[Mapping[str, Blob]], None] | None = None,
    ) -> None:
        """`read` gives chunks as `BlobStore.read` does. With no `save`, new blobs stay in this object."""
        self._read, self._save = read, save
        self._unsaved: dict[str, bytes] = {}
        self._unsaved_bytes = 0

    def folder(self, version: str) -> Folder:
        """Return the entries of a version, or of the folder with this hash, in the order of their names."""
        if version == EMPTY:
            return {}
        if (entries := _folders.get(version)) is None:
            rows = json.loads(b"".join(self._chunks(version, None)))
            entries = {name: Entry(*row[:5], *map(tuple, row[5:])) for name, row in rows.items()}
            _folders.add(version, entries)
        return entries

    def chunks(self, entry: Entry) -> Iterator[bytes]:
        """Yield the bytes of a file, or the target of a link."""
        return self._chunks(entry.sha256, chunk_count(entry.size))

    def read(self, entry: Entry) -> bytes:
        return b"".join(self.chunks(entry))

    def read_small(self, entries: list[Entry]) -> list[bytes]:
        """Read many files of up to one chunk each with one request."""
        wanted = [(entry.sha256, 0) for entry in entries if entry.size and entry.sha256 not in self._unsaved]
        stored = {name: data for (name, _), data in zip(wanted, self._read(wanted), strict=True) if data}
        return [stored.get(entry.sha256) or self.read(entry) for entry in entries]

    def add_bytes(self, data: bytes, mode: int = FILE_MODE, kind: Literal["file", "link"] = "file") -> Entry:
        """Store a file's bytes, or a link's target, and return an entry for it."""
        return Entry(kind, mode, self._add(data), len(data))

    def add_file(self, file: BinaryIO, mode: int = FILE_MODE) -> Entry:
        """Store what is left to read of an open file. A large one is never all in memory."""
        start = file.read(_UNSAVED_BYTES)
        if len(start) < _UNSAVED_BYTES or self._save is None:
            return self.add_bytes(start + file.read(), mode)
        # The hash must be known before the first chunk is written, and the file may change in between.
        with TemporaryFile() as copy:
            digest = sha256()
            for data in _chain(start, file):
                digest.update(data)
                copy.write(data)
            size = copy.tell()
            copy.seek(0)
            self._save({digest.hexdigest(): Blob(size, lambda: iter(partial(copy.read, CHUNK_BYTES), b""))})
        return Entry("file", mode, digest.hexdigest(), size)

    def add_folder(self, entries: Folder, mode: int = FOLDER_MODE, labels: tuple[str, ...] = ()) -> Entry:
        """Store a folder, and return an entry for it. The top folder's `sha256` is the version."""
        entries = dict(sorted(entries.items()))
        rows = {
            name: entry if entry.labels or entry.labels_inside else entry[:5]
            for name, entry in entries.items()
        }
        version = self._add(json.dumps(rows, separators=(",", ":")).encode()) if entries else EMPTY
        _folders.add(version, entries)
        return _entry_of(version, entries, mode, labels)

    def top(self, version: str) -> Entry:
        """Return an entry for a version's top folder, with the totals of the whole workspace."""
        return _entry_of(version, self.folder(version), FOLDER_MODE, ())

    def save(self) -> None:
        """Store the blobs that have been added. This must come before the record that names their version."""
        if self._save and self._unsaved:
            self._save({name: Blob(len(data), partial(_cut, data)) for name, data in self._unsaved.items()})
            self._unsaved, self._unsaved_bytes = {}, 0

    def _add(self, data: bytes) -> str:
        name = sha256(data).hexdigest()
        if data:
            self._unsaved[name] = data
            self._unsaved_bytes += len(data)
        if self._unsaved_bytes > _UNSAVED_BYTES:
            self.save()
        return name

    def _chunks(self, name: str, count: int | None) -> Iterator[bytes]:
        """Yield a blob's chunks. With no `count`, the blob ends where its hash says so."""
        if name in self._unsaved:
            yield self._unsaved[name]
            return
        digest, number = sha256(), 0
        while digest.hexdigest() != name:
            [chunk] = [None] if number == count else self._read([(name, number)])
            if chunk is None:
                raise NotFound(
                    f"The workspace's blob {name[:12]} is missing or damaged. If its run was not pruned or "
                    "erased, restore the store from a backup."
                )
            digest.update(chunk)
            number += 1
            yield chunk


def _entry_of(version: str, entries: Folder, mode: int, labels: tuple[str, ...]) -> Entry:
    inside = {label for entry in entries.values() for label in (*entry.labels, *entry.labels_inside)}
    size = sum(entry.size for entry in entries.values())
    total = sum(entry.total for entry in entries.values())
    return Entry("folder", mode, version, size, total + 1, labels, tuple(sorted(inside)))


def _cut(data: bytes) -> Iterator[bytes]:
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))


def _chain(start: bytes, file: BinaryIO) -> Iterator[bytes]:
    yield start
    yield from iter(partial(file.read, CHUNK_BYTES), b"")


class _FolderCache:
    """This keeps the folders that were used last. A hash gives the same entries in any store and tenant."""

    def __init__(self) -> None:
        self._folders: OrderedDict[str, Folder] = OrderedDict()
        self._entries, self._lock = 0, Lock()

    def get(self, version: str) -> Folder | None:
        with self._lock:
            if version in self._folders:
                self._folders.move_to_end(version)
            return self._folders.get(version)

    def add(self, version: str, entries: Folder) -> None:
        with self._lock:
            self._entries += len(entries) - len(self._folders.get(version, ()))
            self._folders[version] = entries
            while self._entries > _CACHED_ENTRIES:
                self._entries -= len(self._folders.popitem(last=False)[1])


_folders = _FolderCache()
