"""Turns a run's journal into a tree of calls, which the engine and every reader of a journal build alike."""

import json
from collections.abc import Iterable, Iterator, Sequence

from sennit.journal import kinds
from sennit.journal.codec import Marked
from sennit.journal.kinds import NOTES
from sennit.journal.paths import UNDO, CallPath
from sennit.journal.records import Record


class CallEntry:
    """A call entry holds all that is recorded about one call."""

    __slots__ = ("children", "interruption", "missing", "notes", "outcome", "path")

    def __init__(self, path: str) -> None:
        self.path = path
        self.children: dict[str, CallEntry] | None = None
        self.notes: Sequence[Record] = ()
        """These are the call's records that did not end it. Earlier errors are among them."""
        self.outcome: Record | None = None
        self.interruption: Record | None = None
        """This notes that the code cancelled the call, while a resumed run should do the same."""
        self.missing = False
        """The call is recorded, and the code that is running now has not reached it yet."""

    @property
    def name(self) -> str:
        """Return the call's name. A call that has no record of its own yet is named by its key."""
        record = self.outcome or next(iter(self.notes), None)
        return record.name if record else CallPath.parse(self.path).last.name

    @property
    def kind(self) -> str:
        """Return the call's kind, even if it has failed, or "" if none of its records tells yet."""
        records = (self.outcome,) if self.outcome else reversed(self.notes)
        return next(filter(None, (record.call_kind() for record in records)), "")

    def child(self, key: str) -> "CallEntry":
        """Return the call with this key inside this one, which is added if it is new."""
        if self.children is None:
            self.children = {}
        if (entry := self.children.get(key)) is None:
            entry = self.children[key] = CallEntry(f"{self.path}/{key}")
        return entry

    def find(self, key: str) -> "CallEntry | None":
        """Return the call with this key inside this one, if the run has come to it."""
        return self.children.get(key) if self.children else None

    def last_note(self, *of_kinds: str) -> Record | None:
        return next((note for note in reversed(self.notes) if note.kind in of_kinds), None)

    def count(self, *of_kinds: str) -> int:
        return sum(note.kind in of_kinds for note in self.notes)

    def beneath(self, *, finished: bool) -> Iterator["CallEntry"]:
        """Yield the calls inside this one, and those inside finished calls only if `finished`."""
        for entry in (self.children or {}).values():
            yield entry
            if entry.children and (finished or entry.outcome is None):
                yield from entry.beneath(finished=finished)

    def records(self) -> Iterator[Record]:
        for entry in (self, *self.beneath(finished=True)):
            yield from entry.notes
            if entry.outcome and entry.outcome.kind != kinds.ERROR:
                yield entry.outcome

    def result(self) -> Marked:
        """Return what the call gave, as it was recorded."""
        assert self.outcome is not None
        return Marked(json.loads(self.outcome.value), self.outcome.details().get("private", []))

    @property
    def is_open_question(self) -> bool:
        return self.outcome is None and bool(self.notes) and self.notes[-1].kind == kinds.ASKED

    @property
    def is_undone(self) -> bool:
        """Tell whether this is an effect that a saga has taken back."""
        undo = self.find(UNDO)
        return bool(undo and undo.outcome and undo.outcome.kind != kinds.ERROR)

    def doubt(self) -> Record | None:
        """Return the intent of an effect whose last call has neither declined nor given a result."""
        if self.outcome and self.outcome.kind != kinds.ERROR:
            return None
        last = self.last_note(kinds.INTENT, kinds.DECLINED)
        return last if last and last.kind == kinds.INTENT else None

    def commitment(self) -> Record | None:
        """Return the record of a possible effect, a child, a change of files or an open question here."""
        if (outcome := self.outcome) and (outcome.kind == kinds.SPAWN or _changed_files(outcome)):
            return None if self.last_note(kinds.ABANDONED) else outcome
        if self.is_open_question:
            return self.notes[-1]
        last = self.last_note(kinds.INTENT, kinds.DECLINED, kinds.ABANDONED)
        return last if last and last.kind == kinds.INTENT else None


def _changed_files(outcome: Record) -> bool:
    return outcome.kind == kinds.FILES and len(set(outcome.details().get("files", ()))) > 1


class CallTree:
    """A call tree has the calls of one run, by their paths."""

    def __init__(self) -> None:
        self.root = CallEntry("")
        self.unsettled: dict[str, CallEntry] = {}
        """This has, by idempotency key, the latest call of each effect that was begun and has no result."""
        self._failed: dict[int, CallEntry] = {}

    @classmethod
    def of(cls, records: Iterable[Record]) -> "CallTree":
        tree = cls()
        for record in records:
            tree.apply(tree.find(record.path), record)
        return tree

    def find(self, path: str) -> CallEntry:
        entry = self.root
        for key in CallPath.parse(path).keys:
            entry = entry.child(key)
        return entry

    def apply(self, entry: CallEntry, record: Record) -> None:
        """Let a record take effect, whether it was just made or read from the store."""
        kind = record.kind
        if kind not in NOTES:
            entry.outcome, entry.interruption = record, None
            if kind != kinds.ERROR:
                if entry.notes and (intent := entry.last_note(kinds.INTENT)):
                    self.unsettled.pop(intent.details()["key"], None)
                return
            self._failed[record.seq] = entry
        elif kind == kinds.INTERRUPTED:
            entry.interruption, self._failed[record.seq] = record, entry
        elif kind == kinds.PUT_BACK:
            entry.outcome = None
        elif kind == kinds.INTENT:
            self.unsettled[record.details()["key"]] = entry
        if isinstance(entry.notes, list):
            entry.notes.append(record)
        else:  # most calls have none, and so need no list
            entry.notes = [record]
        if kind in (kinds.RETRY, kinds.RESUMED, kinds.FORKED):
            self._reopen(record)

    def _reopen(self, failure: Record) -> None:
        """Forget the failures that caused this one, so that their calls are made again."""
        for seq in failure.details().get("causes") or ():
            entry = self._failed.pop(seq, None)
            if entry and (error := entry.outcome) and error.seq == seq:
                entry.outcome = None
                self._reopen(error)
            elif entry and (interruption := entry.interruption) and interruption.seq == seq:
                entry.interruption = None
                self._reopen(interruption)
