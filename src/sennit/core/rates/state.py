"""Defines what a store holds of a rate.

`per_minute` has two parts. Each call books a time, evenly spaced after the last one, so that it can sleep
until then without asking again. A log of the last minute's starts has the final word, since calls that are
late could otherwise bunch up. `concurrency` is a set of places, each of which lasts as long as the lease of
the run that holds it.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Self

from sennit.core.rates.rate import Rate
from sennit.journal.shared import Space

UNUSED_AFTER = 30.0
"""When booked times have gone unused for this many seconds, their runs must have been cancelled."""
SLOWEST_PACE = 0.2
"""Calls that have left the line for a place come back at most this many seconds apart."""
MOST_AT_ONCE = 64


@dataclass(frozen=True)
class Place:
    """A place is held by one call that is under way."""

    lease: tuple[str, int] | None
    inside: str | None = None
    """This is the place of a call around it that has the same rate, as when a step calls itself."""
    waits_for: str | None = None
    """The holder can do nothing until it gets a place of this rate too."""


@dataclass(frozen=True)
class RateState:
    """This is what a store holds of one rate."""

    starts: list[tuple[float, int]] = field(default_factory=list)
    """For each second of the last minute, this has the time of its last start and the count of them."""
    next_turn: float = 0
    """This is the earliest time that has not been booked."""
    used_at: float = 0
    reset_at: float = 0
    """Bookings that were made before this time are void."""
    places: dict[str, Place] = field(default_factory=dict)
    lines: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Each worker that wants a place notes since when its first call has waited, and when the note lapses."""
    call_seconds: float | None = None
    """This is a moving average of how long a place is held."""
    next_return: float = 0

    @property
    def in_use(self) -> dict[str, Place]:
        """Return the places that count. A call lends its own to the calls of the same rate inside it."""
        lent = {place.inside for place in self.places.values()}
        return {holder: place for holder, place in self.places.items() if holder not in lent}

    def opens_at(self, rate: Rate, window: float) -> float:
        """Return the time from which one more start fits in the window."""
        count = 0
        for at, starts in reversed(self.starts):
            if rate.per_minute and (count := count + starts) >= rate.per_minute:
                return at + window
        return 0.0

    def with_start(self, now: float, window: float) -> Self:
        starts = [each for each in self.starts if each[0] + window > now]
        # Machines' clocks differ a little, and the log must stay in order.
        if starts and int(now) <= int(starts[-1][0]):
            starts[-1] = max(now, starts[-1][0]), starts[-1][1] + 1
        else:
            starts.append((now, 1))
        return replace(self, starts=starts, used_at=now)

    def without_unused_bookings(self, rate: Rate, now: float) -> Self:
        """Void the bookings if nobody comes for them, or a cancelled backlog would hold up new calls."""
        is_full = rate.concurrency is not None and len(self.in_use) >= rate.concurrency
        is_unused = now - self.used_at > 2 * rate.interval + UNUSED_AFTER and not is_full
        if is_unused and self.next_turn > now:
            return replace(self, next_turn=now, used_at=now, reset_at=now)
        return self

    def with_booking(self, rate: Rate, now: float, window: float) -> tuple[Self, float]:
        """Book the next free time, and return it too."""
        state = self.without_unused_bookings(rate, now)
        opens_at = state.opens_at(rate, window)
        due = max(now, state.next_turn, opens_at)
        used_at = max(now, opens_at) if state.next_turn <= now else state.used_at
        return replace(state, next_turn=due + rate.interval, used_at=used_at), due

    def with_return(self, rate: Rate, earliest: float, latest: float) -> tuple[Self, float]:
        """Book a time to come back to the line. Calls return about as fast as places come free."""
        pace = SLOWEST_PACE if self.call_seconds is None else self.call_seconds / (rate.concurrency or 1)
        if (due := max(earliest, self.next_return)) > latest:  # the pace is only a guess
            return self, latest
        return replace(self, next_return=due + min(max(pace, rate.interval), SLOWEST_PACE)), due

    def has_place_for(self, rate: Rate, line: str, since: float, now: float) -> bool:
        """Tell whether a place is left after the workers whose calls have waited longer."""
        ahead = sum(
            other != line and (its_since, other) < (since, line) and now < until
            for other, (its_since, until) in self.lines.items()
        )
        return rate.concurrency is None or len(self.in_use) + ahead < rate.concurrency

    def room(self, rate: Rate) -> int:
        """Return how many calls may as well ask to start together."""
        return min(rate.concurrency - len(self.in_use), MOST_AT_ONCE) if rate.concurrency else MOST_AT_ONCE

    def with_line(self, line: str, entry: tuple[float, float] | None, now: float) -> Self:
        lines = {other: its for other, its in self.lines.items() if other != line and now < its[1]}
        return replace(self, lines=lines | ({line: entry} if entry else {}))

    def with_place(self, holder: str, place: Place) -> Self:
        return replace(self, places=self.places | {holder: place})

    def without_places(self, holders: Collection[str]) -> Self:
        return replace(self, places={each: its for each, its in self.places.items() if each not in holders})

    def with_call_of(self, seconds: float) -> Self:
        """Return the state with one more call in its average, which a few that hang must not throw off."""
        before = seconds if self.call_seconds is None else self.call_seconds
        return replace(self, call_seconds=0.8 * before + 0.2 * min(seconds, 2 * before))


RATES = Space("rates", RateState)
