"""Lists a folder on a disk, within limits, without reading a file or following a link.

Every name is opened relative to its folder's descriptor. A path could be turned into a link to somewhere else
by a running command, and could be longer than the system allows.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from sennit.workspace.sizes import MaxSize, Tally


class Signature(NamedTuple):
    """A signature is what `stat` says of a file. A write changes it, as no program can set `ctime`."""

    mode: int
    size: int
    links: int
    inode: int
    mtime: int
    ctime: int


class Listed(NamedTuple):
    """This is one name in a folder on a disk. Only a folder has `inside`."""

    signature: Signature
    inside: "Listing | None"


Listing = dict[str, Listed]


def signature_of(status: os.stat_result) -> Signature:
    return Signature(
        status.st_mode, status.st_size, status.st_nlink, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
    )


@contextmanager
def open_folder(name: str | Path, outer: int | None = None) -> Iterator[int]:
    """Open a folder, and refuse a link to one."""
    descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=outer)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Lister:
    """A lister lists one folder once, and stops as soon as it has met too much."""

    def __init__(self, max_size: MaxSize) -> None:
        self._tally = Tally(max_size)

    def list(self, folder: int, prefix: str = "") -> Listing:
        listing: Listing = {}
        with os.scandir(folder) as found:
            for item in found:
                if listed := self.visit(folder, item, prefix):
                    listing[item.name] = listed
        return listing

    def visit(self, folder: int, item: os.DirEntry[str], prefix: str) -> Listed | None:
        """Count and describe one name. A subclass may return None to leave it out."""
        status = item.stat(follow_symlinks=False)
        self._tally.add(prefix, item.name, status)
        if not stat.S_ISDIR(status.st_mode):
            return Listed(signature_of(status), None)
        with open_folder(item.name, folder) as inner:
            return Listed(signature_of(status), self.list(inner, f"{prefix}{item.name}/"))
