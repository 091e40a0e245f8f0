"""Gives one attempt its turn under a rate: it books a time, queues, starts, and gives its place back."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context
from dataclasses import replace
from functools import partial
from typing import TypeVar, cast
from uuid import uuid4

from sennit.core.rates import waiting
from sennit.core.rates.bookings import Booking, Bookings
from sennit.core.rates.line import CHECK_INTERVAL, Change, Line, Waiter
from sennit.core.rates.rate import Rate
from sennit.core.rates.state import Place, RateState
from sennit.core.scope import Scope

T = TypeVar("T")

LINE_LAPSES = 2.0
"""A worker that has not asked for a place for this many seconds is no longer ahead of the others."""
LONGEST_POLL = 0.25
WATCH_INTERVAL = 0.2


@asynccontextmanager
async def turn_at(rate: Rate, scope: Scope, *, may_leave: bool = True) -> AsyncIterator[None]:
    """Wait until the call may start, and count it as under way inside the block."""
    try:
        await take_turn(rate, scope, may_leave=may_leave)
        yield
    finally:
        await end_turn(scope)


async def take_turn(rate: Rate, scope: Scope, *, may_leave: bool = True) -> None:
    """Wait until the call may start. `end_turn` must follow, even if this is cancelled.

    Without `may_leave`, the run stays in memory however long that takes.
    """
    scope.turn = turn = Turn(rate, scope, may_leave)
    if not scope.execution.is_dry:
        await turn.take()


async def end_turn(scope: Scope) -> None:
    """Give back the call's place, if it has one."""
    if turn := _turn_of(scope):
        scope.turn = None
        await turn.end()


def _turn_of(scope: Scope) -> "Turn | None":
    return cast(Turn | None, scope.turn)


