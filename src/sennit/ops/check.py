"""Tells before a deploy what the new code would make of the runs that are under way."""

import asyncio
from contextvars import Context
from dataclasses import dataclass
from typing import Literal

from sennit.audit.reading import pages
from sennit.core.caller import DEFAULT_TENANT
from sennit.core.clock import Clock
from sennit.core.deps import provided
from sennit.core.execution import Durable, Execution, WorkerState
from sennit.core.scope import StoppedCalls
from sennit.errors import suggest
from sennit.journal.failure import Failure
from sennit.journal.paths import CallPath, is_approval
from sennit.journal.run_ids import public_id
from sennit.journal.store import Filter, RunRow, Status
from sennit.runtime.advance import run_code
from sennit.runtime.ending import failure_of
from sennit.runtime.loading import RunLoader
from sennit.runtime.runtime import Runtime

Result = Literal["fine", "broken", "unsure", "unknown"]


@dataclass(frozen=True)
class Verdict:
    """A verdict says whether one unfinished run can go on under the new code."""

    run_id: str
    runnable: str
    result: Result
    """It is `unsure` if only going on would tell, and `unknown` if the code lacks its name."""
    reason: str = ""
    tenant: str = DEFAULT_TENANT


class _FrozenClock(Clock):
    """This clock stays at the run's last record, so no deadline passes and the run goes no further."""

    def __init__(self, now: float) -> None:
        self._now = now

    def now(self) -> float:
        return self._now


async def check(rt: Runtime) -> list[Verdict]:
    """Replay each waiting or queued run under the Runtime's code, storing nothing.

    Flows and unfinished nodes run, as in any resume. No new step, node, model call or effect begins.
    """
    context, verdicts = Context(), list[Verdict]()
    context.run(provided.set, rt.deps)
    statuses: tuple[Status, ...] = ("waiting", "queued")
    for status in statuses:
        async for rows in pages(rt.store, Filter(status=status)):
            tasks = [asyncio.create_task(_verdict_on(rt, row), context=context.copy()) for row in rows]
            verdicts += await asyncio.gather(*tasks)
    return verdicts


async def _verdict_on(rt: Runtime, row: RunRow) -> Verdict:
    return Verdict(public_id(row.id), row.name, *await _result_for(rt, row), row.tenant)


async def _result_for(rt: Runtime, row: RunRow) -> tuple[Result, str]:
    if row.name not in rt.runnables:
        return "unknown", f"The code has no {row.name!r}. {suggest(row.name, rt.runnables)}"
    execution = Execution(
        _FrozenClock(row.last.at / 1e6), Durable(rt.store, row, WorkerState(rt.runnables)), is_dry=True
    )
    await (loader := RunLoader(execution)).read()
    execution.budget.lift()
    task = None if execution.activity.stopping else (await run_code(execution, loader)).task
    if execution.journal.writer.error:
        raise execution.journal.writer.error
    if (new := execution.locals.get(StoppedCalls)) and execution.replay.commitments:
        why = f"The new call {new[0]!r} comes before calls that were recorded, and a check does not make it."
        return "unsure", why
    if error := failure_of(execution, task):
        return "broken", str(Failure.of(error))
    return _result_after_waiting(execution) if task is None else ("fine", "")


def _result_after_waiting(execution: Execution) -> tuple[Result, str]:
    """Judge a run that waits. If the code skipped a recorded effect, its next effect or question fails."""
    if not (passed := execution.replay.passed_by()):
        return "fine", ""
    reason = f"The code no longer reaches {passed}."
    awaits_an_effect = any(
        entry.is_open_question and not entry.missing and is_approval(CallPath.parse(entry.path).keys[-1])
        for entry in execution.journal.calls.root.beneath(finished=False)
    )
    if awaits_an_effect:
        return "broken", f"{reason} The run will fail with Diverged once its effect is approved."
    return "unsure", f"{reason} The run will fail with Diverged if it goes on to an effect or a question."
