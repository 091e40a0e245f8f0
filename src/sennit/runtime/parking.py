"""Keeps the code of a few long runs suspended at their question, so that a quick answer needs no replay.

A parked run is stored and released like any run that waits, so any worker can take it up from its journal.
Parking is only a shortcut. A run is parked only where going on does just what a replay would have done.
"""

import asyncio
from contextvars import Context

from sennit.core.asyncio_timers import AsyncioTimers
from sennit.core.budgets import limit_blocks
from sennit.core.cleanup import has_cleanup_ahead
from sennit.core.driver import unwind
from sennit.core.execution import Execution
from sennit.core.interruptions import CancelledCalls
from sennit.core.leftovers import LeftoverTasks, context_of
from sennit.core.scope import Scope, current
from sennit.core.settings import FixedSettings
from sennit.core.snapshots import WORTHWHILE
from sennit.core.succession import SuccessorInput
from sennit.core.thread_logs import BranchesRead
from sennit.journal import kinds
from sennit.journal.store import RunRow
from sennit.runtime.loading import RunLoader

MAX_PARKED = 16
STAY = 5.0
"""A run stays parked for this many seconds. Beside a longer wait, the time of a replay hardly counts."""


class _Gate(asyncio.Event):
    """A parked question that is woken, as by its timeout, waits here until the run has a lease again."""

    closed_at = 0.0


_REPLAYED = (FixedSettings, BranchesRead, SuccessorInput)
"""A replay would rebuild these locals. All others may hold what was read from the store, and are dropped."""


def try_to_park(root: Scope, loader: RunLoader, leftovers: LeftoverTasks) -> bool:
    """Park a run that has nothing to do but wait, if it can be, and tell whether it was."""
    execution = root.execution
    if not (_is_plain(execution) and (question := _only_question(root)) and _has_one_task(root)):
        return False
    assert root.task is not None
    # Whoever wanted a lock that it holds would have to wait, and on a `threading.Lock` the loop would stop.
    if has_cleanup_ahead(root.task):
        return False
    gate = execution.locals.of(_Gate)
    gate.clear()
    gate.closed_at = execution.clock.now()

    async def wait_at_gate() -> None:
        while not gate.is_set():
            await gate.wait()

    question.before_going_on = wait_at_gate
    execution.locals.keep_only((*_REPLAYED, _Gate))
    execution.locals.add(loader)
    execution.locals.add(leftovers)
    return True


def unpark(execution: Execution) -> tuple[Scope, LeftoverTasks]:
    """Let the code go on. Its open calls begin again now, as they would in a replay."""
    root, leftovers = execution.activity.root, execution.locals.get(LeftoverTasks)
    assert isinstance(root, Scope) and leftovers is not None
    for call in (root, *root.descendants()):
        call.started = execution.clock.now()
    execution.is_parked = False
    execution.inbox.wake_questions()
    execution.locals.of(_Gate).set()
    return root, leftovers


def _is_plain(execution: Execution) -> bool:
    """Tell whether the run is long, and has nothing that a resume must check or read again."""
    activity, budget, journal = execution.activity, execution.budget, execution.journal
    assert execution.durable is not None and journal.last is not None
    if journal.last.seq <= WORTHWHILE or activity.interrupted or activity.stopping or activity.handing_over:
        return False
    _, row, worker = execution.durable
    has_family = row.parent or budget.has_children or budget.spent.children
    cancelled = execution.locals.get(CancelledCalls)
    has_loose_ends = (
        execution.replay.missing or execution.replay.excused or journal.calls.unsettled or cancelled
    )
    return (
        kinds.kind_named(worker.runnables[row.name].kind).may_stay_in_memory
        and bool(execution.secret)  # or else it is from format 1
        and not (
            has_family or has_loose_ends or execution.fork.is_copy or budget.timed or budget.has_workspace
        )
    )


