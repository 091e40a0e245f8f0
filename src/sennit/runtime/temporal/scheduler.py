"""Lets Temporal hand threads to workers, notice dead workers and keep the timers. It sees only hashes.

The store notes, in the transaction that makes work, that Temporal must be notified. Any process then does
that, so an accepted run is never known to the store alone for good.

A workflow costs about ten times as much as a short run. So when Temporal falls behind, workers take the
backlog from the store in one go, and the threads that it has not heard of by then need no workflow.
"""

import asyncio
from contextvars import Context
from datetime import timedelta
from typing import Self

from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import Priority
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorSimpleMaximum
from temporalio.worker import Worker as TemporalWorker

from sennit.errors import StoreError
from sennit.journal.store import Batch, Lease, Release, RunRow, Store
from sennit.runtime.cron import fire_due, next_tick
from sennit.runtime.periodic import PeriodicTask, report
from sennit.runtime.temporal import Temporal, TemporalStore
from sennit.runtime.temporal.workflow import Thread
from sennit.runtime.worker import MAX_ACTIVE, Worker, WorkerOptions

SCHEDULES = "schedules"
"""This stands in place of a thread's hash for the workflow that fires the schedules' ticks."""
HEARTBEAT_INTERVAL = 1
POLL_INTERVAL = 0.5
"""This many seconds pass between looks for notifications that other processes have left."""
LATE_AFTER = 1.0
"""Temporal has fallen behind when a run has been due for this many seconds."""
NOTIFICATIONS_AT_ONCE = 20
CALL_TIMEOUT = 5
"""A call to Temporal may take this many seconds."""


