"""Sends the one request of a model call, and notes how far it got."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import httpx2

from sennit.models.chat_repairs import ChunkRepairs
from sennit.models.connections import client_for
from sennit.models.prompt_reuse import ShortPrompt
from sennit.models.provider_errors import Progress
from sennit.models.shortcut import Shortcut

_LONGEST_CONNECT = 10


@dataclass
class Exchange:
    """An exchange is one call's request and response, on a client that many calls share."""

    timeout: float | None
    query: str
    """This is the query of the endpoint's address, which is added to the request's own."""
    progress: Progress
    shortcut: Shortcut
    repairs: ChunkRepairs
    on_data: Callable[[], None]
    """This is called whenever bytes arrive, even a ping that the library drops."""
    to_echo: dict[str, dict[str, Any]]
    """These fields are added to the prompt's messages, by the id of a message's first call."""
    marks_cache: bool
    """If it is set, the prompt says where Claude is to cache it, which a gateway passes on."""
    short_prompt: ShortPrompt | None
    response: httpx2.Response | None = None

    @asynccontextmanager
    async def as_current(self) -> AsyncIterator[None]:
        """Make this the exchange of the request that the library makes inside the block."""
        token = current_exchange.set(self)
        try:
            yield
        finally:
            current_exchange.reset(token)
            # Google's SDK leaves a stream open if it is given up, and the provider would go on writing it.
            if self.response is not None:
                await self.response.aclose()

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """Send the request on a pooled connection. The timeout is the longest silence that is allowed."""
        connect = min(self.timeout or _LONGEST_CONNECT, _LONGEST_CONNECT)
        request.extensions["timeout"] = httpx2.Timeout(self.timeout, connect=connect).as_dict()
        if self.query:
            request.url = httpx2.URL(f"{request.url}{'&' if request.url.query else '?'}{self.query}")
        self.progress.tried = True
        try:
            self.response = response = await (await client_for(request.url)).send(request, **options)
        except (httpx2.ReadTimeout, httpx2.ReadError, httpx2.RemoteProtocolError):
            self.progress.unanswered = True
            raise
        self.progress.accepted, self.progress.redirected = response.is_success, response.is_redirect
        if response.is_success:
            self.on_data()
        else:
            self.response = response = await _with_body(response)
        return response


async def _with_body(failure: httpx2.Response) -> httpx2.Response:
    """Read the body of an error. If it breaks off, a throttle or an outage is still known by its status."""
    try:
        await failure.aread()
    except httpx2.RequestError:
        if failure.status_code != 429 and not failure.is_server_error:
            raise
        await failure.aclose()
        return httpx2.Response(
            failure.status_code, headers=headers_for_new_body(failure), request=failure.request
        )
    return failure


def headers_for_new_body(response: httpx2.Response) -> dict[str, str]:
    """Return the headers that do not describe a response's body, such as a gateway's report of the cost."""
    return {name: value for name, value in response.headers.items() if not name.startswith("content-")}


current_exchange: ContextVar[Exchange] = ContextVar("sennit_exchange")
