"""Holds the parts that a run has while it is in memory."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from sennit.core.activity import Activity
from sennit.core.budgets import DEFAULT_BOUNDS, Budget
from sennit.core.clock import Clock
from sennit.core.fork_policy import NOT_A_FORK, ForkPolicy
from sennit.core.inbox import Inbox
from sennit.core.recorder import Recorder
from sennit.core.replay import Replay
from sennit.core.writer import Writer
from sennit.errors import StoreError
from sennit.journal.records import secret_of
from sennit.journal.run_ids import public_id
from sennit.journal.store import Lease, RunRow, Store
from sennit.journal.warm import WarmValues

if TYPE_CHECKING:
    from sennit.core.accounts import AccountName, Ledger
    from sennit.core.deltas import Listener, LiveReply

T = TypeVar("T")


@dataclass
class WorkerState:
    """This is what the runs of one worker share."""

    runnables: Mapping[str, Any] = field(default_factory=dict)
    """These are the Runnables that the worker can advance, by name."""
    resolve: Callable[[Any], Any] = lambda runnable: runnable
    """This returns a Runnable, or raises if no worker could recover its runs."""
    look_for_work: Callable[..., None] = lambda is_signal=False: None
    """This tells the worker that a run has just stored a new run, or with `is_signal` a signal."""
    has_places_to_spare: bool = False
    """A run that stays in memory keeps no other from being taken."""
    receivers: Collection[str] = ()
    """These name the receivers of alerts."""
    seen_once: dict[str, str] = field(default_factory=dict)
    """This has the function behind each `once` effect that has been called, by the effect's name."""
    models: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    """This has the models that each replay was given, by the run's key."""
    active: Container[str] = ()
    """These are the keys of the runs that the worker is advancing."""
    locks: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    ledgers: "WeakValueDictionary[AccountName, Ledger]" = field(default_factory=WeakValueDictionary)
    """A ledger lasts for as long as it has changes to store."""
    last_replaced: Any = None
    """These are the `ReplacedRuns` that a child has asked for last, which its siblings will need too."""
    warm: WarmValues = field(default_factory=WarmValues)


class Durable(NamedTuple):
    """This is what a Runtime gives a run. A call that is made with no Runtime has none of it."""

    store: Store
    row: RunRow
    worker: WorkerState


class Streams:
    """These are the replies that one execution is streaming, and who listens to them."""

    def __init__(self) -> None:
        self.listener: Listener = lambda item, labels: None
        self.open: set[LiveReply] = set()
        self.on_prompt: Callable[[str, Sequence[Any] | None], None] | None = None
        """It gets each model call's path and messages, or None for messages that may hold private text."""


class Locals:
    """These are objects that last as long as one execution, found by their class and an optional key."""

    def __init__(self) -> None:
        self._objects: dict[tuple[type, Hashable], Any] = {}

    def get(self, cls: type[T], key: Hashable = None) -> T | None:
        return self._objects.get((cls, key))

    def add(self, value: T, key: Hashable = None) -> T:
        """Keep an object and return it, or return the one that another branch has added meanwhile."""
        return self._objects.setdefault((type(value), key), value)  # type: ignore[no-any-return]

    def of(self, cls: type[T], key: Hashable = None) -> T:
        """Return the object of this class, which is made with no arguments when it is first needed."""
        found = self._objects.get((cls, key))
        return self.add(cls(), key) if found is None else found

    def keep_only(self, classes: Container[type]) -> None:
        self._objects = {key: value for key, value in self._objects.items() if key[0] in classes}


class Execution:
    """An execution is one period of a run in memory, until it ends or every branch is blocked.

    It only holds the parts together. `driver` runs the code, and `calls` records what the code does.
    """

    is_parked = False
    """Its code is suspended at a question, although the run has been released: see `runtime.parking`."""

    def __init__(self, clock: Clock, durable: Durable | None = None, *, is_dry: bool = False) -> None:
        """Make the parts. With `is_dry`, nothing is stored, and the run stops where it would do new work."""
        self.clock = clock
        self.durable = durable
        self.is_dry = is_dry
        self.lease = Lease(durable.row.id, durable.row.epoch) if durable else Lease(os.urandom(16).hex(), 0)
        self.run_id = public_id(self.lease.run_id)
        """This is the id that users see, without the tenant."""
        self.activity = activity = Activity(clock)
        self.woke_at = activity.loop.time()
        self.started_at = durable.row.first.at / 1e6 if durable else clock.now()
        store = durable.store if durable else None
        writer = Writer(None if is_dry else store, self.lease, lambda _: activity.interrupt("lost"))
        self.journal = Recorder(clock, writer, is_stored=durable is not None)
        self.replay = Replay(activity)
        self.inbox = Inbox(store, self.lease.run_id, activity, writer)
        self.budget = Budget(clock.now(), defaults=DEFAULT_BOUNDS)
        self.fork: ForkPolicy = NOT_A_FORK
        self.streams = Streams()
        self.locals = Locals()
        self.on_checkpoint: Callable[[Callable[[], Any]], None] | None = None
        """It is set if a snapshot is due: see `RunContext.checkpoint`."""

    def lease_again(self, durable: Durable) -> None:
        """Give a parked execution the lease with which its run has been claimed again."""
        activity, files = self.activity, self.journal.writer.files
        assert files is not None
        self.durable, self.lease = durable, Lease(durable.row.id, durable.row.epoch)
        self.woke_at, activity.unwinding = activity.loop.time(), False
        writer = Writer(durable.store, self.lease, lambda _: activity.interrupt("lost"))
        writer.use_files(files, durable.row)
        self.journal.writer = self.inbox.writer = writer

    @property
    def secret(self) -> bytes:
        """Return the bytes that salt each hash that people see, so that none gives an argument away."""
        return secret_of(self.durable.row.first) if self.durable else b""

    @property
    def original(self) -> RunRow | None:
        """Return the run whose thread and user this one reads: itself, or the first source of a fork."""
        return self.fork.original or (self.durable.row if self.durable else None)

    @property
    def worker(self) -> WorkerState:
        return self.durable.worker if self.durable else self.locals.of(WorkerState)

    @property
    def is_isolated(self) -> bool:
        """Tell whether it must leave alone what other runs can see."""
        return self.is_dry or self.fork.is_isolated

    async def is_lease_alive(self, lease: tuple[str, int]) -> bool:
        """Tell whether some worker still holds a lease, and so may be at work under it."""
        assert self.durable is not None
        run_id, epoch = lease
        holder = await self.durable.store.run(run_id)
        if holder is None or holder.epoch != epoch:
            return False
        return run_id in self.worker.active or (holder.due or 0) > time.time()

    async def stored(self, request: Awaitable[T]) -> T:
        """Await the store inside a call. A failure ends the execution, and is never the call's outcome."""
        try:
            return await request
        except StoreError as error:
            writer = self.journal.writer
            writer.error = writer.error or error
            self.activity.interrupt("lost")
            raise asyncio.CancelledError from error

    def close(self) -> None:
        """Cut the cycles, so that a run's memory goes as it ends, and not when the collector next looks."""
        activity, root = self.activity, self.activity.root
        if root and not root.is_open and not activity.branches:  # or else code may still be at work
            root.task = activity.root = self.on_checkpoint = None
            del self.journal.writer, self.inbox, self.streams, self.locals
