"""Tracks the effects that may or may not have happened, in a run and on its thread.

A doubt begins when an effect raises, times out or is cut off. It belongs to the call and not to the place
in the code, so whichever equal call comes next takes it over, with its idempotency key. Doubts are kept in a
log on the thread, which is written in the run's own commits. An effect that simply succeeds adds nothing.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NamedTuple, Self

from sennit.core.branches import ReplacedRuns, replaced_runs
from sennit.core.caller import END_USER, OPERATOR
from sennit.core.effects.family_doubts import FamilyDoubts
from sennit.core.execution import Execution
from sennit.core.scope import Scope
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry, CallTree
from sennit.journal.details import Details, all_marks
from sennit.journal.paths import is_approval
from sennit.journal.private import Mark, marks_for
from sennit.journal.records import Record, dumps
from sennit.journal.store import LogEntry, RunRow, Store, thread_key_of
from sennit.journal.stored import packed

TOPIC = "doubts"
MIGRATED = "runs with doubts"
"""The migration from format 1 lists under this topic the runs whose journals hold doubts."""
KEY_LIFETIME = 86_400
"""Receivers commonly forget an idempotency key after a day, and would take its repeat for a new call."""


@dataclass(frozen=True)
class Doubt:
    """A doubt is one effect whose outcome is not known, or was not known for a time."""

    key: str
    """This is the idempotency key, which names the doubt even if the effect does not take one."""
    name: str
    digest: str
    requested: str
    """This is the digest of the arguments by their values, before an approver edited them."""
    attempt: str
    """This names the latest call under this key. A verdict of "did not happen" holds for one attempt only."""
    since: float
    """The receiver may first have seen the key at this time."""
    about: tuple[Any, list[Mark]]
    """These are the arguments of the latest call, as they are shown."""
    role: str
    """This role is asked about it."""
    place: str | None = None
    """This is the call's path, if it made effects of its own. Only a repeat there finds their results."""
    state: Literal["open", "happened", "closed"] = "open"
    """It is `closed` if the effect is known not to hold: it did not happen, or a saga undoes it."""
    result: str | None = None
    """An open doubt has one if the effect was made, but its caller was cancelled before it got the result."""
    given_to: Sequence[str] = ()
    """These runs have had the result."""
    subject: str = ""
    """This is a digest of what a `partial` bound the call to, such as a customer."""


