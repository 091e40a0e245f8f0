"""Turns an exported run into a regression test."""

import os
from dataclasses import replace
from typing import Any, TypeVar

from sennit.audit.diffs import diff
from sennit.audit.loading import one_export, store_of
from sennit.audit.verifying import verify
from sennit.core.runnable import Runnable
from sennit.errors import UsageError
from sennit.runtime.runtime import Runtime
from sennit.runtime.views import Run

Out = TypeVar("Out")


async def replay_file(
    path: str | os.PathLike[str], runnable: Runnable[Any, Out], deps: Any = None
) -> Run[Out]:
    """Replay an audit file under today's code, offline. It fails if the route or the output differs."""
    __tracebackhide__ = True
    saved = one_export(path)
    recorded = saved.run
    if problem := (await verify(path))[0].problem:
        raise UsageError(f"{path} has been altered. {problem} Export the run again.")
    if saved.redacted:
        raise UsageError(
            f"{path} is redacted, so it cannot be replayed. Export the run with the roles that open its "
            "private fields."
        )
    if recorded.name not in (runnable.name, runnable.was):
        raise UsageError(f"{path} is a run of {recorded.name!r}, and not of {runnable.name!r}.")
    if recorded.status not in ("done", "failed"):
        raise UsageError(f"The run in {path} is {recorded.status}. Export one that is done or has failed.")
    async with Runtime(await store_of(saved), [runnable], deps) as rt:
        before, after = await rt.get(recorded.id), await rt.replay(recorded.id, offline=True)
        found = await diff(rt, before.id, after.id)
    if before.status == after.status == "done" and before.output == after.output:
        found = replace(found, output={})  # as JSON, equal sets may differ in order
    if not found.is_same:
        raise AssertionError(f"{runnable.name!r} no longer does what {path} recorded.\n{found}")
    return after
