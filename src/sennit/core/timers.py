"""Defines durable timers, which survive a restart and keep no run in memory."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import copy_context

from sennit.core.activity import wake
from sennit.core.calls import call
from sennit.core.clock import Duration, seconds
from sennit.core.scope import Scope, current, current_scope
from sennit.journal import kinds
from sennit.journal.codec import ANY
from sennit.journal.records import dumps


async def sleep(duration: Duration) -> None:
    """Wait without staying in memory. The timer survives restarts."""
    delay = seconds(duration, "The duration of `sleep`")

    async def body() -> None:
        await _until_due(current_scope("sleep"), delay)

    await call(kinds.SLEEP, "sleep", "sleep", body, ANY)


async def _until_due(scope: Scope, delay: float, ended: "asyncio.Future[None] | None" = None) -> bool:
    """Wait for the call's timer, and tell whether it came due before `ended`."""
    timer = scope.entry.last_note(kinds.TIMER)
    if timer is None:
        timer = scope.write(kinds.TIMER, dumps(scope.started + delay))
        await scope.commit()
    due = float(timer.value)
    while not (ended and ended.done()):
        if scope.execution.clock.now() >= due:
            return True
        woken = scope.activity.loop.create_future()
        if ended:
            ended.add_done_callback(lambda _, woken=woken: wake(woken))  # type: ignore[misc]
        await scope.wait_for_the_world(woken, due)
    return False


@asynccontextmanager
async def timeout(duration: Duration) -> AsyncIterator[None]:
    """Bound a block as `asyncio.timeout` does, with a timer that keeps counting while the run waits."""
    delay = seconds(duration, "The duration of `timeout`")
    scope = current_scope("`sennit.timeout`")
    execution = scope.execution
    key, ended = f"timeout#{scope.count('timeout')}", execution.activity.loop.create_future()

    async def tick() -> bool:
        # What came in while the run was away goes first: it may have ended the block in time.
        await execution.replay.new_turn(current_scope("timeout"))
        return await _until_due(current_scope("timeout"), delay, ended)

    async def watch(limit: asyncio.Timeout) -> None:
        # Beside the block and not inside it, so that a block doing raw I/O still counts as working.
        aside = Scope(execution, None, scope.entry, kinds.RUNNABLE, scope.name)
        aside.close()
        current.set(aside)
        if await call(kinds.TIMEOUT, "timeout", key, tick, ANY) and not ended.done():
            limit.reschedule(0)

    try:
        async with asyncio.timeout(None) as limit:
            watcher = execution.activity.loop.create_task(watch(limit), context=copy_context())
            execution.activity.add_branch(watcher, ours=True)
            try:
                yield
            finally:
                wake(ended)
                if (
                    execution.activity.stopping
                    or execution.activity.unwinding
                    or scope.entry.child(f"{key}#1").outcome
                ):
                    watcher.cancel()
                else:
                    await asyncio.shield(watcher)
    except TimeoutError:
        if limit.expired():
            raise TimeoutError(f"A block in {scope.name!r} passed its timeout of {delay:g} s.") from None
        raise
