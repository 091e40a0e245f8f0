"""Hands a run's new records to the store, with one batch in flight at a time so that order holds."""

import asyncio
import weakref
from collections.abc import Callable
from contextvars import Context
from functools import partial

from sennit.errors import StoreError
from sennit.journal.blobs import Holder
from sennit.journal.file_storage import Files, run_holder
from sennit.journal.records import Record
from sennit.journal.store import Batch, Lease, RunRow, Store, Unavailable

RETRY_PAUSE = 0.1


class Writer:
    """A writer commits all that one run stores under its lease. The bytes of its files go first."""

    def __init__(self, store: Store | None, lease: Lease, on_error: Callable[[BaseException], None]) -> None:
        self.batch = Batch()
        """The next commit will store this."""
        self.error: BaseException | None = None
        self.on_saved: Callable[[], None] | None = None
        self.on_records: Callable[[list[Record]], None] | None = None
        self.may_retry: Callable[[Unavailable, float], bool] | None = None
        """It gets a commit's error and the seconds since the first try, and says whether to try again."""
        self.files: Files | None = None
        """These are the run's files, once `use_files` has been called."""
        self._run: RunRow | None = None
        self._sent_at = 0.0
        self._store = store
        self._lease = lease
        self._on_error = on_error
        self._in_flight = False
        self._waiters: list[asyncio.Future[None]] = []

    def use_files(self, files: Files, run: RunRow) -> None:
        """Store the files that the run encodes ahead of each batch."""
        self.files, self._run = files, run
        # Like a failed commit, a failed read ends the execution, and is never the outcome of a call.
        files.on_outage = partial(_report_outage, asyncio.get_running_loop(), weakref.ref(self))

    def commit(self) -> "asyncio.Future[None] | None":
        """Store the batch, and return what to await, or None if it is durable already.

        After a failed save nothing more is stored, and waiters are cancelled rather than given the error,
        so that user code cannot catch it and carry on.
        """
        waiters = self._waiters
        if not self._in_flight and self.error is None and self._send():
            return None
        waiter = asyncio.get_running_loop().create_future()
        waiters.append(waiter)
        if self.error is not None:
            waiter.cancel()
        return waiter

    def _send(self) -> bool:
        batch, self.batch = self.batch, Batch()
        if self._store is None:
            return True
        has_files = self.files is not None and self.files.known
        saving = self._store_batch(batch) if has_files else self._store.commit(self._lease, batch)
        if saving.done() and not self._waiters and saving.exception() is None:
            self._saved(batch)
            return True
        self._sent_at = saving.get_loop().time()
        saving.add_done_callback(partial(self._settle, batch, self._waiters))
        self._in_flight, self._waiters = True, []
        return False

    def _store_batch(self, batch: Batch) -> "asyncio.Future[None]":
        assert self._store is not None
        if (files := self.files) and (files.unsaved or (files.known and batch.kept)):
            # In a context of its own, so that it is not taken for a task of the run's code.
            return asyncio.get_running_loop().create_task(self._store_after_files(batch), context=Context())
        return self._store.commit(self._lease, batch)

    async def _store_after_files(self, batch: Batch) -> None:
        run = self._run
        assert self._store is not None and self.files is not None and run is not None
        await self.files.save_readable(run_holder(run))
        if run.thread is not None:  # which outlives its runs
            await self.files.share(Holder(run.tenant, "thread", run.thread), (k.value for k in batch.kept))
        await self._store.commit(self._lease, batch)

    def _settle(
        self, batch: Batch, waiters: "list[asyncio.Future[None]]", saving: "asyncio.Future[None]"
    ) -> None:
        error = asyncio.CancelledError() if saving.cancelled() else saving.exception()
        loop = saving.get_loop()
        if (
            isinstance(error, Unavailable)
            and self.may_retry
            and self.may_retry(error, loop.time() - self._sent_at)
        ):
            loop.call_later(RETRY_PAUSE, self._send_again, batch, waiters)
            return
        self._in_flight = False
        if error is not None:
            self.error = error
            self._on_error(error)
            for waiter in (*waiters, *self._waiters):
                waiter.cancel()
            return
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._saved(batch)
        if self.error is not None:  # reading a file has failed meanwhile
            for waiter in self._waiters:
                waiter.cancel()
        elif self._waiters:
            self._send()

    def _send_again(self, batch: Batch, waiters: "list[asyncio.Future[None]]") -> None:
        """Repeat a commit. The first try may have been stored, but a store keeps the same batch once."""
        self._store_batch(batch).add_done_callback(partial(self._settle, batch, waiters))

    def _saved(self, batch: Batch) -> None:
        if self.on_records and batch.records:
            self.on_records(batch.records)
        if self.on_saved:
            self.on_saved()


def _report_outage(loop: asyncio.AbstractEventLoop, writer: "weakref.ref[Writer]", error: StoreError) -> None:
    """Stop a run's writes, from any thread. A File may outlive its run, and must not keep that in memory."""
    if (alive := writer()) and not loop.is_closed():
        alive.error = alive.error or error
        loop.call_soon_threadsafe(alive._on_error, error)
