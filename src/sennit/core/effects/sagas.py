"""A `saga` undoes its block's effects, newest first, if the block fails or the run is cancelled.

What is to be undone is read from the journal, so that it holds after a crash, and for a run that is
cancelled while it waits. The undoing of an effect is recorded inside that effect's own call.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, Protocol
from weakref import WeakKeyDictionary

from sennit.core.effects.doubts import finding_in, write_finding
from sennit.core.execution import Execution
from sennit.core.scope import Scope, current, current_scope, private_to
from sennit.errors import Diverged, LimitReached
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry, CallTree
from sennit.journal.details import labels_of_call
from sennit.journal.paths import UNDO, CallPath
from sennit.journal.records import Record
from sennit.journal.stored import packed

FREE = "free"
"""The freeing of an effect's claim is recorded under this key, inside the effect's own call."""


@dataclass
class Saga:
    """This is one `saga` block that the code is in."""

    entry: CallEntry
    effects: list[Scope] = field(default_factory=list)
    is_over: bool = False

    def undone_already(self) -> Diverged:
        return Diverged(
            f"The saga at {self.entry.path} failed and was undone, but the code now goes on as if "
            "its effects still held. Cancel this run, and start a new one."
        )


class Undoable(Protocol):
    """This is an effect that has an `undo`, as `undo.Undo` presents it."""

    def likeness_to(self, intent: Record) -> int: ...

    async def find_out(self, intent: Record) -> str | None: ...

    async def take_back(self, intent: Record, result: str | None) -> None: ...


open_sagas: ContextVar[tuple[Saga, ...]] = ContextVar("sennit_sagas", default=())
_undoable: "defaultdict[str, WeakKeyDictionary[Undoable, int]]" = defaultdict(WeakKeyDictionary)
"""These effects have an `undo`. They are by name, each with when it was last defined or called."""
_moments = count()


def note_undoable(name: str, effect: Undoable) -> None:
    _undoable[name][effect] = next(_moments)


def _undoable_for(intent: Record) -> Undoable | None:
    """Find the effect that wrote an intent. Several may have its name, as in two modules."""
    known = list(_undoable[intent.name].items())
    return max(known, key=lambda pair: (pair[0].likeness_to(intent), pair[1]))[0] if known else None


def join_sagas(effect: Scope) -> None:
    """Make a new effect a part of the blocks that it is in."""
    for block in open_sagas.get():
        if block.is_over:  # a branch that the failure has left behind
            raise asyncio.CancelledError
        block.effects.append(effect)


def is_spawned_in_saga(execution: Execution) -> bool:
    """Tell whether a run is a child inside another run's saga, which cannot undo what it does."""
    row = execution.durable.row if execution.durable else None
    return bool(row and row.parent and row.first.details()["family"]["is_in_saga"])


def is_left_by_a_failed_saga(context: Context) -> bool:
    """Tell whether this context is that of a failed saga's branch, which is to make no more effects."""
    return any(block.is_over for block in context.get(open_sagas, ()))


async def stop_if_undone(effect: Scope) -> None:
    for block in open_sagas.get():
        if block.entry.notes:
            await effect.execution.replay.dead_end(effect, block.undone_already())


@asynccontextmanager
async def saga() -> AsyncIterator[None]:
    """Undo the effects of this block, newest first, if it fails or the run is cancelled.

    Waiting and LimitReached undo nothing. A saga that has been undone stays failed, whoever retries it.
    """
    scope = current_scope("`saga`")
    execution, this = scope.execution, _begin(scope)
    token = open_sagas.set((*open_sagas.get(), this))
    # Every call around it waits for it, even if one in between has been cancelled and is gone.
    ended, around = execution.activity.loop.create_future(), (scope, *scope.ancestors())
    for outer in around:
        outer.open_sagas = outer.open_sagas or set()
        outer.open_sagas.add(ended)
    try:
        try:
            yield
        finally:
            open_sagas.reset(token)
    except (Exception, asyncio.CancelledError) as error:
        if not (execution.activity.unwinding or scope.sealed or isinstance(error, LimitReached)):
            await _roll_back_to_the_end(this, scope)
        raise
    else:
        await _end(this, scope)
    finally:
        for outer in around:
            (outer.open_sagas or set()).discard(ended)
        ended.set_result(None)


@asynccontextmanager
async def undone_on_cancel() -> AsyncIterator[None]:
    """Begin a saga that only a cancel of the run undoes. After a failure, a retry or resume goes on."""
    scope = current_scope("A saga")
    token = open_sagas.set((*open_sagas.get(), this := _begin(scope)))
    try:
        yield
    finally:
        open_sagas.reset(token)
    await _end(this, scope)


def _begin(scope: Scope) -> Saga:
    entry = scope.entry.child(f"saga#{scope.count('saga')}")
    if entry.missing:
        scope.execution.replay.reach(entry)
    return Saga(entry)


async def _end(this: Saga, scope: Scope) -> None:
    if this.entry.notes:
        await scope.halt(this.undone_already())
    if this.entry.outcome is None and not scope.activity.unwinding and scope.activity.interrupted != "cancel":
        scope.execution.journal.write(this.entry, kinds.SAGA, "saga")


