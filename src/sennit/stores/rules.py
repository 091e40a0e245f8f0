"""Holds the rules that all the built-in stores apply in the same way, wherever they keep their data."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from typing import NamedTuple, TypeVar

from sennit.errors import Conflict, Forbidden, LeaseLost
from sennit.journal.run_ids import public_id
from sennit.journal.store import Lease, RunRow, ThreadMoved, thread_key_of

T = TypeVar("T")


class Queue(NamedTuple):
    """A queue is one of the two in which a tenant's due runs wait: see `Store.claim`."""

    tenant: str
    replied: bool


class TenantPlaces:
    """These are the places that each tenant has left under a cap on its runs in progress."""

    def __init__(self, most: int | None, running: Mapping[str, int]) -> None:
        self._most, self._running = most, Counter(running)

    def is_full(self, tenant: str) -> bool:
        return self._most is not None and self._running[tenant] >= self._most

    def full_tenants(self) -> list[str]:
        return [tenant for tenant in self._running if self.is_full(tenant)]

    def take(self, tenant: str) -> None:
        self._running[tenant] += 1


def take_turns(
    queues: Iterable[tuple[Queue, Iterable[T]]], places: TenantPlaces
) -> Iterator[tuple[Queue, T]]:
    """Give one run from each queue in the order given, and go round again until all are empty or full.

    It reads no further into a queue than the caller takes.
    """
    waiting = deque((queue, iter(runs)) for queue, runs in queues)
    while waiting:
        queue, runs = waiting.popleft()
        if not places.is_full(queue.tenant) and (run := next(runs, None)) is not None:
            places.take(queue.tenant)
            yield queue, run
            waiting.append((queue, runs))


def source_key_of(run_id: str, thread: str | None, source_thread_key: str | None) -> str:
    """Return the `source_thread_key` of the forks and replays that may read this run."""
    return source_thread_key or thread_key_of(public_id(run_id), thread)


def tombstone(tenant: str, run_id: str) -> bytes:
    """Return what stays of a removed run whose id a caller chose, so that the id cannot start it again.

    It is a hash, because a tombstone outlives erasing and an id may hold a person's name.
    """
    return sha256(f"{tenant}\n{public_id(run_id)}".encode(errors="surrogatepass")).digest()[:16]


def thread_moved(run: RunRow) -> ThreadMoved:
    return ThreadMoved(f"The thread {run.thread!r} keeps getting new runs. Try again when it is quiet.")


def lease_lost(lease: Lease) -> LeaseLost:
    return LeaseLost(
        f"Run {public_id(lease.run_id)} has been taken over, so this worker may no longer write to it."
    )


def thread_busy(thread: str | None, run_id: str) -> Conflict:
    return Conflict(
        f"Thread {thread!r} is busy with run {public_id(run_id)}. Wait for it, or use if_busy='queue'."
    )


def thread_taken(run: RunRow) -> Forbidden:
    return Forbidden(
        f"Thread {run.thread!r} belongs to another caller, or has been deleted. "
        f"Use a thread of {run.owner!r}, or a new id."
    )


def id_used(run: RunRow) -> Conflict:
    return Conflict(
        f"The id {public_id(run.id)!r} was used by a run that has since been pruned or erased, so starting "
        "it again could repeat its effects. If this is new work, give it a new id."
    )
