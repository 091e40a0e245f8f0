"""Defines the lists in which runs leave data on their thread for later runs.

Both kinds only grow, and are written in the run's own commits, so they never disagree with its journal.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self, TypeVar

from pydantic_core import from_json

from sennit.core.branches import branches_of
from sennit.core.calls import call_at
from sennit.core.execution import Durable, Execution
from sennit.core.forks import READ_LOG
from sennit.core.scope import current_scope
from sennit.core.snapshots import Snapshot, read_snapshot, save_snapshot
from sennit.errors import UsageError
from sennit.journal import kinds
from sennit.journal.branches import LogView
from sennit.journal.codec import ANY, Encoded, Marked
from sennit.journal.files import REFERENCE_KEY
from sennit.journal.private import Mark
from sennit.journal.records import dumps
from sennit.journal.store import LogEntry, RunRow, joined
from sennit.journal.warm import WarmKey, Witness

T = TypeVar("T")

_BYTES_PER_ENTRY = 500
"""The objects that are made of an entry take about this much memory beside its text."""


@dataclass(frozen=True)
class LogEntries:
    """These are the entries of a ThreadLog that one run gets to see, oldest first."""

    skipped: int
    """This many earlier entries were left out."""
    _stored: list[LogEntry]

    def __len__(self) -> int:
        return len(self._stored)

    def as_json(self) -> str:
        """Return the entries as one JSON array, which decodes many times faster than each by itself."""
        return joined(self._stored)

    def marks(self) -> list[list[Mark]]:
        """Return the private paths that each entry was stored with. Equal lists may be one object."""
        return [_parsed_marks(entry.marks) for entry in self._stored]

    def as_data(self) -> list[Marked]:
        return list(map(Marked, from_json(self.as_json()), self.marks()))


@lru_cache(maxsize=256)
def _parsed_marks(text: str) -> list[Mark]:
    return [(path, labels) for path, labels in from_json(text)]


class _Reduced(NamedTuple):
    """This is what `ThreadLog.reduce` has made of the first `length` entries that one branch has."""

    value: Any
    length: int
    branch: int
    size: int
    witness: Witness


class BranchesRead(dict[str, int]):
    """For each topic, this is the branch of the thread on which the run has read its log."""


@dataclass(frozen=True)
class ThreadLog:
    """A thread log is what a thread carries from run to run under one topic, such as a conversation.

    A run sees the entries that were there when it first read them, however often it is resumed. With no
    thread, the log is empty and stays so. A fork or replay reads its source's log, and adds nothing.
    A log has no entries of the runs that `replacing=` has left behind.
    """

    topic: str

    async def read(self, skip: int = 0) -> LogEntries:
        """Return the entries after the first `skip`, or all of them if those are not what it first saw."""
        return await self._read(skip)

    async def _read(self, skip: int, skipped: _Reduced | None = None) -> LogEntries:
        scope = current_scope("A thread's log")
        execution, row = scope.execution, _row_with_thread(scope.execution)
        if row is None or execution.durable is None:
            return LogEntries(0, [])
        # Numbered before any wait, so that parallel reads keep their positions in a resumed run.
        position = READ_LOG if (number := scope.count(READ_LOG)) == 1 else f"{READ_LOG}#{number}"
        store, where = execution.durable.store, (row.tenant, row.thread_key, self.topic)
        branches = await branches_of(execution)
        if skipped and not (
            skipped.branch == branches.current and await execution.stored(skipped.witness.is_in(store))
        ):
            skip = 0
        stored = await execution.stored(store.kept(*where, None, skip, branches.left_behind()))

        async def look() -> Any:
            # An export needs to know which logs the run has read.
            current_scope("A thread's log").attach({"topic": self.topic})
            return LogView(skip + len(stored), branches.current).as_data()

        view = LogView.from_data(await call_at(kinds.VALUE, READ_LOG, position, look, ANY))
        execution.locals.of(BranchesRead)[self.topic] = view.branch
        if view.length < skip or view.branch != branches.current:
            return LogEntries(0, await execution.stored(view.entries(store, *where)))
        return LogEntries(skip, stored[: view.length - skip])

    async def reduce(self, add: Callable[[T | None, LogEntries], T], *, key: Hashable) -> T:
        """Read the log, and return what `add(None, entries)` makes of it.

        A worker keeps the result for a long log in memory. At the thread's next turn, `add` then gets that
        and the later entries. So `add` must depend only on its arguments and on `key`, and neither it nor
        the caller may change a result.
        """
        execution = current_scope("A thread's log").execution
        if (row := _row_with_thread(execution)) is None or execution.fork.is_copy:
            return add(None, await self.read())
        warm, where = execution.worker.warm, WarmKey(row.tenant, row.thread_key, (self.topic, key))
        known: _Reduced | None = warm.take(where)
        entries = await self._read(known.length if known else 0, known)
        known = known if entries.skipped else None
        value, length = add(known.value if known else None, entries), entries.skipped + len(entries)
        # A File can be read only by the run that has decoded it.
        if Snapshot.is_worthwhile(length) and f'"{REFERENCE_KEY}"' not in (text := entries.as_json()):
            size = (known.size if known else 0) + 2 * len(text) + _BYTES_PER_ENTRY * len(entries)
            branch, last = branch_read(execution, self.topic), execution.journal.last
            assert last is not None
            warm.put(where, _Reduced(value, length, branch, size, Witness(row.id, last)), size)
        return value

    def append(self, position: str, value: Encoded) -> None:
        """Add an entry with the run's next commit, once for each position in the current call."""
        scope = current_scope("A thread's log")
        execution, entry = scope.execution, scope.entry.child(f"keep:{position}")
        if entry.missing:
            execution.replay.reach(entry)
        elif entry.outcome and entry.outcome.name != self.topic:
            raise UsageError(
                f"This call has added to the log {entry.outcome.name!r} at the position {position!r}. "
                f"Give the entry for {self.topic!r} a position of its own."
            )
        if entry.outcome is None and _row_with_thread(execution) and not execution.fork.is_copy:
            execution.journal.write(entry, kinds.KEPT, self.topic)
            execution.journal.writer.batch.kept += (LogEntry(self.topic, value.json, dumps(value.marks)),)

    async def snapshot(self) -> Snapshot | None:
        """Return the latest summary of the log's first entries, so that `read` can skip them."""
        execution = current_scope("A thread's log").execution
        if (row := _row_with_thread(execution)) is None or execution.durable is None:
            return None
        branch = (await branches_of(execution)).current
        return await execution.stored(read_snapshot(execution.durable.store, row, self.topic, branch))

    def save_snapshot(self, snapshot: Snapshot) -> None:
        """Replace the summary with the run's next commit."""
        if not (execution := current_scope("A thread's log").execution).fork.is_copy:
            save_snapshot(execution, self.topic, snapshot, branch_read(execution, self.topic))


