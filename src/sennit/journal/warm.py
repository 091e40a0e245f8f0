"""Keeps in memory what a worker has worked out for a long thread, for that thread's next turn."""

import asyncio
from collections.abc import Hashable
from contextvars import Context
from typing import Any, NamedTuple

from sennit.journal.records import Record
from sennit.journal.store import Store

MAX_BYTES = 64_000_000
LIFETIME = 600.0
"""A value that no turn has used for this many seconds is dropped."""


class WarmKey(NamedTuple):
    """A key says whose a value is, and what it is."""

    tenant: str
    thread_key: str
    subject: Hashable


class Witness(NamedTuple):
    """A witness is a record that the run with this key wrote after it had read a thread's log.

    A log only grows, until its thread is erased or the store is put back to an earlier time. Either takes
    the witness away too, so while it is there, the log starts with the entries that were read.
    """

    run_id: str
    record: Record

    async def is_in(self, store: Store) -> bool:
        found = await store.records(self.run_id, self.record.seq - 1, 1)
        return [record.hash for record in found] == [self.record.hash]


class _Entry(NamedTuple):
    value: Any
    size: int
    expiry: asyncio.TimerHandle


class WarmValues:
    """This cache is bounded in size and in time, and drops the least recently used values first.

    Other processes change the store unseen, so whoever takes a value must check that it still holds.
    """

    def __init__(self) -> None:
        self.size = 0
        self._entries: dict[WarmKey, _Entry] = {}

    def peek(self, key: WarmKey) -> Any:
        """Return a value without removing it, or return None."""
        return entry.value if (entry := self._entries.get(key)) else None

    def take(self, key: WarmKey) -> Any:
        """Remove a value and return it, or return None."""
        if (entry := self._entries.pop(key, None)) is None:
            return None
        entry.expiry.cancel()
        self.size -= entry.size
        return entry.value

    def put(self, key: WarmKey, value: Any, size: int) -> None:
        """Keep a value that takes about `size` bytes."""
        self.take(key)
        if size > MAX_BYTES:
            return
        # With no context, the timer holds nothing of the run, and is not taken for one of its code's.
        expiry = asyncio.get_running_loop().call_later(LIFETIME, self.take, key, context=Context())
        self._entries[key] = _Entry(value, size, expiry)
        self.size += size
        while self.size > MAX_BYTES:
            self.take(next(iter(self._entries)))

    def clear(self, tenant: str | None = None) -> None:
        """Drop a tenant's values, or all."""
        for key in [key for key in self._entries if tenant in (None, key.tenant)]:
            self.take(key)
