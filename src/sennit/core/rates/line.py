"""Queues the calls of one worker that wait for one rate. Only those in front ask the store for a turn."""

import asyncio
import threading
import time
from bisect import bisect_left, insort
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar
from uuid import uuid4
from weakref import WeakValueDictionary

from sennit.core.activity import wake
from sennit.core.execution import Execution
from sennit.core.grouped_changes import GroupedChanges
from sennit.core.rates.rate import Rate
from sennit.core.rates.state import RATES, RateState
from sennit.journal.shared import KeyValueStore
from sennit.journal.store import Tags

T = TypeVar("T")
Change = Callable[[RateState], tuple[RateState, T]]

CHECK_INTERVAL = 1.0
"""While calls wait for a place, its holders are checked at this interval, in seconds."""

_arrivals = count()


class _ProcessValues:
    """These values stand in for a store where there is no Runtime. Any thread may use them."""

    def __init__(self) -> None:
        self._values: dict[str, str | None] = {}
        self._lock = threading.Lock()

    async def get(self, space: str, key: str) -> str | None:
        return self._values.get(key)

    async def scan(self, space: str) -> dict[str, str]:
        return {key: text for key, text in self._values.items() if text is not None}

    async def swap(
        self, space: str, key: str, old: str | None, new: str | None, tags: Tags | None = None
    ) -> bool:
        with self._lock:
            if is_unchanged := self._values.get(key) == old:
                self._values[key] = new
            return is_unchanged


_PROCESS_VALUES = _ProcessValues()


@dataclass(order=True)
class Waiter:
    """A waiter is one call in a line. The one that has waited longest comes first."""

    since: float
    is_nested: bool = field(compare=False)
    """A call around it holds a place, so it may be part of a deadlock."""
    can_borrow: Callable[[], bool] = field(compare=False)
    arrival: int = field(default_factory=_arrivals.__next__)
    woken: "asyncio.Future[None] | None" = field(default=None, compare=False)


class Line(GroupedChanges[Change[Any]]):
    """A line orders one worker's waiting calls, and stores their changes together."""

    def __init__(self, store: KeyValueStore, key: str) -> None:
        super().__init__()
        self.id, self.key = uuid4().hex[:12], key
        self.waiters: list[Waiter] = []
        self.room = 0
        """So many more calls could start when the store was last asked."""
        self.holders: dict[str, Execution] = {}
        """These places are held by this worker, each for a call of the given run."""
        self._states = RATES.on(store)
        self._checked_at = 0.0

    @classmethod
    def of(cls, rate: Rate, execution: Execution) -> "Line":
        durable = execution.durable
        store, key = (durable.store, rate.name) if durable else (_PROCESS_VALUES, rate.local_id)
        which = execution.activity.loop, id(store), key
        if (line := _lines.get(which)) is None:
            line = _lines[which] = cls(store, key)
        return line

    def join(self, waiter: Waiter) -> None:
        insort(self.waiters, waiter)

    def leave(self, waiter: Waiter) -> None:
        del self.waiters[position := self.position(waiter)]
        if position <= self.room or waiter.is_nested:
            self.stir()

    def position(self, waiter: Waiter) -> int:
        return bisect_left(self.waiters, waiter)

    def is_in_front(self, waiter: Waiter) -> bool:
        return self.position(waiter) < max(self.room, 1)

    def stir(self) -> None:
        """Wake the calls that may be able to go now."""
        borrower = next((each for each in self.waiters if each.is_nested and each.can_borrow()), None)
        for waiter in (*self.waiters[: max(self.room, 1)], borrower):
            if waiter and waiter.woken:
                wake(waiter.woken)

    def change(self, change: Change[T]) -> "asyncio.Future[T]":
        """Store what `change` makes of the state, and give its second result.

        Changes are stored in order, even if their callers are cancelled. So the change that gives a place
        back always comes after the one that took it.
        """
        return self._add(change)

    async def _store(self, changes: list[Change[Any]]) -> list[Any]:
        while True:
            seen = await self._states.read(self.key)
            state = before = seen.value or RateState()
            results = []
            for change in changes:
                state, result = change(state)
                results.append(result)
            if state == before or await self._states.replace(seen, state):
                return results

    async def free_dead_places(self, execution: Execution) -> None:
        """Free the places whose runs have lost their leases, if that has not been done just now."""
        if execution.durable is None or time.monotonic() < self._checked_at + CHECK_INTERVAL:
            return
        self._checked_at = time.monotonic()
        places = (await self._states.get(self.key) or RateState()).places
        others = {
            holder: its.lease for holder, its in places.items() if its.lease and holder not in self.holders
        }
        are_alive = await asyncio.gather(*map(execution.is_lease_alive, others.values()))
        if dead := {holder for holder, is_alive in zip(others, are_alive, strict=True) if not is_alive}:
            await self.change(lambda state: (state.without_places(dead), None))

    async def is_deadlocked(self) -> bool:
        """Tell whether all who hold this rate's places wait for places that are held by others who wait."""
        keys = [self.key]
        for key in keys:
            state = await self._states.get(key) or RateState()
            awaited = [place.waits_for for place in state.in_use.values()]
            if not awaited or None in awaited:
                return False
            keys += {other for other in awaited if other and other not in keys}
        return True


_lines: WeakValueDictionary[Hashable, Line] = WeakValueDictionary()
