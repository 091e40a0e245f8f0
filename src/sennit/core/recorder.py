"""Adds records to a run's journal, and keeps its tree of calls up to date."""

from sennit.core.clock import Clock
from sennit.core.writer import Writer
from sennit.journal.call_tree import CallEntry, CallTree
from sennit.journal.details import Details
from sennit.journal.kinds import RecordKind
from sennit.journal.records import Record, dumps, following


class Recorder:
    """A recorder keeps the journal of a run that is in memory."""

    def __init__(self, clock: Clock, writer: Writer, *, is_stored: bool) -> None:
        self.calls = CallTree()
        self.writer = writer
        self.last: Record | None = None
        self._clock = clock
        self._is_stored = is_stored

    def write(
        self,
        entry: CallEntry,
        kind: RecordKind,
        name: str,
        value: str = "null",
        details: Details | None = None,
        started: float | None = None,
        began: int | None = None,
    ) -> Record:
        """Add a record about a call to the next commit."""
        now = self._clock.now()
        took = int((now - started) * 1e6) if started else 0
        meta = dumps(details) if details else ""
        if self._is_stored:
            record = following(
                self.last, kind.name, name, entry.path, int(now * 1e6), took, began, value, meta
            )
            self.writer.batch.records.append(record)
        else:  # nobody can verify it, so its number will do for a hash
            seq = self.last.seq + 1 if self.last else 1
            row = seq, kind.name, name, entry.path, int(now * 1e6), took, began, value, meta, b"%d" % seq
            record = tuple.__new__(Record, row)
        self.last = record
        self.calls.apply(entry, record)
        return record
