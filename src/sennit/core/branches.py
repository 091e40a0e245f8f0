"""What a run knows of its thread's branches, and of the runs that it was started in place of."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from sennit.core.execution import Execution, Locals, WorkerState
from sennit.journal.branches import Branches
from sennit.journal.call_tree import CallTree
from sennit.journal.run_ids import public_id, run_of_tenant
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
    """A replaced run is one that has been left behind, or a descendant of one."""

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


class _Found(NamedTuple):
    replaced: ReplacedRuns | None


async def replaced_runs(execution: Execution) -> ReplacedRuns | None:
    """Return the runs that this one has replaced, or that the run which began its family has.

    A fork or replay goes by its source, and so has none.
    """
    if execution.durable is None or execution.fork.is_copy:
        return None
    store, row, worker = execution.durable
    if row.thread is None and row.root_thread is None:
        return None
    if (found := execution.locals.get(_Found)) is None:
        found = execution.locals.add(_Found(await execution.stored(_replaced_by_family(store, row, worker))))
    return found.replaced


async def _replaced_by_family(store: Store, row: RunRow, worker: WorkerState) -> ReplacedRuns | None:
    root = row
    while root.parent and (parent := await run_of_tenant(store, row.tenant, root.parent)):
        root = parent
    if root.thread is None or "replacing" not in root.first.details():
        return None
    if root is row:
        return await _read_replaced(store, root)
    # Or each of thousands of children would read the journals of thousands.
    async with worker.locks["replaced runs"]:
        if worker.last_replaced is None or worker.last_replaced.by != root.id:
            worker.last_replaced = await _read_replaced(store, root)
        return cast(ReplacedRuns, worker.last_replaced)


async def _read_replaced(store: Store, row: RunRow) -> ReplacedRuns:
    branches = await Branches.read(store, row.tenant, row.thread_key)
    return ReplacedRuns(row.id, await read_runs(store, row.tenant, branches.replaced_by(row.id)))


async def read_runs(store: Store, tenant: str, keys: Iterable[str]) -> list[ReplacedRun]:
    """Read those of these runs that have not been pruned, each followed by its descendants."""
    rows: list[RunRow] = []
    for key in keys:
        family = [key, *(descendant.id for descendant in await store.descendants(tenant, public_id(key)))]
        found = [row for member in family if (row := await store.run(member))]
        rows += sorted(found, key=lambda row: row.started_at)
    return [ReplacedRun(row, CallTree.of(await store.records(row.id))) for row in rows]
