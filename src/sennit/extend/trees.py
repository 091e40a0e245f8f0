"""Gives the versions of a run's files to a style that reads or changes them: see `RunContext.with_files`."""

from sennit.core.file_versions import FilesAtHand, FileSource
from sennit.core.step_inputs import attach_command
from sennit.journal.kinds import FILES
from sennit.journal.tree_changes import (
    CACHES,
    MAX_DEPTH,
    MOUNT,
    RESULTS,
    Change,
    changes,
    entries_along,
    entry_at,
    parts_of,
    patched,
    visible_to,
    walk,
    with_entry,
    without_entry,
)
from sennit.journal.tree_diff import file_changes, patch_of
from sennit.journal.trees import EMPTY, FILE_MODE, Entry, Trees

__all__ = [
    "CACHES",
    "EMPTY",
    "FILES",
    "FILE_MODE",
    "MAX_DEPTH",
    "MOUNT",
    "RESULTS",
    "Change",
    "Entry",
    "FileSource",
    "FilesAtHand",
    "Trees",
    "attach_command",
    "changes",
    "entries_along",
    "entry_at",
    "file_changes",
    "parts_of",
    "patch_of",
    "patched",
    "visible_to",
    "walk",
    "with_entry",
    "without_entry",
]
