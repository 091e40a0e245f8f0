import asyncio
import inspect
import socket
import time
from typing import Annotated

import pytest
from pydantic import BaseModel

import sennit
from sennit import Agent, BlockingRuntime, Caller, Private, Runtime, ask, flow, step
from sennit.errors import AlreadyAnswered, Conflict, Forbidden, NoOutput, NotFound, UsageError
from sennit.models import Rules
from tests.kit import events, run, until


@flow
async def echo(text: str) -> str:
    return text


@flow
async def asking(to: str | None = None) -> bool:
    return await ask("Go?", bool, to=to)


def gated():
    gate, log = asyncio.Event(), []

    @step
    async def job(name: str) -> str:
        log.append(f"+{name}")
        await gate.wait()
        log.append(f"-{name}")
        return name

    return job, gate, log


async def test_the_same_id_twice_is_one_run(store):
    async with Runtime(store, [echo, asking]) as rt:
        first, second = await rt.run(echo, "a", id="x"), await rt.run(echo, "b", id="x")
        assert (first.output, second.output, len(await rt.runs())) == ("a", "a", 1)
        with pytest.raises(Conflict, match="something else"):
            await rt.start(asking, id="x")


async def test_only_named_runnables_start_on_a_durable_store(db):
    async with Runtime(db, [asking]) as rt:
        with pytest.raises(UsageError, match="no worker could recover"):
            await rt.start(echo, "a")
        with pytest.raises(UsageError, match="Did you mean 'asking'"):
            await rt.start("askign")


async def test_a_thread_queues_rejects_or_cancels(store):
    job, gate, log = gated()
    async with Runtime(store, [job]) as rt:
        first = await rt.start(job, "a", thread="t")
        await until(lambda: log)
        with pytest.raises(Conflict, match=first.id):
            await rt.start(job, "x", thread="t", if_busy="reject")
        await rt.start(job, "b", thread="t", if_busy="cancel")
        assert (await rt.wait(first.id)).status == "cancelled"
        last = await rt.start(job, "c", thread="t")
        gate.set()
        await rt.wait(last.id)
    assert log == ["+a", "+b", "-b", "+c", "-c"]


async def test_cancelling_a_waiting_run_closes_its_questions(store):
    waiting = await run(store, asking)
    async with Runtime(store, worker=False) as rt:
        assert (await rt.cancel(waiting.id)).status == "cancelled"
        assert await rt.questions() == []
        with pytest.raises(AlreadyAnswered):
            await rt.answer(waiting.questions[0].id, True)
        with pytest.raises(Conflict):
            await rt.resume(waiting.id)
    with pytest.raises(NoOutput, match="is waiting"):
        _ = waiting.output


async def test_another_runtime_submits_cancels_and_follows(db):
    job, _, log = gated()
    async with Runtime(db, [job]), Runtime(db, [job], worker=False) as client:
        started = await client.start(job, "a")
        await until(lambda: log)
        await client.cancel(started.id)
        assert [event.kind async for event in client.stream(started.id)] == ["started", "cancelled"]


async def test_closing_releases_what_it_cannot_finish(store):
    job, gate, log = gated()
    async with Runtime(store, [job], drain=0) as rt:
        started = await rt.start(job, "a")
        await until(lambda: log)
    gate.set()
    async with Runtime(store, [job], lease=600) as rt:
        assert (await rt.wait(started.id)).output == "a"


async def test_closing_finishes_what_was_accepted(store):
    async with Runtime(store, [echo]) as rt:
        started = await rt.start(echo, "a")
    assert (await events(store, started))[-1].kind == "done"


async def test_a_blocked_loop_keeps_its_lease(db):
    calls = []

    @step
    async def hog() -> None:
        calls.append(1)
        time.sleep(1.2)

    with Runtime(db, [hog], lease=0.5).blocking() as first:
        started = first.start(hog)
        await until(lambda: calls)
        async with Runtime(db, [hog], lease=0.5) as second:
            assert (await second.wait(started.id)).status == "done"
    assert calls == [1]


async def test_the_blocking_facade_works_inside_a_running_loop():
    with Runtime(":memory:").blocking() as rt:
        waiting = rt.run(asking)
        rt.answer(waiting.questions[0].id, True)
        assert [event.kind for event in rt.stream(waiting.id, after=3)] == ["resumed", "answer", "done"]
        assert rt.wait(waiting.id).output is True


async def test_messages_reach_a_run_once(store):
    @flow
    async def job():
        await ask("Go?", bool)
        return [await sennit.receive(), await sennit.receive()]

    async with Runtime(store, [job]) as rt:
        waiting = await rt.run(job)
        await rt.send(waiting.id, "one")
        await rt.send(waiting.id, {"two": 2})
        await rt.answer(waiting.questions[0].id, True)
        assert (await rt.wait(waiting.id)).output == [["one", {"two": 2}], []]


