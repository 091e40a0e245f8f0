"""Gives a run its view of the shared values. Reads are not recorded, so they must be made inside a call."""

from typing import TypeVar

from sennit.core.execution import Execution
from sennit.journal.shared import SharedValues, Space
from sennit.journal.store import Tags

T = TypeVar("T")


class Unstored(dict[str, dict[str, str | None]]):
    """These values do not go to a store. They are by space and key. None stands for one that was removed."""


def shared_values(
    execution: Execution,
    space: Space[T],
    *,
    unstored: Unstored | None = None,
    is_real: bool = False,
    personal: bool = False,
    expires_at: float | None = None,
) -> SharedValues[T]:
    """Open a space for a run. With no Runtime, the values are kept in `unstored`, or else by the run.

    A fork or replay sees its own writes and nobody else does, unless they concern something that `is_real`.
    What is written as `personal` is erased with the run's thread or user, and only that can expire. Any
    other write leaves a value with whoever it belongs to.
    """
    own = execution.locals.of(Unstored) if execution.durable or unstored is None else unstored
    writes_through = not (execution.is_dry if is_real else execution.is_isolated)
    owner = execution.original if personal else None
    tags = Tags(owner.tenant, owner.owner, owner.thread or owner.root_thread, expires_at) if owner else None
    return space.on(_RunView(execution, own, writes_through), tags)


class _RunView:
    """This lays a run's own writes over the store's values."""

    def __init__(self, execution: Execution, own: Unstored, writes_through: bool) -> None:
        self._store = execution.durable.store if execution.durable else None
        self._stored, self._own, self._writes_through = execution.stored, own, writes_through

    async def get(self, space: str, key: str) -> str | None:
        own = self._own.get(space, {})
        if self._store is None or key in own:
            return own.get(key)
        return await self._stored(self._store.get(space, key))

    async def scan(self, space: str) -> dict[str, str]:
        stored = await self._stored(self._store.scan(space)) if self._store else {}
        return {key: text for key, text in (stored | self._own.get(space, {})).items() if text is not None}

    async def swap(
        self, space: str, key: str, old: str | None, new: str | None, tags: Tags | None = None
    ) -> bool:
        if self._store and self._writes_through:
            return await self._stored(self._store.swap(space, key, old, new, tags))
        if await self.get(space, key) != old:
            return False
        self._own.setdefault(space, {})[key] = new
        return True
