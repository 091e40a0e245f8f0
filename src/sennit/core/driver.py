"""Runs a run's code as far as it goes, and then cancels what is left of it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from sennit.core.activity import Activity
from sennit.core.clock import Clock
from sennit.core.execution import Execution
from sennit.core.idle import IdleDetector
from sennit.core.lazy_tasks import keep_tasks_lazy
from sennit.core.leftovers import LeftoverTasks, dropped_effect, finish_effects
from sennit.core.scope import Scope, current
from sennit.errors import SennitError
from sennit.journal import kinds
from sennit.journal.file_storage import Files
from sennit.journal.kinds import RecordKind

Body = Callable[[], Awaitable[Any]]

CANCEL_GRACE = 5.0
"""A cancel waits this many seconds for a saga's effects. One that takes longer is put to a person."""
UNWIND_SECONDS = 5.0


class Stop(NamedTuple):
    """A stop says where the code has got to."""

    task: "asyncio.Task[Any] | None" = None
    """This is the code's task, if it came to an end by itself."""
    wake_at: float | None = None
    """This is the earliest time that a blocked call waits for."""
    awaits_turn: bool = False
    """One of the blocked calls waits for its turn under a rate."""
    awaits_children: bool = False


Park = Callable[[Scope, LeftoverTasks], bool]
"""It is asked when the code has nothing to do but wait. If it returns True, the code stays suspended."""


async def drive(
    execution: Execution, name: str, body: Body, kind: RecordKind = kinds.RUNNABLE, park: Park | None = None
) -> Stop:
    """Run `body` until it ends, is interrupted, or has nothing left to do but wait."""
    activity, leftovers = execution.activity, LeftoverTasks()
    keep_tasks_lazy(activity.loop)
    activity.root = root = Scope(execution, None, execution.journal.calls.root, kind, name)
    root.task = activity.loop.create_task(_run_root(root, body, leftovers))
    return await follow(root, leftovers, park)


async def follow(root: Scope, leftovers: LeftoverTasks, park: Park | None) -> Stop:
    """Wait until code that is under way can go no further, and then cancel or park what is left of it."""
    execution, activity, task = root.execution, root.activity, root.task
    assert task is not None
    try:
        await IdleDetector(root).wait()
        if activity.interrupted == "cancel":
            await _let_sagas_catch_up(root)
        wake_at = min(activity.timers.values(), default=None)
        awaits_turn = any(call.awaits_turn for call in activity.timers)
        stop = Stop(task if task.done() else None, wake_at, awaits_turn, execution.inbox.awaits_children)
        dropped = dropped_effect(root, activity.branches)
        if park and stop.task is None and not dropped and park(root, leftovers):
            execution.is_parked = activity.unwinding = True  # so nothing is recorded or read from the inbox
            return stop
    finally:
        if not execution.is_parked:
            await unwind(activity, task)
    if not dropped and leftovers.may_exist:
        dropped = dropped_effect(root, asyncio.all_tasks())
    if dropped and not activity.interrupted and (stop.task is None or root.has_returned):
        activity.fail(dropped)
    return stop


async def run_alone(body: Body) -> Any:
    """Run a call that has no Runtime, in a journal of its own that is never stored."""
    execution = Execution(Clock())
    try:
        with Files(None, ()).in_use():
            task = (await drive(execution, "", body)).task
    finally:
        execution.close()
    if execution.activity.halted:
        raise execution.activity.halted
    assert task is not None
    return task.result()


async def _run_root(root: Scope, body: Body, leftovers: LeftoverTasks) -> Any:
    current.set(root)
    try:
        with leftovers.watch():
            result = await body()
        await finish_effects(root, may_have_tasks=leftovers.may_exist)
        root.has_returned = True
        return result
    except SystemExit as exit:
        raise SennitError(f"The run's own code called sys.exit({exit.code!r}).") from exit
    finally:
        root.activity.stop()
        root.close()


async def _let_sagas_catch_up(root: Scope) -> None:
    """Give the effects that sagas have under way a moment to end, so that they can be undone."""
    root.activity.stop()
    root.activity.stop_effects()
    with suppress(TimeoutError):
        async with asyncio.timeout(CANCEL_GRACE):
            while any(
                call.effect.delays_cancel and not call.blocked and call.entry.doubt()
                for call in root.descendants()
            ):
                await asyncio.sleep(0.01)


async def unwind(activity: Activity, task: "asyncio.Task[Any]") -> None:
    """Cancel the code's task and its branches, and wait for them to end."""
    activity.unwinding = True
    if alive := [branch for branch in (task, *activity.branches) if branch.cancel()]:
        # The wait is bounded, because user code may swallow the cancellation. It can record nothing any more.
        await asyncio.wait(alive, timeout=UNWIND_SECONDS)
    if task.done() and not task.cancelled():
        task.exception()
