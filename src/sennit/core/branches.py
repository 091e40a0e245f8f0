"""What a run knows of its thread's branches, and of the runs that it was started in place of."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from sennit.core.execution import Execution, Locals
from sennit.journal.branches import Branches
from sennit.journal.call_tree import CallTree
from sennit.journal.store import RunRow, Store


async def branches_of(execution: Execution) -> Branches:
    """Return the replacements that the run's thread had when this execution first asked."""
    if (known := execution.locals.get(Branches)) is not None:
        return known
    row, branches = execution.original, Branches()
    if execution.durable and row and row.thread is not None:
        branches = await execution.stored(Branches.read(execution.durable.store, row.tenant, row.thread))
    return execution.locals.add(branches)


async def left_before(execution: Execution) -> set[str]:
    """Return the keys of the runs that have been left behind, as far as this run's own branch goes.

    Among the runs before this one, they never change, so a resumed run finds the same earlier turns.
    """
    branches, row = await branches_of(execution), execution.original
    return branches.left_behind(branches.last_with(row.id)) if row else set()


class ReplacedRun(NamedTuple):
    row: RunRow
    calls: CallTree


@dataclass
class ReplacedRuns:
    """These are the runs that one run stands in for, oldest first. They make no more effects."""

    by: str
    """This is the key of the replacing run."""
    runs: list[ReplacedRun]
    locals: Locals = field(default_factory=Locals)
    """This holds what has been worked out from them."""


async def replaced_runs(execution: Execution) -> ReplacedRuns | None:
    """Return the runs that this one has replaced. A fork or replay goes by its source, and so has none."""
    if execution.durable is None or execution.fork.is_copy:
        return None
    store, row, _ = execution.durable
    if "replacing" not in row.first.details():
        return None
    if (known := execution.locals.get(ReplacedRuns)) is not None:
        return known
    keys = (await branches_of(execution)).replaced_by(row.id)
    return execution.locals.add(ReplacedRuns(row.id, await execution.stored(read_runs(store, keys))))


async def read_runs(store: Store, keys: Iterable[str]) -> list[ReplacedRun]:
    """Read those of these runs that have not been pruned."""
    rows = [row for key in keys if (row := await store.run(key))]
    return [ReplacedRun(row, CallTree.of(await store.records(row.id))) for row in rows]