async def _roll_back_to_the_end(failed: Saga, scope: Scope) -> None:
    """Undo a saga, and make a timeout or a lost race wait, so that it is not left half undone."""
    failed.is_over, execution, cancellation = True, scope.execution, None
    execution.activity.add_branch(
        undoing := execution.activity.loop.create_task(_roll_back(failed, scope)), ours=True
    )
    while not undoing.done():
        try:
            await asyncio.wait([undoing])
        except asyncio.CancelledError as error:
            cancellation = error
    undoing.result()
    if cancellation:
        raise cancellation


async def _roll_back(failed: Saga, scope: Scope) -> None:
    await scope.drain(failed.effects)
    members = [
        each
        for each in _members(scope.entry, scope.execution.journal.calls)
        if failed.entry.path in each.sagas
    ]

    def begin_undoing() -> None:
        if not failed.entry.notes:
            scope.execution.journal.write(failed.entry, kinds.UNDOING, "saga")
        scope.settled = failed.entry.notes[0].seq

    # If nothing has happened, nothing is undone, and a retry may go through the block again.
    if any(member.result for member in members):
        begin_undoing()
    await undo(members, begin_undoing)


class Member(NamedTuple):
    """A member is an effect that was begun in a saga and can be undone."""

    entry: CallEntry
    intent: Record
    sagas: list[str]

    @property
    def result(self) -> str | None:
        """Return its result as `Effect._pack` gives it, if it is known to have happened."""
        outcome = self.entry.outcome
        if outcome and outcome.kind != kinds.ERROR:
            return packed(outcome.value, outcome.details())
        return (finding_in(self.entry, self.intent) or {}).get("result")

    @property
    def order(self) -> int:
        outcome = self.entry.outcome
        return outcome.seq if outcome and outcome.kind != kinds.ERROR else self.intent.seq

    @property
    def is_accounted_for(self) -> bool:
        """Tell whether it is undone or known not to have happened. A claim must have been freed too."""
        if self.result is None:
            return finding_in(self.entry, self.intent) is not None
        has_claim = self.intent.details().get("claims") or "shared" in self.intent.details()
        last = (self.entry.children or {}).get(FREE if has_claim else UNDO)
        return bool(last and last.outcome and last.outcome.kind != kinds.ERROR)


def left_open(calls: CallTree) -> list[Member]:
    """Return the effects that a cancel must undo, or find out about."""
    return [
        member
        for member in _members(calls.root, calls)
        if not member.is_accounted_for and any(calls.find(path).outcome is None for path in member.sagas)
    ]


async def undo(members: list[Member], before_each: Callable[[], None] = lambda: None) -> None:
    """Undo effects, newest first. Where one is in doubt, a person is first asked whether it happened."""
    parent = current_scope("Undoing")
    for member in sorted(members, key=lambda member: member.order, reverse=True):
        entry, intent, _ = member
        if (effect := _undoable_for(intent)) is None:
            missing = f"The effect {intent.name!r} is to be undone, but the code has none of that name"
            await parent.halt(Diverged(f"{missing} with an `undo=`. Put it back, then resume."))
        inside = Scope(parent.execution, parent, entry, kinds.RUNNABLE, intent.name)
        inside.interruption = None  # that was of the call itself, and this is new work
        token, before = current.set(inside), _last_seq(entry)
        try:
            with private_to(labels_of_call(intent.details())):
                if member.result is None and finding_in(entry, intent) is None:
                    write_finding(parent.execution, entry, intent, await effect.find_out(intent))
                if member.result is not None:
                    before_each()
                await effect.take_back(intent, member.result)
            await _take_turn(inside, before)
        finally:
            current.reset(token)
            inside.close()


async def _take_turn(undone: Scope, before: int) -> None:
    """Go on in the journal's order, so that a branch that lost a race while undoing loses it again."""
    if (last := _last_seq(undone.entry)) > before:
        await undone.execution.replay.new_turn(undone)
    else:
        await undone.execution.replay.recorded_turn(undone, last)


def _last_seq(effect: CallEntry) -> int:
    return max(record.seq for record in effect.records())


def is_undoing(effect: CallEntry) -> bool:
    return UNDO in CallPath.parse(effect.path).keys


def _members(scope: CallEntry, calls: CallTree) -> list[Member]:
    """Return the effects inside a call that are part of a saga, and have happened or may have.

    Calls with one key are one effect. Those that a fork has inherited are its source's to undo.
    """
    since = forked.seq if (forked := calls.root.last_note(kinds.FORKED)) else 0
    intents = ((entry, entry.last_note(kinds.INTENT)) for entry in scope.beneath(finished=True))
    found = [
        Member(entry, intent, intent.details()["sagas"])
        for entry, intent in intents
        if intent and intent.seq > since and "sagas" in intent.details()
    ]
    latest: dict[object, Member] = {}
    for member in sorted(found, key=lambda member: member.intent.seq):
        key, entry = member.intent.details()["key"], member.entry
        # A last call that declined leaves the doubt of any before it.
        if (
            member.result
            or entry.doubt()
            or key in latest
            or entry.count(kinds.INTENT) > entry.count(kinds.DECLINED)
        ):
            latest[key] = member
    return list(latest.values())
