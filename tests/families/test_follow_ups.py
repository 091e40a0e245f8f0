"""A thread's later runs, and their children, take over what an earlier run's children left in doubt."""

import asyncio

import pytest

from sennit import Happened, Runtime, audit, deps, effect, flow, spawn
from sennit.core.effects.family_doubts import space_of


@effect
async def pay(order: int, *, idempotency_key: str) -> str:
    deps(list).append(idempotency_key)
    if len(deps(list)) == 1:
        raise ConnectionError("the reply was lost")
    return "paid"


@flow
async def errand(wording: str) -> str:
    return await pay(7)


@flow
async def desk(message: str) -> str:
    if message == "direct":
        return await pay(7)
    children = [await spawn(errand, message) for _ in range(3 if message == "three" else 1)]
    return " ".join(await asyncio.gather(*(child.result() for child in children)))


@pytest.mark.parametrize(("first", "second"), [("child", "again"), ("child", "direct"), ("direct", "child")])
async def test_a_follow_up_has_the_same_key_wherever_the_call_is_made(store, first, second):
    async with Runtime(store, [desk, errand], keys := []) as rt:
        assert (await rt.run(desk, first, thread="t")).status == "failed"
        assert (await rt.run(desk, second, thread="t")).output == "paid"
        assert keys == [keys[0]] * 2
        # The doubt is settled, so each of these is a new effect.
        await rt.run(desk, "direct", thread="t")
        await rt.run(desk, "child", thread="t")
    assert len(set(keys)) == 3 and len(keys) == 4


async def test_the_earlier_run_gets_the_result_when_it_is_resumed(store):
    async with Runtime(store, [desk, errand], keys := []) as rt:
        first = await rt.run(desk, "child", thread="t")
        await rt.run(desk, "again", thread="t")
        await rt.resume(first.id)
        assert (await rt.wait(first)).output == "paid"
    assert len(keys) == 2


async def test_only_one_of_several_equal_children_takes_the_doubt_over(store):
    async with Runtime(store, [desk, errand], keys := []) as rt:
        await rt.run(desk, "child", thread="t")
        assert (await rt.run(desk, "three", thread="t")).output == "paid paid paid"
    assert len(set(keys)) == 3 and keys.count(keys[0]) == 2


async def test_another_thread_or_tenant_takes_nothing_over(store):
    async with Runtime(store, [desk, errand], keys := []) as rt:
        await rt.run(desk, "child", thread="t")
        await rt.run(desk, "child", thread="other")
        await rt.run(desk, "child", thread="t", tenant="acme")
    assert len(set(keys)) == 3


async def test_with_no_key_a_person_is_asked(store):
    @effect
    async def mail() -> str:
        deps(list).append("sent")
        raise ConnectionError("the reply was lost")

    @flow
    async def sender() -> str:
        return await (await spawn(mail)).result()

    async with Runtime(store, [sender, mail], sent := []) as rt:
        await rt.run(sender, thread="t")
        again = await rt.run(sender, thread="t")
        [question] = await rt.questions()
        await rt.answer(question.id, Happened("it arrived"))
        assert ((await rt.wait(again)).output, sent) == ("it arrived", ["sent"])


async def test_erasing_the_thread_erases_its_childrens_doubts(store):
    async with Runtime(store, [desk, errand], []) as rt:
        run = await rt.run(desk, "child", thread="t")
        [child] = await rt.runs(parent=run.id)
        [intent] = [record for record in await rt.store.records(child.id) if record.kind == "intent"]
        space = space_of(run.tenant, "t", intent.details()["digest"])
        assert await rt.store.scan(space)
        await audit.erase(rt, "t")
        assert not await rt.store.scan(space)