class Turn:
    """A turn lasts from when an attempt asks to start until it ends."""

    def __init__(self, rate: Rate, scope: Scope, may_leave: bool) -> None:
        self._rate, self._scope = rate, scope
        self._execution, self._clock = scope.execution, scope.execution.clock
        self._line = Line.of(rate, scope.execution)
        self._bookings = Bookings(rate, scope, self._line, may_leave)
        self._id = uuid4().hex[:12]
        around = [turn for turn in map(_turn_of, scope.ancestors()) if turn and turn._rate.concurrency]
        self._is_nested = bool(around)
        self._lender = next((turn for turn in around if turn._line is self._line), None)
        self._borrowers: set[str] = set()
        self._started: float | None = None
        self._has_asked_for_place = self._has_ended = self._is_in_line = False
        self._waits_for: str | None = None
        self._moving = asyncio.Lock()
        """It is held while the place is given up or taken back."""
        self._watching: asyncio.Task[None] | None = None

    async def take(self) -> None:
        await self._bookings.wait_for_first()
        while booking := await self._queue(self._scope):
            await self._bookings.wait_for(booking)
        self._started = time.monotonic()
        if self._rate.concurrency:
            self._watching = self._scope.activity.loop.create_task(self._watch(), context=Context())

    async def end(self) -> None:
        self._has_ended = True
        if self._watching:
            self._watching.cancel()
        await self._give_up_place()

    async def _change(self, change: Change[T]) -> T:
        return await self._execution.stored(self._line.change(change))

    # Waiting in line.

    async def _queue(self, scope: Scope) -> Booking | None:
        """Wait in line until the call may go on, or else return when it is to come back."""
        # A call that takes its place back may hold others inside it.
        is_nested = self._is_nested or self._started is not None
        line, waiter = self._line, Waiter(self._bookings.since, is_nested, self._can_borrow)
        joined = checked = time.monotonic()
        is_patient = self._started is not None or not self._clock.is_real
        line.join(waiter)
        try:
            while True:
                await waiting.check_run(scope)
                waiter.woken = scope.activity.loop.create_future()
                waited, delay = time.monotonic() - joined, waiting.SHORT_WAIT
                is_forced = False
                if is_nested and time.monotonic() - checked >= CHECK_INTERVAL:
                    checked, is_forced = time.monotonic(), await self._must_break_deadlock(waiter)
                if line.is_in_front(waiter) or is_forced or self._can_borrow():
                    if (opens_in := await self._try(is_forced)) is None:
                        return None
                    if opens_in > (waiting.SHORT_WAIT if self._clock.is_real else 0):
                        break
                    delay = opens_in or min(0.005 + waited / 10, LONGEST_POLL)
                elif waited >= waiting.SHORT_WAIT and not is_patient and self._is_far_back(waiter):
                    if self._bookings.can_leave():
                        return await self._bookings.book_return()
                    is_patient = True
                self._is_in_line = True
                delay = min(delay, CHECK_INTERVAL) if is_nested else delay
                await waiting.wait_in_memory(scope, waiter.woken, delay)
        finally:
            self._is_in_line = False
            line.leave(waiter)
        return await self._bookings.book()

    def _can_borrow(self) -> bool:
        """Tell whether a call of the same rate, around this one or inside it, has a place to share."""
        lender = self._lender
        is_lent = lender is not None and lender._id in self._line.holders and not lender._borrowers
        return is_lent or bool(self._borrowers)

    def _is_far_back(self, waiter: Waiter) -> bool:
        """Tell whether others will take the next places, and the run has no other reason to be in memory."""
        is_next = self._line.position(waiter) < (self._rate.concurrency or 1)
        return not is_next and self._execution not in self._line.holders.values()

    async def _must_break_deadlock(self, waiter: Waiter) -> bool:
        """Tell whether the call goes on without a free place, since none will come free until it has."""
        is_first = next(each for each in self._line.waiters if each.is_nested) is waiter
        return is_first and await self._execution.stored(self._line.is_deadlocked())

    async def _try(self, is_forced: bool) -> float | None:
        """Start and return None, or return the seconds until the minute has room, which is 0 if it has."""
        if self._has_asked_for_place:
            await self._execution.stored(self._line.free_dead_places(self._execution))
        self._has_asked_for_place = bool(self._rate.concurrency)
        opens_in = await self._change(partial(self._admit, is_forced))
        if opens_in is None and self._rate.concurrency and not self._has_ended:
            self._line.holders[self._id] = self._execution
            if self._lender:
                self._lender._borrowers.add(self._id)
        return opens_in

    def _admit(self, is_forced: bool, state: RateState) -> tuple[RateState, float | None]:
        rate, now, self._line.room = self._rate, self._clock.now(), 0
        is_start = rate.per_minute is not None and self._started is None
        if is_start and (opens_at := state.opens_at(rate, self._bookings.window)) > now:
            return state, opens_at - now
        if rate.concurrency:
            state = self._with_place_or_in_line(is_forced, state)
            if self._id not in state.places:
                return state, 0.0
        self._line.room = state.room(rate)
        return state.with_start(now, self._bookings.window) if is_start else state, None

    def _with_place_or_in_line(self, is_forced: bool, state: RateState) -> RateState:
        line, now, lender = self._line, time.time(), self._lender._id if self._lender else None
        shares = lender in state.in_use or any(its.inside == self._id for its in state.places.values())
        if is_forced or shares or state.has_place_for(self._rate, line.id, self._bookings.since, now):
            lease = (*self._execution.lease,) if self._execution.durable else None
            # The worker keeps its position for the next of its calls.
            behind = next((each.since for each in line.waiters if each.since > self._bookings.since), None)
            state = state.with_line(line.id, (behind, now + LINE_LAPSES) if behind else None, now)
            return state.with_place(self._id, Place(lease, lender))
        since, until = state.lines.get(line.id, (0, 0))
        if self._bookings.since < since or until < now + LINE_LAPSES / 2:
            return state.with_line(line.id, (self._bookings.since, now + LINE_LAPSES), now)
        return state

    # Holding a place.

    async def _give_up_place(self) -> None:
        def without(state: RateState) -> tuple[RateState, None]:
            if self._id in state.places and self._started is not None:
                state = state.with_call_of(time.monotonic() - self._started)
            if len(self._line.waiters) == 0:
                state = state.with_line(self._line.id, None, time.time())
            state = state.without_places({self._id})
            self._line.room = state.room(self._rate)
            return state, None

        try:
            # A run that can store nothing more loses its lease, and its places with that.
            if self._has_asked_for_place and self._scope.activity.interrupted != "lost":
                await self._execution.stored(self._line.change(without))
        finally:
            self._line.holders.pop(self._id, None)
            if self._lender:
                self._lender._borrowers.discard(self._id)
            self._line.stir()

    async def _watch(self) -> None:
        """Keep a call that only waits, in a run that stays in memory, from holding up others for good."""
        blocked: set[Scope] = set()
        while True:
            await asyncio.sleep(WATCH_INTERVAL)
            inside = [call for call in (self._scope, *self._scope.descendants()) if not call.children]
            before, blocked = blocked, {call for call in inside if call.blocked}
            is_blocked = len(blocked) == len(inside)
            if self._id not in self._line.holders:
                # A timeout has ended its wait, so it is at work again without having queued.
                if not is_blocked and not any(call.before_going_on for call in inside):
                    await self._count_again()
            elif not is_blocked or any(call.awaits_turn for call in inside):
                await self._note_wait(_awaited_rate(inside) if is_blocked else None)
            elif blocked == before:  # calls also block for an instant, to keep their results in order
                for call in inside:
                    call.before_going_on = partial(_take_places_back, call)
                async with self._moving:
                    await self._give_up_place()

    async def _count_again(self) -> None:
        if not self._moving.locked():
            async with self._moving:
                await self._try(is_forced=True)

    async def _note_wait(self, key: str | None) -> None:
        def noted(state: RateState) -> tuple[RateState, None]:
            place = state.places.get(self._id)
            return state.with_place(self._id, replace(place, waits_for=key)) if place else state, None

        if key != self._waits_for:
            self._waits_for = key
            await self._change(noted)

    async def _take_place_back(self, scope: Scope) -> None:
        async with self._moving:
            if self._watching and not self._has_ended and self._id not in self._line.holders:
                self._waits_for = None
                await self._queue(scope)


async def _take_places_back(scope: Scope) -> None:
    """Wait for the places that the calls around this one gave up while it was blocked."""
    for call in reversed((scope, *scope.ancestors())):
        if turn := _turn_of(call):
            await turn._take_place_back(scope)


def _awaited_rate(calls: list[Scope]) -> str | None:
    """Return the key of a rate in whose line one of these calls waits for a place."""
    turns = (_turn_of(outer) for call in calls for outer in (call, *call.ancestors()))
    return next((turn._line.key for turn in turns if turn and turn._is_in_line), None)
