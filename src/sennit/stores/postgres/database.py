"""Sends requests to PostgreSQL in groups, over a pool that is used from threads to suit any event loop.

Every request has a deadline. One whose connection breaks or goes silent is sent again on another connection,
so each statement must be harmless to repeat. The store numbers its groups of writes to make them so.
"""

import asyncio
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from typing import Any, Generic, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import QueryCanceled, ReadOnlySqlTransaction
from psycopg_pool import ConnectionPool, PoolTimeout

from sennit.errors import StoreError, UsageError
from sennit.journal.store import Unavailable
from sennit.stores.address import is_misread, without_secrets
from sennit.stores.postgres import schema
from sennit.stores.postgres.connection import DEADLINE, Connection, NoAnswer
from sennit.stores.postgres.direct import DirectStatement
from sennit.stores.postgres.text import escaped, restored

T = TypeVar("T")

CONNECTIONS = 6
RECONNECT_SECONDS = 10
"""A request waits this long for a server that has gone away. A restart is usually over by then."""
SLOW_READ_SECONDS = 30
"""A read gets this long once it has missed its first deadline, since a search of a large store is slow."""
SLOW_WRITE_SECONDS = 8
"""A write gets less time, because every other write of the process waits behind it."""
GROUP_SIZE = 200
"""A group has at most this many requests. Each takes up to two of the server's locks."""
GROUP_BYTES = 16_000_000

_WRITE_ONCE = "SELECT write_once({}::text::uuid, {}::text::bigint, {}::text::jsonb)::text"
_WATCHES_SOCKETS = sys.platform != "win32"
"""The default event loop on Windows cannot, so every write goes through a thread there."""

# With these, a machine that vanishes is noticed in seconds. The URL can override each.
_DEFAULTS = {
    "application_name": "sennit",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
}


