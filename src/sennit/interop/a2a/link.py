"""Speaks HTTP to one remote agent. It reaches only the user's origins, bounds replies and hides the key."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import aclosing, asynccontextmanager
from inspect import isawaitable
from typing import Any
from urllib.parse import urlsplit

import httpx2
from a2a.utils import errors as a2a

from sennit.errors import Final, UsageError
from sennit.interop.remote import RemoteError, http_options, masked
from sennit.journal.codec import ascii_safe

Key = str | Callable[[], str | Awaitable[str]]

MAX_REPLY_BYTES = 4_000_000
_SHORTEST_SECRET = 8
_PORTS = {"http": 80, "https": 443}
_REFUSALS = (
    *(a2a.InvalidParamsError, a2a.InvalidRequestError, a2a.MethodNotFoundError, a2a.JSONParseError),
    *(a2a.TaskNotFoundError, a2a.TaskNotCancelableError, a2a.UnsupportedOperationError),
    *(a2a.ContentTypeNotSupportedError, a2a.ExtensionSupportRequiredError, a2a.VersionNotSupportedError),
)
_ADVICE = {
    401: "Check its `key`.",
    403: "Check what its `key` may do.",
    404: "Check its `url`: its card must be at /.well-known/agent-card.json below that.",
}


class Unreachable(RemoteError):
    """The request did not get to the agent, and may do so later."""


class Refused(RemoteError, Final):
    """The request was turned down, and had no effect."""


class RemoteFailed(RemoteError, Final):
    """The agent took the task, and gave no result."""


def origin_of(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        port = parts.port or _PORTS.get(parts.scheme)
    except ValueError:
        return None
    if parts.scheme not in _PORTS or not parts.hostname or "@" in parts.netloc:
        return None
    return f"{parts.scheme}://{f'[{parts.hostname}]' if ':' in parts.hostname else parts.hostname}:{port}"


class Link:
    """A link is a remote agent's address and key, from which connections are opened."""

    def __init__(
        self, name: str, url: str, key: Key | None, key_header: str | None, origins: Collection[str]
    ) -> None:
        self._name, self._key, self._key_header = name, key, key_header
        self._origins = [origins] if isinstance(origins, str) else list(origins)
        for given in (url, *self._origins):
            # It is not quoted, since it may hold a password.
            if not isinstance(given, str) or not origin_of(given) or "?" in given:
                raise UsageError(
                    f"`url` and `allow_origins` of {name!r} take addresses such as 'https://host/agent', "
                    "with no password and no query. Give a secret as `key`."
                )
        self.url = url.removesuffix("/.well-known/agent-card.json").rstrip("/")
        self.who = f"The remote agent {name!r} at {self.url}"
        if key is not None and not callable(key):
            self._checked(key)

    def allows(self, url: str) -> bool:
        return origin_of(url) in map(origin_of, (self.url, *self._origins))

    @asynccontextmanager
    async def connect(self) -> AsyncIterator["Connection"]:
        """Open a connection. Any error inside comes out as a RemoteError, with no cause to quote the key."""
        key = self._key() if callable(self._key) else self._key
        key = "" if self._key is None else self._checked(await key if isawaitable(key) else key)
        headers = {self._key_header: key} if self._key_header else {"Authorization": f"Bearer {key}"}
        async with Connection(self, key, headers if key else {}) as http:
            try:
                yield http
            except RemoteError:
                raise
            except Exception as error:  # the SDK raises anything at all on a malformed reply
                why = http.quote(str(error))
                if isinstance(error, _REFUSALS):
                    raise Refused(f"{self.who} refused the request: {why}") from None
                raise RemoteError(f"{self.who} gave no valid reply: {why}. Ask whoever runs it.") from None

    def _checked(self, key: Any) -> str:
        if not isinstance(key, str) or not re.fullmatch(r"[ -~]+", key.strip()):
            raise UsageError(f"`key` of {self._name!r} is empty, or is not one line of ASCII text. Check it.")
        return key.strip()


class Connection(httpx2.AsyncClient):
    """This is the HTTP client for one call, whose timeout bounds it."""

    def __init__(self, link: Link, key: str, headers: dict[str, str]) -> None:
        self._link = link
        self._secrets = [key] if len(key) >= _SHORTEST_SECRET else []  # "dev" is part of many words
        super().__init__(**http_options(link.url, headers), timeout=httpx2.Timeout(None, connect=10))

    def hide(self, data: Any) -> Any:
        return masked(data, self._secrets, "[key]")

    def quote(self, text: str) -> str:
        return repr(ascii_safe(self.hide(text))[:300])

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        who = self._link.who
        if not self._link.allows(str(request.url)):
            raise Refused(
                f"{who} has this task at {self.quote(str(request.url))}. Add that to `allow_origins`."
            )
        try:
            async with aclosing(await super().send(request, stream=True)) as response:
                body = await self._read(response)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            why = self.quote(str(error) or type(error).__name__)
            raise Unreachable(
                f"{who} cannot be reached: {why}. Check its `url`, and that it is up."
            ) from None
        if response.is_success:
            return httpx2.Response(response.status_code, content=body, request=request)
        status = response.status_code
        said = f"{who} answered {status}: {self.quote(body.decode(errors='replace'))}."
        if response.is_redirect:
            raise RemoteError(f"{said} Redirects are not followed. Give the final address as its `url`.")
        if status in (408, 429):
            raise Unreachable(f"{said} Try again later.")
        raise (Refused if status < 500 else RemoteError)(f"{said} {_ADVICE.get(status, '')}".strip())

    async def _read(self, response: httpx2.Response) -> bytes:
        body = bytearray()
        async for piece in response.aiter_raw():
            body += piece
            if len(body) > MAX_REPLY_BYTES:
                raise RemoteError(
                    f"{self._link.who} sent more than {MAX_REPLY_BYTES:,} bytes. Have it give large results "
                    "by their address."
                )
        return bytes(body)
