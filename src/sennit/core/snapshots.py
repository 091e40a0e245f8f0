"""A snapshot stands for the start of a long journal or log, so that reading it takes no longer as it grows.

It is only ever a shortcut: one that is missing, or does not fit today's code, is passed over.
"""

from typing import Any, NamedTuple

from pydantic_core import from_json

from sennit.core.execution import Execution
from sennit.journal.records import dumps
from sennit.journal.store import LogEntry, RunRow, Store

WORTHWHILE = 32
"""A new snapshot is taken when more entries than this had to be read after the last one."""


class NeedsWholeJournal(Exception):
    """A run raises this if it went on from a checkpoint, and finds that it needs what came before."""


class Snapshot(NamedTuple):
    """A snapshot is JSON data that stands for the first entries of a journal or a log."""

    upto: int
    """It stands for this many entries."""
    data: Any

    @staticmethod
    def is_worthwhile(entries: int) -> bool:
        """Tell whether to take a new snapshot, after reading this many entries that the last one lacks."""
        return entries > WORTHWHILE


def topic_for(subject: str) -> str:
    return f"snapshot:{subject}"


async def read_snapshot(store: Store, row: RunRow, subject: str, branch: int = 0) -> Snapshot | None:
    """Return the subject's snapshot, unless it was taken on another branch of the thread."""
    if not (kept := await store.kept(row.tenant, row.thread_key, topic_for(subject))):
        return None
    # A snapshot from format 1 names no branch.
    upto, data, *taken_on = from_json(kept[-1].value)
    return Snapshot(upto, data) if (taken_on or [0]) == [branch] else None


def save_snapshot(execution: Execution, subject: str, snapshot: Snapshot | None, branch: int = 0) -> None:
    """Replace the subject's snapshot at the run's next commit. It is erased with the run or its thread."""
    batch = execution.journal.writer.batch
    batch.cleared += (topic := topic_for(subject),)
    if snapshot:
        batch.kept += (LogEntry(topic, dumps([*snapshot, branch]), "[]"),)
