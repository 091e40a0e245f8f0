"""Takes one job from start to end, through as many processes as its crashes call for."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from inspect import isawaitable
from typing import Any, cast

from sennit.core.accounts import HELD_FOR, SPENT
from sennit.core.answers import DidNotHappen, Happened
from sennit.core.budgets import DEFAULT_BOUNDS
from sennit.core.limits import Limits
from sennit.core.questions import Question
from sennit.core.runnable import Runnable
from sennit.errors import AlreadyAnswered, LeaseLost, StoreError
from sennit.journal.kinds import kind_named
from sennit.journal.records import Record
from sennit.journal.store import Store
from sennit.runtime.runtime import Runtime
from sennit.runtime.views import Run
from sennit.stores import MemoryStore, store_at
from sennit.testing.crashes.crashing_store import CrashingStore, When, WriteLog
from sennit.testing.crashes.monitor import Monitor, watching
from sennit.testing.fakes import FakeClock

RUN_ID = "crash-matrix"


@dataclass(frozen=True)
class Job:
    """The arguments of `crash_matrix`, which are the same in every trial."""

    runnable: Runnable[Any, Any]
    input: Any = None
    answer: Callable[[Question], Any] | None = None
    deps: Callable[[], Any] | None = None
    observe: Callable[[Any], Any] | None = None
    thread: str | None = None
    limits: Limits | None = None
    setup: Callable[[Runtime], Awaitable[Any]] | None = None
    then: Sequence[Callable[[Runtime, Run[Any]], Awaitable[Any]]] = ()
    store: Callable[[], str | os.PathLike[str] | Store] = MemoryStore
    timeout: float = 30


class Trial:
    """One attempt at a job, on a fresh store, with a given set of crashes."""

    def __init__(self, job: Job, crashes: Mapping[int, When]) -> None:
        self.write_log = WriteLog(crashes)
        self.monitor = Monitor(self.write_log)
        self.runs: list[Run[Any]] = []
        """The runs are as they ended, oldest first."""
        self.journals: list[list[Record]] = []
        self.world: Any = None
        self.has_lost_a_hold = False
        self._job = job
        self._clock = FakeClock()
        self._store = store_at(job.store())
        self._deps = job.deps() if job.deps else None
        self._accepted = 0
        """The store has taken so many of the job's requests. None of them is ever made again."""

    async def run(self) -> None:
        job = self._job
        if job.setup:
            async with Runtime(self._store, [job.runnable], self._deps, clock=self._clock) as rt:
                await job.setup(rt)
        while await self._run_process():
            pass
        async with Runtime(self._store, [job.runnable], worker=False, clock=self._clock) as rt:
            self.runs = (await rt.runs(limit=10_000))[::-1]
            self.journals = [await self._store.records(run.id) for run in self.runs]
            await self._check_fencing()
        self._check_journals()
        self.world = await _result(job.observe(self._deps)) if job.observe else None

    async def _run_process(self) -> bool:
        """Act as one process, and return whether it died."""
        process, job = CrashingStore(self._store, self.write_log), self._job
        rt = Runtime(cast(Store, process), [job.runnable], self._deps, lease=3600, drain=0, clock=self._clock)
        with watching(process, self.monitor):
            async with rt:
                client = asyncio.create_task(self._act_as_client(rt, process))
                try:
                    ends = [client, process.death]
                    if not (await asyncio.wait(ends, timeout=job.timeout, return_when="FIRST_COMPLETED"))[0]:
                        self.monitor.report("P3", f"the run has not settled after {job.timeout:g} s.")
                    elif process.death.done():
                        await self.monitor.let_effects_land()
                    else:
                        client.result()
                finally:
                    client.cancel()
                    assert rt._services.worker is not None
                    for execution in rt._services.worker.active.values():
                        execution.activity.interrupt("lost")
                        execution.activity.unwinding = True
                    process.release_waiters()
                    await asyncio.gather(client, return_exceptions=True)
        return process.death.done()

    async def _act_as_client(self, rt: Runtime, process: CrashingStore) -> None:
        job, me = self._job, asyncio.current_task()
        # What a dead process held against a cap is freed only by time.
        if any(account.held for account in (await SPENT.on(self._store).all()).values()):
            self._clock.advance(HELD_FOR)
            self.has_lost_a_hold = True
        await self._settle(rt)
        for number in range(self._accepted, 1 + len(job.then)):

            def note_accepted(number: int = number) -> None:
                if asyncio.current_task() is me:
                    self._accepted = number + 1

            process.on_write = note_accepted
            if number:
                await job.then[number - 1](rt, await rt.get(RUN_ID))
            else:
                await rt.start(job.runnable, job.input, job.thread, RUN_ID, job.limits)
            note_accepted()
            await self._settle(rt)

    async def _settle(self, rt: Runtime) -> None:
        """Answer questions and skip to timers, until no run can move."""
        while True:
            await asyncio.sleep(0)
            runs = [await rt.wait(run.id) for run in reversed(await rt.runs(limit=10_000))]
            waiting = [run for run in runs if run.status == "waiting"]
            if [run.questions for run in waiting] != [(await rt.get(run.id)).questions for run in waiting]:
                continue  # a later run has answered or withdrawn one meanwhile
            for question in (question for run in waiting for question in run.questions):
                if await self._answer(rt, question):
                    break
            else:
                if not (timers := [run.wakes_at.timestamp() for run in waiting if run.wakes_at]):
                    return
                self._clock.advance(max(min(timers) - self._clock.now(), 0) + 0.001)

    async def _answer(self, rt: Runtime, question: Question) -> bool:
        if question.id in self.write_log.answered and not question.problem:
            self.monitor.report("P1", f"{question.prompt!r} was asked again after its answer was accepted.")
            return False
        value = await (self._verdict(question) if question.kind == "in_doubt" else self._reply(question))
        if value is not None:
            with suppress(AlreadyAnswered):
                await rt.answer(question.id, value, by="crash matrix")
        return value is not None

    async def _reply(self, question: Question) -> Any:
        return await _result(self._job.answer(question)) if self._job.answer else None

    async def _verdict(self, question: Question) -> Any:
        """Settle a doubt truthfully. Only the user knows the truth of a call that raised or was cut short."""
        asked = next(r for r in self.write_log.records[question.run_id] if question.id in r.meta)
        if (
            effect_call := self.monitor.effect_calls.get(asked.details()["digests"]["key"])
        ) is None or effect_call.may_repeat:
            return DidNotHappen()
        verdict = effect_call.outcome or await self._reply(question)
        if isinstance(verdict, Happened):
            effect_call.outcome = verdict
            return verdict
        effect_call.may_repeat = True
        return DidNotHappen()

    async def _check_fencing(self) -> None:
        """Send the commits of dead processes, as if they had only stalled, and expect a refusal."""
        for lease, batch in self.write_log.unsent:
            try:
                await self._store.commit(lease, batch)
            except LeaseLost:
                continue
            except StoreError as error:
                self.monitor.report("P3", f"a commit under a lost lease got as far as this: {error}")
            else:
                self.monitor.report("P3", "the store took a commit under a lost lease.")

    def _check_journals(self) -> None:
        report, journals = (
            self.monitor.report,
            {r.id: j for r, j in zip(self.runs, self.journals, strict=True)},
        )
        for run_id, taken in self.write_log.records.items():
            if lost := set(taken).difference(journals.get(run_id, ())):
                report("P1", f"the store has lost the record {min(lost).kind} {min(lost).name!r}.")
        for run, journal in zip(self.runs, self.journals, strict=True):
            if journal[-1].kind == "failed" and run.error and run.error.type == "Diverged":
                report("P7", run.error.message)
            for unmatched in (record for record in journal if record.kind == "unmatched"):
                report("P7", f"the resumed code did not reach {unmatched.value}. {_REPEATABLE}")
            self._check_usage(run, journal)

    def _check_usage(self, run: Run[Any], journal: list[Record]) -> None:
        bounds, steps, usage = dict(DEFAULT_BOUNDS), 0, run.usage
        for record in journal:
            bounds |= {} if record.path else record.details().get("limits", {})
            bounds = {} if record.kind == "cancelling" else bounds  # undoing knows no limits
            steps = 0 if record.kind == "forked" else steps + kind_named(record.kind).counts_as_step
        made = {"steps": steps, "model_calls": self.monitor.model_calls[run.id]}
        made["tokens"] = self.monitor.tokens[run.id]
        for name in ("steps", "model_calls", "retries", "tokens", "cost"):
            counted = getattr(usage, name) + getattr(usage, f"reserved_{name}", 0)
            if counted < made.get(name, 0):
                self.monitor.report("P5", f"{name} came to {made[name]}, and the run counts {counted:g}.")
            if (bound := bounds.get(name)) is not None and counted > bound + 1e-9:
                self.monitor.report("P5", f"the run counts {name}={counted:g}, above its limit of {bound:g}.")


_REPEATABLE = "Take a call's arguments from steps, `sennit.now()` and `sennit.uuid()`, or give it `key=`."


async def _result(value: Any) -> Any:
    return await value if isawaitable(value) else value
