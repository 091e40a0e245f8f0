"""The versions of a run's files, for a style that reads or changes them: see `RunContext.with_files`."""

from sennit.journal.tree_changes import (
    MAX_DEPTH,
    MOUNT,
    changes,
    entries_along,
    entry_at,
    parts_of,
    patched,
    visible_to,
    walk,
    with_entry,
)
from sennit.journal.trees import EMPTY, FILE_MODE, Entry, Trees

__all__ = [
    "EMPTY",
    "FILE_MODE",
    "MAX_DEPTH",
    "MOUNT",
    "Entry",
    "Trees",
    "changes",
    "entries_along",
    "entry_at",
    "parts_of",
    "patched",
    "visible_to",
    "walk",
    "with_entry",
]
