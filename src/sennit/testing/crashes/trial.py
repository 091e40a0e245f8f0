"""Takes one job from start to end, through as many processes as its crashes call for."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from inspect import isawaitable
from typing import Any, NamedTuple, cast

from sennit.core.accounts import SPENT, Account
from sennit.core.answers import DidNotHappen, Happened
from sennit.core.caller import Caller
from sennit.core.family_limits import family_account
from sennit.core.limits import Limits
from sennit.core.questions import Question
from sennit.core.runnable import Runnable
from sennit.errors import AlreadyAnswered, LeaseLost, StoreError, UsageError
from sennit.journal.records import Record
from sennit.journal.store import Filter, Store
from sennit.runtime.runtime import Runtime
from sennit.runtime.views import Run
from sennit.stores import MemoryStore, store_at
from sennit.testing.crashes.crashing_store import CrashingStore, When, WriteLog
from sennit.testing.crashes.journals import JournalChecks, StoredRun
from sennit.testing.crashes.monitor import Monitor, watching
from sennit.testing.fakes import FakeClock

RUN_ID = "crash-matrix"

MakeRequest = Callable[[Runtime, Run[Any]], Awaitable[Any]]


class Request(NamedTuple):
    """A request is one item of `then`."""

    make: MakeRequest
    after: float | None = None
    """It is made this many seconds after the start, or with None once no timer is left."""


@dataclass(frozen=True)
class Job:
    """A job holds the arguments of `crash_matrix`, which are the same in every trial."""

    runnable: Runnable[Any, Any]
    input: Any = None
    answer: Callable[[Question], Any] | None = None
    deps: Callable[[], Any] | None = None
    observe: Callable[[Any], Any] | None = None
    thread: str | None = None
    limits: Limits | None = None
    setup: Callable[[Runtime], Awaitable[Any]] | None = None
    then: Sequence[Request] = ()
    store: Callable[[], str | os.PathLike[str] | Store] = MemoryStore
    timeout: float = 30
    runnables: Sequence[Runnable[Any, Any]] = ()
    caller: Caller | None = None
    context: Mapping[str, Any] | None = None


class Trial:
    """A trial is one attempt at a job, on a fresh store, with a given set of crashes."""

    def __init__(self, job: Job, crashes: Mapping[int, When]) -> None:
        self.write_log = WriteLog(crashes)
        self.monitor = Monitor(self.write_log)
        self.runs: list[Run[Any]] = []
        """The runs are as they ended, oldest first."""
        self.journals: list[list[Record]] = []
        self.world: Any = None
        self.may_have_lost_spending = False
        """A process died while it held something in an account, or while a family shared a limit."""
        self._job = job
        self._clock = FakeClock()
        self._began_at = self._clock.now()
        self._runnables = [job.runnable, *job.runnables]
        self._mistake: UsageError | None = None
        self._store = store_at(job.store())
        self._deps = job.deps() if job.deps else None
        self._accepted = 0
        """The store has taken so many of the job's requests. None of them is ever made again."""

    async def run(self) -> None:
        job = self._job
        if job.setup:
            async with Runtime(self._store, self._runnables, self._deps, clock=self._clock) as rt:
                await job.setup(rt)
        while await self._run_process():
            await self._free_holds()
        if self._mistake:
            raise self._mistake
        async with Runtime(self._store, self._runnables, worker=False, clock=self._clock) as rt:
            self.runs = (await rt.runs(limit=10_000))[::-1]
            rows = (await self._store.runs(Filter()))[::-1]
            stored = [StoredRun(row, await self._store.records(row.id)) for row in rows]
            self.journals = [run.journal for run in stored]
            await self._check_fencing()
        JournalChecks(stored, self.write_log, self.monitor).check_all()
        self.world = await _result(job.observe(self._deps)) if job.observe else None

    async def _run_process(self) -> bool:
        """Act as one process, and return whether it died."""
        process, job = CrashingStore(self._store, self.write_log), self._job
        rt = Runtime(
            cast(Store, process), self._runnables, self._deps, lease=3600, drain=0, clock=self._clock
        )
        rt._state.resolve = partial(self._resolve, rt)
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

    def _resolve(self, rt: Runtime, child: Any) -> Any:
        """Remember a child that cannot be spawned, or the matrix would only prove that its parent fails."""
        try:
            return rt.runnables.resolve(child)
        except UsageError:
            name = getattr(child, "name", child)
            self._mistake = UsageError(f"The run spawns {name!r}. Give that runnable in `runnables=[...]`.")
            raise

    async def _free_holds(self) -> None:
        """End what a dead process held, as time would. Moving the clock would fire the job's own timers."""
        await self._store.open()
        accounts = SPENT.on(self._store)
        # A resumed run frees what it held in these by itself.
        of_runs = {family_account(row) for row in await self._store.runs(Filter())}
        for key, account in (await accounts.all()).items():
            self.may_have_lost_spending |= bool(account.held or account.bounds)
            if account.held and json.loads(key)[-1] not in of_runs:
                await accounts.update(key, _with_holds_expired)
        await self._store.close()

    async def _act_as_client(self, rt: Runtime, process: CrashingStore) -> None:
        job, me = self._job, asyncio.current_task()
        await self._settle(rt)
        for number in range(self._accepted, 1 + len(job.then)):

            def note_accepted(number: int = number) -> None:
                if asyncio.current_task() is me:
                    self._accepted = number + 1

            process.on_write = note_accepted
            if number:
                await job.then[number - 1].make(rt, await rt.get(RUN_ID))
            else:
                await rt.start(
                    job.runnable, job.input, job.thread, RUN_ID, job.limits, job.caller, context=job.context
                )
            note_accepted()
            await self._settle(rt)

    async def _settle(self, rt: Runtime) -> None:
        """Answer questions and skip to timers, until no run can move before the next request is due."""
        due_at = self._next_request_due_at()
        while True:
            waiting = [run for run in await _at_rest(rt) if run.status == "waiting"]
            for question in (question for run in waiting for question in run.questions):
                if await self._answer(rt, question):
                    break
            else:
                timers = [run.wakes_at.timestamp() for run in waiting if run.wakes_at]
                if timers and (due_at is None or min(timers) <= due_at):
                    self._clock.advance(max(min(timers) - self._clock.now(), 0) + 0.001)
                    continue
                self._clock.advance(max((due_at or 0) - self._clock.now(), 0))
                return

    def _next_request_due_at(self) -> float | None:
        upcoming = self._job.then[self._accepted - 1 :] if self._accepted else ()
        return self._began_at + upcoming[0].after if upcoming and upcoming[0].after is not None else None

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


async def _at_rest(rt: Runtime) -> list[Run[Any]]:
    """Return all the runs, oldest first, once none is starting, waking or answering another."""
    while True:
        await asyncio.sleep(0)
        waited = [await rt.wait(run) for run in reversed(await rt.runs(limit=10_000))]
        runs = (await rt.runs(limit=10_000))[::-1]
        if list(map(_state, runs)) == list(map(_state, waited)):
            return runs


def _state(run: Run[Any]) -> tuple[object, ...]:
    return run.id, run.status, run.wakes_at, run.questions


def _with_holds_expired(account: Account | None) -> Account | None:
    for amounts in account.held.values() if account else ():
        amounts["until"] = 0
    return account


async def _result(value: Any) -> Any:
    return await value if isawaitable(value) else value
