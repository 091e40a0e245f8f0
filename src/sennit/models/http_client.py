"""Gives the providers' SDKs an HTTP client that sends one request a call, and reads its stream first."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

import httpx2

from sennit.models.exchange import Exchange, current_exchange, headers_for_new_body
from sennit.models.server_events import read_events


class Client(httpx2.AsyncClient):
    """This client has no connections of its own, so it can serve any event loop."""

    def __init__(self) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False, timeout=None)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        exchange = current_exchange.get()
        if exchange.response is not None and not exchange.response.is_success:
            # A library that tries again by itself gets the same answer, so no request goes uncounted.
            return exchange.response
        # With this header, Google's SDK has the server end a healthy stream when the timeout has passed.
        request.headers.pop("X-Server-Timeout", None)
        response = await exchange.send(request, **options)
        if not response.is_success:
            return response
        headers = headers_for_new_body(response) | {"content-type": response.headers.get("content-type", "")}
        stream = _EventStream(response, exchange)
        return httpx2.Response(response.status_code, headers=headers, stream=stream, request=request)


class _EventStream(httpx2.AsyncByteStream):
    """This gives the SDK a response's events one at a time, but for those that take the shortcut."""

    def __init__(self, response: httpx2.Response, exchange: Exchange) -> None:
        self._response = response
        # An SDK that stops at [DONE] iterates again to drain the rest, and only then is a connection reused.
        self._events = self._read(exchange)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._events

    async def aclose(self) -> None:
        await self._response.aclose()

    async def _read(self, exchange: Exchange) -> AsyncIterator[bytes]:
        async with aclosing(read_events(self._response, exchange, is_chat=False)) as events:
            async for event in events:
                # After an `id` line, OpenAI's SDK would take a blank line for an event with no JSON.
                if event.raw:
                    yield event.raw + b"\n\n"
