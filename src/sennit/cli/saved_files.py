"""Writes a workspace's files into a folder of the user's. A model may have chosen every name and link.

All is checked before anything is written. No link is followed: one in the folder is in the way like any file,
and the workspace's own are made last, and only if they stay inside.
"""

import os
import stat
from collections.abc import Iterator, Mapping
from hashlib import file_digest
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from sennit.errors import UsageError
from sennit.journal.tree_changes import CACHES
from sennit.journal.trees import Entry, Trees


class Saved(NamedTuple):
    """This is the outcome of `save_files`."""

    written: list[str]
    left_out: dict[str, str]
    """This has the reason for each path that was left out."""


class _Write(NamedTuple):
    path: str
    entry: Entry
    replaces: bool


def save_files(trees: Trees, entries: Mapping[str, Entry], folder: Path, *, overwrite: bool) -> Saved:
    """Write the entries, which list a folder before what is in it. A file that is there and equal is left."""
    left_out: dict[str, str] = {}
    try:
        writes = list(_plan(trees, entries, folder, left_out))
        if not overwrite and (taken := [write.path for write in writes if write.replaces]):
            more = f" and {len(taken) - 1:,} more" if len(taken) > 1 else ""
            raise UsageError(
                f"{folder} has its own {taken[0]!r}{more}, so nothing was written. Give another folder, or "
                "--force to replace what differs."
            )
        folder.mkdir(parents=True, exist_ok=True)
        for write in sorted(writes, key=lambda write: write.entry.kind == "link"):
            _write(trees, write, folder / write.path)
        for write in reversed(writes):  # only now, since a folder may be read-only
            if write.entry.kind == "folder":
                (folder / write.path).chmod(write.entry.mode & 0o777)
    except OSError as error:
        where = error.filename or folder
        raise UsageError(f"Cannot write {where}: {error.strerror}. Check its folder and disk.") from None
    return Saved([write.path for write in writes if write.entry.kind != "folder"], left_out)


def _plan(
    trees: Trees, entries: Mapping[str, Entry], folder: Path, left_out: dict[str, str]
) -> Iterator[_Write]:
    skipped: set[str] = set()
    for path, entry in entries.items():
        target = folder / path
        if path.rpartition("/")[0] in skipped:
            skipped.add(path)
        elif reason := _reason_to_leave_out(trees, path, entry, target):
            skipped.add(path)
            left_out[path] = reason
        elif not os.path.lexists(target):
            _check_writable(target.parent)
            yield _Write(path, entry, replaces=False)
        elif stat.S_ISDIR(target.lstat().st_mode) != (entry.kind == "folder"):
            found = "link" if target.is_symlink() else "folder" if target.is_dir() else "file"
            raise UsageError(
                f"{target} is a {found}, where the workspace has a {entry.kind}, so nothing was written. "
                "Move it away, or give another folder."
            )
        elif entry.kind != "folder" and not _is_equal(trees, entry, target):
            _check_writable(target.parent)
            yield _Write(path, entry, replaces=True)


def _reason_to_leave_out(trees: Trees, path: str, entry: Entry, target: Path) -> str | None:
    if Path(path).parts != tuple(path.split("/")) or Path(path).drive:
        return "this system cannot have such a name"
    if target.name.lower() == ".git" and os.path.lexists(target):
        return "the folder has its own"  # whose history would be lost, and whose hooks git runs
    if target.name in CACHES:
        return "it is a cache"  # which no diff shows, so nobody has reviewed it
    if entry.kind == "link" and not _stays_inside(path, os.fsdecode(trees.read(entry))):
        return "it is a link that may lead out of the folder"
    return None


def _stays_inside(path: str, target: str) -> bool:
    """Allow `..` only at the start of a target. After a name, which may be a link too, it can go anywhere."""
    parts = Path(target).parts
    ups = len(list(takewhile("..".__eq__, parts)))
    return not Path(target).anchor and ".." not in parts[ups:] and ups <= path.count("/")


def _check_writable(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise UsageError(f"{folder} is no folder that you can write, so nothing was written. Give another.")


def _is_equal(trees: Trees, entry: Entry, target: Path) -> bool:
    status = target.lstat()
    if entry.kind == "link":
        return stat.S_ISLNK(status.st_mode) and os.fsencode(os.readlink(target)) == trees.read(entry)
    if (status.st_mode, status.st_size) != (stat.S_IFREG | entry.mode & 0o777, entry.size):
        return False
    with target.open("rb") as file:
        return file_digest(file, "sha256").hexdigest() == entry.sha256


def _write(trees: Trees, write: _Write, target: Path) -> None:
    """Make something new, and only then put it in the old one's place, so that no link is written through."""
    entry = write.entry
    new = target.with_name(f".{uuid4().hex}.part") if write.replaces else target
    if entry.kind == "folder":
        new.mkdir(0o700)
    elif entry.kind == "link":
        new.symlink_to(os.fsdecode(trees.read(entry)))
    else:
        with open(new, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            try:
                file.writelines(trees.chunks(entry))
            except BaseException:
                new.unlink()
                raise
        new.chmod(entry.mode & 0o777)
    if write.replaces:
        new.replace(target)
