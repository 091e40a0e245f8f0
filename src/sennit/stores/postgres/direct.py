"""Sends one prepared statement from the event loop, which spares each commit two hand-overs between threads.

This is only a shortcut. After any failure it closes its connection, and its caller sends the statement again
in the ordinary way, which waits for the server and explains the error.
"""

import asyncio
from collections.abc import Callable, Sequence

import psycopg
from psycopg.pq import ExecStatus, Format

from sennit.stores.postgres.connection import Connection, NoAnswer

_NAME = b"direct"


class DirectStatement:
    """A direct statement has a connection to itself. It takes and gives text, and calls must not overlap."""

    def __init__(self, db: Connection, query: str) -> None:
        """Prepare the query, whose parameters are `$1` and so on. This blocks."""
        db.execute(b"PREPARE %b AS %b" % (_NAME, query.encode()))
        self.db = db

    async def execute(self, values: Sequence[bytes], deadline: float) -> bytes:
        """Return the statement's one value. Give up once the server has been silent for `deadline` s."""
        try:
            return await self._exchange(values, deadline)
        except BaseException:
            self.db.close()
            raise

    async def _exchange(self, values: Sequence[bytes], deadline: float) -> bytes:
        loop, pgconn = asyncio.get_running_loop(), self.db.pgconn
        pgconn.send_query_prepared(_NAME, values, result_format=Format.TEXT)
        while pgconn.flush():
            await _ready(loop.add_writer, loop.remove_writer, pgconn.socket, deadline)
        value = None
        # An error of the commit itself follows the value, so every result is read.
        while True:
            while pgconn.is_busy():
                await _ready(loop.add_reader, loop.remove_reader, pgconn.socket, deadline)
                pgconn.consume_input()
            if (result := pgconn.get_result()) is None:
                assert value is not None
                return value
            if result.status != ExecStatus.TUPLES_OK:
                raise psycopg.DatabaseError(result.get_error_message())
            value = result.get_value(0, 0)


async def _ready(
    watch: Callable[..., object], unwatch: Callable[[int], object], socket: int, deadline: float
) -> None:
    def settle(is_ready: bool) -> None:
        if not outcome.done():
            outcome.set_result(is_ready)

    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[bool] = loop.create_future()
    watch(socket, settle, True)
    timer = loop.call_later(deadline, settle, False)
    try:
        if not await outcome:
            raise NoAnswer(f"the server did not answer within {deadline:g} s")
    finally:
        timer.cancel()
        unwatch(socket)
