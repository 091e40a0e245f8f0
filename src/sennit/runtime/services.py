"""Starts and stops, in the right order, what works in the background while a Runtime is open."""

import asyncio
from functools import partial

from sennit.core.execution import WorkerState
from sennit.core.lazy_tasks import keep_tasks_lazy
from sennit.journal.store import Store
from sennit.runtime.notifications import RunNotifier
from sennit.runtime.outbox import Outbox
from sennit.runtime.periodic import PeriodicTask
from sennit.runtime.scheduler import BACKGROUND_INTERVAL, LocalScheduler, Scheduler
from sennit.runtime.temporal import Temporal
from sennit.runtime.worker import POLL, Worker, WorkerOptions


class BackgroundServices:
    """The background services are a Runtime's worker, its schedulers and its sender of alerts."""

    def __init__(
        self,
        store: Store,
        state: WorkerState,
        notifier: RunNotifier,
        outbox: Outbox,
        temporal: Temporal | None,
    ) -> None:
        self.worker: Worker | None = None
        self.state, self.notifier = state, notifier
        self._store, self._outbox, self._temporal = store, outbox, temporal
        self._schedulers: list[Scheduler] = []
        self._alerting: PeriodicTask | None = None

    async def open(self, options: WorkerOptions, *, works: bool) -> None:
        keep_tasks_lazy(asyncio.get_running_loop())
        if works:
            self.state.locks.clear()  # they belong to one event loop
            self.state.look_for_work = self.poke
            self.state.has_places_to_spare = options.takes_all and not options.is_capped
            self.worker = Worker(self._store, self.state, self.notifier, options, self._poke_schedulers)
        if self._temporal:
            from sennit.runtime.temporal.scheduler import TemporalScheduler

            # One that only advances the runs that it awaits must not be dealt strangers' runs.
            worker = self.worker if options.takes_all else None
            self._schedulers.append(
                await TemporalScheduler.open(self._temporal, self._store, options, worker)
            )
        if self.worker and not (self._temporal and options.takes_all):
            self._schedulers.append(LocalScheduler(self.worker))
        if works and self._outbox.receivers:
            self._alerting = PeriodicTask(
                partial(self._outbox.deliver, self._store, options.clock), BACKGROUND_INTERVAL
            )

    def poke(self, *, is_signal: bool = False) -> None:
        """Look for due runs at once, and with `is_signal` at the inboxes of the running ones too."""
        self._poke_schedulers()
        if is_signal and self.worker:
            self.worker.inboxes.poke()

    def check_health(self) -> None:
        """Raise a StoreError if this Runtime has a worker, and it cannot commit."""
        if self.worker:
            self.worker.leases.check_health()

    async def close(self) -> None:
        worker, schedulers, alerting = self.worker, self._schedulers, self._alerting
        try:
            for scheduler in schedulers:
                await scheduler.stop()
        finally:
            if worker:
                await worker.close()
            self.worker, self._schedulers, self._alerting = None, [], None
            self.state.warm.clear()
            for scheduler in schedulers:
                await scheduler.close()
            if alerting and worker:
                # Alerts get a last chance. Those that do not go out stay in the store for the next worker.
                await alerting.end(max(worker.options.drain, POLL))

    def _poke_schedulers(self) -> None:
        for scheduler in self._schedulers:
            scheduler.poke()
