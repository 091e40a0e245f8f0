"""Estimates, on the high side, how many tokens a prompt has before any provider has counted them."""

import asyncio
import re
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Generic, TypeVar

from sennit.journal.records import dumps
from sennit.models.messages import MAX_PROMPT_FILE_BYTES, File, Message, Request

T = TypeVar("T")

BYTES_PER_TOKEN = 3
"""This gives a third too many tokens for English, and is about right for Chinese."""
_PAGE_TOKENS = 4500
"""Providers send a PDF's page twice: as up to 3,000 tokens of text, and as an image."""
_SMALL_IMAGE_TOKENS, _LARGE_IMAGE_TOKENS = 1600, 5000
"""Providers scale an image down, so its cost has a ceiling."""
_MEDIA_BYTES_PER_TOKEN = 60
"""Sound and video are billed by the second. This holds for the lowest bit rates in use."""
_LINKED_FILE_TOKENS = 10 * _PAGE_TOKENS
_TEXT_TYPE = re.compile(r"text/.*|application/(.*\+)?(json|xml|x?-?yaml|toml|javascript|x-ndjson|sql)")
_PAGE = re.compile(rb"/Type\s*/Page\b")
_OBJECT_STREAM = re.compile(rb"/ObjStm\b.{0,300}?stream\r?\n", re.DOTALL)

_pages: dict[str, int] = {}
"""These are the page counts of the PDFs that were measured last, by their hash."""
_MAX_MEASURED = 10_000


def estimate_tokens(prompt: Request | Iterable[Message]) -> int:
    """Estimate, on the high side, the input tokens of a request or of some messages."""
    if isinstance(prompt, Request):
        return sum(map(message_tokens, prompt.messages)) + schema_tokens(prompt)
    return sum(map(message_tokens, prompt))


def message_tokens(message: Message) -> int:
    """Estimate the tokens of one message, with its calls and files."""
    text = message.content + message.reasoning
    for call in message.calls:
        text += call.name + call.arguments
    tokens = 5 + _bytes(text) // BYTES_PER_TOKEN
    return tokens + sum(map(_file_tokens, message.files)) if message.files else tokens


def schema_tokens(request: Request) -> int:
    """Estimate the tokens that describe a request's tools and output."""
    schemas = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
    return _bytes(dumps([schemas, request.output])) // BYTES_PER_TOKEN if schemas or request.output else 0


def _bytes(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def _file_tokens(file: File) -> int:
    media_type = file.media_type.partition(";")[0].strip().lower()
    if media_type.startswith("image/"):
        by_size = _SMALL_IMAGE_TOKENS + file.size // 100
        return _LARGE_IMAGE_TOKENS if file.url else min(by_size, _LARGE_IMAGE_TOKENS)
    if file.url:
        return _LINKED_FILE_TOKENS
    if media_type.startswith(("audio/", "video/")):
        return 100 + file.size // _MEDIA_BYTES_PER_TOKEN
    if _TEXT_TYPE.fullmatch(media_type):
        return 100 + file.size // BYTES_PER_TOKEN
    # Other documents are compressed, and may hold a token in each byte.
    return _pages.get(file.sha256, 0) * _PAGE_TOKENS or 100 + file.size


def files_in(messages: Iterable[Message]) -> list[File]:
    """Return the files of all the messages."""
    return [file for message in messages for file in message.files]


def has_unknown_size(file: File) -> bool:
    """Tell whether only the provider, which fetches the file, can know how many tokens it may take."""
    return bool(file.url) and not file.media_type.startswith("image/")


async def measure_files(messages: Iterable[Message]) -> None:
    """Count the pages of the messages' PDFs, by which `estimate_tokens` then goes in place of their size."""
    for file in files_in(messages):
        is_pdf = file.media_type == "application/pdf" and 0 < file.size <= MAX_PROMPT_FILE_BYTES
        if is_pdf and file.sha256 not in _pages:
            pages = await asyncio.to_thread(_count_pages, file)
            if len(_pages) >= _MAX_MEASURED:
                _pages.clear()
            _pages[file.sha256] = pages


def _count_pages(file: File) -> int:
    """Count a PDF's page objects, the compressed ones too. An encrypted file may seem to have none."""
    data, budget = memoryview(file.data), MAX_PROMPT_FILE_BYTES
    pages = len(_PAGE.findall(data))
    for stream in _OBJECT_STREAM.finditer(data):
        with suppress(zlib.error):
            objects = zlib.decompressobj().decompress(data[stream.end() : stream.end() + 1_000_000], budget)
            pages += len(_PAGE.findall(objects))
            budget -= len(objects) + 10_000
        if budget <= 0:  # it is no ordinary file, so its size is the better guide
            return 0
    return pages


def shared_start(old: tuple[Message, ...], new: tuple[Message, ...]) -> int:
    """Count the messages with which two prompts surely both start.

    The old prompt's last message may differ, since an input is pinned only while it is being answered.
    """
    for count in (len(old), len(old) - 1):
        if count > 0 and old[:count] == new[:count]:
            return count
    return 0


class RunningTotal(Generic[T]):
    """A running total adds each message once, however many prompts the message is in."""

    def __init__(self, start: T, add: Callable[[T, Message], T]) -> None:
        self._add = add
        self._messages: tuple[Message, ...] = ()
        self._totals = [start]

    def over(self, messages: tuple[Message, ...]) -> T:
        """Return the total of a prompt, reusing that of the start which it shares with the last one."""
        same, totals = shared_start(self._messages, messages), self._totals
        self._messages = messages[:same]
        del totals[same + 1 :]
        for message in messages[same:]:
            totals.append(self._add(totals[-1], message))
        self._messages = messages
        return totals[-1]


def running_tokens() -> RunningTotal[int]:
    """Return a running total of the estimated tokens of a prompt's messages."""
    return RunningTotal(0, lambda total, message: total + message_tokens(message))
