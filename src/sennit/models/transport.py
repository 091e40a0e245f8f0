"""Sends httpx's requests with aiohttp, which parses a stream of tokens in C and at a fraction of the cost."""

import ssl
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from types import SimpleNamespace

import aiohttp
import httpx2
from yarl import URL

IDLE_SECONDS = 60
"""This is longer than most pauses between calls, and shorter than routers take to forget a connection."""
_ROUND_TRIP_SECONDS = 1
_LONGEST_HEADER = 65_536
# The first match counts. The SDKs know only httpx's errors.
_ERRORS: list[tuple[type[Exception], type[httpx2.TransportError]]] = [
    (aiohttp.ConnectionTimeoutError, httpx2.ConnectTimeout),
    (aiohttp.SocketTimeoutError, httpx2.ReadTimeout),
    (aiohttp.ClientConnectorError, httpx2.ConnectError),
    (aiohttp.ClientOSError, httpx2.ReadError),
    (aiohttp.ClientError, httpx2.RemoteProtocolError),
]


@contextmanager
def _with_httpx_errors() -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientError as error:
        kind = next(ours for theirs, ours in _ERRORS if isinstance(error, theirs))
        raise kind(str(error) or type(error).__name__) from None


class AiohttpTransport(httpx2.AsyncBaseTransport):
    """A transport has the connections of the event loop on which it was made."""

    def __init__(self, certificates: ssl.SSLContext) -> None:
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_reuseconn.append(_note_reuse)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS, ssl=certificates),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            trace_configs=[tracing],
            max_field_size=_LONGEST_HEADER,
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        with _with_httpx_errors():
            response = await self._send(request)
            body = _Body(response)
        return httpx2.Response(response.status, headers=list(response.raw_headers), stream=body)

    async def aclose(self) -> None:
        await self._session.close()

    async def _send(self, request: httpx2.Request) -> aiohttp.ClientResponse:
        """Send a request, and again if it meets an idle connection that the server is just closing."""
        seconds, body = request.extensions.get("timeout", {}), await request.aread()
        timeout = aiohttp.ClientTimeout(connect=seconds.get("connect"), sock_read=seconds.get("read"))
        # httpx has turned any password in the address into a header.
        url = URL(str(request.url), encoded=True).with_user(None)
        while True:
            attempt, began = SimpleNamespace(is_reused=False), time.monotonic()
            try:
                return await self._session.request(
                    request.method,
                    url,
                    headers=request.headers.multi_items(),
                    data=body or None,
                    allow_redirects=False,
                    timeout=timeout,
                    trace_request_ctx=attempt,
                )
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError):
                # On a new connection, or after a longer wait, the server may have begun work that it bills.
                if not attempt.is_reused or time.monotonic() - began > _ROUND_TRIP_SECONDS:
                    raise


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
