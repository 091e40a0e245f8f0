"""A long run that is answered soon goes on where it was, and does just what a replay would have done."""

import asyncio
import gc
import re
import threading
import weakref
from contextlib import nullcontext
from contextvars import Context

import pytest

import sennit
from sennit import Agent, Chat, Limits, Runtime, Setting, ask, audit, effect, flow, saga, step
from sennit.chat import MaxTurns, Person
from sennit.models import Rules
from sennit.runtime import parking
from sennit.stores import MemoryStore
from sennit.testing import FakeClock, crash_matrix

LONG = 10
"""A run that has had this many answers is long enough to be parked."""
tone = Setting("parking tone", "warm")
clerk = Agent("clerk", model=Rules(lambda messages: f"Reply {len(messages)}"))


@pytest.fixture(autouse=True)
def long_stay(monkeypatch):
    monkeypatch.setattr(parking, "STAY", 600)


@pytest.fixture
def shared(store, db):
    return db if isinstance(store, MemoryStore) else store


class Quiz:
    """A flow that counts how often its code begins and ends."""

    def __init__(self, prompt="Next?"):
        self.begun = self.ended = 0
        self.locals = weakref.WeakSet()

        @flow(name="quiz")
        async def quiz(count: int) -> int:
            self.begun += 1
            asyncio.current_task().add_done_callback(self.end, context=Context())
            self.locals.add(_local := nullcontext())
            return sum([await ask(prompt, int) for _ in range(count)])

        self.flow = quiz

    def end(self, task):
        self.ended += 1


async def answer(rt, run, times=1, value=1):
    for _ in range(times):
        await rt.answer(run.questions[0].id, value)
        run = await rt.wait(run.id)
    return run


async def parked(rt, quiz, count=LONG + 2, **options):
    return await answer(rt, await rt.run(quiz.flow, count, **options), LONG)


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.001)


async def test_a_long_flow_is_not_replayed_at_each_answer(store):
    quiz = Quiz()
    async with Runtime(store, [quiz.flow]) as rt:
        run = await parked(rt, quiz, 40)
        assert run.status == "waiting"
        begun = quiz.begun
        assert (await answer(rt, run, 30)).output == 40
        assert quiz.begun == quiz.ended == begun
        assert [result.problem for result in await audit.verify(rt)] == [None]


@step
async def double(number: int) -> int:
    return 2 * number


@effect
async def pay(number: int) -> None:
    pass


@flow
async def one_round(number: int) -> str:
    await pay(await double(number))
    said = await ask("And?", timeout=60, default="nothing")
    return f"{await clerk(said)} {await tone()} {len(await sennit.history())}"


@flow
async def interview(text: str) -> list[str]:
    return [await one_round(number) for number in range(12)]


talk = Chat([Person("customer", timeout=60, default="Nothing."), clerk], name="talk", until=MaxTurns(12))


@pytest.mark.parametrize("runnable", [interview, talk])
async def test_a_warm_and_a_cold_resume_write_the_same_journal(store, runnable, monkeypatch):
    unparked, real = [], parking.ParkedRuns.instead_of

    async def instead_of(self, fresh):
        unparked.append((execution := await real(self, fresh)).is_parked)
        return execution

    async def journal(name):
        async with Runtime(store, [runnable, clerk], clock=FakeClock()) as rt:
            run, number = await rt.run(runnable, "Go.", name, id=name), 0
            while run.questions:
                number += 1
                rt.clock.advance(7)
                if number == 8:
                    await rt.run(clerk, "A follow-up.", name, id=f"{name}-2")
                if number == 10:
                    await rt.send(run.id, "A message.")
                    await rt.wait(run.id)
                if number == 9:
                    rt.clock.advance(60)
                    while (await rt.get(run.id)).questions == run.questions:
                        await asyncio.sleep(0.005)
                    run = await rt.wait(run.id)
                else:
                    run = await answer(rt, run, value=f"Answer {number}")
            assert run.status == "done"
            records = await rt.store.records(name)
        # Digests and the ids of questions and effects are salted with each run's own secret.
        masked = re.compile(rf'{name}|[0-9a-f-]{{16,}}|"sent_at":\[\d+\]')
        return run.usage, [masked.sub("", repr(record._replace(hash=b""))) for record in records[1:]]

    monkeypatch.setattr(parking.ParkedRuns, "instead_of", instead_of)
    when_warm = await journal("WARM")
    assert len(unparked) >= 6 and all(unparked)
    monkeypatch.setattr("sennit.runtime.advance.try_to_park", lambda *_: False)
    assert await journal("COLD") == when_warm


async def test_a_parked_run_survives_a_restart_and_changed_code_is_noticed(store):
    quiz, changed = Quiz(), Quiz(prompt="Reworded?")
    async with Runtime(store, [quiz.flow]) as rt:
        run = await parked(rt, quiz)
        assert quiz.ended == quiz.begun - 1
    assert quiz.ended == quiz.begun
    async with Runtime(store, [changed.flow]) as rt:
        assert (await answer(rt, run)).error.type == "Diverged"
    async with Runtime(store, [quiz.flow]) as rt:
        await rt.resume(run.id)
        assert (await answer(rt, await rt.wait(run.id))).output == LONG + 2


async def test_a_run_that_another_worker_has_had_meanwhile_is_read_again(shared):
    quiz = Quiz()
    async with (
        Runtime(shared, [quiz.flow], worker="awaited") as rt,
        Runtime(shared, [quiz.flow], worker="awaited") as other,
    ):
        run = await answer(other, await parked(rt, quiz), value=100)
        assert (await answer(rt, run)).output == LONG + 101


