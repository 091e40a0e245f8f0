"""Lets a call wait for its turn: in memory if the wait is short or must be, and otherwise like a timer."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context

from sennit.core.activity import wake, wake_at
from sennit.core.asyncio_timers import AsyncioTimers
from sennit.core.scope import Scope
from sennit.journal import kinds

SHORT_WAIT = 5.0
"""A run stays in memory for a wait of up to this many seconds."""


def may_leave_memory(scope: Scope) -> bool:
    """Tell whether the run can leave memory during this wait with nothing lost, repeated or overtaken."""
    # A waiting run does not block its thread, so the next message would be answered before this one.
    if scope.execution.durable is None or scope.execution.durable.row.thread is not None:
        return False
    around = list(scope.ancestors())
    for outer in around:
        # A step that has a fallback is a step of the same name around the real one, and does no work.
        is_at_work = outer.kind == kinds.EFFECT or (outer.kind == kinds.STEP and outer.name != scope.name)
        if is_at_work or outer.turn:
            return False
    return not any(
        not timer.is_sennits and (timer.scope in around or timer.scope.kind == kinds.FLOW)
        for timer in AsyncioTimers.of(scope.execution).pending()
    )


async def pause(scope: Scope, seconds: float) -> None:
    """Wait in memory as between two attempts, which a fake clock skips."""
    pausing = scope.activity.loop.create_task(scope.execution.clock.back_off(seconds), context=Context())
    with _in_memory(scope):
        await scope.wait_for_the_world(pausing)


async def wait_in_memory(scope: Scope, woken: "asyncio.Future[None]", seconds: float) -> None:
    """Wait for a future, or for so many seconds of real time."""
    timer = scope.activity.loop.call_later(seconds, wake, woken, context=Context())
    try:
        with _in_memory(scope):
            await scope.wait_for_the_world(woken)
    finally:
        timer.cancel()
    await check_run(scope)


async def wait_until(scope: Scope, due: float, *, leaves_memory: bool) -> None:
    """Wait for a time on the run's clock."""
    clock = scope.execution.clock
    while clock.now() < due:
        if leaves_memory:
            with _awaiting_turn(scope):
                await scope.wait_for_the_world(until=due)
            continue
        woken = scope.activity.loop.create_future()
        cancel_timer = wake_at(clock, due, woken)
        try:
            await wait_in_memory(scope, woken, SHORT_WAIT)
        finally:
            cancel_timer()


async def check_run(scope: Scope) -> None:
    """Keep a call that has not begun from beginning if its run is coming to a stop, or is out of time."""
    if scope.activity.stopping:
        await scope.halt()
    for budget in scope.budgets():
        if limit := budget.refuses(0, scope.execution.clock.now()):
            await scope.refuse(budget, limit)


@contextmanager
def _awaiting_turn(scope: Scope) -> Iterator[None]:
    scope.awaits_turn = True
    try:
        yield
    finally:
        scope.awaits_turn = False


@contextmanager
def _in_memory(scope: Scope) -> Iterator[None]:
    """Count the run as busy. The call still counts as blocked, so a caller that fails will cancel it."""
    scope.activity.begin_work()
    try:
        with _awaiting_turn(scope):
            yield
    finally:
        scope.activity.end_work()
