"""Keeps connections to providers open from one call to the next, which saves a TLS handshake for each.

Connections belong to an event loop and an LLM must not, so each loop has one client for each server.
"""

import asyncio
from collections.abc import AsyncGenerator
from http.cookiejar import CookieJar, DefaultCookiePolicy
from urllib.request import getproxies

import httpx2

from sennit.models.certificates import certificates
from sennit.models.transport import IDLE_SECONDS, AiohttpTransport

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def _new_client(url: httpx2.URL) -> httpx2.AsyncClient:
    # Callers with different keys share the client, so it must remember nothing of them.
    cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
    # A proxy named in the environment cannot reach this machine's loopback.
    if url.host in _LOOPBACK or getproxies().keys().isdisjoint((url.scheme, "all")):
        return httpx2.AsyncClient(
            transport=AiohttpTransport(certificates()), cookies=cookies, trust_env=False
        )
    # Only httpx's own transport knows all the kinds of proxy, and which hosts go around one.
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=IDLE_SECONDS)
    return httpx2.AsyncClient(verify=certificates(), cookies=cookies, limits=limits)


class _Clients:
    """These are one event loop's clients, by their server."""

    def __init__(self) -> None:
        self._by_server: dict[tuple[str, str, int | None], httpx2.AsyncClient] = {}
        self.lifetime = self._until_the_loop_ends()

    def for_url(self, url: httpx2.URL) -> httpx2.AsyncClient:
        server = url.scheme, url.host, url.port
        if server not in self._by_server:
            self._by_server[server] = _new_client(url)
        return self._by_server[server]

    async def _until_the_loop_ends(self) -> AsyncGenerator[None, None]:
        # A loop has no hook for its end, but it does close the generators that have been started on it.
        loop = asyncio.get_running_loop()
        try:
            yield
        finally:
            _CLIENTS.pop(loop, None)
            for client in self._by_server.values():
                await client.aclose()


_CLIENTS: dict[asyncio.AbstractEventLoop, _Clients] = {}


async def client_for(url: httpx2.URL) -> httpx2.AsyncClient:
    """Return the running loop's client for a server. It is closed when the loop shuts down."""
    loop = asyncio.get_running_loop()
    if loop not in _CLIENTS:
        for abandoned in [other for other in list(_CLIENTS) if other.is_closed()]:
            _CLIENTS.pop(abandoned, None)
        _CLIENTS[loop] = _Clients()
        await anext(_CLIENTS[loop].lifetime)
    return _CLIENTS[loop].for_url(url)
