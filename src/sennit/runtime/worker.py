"""Advances the runs that a scheduler hands it, and drains them when it closes."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import Any

from sennit.core.clock import Clock
from sennit.core.deltas import LiveItem
from sennit.core.deps import provided
from sennit.core.effects import escapes
from sennit.core.execution import Durable, Execution, WorkerState
from sennit.journal import kinds
from sennit.journal.records import Record
from sennit.journal.store import RunRow, Store
from sennit.runtime.advance import advance
from sennit.runtime.isolation import Isolation
from sennit.runtime.leases import Leases
from sennit.runtime.notifications import (
    LiveDelta,
    Observer,
    PromptObserver,
    RunNotifier,
    notify_observers,
    show_prompt,
)
from sennit.runtime.parking import ParkedRuns
from sennit.runtime.periodic import PeriodicTask, report

POLL = 0.1
"""The store is checked at this interval, in seconds, for what other processes and timers have done."""
MAX_ACTIVE = 2000


@dataclass(frozen=True)
class WorkerOptions:
    """These are the options of a Runtime that its worker and schedulers need."""

    clock: Clock
    lease: float
    deps: Any
    takes_all: bool
    """If false, the worker claims only the runs that this process is waiting for."""
    most_running: int | None
    drain: float
    observers: Sequence[Observer] = ()
    most_per_tenant: int | None = None

    @property
    def is_capped(self) -> bool:
        return bool(self.most_running or self.most_per_tenant)


class Worker:
    """A worker holds the leases of this process's runs, and advances each in a task of its own."""

    def __init__(
        self,
        store: Store,
        state: WorkerState,
        notifier: RunNotifier,
        options: WorkerOptions,
        on_release: Callable[[], None],
    ) -> None:
        self.active: dict[str, Execution] = {}
        self.store, self.state, self.notifier, self.options = store, state, notifier, options
        self._on_release = on_release
        notifier.advanced_here = state.active = self.active
        self._loop = asyncio.get_running_loop()
        # Runs get a context of their own, so nothing leaks in from whoever opened the Runtime.
        self._context = Context()
        self._context.run(provided.set, options.deps)
        self._tasks: set[asyncio.Task[None]] = set()
        self.inboxes = PeriodicTask(self._read_inboxes, POLL)
        self.leases = Leases(store, self.active, options.lease)
        self._isolation = Isolation(options.drain)
        self._parked = ParkedRuns()
        self._begins_effects = True
        escapes.workers[id(self)] = self._loop, self.active

    def may_claim(self) -> bool:
        """Tell whether a scheduler should look for more runs for this worker now."""
        return self.leases.may_claim() and not self._isolation.needs_the_worker

    def text_so_far(self, run_id: str) -> list[LiveDelta]:
        """Return the text of the replies that a run is streaming, for a listener who comes late."""
        execution = self.active.get(run_id)
        return (
            [
                LiveDelta(item, reply.labels, execution.journal.last.seq)
                for reply in execution.streams.open
                for item in reply.so_far()
            ]
            if execution and execution.journal.last
            else []
        )

    async def take(self, only: Collection[str] | None) -> None:
        """Lease the runs that are due, or only these, and begin them."""
        if self.state.runnables and (room := MAX_ACTIVE - len(self.active)) > 0:
            options, names = self.options, list(self.state.runnables)
            bounds: dict[str, Any] = {"limit": room, "only": only, "most_running": options.most_running}
            bounds["most_per_tenant"] = options.most_per_tenant
            # A lease that looks expired is no reason to take over a run that is alive in this very worker.
            bounds["skip"] = list(self.active)
            for row in await self.store.claim(names, now=options.clock.now(), lease=options.lease, **bounds):
                self.begin(row)

    def begin(self, row: RunRow) -> "asyncio.Task[None]":
        """Advance a claimed run. The returned task ends when the run is released, and raises nothing."""
        if superseded := self.active.get(row.id):
            superseded.activity.interrupt("lost")
        self._activate(execution := Execution(self.options.clock, Durable(self.store, row, self.state)), row)
        # Whoever submitted the run stored this record, perhaps in a process with no observers.
        if self.options.observers and row.last.kind in (kinds.STARTED, kinds.FORKED):
            notify_observers(self.options.observers, row, [row.last])
        if row.epoch > 1:  # listeners must first catch up with what another worker has done
            self.notifier.released(row.id)
        task = self._loop.create_task(self._advance(execution), context=self._context.copy())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _activate(self, execution: Execution, row: RunRow) -> None:
        """Make an execution the one that has its run, and connect it to the leases and the listeners."""
        self.active[row.id] = execution
        execution.journal.writer.on_saved = partial(self.leases.committed, execution.lease)
        execution.journal.writer.on_records = partial(self._on_records, execution, row)
        execution.journal.writer.may_retry = partial(self.leases.may_retry, execution.lease)
        if not self._begins_effects:
            execution.activity.stop_effects()
        execution.streams.listener = partial(self._on_delta, execution)
        readers: list[PromptObserver] = [o for o in self.options.observers if isinstance(o, PromptObserver)]
        if readers:
            execution.streams.on_prompt = partial(show_prompt, readers, row)

    async def close(self) -> None:
        """Let the runs go on for the time to drain, and then release the rest.

        No effect begins in the second half of that time, so only one that takes longer can be cut off.
        """
        self._isolation.close()
        try:
            await self._wait_for_runs(self.options.drain / 2)
            self._begins_effects = False
            for execution in self.active.values():
                execution.activity.stop_effects()
            await self._wait_for_runs(self.options.drain / 2)
        finally:
            self.leases.stop_retrying()
            for execution in self.active.values():
                execution.activity.interrupt("close")
            await self._wait_for_runs(None)
            await self._parked.close()
            escapes.workers.pop(id(self), None)
            await self.inboxes.end()
            await self.leases.close()

    async def _wait_for_runs(self, timeout: float | None) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout)

    async def _read_inboxes(self) -> None:
        await self.leases.drop_taken()
        for run_id, last in (await self.store.signalled() if self.active else {}).items():
            if (
                (execution := self.active.get(run_id))
                and execution.journal.last
                and last > execution.inbox.seen
            ):
                await execution.inbox.refresh()

    async def _advance(self, execution: Execution) -> None:
        run_id, error = execution.lease.run_id, None
        try:
            if run_id in self._parked and (execution := await self._parked.instead_of(execution)).is_parked:
                assert execution.durable is not None
                self._activate(execution, execution.durable.row)
            await advance(execution, self._isolation)
        except Exception as failed:
            report(error := failed)
        finally:
            was_in_the_way = self._is_in_the_way(execution)
            if self.active.get(run_id) is execution:
                del self.active[run_id]
            self._isolation.leave(execution)
            self.leases.released(execution.lease, error)
            if execution.is_parked:
                self._parked.add(execution)
            else:
                execution.close()
            self.notifier.released(run_id, error)
            if was_in_the_way:
                self._on_release()
            if execution.durable and execution.durable.row.parent:
                self.inboxes.poke()  # its parent may be in memory here

    def _is_in_the_way(self, execution: Execution) -> bool:
        """Tell whether releasing this run may let another begin, or the same one again."""
        assert execution.durable is not None
        row, last = execution.durable.row, execution.journal.last
        is_over = last is not None and last.kind == kinds.DONE and "successor" not in last.meta
        has_room = len(self.active) < MAX_ACTIVE and not self.options.is_capped
        is_alone = row.thread is None and row.parent is None and not execution.budget.spent.children
        return not (is_over and has_room and is_alone) or self._isolation.needs_the_worker

    def _on_delta(self, execution: Execution, delta: LiveItem, labels: frozenset[str]) -> None:
        assert execution.journal.last is not None
        self.notifier.publish(execution.lease, LiveDelta(delta, labels, execution.journal.last.seq))

    def _on_records(self, execution: Execution, row: RunRow, records: list[Record]) -> None:
        self._isolation.see_commit(execution, records)
        self.notifier.committed(row.id, records)
        if self.options.observers:
            notify_observers(self.options.observers, row, records)