class Doubts:
    """This holds the latest state of each doubt of a run and its thread."""

    def __init__(self, log: Iterable[LogEntry] = (), execution: Execution | None = None) -> None:
        """Changes are stored with the next commit of `execution`, if there is one."""
        self._latest: dict[str, Doubt] = {}
        self._attempts: set[str] = set()
        self._execution = execution
        self.calling: defaultdict[tuple[str, str], set[Scope]] = defaultdict(set)
        """These are the run's effects that are open now, by name and digest."""
        self._family: FamilyDoubts | None = None
        self._digests_read: set[str] = set()
        self._changed: set[str] = set()
        """These are the keys of the doubts whose latest state is this execution's."""
        self._elsewhere: set[str] = set()
        """These are the keys of the doubts that other runs of the family are settling."""
        for kept in log:
            self._apply(Doubt(**json.loads(kept.value)))

    @classmethod
    async def of(cls, execution: Execution) -> "Doubts":
        """Return the run's doubts, which are read from the store when they are first needed."""
        if known := execution.locals.get(cls):
            return known
        log, earlier = await _earlier_doubts(execution)
        doubts = cls(log, execution)
        doubts._family = await FamilyDoubts.of(execution)
        if (first := execution.locals.add(doubts)) is not doubts:  # another branch has read them meanwhile
            return first
        for calls in (*earlier, execution.journal.calls):
            doubts.begin_all(calls)
        return doubts

    @classmethod
    async def read(cls, store: Store, row: RunRow, calls: CallTree) -> Self:
        """Return the doubts of a run that no worker is advancing."""
        doubts = cls(await store.kept(row.tenant, row.thread_key, TOPIC))
        doubts.begin_all(calls)
        return doubts

    async def read_those_of_children(self, digests: Collection[str]) -> None:
        """Learn what the children of the thread's other runs have left in doubt, or settled, of such a call.

        Within a family, a new doubt passes only to a child that follows an equal one: see `ChildIndex`.
        """
        if self._family is None:
            return
        for digest in sorted(set(digests) - self._digests_read):
            for family, text in await self._family.read(digest):
                doubt = Doubt(**json.loads(text))
                if doubt.key not in self._changed and (family != self._family.family or self.get(doubt.key)):
                    self._apply(doubt)
            self._digests_read.add(digest)

    async def hold(self, doubt: Doubt) -> bool:
        """Take a doubt for this run. If another of its family has it, `equal_to` no longer gives it."""
        if self._family and not await self._family.hold(doubt.key):
            self._elsewhere.add(doubt.key)
        return doubt.key not in self._elsewhere

    def get(self, key: str) -> Doubt | None:
        return self._latest.get(key)

    def equal_to(
        self, names: Collection[str | None], digest: str, requested: str, subject: str
    ) -> list[Doubt]:
        """Return the doubts about such a call that are open as far as this run knows, oldest first."""
        return [
            doubt
            for doubt in self._latest.values()
            if doubt.name in names and (doubt.state == "open" or self._was_settled_elsewhere(doubt))
            if doubt.digest == digest or doubt.requested == requested
            if doubt.key not in self._elsewhere
            if not subject or doubt.subject in ("", subject)
        ]

    def _was_settled_elsewhere(self, doubt: Doubt) -> bool:
        """Tell whether a follow-up has settled this run's doubt, as while its retry loop was asleep."""
        execution = self._execution
        if execution is None or execution.fork.is_copy or doubt.state != "happened":
            return False
        return doubt.key in execution.journal.calls.unsettled and execution.lease.run_id not in doubt.given_to

    def begin(self, entry: CallEntry) -> None:
        """Note the doubt of a call that has ended, if it has one. A `once` effect's is in its claim."""
        unseen = (
            entry.outcome
            if entry.interruption and entry.outcome and entry.outcome.kind == kinds.EFFECT
            else None
        )
        if (intent := entry.last_note(kinds.INTENT) if unseen else entry.doubt()) is None:
            return
        details, attempt = intent.details(), intent.hash.hex()
        if attempt in self._attempts or details.get("claims"):
            return
        before, digest = self.get(details["key"]), details.get("digest", "")
        since = before.since if before and before.state == "open" else intent.at / 1e6
        place = entry.path if any(inner.commitment() for inner in entry.beneath(finished=True)) else None
        about = intent.name, digest, details.get("requested", digest)
        result = packed(unseen.value, unseen.details()) if unseen else None
        shown = as_approved(entry, json.loads(intent.value), all_marks(details))
        role = role_for(entry, self._execution.original if self._execution else None)
        doubt = Doubt(details["key"], *about, attempt, since, shown, role, place, "open", result)
        self._store(replace(doubt, subject=details.get("subject", "")))

    def begin_all(self, calls: CallTree) -> None:
        """Note every call that was cut off. None of the run's effects may be under way."""
        for entry in calls.unsettled.values():
            self.begin(entry)

    def settle(self, key: str, result: str) -> None:
        """End a doubt because the effect has happened. A call that still waits on it gets the result."""
        if (doubt := self.get(key)) and self._execution:
            given_to = [*doubt.given_to, self._execution.lease.run_id]
            self._store(replace(doubt, state="happened", result=result, given_to=given_to))

    def hand_over_result(self, entry: CallEntry) -> None:
        """End the doubt of a call that was cancelled after its effect, and now gives its result."""
        intent = entry.last_note(kinds.INTENT)
        if intent and (doubt := self.get(intent.details()["key"])) and doubt.state == "open" and doubt.result:
            self.settle(doubt.key, doubt.result)

    def close(self, key: str, *, is_undone: bool = False) -> None:
        """End a doubt because the effect did not happen, or is being undone."""
        if (doubt := self.get(key)) and (doubt.state == "open" or (is_undone and doubt.state == "happened")):
            self._store(replace(doubt, state="closed", result=None))

    def pass_on(self) -> bool:
        """Put all the open doubts in the run's own log, for its successor, and tell whether there are any."""
        still_open = [doubt for doubt in self._latest.values() if doubt.state == "open"]
        for doubt in still_open:
            self._log(doubt)
        return bool(still_open)

    def left_by(self, calls: CallTree) -> list[CallEntry]:
        """Return a run's effects that are still in doubt."""
        return [
            entry
            for key, entry in calls.unsettled.items()
            if (doubt.state == "open" if (doubt := self.get(key)) else entry.doubt())
            if finding_in(entry, entry.last_note(kinds.INTENT)) is None
        ]

    def _store(self, doubt: Doubt) -> None:
        if self._apply(doubt):
            self._changed.add(doubt.key)
            self._log(doubt)
            if self._family:
                self._family.share(doubt.key, {doubt.digest, doubt.requested}, dumps(asdict(doubt)))

    def _log(self, doubt: Doubt) -> None:
        if self._execution:
            # Only an equal call may get the result, so it has a label that nobody holds.
            self._execution.journal.writer.batch.kept += (
                LogEntry(TOPIC, dumps(asdict(doubt)), dumps(marks_for([""]))),
            )

    def _apply(self, doubt: Doubt) -> bool:
        self._attempts.add(doubt.attempt)
        if (
            (before := self.get(doubt.key))
            and before.state == "happened"
            and doubt.state == "open"
            and not doubt.result
        ):
            return False
        self._latest[doubt.key] = doubt
        return True


