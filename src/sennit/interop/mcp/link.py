"""Connects to one server when that is needed, connects again after a break, and always closes.

The SDK's client must be entered and left in one task, and a task that is cancelled while it leaves may leak
the server's process. So each client has a task of its own, on a loop that nothing else cancels or blocks.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from contextvars import Context
from functools import cache
from typing import Any, TypeVar

import anyio
from mcp import Client, types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from sennit.errors import SennitError
from sennit.interop.mcp.address import Address, Unusable, check_reply
from sennit.interop.remote import RemoteError
from sennit.journal.codec import problems

T = TypeVar("T")

MAX_PAGES = 100
MAX_ERROR_CHARS = 2000

_open: set["_Session"] = set()
_starting = threading.Lock()


class ToolError(SennitError):
    """An MCP server is well, and says that a tool failed or that it has no such tool."""


class Link:
    """A link connects to one MCP server. Its public methods may be called from any task, on any loop."""

    def __init__(self, name: str, address: Address, timeout: float | None) -> None:
        self._name, self._address, self._timeout = name, address, timeout
        self._session: _Session | None = None
        self._holders: set[object] = set()

    async def hold(self) -> None:
        """Keep the connection until cancelled. The last holder closes it."""
        self._holders.add(holder := object())
        try:
            await asyncio.Future()
        finally:
            self._holders.remove(holder)
            await _in_background(self._close(unless_held=True))

    async def close(self) -> None:
        await _in_background(self._close(unless_held=False))

    async def tools(self) -> list[types.Tool]:
        return await self._explained(self._list())

    async def call(self, tool: str, arguments: dict[str, Any], *, is_harmless: bool) -> types.CallToolResult:
        async def send(client: Client) -> types.CallToolResult:
            result = await client.call_tool(tool, arguments)
            check_reply(len(result.model_dump_json(exclude_none=True)))
            return result

        return await self._explained(self._request_with_retry(send) if is_harmless else self._request(send))

    def error(self, kind: type[SennitError], problem: str) -> SennitError:
        said = self._address.for_error(problem)[:MAX_ERROR_CHARS]
        return kind(f"The MCP server {self._name!r} ({self._address}) {said}")

    async def _explained(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return await _in_background(work)
        except Exception as error:
            # Without its causes, which may quote a secret and would be recorded in the traceback.
            raise self.error(RemoteError, self._explain(error)) from None

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, BaseExceptionGroup):
            return self._explain(error.exceptions[0])
        if isinstance(error, ConnectionClosedError) and isinstance(error.__cause__, Unusable):
            error = error.__cause__
        if isinstance(error, Unusable):
            return f"cannot be used: {error}."
        if isinstance(error, TimeoutError) and self._timeout:
            return f"did not answer within its `timeout` of {self._timeout:g} s. {self._address.advice}"
        if isinstance(error, ValidationError):
            return f"sent a malformed reply: {problems(error, quote=False)}"
        if isinstance(error, ConnectionClosedError | OSError):
            return f"cannot be reached, or has gone away: {error}. {self._address.advice}"
        return f"failed: {str(error).rstrip('.') or type(error).__name__}. {self._address.advice}"

    async def _list(self) -> list[types.Tool]:
        async with asyncio.timeout(self._timeout):
            return await self._request_with_retry(_all_tools)

    async def _request_with_retry(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """Send a request that is safe to repeat, and retry it on a new session if the old one was lost."""
        if (old := self._session) and old.client and not old.is_retired:
            try:
                return await self._request(send)
            except MCPError:
                if not old.is_retired:
                    raise
        return await self._request(send)

    async def _request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        if self._session is None or self._session.is_retired:
            self._session = _Session(self, self._address)
        session = self._session
        async with session.used() as client:
            try:
                return await send(client)
            except (MCPError, asyncio.CancelledError) as error:
                # One tool's trouble must not cost a server its state. One that cannot list is lost or stuck.
                session.is_retired |= send is _all_tools or _is_lost(error)
                raise

    async def _close(self, *, unless_held: bool) -> None:
        if not (unless_held and self._holders):
            await _close_all({session for session in _open if session.link is self})


class _Session:
    """A session is one client of the SDK's, which lives in a task of its own."""

    def __init__(self, link: Link, address: Address) -> None:
        self.link = link
        self.client: Client | None = None
        self.is_retired = False
        """A retired session takes no new request, and ends after the last one under way."""
        self._users = 0
        self._error: Exception = ConnectionAbortedError("the connection was closed")
        self._settled = asyncio.Event()
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._keep(address), context=Context())
        _open.add(self)

    async def _keep(self, address: Address) -> None:
        try:
            with self._scope:
                async with Client(address.transport(), cache=None) as self.client:
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._error = error
        finally:
            self.client, self.is_retired = None, True
            self._settled.set()
            _open.remove(self)

    @asynccontextmanager
    async def used(self) -> AsyncIterator[Client]:
        self._users += 1
        try:
            await self._settled.wait()
            if self.client is None:
                raise self._error
            yield self.client
        finally:
            self._users -= 1
            if not self._users and (self.is_retired or self.client is None):
                self.end()

    def end(self) -> None:
        self.is_retired = True
        self._scope.cancel()


def _is_lost(error: BaseException) -> bool:
    """Return whether the server no longer knows the session, which servers say in several ways."""
    codes = (types.CONNECTION_CLOSED, types.INVALID_REQUEST)
    return isinstance(error, SessionNotFoundError) or getattr(error, "code", None) in codes


async def _all_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    cursor, size = None, 0
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        check_reply(size := size + len(page.model_dump_json(exclude_none=True)))
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise Unusable(f"its list of tools has not ended after {MAX_PAGES} pages")


async def _close_all(sessions: set[_Session]) -> None:
    for session in sessions:
        session.end()
    if sessions:
        await asyncio.wait([session.task for session in sessions])


def _in_background(work: Coroutine[Any, Any, T]) -> Awaitable[T]:
    with _starting:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, _loop(os.getpid())))


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """Return this process's background loop, since a forked child has none of its parent's threads."""
    _open.clear()
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sennit-mcp", daemon=True).start()

    @atexit.register
    def leave_no_child() -> None:
        if process == os.getpid():
            asyncio.run_coroutine_threadsafe(_close_all(_open.copy()), loop).result()

    return loop
