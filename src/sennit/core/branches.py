"""Finds what a run knows of its thread's branches, and of the runs that it was started in place of."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from sennit.core.execution import Execution, Locals
from sennit.journal.branches import Branches
from sennit.journal.call_tree import CallTree
from sennit.journal.run_ids import public_id, root_of
from sennit.journal.store import RunRow, Store

FOLLOW_UP_PERIOD = 86_400
"""For this many seconds after an edit, follow-ups stand in for their caller's runs that it left behind.

It may take several turns to get back to an effect, as when the assistant first asks "Are you sure?".
"""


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
    """This is the key of the replacing run, or of a follow-up to it."""
    runs: list[ReplacedRun]
    left_behind: set[str]
    """These are the keys of all the runs that its branch has left behind."""
    locals: Locals = field(default_factory=Locals)
    """This holds what has been worked out from them."""


class _Found(NamedTuple):
    replaced: ReplacedRuns | None


async def replaced_runs(execution: Execution) -> ReplacedRuns | None:
    """Return the runs that this one stands in for, or that the run which began its family does.

    A fork or replay goes by its source, and so has none.
    """
    if execution.durable is None or execution.fork.is_copy:
        return None
    row = execution.durable.row
    if row.thread is None and row.root_thread is None:
        return None
    if (found := execution.locals.get(_Found)) is None:
        found = execution.locals.add(_Found(await execution.stored(_replaced_by_family(execution))))
    return found.replaced


async def _replaced_by_family(execution: Execution) -> ReplacedRuns | None:
    assert execution.durable is not None
    store, row, worker = execution.durable
    root = await root_of(store, row)
    if root.thread is None:
        return None
    branches = await (
        branches_of(execution) if root is row else Branches.read(store, row.tenant, root.thread)
    )
    if not branches.replacements:
        return None
    if root is row:
        return await _read_replaced(store, root, branches)
    # Or each of thousands of children would read the journals of thousands.
    async with worker.locks["replaced runs"]:
        if worker.last_replaced is None or worker.last_replaced.by != root.id:
            worker.last_replaced = await _read_replaced(store, root, branches)
        return cast(ReplacedRuns, worker.last_replaced)


async def _read_replaced(store: Store, row: RunRow, branches: Branches) -> ReplacedRuns:
    runs = await read_runs(store, row.tenant, branches.replaced_by(row.id))
    branch = branches.last_with(row.id)
    for key in reversed(branches.replacing_runs(branch)):
        edit = await store.run(key) if key != row.id else None
        if edit is None or edit.started_at > row.started_at:
            continue
        if row.started_at - edit.started_at > FOLLOW_UP_PERIOD:
            break
        earlier = await read_runs(store, row.tenant, branches.replaced_by(key))
        runs[:0] = (run for run in earlier if run.row.owner == row.owner)
    return ReplacedRuns(row.id, runs, branches.left_behind(branch))


async def read_runs(store: Store, tenant: str, keys: Iterable[str]) -> list[ReplacedRun]:
    """Read those of these runs that have not been pruned, each followed by its descendants."""
    rows: list[RunRow] = []
    for key in keys:
        family = [key, *(descendant.id for descendant in await store.descendants(tenant, public_id(key)))]
        found = [row for member in family if (row := await store.run(member))]
        rows += sorted(found, key=lambda row: row.started_at)
    return [ReplacedRun(row, CallTree.of(await store.records(row.id))) for row in rows]
