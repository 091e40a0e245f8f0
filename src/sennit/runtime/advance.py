"""Takes one leased run as far as it can go, and releases it. Every scheduler calls this."""

import asyncio
import json
from functools import partial
from typing import Any

from sennit.core.driver import Stop, drive, follow
from sennit.core.effects.doubts import Doubts
from sennit.core.effects.sagas import left_open, undo
from sennit.core.events import end_dropped_waits
from sennit.core.execution import Execution
from sennit.core.family_limits import count_active_time, join_family, open_account
from sennit.core.leftovers import LeftoverTasks
from sennit.core.new_runs import NewRun
from sennit.core.questions import abandon
from sennit.core.runnable import Runnable
from sennit.core.scope import Scope, private_to
from sennit.errors import Diverged, InvalidValue, LeaseLost
from sennit.journal import kinds
from sennit.journal.codec import Encoded
from sennit.journal.details import Details, labels_of_call
from sennit.journal.failure import Failure
from sennit.journal.records import dumps
from sennit.journal.store import Release, Reporting, Signal
from sennit.journal.stored import read_record
from sennit.runtime.ending import cancel_descendants, cancelling, note, write_ending
from sennit.runtime.families import resume_family
from sennit.runtime.isolation import Isolation
from sennit.runtime.loading import RunLoader
from sennit.runtime.measures import tallies_of
from sennit.runtime.parking import try_to_park, unpark
from sennit.runtime.replacing import wait_for_replaced_children
from sennit.runtime.succession import successor_of


async def advance(execution: Execution, isolation: Isolation) -> None:
    """Advance and release a run. If the store fails, raise, and the run is taken up when its lease ends."""
    assert execution.durable is not None
    # Before anything is awaited, since the worker may read the inbox while the run is still being loaded.
    commands: list[Signal] = []
    execution.inbox.on_command = commands.append
    if loader := execution.locals.get(RunLoader):  # it was parked
        loader.go_on()
    else:
        await (loader := RunLoader(execution)).read()
    records = loader.records
    await execution.inbox.refresh()
    execution.inbox.on_command = partial(_apply_command, execution)
    for signal in commands:
        _apply_command(execution, signal)
    if execution.budget.spent.children and any(signal.kind == "resume" for signal in commands):
        await resume_family(execution)
        await join_family(execution)
    suspicion = await isolation.admit(execution, records)
    if execution.lease.epoch > 1 and not commands:
        note(execution, kinds.RESUMED, details=suspicion)
    if execution.journal.last is not records[-1]:
        await _commit(execution)
    if execution.durable.row.thread is not None and "replacing" in execution.durable.row.first.details():
        await wait_for_replaced_children(execution)
    is_stopped = execution.activity.interrupted or execution.activity.stopping
    stop = Stop() if is_stopped else await run_code(execution, loader)
    if execution.activity.interrupted != "lost":
        if execution.journal.calls.unsettled:  # the thread's next run must know of effects that were cut off
            (await Doubts.of(execution)).begin_all(execution.journal.calls)
        await _wind_up_family(execution)
        successor = await successor_of(execution) if execution.locals.get(NewRun) else None
        release = write_ending(execution, stop, successor)
        if release.status == "waiting":
            end_dropped_waits(execution, records)
        loader.leave(release.status)
        _release(execution, release)
        await _commit(execution)
    if execution.journal.writer.error and not isinstance(execution.journal.writer.error, LeaseLost):
        raise execution.journal.writer.error


async def _wind_up_family(execution: Execution) -> None:
    """Do what must come before the run's last commit, so that it is done again after a crash."""
    assert execution.durable is not None
    (store, row, worker), budget = execution.durable, execution.budget
    if budget.inherited or budget.is_shared:
        await count_active_time(execution)
    if (cancel := execution.inbox.cancel) and (budget.spent.children or row.continues):
        await _commit(execution)  # its latest children may not be stored yet
        await cancel_descendants(store, row, cancel.by, execution.clock.now())
        worker.look_for_work(is_signal=True)


