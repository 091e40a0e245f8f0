"""Writes the record with which an execution ends, and decides the status that it leaves the run in."""

import asyncio
from typing import Any, cast

from sennit.core.alerts import alert_with_next_commit
from sennit.core.causes import causes_of
from sennit.core.driver import Stop
from sennit.core.effects.doubts import Doubts
from sennit.core.effects.sagas import is_undoing, left_open
from sennit.core.effects.verdicts import is_doubt
from sennit.core.execution import Execution
from sennit.core.interruptions import CutOffCalls
from sennit.core.new_runs import NewRun
from sennit.core.questions import abandon
from sennit.core.snapshots import topic_for
from sennit.errors import Diverged, LeaseLost, LimitReached, SennitError
from sennit.journal import kinds
from sennit.journal.call_tree import CallTree
from sennit.journal.codec import Encoded
from sennit.journal.details import Details, labels_of_call
from sennit.journal.failure import Failure, without_reason
from sennit.journal.kinds import RecordKind
from sennit.journal.private import marks_for
from sennit.journal.records import Record, dumps, following
from sennit.journal.sent import Sent
from sennit.journal.series import signal_latest
from sennit.journal.store import Batch, Lease, Release, RunRow, Signal, Status, Store
from sennit.journal.stored import details_of
from sennit.runtime.access import row_at
from sennit.runtime.families import attached_descendants, may_have_children
from sennit.runtime.loading import subject_of


def write_ending(execution: Execution, stop: Stop, successor: RunRow | None) -> Release:
    """Write the last record of an execution, and return how the run is to be released."""
    activity, task = execution.activity, stop.task
    if activity.interrupted == "cancel":
        return Release(_cancel(execution))
    if activity.interrupted or (activity.handing_over and task is None and not activity.halted):
        note(execution, kinds.RELEASED)
        return Release("queued")
    for question in execution.replay.excused:
        if question.is_open_question and (question.missing or task):
            abandon(execution, question)
    if error := failure_of(execution, task):
        return Release(_fail(execution, error))
    continues = task is None and execution.locals.get(NewRun) is not None
    if (task or continues) and not cancelling(execution) and (error := execution.fork.missed_change()):
        return Release(_fail(execution, error))
    if continues:
        return _continue(execution, successor)
    if task is None:
        wake_at = min(filter(None, (stop.wake_at, execution.budget.bounds.get("deadline"))), default=None)
        why = {"awaits_turn": True} if stop.awaits_turn else {}
        why |= {"awaits_children": True} if stop.awaits_children else {}
        note(execution, kinds.WAITING, dumps({"wake_at": wake_at, **why}))
        return Release("waiting", wake_at)
    if cancel := cancelling(execution):
        note(execution, kinds.CANCELLED, _left_in_doubt(execution), {"by": cancel.details().get("by")})
        return Release("cancelled")
    return Release(_finish(execution, task.result()))


def _continue(execution: Execution, successor: RunRow | None) -> Release:
    """End a run that has called `continue_as_new`. The store passes its unread messages on."""
    if successor is None:
        note(execution, kinds.DONE)
        return Release("done")
    execution.journal.writer.batch.submitted += (successor,)
    note(execution, kinds.DONE, details={"successor": successor.id})
    return Release("done", successor=successor.id)


def _finish(execution: Execution, output: Encoded) -> Status:
    if execution.replay.missing:
        calls = execution.journal.calls.root.beneath(finished=False)
        note(execution, kinds.UNMATCHED, dumps([entry.path for entry in calls if entry.missing]))
    for sent in map(Sent.of, execution.inbox.take_messages()):
        note(execution, kinds.UNREAD, sent.json, {"by": sent.by, "sent_at": [sent.place]})
    root = execution.activity.root
    assert root is not None
    root.attach(details_of(output))
    if labels := _labels_of_run(execution):
        root.attach({"private": marks_for(labels)})
    note(execution, kinds.DONE, output.json, root.details)
    return "done"


def _labels_of_run(execution: Execution) -> list[str]:
    """Return the labels of the private value whose work has spawned this run, if any has."""
    assert execution.durable is not None
    return labels_of_call(execution.durable.row.first.details())


def _left_in_doubt(execution: Execution) -> str:
    return _in_doubt(execution.locals.get(Doubts), execution.journal.calls)


def failure_of(execution: Execution, task: "asyncio.Task[Any] | None") -> BaseException | None:
    """Return the error that fails the run, or None if it has finished or is waiting."""
    if execution.activity.halted or task is None:
        return execution.activity.halted
    if task.cancelled():
        return SennitError("The run's own code cancelled it, or let a CancelledError escape.")
    return task.exception() or execution.replay.divergence()


