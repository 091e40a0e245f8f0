"""Posts pydantic-ai's requests for chat completions, in place of the `create` method of OpenAI's SDK.

Sennit has to join the prompt's JSON and repair each chunk in any case. Through the SDK, both would be parsed
and written a second time. The SDK's client still gives the address, the headers and the types.
"""

import asyncio
import json
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from datetime import datetime
from typing import Any, Self

import httpx2
import openai
from openai.types.chat import ChatCompletionChunk
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from sennit.models.chat_repairs import add_gateway_fields, with_cache_marks
from sennit.models.exchange import Exchange, current_exchange
from sennit.models.server_events import read_events

_SECONDS_AFTER_DONE = 0.1
"""A connection can be used again only if the response ends this soon after its last event."""


class ChatCompletions:
    """This is the chat completions route of one server. Any call on any event loop can use it."""

    def __init__(self, client: openai.AsyncOpenAI) -> None:
        self._url = httpx2.URL(f"{client.base_url}chat/completions")
        encodings = {"accept-encoding": "gzip, deflate"}  # aiohttp would offer more than httpx can decode
        self._headers = encodings | _in_lower_case(client.auth_headers | client.default_headers)

    async def create(
        self, *, extra_headers: Mapping[str, Any], extra_body: Any, timeout: object, **fields: Any
    ) -> "_Chunks":
        """Send a request for a stream. The exchange's timeout holds, and not the library's."""
        exchange = current_exchange.get()
        headers = _given(self._headers | _in_lower_case(extra_headers))
        body = _body(_given({**fields, **(extra_body or {})}), exchange)
        request = httpx2.Request("POST", self._url, headers=headers, content=body)
        response = await exchange.send(request, stream=True)
        if not response.is_success:
            raise _status_error(response)
        return _Chunks(response, exchange)


def _in_lower_case(headers: Mapping[str, Any]) -> dict[str, Any]:
    return {name.lower(): value for name, value in headers.items()}


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in values.items() if not isinstance(v, (openai.Omit, openai.NotGiven))}


def _body(fields: dict[str, Any], exchange: Exchange) -> bytes:
    messages = fields.pop("messages")
    add_gateway_fields(messages, exchange.to_echo)
    written = [to_json(message) for message in messages]
    if exchange.short_prompt:
        written = exchange.short_prompt.with_middle(messages, written)
    if exchange.marks_cache:
        written = with_cache_marks(written)
    # These hold the user's own values. `to_json` would write NaN, and a SecretStr as a row of stars.
    rest = json.dumps(fields, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_json)
    return b"".join((b'{"messages":[', b",".join(written), b"],", rest[1:].encode()))


def _as_json(value: object) -> object:
    """Convert the values beyond plain JSON that the providers' SDKs take."""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True)
    raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")


def _status_error(response: httpx2.Response) -> openai.APIStatusError:
    body: Any = response.text.strip()
    with suppress(ValueError):
        body = json.loads(body)
    error = body.get("error", body) if isinstance(body, dict) else body
    message = _message_of(error) or f"Error code: {response.status_code}"
    return openai.APIStatusError(message, response=response, body=error)


def _message_of(error: object) -> str:
    message = error.get("message") if isinstance(error, dict) else None
    return message if isinstance(message, str) else ""


class _Chunks:
    """These are the chunks of one reply, which pydantic-ai reads as it would the SDK's stream."""

    def __init__(self, response: httpx2.Response, exchange: Exchange) -> None:
        self.response = response
        self._chunks = self._read(exchange)

    def __aiter__(self) -> AsyncGenerator[ChatCompletionChunk, None]:
        return self._chunks

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._chunks.aclose()
        await self.response.aclose()

    async def _read(self, exchange: Exchange) -> AsyncGenerator[ChatCompletionChunk, None]:
        async with aclosing(read_events(self.response, exchange, is_chat=True)) as events:
            async for event in events:
                if event.data.startswith(b"[DONE]"):
                    break
                if event.data:
                    yield self._chunk(event.value or json.loads(event.data))
            # The reply is whole, so nothing that happens to the connection now is a failure.
            with suppress(TimeoutError, httpx2.RequestError):
                async with asyncio.timeout(_SECONDS_AFTER_DONE):
                    async for _ in events:
                        pass

    def _chunk(self, value: dict[str, Any]) -> ChatCompletionChunk:
        if error := value.get("error"):
            message = error if isinstance(error, str) else _message_of(error)
            raise openai.APIError(
                message or "The stream ended with an error", self.response.request, body=error
            )
        try:
            return ChatCompletionChunk.model_validate(value, strict=True)
        except ValidationError:  # many servers leave fields out, or have values of their own
            return ChatCompletionChunk.construct(**value)