def _release(execution: Execution, release: Release) -> None:
    """Put the release in the next commit, with what lists and statistics show of the run."""
    journal = execution.journal
    assert execution.durable is not None and journal.last is not None
    (store, row, _), batch = execution.durable, journal.writer.batch
    batch.usage = dumps(execution.budget.spent.amounts())
    error_type = Failure.decode(journal.last.value).type if release.status == "failed" else None
    batch.release = release._replace(seen=execution.inbox.seen, error_type=error_type)
    # Python remembers the answer for a class, while `isinstance` would look up each method every time.
    # A parked run is about to change again, so statistics are left to sum it up when they are asked for.
    if row.forked_from is None and not execution.is_parked and issubclass(type(store), Reporting):
        batch.tallies = tallies_of(row, journal.calls, journal.last, release.status)


async def run_code(execution: Execution, loader: RunLoader) -> Stop:
    """Run the code from the top, a checkpoint or where it was parked, or undo a cancelled run's sagas."""
    assert execution.durable is not None
    _, row, state = execution.durable

    async def run_as_root() -> Encoded:
        runnable: Runnable[Any, Any] = state.runnables[row.name]
        try:
            input = read_record(runnable.input_codec, row.first, f"the recorded input of {row.name!r}")
        except InvalidValue as error:
            raise Diverged(f"{error} Give new fields a default, then resume.") from None
        with private_to(labels_of_call(first)):
            return await runnable.run_as_root(input)

    def park(root: Scope, leftovers: LeftoverTasks) -> bool:
        return not execution.is_dry and try_to_park(root, loader, leftovers)

    if execution.is_parked:
        return await follow(*unpark(execution), park)
    first = row.first.details()
    if execution.clock.now() < first.get("not_before", 0) and not execution.fork.is_copy:
        return Stop(wake_at=first["not_before"])  # a message has woken it early
    if cancelling(execution):
        execution.budget.lift()
        return await drive(execution, row.name, partial(undo, left_open(execution.journal.calls)))
    execution.replay.expect(execution.journal.calls.root)
    # Any other runnable is a call of its own inside the run, or directs calls without the user's code.
    kind = kinds.FLOW if state.runnables[row.name].kind == kinds.FLOW else kinds.RUNNABLE
    return await drive(execution, row.name, loader.resume_from_checkpoint or run_as_root, kind, park)


def _apply_command(execution: Execution, signal: Signal) -> None:
    """Act on a cancel or a resume from the run's inbox."""
    assert execution.journal.last is not None
    if signal.kind == "cancel" and not cancelling(execution):
        execution.inbox.cancel = signal
        execution.activity.interrupt("cancel")
        return
    command = json.loads(signal.value) or {"limits": {}, "accept_changes": False}
    failure: Details = execution.journal.last.details() if execution.journal.last.kind == kinds.FAILED else {}
    execution.inbox.consume(signal)
    execution.budget.set(command["limits"])
    if command["limits"] and execution.activity.root and execution.budget.spent.children:
        # The code is running, so this cannot wait. If it fails, the next execution does it again.
        open_account(execution, execution.budget).add_done_callback(asyncio.Future.exception)
    note(
        execution,
        kinds.RESUMED,
        details={"by": signal.by, "limits": command["limits"], "causes": failure.get("causes")},
    )
    for path in failure.get("unmatched", ()) if command["accept_changes"] else ():
        entry = execution.journal.calls.find(path)
        for committed in [inner for inner in (entry, *entry.beneath(finished=True)) if inner.commitment()]:
            if committed.is_open_question:
                execution.replay.excused.add(committed)
            else:
                abandon(execution, committed)


async def _commit(execution: Execution) -> None:
    if saving := execution.journal.writer.commit():
        await asyncio.wait([saving])  # a failed save cancels it, and leaves the error with the writer
