"""Runs a store's reads and writes on one SQLite connection. Waiting writes share one commit, on a thread.

Waking that thread costs as much as a commit to a fast disk, and far more than a look-up. So look-ups are
done on the event loop, and so are jobs that come few at a time while commits are quick. Neither waits
there for a lock.
"""

import asyncio
import os
import queue
import random
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sennit.errors import SennitError, StoreError
from sennit.journal.store import FORMAT
from sennit.stores.sqlite import schema

T = TypeVar("T")

APPLICATION_ID = 0x53454E4E  # "SENN"
BUSY_SECONDS = 30
QUICK_SECONDS = 0.001
FEW_JOBS = 3
STREAK_SECONDS = 0.002
"""A task that commits again and again gives the event loop a turn after this long."""
LOOK_UPS_IN_A_ROW = 32
"""After this many look-ups the event loop gets a turn, so that code which polls cannot starve it."""

_FIXES = {
    "SQLITE_FULL": "Free some disk space; everything committed so far is safe.",
    "SQLITE_IOERR": "Check that its disk is sound and has space; everything committed so far is safe.",
    "SQLITE_READONLY": "Give this user write access to the file and its folder.",
    "SQLITE_CANTOPEN": "Check that its folder exists, and that this user may write there.",
    "SQLITE_NOTADB": "It is not a Sennit store, and was left as it is. Choose another path.",
    "SQLITE_CORRUPT": "Restore it from a backup.",
    "SQLITE_BUSY": f"Another process has held its lock for {BUSY_SECONDS} s. Resume or end that process.",
}


class _Job(NamedTuple):
    work: Callable[[sqlite3.Connection], Any]
    writes: bool
    future: "asyncio.Future[Any]"


Outcome = tuple[Any, BaseException | None]


