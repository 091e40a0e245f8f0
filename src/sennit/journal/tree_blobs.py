"""Gathers the blobs that versions of a workspace are made of, for whoever keeps, copies or checks them."""

from collections.abc import Iterable

from sennit.journal.trees import EMPTY, Trees


class TreeBlobs:
    """These are the hashes of all that is under some versions. Its methods block.

    Folders are kept apart from files, since a file may have the same bytes as a folder not yet read.
    """

    def __init__(self, trees: Trees) -> None:
        self._trees = trees
        self.folders: set[str] = set()
        self.files: set[str] = set()

    def add(self, versions: Iterable[str]) -> None:
        for version in versions:
            if version != EMPTY and version not in self.folders:
                entries = self._trees.folder(version).values()
                self.files.update(entry.sha256 for entry in entries if entry.kind != "folder" and entry.size)
                self.add(entry.sha256 for entry in entries if entry.kind == "folder")
                self.folders.add(version)
