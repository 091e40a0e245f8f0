"""Lists a folder on a disk, within limits, without reading a file or following a link.

Every name is opened relative to its folder's descriptor. A path could be turned into a link to somewhere else
by a running command, and could be longer than the system allows.
"""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path

from sennit.workspace.sizes import Tally

_USUAL_MODES = {stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755}


# These are plain tuples for speed, as each command makes two for every file.
Signature = tuple[int, int, int, int, int, int]
"""A signature is what `stat` says of a file. A write changes it, as no program can set `ctime`."""

Listing = dict[str, tuple[Signature, "Listing | None"]]
"""This has the signature of each name in a folder on a disk, and for a folder also what is inside."""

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


def list_folder(folder: int, tally: Tally, prefix: str = "") -> Listing:
    """List a folder in which nothing runs, and give each name the mode that is stored, so it can be read."""
    listing: Listing = {}
    with os.scandir(folder) as found:
        for item in found:
            name, status, inside = item.name, item.stat(follow_symlinks=False), None
            tally.add(prefix, name, status)
            mode = status.st_mode
            if mode not in _USUAL_MODES and mode & 0o7777 != stored_mode(mode) and not stat.S_ISLNK(mode):
                os.chmod(name, stored_mode(mode), dir_fd=folder)
            if stat.S_ISDIR(mode):
                with open_folder(name, folder) as inner:
                    inside = list_folder(inner, tally, f"{prefix}{name}/")
            listing[name] = signature_of(status), inside
    return listing


def stored_mode(mode: int) -> int:
    """Return the mode that a workspace keeps. The owner can always read a file, and use a folder."""
    return mode & 0o777 | (0o700 if stat.S_ISDIR(mode) else 0o400)
