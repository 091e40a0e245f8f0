"""Starts branches and threads in a way that lets Sennit account for them exactly."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext
from contextvars import Context, copy_context
from functools import cache
from inspect import isawaitable
from typing import Any, TypeVar

from sennit.core.scope import current, current_scope

T = TypeVar("T")

THREAD_PLACES = 256
"""This many functions that are not async may begin at once on one event loop."""
PLACE_SECONDS = 1.0
"""A function that takes longer gives up its place. It may be waiting for one that has not begun."""


async def together(jobs: Sequence[Callable[[], Awaitable[T]]], limit: int | None = None) -> list[T]:
    """Run jobs at once, at most `limit` at a time, and return their results in order.

    The first failure is raised at once and no further job starts. Those under way are left to finish,
    which the enclosing call waits for: cancelling them would put their effects in doubt.
    """
    if len(jobs) < 2:
        return [await job() for job in jobs]
    execution = current_scope("Running jobs together").execution
    results: list[Any] = [None] * len(jobs)
    unstarted = list(range(len(jobs) - 1, -1, -1))

    async def work() -> None:
        try:
            while unstarted:
                index = unstarted.pop()
                results[index] = await jobs[index]()
        finally:
            unstarted.clear()

    workers = [execution.activity.loop.create_task(work()) for _ in range(min(len(jobs), limit or len(jobs)))]
    for worker in workers:
        execution.activity.add_branch(worker, ours=True)
    await asyncio.gather(*workers)
    return results


@cache
def _threads() -> ThreadPoolExecutor:
    # The pool itself never makes a function wait: `thread_place` does, where no timeout counts.
    return ThreadPoolExecutor(max_workers=sys.maxsize, thread_name_prefix="sennit")


if hasattr(os, "register_at_fork"):  # a child process has the pool, but none of its threads
    os.register_at_fork(after_in_child=_threads.cache_clear)

_places: dict[asyncio.AbstractEventLoop, asyncio.Semaphore] = {}


@asynccontextmanager
async def thread_place() -> AsyncIterator[None]:
    """Wait for a turn to start a thread, so that a wide fan-out does not start thousands at once."""
    loop, scope = asyncio.get_running_loop(), current.get()
    if (places := _places.get(loop)) is None:
        for closed in [other for other in list(_places) if other.is_closed()]:
            _places.pop(closed, None)
        places = _places[loop] = asyncio.Semaphore(THREAD_PLACES)
    with (
        scope.timeouts_paused()
        if scope and scope.activity.loop is loop and places.locked()
        else nullcontext()
    ):
        await places.acquire()
    unreleased = [places]

    def release() -> None:
        if unreleased:
            unreleased.pop().release()

    timer = loop.call_later(PLACE_SECONDS, release, context=Context())
    try:
        yield
    finally:
        timer.cancel()
        release()


def start_thread(work: Callable[[], T]) -> "Future[T]":
    return _threads().submit(copy_context().run, _guarded, work)


def _guarded(work: Callable[[], T]) -> T:
    try:
        return work()
    except StopIteration as error:  # an asyncio future cannot hold one, and would never resolve
        raise RuntimeError("The function raised StopIteration.") from error


async def in_thread(work: Callable[[], Any]) -> Any:
    """Run a function that is not async. A lambda may turn out to return something to await."""
    async with thread_place():
        result = await _outcome_of(start_thread(work))
    return await result if isawaitable(result) else result


async def _outcome_of(thread: "Future[T]") -> T:
    try:
        return await asyncio.wrap_future(thread)
    except asyncio.CancelledError:
        # A busy event loop may see the timeout first, though the function had ended long before.
        limit = scope.time_limit if (scope := current.get()) else None
        if limit and limit.is_what_cancels() and thread.done() and not thread.cancelled():
            return thread.result()
        raise
