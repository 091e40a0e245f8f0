import asyncio
from collections import OrderedDict
from datetime import timedelta
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field, field_validator

import sennit
from sennit import AlreadyAnswered, Runtime, ask, effect, flow, step
from sennit.errors import InvalidValue, Withdrawn
from sennit.testing import FakeClock
from tests.kit import answer, events, resume, run


@flow
async def approve():
    return await ask(
        "Refund?", bool, about={"order": 1}, to="finance", timeout=timedelta(days=1), default=False
    )


async def test_a_question_is_answered_once(store):
    async with Runtime(store, [approve]) as rt:
        [question] = (await rt.run(approve)).questions
        assert (question.about, question.schema, question.to) == (
            {"order": 1},
            {"type": "boolean"},
            "finance",
        )
        tries = [rt.answer(question.id, True, by=name) for name in ("li", "wu")]
        outcomes = await asyncio.gather(*tries, return_exceptions=True)
        assert set(map(type, outcomes)) == {type(None), AlreadyAnswered}
        winner = ("li", "wu")[outcomes.index(None)]
        done = await rt.wait(question.run_id)
    assert done.output is True
    assert [event.details["by"] for event in await events(store, done, "answer")] == [winner]


@pytest.mark.parametrize("value", ["maybe", "no", 1, None, {"approved": True}])
async def test_an_invalid_answer_leaves_the_question_open(store, value):
    [question] = (await run(store, approve)).questions
    with pytest.raises(InvalidValue, match=question.id):
        await answer(store, approve, question, value)
    assert (await answer(store, approve, question, False)).output is False


class Plan(BaseModel):
    kind: Literal["refund", "credit"]
    amount: int

    @field_validator("amount")
    @classmethod
    def in_tens(cls, amount):
        assert amount % 10 == 0, "must be in tens"
        return amount


async def test_a_process_without_the_type_checks_the_schema_and_the_run_checks_the_rest(db, monkeypatch):
    @flow
    async def job() -> Plan:
        return await ask("Plan?", Plan)

    [question] = (await run(db, job)).questions
    monkeypatch.setattr("sennit.core.answers._asked_here", OrderedDict())
    with pytest.raises(InvalidValue, match="kind"):
        await answer(db, job, question, {"kind": "gift", "amount": 10})
    [again] = (await answer(db, job, question, {"kind": "credit", "amount": 11})).questions
    assert again.id == question.id
    assert "must be in tens" in again.problem
    assert (await answer(db, job, again, Plan(kind="credit", amount=10))).output.amount == 10


def even(number):
    assert number % 2 == 0, "must be even"
    return number


@pytest.mark.parametrize("order", [("any", "even"), ("even", "any")])
async def test_two_types_with_one_schema_each_check_their_own_question(order):
    @flow
    async def pick(kind: str) -> int:
        return await ask("Which?", Annotated[int, AfterValidator(even)] if kind == "even" else int)

    async with Runtime(":memory:", [pick]) as rt:
        runs = {kind: await rt.run(pick, kind) for kind in order}
        with pytest.raises(InvalidValue, match="must be even"):
            await rt.answer(runs["even"].questions[0].id, 3)
        await rt.answer(runs["any"].questions[0].id, 3)
        assert (await rt.wait(runs["any"].id)).output == 3


class Line(BaseModel):
    unit_price: int = Field(alias="unitPrice")


@pytest.mark.parametrize("line", [Line(unitPrice=5), {"unitPrice": 5}, {"unit_price": 5}])
async def test_a_process_without_the_type_takes_an_aliased_field_by_either_name(db, monkeypatch, line):
    @flow
    async def job() -> int:
        return (await ask("Lines?", list[Line]))[0].unit_price

    [question] = (await run(db, job)).questions
    monkeypatch.setattr("sennit.core.answers._asked_here", OrderedDict())
    with pytest.raises(InvalidValue, match="unitPrice"):
        await answer(db, job, question, [{}])
    assert (await answer(db, job, question, [line])).output == 5


async def test_an_aliased_field_is_labelled_by_its_name(store):
    @flow
    async def job() -> bool:
        return await ask("Right?", bool, about=Line(unitPrice=5))

    [question] = (await run(store, job)).questions
    assert question.labels == {"unit_price": {"title": "Unit Price", "required": True}}


class Claim(BaseModel):
    amount: int
    note: Annotated[str, sennit.Private("legal")]


async def test_an_answer_cannot_send_back_what_stood_for_a_private_part(store):
    @flow
    async def job() -> Claim:
        return await ask("Any changes?", Claim, about=Claim(amount=10, note="a repeat"))

    async with Runtime(store, [job]) as rt:
        [question] = (waiting := await rt.run(job)).questions
        with pytest.raises(InvalidValue, match="note in the answer"):
            await rt.answer(question.id, {"amount": 9, "note": "[private]"})
        assert (await rt.get(waiting.id)).questions == [question]


async def test_a_deadline_passes_while_nobody_is_running(store):
    clock = FakeClock()
    async with Runtime(store, [approve], clock=clock) as rt:
        waiting = await rt.run(approve)
    clock.advance(86_400)
    async with Runtime(store, [approve], clock=clock) as rt:
        with pytest.raises(AlreadyAnswered, match="expired"):
            await rt.answer(waiting.questions[0].id, True)
        assert (await rt.wait(waiting.id)).output is False


async def test_an_answer_in_time_stands_although_the_worker_comes_late(store):
    clock = FakeClock()
    async with Runtime(store, [approve], clock=clock) as rt:
        waiting = await rt.run(approve)
    async with Runtime(store, worker=False, clock=clock) as rt:
        await rt.answer(waiting.questions[0].id, True)
    clock.advance(timedelta(days=2))
    async with Runtime(store, [approve], clock=clock) as rt:
        assert (await rt.wait(waiting.id)).output is True