class SqliteFile:
    """This is one open database file, which does the jobs that are submitted to it in groups.

    A job that raises one of Sennit's errors must do so before it writes, because its group still commits.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._db: sqlite3.Connection
        self._location: str
        """This URI opens the file for reading, and stays right if the working directory changes."""
        self._in_use = threading.Lock()
        self._was_quick = False
        self._look_ups = 0
        self._lone_writer: int | None = None
        """This is the `id` of the task that made the last commit, if that commit had no company."""
        self._streak_ends: float | None = None
        self._gathered: list[_Job] = []
        """These are the jobs of this turn of the event loop."""
        self._queue: queue.SimpleQueue[list[_Job]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    async def open(self) -> None:
        self._loop, self._streak_ends = asyncio.get_running_loop(), None
        try:
            self._db = await asyncio.to_thread(_retry_while_busy, self._connect)
        except sqlite3.Error as error:
            raise self._explained(error) from None
        self._thread = threading.Thread(target=self._serve, name="sennit-sqlite", daemon=True)
        self._thread.start()

    async def close(self) -> None:
        if thread := self._thread:
            self._thread = None
            self._dispatch()
            self._queue.put([])
            await asyncio.to_thread(thread.join)

    def submit(self, work: Callable[[sqlite3.Connection], T], *, writes: bool = False) -> "asyncio.Future[T]":
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        if self._thread is None:
            future.set_exception(StoreError(f"The store {self.path} is closed."))
            return future
        if not self._gathered:
            self._loop.call_soon(self._dispatch)
        self._gathered.append(_Job(work, writes, future))
        return future

    def commit(self, work: Callable[[sqlite3.Connection], T]) -> "asyncio.Future[T]":
        """Submit a write. A task that has the file to itself does not wait for others to join its group."""
        task = asyncio.current_task()
        writer = None if task is None or self._gathered else id(task)
        is_alone, self._lone_writer = writer is not None and writer == self._lone_writer, writer
        if is_alone and self._thread and self._is_within_streak():
            job = _Job(work, True, self._loop.create_future())
            if self._do_on_loop([job]):
                return job.future
        return self.submit(work, writes=True)

    async def look_up(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Do a read that goes by an index, at once if the connection is free. It has no transaction."""
        self._look_ups += 1
        if self._look_ups % LOOK_UPS_IN_A_ROW == 0:
            await asyncio.sleep(0)
        if self._thread and self._in_use.acquire(False):
            try:
                return work(self._db)
            except Exception:  # the thread will wait for the lock or report the cause
                pass
            finally:
                self._in_use.release()
        return await self.submit(work)

    def write_and_wait(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Do one write and block until it is committed. Any thread may call this, with no event loop."""
        [(result, error)] = self._run_group([work], writes=True)
        if error:
            raise error
        return result  # type: ignore[no-any-return]

    async def read_apart(self, query: str, values: Sequence[Any]) -> list[Any]:
        """Run a long query on a connection and a thread of its own, so that it holds up no commit."""

        def read() -> list[Any]:
            with closing(sqlite3.connect(self._location, timeout=BUSY_SECONDS, uri=True)) as db:
                return db.execute(query, values).fetchall()

        if self._thread is None:
            raise StoreError(f"The store {self.path} is closed.")
        try:
            return await asyncio.to_thread(read)
        except sqlite3.Error as error:
            raise self._explained(error) from None

    async def empty_log(self) -> None:
        """Empty the write-ahead log, which holds copies of what has been deleted."""

        def attempt() -> bool:
            with self._in_use:
                return not self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]

        give_up = time.monotonic() + BUSY_SECONDS
        while not await asyncio.to_thread(_retry_while_busy, attempt):
            if time.monotonic() > give_up:
                raise StoreError(
                    f"The log of {self.path} still holds what was erased. {_FIXES['SQLITE_BUSY']}"
                )
            await asyncio.sleep(0.01)

    def copy_to(self, path: str) -> None:
        """Copy the file on a separate connection, which holds up no run. Only a whole copy gets the name."""
        target = Path(path).expanduser()
        unfinished = target.with_name(f"{target.name}.{os.getpid()}.part")
        if target.exists():
            raise StoreError(
                f"{path} exists already, and was left as it is. Choose a new name for the backup."
            )
        try:
            with (
                closing(sqlite3.connect(Path(self.path).expanduser())) as db,
                closing(sqlite3.connect(unfinished)) as copy,
            ):
                db.backup(copy)
            unfinished.rename(target)
        except (sqlite3.Error, OSError) as error:
            unfinished.unlink(missing_ok=True)
            raise StoreError(f"Cannot write the backup {path}: {error}. Check its folder and disk.") from None

    def _dispatch(self) -> None:
        jobs, self._gathered = self._gathered, []
        if jobs and not (len(jobs) <= FEW_JOBS and self._do_on_loop(jobs)):
            self._queue.put(jobs)

    def _do_on_loop(self, jobs: list[_Job]) -> bool:
        """Do these jobs now, or return False if that might hold up the event loop."""
        if not (self._was_quick and self._queue.empty() and self._in_use.acquire(False)):
            return False
        try:
            outcomes = self._transact([job.work for job in jobs], any(job.writes for job in jobs))
        except Exception:  # nothing was stored, and the thread will wait for the lock or report the cause
            self._was_quick = False
            return False
        finally:
            self._in_use.release()
        _resolve(jobs, outcomes)
        return True

    def _is_within_streak(self) -> bool:
        now = time.monotonic()
        if self._streak_ends is None:
            self._streak_ends = now + STREAK_SECONDS
            self._loop.call_soon(self._end_streak)
        return now < self._streak_ends

    def _end_streak(self) -> None:
        self._streak_ends = None

    def _serve(self) -> None:
        while True:
            waiting = [self._queue.get()]
            while not self._queue.empty():
                waiting.append(self._queue.get())
            for writes in (True, False):
                if group := [job for jobs in waiting for job in jobs if job.writes is writes]:
                    outcomes = self._run_group([job.work for job in group], writes)
                    with suppress(RuntimeError):  # the loop has closed, and nobody is waiting
                        self._loop.call_soon_threadsafe(_resolve, group, outcomes)
            if [] in waiting:
                with self._in_use:
                    return self._db.close()

    def _run_group(self, works: list[Callable[[sqlite3.Connection], Any]], writes: bool) -> list[Outcome]:
        def attempt() -> list[Outcome]:
            with self._in_use:
                return self._transact(works, writes)

        try:
            return _retry_while_busy(attempt)
        except Exception as error:
            if len(works) > 1 and not isinstance(error, sqlite3.OperationalError):
                # One job's bad value must not fail the others.
                return [outcome for work in works for outcome in self._run_group([work], writes)]
            return [(None, self._explained(error)) for _ in works]

    def _transact(self, works: list[Callable[[sqlite3.Connection], Any]], writes: bool) -> list[Outcome]:
        db, began = self._db, time.monotonic()
        outcomes: list[Outcome] = []
        try:
            db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            for work in works:
                try:
                    outcomes.append((work(db), None))
                except SennitError as refusal:
                    outcomes.append((None, refusal))
            db.execute("COMMIT")
        except BaseException:
            with suppress(sqlite3.Error):  # SQLite may have rolled back already
                db.execute("ROLLBACK")
            raise
        if writes:
            self._was_quick = time.monotonic() - began < QUICK_SECONDS
        return outcomes

    def _connect(self) -> sqlite3.Connection:
        file = Path(self.path).expanduser()
        self._location = f"{file.absolute().as_uri()}?mode=ro"
        db = sqlite3.connect(file, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            schema.add_functions(db)
            found = self._format(db)
            db.executescript("PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA secure_delete=ON")
            if found < FORMAT:
                self._upgrade(db)
        except BaseException:
            db.close()
            raise
        return db

    def _format(self, db: sqlite3.Connection) -> int:
        """Return 0 for a new file. This only reads, so that a file that is refused stays as it was."""
        application, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if application != APPLICATION_ID and (application or version or tables):
            raise StoreError(f"Cannot use the store {self.path}. {_FIXES['SQLITE_NOTADB']}")
        if version > FORMAT:
            raise StoreError(
                f"The store {self.path} has format {version}, from a newer version of Sennit; this one reads "
                f"up to {FORMAT}. It was left as it is. Upgrade Sennit."
            )
        return int(version) if tables else 0

    def _upgrade(self, db: sqlite3.Connection) -> None:
        """Bring the file to today's format. If this fails, closing the connection rolls it all back."""
        db.execute("PRAGMA journal_mode=WAL")
        db.execute("BEGIN IMMEDIATE")
        schema.upgrade(db, self._format(db))  # read again, since another process may have come first
        db.execute(f"PRAGMA application_id={APPLICATION_ID}")
        db.execute("COMMIT")

    def _explained(self, error: Exception) -> StoreError:
        code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
        return StoreError(f"Cannot use the store {self.path}: {error}. {_FIXES.get(code, '')}".strip())


def _retry_while_busy(attempt: Callable[[], T]) -> T:
    """Wait out other processes. SQLite's own waiting backs off so far that a busy writer starves it."""
    give_up = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            return attempt()
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > give_up:
                raise
            time.sleep(random.uniform(0, 0.002))


def _resolve(jobs: list[_Job], outcomes: list[Outcome]) -> None:
    for job, (result, error) in zip(jobs, outcomes, strict=True):
        if job.future.done():
            continue
        if error:
            job.future.set_exception(error)
        else:
            job.future.set_result(result)
