"""Carries a cancel or a resume down to a run's descendants, and adds up what they have done."""

import json
from collections import Counter
from collections.abc import AsyncIterator

from sennit.core.execution import Execution
from sennit.core.family_limits import open_account
from sennit.journal import kinds
from sennit.journal.call_tree import CallTree
from sennit.journal.run_ids import public_id
from sennit.journal.series import latest_of, signal_latest
from sennit.journal.store import Descendant, Filter, RunRow, Signal, Store
from sennit.journal.usage import Usage


def has_children(run: RunRow) -> bool:
    """Tell whether a run has spawned a child, as far as its row knows."""
    return '"children"' in run.usage


def may_have_children(run: RunRow) -> bool:
    """Tell whether a cancel must look for children, which a successor can have from its predecessors."""
    return has_children(run) or "adopted" in run.first.details()


async def usage_with_descendants(store: Store, run: RunRow) -> Usage:
    """Return what a run has used together with all its descendants."""
    usage = Usage(**json.loads(run.usage))
    descendants = await store.descendants(run.tenant, public_id(run.id)) if usage.children else ()
    # Thousands of children often have only a few different usages between them.
    for stored, times in Counter(descendant.usage for descendant in descendants).items():
        usage.add({name: amount * times for name, amount in json.loads(stored).items()})
    return usage


async def attached_children(store: Store, run: RunRow) -> list[RunRow]:
    """List the children that are cancelled with a run, with those that it has from its predecessors."""
    children = await store.runs(Filter(run.tenant, parent=public_id(run.id)))
    for child_id in run.first.details().get("adopted", ()) if run.forked_from is None else ():
        if child := await store.run(child_id):
            children.append(await latest_of(store, child))
    return [child for child in reversed(children) if not child.first.details()["family"]["is_detached"]]


async def attached_descendants(store: Store, run: RunRow) -> AsyncIterator[RunRow]:
    """Yield the unfinished runs that are cancelled with a run, each before its own children.

    A parent must hear of the cancel first, or it would take its child's end for a failure to handle.
    """
    for child in await attached_children(store, run):
        if child.status not in ("done", "cancelled"):
            yield child
        if may_have_children(child):
            async for descendant in attached_descendants(store, child):
                yield descendant


def awaits_children(run: RunRow) -> bool:
    """Tell whether a run has left memory while it was waiting for a child."""
    return run.status == "waiting" and run.last.kind == kinds.WAITING and "awaits_children" in run.last.value


def is_busy(run: Descendant, now: float) -> bool:
    """Tell whether a descendant is queued, running or due to wake."""
    return run.status in ("queued", "running") or (run.wake_at is not None and run.wake_at <= now)


async def resume_family(execution: Execution) -> None:
    """Give a resumed run's family its new limits, and resume the children that a limit has stopped.

    A child whose failure the run has been given is left as it is, since the code has dealt with that.
    """
    assert execution.durable is not None
    store, row, worker = execution.durable
    if execution.budget.given:
        theirs = Usage()
        for descendant in await store.descendants(row.tenant, execution.run_id):
            theirs.add(json.loads(descendant.usage))
        await open_account(execution, execution.budget, also=theirs.amounts() | {"tokens": theirs.tokens})
    reported = _reported_children(execution.journal.calls)
    where = Filter(row.tenant, parent=execution.run_id, status="failed", error_type="LimitReached")
    for child in reversed(await store.runs(where)):
        if child.id not in reported:
            await signal_latest(store, child, Signal("resume", by=execution.run_id))
    worker.look_for_work()


def _reported_children(calls: CallTree) -> set[str]:
    outcomes = (entry.outcome for entry in calls.root.beneath(finished=True))
    failures = (outcome.details() for outcome in outcomes if outcome and outcome.kind == kinds.ERROR)
    return {details["child"]["id"] for details in failures if "child" in details}
