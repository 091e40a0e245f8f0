"""Lists a folder on a disk, within limits, without reading a file or following a link.

Every name is opened relative to its folder's descriptor. A path could be turned into a link to somewhere else
by a running command, and could be longer than the system allows.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from sennit.workspace.sizes import Tally

_USUAL_MODES = {stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755}


# These are plain tuples for speed, as each command makes two for every file.
Signature = tuple[int, int, int, int, int, int]
"""A signature is what `stat` says of a file. A write changes it, as no program can set `ctime`."""

Signatures = dict[str, Signature]
"""These are by name. One comparison of two such tells that none of a folder's files has changed."""


class Listing(NamedTuple):
    """A listing is what a folder on a disk holds: its folders, with their modes, and all else as leaves."""

    leaves: Signatures
    folders: dict[str, tuple[int, "Listing"]]


signature_of: Callable[[os.stat_result], Signature] = attrgetter(
    "st_mode", "st_nlink", "st_size", "st_ino", "st_mtime_ns", "st_ctime_ns"
)


@contextmanager
def open_folder(name: str | Path, outer: int | None = None) -> Iterator[int]:
    """Open a folder, and refuse a link to one."""
    descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=outer)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def signatures_in(folder: int, most: int | None = None) -> tuple[Signatures, Signatures]:
    """Return the signatures of a folder's leaves, and those of its folders."""
    with os.scandir(folder) as found:
        items = list(islice(found, most))
    leaves = {item.name: signature_of(item.stat(follow_symlinks=False)) for item in items}
    return leaves, {item.name: leaves.pop(item.name) for item in items if item.is_dir(follow_symlinks=False)}


def list_folder(folder: int, tally: Tally, prefix: str = "") -> Listing:
    """List a folder in which nothing runs, and give each name the mode that is stored, so it can be read."""
    leaves, folders = signatures_in(folder, tally.room + 1)
    tally.add_all(prefix, {name: its[2] for name, its in leaves.items()} | dict.fromkeys(folders, 0))
    unusual = {name: its[0] for name, its in (leaves | folders).items() if its[0] not in _USUAL_MODES}
    for name, mode in unusual.items():
        if mode & 0o7777 != stored_mode(mode) and not stat.S_ISLNK(mode):
            os.chmod(name, stored_mode(mode), dir_fd=folder)
    listing = Listing(leaves, {})
    for name, (mode, *_) in folders.items():
        with open_folder(name, folder) as inner:
            listing.folders[name] = stored_mode(mode), list_folder(inner, tally, f"{prefix}{name}/")
    return listing


def stored_mode(mode: int) -> int:
    """Return the mode that a workspace keeps. The owner can always read a file, and use a folder."""
    return mode & 0o777 | (0o700 if stat.S_ISDIR(mode) else 0o400)
