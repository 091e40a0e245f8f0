"""Notifies this process's observers of each commit, and its listeners whenever their run has changed.

A run that this process advances reports its own changes. One shared poll finds those made by other processes.
"""

import asyncio
import json
import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import Context
from typing import NamedTuple, Self

from sennit.core.activity import wake
from sennit.core.deltas import LIVE_ITEMS, LiveItem
from sennit.errors import StoreError
from sennit.journal.records import Record, dumps
from sennit.journal.run_ids import public_id
from sennit.journal.store import Lease, Relay, RunRow, Status, Store
from sennit.models.messages import Message

POLL = 0.05
MAX_DELTAS = 10_000
"""A slow listener loses its oldest deltas, and never holds up the run."""
MAX_RECORDS = 1000
"""A listener that is further behind than this reads the older records from the store."""


Observer = Callable[[RunRow, Sequence[Record]], None]
"""An observer is called on the event loop with a run's row, as it was claimed, and records that are durable.

The row's `id` is the run's public id, which is unique only together with its `tenant`.
"""

log = logging.getLogger("sennit")


class PromptObserver(ABC):
    """A prompt observer is an observer that is also shown prompts, which no record holds whole."""

    @abstractmethod
    def __call__(self, row: RunRow, records: Sequence[Record]) -> None:
        """Take a batch of records that has been committed."""

    @abstractmethod
    def _see_prompt(self, row: RunRow, path: str, messages: Sequence[Message] | None) -> None:
        """Take the prompt of the call at `path` before its record comes. None stands for a private one."""


def show_prompt(
    observers: Iterable[PromptObserver], row: RunRow, path: str, messages: Sequence[Message] | None
) -> None:
    """Give each of these observers the prompt that a model is about to be sent."""
    for observer in observers:
        observer._see_prompt(row._replace(id=public_id(row.id)), path, messages)


def notify_observers(observers: Iterable[Observer], row: RunRow, records: Sequence[Record]) -> None:
    """Give committed records to each observer. One that fails is logged, and affects nothing else."""
    row = row._replace(id=public_id(row.id))
    for observer in observers:
        try:
            observer(row, records)
        except Exception:
            log.exception("An observer of run %s failed.", row.id, extra={"fields": {"run": row.id}})


class LiveDelta(NamedTuple):
    """A live delta is a piece of a model's reply, with who may see it and where it falls in the journal."""

    delta: LiveItem
    labels: frozenset[str]
    """A reader must hold all of these labels."""
    after: int
    """This is the number of the last record that came before it."""

    def encode(self) -> str:
        fields = {name: getattr(self.delta, name) for name in self.delta.__slots__}
        return dumps([fields, sorted(self.labels), self.after])

    @classmethod
    def decode(cls, text: str) -> Self:
        item, labels, after = json.loads(text)
        return cls(LIVE_ITEMS[item["kind"]](**item), frozenset(labels), after)


class Listener:
    """A listener waits for the next change to a run.

    One that is `streaming` is also handed the deltas and the commits of this process, so that it reads the
    store only when it has been told to.
    """

    def __init__(self, *, streaming: bool) -> None:
        self.streaming = streaming
        self.deltas: deque[LiveDelta] = deque(maxlen=MAX_DELTAS)
        self.must_read = True
        """Something may have changed that the listener has not been handed. Whoever reads resets this."""
        self.descendants: Sequence[str] = ()
        """The run waits for these, so a worker that only advances awaited runs takes them too."""
        self._error: Exception | None = None
        self._records: deque[Record] = deque(maxlen=MAX_RECORDS)
        self._loop = asyncio.get_running_loop()
        self._notified = self._loop.create_future()

    def notify(self, error: Exception | None = None) -> None:
        """End the current or next `wait`, which raises `error` if there is one."""
        self._error = self._error or error
        self.must_read = True
        wake(self._notified)

    def add_delta(self, delta: LiveDelta) -> None:
        self.deltas.append(delta)
        wake(self._notified)

    def add_records(self, records: Sequence[Record]) -> None:
        self._records += records
        wake(self._notified)

    def take_records(self, after: int) -> list[Record]:
        """Return the records that it has been handed and that follow `after`. If some are missing, none."""
        if not self._records:
            return []
        records = [record for record in self._records if record.seq > after]
        self._records.clear()
        if records and (records[0].seq, records[-1].seq) != (after + 1, after + len(records)):
            self.notify()
            return []
        return records

    async def wait(self, timeout: float | None = None) -> None:
        loop = self._loop
        timer = None if timeout is None else loop.call_later(timeout, self.notify)
        try:
            await self._notified
        finally:
            self._notified = loop.create_future()
            if timer:
                timer.cancel()
        if self._error:
            raise self._error


