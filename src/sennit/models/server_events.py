"""Splits a provider's response into server-sent events, and parses each once."""

import json
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, cast

import httpx2

from sennit.models.chat_repairs import as_chunk
from sennit.models.exchange import Exchange
from sennit.models.shortcut import ServerEvent


async def read_events(
    response: httpx2.Response, exchange: Exchange, *, is_chat: bool
) -> AsyncGenerator[ServerEvent, None]:
    """Yield the events that the library has to read. The others take the shortcut to the listeners."""
    shortcut, held, is_json = exchange.shortcut, b"", None
    # A stream is seldom compressed, and httpx's decoders would cost time for every token.
    is_compressed = "content-encoding" in response.headers
    source = response.aiter_bytes() if is_compressed else aiter(cast(Any, response.stream))
    async with aclosing(source) as arriving:
        async for data in arriving:
            exchange.on_data()
            held += data
            # Left in, a byte order mark would hide the first event.
            if is_json is None and not BOM_UTF8.startswith(held.rstrip()):
                held = held.removeprefix(BOM_UTF8)
                is_json = held.lstrip().startswith(b"{")
            if is_json:  # the server has ignored `stream`
                continue
            *whole, held = held.replace(b"\r\n", b"\n").replace(b"\r\r", b"\n\n").split(b"\n\n")
            for raw in whole:
                if shortcut.takes_unparsed(raw):
                    continue
                event = _parse(raw, exchange, is_chat)
                if not shortcut.takes(event):
                    for each in shortcut.with_what_goes_first(event):
                        yield each
    last = b"data: " + as_chunk(held) if is_json and is_chat else held.strip(b"\r\n")
    for each in shortcut.with_what_goes_first(_parse(last, exchange, is_chat)):
        yield each


def _parse(raw: bytes, exchange: Exchange, is_chat: bool) -> ServerEvent:
    head = data = b""
    for line in raw.splitlines():
        if line.startswith(b"data:"):
            data += line.removeprefix(b"data:") + b"\n"
        else:
            head += line + b"\n"
    if (data := data.strip()) in (b"", b"[DONE]"):
        return ServerEvent(raw, head, data, None)
    try:
        value = json.loads(data.decode())
        if is_chat:
            exchange.repairs.repair(value)
    except (ValueError, LookupError, TypeError, AttributeError):
        value = None  # an error or nonsense, which the event's reader reports
    return ServerEvent(raw, head, data, value)