class TemporalScheduler:
    """This scheduler notifies Temporal of new work and, with a worker, does the work that it hands out."""

    def __init__(
        self,
        client: Client,
        temporal: Temporal,
        store: TemporalStore,
        options: WorkerOptions,
        worker: Worker | None,
    ) -> None:
        self._client, self._temporal, self._store = client, temporal, store
        self._options, self._worker = options, worker
        # Stores that share a namespace must not be dealt each other's work.
        self._queue = f"{temporal.task_queue}.{store.id}"
        self._notified_tick: tuple[float | None, float] = None, 0
        self._stopping = asyncio.Event()
        self._notifying = PeriodicTask(self._notify, POLL_INTERVAL)
        self._scheduling = PeriodicTask(self._notify_of_schedules, POLL_INTERVAL) if worker else None
        self._filling = PeriodicTask(self._fill_free_places, POLL_INTERVAL) if worker else None
        self._serving = asyncio.create_task(self._serve(), context=Context()) if worker else None

    @classmethod
    async def open(
        cls, temporal: Temporal, store: Store, options: WorkerOptions, worker: Worker | None
    ) -> Self:
        assert isinstance(store, TemporalStore)
        return cls(await _connect(temporal), temporal, store, options, worker)

    def poke(self) -> None:
        self._notifying.poke()
        if self._filling and self._options.is_capped:
            self._filling.poke()

    async def stop(self) -> None:
        self._stopping.set()
        if self._filling:
            await self._filling.end()

    async def close(self) -> None:
        """Stop notifying and polling. A notification that is not sent stays in the store for others."""
        await asyncio.gather(
            *(task.end(CALL_TIMEOUT) for task in (self._notifying, self._scheduling) if task)
        )
        if self._serving:
            await asyncio.wait([self._serving], timeout=CALL_TIMEOUT)
            self._serving.cancel()

    async def _notify(self) -> None:
        due = await self._store.reserve_notifications(NOTIFICATIONS_AT_ONCE)
        for outcome in await asyncio.gather(
            *(self._notify_of(*item) for item in due), return_exceptions=True
        ):
            if outcome:
                raise outcome
        if due:
            self.poke()

    async def _notify_of(self, thread_hash: int, stamp: int, priority: int, queue: str) -> None:
        await self._wake(str(thread_hash), _fair_priority(queue, priority))
        await self._store.mark_notified(thread_hash, self._options.clock.now(), stamp)

    async def _notify_of_schedules(self) -> None:
        """Wake the schedules' workflow if the next tick has changed, or Temporal seems to have lost it."""
        tick = await next_tick(self._store)
        now = self._options.clock.now()
        notified, at = self._notified_tick
        if tick is not None and (tick != notified or now > max(tick, at) + 30):
            await self._wake(SCHEDULES, Priority(fairness_key=SCHEDULES))
            self._notified_tick = tick, now

    async def _wake(self, thread_hash: str, priority: Priority) -> None:
        try:
            await self._client.start_workflow(
                Thread.run,
                args=[thread_hash, max(self._options.lease, 3 * HEARTBEAT_INTERVAL)],
                # Without the queue in the id, a workflow on one that nobody polls would swallow every wake.
                id=f"thread:{self._queue}:{thread_hash}",
                task_queue=self._queue,
                start_signal="wake",
                priority=priority,
                task_timeout=timedelta(seconds=CALL_TIMEOUT),
                rpc_timeout=timedelta(seconds=CALL_TIMEOUT),
            )
        except RPCError as error:
            raise StoreError(
                f"Cannot reach Temporal at {self._temporal.address}: {error.message}. Runs are still "
                "accepted, and go on when it is back."
            ) from None

    async def _serve(self) -> None:
        while not self._stopping.is_set():
            # A frozen worker sits on one task for each open poll, and on each workflow that it has cached.
            poller = TemporalWorker(
                self._client,
                task_queue=self._queue,
                workflows=[Thread],
                activities=[self._advance],
                max_cached_workflows=0,
                max_concurrent_activities=MAX_ACTIVE,
                workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
                activity_task_poller_behavior=PollerBehaviorSimpleMaximum(2),
                max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_INTERVAL),
                disable_eager_activity_execution=True,
                graceful_shutdown_timeout=timedelta(seconds=self._options.drain + CALL_TIMEOUT),
            )
            polling, stopping = asyncio.create_task(poller.run()), asyncio.create_task(self._stopping.wait())
            await asyncio.wait([polling, stopping], return_when="FIRST_COMPLETED")
            if polling.done():
                stopping.cancel()
                report(polling.exception() or StoreError("Temporal's worker has stopped, and starts again."))
                await asyncio.sleep(1)
            else:
                await poller.shutdown()

    @activity.defn(name="advance")
    async def _advance(self, thread_hash: str) -> float | None:
        """Advance a thread. Return the seconds until there is more to do, or None to wait for a wake."""
        work = asyncio.create_task(
            self._fire() if thread_hash == SCHEDULES else self._advance_thread(int(thread_hash))
        )
        work.add_done_callback(lambda work: work.cancelled() or work.exception())
        # Temporal's cancel only means that it has given up on this worker. The run goes on under its lease.
        while not (await asyncio.wait([work], timeout=HEARTBEAT_INTERVAL))[0]:
            activity.heartbeat()
        try:
            return work.result()
        except StoreError as error:
            raise _retry(str(error)) from None

    async def _advance_thread(self, thread_hash: int) -> float | None:
        store, options = self._store, self._options
        while not self._stopping.is_set():
            rows = await self._claim(thread_hash)
            for row in rows:
                assert self._worker is not None
                if self._stopping.is_set():  # the worker may have closed during the claim
                    await store.commit(Lease(row.id, row.epoch), Batch(release=Release("queued")))
                else:
                    await self._worker.begin(row)
            if (wait := await store.mark_notified(thread_hash, options.clock.now())) is None or wait > 0:
                return wait
            if not rows:
                raise _retry("This worker lacks the code of the run that is due, or has no place for it.")
        raise _retry("This worker is stopping.")

    async def _claim(self, thread_hash: int) -> list[RunRow]:
        worker, options = self._worker, self._options
        assert worker is not None
        if self._filling and options.is_capped:
            self._filling.poke()
        if options.is_capped or not worker.may_claim():
            return []
        return await self._store.claim_threads(
            [thread_hash],
            worker.state.runnables,
            now=options.clock.now(),
            lease=options.lease,
            most_running=None,
            skip=list(worker.active),
        )

    async def _fill_free_places(self) -> None:
        """Take runs in the store's order if Temporal is behind, and always under a cap.

        Temporal could not keep to that order there, since its retries come in any order.
        """
        worker = self._worker
        assert worker is not None
        if not worker.may_claim() or self._stopping.is_set():
            return
        if self._options.is_capped or await self._store.has_late_run(worker.state.runnables, LATE_AFTER):
            await worker.take(None)

    async def _fire(self) -> float | None:
        await fire_due(self._store, self._options.clock.now())
        self.poke()
        tick = await next_tick(self._store)
        return None if tick is None else max(tick - self._options.clock.now(), 0)


def _fair_priority(queue: str, priority: int) -> Priority:
    """Give each of a tenant's three levels of priority turns of its own, the higher ones more often.

    A `priority_key` would not do: Temporal applies it before fairness, so one tenant could starve the others.
    """
    level = (priority > 0) - (priority < 0)
    return Priority(fairness_key=f"{queue}:{level}", fairness_weight=4.0**level)


def _retry(why: str) -> ApplicationError:
    """Return an error that makes Temporal try again, which adds nothing to the history."""
    return ApplicationError(why, category=ApplicationErrorCategory.BENIGN)


async def _connect(temporal: Temporal) -> Client:
    try:
        async with asyncio.timeout(2 * CALL_TIMEOUT):
            client = await Client.connect(
                temporal.address, namespace=temporal.namespace, tls=temporal.tls, api_key=temporal.api_key
            )
            await client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=temporal.namespace)
            )
    except (RuntimeError, ValueError, RPCError, TimeoutError) as error:
        cause = str(error).rstrip(".") or "it does not answer"
        raise StoreError(
            f"Cannot use Temporal at {temporal.address}: {cause}. Check that it runs there, has the "
            f"namespace {temporal.namespace!r}, and takes these TLS settings and this API key."
        ) from None
    return client