async def test_lists_are_paged(store):
    async with Runtime(store, [asking]) as rt:
        ids = [(await rt.run(asking, thread=f"t{n % 2}")).id for n in range(5)]
        assert [run.id for run in await rt.runs(after=ids[3], limit=2)] == [ids[2], ids[1]]
        first, second = await rt.questions(thread="t0", limit=2)
        [third] = await rt.questions(thread="t0", after=second.id)
        assert [q.run_id for q in (first, second, third)] == ids[::2]
        with pytest.raises(UsageError, match="Did you mean 'waiting'"):
            await rt.runs(status="wating")


async def test_a_waiting_run_leaves_memory(db):
    async with Runtime(db, [asking]) as rt:
        await rt.run(asking)
        before = len(asyncio.all_tasks())
        await asyncio.gather(*(rt.run(asking) for _ in range(50)))
        await until(lambda: len(asyncio.all_tasks()) <= before)


async def test_callers_are_kept_to_their_tenant_and_role(store):
    owner, neighbour = Caller("a", "shop"), Caller("b", "shop")
    finance, outsider = Caller("f", "shop", ["finance"]), Caller("a", "other", ["finance", "operator"])
    async with Runtime(store, [asking]) as rt:
        waiting = await rt.run(asking, "finance", thread="t", caller=owner)
        question = waiting.questions[0].id
        for stranger in (neighbour, outsider):
            assert (await rt.runs(caller=stranger), await rt.questions(caller=stranger)) == ([], [])
            for method in (rt.get, rt.wait, rt.cancel, rt.resume):
                with pytest.raises(NotFound):
                    await method(waiting.id, caller=stranger)
        for caller, refusal in ((owner, Forbidden), (neighbour, Forbidden), (outsider, NotFound)):
            with pytest.raises(refusal):
                await rt.answer(question, True, by=caller)
        with pytest.raises(Forbidden, match="belongs to another caller"):
            await rt.start(asking, thread="t", caller=neighbour)
        await rt.answer(question, True, by=finance)
        [own] = (await rt.run(asking, caller=owner)).questions
        with pytest.raises(Forbidden):
            await rt.answer(own.id, True, by=finance)
        await rt.answer(own.id, True, by=owner)


class Order(BaseModel):
    id: str
    margin: Annotated[float, Private("finance")]


async def test_a_reader_without_the_classes_still_redacts(db):
    pay = sennit.effect(name="pay", approve=True)(lambda order: None)

    @flow
    async def job(order: Order) -> Order:
        await pay(order)
        return order

    user = Caller("u")
    waiting = await run(db, job, Order(id="7", margin=0.4321), caller=user)
    async with Runtime(db, [job]) as rt:
        await rt.answer(waiting.questions[0].id, True)
        await rt.wait(waiting.id)
    async with Runtime(db, worker=False) as rt:
        assert (await rt.get(waiting.id, caller=user)).output == {"id": "7", "margin": "[private]"}
        assert (await rt.get(waiting.id, caller=Caller("u", roles="finance"))).output["margin"] == 0.4321
    assert "0.4321" not in str([waiting.questions, await events(db, waiting, caller=user)])


async def test_a_run_opens_no_connection(db, monkeypatch):
    attempts = []
    for name in ("connect", "connect_ex", "sendto"):
        monkeypatch.setattr(socket.socket, name, lambda _, *address: attempts.append(address))
    assert (await run(db, Agent("a", model=Rules(lambda _: "ok")), "go")).output == "ok"
    assert attempts == []


def test_leaving_blocking_ends_the_tasks_on_its_loop():
    async def leave_a_task(_):
        return asyncio.create_task(asyncio.Event().wait())

    with Runtime(":memory:").blocking() as rt:
        task = rt.call(leave_a_task)
    assert task.cancelled()


async def test_a_priority_is_not_a_bool():
    async with Runtime(":memory:") as rt:
        with pytest.raises(UsageError, match="`priority` is True"):
            await rt.start(echo, "a", priority=True)


def test_a_blocking_runtime_has_every_async_method():
    methods = {name: each for name, each in vars(Runtime).items() if not name.startswith("_")}
    is_async = (inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    assert {name for name in methods if any(test(methods[name]) for test in is_async)} == {
        name for name in vars(BlockingRuntime) if not name.startswith("_")
    } - {"call"}


async def test_waiting_for_a_run_finds_the_one_of_its_own_tenant():
    @flow
    async def echo(text: str) -> str:
        return text

    async with Runtime(":memory:") as rt:
        runs = [await rt.start(echo, tenant, id="same", tenant=tenant) for tenant in ("a", "b")]
        assert [(await rt.wait(each)).output for each in runs] == ["a", "b"]
