"""Finds the timers that a run's own code has set, as with `asyncio.sleep` and `asyncio.wait_for`.

They are not recorded, so they are lost when the run leaves memory, and start afresh when it resumes. asyncio
has no public list of its timers. On a loop that keeps them elsewhere, such as uvloop, none is found.
"""

import asyncio
import heapq
from collections.abc import Collection, Container, Iterator
from contextvars import Context
from typing import Any, NamedTuple

from sennit.core.activity import spin
from sennit.core.execution import Execution
from sennit.core.reachable import may_make_calls
from sennit.core.scope import Scope, current
from sennit.errors import UsageError
from sennit.journal import kinds
from sennit.journal.records import Record

_MARGIN = 0.02
"""A timer and a record that were closer than this many seconds may have come in either order."""
_ASYNCIO = ("asyncio.futures", "asyncio.tasks", "asyncio.timeouts")


class Timer(NamedTuple):
    """This is one of asyncio's timer handles, with the call that set it."""

    handle: Any
    scope: Scope

    @property
    def when(self) -> float:
        """Return the time on the loop's clock."""
        return float(self.handle.when())

    @property
    def is_sleep(self) -> bool:
        return bool(self.handle._callback.__module__ == "asyncio.futures")

    @property
    def is_sennits(self) -> bool:
        """Tell whether it is the `timeout=` of a call, which stands still while the run waits."""
        limit = self.scope.time_limit
        return limit is not None and limit.owns(getattr(self.handle._callback, "__self__", None))

    @property
    def is_pending(self) -> bool:
        return bool(self.handle._scheduled) and not self.handle.cancelled()

    def fire(self) -> None:
        if self.is_pending:
            self.handle._run()
            self.handle.cancel()

    def would_be_lost(self) -> UsageError:
        return UsageError(
            f"{self.scope.name!r} has a sleep or a timeout of asyncio's running while the run waits. It "
            "would be lost when the run leaves memory. Use `await sennit.sleep(...)`, `async with "
            "sennit.timeout(...)` or `ask(..., timeout=...)`, and then resume."
        )


class AsyncioTimers:
    """Recorded results come back at once, so a resumed run could outrun a timer that fired in the live one.

    To prevent that, each timer is placed on the journal's time line, and is fired where it had its turn.
    """

    def __init__(self, execution: Execution) -> None:
        self.are_visible = hasattr(execution.activity.loop, "_scheduled")
        self._execution = execution
        self._seen: dict[int, Any] = {}
        """These handles of the run's timers have been looked at. The keys are their ids."""
        self._placed: list[tuple[float, int, int, Timer]] = []
        """This heap orders timers by when they were due in the live run. Each notes a record of that time."""

    @classmethod
    def of(cls, execution: Execution) -> "AsyncioTimers":
        return execution.locals.get(cls) or execution.locals.add(cls(execution))

    def pending(self) -> list[Timer]:
        """Return the timers that have yet to fire, the earliest first."""
        return sorted(filter(_run_depends_on, self._scheduled()), key=lambda timer: timer.when)

    def _scheduled(self, but: Container[int] = ()) -> Iterator[Timer]:
        handles = getattr(self._execution.activity.loop, "_scheduled", ())
        # Waiting calls may have thousands of timers, whose empty contexts are quick to pass over.
        for handle in [each for each in handles if each._context and id(each) not in but]:
            scope = None if handle.cancelled() else handle._context.get(current)
            if scope and scope.execution is self._execution and scope.is_open:
                yield Timer(handle, scope)

    async def before_result(self, result: Record) -> None:
        """Fire the timers that came before a recorded result, as that of `asyncio.wait` may have."""
        if result.took > _MARGIN * 1e6:
            offset = _start_of(result) - self._execution.activity.loop.time()
            for timer in self._scheduled(but=self._seen):
                self._seen[id(timer.handle)] = timer.handle
                heapq.heappush(self._placed, (timer.when + offset, len(self._seen), result.seq, timer))
        if self._placed and self._execution.activity.user_branches:
            for timer, _ in self._take_due(result.at / 1e6 - _MARGIN, result.seq):
                timer.fire()
                await spin()

    def after_result(self, result: Record) -> None:
        """Bring forward the timers that came between a recorded result and the live run's next call."""
        if self._placed and (following := self._execution.replay.next_missing()):
            for timer, due in self._take_due(_start_of(following) + _MARGIN, following.seq):
                self._execution.activity.loop.call_later(due - result.at / 1e6, timer.fire, context=Context())

    def _take_due(self, moment: float, seq: int) -> Iterator[tuple[Timer, float]]:
        while self._placed and self._placed[0][0] <= moment:
            due, _, seen_at, timer = heapq.heappop(self._placed)
            # A timer started afresh whenever the live run was resumed, so times compare only between those.
            is_comparable = not any(
                seen_at < note.seq < seq for note in self._execution.journal.calls.root.notes
            )
            if is_comparable and timer.is_pending and not timer.is_sennits and _run_depends_on(timer):
                yield timer, due


def _start_of(record: Record) -> float:
    return (record.at - record.took) / 1e6


def _run_depends_on(timer: Timer) -> bool:
    """Tell whether the run depends on it. A client may keep timers too, in a background task of its own."""
    handle, scope = timer
    if getattr(handle._callback, "__module__", None) not in _ASYNCIO:
        return False
    if _task_of(handle, {scope.task, *scope.activity.branches}):
        return True
    if scope.kind != kinds.FLOW or (task := _task_of(handle, asyncio.all_tasks())) is None:
        return scope.kind is kinds.FLOW
    return _is_awaited(task) or may_make_calls(task)


def _task_of(handle: Any, tasks: Collection[Any]) -> Any:
    if task := getattr(getattr(handle._callback, "__self__", None), "_task", None):  # asyncio.timeout
        return task if task in tasks else None
    return next((task for task in tasks if getattr(task, "_fut_waiter", None) in handle._args[:1]), None)


def _is_awaited(task: Any) -> bool:
    """Tell whether another task, or `gather`, `wait` or a TaskGroup, waits for this one."""
    return any(
        isinstance(getattr(callback, "__self__", None), asyncio.Task)
        or str(getattr(callback, "__module__", "")).startswith("asyncio.")
        for callback, _ in task._callbacks or ()
    )
