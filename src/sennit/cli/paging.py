"""Reads a long list from the store a page at a time."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

PAGE_SIZE = 500


async def paged(
    read: Callable[[T | None, int], Awaitable[Sequence[T]]], limit: int | None
) -> AsyncIterator[T]:
    """Yield up to `limit` items. `read` gets the last item so far, and the most that it is to return."""
    left, last = limit or math.inf, None
    while left > 0 and (page := await read(last, int(min(left, PAGE_SIZE)))):
        for item in page:
            yield item
        left, last = left - len(page), page[-1]
