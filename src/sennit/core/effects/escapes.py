"""Refuses a guarded effect that has lost its run.

A thread that was started without a copy of the context does not know the run that started it. An effect
called there would get a journal of its own that is never stored, and so no `once` key and nobody to ask.
"""

import asyncio
import os
from collections.abc import Sized

from sennit.errors import UsageError

workers: dict[int, tuple[asyncio.AbstractEventLoop, Sized]] = {}
"""This has the event loop of each open worker of this process, and the runs that it is advancing."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=workers.clear)


def refuse_if_escaped(name: str) -> None:
    """Raise if a call that belongs to no stored run may have come from one."""
    here = asyncio.get_running_loop()
    if any(loop.is_running() and (runs or loop is not here) for loop, runs in list(workers.values())):
        raise UsageError(
            f"The effect {name!r} was called outside any run while a Runtime is at work, so its `once` and "
            "`approve` would not hold. Start its thread with `asyncio.to_thread` or as a `@step`, which keep "
            "the run, or give the effect to `rt.run`."
        )
