"""A saga accounts for every effect that it began, however it was interrupted."""

import asyncio
import threading

import pytest

from sennit import DidNotHappen, Happened, Runtime, ask, audit, effect, flow, saga, step
from sennit.core import driver
from sennit.stores import MemoryStore
from tests.kit import answer, resume, run, until


class Agency:
    """Books a flight and a hotel. The hotel is booked, and then `trouble` is awaited."""

    def __init__(self, trouble, beside=None, **options):
        self.log = log = []

        @effect(undo=lambda code: log.append(f"-{code}"), **options)
        async def book(what: str) -> str:
            log.append(f"+{what}")
            if what == "hotel":
                await trouble()
            return what

        @flow
        async def trip():
            async with saga():
                await book("flight")
                if beside:
                    async with asyncio.TaskGroup() as group:
                        group.create_task(book("hotel"))
                        group.create_task(beside())
                else:
                    await book("hotel")
                await book("car")

        self.book, self.trip = book, trip


ALL_UNDONE = ["+flight", "+hotel", "-hotel", "-flight"]
VERDICTS = [(Happened("hotel"), ALL_UNDONE), (DidNotHappen(), ["+flight", "+hotel", "-flight"])]


async def reset():
    raise ConnectionError("reset after sending")


async def hang():
    await asyncio.Event().wait()


@pytest.mark.parametrize("options", [{}, {"once": lambda what: what}])
@pytest.mark.parametrize(("verdict", "log"), VERDICTS)
async def test_an_effect_that_raised_is_put_to_a_person_and_undone_if_it_happened(
    store, options, verdict, log
):
    agency = Agency(reset, **options)
    [doubt] = (await run(store, agency.trip)).questions
    assert (doubt.kind, doubt.about) == ("in_doubt", {"what": "hotel"})
    failed = await answer(store, agency.trip, doubt, verdict)
    assert (failed.error.type, agency.log) == ("ConnectionError", log)


@pytest.mark.parametrize("options", [{}, {"once": lambda what: what}])
@pytest.mark.parametrize("verdict", [Happened("hotel"), DidNotHappen()])
async def test_what_a_saga_has_accounted_for_may_be_done_again(store, options, verdict):
    agency = Agency(reset, **options)
    await answer(store, agency.trip, (await run(store, agency.trip, thread="t")).questions[0], verdict)
    calm = Agency(lambda: asyncio.sleep(0), **options)
    assert (await run(store, calm.trip, thread="t")).status == "done"
    assert calm.log == ["+flight", "+hotel", "+car"]


@pytest.mark.parametrize(("verdict", "log"), VERDICTS)
async def test_an_effect_that_its_task_group_cut_off_is_put_to_a_person(store, verdict, log):
    @step
    async def check():
        await until(lambda: "+hotel" in agency.log)
        raise LookupError

    agency = Agency(hang, check)
    [doubt] = (await run(store, agency.trip)).questions
    assert (await answer(store, agency.trip, doubt, verdict)).status == "failed"
    assert agency.log == log


async def test_a_cancel_waits_for_an_effect_and_undoes_it(store):
    agency = Agency(lambda: asyncio.sleep(0.3))
    async with Runtime(store, [agency.trip]) as rt:
        started = await rt.start(agency.trip)
        await until(lambda: "+hotel" in agency.log)
        assert (await rt.cancel(started.id)).status == "cancelled"
    assert agency.log == ALL_UNDONE


@pytest.mark.parametrize(("verdict", "log"), VERDICTS)
async def test_a_cancel_puts_an_effect_that_does_not_end_to_a_person(store, monkeypatch, verdict, log):
    monkeypatch.setattr(driver, "CANCEL_GRACE", 0.01)
    agency = Agency(hang)
    async with Runtime(store, [agency.trip]) as rt:
        started = await rt.start(agency.trip)
        await until(lambda: "+hotel" in agency.log)
        await rt.cancel(started.id)
        [doubt] = (await rt.cancel(started.id)).questions
    assert (await answer(store, agency.trip, doubt, verdict)).status == "cancelled"
    assert agency.log == log


