"""`sennit.answer` and `sennit.withdraw`: a follow-up closes a question of its thread."""

from dataclasses import replace
from typing import Any

import pytest

import sennit
from sennit import Caller, Runtime, effect, flow
from sennit.models import File
from sennit.testing import crash_matrix

ANN, BOB = Caller("ann"), Caller("bob")


@flow
async def chat(message: Any) -> Any:
    if isinstance(message, dict):
        return await sennit.ask("Sure?", bool, **message)
    return [await sennit.answer(question, message) for question in await sennit.pending()]


async def test_the_run_that_asked_goes_on_with_the_answer_of_the_follow_ups_caller(store):
    async with Runtime(store, [chat]) as rt:
        asking = await rt.run(chat, {}, thread="t", caller=ANN)
        follow_up = await rt.run(chat, True, thread="t", caller=ANN)
        assert follow_up.output == [True] and (await rt.wait(asking.id)).output is True
        [answer] = [event async for event in rt.events(asking.id) if event.kind == "answer"]
        assert (answer.details["by"], answer.details["follow_up"]) == ("ann", follow_up.id)


@pytest.mark.parametrize(
    ("options", "value", "asker", "error"),
    [
        ({}, "maybe", ANN, "InvalidValue"),
        ({"to": "staff"}, True, ANN, "Forbidden"),
        ({}, True, Caller("bob", roles=["operator"]), "Forbidden"),
        ({}, True, None, "Forbidden"),
    ],
)
async def test_a_refused_answer_leaves_the_question_open(store, options, value, asker, error):
    ann = Caller("ann", roles=["staff"])
    async with Runtime(store, [chat]) as rt:
        await rt.run(chat, True, thread="t", caller=ann)
        asking = await rt.run(chat, options, thread="t", caller=asker)
        assert (await rt.run(chat, value, thread="t", caller=ann)).error.type == error
        assert await rt.questions("t") == asking.questions


async def test_not_even_a_run_with_no_caller_settles_a_doubt():
    @effect(attempts=2, backoff=0)
    async def pay() -> None:
        raise ConnectionError

    @flow
    async def paying(settles: bool) -> Any:
        if not settles:
            return await pay()
        [doubt] = await sennit.pending()
        return await sennit.answer(replace(doubt, kind="ask", to=None), sennit.DidNotHappen())

    async with Runtime(":memory:") as rt:
        assert (await rt.run(paying, False, thread="t")).questions[0].kind == "in_doubt"
        assert "whether an effect has happened" in (await rt.run(paying, True, thread="t")).error.message


@pytest.mark.parametrize("place", [{"thread": "other"}, {}, {"thread": "t", "tenant": "other"}])
async def test_a_question_of_another_thread_is_not_found(place):
    @flow
    async def meddle() -> bool:
        return await sennit.answer(asking.questions[0], True)

    async with Runtime(":memory:") as rt:
        asking = await rt.run(chat, {}, thread="t")
        assert (await rt.run(meddle, **place)).error.type == "NotFound"


@pytest.mark.parametrize("place", [{"thread": "other"}, {}, {"thread": "t", "tenant": "other"}])
async def test_a_question_of_another_thread_cannot_be_withdrawn(place):
    @flow
    async def meddle(question: sennit.Question) -> bool:
        return await sennit.withdraw(question)

    async with Runtime(":memory:") as rt:
        asking = await rt.run(chat, {}, thread="t")
        run = await rt.run(meddle, asking.questions[0], **place)
        assert await rt.questions("t") == asking.questions
        assert run.error.type == "NotFound"


async def test_a_live_fork_withdraws_a_question_of_its_sources_thread():
    @flow
    async def never_mind() -> list[bool]:
        return [await sennit.withdraw(question) for question in await sennit.pending()]

    async with Runtime(":memory:") as rt:
        source = await rt.run(never_mind, thread="t")
        await rt.run(chat, {}, thread="t")
        assert (await rt.fork(source.id, 1, effects="live")).output == [True]


async def test_only_the_first_of_two_answers_is_taken(store):
    @flow
    async def twice() -> list[bool]:
        [question] = await sennit.pending()
        return [await sennit.answer(question, True), await sennit.answer(question, True)]

    async with Runtime(store, [chat, twice]) as rt:
        await rt.run(chat, {}, thread="t")
        assert (await rt.run(twice, thread="t")).output == [True, False]


@pytest.mark.parametrize("effects", ["reuse", "live"])
async def test_a_fork_answers_nothing(effects):
    async with Runtime(":memory:") as rt:
        source = await rt.run(chat, True, thread="t")
        asking = await rt.run(chat, {}, thread="t")
        assert (await rt.fork(source.id, 1, effects=effects)).output == [False]
        assert await rt.questions("t") == asking.questions


async def test_a_file_in_an_answer_can_be_read_by_the_run_that_asked(store):
    @flow
    async def upload(file: File | None) -> int:
        if file is None:
            return len((await sennit.ask("The receipt?", File)).data)
        return int(await sennit.answer((await sennit.pending())[0], file))

    async with Runtime(store, [upload]) as rt:
        asking = await rt.run(upload, None, thread="t")
        await rt.run(upload, File("image/png", b"12345"), thread="t")
        assert (await rt.wait(asking.id)).output == 5


async def test_a_follow_up_that_crashes_still_knows_that_its_answer_was_taken():
    async def ask(rt):
        await rt.run(chat, {}, thread="t")

    assert (await crash_matrix(chat, True, thread="t", setup=ask)).run.output == [True]


async def test_a_negative_number_of_earlier_turns_is_refused(store):
    @flow
    async def look_back(last: int) -> int:
        return len(await sennit.history(last))

    async with Runtime(store, [look_back]) as rt:
        assert (await rt.run(look_back, 0, thread="t")).output == 0
        run = await rt.run(look_back, -1, thread="t")
        assert run.error.message == "`last` of `history` is -1. Give a whole number from 0 up."
