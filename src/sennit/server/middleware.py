"""Checks every request before a route sees it: its Host and Origin, and the size and depth of its body."""

import asyncio
import math
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from pydantic_core import from_json
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sennit.errors import SennitError
from sennit.nesting import levels_of
from sennit.server.auth import Authenticator
from sennit.server.errors import Refusal

LOOPBACK = ("localhost", "127.0.0.1", "::1")
BODY_SECONDS = 60
MAX_INLINE_BYTES = 20_000_000
"""OpenAI's clients have no way to upload a file here, so a completion may hold this much in files."""
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


@dataclass(frozen=True)
class Bounds:
    """Bounds say how much a server accepts from its callers."""

    body_bytes: int = 1_000_000
    nesting: int = 32
    requests_a_second: float = 1000
    """This holds for each caller, who may send up to a second's worth in a burst."""
    queued_runs: int = 10_000
    """Each tenant may have this many runs queued."""
    file_bytes: int = 1_000_000_000
    """One upload may have this many bytes."""


class RequestChecks:
    """This middleware refuses unfit requests, and adds the security headers to every response."""

    def __init__(
        self,
        app: ASGIApp,
        hosts: Collection[str],
        origins: Collection[str],
        bounds: Bounds,
        authenticator: Authenticator,
    ) -> None:
        self._authenticator = authenticator
        self._app, self._bounds, self._origins = app, bounds, origins
        self._hosts = {host.lower().strip("[]") for host in hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            path = scope["path"].removeprefix(scope.get("root_path", ""))
            self._check_site(path, headers := Headers(scope=scope))
            # An upload is streamed by its route, once the caller is known.
            has_json = scope["method"] in ("POST", "PUT") and path != "/v1/files"
            unread = [await self._read(headers, receive, await self._most(path, headers))] if has_json else []
        except Refusal as refusal:
            return await refusal.response(scope, receive, send_guarded)

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, receive_again, send_guarded)

    def _check_site(self, path: str, headers: Headers) -> None:
        """Refuse a request that another site's page has made a browser send, even by DNS rebinding."""
        host, origin = headers.get("host", ""), headers.get("origin")
        # A load balancer asks for the health of an address, which tells nothing.
        if "*" not in self._hosts and _hostname(host) not in self._hosts and path != "/healthz":
            raise Refusal(
                400, "WrongHost", f"This server is not known as {host!r:.100}. Add it to its hosts."
            )
        if origin is not None and origin.partition("://")[2] != host and origin not in self._origins:
            raise Refusal(
                403, "WrongOrigin", f"Pages of {origin!r:.100} may not call it. Add that to its origins."
            )

    async def _most(self, path: str, headers: Headers) -> int:
        """Return how large the body may be. Only a known caller's completion gets room for files."""
        most, declared = self._bounds.body_bytes, headers.get("content-length", "")
        if path != "/v1/chat/completions" or (declared.isdecimal() and int(declared[:19]) <= most):
            return most
        try:
            await self._authenticator.identify(headers.get("authorization", "").partition(" ")[2])
        except (Refusal, SennitError):
            return most
        return most + min(self._bounds.file_bytes, MAX_INLINE_BYTES) * 4 // 3

    async def _read(self, headers: Headers, receive: Receive, most: int) -> Message:
        body, declared = bytearray(), headers.get("content-length", "")
        too_large = Refusal(413, "TooLarge", f"The body has more than {most:,} bytes. Send less.")
        if declared.isdecimal() and (len(declared) > 18 or int(declared) > most):
            raise too_large
        deadline = asyncio.get_running_loop().time() + BODY_SECONDS
        while True:
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                why = f"The body took more than {BODY_SECONDS} seconds to arrive. Send it again."
                raise Refusal(408, "TooSlow", why, {"Connection": "close"}) from None
            if message["type"] != "http.request":
                return message
            body += message.get("body", b"")
            if len(body) > most:
                raise too_large
            if not message.get("more_body"):
                # The room for files must not go to millions of small values, which are slow to parse.
                if len(body) > self._bounds.body_bytes < 2 * sum(map(body.count, b",[{")):
                    raise Refusal(413, "TooLarge", "The body has too many values. Send fewer.")
                self._check_json(bytes(body))
                return {"type": "http.request", "body": bytes(body)}

    def _check_json(self, body: bytes) -> None:
        too_deep = Refusal(
            422, "TooDeep", f"The body is nested more than {self._bounds.nesting} deep. Flatten it."
        )
        try:
            # Stricter than the parser behind it: no NaN, and no half of an emoji.
            data = from_json(body, allow_inf_nan=False) if body else None
        except ValueError as error:
            invalid = Refusal(422, "InvalidValue", f"The body is not JSON in UTF-8: {error}.")
            raise (too_deep if "recursion" in str(error) else invalid) from None
        for depth, level in enumerate(levels_of(data)):
            if depth > self._bounds.nesting:
                raise too_deep
            if any(isinstance(item, float) and math.isinf(item) for item in level):
                raise Refusal(422, "InvalidValue", "The body has a number that is too large to hold.")


def _hostname(host: str) -> str | None:
    try:
        return None if "@" in host or "/" in host else urlsplit(f"//{host}").hostname
    except ValueError:
        return None