async def test_a_cancel_keeps_the_question_that_an_effect_was_waiting_on(store):
    agency = Agency(reset, attempts=2, backoff=0)
    async with Runtime(store, [agency.trip]) as rt:
        waiting = await rt.run(agency.trip)
        assert (await rt.cancel(waiting.id)).questions == waiting.questions
    assert (await answer(store, agency.trip, waiting.questions[0], Happened("hotel"))).status == "cancelled"
    assert agency.log == ALL_UNDONE


async def test_an_effect_that_a_retry_loop_settled_is_undone_once(store):
    failures = [ConnectionError()]

    async def flaky():
        if failures:
            raise failures.pop()

    agency = Agency(flaky)

    @flow
    async def job():
        async with saga():
            with pytest.raises(ConnectionError):
                await agency.book("hotel")
            await agency.book("hotel")
            raise LookupError

    [doubt] = (await run(store, job)).questions
    assert (await answer(store, job, doubt, Happened("hotel"))).error.type == "LookupError"
    assert agency.log == ["+hotel", "-hotel"]


async def test_a_saga_in_which_nothing_happened_can_be_resumed(store):
    failures = [ConnectionError()]

    @effect(undo=lambda: None)
    async def book():
        if failures:
            raise failures.pop()
        return "booked"

    @flow
    async def job():
        async with saga():
            return await book()

    failed = await answer(store, job, (await run(store, job)).questions[0], DidNotHappen())
    assert (await resume(store, job, failed)).output == "booked"


async def test_a_run_waits_for_the_saga_of_a_task_that_it_has_cancelled(store):
    agency = Agency(hang)
    has_begun = step(name="has begun")(lambda: until(lambda: "+hotel" in agency.log))

    @flow
    async def job():
        task = asyncio.create_task(agency.trip())
        await has_begun()
        task.cancel()

    [doubt] = (await run(store, job)).questions
    assert (await answer(store, job, doubt, Happened("hotel"))).status == "done"
    assert agency.log == ALL_UNDONE


async def test_a_saga_that_its_steps_timeout_cut_off_is_undone_after_the_verdict():
    agency, store = Agency(hang), MemoryStore()

    @step(timeout=0.5)
    async def job():
        await agency.trip()

    [doubt] = (await run(store, job)).questions
    assert (await answer(store, job, doubt, Happened("hotel"))).error.type == "TimeoutError"
    assert agency.log == ALL_UNDONE


async def test_an_effect_that_did_not_happen_is_not_made_by_a_later_resume(store):
    @step
    async def check():
        await until(lambda: "+hotel" in agency.log)
        raise LookupError

    agency = Agency(hang, check)

    @flow
    async def job():
        try:
            async with saga(), asyncio.TaskGroup() as group:
                group.create_task(agency.book("hotel"))
                await check()
        except* LookupError:
            pass
        await ask("Go on?", bool)

    waiting = await answer(store, job, (await run(store, job)).questions[0], DidNotHappen())
    assert (await answer(store, job, waiting.questions[0], True)).status == "done"
    assert agency.log == ["+hotel"]


async def test_nobody_is_asked_while_the_thread_of_a_keyed_effect_is_alive(store):
    release, committed = threading.Event(), set()

    @effect(undo=lambda: None, timeout=0.25)  # a thread that has not begun by then is never called
    def book(idempotency_key: str) -> None:
        release.wait(20)

    @flow
    async def job():
        async with saga():
            await book()

    def observe(row, records):
        committed.update(record.kind for record in records)

    async with Runtime(store, [job], observers=[observe]) as rt:
        started = await rt.start(job)
        await until(lambda: "error" in committed)
        await asyncio.sleep(0.1)
        assert await rt.questions() == []
        release.set()
        assert [question.kind for question in (await rt.wait(started.id)).questions] == ["in_doubt"]


async def test_a_restored_saga_undoes_what_a_person_says_had_happened(db, tmp_path):
    agency = Agency(hang)

    @flow
    async def job():
        async with saga():
            await ask("Book?", bool)
            await agency.book("flight")
            raise LookupError

    waiting = await run(db, job)
    async with Runtime(db, worker=False) as rt:
        await audit.backup(rt, restored := tmp_path / "restored.db")
    for value in (True, Happened("flight"), DidNotHappen()):
        waiting = await answer(restored, job, waiting.questions[0], value)
    assert agency.log == ["-flight"]