class Database:
    """A database is one PostgreSQL address, with the connections and threads that reach it."""

    def __init__(self, url: str) -> None:
        self.place = without_secrets(url)
        given = None
        with suppress(psycopg.Error, UnicodeError):  # its message may quote the password
            given = conninfo_to_dict(url)
        if given is None or is_misread(url):
            raise UsageError(
                f"The store {self.place} is not a valid address. Write it as "
                "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with %40 for an @ and %2F for a / in "
                "the password."
            )
        self._options: dict[str, Any] = _DEFAULTS | given | {"autocommit": True, "client_encoding": "UTF8"}
        self._pool: ConnectionPool[Connection] | None = None
        self._threads: ThreadPoolExecutor
        self._direct: DirectStatement | None = None
        self._is_down = False

    @property
    def is_open(self) -> bool:
        return self._pool is not None

    def connect(self) -> Connection:
        """Open a connection outside the pool, which would hide why it cannot connect."""
        try:
            (db := Connection.connect(**self._options)).execute(schema.SESSION)
        except psycopg.Error as error:
            raise self.explained(error) from None
        db.deadline = SLOW_READ_SECONDS
        return db

    def _prepare(self, creates: bool) -> str:
        """Check or upgrade the tables. An upgrade is one transaction, so one that is cut off begins again."""
        give_up_at = None
        while True:
            with self.connect() as db:
                try:
                    return schema.prepare(db, self.place, creates=creates)
                except psycopg.Error as error:
                    # The time counts from the first failure, since an upgrade alone may take longer.
                    give_up_at = give_up_at or time.monotonic() + RECONNECT_SECONDS
                    if not db.closed or time.monotonic() >= give_up_at:
                        raise self.explained(error) from None
            time.sleep(0.1)

    async def open(self, *, creates: bool) -> str:
        store_id = await asyncio.to_thread(self._prepare, creates)
        # Two connections are not for these threads: one is for renewing leases, and one for direct writes.
        self._threads = ThreadPoolExecutor(CONNECTIONS - 2, "sennit-postgres")
        self._pool = ConnectionPool(
            connection_class=Connection,
            kwargs=self._options,
            min_size=1,
            max_size=CONNECTIONS,
            configure=_configure,
            reconnect_timeout=2,  # its pauses double, and a waiting request makes it start afresh
            num_workers=1,
            open=True,
        )
        return store_id

    async def close(self) -> None:
        if pool := self._pool:
            self._pool = None
            self._drop_direct()
            await asyncio.to_thread(pool.close)
            self._threads.shutdown(wait=False)

    async def call(self, work: Callable[..., T], *args: Any) -> T:
        if self._pool is None:
            raise StoreError(f"The store {self.place} is closed.")
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *args)

    async def select(self, query: str, *values: Any) -> list[Any]:
        return await self.call(self.read, query, *values)

    def read(self, query: str, *values: Any) -> list[Any]:
        return [restored(row) for row in self.execute(query, escaped(values), slow=SLOW_READ_SECONDS)]

    def write(self, query: str, *values: Any) -> list[Any]:
        return [restored(row) for row in self.execute(query, escaped(values), slow=SLOW_WRITE_SECONDS)]

    async def write_once(self, sender: str, number: int, ops: bytes) -> bytes | str:
        """Call the SQL function of this name, and return its JSON. Calls must not overlap."""
        cut_off = None
        if self._direct and _is_alive(self._direct.db):
            try:
                return await self._direct.execute([sender.encode(), b"%d" % number, ops], DEADLINE)
            except psycopg.Error as error:
                cut_off = error
        self._drop_direct()
        return await self.call(self._write_by_pool, (sender, str(number), ops.decode()), cut_off)

    def _write_by_pool(self, values: Sequence[str], cut_off: Exception | None) -> str:
        """Make a write with all of `execute`'s patience, and then set up the direct way for the next."""
        query = _WRITE_ONCE.format("%s", "%s", "%s")
        [(replies,)] = self.execute(query, values, slow=SLOW_WRITE_SECONDS, cut_off=cut_off)
        if _WATCHES_SOCKETS and (pool := self._pool):
            with suppress(psycopg.Error):  # the next write tries again
                self._make_direct(pool)
        return replies  # type: ignore[no-any-return]

    def _make_direct(self, pool: ConnectionPool[Connection]) -> None:
        db = pool.getconn(0.001)  # the reply must not wait for a new connection
        try:
            self._direct = DirectStatement(db, _WRITE_ONCE.format("$1", "$2", "$3"))
        except psycopg.Error:
            db.close()
            pool.putconn(db)

    def _drop_direct(self) -> None:
        direct, self._direct = self._direct, None
        if direct:
            direct.db.close()
            if self._pool:
                self._pool.putconn(direct.db)

    def execute(
        self, query: str, values: Sequence[Any], *, slow: float, cut_off: Exception | None = None
    ) -> list[Any]:
        """Send a statement until it is answered, or the server has been down for `RECONNECT_SECONDS`.

        Once one request has waited in vain, the others fail at once, until the server is back.
        `cut_off` is the error of an earlier try, which may have been stored.
        """
        give_up_at = time.monotonic() + (0 if self._is_down else RECONNECT_SECONDS)
        deadline, pause = DEADLINE, 0.0
        if isinstance(cut_off, NoAnswer) and (silenced := self._pool):
            deadline = slow
            silenced.drain()
        while borrowed := self._borrow(give_up_at):
            pool, db = borrowed
            db.deadline = deadline
            try:
                return db.execute(query, values, prepare=True, binary=True).fetchall()
            except (psycopg.Error, UnicodeError) as error:
                if isinstance(error, ReadOnlySqlTransaction):  # after a failover, the address leads elsewhere
                    db.close()
                if not db.closed and not isinstance(error, QueryCanceled):
                    raise self.explained(error) from None
                cut_off = error
            finally:
                pool.putconn(db)
            if isinstance(cut_off, NoAnswer):
                deadline = slow
                pool.drain()  # whatever has silenced one connection has often silenced the idle ones too
            if time.monotonic() >= give_up_at:
                break
            time.sleep(pause)
            pause = min(2 * pause + 0.01, 0.5)
        if cut_off:
            raise self.explained(cut_off, is_cut_off=True)
        raise Unavailable(
            f"Cannot reach the store {self.place}, so the request was not stored. All that was committed "
            "is safe, and runs go on when PostgreSQL is back."
        )

    def explained(self, error: Exception, *, is_cut_off: bool = False) -> StoreError:
        cause = str(error).partition("\n")[0].rstrip(".")
        start = f"Cannot use the store {self.place}: {cause}."
        if is_cut_off:
            return Unavailable(
                f"{start} The request may have been stored. Repeat it, with its id, once the server is back."
            )
        fix = (
            "Check that PostgreSQL runs there, that the database exists, and that this user may write to it."
        )
        return StoreError(f"{start} {fix}")

    def _borrow(self, give_up_at: float) -> tuple[ConnectionPool[Connection], Connection] | None:
        """Take a live connection from the pool, or return None if there is none in time."""
        while pool := self._pool:
            try:
                db = pool.getconn(0.25)
            except PoolTimeout:
                if time.monotonic() < give_up_at:
                    continue
                self._is_down = True
                break
            except psycopg.Error:  # closed meanwhile
                break
            if _is_alive(db):
                self._is_down = False
                return pool, db
            pool.putconn(db)
        return None


