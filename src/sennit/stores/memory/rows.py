"""Defines what the memory store keeps of a run and a thread, and applies a `Filter` to that."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import dropwhile, islice
from typing import TypeVar

from sennit.journal.owners import is_or_acts_for
from sennit.journal.records import Record
from sennit.journal.run_ids import public_id
from sennit.journal.store import (
    Filter,
    LogEntry,
    QuestionRow,
    RunRow,
    Signal,
    Status,
)

Row = TypeVar("Row", "StoredRun", QuestionRow)


@dataclass(slots=True, eq=False)
class StoredRun:
    """A stored run is the row that was submitted, with all that has changed since."""

    submitted: RunRow
    records: list[Record]
    thread: "StoredThread"
    id_is_chosen: bool
    replied: bool = False
    is_continued: bool = False
    batches: dict[int, int] = field(default_factory=dict)
    """This gives the id of each epoch's latest batch."""
    status: Status = "queued"
    epoch: int = 0
    wake_at: float | None = None
    usage: str = "{}"
    cost: float = 0
    tokens: int = 0
    ended_at: float | None = None
    error_type: str | None = None
    inbox: list[Signal] = field(default_factory=list)
    questions: dict[str, None] = field(default_factory=dict)
    """These are the ids of its open questions."""
    words: str | None = None
    """They are worked out at the first search, which most stores in memory never see."""

    @property
    def id(self) -> str:
        return self.submitted.id

    def has_words(self, words: list[str]) -> bool:
        if self.words is None:
            self.words = self.submitted.words()
        return all(word in self.words for word in words)


@dataclass(slots=True)
class StoredThread:
    """A stored thread holds its runs and its logs. A run that has no thread gets one of its own."""

    owner: str | None = None
    active_at: float = 0
    title: str | None = None
    is_hidden: bool = False
    callers: set[str] = field(default_factory=set)
    """These callers have had a run here."""
    runs: list[StoredRun] = field(default_factory=list)
    pending: list[StoredRun] = field(default_factory=list)
    """These runs are running or queued, in the order of their turns."""
    kept: dict[str, list[tuple[str, LogEntry]]] = field(default_factory=dict)
    """Each entry comes with the key of the run that wrote it."""


def rows_after(rows: Iterable[Row], where: Filter) -> Iterable[Row]:
    """Skip the rows up to the end of the previous page."""
    if where.after is None:
        return rows
    return islice(dropwhile(lambda row: row.id != where.after, rows), 1, None)


def matches(run: StoredRun, where: Filter) -> bool:
    """Tell whether a run passes a filter, apart from its words, its page and hidden threads."""
    row = run.submitted
    if where.since is not None and row.started_at < where.since:
        return False
    if (
        where.active_since
        and run.ended_at is not None
        and max(row.started_at, run.ended_at) < where.active_since
    ):
        return False
    if where.forks and row.forked_from is None:
        return False
    thread, owner = (row.source_thread_key, row.source_owner) if where.forks else (row.thread, row.owner)
    if where.owner is not None and not is_or_acts_for(where.owner, owner):
        return False
    pairs = (
        (where.tenant, row.tenant),
        (where.thread, thread),
        (where.status, run.status),
        (where.name, row.name),
        (where.public_id, public_id(row.id)),
        (where.error_type, run.error_type),
        (where.parent, row.parent),
        (where.forked_from, row.forked_from),
        (where.root_thread, row.root_thread),
        (where.continues, row.continues),
        (where.is_continued, run.is_continued),
        (where.is_child, row.parent is not None),
    )
    return all(wanted in (None, actual) for wanted, actual in pairs)
