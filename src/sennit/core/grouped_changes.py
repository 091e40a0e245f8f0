"""Stores the changes that a worker's runs make to one shared value in groups.

A shared value changes by compare-and-swap. If each call of a wide fan-out made its own swap, nearly all of
them would lose and have to try again.
"""

import asyncio
from abc import ABC, abstractmethod
from contextvars import Context
from typing import Any, Generic, TypeVar

Change = TypeVar("Change")


class GroupedChanges(ABC, Generic[Change]):
    """The changes that arrive while one group is being stored make up the next, and keep their order."""

    def __init__(self) -> None:
        self._pending: list[tuple[Change, asyncio.Future[Any]]] = []
        self._storing: asyncio.Task[None] | None = None

    @abstractmethod
    async def _store(self, changes: list[Change]) -> list[Any]:
        """Store a group with one swap, and return each change's result, or the error that fails it alone."""

    def _add(self, change: Change) -> "asyncio.Future[Any]":
        """Queue a change, and return a future of its result. It is made even if that future is cancelled."""
        loop = asyncio.get_running_loop()
        self._pending.append((change, future := loop.create_future()))
        if self._storing is None:
            # In a context of its own, so that it is not taken for a task of the run's code.
            self._storing = loop.create_task(self._store_all(), context=Context())
        return future

    async def _store_all(self) -> None:
        try:
            while self._pending:
                group, self._pending = self._pending, []
                try:
                    results = await self._store([change for change, _ in group])
                except Exception as error:
                    results = [error] * len(group)
                for (_, future), result in zip(group, results, strict=True):
                    if not future.done():
                        (future.set_exception if isinstance(result, Exception) else future.set_result)(result)
        finally:
            self._storing = None
