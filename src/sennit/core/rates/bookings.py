"""Books when a call may start under a rate. A long wait is recorded, and so outlasts a restart."""

import json
import random
import time
from typing import NamedTuple, TypeVar

from sennit.core.rates import waiting
from sennit.core.rates.line import Change, Line
from sennit.core.rates.rate import MINUTE, Rate
from sennit.core.rates.state import RateState
from sennit.core.scope import Scope
from sennit.journal import kinds
from sennit.journal.records import dumps

T = TypeVar("T")

MARGIN = 0.5
"""A start counts for this many seconds more than a minute, since the call begins a moment after its entry."""
FIRST_RECHECK = 300.0
"""After this many seconds, and then ever more rarely, a call asks whether its booking still stands."""
ABSENCE = 30.0
"""A call leaves the line for up to this many seconds, or in a crowd for about as long as it has waited."""


class Booking(NamedTuple):
    """A booking says when a call is to join the line. It is the value of a `throttled` record."""

    rate: str
    due: float
    made_at: float
    since: float
    """The call first asked at this real time, which decides its position in the line."""


class Bookings:
    """This books the times for one attempt, and waits for them."""

    def __init__(self, rate: Rate, scope: Scope, line: Line, may_leave: bool) -> None:
        self._rate, self._scope, self._line, self._may_leave = rate, scope, line, may_leave
        self._clock = scope.execution.clock
        self.since = time.time()
        self.window = MINUTE + (MARGIN if self._clock.is_real else 0)

    async def wait_for_first(self) -> None:
        """Wait for the time that an earlier execution has booked, or else for a new one."""
        if booking := self._recorded_booking():
            self.since = booking.since
            await self.wait_for(booking)
        elif self._rate.per_minute:
            booking = await self.book()
            delay = booking.due - self._clock.now()
            # A fake clock skips the spacing of starts, so that a test waits only once the minute is full.
            if delay >= (waiting.SHORT_WAIT if self._clock.is_real else MINUTE):
                await self.wait_for(booking)
            elif delay > 0:
                await waiting.pause(self._scope, delay)

    def _recorded_booking(self) -> Booking | None:
        """Return the booking with which the run left memory, unless an attempt has used it since."""
        note = self._scope.entry.last_note(
            kinds.THROTTLED, kinds.RETRY, kinds.ERROR, kinds.INTENT, kinds.RESERVED
        )
        booking = Booking(**json.loads(note.value)) if note and note.kind == kinds.THROTTLED else None
        return booking if booking and booking.rate == self._rate.name else None

    async def book(self) -> Booking:
        """Book the next time that `per_minute` leaves free."""

        def book(state: RateState) -> tuple[RateState, Booking]:
            state, due = state.with_booking(self._rate, now := self._clock.now(), self.window)
            return state, Booking(self._rate.name, due, now, self.since)

        return await self._change(book)

    async def book_return(self) -> Booking:
        """Book a time to come back to the line for a place."""
        now, waited = self._clock.now(), time.time() - self.since
        earliest = now + min(waited / 4, ABSENCE)
        latest = now + max(waited, ABSENCE) * random.uniform(1, 2)
        due = await self._change(lambda state: state.with_return(self._rate, earliest, latest))
        return Booking(self._rate.name, due, now, self.since)

    async def wait_for(self, booking: Booking) -> None:
        scope, clock = self._scope, self._clock
        while True:
            if self._rate.per_minute and clock.now() - booking.made_at >= FIRST_RECHECK:
                booking = await self._confirmed(booking)
            if (left := booking.due - (now := clock.now())) <= 0:
                return
            await waiting.check_run(scope)
            leaves = (left > waiting.SHORT_WAIT or not clock.is_real) and self.can_leave()
            if leaves and booking != self._recorded_booking():
                scope.write(kinds.THROTTLED, dumps(booking._asdict()))
                await scope.commit()
            recheck = now + max(FIRST_RECHECK, now - booking.made_at) * random.uniform(1, 3)
            until = min(booking.due, recheck) if self._rate.per_minute else booking.due
            await waiting.wait_until(scope, until, leaves_memory=leaves)

    async def _confirmed(self, booking: Booking) -> Booking:
        """Return the booking, or an earlier one if the calls ahead of it have gone."""
        if booking.due <= (now := self._clock.now()):
            return booking

        def check(state: RateState) -> tuple[RateState, bool]:
            state = state.without_unused_bookings(self._rate, now)
            return state, booking.made_at < state.reset_at

        return await self.book() if await self._change(check) else booking

    def can_leave(self) -> bool:
        return self._may_leave and waiting.may_leave_memory(self._scope)

    async def _change(self, change: Change[T]) -> T:
        return await self._scope.execution.stored(self._line.change(change))
