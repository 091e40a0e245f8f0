"""Carries doubts between a thread and the children of its runs, which cannot write to the thread's log.

A child stores each of its doubts as a shared value too, in the same commit. They are filed by thread and
arguments, so a call reads only the doubts of equal calls, however many children have failed.
"""

import json
from collections.abc import Collection
from hashlib import sha256
from typing import NamedTuple, Self

from sennit.core.execution import Execution
from sennit.core.shared import shared_values
from sennit.journal.records import dumps
from sennit.journal.run_ids import run_of_tenant
from sennit.journal.series import latest_of
from sennit.journal.shared import Space
from sennit.journal.store import RunRow, Tags

THREADS = "threads with children's doubts"
"""A thread has a value here once it has any, so that the calls on other threads need not look."""
HOLDERS = Space("doubt holders", str)
"""For each family and doubt, this has the id of the run that is settling it."""


class SharedDoubt(NamedTuple):
    """A shared doubt is the latest state of a doubt, with the family of the run that has stored that."""

    family: str
    text: str


def family_of(run: RunRow) -> str:
    """Name the run that began a run's family. It is a hash, since an id may tell something private."""
    return run.first.details()["family"]["root"] if run.parent else _hash(run.id)


def space_of(tenant: str, thread: str, digest: str) -> str:
    """Name the space with a thread's doubts about the calls that have these arguments."""
    return f"doubts {_hash(tenant, thread, digest)}"


class FamilyDoubts:
    """This is one execution's access to the doubts that the children on its thread have shared."""

    def __init__(self, execution: Execution, row: RunRow, thread: str, *, has_any: bool) -> None:
        assert execution.durable is not None
        self.family, self._store = family_of(execution.durable.row), execution.durable.store
        self._execution, self._row, self._thread, self._has_any = execution, row, thread, has_any

    @classmethod
    async def of(cls, execution: Execution) -> Self | None:
        """Return None if neither the run nor the one that began its family is on a thread."""
        row = execution.original
        if execution.durable is None or row is None or (thread := row.thread or row.root_thread) is None:
            return None
        mark = await execution.durable.store.get(THREADS, _hash(row.tenant, thread))
        return cls(execution, row, thread, has_any=mark is not None)

    async def read(self, digest: str) -> list[SharedDoubt]:
        """Return the doubts about the calls with these arguments."""
        if not self._has_any:
            return []
        stored = await self._store.scan(space_of(self._row.tenant, self._thread, digest))
        return [SharedDoubt(*json.loads(value)) for value in stored.values()]

    def share(self, key: str, digests: Collection[str], text: str) -> None:
        """Store a doubt's new state with the next commit. A fork or replay keeps its own to itself."""
        row, batch = self._row, self._execution.journal.writer.batch
        if self._execution.fork.is_copy or not (row.parent or self._has_any):
            return
        value, tags = dumps([self.family, text]), Tags(row.tenant, row.owner, self._thread)
        batch.shared += (
            (THREADS, _hash(row.tenant, self._thread), "true", Tags(row.tenant, thread=self._thread)),
            *((space_of(row.tenant, self._thread, digest), key, value, tags) for digest in digests),
        )

    async def hold(self, key: str) -> bool:
        """Take a doubt for this run, unless another of its family is settling it.

        Children do not take turns, so several equal calls would otherwise all count as the one effect.
        """
        execution, row = self._execution, self._row
        if execution.fork.is_copy or not (row.parent or execution.budget.spent.children):
            return True
        holders = shared_values(execution, HOLDERS, personal=True)
        while (seen := await holders.read(f"{self.family} {key}")).value != row.series:
            if seen.value is not None and not await execution.stored(self._has_given_up(seen.value)):
                return False
            await holders.replace(seen, row.series)
        return True

    async def _has_given_up(self, run_id: str) -> bool:
        holder = await run_of_tenant(self._store, self._row.tenant, run_id)
        return holder is None or (await latest_of(self._store, holder)).status in ("failed", "cancelled")


def _hash(*parts: str) -> str:
    return sha256(dumps(parts).encode()).hexdigest()[:32]
