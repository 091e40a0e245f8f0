"""Sends the client's requests, retries those that are safe to repeat, and turns refusals into errors."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from sennit import errors
from sennit.client import wire
from sennit.errors import Conflict, Forbidden, NotFound, SennitError, UsageError, missing_extra
from sennit.journal.file_storage import Files
from sennit.journal.files import STORED, File, file_of

if TYPE_CHECKING:
    import httpx2

_ERROR_BY_STATUS = {400: UsageError, 401: Forbidden, 403: Forbidden, 404: NotFound, 409: Conflict}
_ERROR_BY_STATUS |= {413: UsageError, 422: UsageError}
PAUSES = (0.1, 0.2, 0.5, 1, 2, 2, 4, 5, 5, 5, 5)
"""These are the seconds to wait before each retry. Together they outlast a restart of the server."""


class ServerError(SennitError):
    """The server is out of reach, too busy or at fault, so a later try may succeed.

    `status` is None when there was no answer, and then the request may have been carried out all the same.
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Connection:
    """A connection makes requests to one server with one key. Paths are relative to its `/v1`."""

    def __init__(self, url: str, key: str) -> None:
        try:
            import httpx2
        except ImportError as error:
            raise missing_extra("client", "The client") from error
        if not url.startswith(("http://", "https://")):
            raise UsageError(f"`url` is {url!r}. Give an address such as 'http://localhost:8000'.")
        self._unreachable = httpx2.RequestError
        self._unsent = (httpx2.ConnectError, httpx2.ConnectTimeout)
        self._http = httpx2.AsyncClient(
            base_url=f"{url.rstrip('/')}/v1",
            headers={"Authorization": f"Bearer {key.strip()}"},
            timeout=httpx2.Timeout(60, connect=10),
            # A proxy named in the environment cannot reach this machine's loopback.
            mounts={f"all://{host}": None for host in ("localhost", "127.0.0.1", "[::1]")},
            # Each wait and stream holds a connection, and must not keep an answer from being sent.
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def upload(self, file: File) -> dict[str, Any]:
        # The server would hang up on a file that is too large, before we could read why.
        if file.size > (limit := (await self.get("files/limit"))["bytes"]):
            raise UsageError(
                f"The file has more than {limit:,} bytes, the server's limit. Send a smaller one."
            )

        async def body() -> AsyncIterator[bytes]:
            chunks = file.chunks()
            while chunk := await asyncio.to_thread(next, chunks, b""):
                yield chunk

        headers = {"Content-Type": file.media_type, "Content-Length": str(file.size)}
        given = {"content": body(), "headers": headers, "params": {"name": file.name}}
        return dict(await self.call("POST", "files", **given))

    async def get(self, path: str, /, **query: Any) -> Any:
        return json.loads(await self.get_bytes(path, **query) or "null")

    async def get_bytes(self, path: str, /, **query: Any) -> bytes:
        given = {name: value for name, value in query.items() if value is not None}
        async with self.request("GET", path, params=given) as response:
            return await response.aread()

    async def as_data(self, make: Callable[[], Any]) -> Any:
        """Return a value as JSON data, in which each File has been uploaded and has become a reference."""
        try:
            with Files(None, ()).in_use() as files:
                data = to_jsonable_python(make(), context=STORED)
        except ValueError as error:
            raise errors.InvalidValue(f"The request cannot be sent as JSON: {error}.") from None
        for content in files.unsaved.values():
            await self.upload(file_of(content, "application/octet-stream"))
        return data

    async def post(self, path: str, /, **body: Any) -> Any:
        data = await self.as_data(lambda: body)
        try:
            text = json.dumps(data, allow_nan=False)
        except ValueError as error:
            raise errors.InvalidValue(f"The request cannot be sent as JSON: {error}.") from None
        return await self.call("POST", path, content=text, headers={"Content-Type": "application/json"})

    async def post_until_answered(self, path: str, body: dict[str, Any], doubt: str) -> Any:
        """Send a request again while its outcome is not known, which the `id` in its body makes safe."""
        failures = 0
        while True:
            try:
                return await self.post(path, **body)
            except ServerError as error:
                if not failures and (error.status == 429 or isinstance(error.__cause__, self._unsent)):
                    raise  # nothing was stored, so the caller's own retry is safe
                advice = f"{error} {doubt} To try again, pass id={body['id']!r}."
                failures = await wait_to_retry(failures, ServerError(advice, error.status))

    async def call(self, method: str, path: str, **request: Any) -> Any:
        """Make a request, and return the JSON data of its response."""
        async with self.request(method, path, **request) as response:
            return json.loads(await response.aread() or "null")

    @asynccontextmanager
    async def request(self, method: str, path: str, **request: Any) -> AsyncIterator["httpx2.Response"]:
        try:
            async with self._http.stream(method, path, **request) as response:
                if not response.is_success:
                    raise _error(response.status_code, await response.aread())
                yield response
        except self._unreachable as error:
            raise ServerError(f"There was no answer from {self._http.base_url}: {error!r}") from error


def _error(status: int, body: bytes) -> SennitError:
    try:
        problem = wire.Error.model_validate_json(body).error
    except ValidationError:
        return ServerError(f"The answer is HTTP {status}, and not from Sennit. Check the address.", status)
    if (general := _ERROR_BY_STATUS.get(status)) is None:
        return ServerError(problem.message, status)
    named = getattr(errors, problem.type, None)
    kind: type[SennitError] = named if isinstance(named, type) and issubclass(named, general) else general
    return kind(problem.message)


async def wait_to_retry(failures: int, error: ServerError) -> int:
    """Wait before one more try and count the failure, or raise `error` if there have been too many."""
    if failures == len(PAUSES):
        raise error
    await asyncio.sleep(PAUSES[failures])
    return failures + 1
