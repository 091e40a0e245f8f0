"""Says which runs of a thread have been left behind by an edit or a regenerate.

A thread's logs only grow, since runs record how much of them they have read. So a run that is started with
`replacing=` removes nothing. It begins a new branch, which is the thread without some of its runs and without
what those have written. Branch 0 is the whole thread, and branch n is what the first n replacements leave.
"""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from sennit.journal.records import dumps
from sennit.journal.store import LogEntry, Store

TOPIC = "branches of the thread"


class Replacement(NamedTuple):
    """A replacement is the start of one branch. It names runs by their keys in the store."""

    by: str
    """This run was started with `replacing=`."""
    runs: list[str]
    """These runs were on the branch before, and are not on this one. The oldest comes first."""
    spared: list[str]
    """These runs came after the replaced one, and stay because they continue a run from before it."""

    def as_entry(self) -> LogEntry:
        return LogEntry(TOPIC, dumps(self._asdict()), "[]")


class Branches:
    """These are the replacements that one thread has had, oldest first."""

    def __init__(self, replacements: Iterable[Replacement] = ()) -> None:
        self.replacements = list(replacements)

    @classmethod
    async def read(cls, store: Store, tenant: str, thread: str) -> Self:
        return cls(Replacement(**json.loads(kept.value)) for kept in await store.kept(tenant, thread, TOPIC))

    @property
    def current(self) -> int:
        """Return the number of the branch on which new runs go on."""
        return len(self.replacements)

    def last_with(self, key: str) -> int:
        """Return the last branch that has this run and all its earlier turns. For most it is the current."""
        cut = (n for n, each in enumerate(self.replacements) if key in each.runs or key in each.spared)
        return next(cut, self.current)

    def left_behind(self, branch: int | None = None) -> set[str]:
        """Return the keys of the runs that a branch has left behind. The default is the current branch."""
        return {key for replacement in self.replacements[:branch] for key in replacement.runs}

    def replacing_runs(self, branch: int) -> list[str]:
        """Return the keys of the runs on a branch that have replaced others, oldest first."""
        left = self.left_behind(branch)
        return [each.by for each in self.replacements[:branch] if each.by not in left]

    def replaced_by(self, key: str) -> list[str]:
        """Return all the runs that this one stands in for, with those that they had replaced in turn."""
        wanted, found = {key}, []
        for replacement in reversed(self.replacements):
            if replacement.by in wanted:
                wanted.update(replacement.runs)
                found.append(replacement.runs)
        return [run for runs in reversed(found) for run in runs]


async def left_behind(store: Store, tenant: str, thread: str) -> set[str]:
    """Return the keys (`RunRow.id`) of a thread's runs that are not on its current branch."""
    return (await Branches.read(store, tenant, thread)).left_behind()


class LogView(NamedTuple):
    """A log view is what a run saw of a log: the first `length` entries that one branch has."""

    length: int
    branch: int = 0

    def as_data(self) -> Any:
        """Return it as it is recorded, which on a thread with no replacement is the length alone."""
        return self._asdict() if self.branch else self.length

    @classmethod
    def from_data(cls, data: Any) -> Self:
        return cls(**data) if isinstance(data, dict) else cls(data)

    async def entries(self, store: Store, tenant: str, thread: str, topic: str) -> list[LogEntry]:
        branches = await Branches.read(store, tenant, thread) if self.branch else Branches()
        return await store.kept(tenant, thread, topic, self.length, 0, branches.left_behind(self.branch))
