"""Runs one trial for each side of each write that a clean run makes."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sennit.core.caller import Caller
from sennit.core.clock import Duration, seconds
from sennit.core.limits import Limits
from sennit.core.questions import Question
from sennit.core.runnable import Runnable
from sennit.errors import UsageError
from sennit.journal.store import Store
from sennit.runtime.runtime import Runtime
from sennit.runtime.views import Run
from sennit.stores import MemoryStore
from sennit.testing.crashes.compare import Baseline
from sennit.testing.crashes.crashing_store import CLAIM, When
from sennit.testing.crashes.trial import RUN_ID, Job, MakeRequest, Request, Trial

Out = TypeVar("Out")


@dataclass(frozen=True)
class MatrixResult(Generic[Out]):
    """`crash_matrix` returns the clean run, for your assertions, and how many crashes matched it."""

    run: Run[Out]
    world: Any
    writes: list[str]
    crashes: int


async def crash_matrix(
    runnable: Runnable[Any, Out],
    input: Any = None,
    *,
    runnables: Sequence[Runnable[Any, Any]] = (),
    answer: Callable[[Question], Any] | None = None,
    deps: Callable[[], Any] | None = None,
    observe: Callable[[Any], Any] | None = None,
    thread: str | None = None,
    limits: Limits | None = None,
    caller: Caller | None = None,
    context: Mapping[str, Any] | None = None,
    setup: Callable[[Runtime], Awaitable[Any]] | None = None,
    then: Sequence[MakeRequest | tuple[Duration, MakeRequest]] = (),
    store: Callable[[], str | os.PathLike[str] | Store] = MemoryStore,
    timeout: Duration = 30,
) -> MatrixResult[Out]:
    """Crash before and after each write of a run, and resume it. An AssertionError names what broke.

    `answer(question)` gives an answer, or None to leave the question open. `deps()` and `store()` make a
    fresh world and an empty store for each trial, and `observe(deps)` says what became of that world.
    `setup(rt)` comes first, with no crash. Each of `then` is called as `request(rt, run)` once nothing
    moves, and makes one request, such as a cancel, a fork, a follow-up or an event. Timers fire first,
    unless it is given as `(after, request)`: then the clock stops for it that long after the start.
    `runnables` are those that the run spawns, or that a request starts.
    """
    for name, given in {"answer": answer, "deps": deps, "observe": observe, "store": store}.items():
        if given is not None and not callable(given):
            raise UsageError(f"`{name}` is {given!r:.80}. Give a function: it is called in every trial.")
    if callable(then):
        raise UsageError("`then` is one function. Give a list of them, each of which makes one request.")
    if isinstance(runnables, Runnable):
        raise UsageError(f"`runnables` is one runnable. Write `[{runnables.name}]`.")
    job = Job(
        runnable,
        input,
        answer=answer,
        deps=deps,
        observe=observe,
        thread=thread,
        limits=limits,
        setup=setup,
        then=_requests(then),
        store=store,
        timeout=seconds(timeout, "`timeout`"),
        runnables=runnables,
        caller=caller,
        context=context,
    )
    clean = await _run_trial(job, {})
    baseline, crashes = Baseline(clean, await _run_trial(job, {})), 0
    for number, write in enumerate(clean.write_log.writes, 1):
        # A claim is known to be a write only once it is made. Before it, the store is as after the last.
        sides: tuple[When, ...] = ("after",) if write == CLAIM else ("before", "after")
        for when in sides:
            crashes += len((await _run_trial(job, {number: when}, baseline)).write_log.deaths)
    return MatrixResult(
        next(run for run in clean.runs if run.id == RUN_ID), clean.world, clean.write_log.writes, crashes
    )


def _requests(then: Sequence[MakeRequest | tuple[Duration, MakeRequest]]) -> list[Request]:
    requests = []
    for item in then:
        if callable(item):
            requests.append(Request(item))
        elif isinstance(item, tuple) and len(item) == 2 and callable(item[1]):
            requests.append(Request(item[1], seconds(item[0], "A time in `then`")))
        else:
            raise UsageError(f"`then` has {item!r:.80}. Give a function, or a duration and a function.")
    times = [request.after for request in requests if request.after is not None]
    if times != sorted(times):
        raise UsageError(
            f"The times in `then` are {times}. Each counts from the start, so put them in order."
        )
    return requests


async def _run_trial(job: Job, crashes: dict[int, When], baseline: Baseline | None = None) -> Trial:
    await (trial := Trial(job, crashes)).run()
    if baseline:
        baseline.compare(trial)
    if findings := trial.monitor.findings:
        where = f"With a crash {trial.write_log.deaths[0]}" if trial.write_log.deaths else "With no crash"
        raise AssertionError("\n".join([f"{where}:", *dict.fromkeys(findings)]))
    return trial
