"""Keeps the memory store's due runs in order, so that a claim does not look at all of them."""

import heapq
from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator
from itertools import count, islice
from typing import Generic, NamedTuple, TypeVar

from sennit.stores.rules import Queue, TenantPlaces, take_turns

T = TypeVar("T")


class Place(NamedTuple):
    """A place says where in the queues a run stands."""

    queue: Queue
    name: str
    priority: int
    arrival: int


class Queues(Generic[T]):
    """These are the queues of all tenants, which take turns as `Store.claim` describes."""

    def __init__(self) -> None:
        self._places: dict[T, Place] = {}
        """Each thread's first run has a place. A running one keeps it, in case its worker dies."""
        self._waiting: dict[tuple[Queue, str, int], OrderedDict[T, None]] = {}
        """The queued runs are grouped by queue, name and priority, and then in order of arrival."""
        self._served: dict[Queue, int] = {}
        self._numbers = count(1)

    def add(self, run: T, queue: Queue, name: str, priority: int) -> None:
        """Put a run at the back of a queue, wherever it was before."""
        self.remove(run)
        self._places[run] = place = Place(queue, name, priority, next(self._numbers))
        self._waiting.setdefault(place[:3], OrderedDict())[run] = None

    def remove(self, run: T) -> None:
        if run in self._places:
            self._stop_waiting(run)
            del self._places[run]

    def take(
        self,
        names: Collection[str],
        limit: int,
        places: TenantPlaces,
        *,
        others: Iterable[T],
        only_others: bool,
    ) -> list[T]:
        """Take the runs that are next in turn, of the queued ones and `others`, or of `others` alone."""
        parts: dict[Queue, list[Collection[T]]] = {}
        for run in others:
            if self._places[run].name in names:
                parts.setdefault(self._places[run].queue, []).append([run])
        for (queue, name, _), runs in () if only_others else self._waiting.items():
            if name in names:
                parts.setdefault(queue, []).append(runs)

        def turn(queue: Queue) -> tuple[int, bool, tuple[int, int]]:
            head = min(self._rank(next(iter(part))) for part in parts[queue])
            return self._served.get(queue, 0), not queue.replied, head

        def runs_of(queue: Queue) -> Iterator[T]:
            yield from heapq.merge(*parts[queue], key=self._rank)

        queues = ((queue, runs_of(queue)) for queue in sorted(parts, key=turn))
        taken = list(islice(take_turns(queues, places), limit))
        for queue, run in taken:
            self._served[queue] = next(self._numbers)
            self._stop_waiting(run)
        return [run for _, run in taken]

    def _rank(self, run: T) -> tuple[int, int]:
        place = self._places[run]
        return -place.priority, place.arrival

    def _stop_waiting(self, run: T) -> None:
        key = self._places[run][:3]
        if run in (runs := self._waiting.get(key, OrderedDict())):
            del runs[run]
            if not runs:
                del self._waiting[key]