async def test_a_deadline_with_no_default_raises():
    @flow
    async def job():
        return await ask("Go?", bool, timeout=5)

    clock = FakeClock()
    async with Runtime(":memory:", clock=clock) as rt:
        waiting = await rt.run(job)
        clock.advance(5)
        assert (await rt.wait(waiting.id)).error.type == "Expired"


async def test_answering_one_of_two_questions_leaves_the_other_as_it_was(store):
    paid = []
    pay = effect(name="pay")(lambda who: paid.append(who))

    async def branch(who):
        await pay(who)
        return await ask(f"{who}?", str)

    @step
    async def job() -> list[str]:
        return await asyncio.gather(branch("a"), branch("b"))

    first, second = sorted((await run(store, job)).questions, key=lambda question: question.prompt)
    assert (await answer(store, job, second, "B")).questions == [first]
    assert ((await answer(store, job, first, "A")).output, sorted(paid)) == (["A", "B"], ["a", "b"])


async def test_an_answer_is_taken_while_another_branch_works(store):
    release = asyncio.Event()

    @step
    async def slow() -> str:
        await release.wait()
        return "slow"

    async def asking():
        said = await ask("Go?", str)
        release.set()
        return said

    @flow
    async def job():
        return await asyncio.gather(slow(), asking())

    async with Runtime(store, [job]) as rt:
        started = await rt.start(job)
        async for event in rt.stream(started.id):
            if event.kind == "asked":
                await rt.answer(event.details["question"], "go")
        assert (await rt.get(started.id)).output == ["slow", "go"]


async def test_an_answer_stays_bound_to_what_was_shown(store):
    def version(amount):
        @flow
        async def job():
            return await ask("Refund?", bool, about={"amount": amount})

        return job

    failed = await answer(store, version(9000), (await run(store, version(90))).questions[0], True)
    assert failed.error.type == "Diverged"


async def test_sleep_survives_a_restart(store):
    @flow
    async def job():
        before = await sennit.now()
        await sennit.sleep(timedelta(hours=1))
        return (await sennit.now() - before).total_seconds()

    clock = FakeClock()
    async with Runtime(store, [job], clock=clock) as rt:
        waiting = await rt.run(job)
        clock.advance(3599)
        assert (await rt.wait(waiting.id)).status == "waiting"
    clock.advance(1)
    async with Runtime(store, [job], clock=clock) as rt:
        assert (await rt.wait(waiting.id)).output == 3600


@pytest.mark.parametrize(("answered", "output"), [(True, "yes"), (False, "too late")])
async def test_a_recorded_timeout_counts_while_the_run_waits_and_replays_alike(store, answered, output):
    @flow
    async def job():
        try:
            async with sennit.timeout(60):
                said = await ask("Go?", str)
        except TimeoutError:
            said = "too late"
        await ask("Close?", bool)
        return said

    clock = FakeClock()
    async with Runtime(store, [job], clock=clock) as rt:
        waiting = await rt.run(job)
        if answered:
            await rt.answer(waiting.questions[0].id, "yes")
            await rt.wait(waiting.id)
        clock.advance(61)
        [closing] = (await rt.wait(waiting.id)).questions
        await rt.answer(closing.id, True)
        assert (closing.prompt, (await rt.wait(waiting.id)).output) == ("Close?", output)


@flow
async def desk(text: str) -> str:
    if text == "refund":
        try:
            return "refunded" if await ask("Refund?", bool) else "declined"
        except Withdrawn:
            return "withdrawn"
    questions = await sennit.pending()
    if text == "never mind":
        await sennit.withdraw(questions[0])
    turns = [f"{turn.input}:{turn.output or turn.status}" for turn in await sennit.history()]
    return f"{len(questions)} open after {' '.join(turns)}"


async def test_a_follow_up_is_served_while_a_question_stays_open(store):
    waiting = await run(store, desk, "refund", thread="c")
    assert (await run(store, desk, "news?", thread="c")).output == "1 open after refund:waiting"
    assert (await run(store, desk, "hi", thread="other")).output == "0 open after "
    assert (await answer(store, desk, waiting.questions[0], True)).output == "refunded"
    assert (await run(store, desk, "ok", thread="c")).output.startswith(
        "0 open after refund:refunded news?:1"
    )


async def test_a_follow_up_can_withdraw_a_question(store):
    async with Runtime(store, [desk]) as rt:
        waiting = await rt.run(desk, "refund", thread="c")
        await rt.run(desk, "never mind", thread="c")
        assert (await rt.wait(waiting.id)).output == "withdrawn"
        with pytest.raises(AlreadyAnswered, match="withdrawn"):
            await rt.answer(waiting.questions[0].id, True)


async def test_history_is_the_same_after_a_resume(store):
    seen = []

    @flow
    async def job(text: str) -> str:
        seen.append([(turn.input, turn.status) for turn in await sennit.history()])
        return await ask(text)

    first, second = await run(store, job, "a", thread="c"), await run(store, job, "b", thread="c")
    await answer(store, job, first.questions[0], "x")
    await answer(store, job, second.questions[0], "y")
    assert seen == [[], [("a", "waiting")]] * 2


async def test_accepting_a_reworded_question_withdraws_the_old_one(store):
    def version(prompt):
        @flow
        async def job():
            return await ask(prompt, bool)

        return job

    failed = await resume(store, version("New?"), await run(store, version("Old?")))
    assert failed.error.type == "Diverged"
    [question] = (await resume(store, version("New?"), failed, accept_changes=True)).questions
    assert question.prompt == "New?"
