"""Sends httpx's requests with aiohttp, which parses a stream of tokens in C and at a fraction of the cost."""

import asyncio
import io
import ssl
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import Context
from types import SimpleNamespace
from typing import Any

import aiohttp
import httpx2
from yarl import URL

IDLE_SECONDS = 60
"""This is longer than most pauses between calls, and shorter than routers take to forget a connection."""
_ROUND_TRIP_SECONDS = 1
_LONGEST_HEADER = 65_536
_LARGE_BODY = 2**20
"""aiohttp warns of a larger body, unless it is given as a file."""
# The first match counts. The SDKs know only httpx's errors, and aiohttp's texts may quote the whole address.
_ERRORS: list[tuple[type[Exception], type[httpx2.TransportError], str]] = [
    (aiohttp.ConnectionTimeoutError, httpx2.ConnectTimeout, "Connecting timed out"),
    (aiohttp.SocketTimeoutError, httpx2.ReadTimeout, "The request timed out"),
    (aiohttp.ClientOSError, httpx2.ReadError, "The connection broke"),
    (aiohttp.ClientResponseError, httpx2.RemoteProtocolError, "The response is not HTTP"),
    (aiohttp.ClientError, httpx2.RemoteProtocolError, "The connection was closed early"),
]


@contextmanager
def _with_httpx_errors() -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientConnectorError as error:
        raise httpx2.ConnectError(str(error)) from None  # it names only the host, and says why
    except aiohttp.ClientError as error:
        raise next(ours(text) for theirs, ours, text in _ERRORS if isinstance(error, theirs)) from None


class AiohttpTransport(httpx2.AsyncBaseTransport):
    """A transport has the connections of the event loop on which it was made."""

    def __init__(self, certificates: ssl.SSLContext) -> None:
        self._pooled = _new_session(ssl=certificates, keepalive_timeout=IDLE_SECONDS)
        self._unpooled = _new_session(ssl=certificates, force_close=True)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        # A connection keeps the context in which it was opened, and a caller's holds its whole run.
        responding = asyncio.create_task(self._respond(request), context=Context())
        try:
            return await responding
        except asyncio.CancelledError:
            if responding.done() and not responding.cancelled() and responding.exception() is None:
                await responding.result().aclose()
            raise

    async def aclose(self) -> None:
        await self._pooled.close()
        await self._unpooled.close()

    async def _respond(self, request: httpx2.Request) -> httpx2.Response:
        """Send a request, and once more if it meets an idle connection that the server is just closing."""
        attempt, began = SimpleNamespace(is_reused=False), time.monotonic()
        with _with_httpx_errors():
            try:
                response = await _send(self._pooled, request, attempt)
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError):
                # On a new connection, or after a longer wait, the server may have begun work that it bills.
                if not attempt.is_reused or time.monotonic() - began > _ROUND_TRIP_SECONDS:
                    raise
                # The other idle connections may be just as dead, and no limit counts these requests.
                response = await _send(self._unpooled, request, attempt)
            body = _Body(response)
        return httpx2.Response(response.status, headers=list(response.raw_headers), stream=body)


def _new_session(**connector_options: Any) -> aiohttp.ClientSession:
    tracing = aiohttp.TraceConfig()
    tracing.on_connection_reuseconn.append(_note_reuse)
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, **connector_options),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        trace_configs=[tracing],
        max_field_size=_LONGEST_HEADER,
    )


async def _send(
    session: aiohttp.ClientSession, request: httpx2.Request, attempt: SimpleNamespace
) -> aiohttp.ClientResponse:
    seconds, body = request.extensions.get("timeout", {}), await request.aread()
    return await session.request(
        request.method,
        # httpx has turned any password in the address into a header.
        URL(str(request.url), encoded=True).with_user(None),
        headers=request.headers.multi_items(),
        data=io.BytesIO(body) if len(body) > _LARGE_BODY else body or None,
        allow_redirects=False,
        timeout=aiohttp.ClientTimeout(connect=seconds.get("connect"), sock_read=seconds.get("read")),
        trace_request_ctx=attempt,
    )


async def _note_reuse(_: object, context: SimpleNamespace, __: object) -> None:
    context.trace_request_ctx.is_reused = True


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        # Once the connection has broken, aiohttp no longer gives what had arrived before.
        self._first = response.content.read_nowait()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _with_httpx_errors():
            data, self._first = self._first, b""
            if data:
                yield data
            while data := await self._response.content.readany():
                yield data

    async def aclose(self) -> None:
        # The connection has gone back to the pool if the whole body has arrived, and is closed otherwise.
        self._response.release()