def _only_question(root: Scope) -> Scope | None:
    """Return the question that the run waits for, if all its other open calls are plain ones around that."""
    call = root
    while len(call.children) == 1 and not (call.time_limit or call.turn or call.open_sagas):
        [call] = call.children
        if call.kind is kinds.ANSWER:
            return call if call.blocked and not call.children else None
        if not call.kind.may_stay_in_memory:
            break
    return None


def _has_one_task(root: Scope) -> bool:
    """Tell whether nothing of the code can move or count time while it is parked."""
    execution = root.execution
    assert root.task is not None
    blocks = context_of(root.task).get(limit_blocks)
    if execution.activity.branches or blocks:
        return False
    others = (context_of(task).get(current) for task in asyncio.all_tasks() if task is not root.task)
    # A run with a timer of its own has failed by now, unless the loop hides its timers.
    return AsyncioTimers.of(execution).are_visible and not any(
        scope and scope.execution is execution for scope in others
    )


class ParkedRuns:
    """These are the parked runs of one worker, which are bounded in number and in time."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._runs: dict[str, tuple[Execution, asyncio.TimerHandle]] = {}
        self._leaving: set[asyncio.Task[None]] = set()

    def __contains__(self, run_id: str) -> bool:
        return run_id in self._runs

    def add(self, execution: Execution) -> None:
        """Keep an execution whose code is suspended, if the store has its run as waiting."""
        journal, run_id = execution.journal, execution.lease.run_id
        assert journal.last is not None
        if journal.last.kind != kinds.WAITING or journal.writer.error or execution.activity.interrupted:
            self._discard(execution)
            return
        self._evict(run_id)
        self._runs[run_id] = execution, self._loop.call_later(STAY, self._evict, run_id, context=Context())
        if len(self._runs) > MAX_PARKED:
            self._evict(next(iter(self._runs)))

    async def instead_of(self, fresh: Execution) -> Execution:
        """Return the parked execution of a claimed run under its new lease, or else the `fresh` one."""
        assert fresh.durable is not None
        store, row, _ = fresh.durable
        # A cancel or a resume may change what the code does at calls that it has passed.
        has_commands = any(signal.kind in ("cancel", "resume") for signal in await store.inbox(row.id, 0))
        if (parked := self._take(row.id)) is None:
            return fresh
        if has_commands or fresh.activity.interrupted or not _is_unchanged(parked, row):
            await asyncio.wait([self._discard(parked)])  # so that the run's code never exists twice
            return fresh
        parked.budget.active_since += parked.clock.now() - parked.locals.of(_Gate).closed_at
        parked.lease_again(fresh.durable)
        return parked

    async def close(self) -> None:
        for run_id in list(self._runs):
            self._evict(run_id)
        if self._leaving:
            await asyncio.wait(self._leaving)

    def _take(self, run_id: str) -> Execution | None:
        execution, expiry = self._runs.pop(run_id, (None, None))
        if expiry:
            expiry.cancel()
        return execution

    def _evict(self, run_id: str) -> None:
        if execution := self._take(run_id):
            self._discard(execution)

    def _discard(self, execution: Execution) -> "asyncio.Task[None]":
        task = self._loop.create_task(_leave_memory(execution), context=Context())
        self._leaving.add(task)
        task.add_done_callback(self._leaving.discard)
        return task


def _is_unchanged(parked: Execution, row: RunRow) -> bool:
    """Tell whether nobody has had the run since it was parked, and its code is still where it was."""
    root, last = parked.activity.root, parked.journal.last
    assert root is not None and root.task is not None and last is not None
    has_moved = root.task.done() or root.task.cancelling() or parked.activity.interrupted
    return row.last.hash == last.hash and not (has_moved or parked.journal.writer.error)


async def _leave_memory(execution: Execution) -> None:
    root = execution.activity.root
    assert root is not None and root.task is not None
    await unwind(execution.activity, root.task)
    execution.close()
