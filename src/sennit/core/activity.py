"""Tracks the open calls of a run, and whether any of them can still move.

A run leaves memory when every branch of its code is blocked. To know that, each call counts itself in as it
opens, blocks and closes. Only this module changes the counts, and `idle` draws the conclusions.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import Context
from functools import cached_property, partial
from typing import Any, Literal, NoReturn, Self

from sennit.core.awaiting import Unawaited
from sennit.core.clock import Clock, TimeLimit
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry
from sennit.journal.details import Details
from sennit.journal.kinds import RecordKind
from sennit.journal.private import combined
from sennit.journal.records import Record

Interruption = Literal["cancel", "close", "lost"]
"""A person has cancelled the run, its worker is closing, or nothing more can be stored."""


class Activity:
    """This knows what one execution's code is doing, and whether it has been told to stop."""

    def __init__(self, clock: Clock) -> None:
        self.loop = asyncio.get_running_loop()
        self.clock = clock
        self.root: Attempt | None = None
        self.busy = 0
        """This many open calls are working: they have no open child, and are not blocked."""
        self.moves = 0
        """It rises whenever something happens, so an unchanged count means that nothing has."""
        self.timers: dict[Attempt, float] = {}
        """These blocked calls wait for a time."""
        self.branches: set[asyncio.Task[Any]] = set()
        self.user_branches = 0
        """The user's code made this many of them. Sennit's own are merged by position, in any order."""
        self.has_had_user_branches = False
        self._poked: asyncio.Future[None] | None = None

        self.stopping = False
        """Calls in flight may finish, and no new one starts."""
        self.begins_effects = True
        self.handing_over: set[Attempt] = set()
        """These calls wait for the run to be released, and are made when it is taken again."""
        self.unwinding = False
        """The code is being cancelled, and nothing that it does is recorded."""
        self.halted: Exception | None = None
        self.interrupted: Interruption | None = None

    def begin_work(self) -> None:
        """Count the run as busy until `end_work`, for work that belongs to no call."""
        self.busy += 1

    def end_work(self) -> None:
        self.busy -= 1
        self.poke()

    def note_move(self) -> None:
        self.moves += 1

    async def until_poked(self) -> None:
        self._poked = self.loop.create_future()
        await self._poked

    def poke(self) -> None:
        """Have the idle detector look again."""
        if self._poked:
            wake(self._poked)

    def add_branch(self, task: "asyncio.Task[Any] | None", *, ours: bool = False) -> None:
        """Count a task as part of the run, so that it is cancelled when the run leaves memory."""
        if task is not None and task not in self.branches:
            self.has_had_user_branches |= not ours
            self.user_branches += not ours
            self.branches.add(task)
            task.add_done_callback(partial(self._end_branch, ours))

    def _end_branch(self, ours: bool, task: "asyncio.Task[Any]") -> None:
        self.user_branches -= not ours
        self.branches.discard(task)
        self.moves += 1
        self.poke()

    def stop(self, error: Exception | None = None) -> None:
        """Let the calls in flight finish, and then end the execution, as a failure if there is an error."""
        if not self.stopping:
            self.stopping, self.halted = True, error
        self.poke()

    def fail(self, error: Exception) -> None:
        """Stop with an error, even if the run's own code has returned already."""
        self.stop()
        self.halted = self.halted or error

    def stop_effects(self) -> None:
        """Begin no more effects. A run that needs one is released once its other calls have ended."""
        self.begins_effects = False

    def interrupt(self, reason: Interruption) -> None:
        """End the execution now, without waiting for the calls in flight."""
        self.interrupted = self.interrupted or reason
        self.poke()


