"""Makes the run that takes over from one which has called `continue_as_new`."""

from sennit.core.effects.doubts import Doubts
from sennit.core.execution import Execution
from sennit.core.new_runs import NewRun
from sennit.journal.details import Details
from sennit.journal.store import RunRow
from sennit.runtime.families import attached_children


async def successor_of(execution: Execution) -> RunRow | None:
    """Return the successor's row, or None if the run wants none. A fork or replay ends without one."""
    new = execution.locals.get(NewRun)
    if new is None or execution.fork.is_copy:
        return None
    assert execution.durable is not None
    (store, row, _), budget = execution.durable, execution.budget
    first = row.first.details()
    details: Details = {"limits": budget.given, "carried": budget.used(execution.clock.now())}
    if "family" in first:
        details["family"] = first["family"]
    if budget.is_shared:
        details["has_account"] = True
    if budget.spent.children or "adopted" in first:
        children = await attached_children(store, row)
        unfinished = (child for child in children if child.status not in ("done", "cancelled"))
        details["adopted"] = [child.id for child in unfinished]
    # On a thread, the next run finds the doubts there.
    may_have_doubts = row.thread is None and (execution.journal.calls.unsettled or "doubts_from" in first)
    if may_have_doubts and (await Doubts.of(execution)).pass_on():
        details["doubts_from"] = [row.id]
    kept = {"thread": row.thread, "parent": row.parent, "root_thread": row.root_thread}
    return new.row(execution, details, continues=row.series, events_after=row.events_after, **kept)
