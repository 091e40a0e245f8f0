"""Simulates a process that dies at a chosen write, by wrapping the store as that process sees it."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, TypeVar

from sennit.errors import LeaseLost
from sennit.journal.records import Record
from sennit.journal.store import Batch, EventRow, Lease, RunRow, Signal, Store, Tags

T = TypeVar("T")
When = Literal["before", "after"]

CLAIM = "the lease of a run"


@dataclass
class WriteLog:
    """This lists the writes of all the processes of one trial, and says where they are to crash."""

    crashes: Mapping[int, When]
    """The keys are the numbers of writes, from 1."""
    writes: list[str] = field(default_factory=list)
    deaths: list[str] = field(default_factory=list)
    records: dict[str, list[Record]] = field(default_factory=dict)
    """These are the records that the store has taken, by run."""
    requested: list[str] = field(default_factory=list)
    """These are the runs that came from outside, in order. The rest are children and successors."""
    answered: set[str] = field(default_factory=set)
    unsent: list[tuple[Lease, Batch]] = field(default_factory=list)
    """These are the commits that a process was about to make when it died."""


class CrashingStore:
    """This is one process's view of a store. Once it has died, nothing is stored and no write returns."""

    def __init__(self, store: Store, write_log: WriteLog) -> None:
        self.death: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.on_write: Callable[[], None] = lambda: None
        """This is called in the writer's task, for each write that reaches the store."""
        self._store, self._write_log = store, write_log
        self._leases: list[Lease] = []
        self._in_flight: list[asyncio.Future[Any]] = []
        self._frozen: list[asyncio.Future[Any]] = []
        self._are_waiters_released = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    async def close(self) -> None:
        await asyncio.gather(*self._in_flight, return_exceptions=True)
        self._store.renew(self._leases, 0)  # as if they had run out
        await self._store.close()

    async def stop_if_dead(self) -> None:
        if self.death.done():
            await self._freeze(asyncio.get_running_loop().create_future())

    def release_waiters(self) -> None:
        """Let go of whatever still waits for the store, so that the dead Runtime can be closed."""
        self._are_waiters_released = True
        for frozen in self._frozen:
            self._freeze(frozen)

    async def submit(self, run: RunRow, *, records: Sequence[Record] = (), **terms: Any) -> RunRow:
        def stored(row: RunRow) -> None:
            if row.id not in self._write_log.records:
                self._write_log.records[row.id] = [*records] or [row.first]
                self._write_log.requested.append(row.id)

        send = partial(self._store.submit, run, records=records, **terms)
        return await self._write(f"the start of {run.name!r}", send, stored)

    async def claim(self, names: Collection[str], **terms: Any) -> list[RunRow]:
        rows = [] if self.death.done() else await self._store.claim(names, **terms)
        self._leases += [Lease(row.id, row.epoch) for row in rows]
        if rows and not self.death.done():
            self._count(CLAIM)
        return [] if self.death.done() else rows

    def commit(self, lease: Lease, batch: Batch) -> "asyncio.Future[None]":
        def stored(_: None) -> None:
            self._write_log.records.setdefault(lease.run_id, []).extend(batch.records)
            for new in batch.submitted:
                self._write_log.records.setdefault(new.id, [new.first])

        if not self.death.done() and self._write_log.crashes.get(len(self._write_log.writes) + 1) == "before":
            self._write_log.unsent.append((lease, batch))
        what = ", ".join(f"{record.kind} {record.name!r}" for record in batch.records)
        return self._write(
            f"the commit of {what or 'no record'}", partial(self._store.commit, lease, batch), stored
        )

    async def signal(self, run_id: str, signal: Signal) -> bool:
        def stored(is_taken: bool) -> None:
            if is_taken and signal.kind == "answered":
                self._write_log.answered.add(signal.question_id)

        send = partial(self._store.signal, run_id, signal)
        return await self._write(f"the signal {signal.kind!r}", send, stored)

    async def publish(self, event: EventRow) -> EventRow | None:
        send = partial(self._store.publish, event)
        return await self._write(f"the event {event.name!r}", send, lambda _: None)

    async def swap(
        self, space: str, key: str, old: str | None, new: str | None, tags: Tags | None = None
    ) -> bool:
        send = partial(self._store.swap, space, key, old, new, tags)
        return await self._write(f"a swap in {space!r}", send, lambda _: None)

    def _write(
        self, what: str, send: Callable[[], Awaitable[T]], stored: Callable[[T], None]
    ) -> "asyncio.Future[T]":
        reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def settle(saving: "asyncio.Future[T]") -> None:
            if (error := saving.exception()) is None:
                stored(saving.result())
            if self.death.done():
                self._freeze(reply)
            elif not reply.done():
                reply.set_exception(error) if error else reply.set_result(saving.result())

        if self.death.done() or self._count(what) == "before":
            return self._freeze(reply)
        self.on_write()
        if (saving := asyncio.ensure_future(send())).done():
            settle(saving)
        else:
            saving.add_done_callback(settle)
            self._in_flight.append(saving)
        return reply

    def _count(self, what: str) -> When | None:
        write_log = self._write_log
        write_log.writes.append(what)
        if when := write_log.crashes.get(len(write_log.writes)):
            write_log.deaths.append(f"{when} write {len(write_log.writes)} ({what})")
            self.death.set_result(None)
        return when

    def _freeze(self, reply: "asyncio.Future[T]") -> "asyncio.Future[T]":
        if not self._are_waiters_released:
            self._frozen.append(reply)
        elif not reply.done():
            reply.set_exception(LeaseLost("This process has died."))
            reply.exception()  # nobody need look at it
        return reply
