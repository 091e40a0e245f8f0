"""Records the time, random values and notes for readers, so that a resumed run sees the same."""

import random as chance
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from uuid import UUID, uuid4

from sennit.core.caller import check_name
from sennit.core.calls import call
from sennit.core.scope import current_scope
from sennit.journal import kinds
from sennit.journal.codec import Encoded, check_size, codec, shown
from sennit.journal.paths import key_of
from sennit.journal.records import dumps


async def _read(name: str, type: Any, source: Callable[[], Any]) -> Any:
    async def body() -> Any:
        return source()

    return await call(kinds.VALUE, name, name, body, codec(type))


async def now() -> datetime:
    """Return the time in UTC."""
    return await _read("now", datetime, lambda: datetime.fromtimestamp(current_scope("now").started, UTC))  # type: ignore[no-any-return]


async def uuid() -> UUID:
    """Return a random UUID."""
    return await _read("uuid", UUID, uuid4)  # type: ignore[no-any-return]


async def random() -> float:
    """Return a random number from 0 up to 1."""
    return await _read("random", float, chance.random)  # type: ignore[no-any-return]


class WriteOnly:
    """This is the codec of a value that is written for readers, and never handed back."""

    def encode(self, value: Any, place: str) -> Encoded:
        data, marks = shown(value, place)
        return Encoded(check_size(dumps(data), place), marks, None)

    def decode(self, json: str, place: str) -> None:
        return None


async def record(name: str, value: Any) -> None:
    """Put a value in the journal, for whoever reads the run later."""

    async def body() -> Any:
        return value

    await call(kinds.RECORD, check_name(name, "A record's name"), f"record:{key_of(name)}", body, WriteOnly())
