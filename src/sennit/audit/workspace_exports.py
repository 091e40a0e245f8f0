"""Works out what an export holds of its run's workspace."""

from sennit.audit.reading import Journal
from sennit.journal.file_history import moves_in, trees_of, versions_in
from sennit.journal.store import Store
from sennit.journal.tree_blobs import TreeBlobs
from sennit.journal.tree_changes import path_as_text, visible_to, walk
from sennit.journal.trees import Entry
from sennit.runtime.views import Clearance


class ExportedWorkspace:
    """This is the workspace of a run and its sources, for one reader. Its methods block."""

    def __init__(self, store: Store, journals: list[Journal], clearance: Clearance) -> None:
        row, self._records = journals[0]
        self._trees, self._clearance = trees_of(store, row.tenant), clearance
        self._versions = versions_in(record for _, records in journals for record in records)

    def hides_something(self) -> bool:
        """Tell whether any version has a file that is closed to the reader, even one from an earlier run."""
        if self._clearance is None:
            return False
        labels = {label for version in self._versions for label in self._trees.top(version).labels_inside}
        return not labels.issubset(self._clearance)

    def blobs(self) -> tuple[list[str], list[str]]:
        """Return the hashes of the folders, and of the files, in every version."""
        found = TreeBlobs(self._trees)
        found.add(self._versions)
        return sorted(found.folders), sorted(found.files)

    def visible_files(self) -> dict[str, Entry]:
        """Return the files of the last version that the reader may see. A folder's blob would name all."""
        if not (moves := moves_in(self._records)):
            return {}
        entries = walk(self._trees, visible_to(self._trees, moves[-1].after, self._clearance))
        return {path_as_text(path): entry for path, entry in entries if entry.kind == "file"}