def role_for(effect: CallEntry, run: RunRow | None) -> str:
    """Return the role that approved the effect, or else that of operators, and never its end user's."""
    for position, child in reversed((effect.children or {}).items()):
        if is_approval(position) and (asked := child.last_note(kinds.ASKED)):
            role, by = json.loads(asked.value)["to"], child.outcome and child.outcome.details().get("by")
            if role not in (None, END_USER) and not (by and run and by == run.owner):
                return str(role)
    return OPERATOR


def as_approved(effect: CallEntry, arguments: Any, marks: list[Mark]) -> tuple[Any, list[Mark]]:
    """Leave out the arguments that the effect's approvals hid, since their role is asked about it too."""
    for position, child in (effect.children or {}).items():
        if is_approval(position) and (asked := child.last_note(kinds.ASKED)):
            question = json.loads(asked.value)
            if "request" in question:
                arguments = {name: value for name, value in arguments.items() if name in question["about"]}
                marks = [(path, labels) for path, labels in marks if not path or path[0] in arguments]
    return arguments, marks


class _Earlier(NamedTuple):
    """Earlier doubts are either in a log, or only in the journals of calls that were cut off."""

    log: list[LogEntry]
    calls: list[CallTree]


async def _earlier_doubts(execution: Execution) -> _Earlier:
    """Read the doubts that a run starts with. Later entries of the log overrule earlier ones."""
    log: list[LogEntry] = []
    calls: list[CallTree] = []
    if execution.durable is None:
        return _Earlier(log, calls)
    store, row, _ = execution.durable
    original = execution.original or row
    if original.root_thread is not None:
        log += await store.kept(original.tenant, original.root_thread, TOPIC)
    if replaced := await replaced_runs(execution):
        left = await _of_replaced_children(store, replaced)
        log += left.log
        calls += left.calls
    if row.parent or row.continues:
        for key in row.first.details().get("doubts_from", ()):
            log += await store.kept(row.tenant, thread_key_of(key, None), TOPIC)
    if row.thread is not None or row.last.seq > 1:
        # A fork or replay starts from the doubts of its source's thread.
        for holder in filter(None, (execution.fork.original, row)):
            log += await store.kept(holder.tenant, holder.thread_key, TOPIC)
        calls += await _migrated_runs(store, original)
    return _Earlier(log, calls)


async def _of_replaced_children(store: Store, replaced: ReplacedRuns) -> _Earlier:
    """Read the doubts of the children that an edit has left behind, which are not in the thread's log."""
    if known := replaced.locals.get(_Earlier):
        return known
    children = [run for run in replaced.runs if run.row.thread is None]
    left = _Earlier([], [calls for _, calls in children if calls.unsettled])
    for row, _ in children if left.calls else ():
        left.log.extend(await store.kept(row.tenant, row.thread_key, TOPIC))
    return replaced.locals.add(left)


async def _migrated_runs(store: Store, row: RunRow) -> list[CallTree]:
    """Read the runs that the migration from format 1, which kept no doubts, has listed as holding some."""
    listed = await store.kept(row.tenant, row.thread, MIGRATED) if row.thread is not None else []
    keys = [json.loads(kept.value) for kept in listed]
    return [CallTree.of(await store.records(key)) for key in keys if key != row.id]


def write_finding(execution: Execution, effect: CallEntry, intent: Record, result: str | None) -> None:
    """Record what a saga has found out about a call in doubt: its result, or None if nothing is to undo."""
    details: Details = {"private": marks_for([""])}
    execution.journal.write(
        effect.child(_finding_at(intent)), kinds.VALUE, "in_doubt", dumps({"result": result}), details
    )


def finding_in(effect: CallEntry, intent: Record | None) -> dict[str, Any] | None:
    found = (effect.children or {}).get(_finding_at(intent)) if intent else None
    return json.loads(found.outcome.value) if found and found.outcome else None


def _finding_at(intent: Record) -> str:
    return f"finding:{intent.seq}"
