"""Gives the providers' SDKs an HTTP client that sends one request a call, and reads its stream first."""

import json
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

import httpx2

from sennit.models.chat_repairs import ChunkRepairs, as_chunk, with_gateway_fields
from sennit.models.connections import client_for
from sennit.models.prompt_reuse import ShortPrompt
from sennit.models.provider_errors import Progress
from sennit.models.shortcut import Shortcut


@dataclass
class Exchange:
    """An exchange is one call's request and response, on a client that many calls share."""

    timeout: float | None
    progress: Progress
    shortcut: Shortcut
    repairs: ChunkRepairs
    on_data: Callable[[], None]
    """This is called whenever bytes arrive, even a ping that the SDK drops."""
    to_echo: dict[str, dict[str, Any]]
    """These fields are added to the prompt's messages, by the id of a message's first call."""
    marks_cache: bool
    """If it is set, the prompt says where Claude is to cache it, which a gateway passes on."""
    short_prompt: ShortPrompt | None
    response: httpx2.Response | None = None

    @asynccontextmanager
    async def as_current(self) -> AsyncIterator[None]:
        """Make this the exchange of the request that an SDK sends inside the block."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
            # Google's SDK leaves a stream open if it is given up, and the provider would go on writing it.
            if self.response is not None:
                await self.response.aclose()


_current: ContextVar[Exchange] = ContextVar("sennit_exchange")


class Client(httpx2.AsyncClient):
    """This client has no connections of its own, so it can serve any event loop."""

    def __init__(self) -> None:
        super().__init__(transport=httpx2.AsyncBaseTransport(), trust_env=False, timeout=None)

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        exchange = _current.get()
        if exchange.response is not None and not exchange.response.is_success:
            # A library that tries again by itself gets the same answer, so no request goes uncounted.
            return exchange.response
        is_chat, progress = request.url.path.endswith("/chat/completions"), exchange.progress
        if is_chat:
            request = _completed(request, exchange)
        # The SDKs set timeouts of their own. Google's also has the server end a healthy stream at that time.
        silence = httpx2.Timeout(exchange.timeout, connect=min(exchange.timeout or 10, 10))
        request.extensions["timeout"] = silence.as_dict()
        request.headers.pop("X-Server-Timeout", None)
        progress.tried = True
        try:
            response = await (await client_for(request.url)).send(request, **options)
        except (httpx2.ReadTimeout, httpx2.ReadError, httpx2.RemoteProtocolError):
            progress.unanswered = True
            raise
        exchange.response = response
        progress.accepted, progress.redirected = response.is_success, response.is_redirect
        if not progress.accepted:
            return response
        exchange.on_data()
        # The other headers stay, since a gateway may report the cost in one.
        headers = {name: value for name, value in response.headers.items() if not name.startswith("content-")}
        headers["content-type"] = "text/event-stream" if is_chat else response.headers.get("content-type", "")
        stream = _EventStream(response, exchange, is_chat=is_chat)
        return httpx2.Response(response.status_code, headers=headers, stream=stream, request=request)


def _completed(request: httpx2.Request, exchange: Exchange) -> httpx2.Request:
    """Return a request for a chat completion with what the SDK could not put into it."""
    body = request.content
    if exchange.short_prompt:
        body = exchange.short_prompt.whole_body(body)
    if exchange.to_echo or exchange.marks_cache:
        body = with_gateway_fields(body, exchange.to_echo, marks_cache=exchange.marks_cache)
    if body is request.content:
        return request
    del request.headers["content-length"]
    return httpx2.Request(request.method, request.url, headers=request.headers, content=body)


class _EventStream(httpx2.AsyncByteStream):
    """This gives the SDK a response's events one at a time, but for those that take the shortcut."""

    def __init__(self, response: httpx2.Response, exchange: Exchange, *, is_chat: bool) -> None:
        self._response, self._exchange, self._is_chat = response, exchange, is_chat
        # An SDK that stops at [DONE] iterates again to drain the rest, and only then is a connection reused.
        self._events = self._read()

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._events

    async def aclose(self) -> None:
        await self._response.aclose()

    async def _read(self) -> AsyncIterator[bytes]:
        shortcut, held, is_json = self._exchange.shortcut, b"", None
        # A stream is seldom compressed, and httpx's decoders would cost time for every token.
        is_compressed = "content-encoding" in self._response.headers
        source = self._response.aiter_bytes() if is_compressed else aiter(cast(Any, self._response.stream))
        async with aclosing(source) as arriving:
            async for data in arriving:
                self._exchange.on_data()
                held += data
                if is_json is None and held.strip():
                    is_json = held.lstrip().startswith(b"{")
                if is_json:
                    continue
                *events, held = held.replace(b"\r\n", b"\n").split(b"\n\n")
                for event in events:
                    if shortcut.takes_unparsed(event):
                        continue
                    head, chunk = self._parse(event)
                    if not shortcut.takes(event, head, chunk):
                        yield shortcut.before(head, chunk) + self._written(event, head, chunk)
        if is_json and not self._is_chat:
            yield held
        else:
            event = b"data: " + as_chunk(held) if is_json else held.strip(b"\r\n")
            head, chunk = self._parse(event)
            yield shortcut.before(head, chunk) + self._written(event, head, chunk)

    def _parse(self, event: bytes) -> tuple[bytes, Any]:
        """Return an event's lines other than its data, and its repaired JSON, or None if it has none."""
        head = data = b""
        for line in event.split(b"\n"):
            if line.startswith(b"data:"):
                data += line.removeprefix(b"data:") + b"\n"
            else:
                head += line + b"\n"
        if data.strip() in (b"", b"[DONE]"):
            return head, None
        try:
            chunk = json.loads(data.decode())
            if self._is_chat:
                self._exchange.repairs.repair(chunk)
        except (ValueError, LookupError, TypeError, AttributeError):
            return head, None  # an error or nonsense, which the SDK reports
        return head, chunk

    def _written(self, event: bytes, head: bytes, chunk: Any) -> bytes:
        if not event:  # after an `id` line, OpenAI's SDK would take a blank line for an event with no JSON
            return b""
        is_repaired = self._is_chat and chunk is not None
        return (head + b"data: " + json.dumps(chunk).encode() if is_repaired else event) + b"\n\n"