def _configure(db: Connection) -> None:
    # The server must not go on for ever with a statement that its client has given up.
    db.execute(f"SET statement_timeout = '{SLOW_READ_SECONDS}s'; {schema.SESSION}")


def _is_alive(db: Connection) -> bool:
    """Check a connection with no round trip. A server that stops sends a message, and closes the socket."""
    with suppress(psycopg.Error):
        db.pgconn.consume_input()
        db.pgconn.consume_input()
    return not db.closed


class RequestGroups(Generic[T]):
    """Requests that arrive while one group is at the server make up the next, and keep their order."""

    def __init__(self, send: Callable[[list[T]], Awaitable[list[Any]]]) -> None:
        self._send = send
        self._waiting: deque[tuple[T, int, Callable[[Any], Any], asyncio.Future[Any]]] = deque()
        self._sending: asyncio.Task[None] | None = None

    def add(
        self, request: T, size: int = 0, read: Callable[[Any], Any] = lambda x: x
    ) -> "asyncio.Future[Any]":
        """Queue a request. Its future gets what `read` makes of the reply, or the error that it returns."""
        loop = asyncio.get_running_loop()
        self._waiting.append((request, size, read, future := loop.create_future()))
        if self._sending is None or self._sending.done():
            self._sending = loop.create_task(self._send_all(), context=Context())
        return future

    async def finish(self) -> None:
        if self._sending and not self._sending.done():
            await asyncio.wait([self._sending])

    async def _send_all(self) -> None:
        while self._waiting:
            group, size = [self._waiting.popleft()], 0
            while self._waiting and len(group) < GROUP_SIZE and size < GROUP_BYTES:
                group.append(self._waiting.popleft())
                size += group[-1][1]
            try:
                replies = await self._replies([item[0] for item in group])
            except Exception as error:
                replies = [error] * len(group)
            for (_, _, read, future), reply in zip(group, replies, strict=True):
                result = reply if isinstance(reply, Exception) else read(reply)
                if not future.done():
                    (future.set_exception if isinstance(result, Exception) else future.set_result)(result)

    async def _replies(self, requests: list[T]) -> list[Any]:
        try:
            return await self._send(requests)
        except StoreError as error:
            if len(requests) == 1 or isinstance(error, Unavailable):
                return [error] * len(requests)
            # Nothing was stored, and one request's bad value must not fail the others.
            return [reply for request in requests for reply in await self._replies([request])]