def branch_read(execution: Execution, topic: str) -> int:
    """Return the branch of the thread on which the run has read a log."""
    return execution.locals.of(BranchesRead).get(topic, 0)


def _row_with_thread(execution: Execution) -> RunRow | None:
    row = execution.original
    return row if row and row.thread is not None else None


class ThreadCache:
    """A thread cache holds work that need not be repeated, such as summaries. A lone run has its own.

    Reads are not recorded, so whatever is made of the entries must be made inside a recorded call.
    """

    def __init__(self, topic: str, entries: list[str], snapshot: Snapshot | None = None) -> None:
        self.topic = topic
        self.entries = entries
        """Each entry is JSON. Those that a subclass has saved a snapshot for are left out."""

    @classmethod
    async def open(cls, topic: str) -> Self:
        """Return the cache of this topic, which is read from the store once in each execution."""
        execution = current_scope("A thread's cache").execution
        if (cache := execution.locals.get(cls, topic)) is not None:
            return cache
        stored, snapshot = [], None
        if execution.durable and ((row := execution.durable.row).thread is not None or row.last.seq > 1):
            store = execution.durable.store
            snapshot = await execution.stored(cls._snapshot(execution.durable, topic))
            skip = snapshot.upto if snapshot else 0
            stored = await execution.stored(store.kept(row.tenant, row.thread_key, topic, None, skip))
        # Another branch may have opened it meanwhile.
        cache = execution.locals.get(cls, topic)
        return cache or execution.locals.add(cls(topic, [entry.value for entry in stored], snapshot), topic)

    @classmethod
    async def _snapshot(cls, durable: Durable, topic: str) -> Snapshot | None:
        return await read_snapshot(durable.store, durable.row, topic)

    def append(self, entry: str, marks: list[Mark]) -> None:
        """Add an entry with the run's next commit."""
        self.entries.append(entry)
        batch = current_scope("A thread's cache").execution.journal.writer.batch
        batch.kept += (LogEntry(self.topic, entry, dumps(marks)),)