def cancelling(execution: Execution) -> Record | None:
    """Return the record since which the run has only been undoing its sagas."""
    return _cancelling(execution.journal.calls)


async def cancel_descendants(store: Store, run: RunRow, by: str | None, now: float) -> None:
    """Cancel the descendants that go with a run: the idle ones at once, and the others by a signal."""
    async for child in attached_descendants(store, run):
        if not await cancel_idle(store, child, by, now):
            await signal_latest(store, child, Signal("cancel", by=by))


async def cancel_idle(store: Store, row: RunRow, by: str | None, now: float) -> Record | None:
    """End a run that nobody holds, which needs no code. The epoch fences this out if a worker takes it."""
    while row.status in ("queued", "waiting", "failed"):
        calls = CallTree.of(await store.records(row.id) if row.last.seq > 1 else [])
        # Undoing needs the run's code. One whose undoing has failed is let go as it is.
        if left_open(calls) and not (row.status == "failed" and _cancelling(calls)):
            break
        left = _in_doubt(await Doubts.read(store, row, calls) if calls.unsettled else None, calls)
        at, meta = int(now * 1e6), dumps({"by": by})
        record = following(row.last, kinds.CANCELLED, row.name, "", at, value=left, meta=meta)
        batch = Batch([record], cleared=(topic_for(subject_of(row)),), release=Release("cancelled"))
        try:
            await store.commit(Lease(row.id, row.epoch), batch)
        except LeaseLost:
            before, row = row, await row_at(store, row.id)
            if may_have_children(row) and row.usage != before.usage:  # only its worker knows them all
                break
        else:
            return record
    return None


def _in_doubt(doubts: Doubts | None, calls: CallTree) -> str:
    """Return the value of a `cancelled` record, which names the intents of the effects that are in doubt."""
    intents = (
        filter(None, (entry.last_note(kinds.INTENT) for entry in doubts.left_by(calls))) if doubts else ()
    )
    listed = [{"name": intent.name, "seq": intent.seq} for intent in intents]
    return dumps({"in_doubt": listed} if listed else None)


def _cancelling(calls: CallTree) -> Record | None:
    last = calls.root.last_note(kinds.CANCELLING, kinds.FORKED)
    return last if last and last.kind == kinds.CANCELLING else None


def _cancel(execution: Execution) -> Status:
    signal = execution.inbox.cancel
    assert signal is not None
    details: Details = {"by": signal.by, "cut_off": execution.locals.of(CutOffCalls)}
    if not (members := left_open(execution.journal.calls)):
        note(execution, kinds.CANCELLED, _left_in_doubt(execution), details)
        return "cancelled"
    execution.inbox.consume(signal)
    # The undoing goes on with its own questions, and with those about the effects that it must undo.
    children = (pair for member in members for pair in (member.entry.children or {}).items())
    needed = {child for position, child in children if is_doubt(position)}
    for entry in list(execution.journal.calls.root.beneath(finished=True)):
        if entry.is_open_question and entry not in needed and not is_undoing(entry):
            abandon(execution, entry)
    note(execution, kinds.CANCELLING, details=details)
    return "queued"


def _fail(execution: Execution, error: BaseException) -> Status:
    root, failure = execution.activity.root, Failure.of(error)
    causes = None if execution.activity.halted or root is None else causes_of(error, root)
    unmatched = [entry.path for entry in execution.replay.commitments] if isinstance(error, Diverged) else []
    if (labels := _labels_of_run(execution)) and not execution.activity.halted:
        note(execution, kinds.DETAIL, failure.encode(), {"veil": labels})
        assert execution.durable is not None
        failure = Failure.of(without_reason(failure.rebuild(error), execution.durable.row.name))
    note(execution, kinds.FAILED, failure.encode(), {"causes": causes, "unmatched": unmatched})
    alert_with_next_commit(execution, "budget" if isinstance(error, LimitReached) else "failed", str(failure))
    return "failed"


def note(execution: Execution, kind: RecordKind, value: str = "null", details: Details | None = None) -> None:
    """Write a note about the run itself, with those of the details that have a value."""
    assert execution.durable is not None
    given = {name: detail for name, detail in (details or {}).items() if detail}
    # Nothing else tells when the code began, if it worked for a while before its first recorded call.
    root, journal = execution.activity.root, execution.journal
    started = root.started if root and (kind.ends_run or kind.releases_run) else None
    journal.write(journal.calls.root, kind, execution.durable.row.name, value, cast(Details, given), started)
