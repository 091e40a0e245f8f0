"""Turns a folder on a disk into a version, and reads only the files that have changed."""

import os
import stat
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from sennit.extend.trees import EMPTY, Entry, Trees
from sennit.workspace.listing import Listing, Signatures, open_folder, stored_mode


class KnownFolder(NamedTuple):
    """Each of these leaves on the disk holds its entry for as long as it has its signature."""

    leaves: Signatures
    entries: Mapping[str, Entry]


UNKNOWN = KnownFolder({}, {})

Known = dict[str, KnownFolder]
"""The key is a folder's path with a slash at its end, or "" for the top."""


def drop_attributes(descriptor: int) -> None:
    """Remove the extended attributes that a command has set. No version has them, so no later command may."""
    if sys.platform == "linux":
        with suppress(OSError):  # Some file systems have none.
            for name in os.listxattr(descriptor):
                if name.startswith(("user.", "system.posix_acl")):
                    os.removexattr(descriptor, name)


class Scan:
    """A scan stores what a listing names, except for sockets, FIFOs and devices."""

    def __init__(self, trees: Trees, known: Known) -> None:
        self._trees, self._known = trees, known
        self.found: Known = {}

    def version(self, folder: int, listing: Listing, before: str) -> str:
        """Return the version of a folder. `before` is a stored version that has every known entry."""
        return self._trees.add_folder(self._entries(folder, listing, before, "")).sha256

    def _entries(self, folder: int, listing: Listing, before: str, prefix: str) -> dict[str, Entry]:
        known, leaves = self._known.get(prefix, UNKNOWN), listing.leaves
        if leaves != known.leaves:
            leaves = {name: its for name, its in leaves.items() if its == known.leaves.get(name)}
        entries, old = {name: known.entries[name] for name in leaves}, self._trees.folder(before)
        for name in listing.leaves.keys() - leaves.keys():
            mode, links, *_ = signature = listing.leaves[name]
            if entry := self._leaf(folder, name, mode):
                entries[name] = entry
                # A version has no hard links. Such a file stays unknown, so the next restore writes it anew.
                if links == 1:
                    leaves[name] = signature
        for name, (mode, inside) in listing.folders.items():
            entries[name] = self._folder(folder, name, prefix + name, mode, inside, old.get(name))
        self.found[prefix] = KnownFolder(leaves, entries)
        return entries

    def _folder(
        self, outer: int, name: str, path: str, mode: int, inside: Listing, was: Entry | None
    ) -> Entry:
        was = was if was and was.kind == "folder" else None
        with open_folder(name, outer) as folder:
            entries = self._entries(folder, inside, was.sha256 if was else EMPTY, f"{path}/")
        if was and entries == self._trees.folder(was.sha256):
            return was._replace(mode=mode)
        return self._trees.add_folder(entries, mode)

    def _leaf(self, folder: int, name: str, mode: int) -> Entry | None:
        if stat.S_ISLNK(mode):
            return self._trees.add_bytes(os.fsencode(os.readlink(name, dir_fd=folder)), 0o777, "link")
        if stat.S_ISREG(mode):
            with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb") as file:
                drop_attributes(file.fileno())
                return self._trees.add_file(file, stored_mode(mode))
        return None