async def test_a_parked_run_can_be_cancelled_and_erased(store):
    quiz = Quiz()
    async with Runtime(store, [quiz.flow]) as rt:
        run = await parked(rt, quiz, thread="t")
        await rt.cancel(run.id)
        assert (await rt.wait(run.id)).status == "cancelled"
        assert await audit.erase(rt, "t") == [run.id]


async def test_a_run_that_is_replaced_while_it_is_parked_is_cancelled(store):
    quiz = Quiz()
    async with Runtime(store, [quiz.flow]) as rt:
        run = await parked(rt, quiz, thread="t")
        await rt.run(quiz.flow, 0, "t", replacing=run.id)
        assert (await rt.wait(run.id)).status == "cancelled"


async def test_only_a_few_runs_are_parked(store, monkeypatch):
    monkeypatch.setattr(parking, "MAX_PARKED", 2)
    quiz = Quiz()
    async with Runtime(store, [quiz.flow]) as rt:
        runs = [await parked(rt, quiz) for _ in range(4)]
        await until(lambda: quiz.begun - quiz.ended == 2)
        assert [(await answer(rt, run, 2)).output for run in runs] == [LONG + 2] * 4


async def test_a_parked_run_soon_leaves_memory(store, monkeypatch):
    monkeypatch.setattr(parking, "STAY", 0.01)
    quiz = Quiz()
    async with Runtime(store, [quiz.flow]) as rt:
        run = await parked(rt, quiz)
        await until(lambda: quiz.begun == quiz.ended)
        await until(lambda: gc.collect() >= 0 and not quiz.locals)
        assert (await answer(rt, run, 2)).output == LONG + 2


@pytest.mark.parametrize("is_block", [True, False])
async def test_a_run_with_a_limit_on_time_is_not_parked(store, is_block):
    quiz = Quiz()

    @flow
    async def limited(count: int) -> int:
        with Limits(seconds=60):
            return await quiz.flow(count)

    async with Runtime(store, [limited, quiz.flow]) as rt:
        job, limits = (limited, None) if is_block else (quiz.flow, Limits(seconds=60))
        await answer(rt, await rt.run(job, LONG + 2, limits=limits), LONG)
        assert quiz.ended == quiz.begun


async def in_with(lock):
    with lock:
        return await ask("Next?", int)


async def in_async_with(lock):
    async with lock:
        return await ask("Next?", int)


async def in_try(lock):
    lock.acquire()
    try:
        return sum([await ask("Next?", int) for _ in range(1)])
    finally:
        lock.release()


async def in_a_loop_over_a_generator(lock):
    def prompts():
        with lock:
            yield "Next?"

    return sum([await ask(prompt, int) for _, prompt in enumerate(prompts())])


async def in_a_loop_over_a_zipped_generator(lock):
    def prompts():
        with lock:
            yield "Next?"

    return sum([await ask(prompt, int) for _, prompt in zip("a", map(str, prompts()), strict=True)])


async def in_an_async_generator(lock):
    async def answers():
        async with lock:
            yield await ask("Next?", int)

    return sum([each async for each in answers()])


@pytest.mark.parametrize(
    ("asking", "new_lock"),
    [
        (in_with, threading.Lock),
        (in_async_with, asyncio.Lock),
        (in_async_with, asyncio.Semaphore),
        (in_try, threading.Lock),
        (in_a_loop_over_a_generator, threading.Lock),
        (in_a_loop_over_a_zipped_generator, threading.Lock),
        (in_an_async_generator, asyncio.Lock),
    ],
)
async def test_a_run_that_waits_holds_no_lock(asking, new_lock):
    lock = new_lock()

    @flow
    async def locking(count: int) -> int:
        return sum([await ask("Next?", int) for _ in range(count)]) + await asking(lock)

    async with Runtime(":memory:") as rt:
        run = await answer(rt, await rt.run(locking, LONG), LONG)
        assert run.status == "waiting"
        await until(lambda: gc.collect() >= 0 and not lock.locked())
        assert (await answer(rt, run)).output == LONG + 1


async def test_a_block_that_has_ended_does_not_keep_a_run_from_being_parked():
    quiz, lock = Quiz(), threading.Lock()

    @flow
    async def locking(count: int) -> int:
        with lock:
            await double(count)
        return await quiz.flow(count)

    async with Runtime(":memory:") as rt:
        await answer(rt, await rt.run(locking, LONG + 2), LONG)
        assert quiz.ended == quiz.begun - 1


@pytest.mark.parametrize("beside", ["task", "saga"])
async def test_a_run_with_a_task_or_a_saga_under_way_is_not_parked(store, beside):
    quiz = Quiz()

    @flow
    async def busy(count: int) -> int:
        if beside == "saga":
            async with saga():
                return await quiz.flow(count)
        task = asyncio.create_task(asyncio.Event().wait())
        try:
            return await quiz.flow(count)
        finally:
            task.cancel()

    async with Runtime(store, [busy]) as rt:
        await answer(rt, await rt.run(busy, LONG + 2), LONG)
        assert quiz.ended == quiz.begun


@pytest.mark.slow
async def test_a_crash_at_any_write_of_a_parked_run_loses_nothing():
    await crash_matrix(Quiz().flow, LONG + 1, answer=lambda question: 1)
