"""Gives the runtime its time, in a way that tests can replace."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import TypeVar

from sennit.errors import UsageError

T = TypeVar("T")
Duration = float | timedelta
Moment = datetime | timedelta | float
"""A moment is a time, a duration from now, or seconds since the epoch."""


def seconds(duration: Duration, place: str) -> float:
    """Return a duration in seconds, or raise an error that names its place."""
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not isinstance(value, int | float) or not math.isfinite(value) or not 0 <= value < 1e10:
        raise UsageError(f"{place} is {duration!r}. Give seconds or a timedelta, from zero to 300 years.")
    return value


def moment(when: Moment, now: float, place: str) -> float:
    """Return a moment in seconds since the epoch, or raise an error that names its place."""
    if isinstance(when, timedelta):
        when = now + when.total_seconds()
    value = when.timestamp() if isinstance(when, datetime) else when
    # A small number was meant as a duration, and would start the run at once.
    if not isinstance(value, int | float) or not min(now, 1e9) <= value < 1e10:
        raise UsageError(f"{place} is {when!r:.80}. Give a datetime in this era, or a timedelta from now.")
    return value


class Clock:
    """A clock gives a Runtime the real time. `sennit.testing.FakeClock` takes its place in tests."""

    is_real = True
    """It moves by itself, so whoever waits for a time will see it come."""

    def now(self) -> float:
        """Return the seconds since the epoch."""
        return time.time()

    def call_at(self, when: float, callback: Callable[[], None]) -> Callable[[], object]:
        """Call back at about `when`, and return the function that cancels it."""
        return asyncio.get_running_loop().call_later(when - self.now(), callback).cancel

    async def back_off(self, delay: float) -> None:
        """Pause between two attempts of a call."""
        await asyncio.sleep(delay)


class TimeLimit:
    """This enforces the `timeout=` of one attempt, in real time."""

    def __init__(self, timeout: float, name: str) -> None:
        self._timeout, self._name = timeout, name
        self._limit: asyncio.Timeout | None = None
        self._pauses = 0
        self._slack_until = 0.0

    async def bound(self, work: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self._timeout) as self._limit:
                return await work
        except TimeoutError:
            if self._limit and self._limit.expired():
                raise TimeoutError(
                    f"{self._name!r} took longer than its timeout of {self._timeout:g} s."
                ) from None
            raise
        finally:
            self._limit = None

    def start_again(self) -> None:
        """Give the work its whole time again, because it has shown that it is alive."""
        if (now := time.monotonic()) < self._slack_until:
            return
        if (limit := self._limit) and not limit.expired() and not self._pauses:
            slack = self._timeout / 20  # it saves setting a timer for every token
            limit.reschedule(asyncio.get_running_loop().time() + self._timeout + slack)
            self._slack_until = now + slack

    def is_what_cancels(self) -> bool:
        """Tell whether this limit has passed, and nothing else has cancelled the current task."""
        task = asyncio.current_task()
        return bool(self._limit and self._limit.expired() and task and task.cancelling() == 1)

    def owns(self, timeout: object) -> bool:
        return timeout is not None and timeout is self._limit

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop counting inside the block, and start afresh after it, as a resumed run would."""
        self._shift(+1)
        try:
            yield
        finally:
            self._shift(-1)

    def _shift(self, pauses: int) -> None:
        self._pauses += pauses
        self._slack_until = 0.0
        if self._limit and not self._limit.expired():
            self._limit.reschedule(
                None if self._pauses else asyncio.get_running_loop().time() + self._timeout
            )
