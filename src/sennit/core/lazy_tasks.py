"""Makes the tasks of Sennit and of runs wait for their turn, on an event loop that starts tasks eagerly.

A resumed run keeps the order of its branches and timers only if no new task starts at once.
"""

import asyncio
from collections.abc import Callable
from contextvars import Context
from functools import lru_cache
from typing import Any

from sennit.core.scope import current

TaskFactory = Callable[..., "asyncio.Future[Any]"]


def keep_tasks_lazy(loop: asyncio.AbstractEventLoop) -> None:
    """Wrap the loop's task factory if it is eager. A host may set one at any time, as Textual does."""
    factory: TaskFactory | None = loop.get_task_factory()
    if factory is not None and not isinstance(factory, _LazyInRuns) and Context().run(_is_eager, factory):
        loop.set_task_factory(_LazyInRuns(factory))


@lru_cache(maxsize=8)
def _is_eager(factory: TaskFactory) -> bool:
    async def nothing() -> None: ...

    return factory(asyncio.get_running_loop(), nothing()).done()


class _LazyInRuns:
    """This task factory leaves all other tasks to the eager one."""

    def __init__(self, eager: TaskFactory) -> None:
        self._eager = eager

    def __call__(
        self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any
    ) -> "asyncio.Future[Any]":
        frame = getattr(coroutine, "cr_frame", None)
        is_ours = frame is not None and str(frame.f_globals.get("__name__")).startswith("sennit.")
        if is_ours or current.get() is not None:
            options.pop("eager_start", None)
            return asyncio.Task(coroutine, loop=loop, **options)
        return self._eager(loop, coroutine, **options)