class Attempt:
    """This is one attempt at one call, from when it opens until it closes. Attempts form a tree."""

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_on_close",
        "activity",
        "before_result",
        "began",
        "children",
        "depth",
        "details",
        "digest",
        "entry",
        "has_returned",
        "interruption",
        "is_open",
        "kind",
        "loose_failures",
        "name",
        "open_sagas",
        "parent",
        "sealed",
        "started",
        "task",
        "unawaited",
    )

    # Most attempts never change these, and so need no copies of their own.
    turn: object = None
    """If the call has a rate, this is its `Turn`."""
    awaits_turn = False
    before_going_on: Callable[[], Awaitable[None]] | None = None
    """A blocked call awaits this when it is woken, to take back the places that were given up for it."""
    blocked = False
    final = False
    """The failure that is about to be raised must not be retried."""
    failed_as_probe = False
    time_limit: TimeLimit | None = None
    settled = 0
    """Failures up to this record stand for good, because a saga has been undone for them."""
    late_failures: "list[asyncio.Task[Any]] | None" = None
    """Once the call's code has returned, this collects the tasks whose effects fail after that."""
    _counts: dict[str, int] | None = None

    def __init__(
        self,
        activity: Activity,
        parent: Self | None,
        entry: CallEntry,
        kind: RecordKind,
        name: str,
        began: int | None,
    ) -> None:
        self.activity = activity
        self.parent = parent
        self.entry = entry
        self.kind = kind
        self.name = name
        self.began = began
        """As in `Record.began`, it is None if the call is found by position."""
        self.started = activity.clock.now()
        self.task = asyncio.current_task(activity.loop)
        self.children: set[Self] = set()
        self.interruption: Record | None = entry.interruption or (parent.interruption if parent else None)
        """It is set if this call, or one around it, was cancelled by the code before the run resumed."""
        self.is_open = True
        self.has_returned = False
        self.sealed = False
        """The attempt is over, so a branch that it left behind may start nothing more."""
        self.digest = ""
        """This identifies the call's input, so that a replay can tell whether it has changed."""
        self.details: Details | None = None
        """This is what `attach` has collected for the call's outcome."""
        self.before_result: Callable[[], None] | None = None
        """It is called just before the result is written, for what must go into the same commit."""
        self.loose_failures: dict[int, bool] | None = None
        """No later call depends on these `error` records of its calls. Each says whether it was raised."""
        self.unawaited: Unawaited | None = None
        self.open_sagas: set[asyncio.Future[None]] | None = None
        """Each open `saga` block inside this call has a future here, which is done when the block ends."""
        self._on_close: tuple[Callable[[], None], ...] = ()
        self.depth: int = parent.depth + 1 if parent else 0
        activity.moves += 1
        if parent is None or parent.children or not parent.is_open:
            activity.busy += 1
        if parent is not None:
            parent.children.add(self)
            if parent.loose_failures:
                parent.loose_failures = {
                    seq: False for seq, raised in parent.loose_failures.items() if not raised
                }
            if self.task is not parent.task and self.task not in activity.branches:
                activity.add_branch(self.task)

    def close(self) -> None:
        activity, parent = self.activity, self.parent
        self.is_open = False
        if not self.children:
            activity.busy -= 1
        if parent is not None:
            parent.children.remove(self)  # type: ignore[arg-type]
            if parent.is_open and not parent.children:
                activity.busy += 1
        if self._on_close:
            callbacks, self._on_close = self._on_close, ()
            for callback in callbacks:
                callback()
        if not activity.busy:
            activity.poke()

    @cached_property
    def effect(self) -> "EffectState":
        """Return the further state that an attempt at an effect has."""
        return EffectState(self.activity.loop)

    def on_close(self, callback: Callable[[], None]) -> None:
        self._on_close += (callback,)

    def closing(self) -> "asyncio.Future[None]":
        """Return a future that is done once this attempt has ended."""
        closed = self.activity.loop.create_future()
        self.on_close(partial(wake, closed))
        return closed

    def ancestors(self) -> Iterator[Self]:
        """Yield the calls around this one, from the inside out."""
        outer = self.parent
        while outer:
            yield outer
            outer = outer.parent

    def descendants(self) -> list[Self]:
        """Return the open calls inside this one, at any depth."""
        inside = list(self.children)
        for inner in inside:
            inside += inner.children
        return inside

    def count(self, key: str) -> int:
        """Count one more of this attempt's calls with that key, and return its number."""
        if self._counts is None:
            self._counts = {}
        number = self._counts[key] = self._counts.get(key, 0) + 1
        return number

    def attach(self, details: Details) -> None:
        """Add details to the record that will end this attempt. Private paths add up."""
        if (earlier := self.details) is None:
            self.details = details
            return
        self.details = earlier | details
        if "private" in earlier and "private" in details:
            self.details["private"] = combined(earlier["private"], details["private"])

    def note_failure(self, seq: int, *, raised: bool) -> None:
        """Tell the enclosing call of an `error` record, which its own retry may reopen (see `causes`)."""
        if parent := self.parent:
            parent.loose_failures = parent.loose_failures or {}
            parent.loose_failures[seq] = raised
        for outer in self.ancestors() if raised and self.kind is kinds.EFFECT else ():
            if outer.late_failures is not None and self.task:
                outer.late_failures.append(self.task)

    async def block(self, woken: "asyncio.Future[None] | None" = None, until: float | None = None) -> None:
        """Wait for a future or a time. When every branch is here, the run leaves memory."""
        activity = self.activity
        woken = woken or activity.loop.create_future()
        cancel_timer = None if until is None else wake_at(activity.clock, until, woken)
        if until is not None:
            activity.timers[self] = until
        self.blocked = True
        activity.end_work()
        try:
            await woken
        finally:
            self.blocked = False
            activity.busy += 1
            activity.moves += 1
            if cancel_timer:
                cancel_timer()
                del activity.timers[self]
            prepare, self.before_going_on = self.before_going_on, None
        if prepare:
            await prepare()

    async def wait_for_the_world(
        self, woken: "asyncio.Future[None] | None" = None, until: float | None = None
    ) -> None:
        """Block on a person or a timer. Timeouts stand still, as they do when the run leaves memory."""
        with self.timeouts_paused():
            await self.block(woken, until)

    @contextmanager
    def timeouts_paused(self) -> Iterator[None]:
        """Stop the `timeout=` of this call, and of every call around it, from counting."""
        with ExitStack() as paused:
            for attempt in (self, *self.ancestors()):
                if attempt.time_limit:
                    paused.enter_context(attempt.time_limit.paused())
            yield

    async def hand_over(self) -> NoReturn:
        """Have the run released and queued again once nothing else in it moves."""
        self.activity.handing_over.add(self)
        try:
            while True:
                await self.wait_for_the_world()
        finally:
            if not self.activity.unwinding:
                self.activity.handing_over.remove(self)

    async def halt(self, error: Exception | None = None) -> NoReturn:
        """Fail the whole run once its calls in flight have ended. No user code can catch this."""
        self.activity.stop(error)
        while True:
            await self.block()

    async def drain(self, calls: Collection[Self], on_cancel: Callable[[Self], None] | None = None) -> None:
        """Let the calls that were left in flight finish, and cancel those that are blocked.

        Otherwise a retry or an undo would meet an effect half done.
        """
        self.activity.busy += 1
        try:
            while unseen := [call for call in calls if call.is_open]:
                for call in unseen:
                    unseen += call.children
                    if call.blocked and call.task:
                        if on_cancel:
                            on_cancel(call)
                        call.task.cancel()
                await asyncio.sleep(0.002)
        finally:
            self.activity.busy -= 1


class EffectState:
    """This is what the rest of a run needs to know about an attempt at an effect."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.is_keyed = False
        """The effect takes an idempotency key, so a resumed run enters it again without asking."""
        self.doubt: str | None = None
        """This is the key of the doubt that it has taken over from an equal call."""
        self.delays_cancel = False
        """A saga needs its outcome, so a cancel of the run gives it a moment to end."""
        self.approval_asked: asyncio.Future[None] = loop.create_future()
        """It is done for as long as the effect waits for an approval."""

    @contextmanager
    def being_approved(self) -> Iterator[None]:
        wake(self.approval_asked)
        try:
            yield
        finally:
            self.approval_asked = self.approval_asked.get_loop().create_future()


def wake(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


def wake_at(clock: Clock, when: float, future: "asyncio.Future[None]") -> Callable[[], object]:
    """Set a timer, and return what cancels it. It gets no context, so it is not taken for the code's own."""
    return Context().run(clock.call_at, when, partial(wake, future))


HOPS = 8
"""Within this many turns of the event loop, a branch that can move at once will have moved."""


async def spin() -> None:
    """Let every branch that can move at once do so."""
    for _ in range(HOPS):
        await asyncio.sleep(0)
