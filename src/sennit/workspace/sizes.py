"""Limits the size of a workspace, whether it is stored or on a disk."""

import os
import stat
from dataclasses import dataclass

from sennit.errors import WorkspaceError
from sennit.extend.trees import MAX_DEPTH, Trees


@dataclass(frozen=True)
class MaxSize:
    """This is the most that a workspace may hold. Each file, folder and link is one entry."""

    bytes: int
    entries: int

    def excess(self, size: int, entries: int) -> str | None:
        """Name the limit that these totals pass, if they pass one."""
        if size > self.bytes:
            return f"more than {amount(self.bytes)}"
        return f"more than {self.entries:,} files and folders" if entries > self.entries else None


class TooLarge(Exception):
    """A folder holds more than a workspace may. The text says how, and follows the word "holds"."""


class Tally:
    """A tally counts what a folder on a disk holds, and raises `TooLarge` as soon as that is too much."""

    def __init__(self, max_size: MaxSize) -> None:
        self._max_size, self._size, self._entries = max_size, 0, 0

    @property
    def room(self) -> int:
        """Return how many more names are allowed."""
        return self._max_size.entries - self._entries

    def add(self, prefix: str, name: str, status: os.stat_result) -> None:
        """Count one name. A sparse file counts in full, as it would be stored in full."""
        self.add_all(prefix, {name: 0 if stat.S_ISDIR(status.st_mode) else status.st_size})

    def add_all(self, prefix: str, sizes: dict[str, int]) -> None:
        """Count some names of one folder, with their sizes."""
        if sizes and prefix.count("/") >= MAX_DEPTH:
            raise TooLarge(f"folders more than {MAX_DEPTH} deep, under {prefix[:60]!r}")
        self._entries += len(sizes)
        self._size += sum(sizes.values())
        if excess := self._max_size.excess(self._size, self._entries):
            largest = max(sizes, key=sizes.__getitem__)
            raise TooLarge(f"{excess} (the count passed that at {prefix + largest!r:.200})")


def check_size(trees: Trees, version: str, max_size: MaxSize) -> None:
    """Refuse a version that holds too much."""
    top = trees.top(version)
    if excess := max_size.excess(top.size, top.total - 1):
        raise WorkspaceError(
            f"The workspace would hold {excess}, which is its limit. Delete files that are not needed, or "
            "write less."
        )


def amount(size: int) -> str:
    """Write a number of bytes for a message."""
    return f"{size // 1_000_000:,} MB" if size % 1_000_000 == 0 and size else f"{size:,} bytes"