class _Head(NamedTuple):
    """A head is what the poll compares, to tell whether a run has changed."""

    status: Status
    seq: int
    last_post: int | None


class RunNotifier:
    """The notifier keeps the listeners of one Runtime, by the keys of their runs."""

    def __init__(self, store: Store) -> None:
        self.advanced_here: Container[str] = ()
        """This process is advancing these runs, so they need no polling."""
        self.relay = store if isinstance(store, Relay) else None
        self._store = store
        self._listeners: dict[str, list[Listener]] = {}
        self._polling: asyncio.Task[None] | None = None
        self._seen: dict[str, _Head | None] = {}

    @contextmanager
    def listen(self, run_id: str, *, streaming: bool = False) -> Iterator[Listener]:
        listener = Listener(streaming=streaming)
        self._listeners.setdefault(run_id, []).append(listener)
        self._seen.pop(run_id, None)  # the new listener may know less than the poll does
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll(), context=Context())
        try:
            yield listener
        finally:
            self._listeners[run_id].remove(listener)
            if not self._listeners[run_id]:
                del self._listeners[run_id]

    async def close(self) -> None:
        self.fail_all(StoreError("The Runtime was closed while this run was being followed."))
        # Forgotten, since the Runtime may be opened again on another loop.
        polling, self._polling = self._polling, None
        if polling:
            polling.cancel()
            await asyncio.wait([polling])

    async def _poll(self) -> None:
        while self._listeners:
            await asyncio.sleep(POLL * (1 + len(self._seen) / 200))
            others = [run_id for run_id in self._listeners if run_id not in self.advanced_here]
            try:
                heads = await self._heads(others) if others else {}
            except StoreError as error:
                self.fail_all(error)
                continue
            for run_id in others:
                if run_id not in self._seen or self._seen[run_id] != heads.get(run_id):
                    self._changed_elsewhere(run_id, heads.get(run_id))
            self._seen = {run_id: heads.get(run_id) for run_id in others}

    def _changed_elsewhere(self, run_id: str, head: _Head | None) -> None:
        """Wake a run's listeners. Those that do not stream have nothing to learn while it is under way."""
        is_under_way = head is not None and head.status in ("queued", "running")
        for listener in self._listeners.get(run_id, ()):
            if listener.streaming or not is_under_way:
                listener.notify()

    async def _heads(self, run_ids: list[str]) -> dict[str, _Head]:
        streamed = self.relay and [id for id in run_ids if any(one.streaming for one in self._listeners[id])]
        posts = await self.relay.last_posts(streamed) if self.relay and streamed else {}
        return {id: _Head(*head, posts.get(id)) for id, head in (await self._store.heads(run_ids)).items()}

    def followed(self) -> list[str]:
        """Return the keys of the runs that have a listener, and of the descendants that those wait for."""
        listeners = (listener for its in self._listeners.values() for listener in its)
        return [*self._listeners, *(run_id for listener in listeners for run_id in listener.descendants)]

    def publish(self, lease: Lease, delta: LiveDelta) -> None:
        """Give a delta to the listeners here, and through the store to those of other processes."""
        for listener in self._listeners.get(lease.run_id, ()):
            if listener.streaming:
                listener.add_delta(delta)
        if self.relay:
            self.relay.post(lease, delta.encode())

    def committed(self, run_id: str, records: Sequence[Record]) -> None:
        """Give durable records to the listeners that stream. The others sleep until the run is released."""
        for listener in self._listeners.get(run_id, ()):
            if listener.streaming:
                listener.add_records(records)

    def released(self, run_id: str, error: Exception | None = None) -> None:
        """Wake all of a run's listeners, since its status may have changed."""
        for listener in self._listeners.get(run_id, ()):
            listener.notify(error)

    def fail_all(self, error: Exception) -> None:
        for run_id in self._listeners:
            self.released(run_id, error)
