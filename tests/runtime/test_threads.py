"""Listing, naming and deleting threads."""

import pytest

import sennit
from sennit import Caller, Runtime, audit, flow
from sennit.errors import Conflict, Forbidden, NotFound, UsageError
from sennit.testing import FakeClock

ANN, BOB, OPERATOR = Caller("ann"), Caller("bob"), Caller("olga", roles=["operator"])


@flow
async def talk(message: str) -> str:
    if message.startswith("ask"):
        return await sennit.ask("Which?", to=message.removeprefix("ask").strip() or None)
    return message.upper()


@pytest.fixture
async def rt(store):
    async with Runtime(store, [talk]) as rt:
        yield rt


def ids(found):
    return [each.id for each in found]


async def test_a_user_lists_their_own_threads_by_latest_activity(rt):
    for thread, caller, message in (("a", ANN, "hi"), ("b", ANN, "hi"), ("c", BOB, "hi"), ("a", ANN, "ask")):
        await rt.run(talk, message, thread, caller=caller)
    await rt.run(talk, "hi", "d", caller=Caller("ann", "other"))
    assert [(each.id, each.status) for each in await rt.threads(caller=ANN)] == [
        ("a", "waiting"),
        ("b", "done"),
    ]
    assert ids(await rt.threads(caller=OPERATOR)) == ["a", "c", "b"]
    assert ids(await rt.threads(caller=OPERATOR, after="c")) == ["b"]


async def test_a_thread_waits_for_as_long_as_any_of_its_runs_does(rt):
    asking = await rt.run(talk, "ask", "a", caller=ANN)
    await rt.run(talk, "hi", "a", caller=ANN)
    assert [each.status for each in await rt.threads(caller=ANN)] == ["waiting"]
    await rt.cancel(asking.id)
    assert [each.status for each in await rt.threads(caller=ANN)] == ["done"]


async def test_paging_is_stable_with_equal_times_and_new_activity(store):
    async with Runtime(store, [talk], worker=False, clock=(clock := FakeClock())) as rt:
        for thread in "abcde":
            await rt.start(talk, "hi", thread, caller=ANN)
        first = await rt.threads(caller=ANN, limit=2)
        clock.advance(1)
        await rt.start(talk, "hi", first[-1].id, caller=ANN)
        assert sorted(ids(first + await rt.threads(caller=ANN, after=first[-1]))) == list("abcde")


@pytest.mark.parametrize("thread", ["bobs", "nobodys", "", "a\0"])
async def test_anothers_thread_gets_the_same_error_as_none(rt, thread):
    await rt.run(talk, "hi", "bobs", caller=BOB)
    for method, more in ((rt.transcript, ()), (rt.set_title, ("mine",)), (rt.delete_thread, ())):
        with pytest.raises(NotFound, match="There is no thread"):
            await method(thread, *more, caller=ANN)
    assert [(each.title, each.deleted) for each in await rt.threads()] == [(None, False)]


async def test_trusted_code_names_the_tenant_if_several_have_the_id(rt):
    for tenant in ("x", "y"):
        await rt.run(talk, tenant, "t", tenant=tenant)
    with pytest.raises(UsageError, match="Several tenants"):
        await rt.transcript("t")
    assert (await rt.transcript("t", tenant="y"))[0].text == "y"


async def test_a_title_is_one_line_and_is_erased_with_its_thread(rt):
    await rt.run(talk, "hi", "t", caller=ANN)
    await rt.set_title("t", "退款", caller=ANN)
    with pytest.raises(UsageError, match="title"):
        await rt.set_title("t", "two\nlines", caller=ANN)
    assert (await rt.threads(caller=ANN))[0].title == "退款"
    await audit.erase_user(rt, "ann")
    await rt.run(talk, "hi", "t", caller=BOB)
    assert [each.title for each in await rt.threads()] == [None]


async def test_a_deleted_thread_is_gone_for_its_user_with_its_runs(rt):
    run = await rt.run(talk, "hi", "t", id="first", caller=ANN)
    await rt.delete_thread("t", caller=ANN)
    assert await rt.threads(caller=ANN) == await rt.runs(caller=ANN) == []
    for read in (rt.transcript("t", caller=ANN), rt.get(run.id, caller=ANN)):
        with pytest.raises(NotFound):
            await read
    with pytest.raises(Conflict):
        await rt.run(talk, "hi", "t", id="first", caller=ANN)
    with pytest.raises(Forbidden, match="deleted"):
        await rt.run(talk, "again", "t", caller=ANN)


async def test_an_operator_still_sees_a_deleted_thread(rt):
    run = await rt.run(talk, "hi", "t", caller=ANN)
    await rt.delete_thread("t", caller=ANN)
    assert [each.deleted for each in await rt.threads(caller=OPERATOR)] == [True]
    assert len(await rt.transcript("t", caller=OPERATOR)) == 2
    assert ids(await rt.runs(caller=OPERATOR)) == [run.id]


async def test_deleting_cancels_only_the_runs_that_wait_for_the_user(rt):
    runs = [await rt.run(talk, message, "t", caller=ANN) for message in ("ask", "ask staff")]
    await rt.delete_thread("t", caller=ANN)
    await rt.answer(runs[1].questions[0].id, "this", by=Caller("sam", roles=["staff"]))
    assert [(await rt.wait(run.id)).status for run in runs] == ["cancelled", "done"]


async def test_a_question_that_is_asked_after_a_delete_does_not_reach_the_user(store):
    async with Runtime(store, [talk], worker=False) as rt:
        run = await rt.start(talk, "ask", "t", caller=ANN)
        await rt.delete_thread("t", caller=ANN)
    async with Runtime(store, [talk]) as rt:
        [question] = (await rt.wait(run.id)).questions
        assert await rt.questions(caller=ANN) == []
        with pytest.raises(NotFound):
            await rt.answer(question.id, "this", by=ANN)


async def test_the_children_of_a_deleted_thread_are_hidden_and_stop_waiting_for_the_user(store):
    @flow
    async def delegate() -> str:
        return (await sennit.spawn(talk, "ask", detached=True)).id

    async with Runtime(store, [delegate, talk]) as rt:
        child = await rt.wait((await rt.run(delegate, thread="t", caller=ANN)).output, caller=ANN)
        await rt.delete_thread("t", caller=ANN)
        with pytest.raises(NotFound):
            await rt.get(child.id, caller=ANN)
        assert (await rt.wait(child.id)).status == "cancelled"
