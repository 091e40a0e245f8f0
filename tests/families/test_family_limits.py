import asyncio

import pytest

import sennit
from sennit import Agent, LimitReached, Limits, Runtime, flow, ops, spawn, step
from sennit.testing import FakeClock
from tests.core.test_limits import Metered, counting


def family(job, size):
    @flow
    async def parent() -> int:
        children = [await spawn(job, n) for n in range(size)]
        results = await asyncio.gather(*(child.result() for child in children), return_exceptions=True)
        return sum(not isinstance(result, Exception) for result in results)

    return parent


def asking(model):
    agent = Agent("reader", model=model)

    @flow
    async def read(n: int) -> str:
        return await agent(f"Read document number {n}, and say what it is about.")

    return read


async def at_rest(rt, run):
    for child in await rt.runs(parent=run.id):
        await rt.wait(child.id)
    return await rt.wait(run.id)


async def test_a_parents_usage_includes_its_descendants(store):
    read = asking(Metered())
    middle = family(read, 2)

    @flow
    async def top() -> int:
        return await (await spawn(middle)).result()

    async with Runtime(store, [top, middle, read]) as rt:
        usage = (await rt.run(top)).usage
        assert (usage.children, usage.model_calls, usage.tokens, usage.cost) == (3, 2, 220, 0.22)


@pytest.mark.parametrize("limits", [Limits(cost=0.5), Limits(tokens=500), Limits(model_calls=4)])
async def test_one_limit_covers_all_the_children_and_a_resume_finishes_them(store, limits):
    read = asking(model := Metered())
    parent = family(read, 12)
    async with Runtime(store, [parent, read]) as rt:
        run = await at_rest(rt, await rt.run(parent, limits=limits))
        assert (run.error.type, model.calls <= 5, run.usage.cost <= 0.5) == ("LimitReached", True, True)
        await rt.resume(run.id, Limits(cost=9, tokens=9000, model_calls=99))
        assert (await rt.wait(run.id)).output == 12
        assert len(await rt.runs(parent=run.id)) == 12


async def test_the_steps_of_a_parent_and_its_children_count_together(store):
    tick = counting(calls := [])

    @flow
    async def job(n: int) -> None:
        for _ in range(4):
            await tick(n)

    parent = family(job, 3)
    async with Runtime(store, [parent, job]) as rt:
        run = await at_rest(rt, await rt.run(parent, limits=Limits(steps=10)))
        assert (run.error.type, len(calls), run.usage.steps) == ("LimitReached", 7, 10)


async def test_the_children_share_the_retries(store):
    calls = []

    @step(attempts=5)
    async def job(n: int) -> None:
        calls.append(n)
        raise OSError

    parent = family(job, 4)
    async with Runtime(store, [parent, job], clock=FakeClock()) as rt:
        assert (await rt.run(parent, limits=Limits(retries=3))).output == 0
    assert len(calls) == 4 + 3


async def test_the_default_count_of_model_calls_is_for_each_run_alone(store):
    model = Metered()

    @flow
    async def job(n: int) -> None:
        for _ in range(70):
            await model("hello")

    parent = family(job, 3)
    async with Runtime(store, [parent, job]) as rt:
        assert (await rt.run(parent, limits=Limits(cost=99))).usage.model_calls == 210


async def test_a_childs_own_limit_fails_it_alone(store):
    read = asking(Metered())

    @flow
    async def parent() -> str:
        with pytest.raises(LimitReached):
            await (await spawn(read, 1, Limits(model_calls=0))).result()
        return await (await spawn(read, 2)).result()

    async with Runtime(store, [parent, read]) as rt:
        assert (await rt.run(parent, limits=Limits(cost=9))).output == "ok"


async def test_a_block_covers_the_children_that_are_spawned_in_it(store):
    read = asking(model := Metered())

    @flow
    async def parent() -> str:
        with pytest.raises(LimitReached), Limits(model_calls=2):
            for n in range(5):
                await (await spawn(read, n)).result()
        return await (await spawn(read, 9)).result()

    async with Runtime(store, [parent, read]) as rt:
        assert ((await rt.run(parent)).output, model.calls) == ("ok", 3)


async def test_a_parents_deadline_ends_a_child_that_waits(store):
    @flow
    async def job(n: int) -> None:
        await sennit.sleep(9999)

    parent = family(job, 1)
    async with Runtime(store, [parent, job], clock=(clock := FakeClock())) as rt:
        run = await rt.run(parent, limits=Limits(deadline=60))
        clock.advance(60)
        run = await at_rest(rt, run)
        assert [each.error.type for each in await rt.runs()] == ["LimitReached"] * 2
        await rt.resume(run.id, Limits(deadline=None))
        await rt.wait(run.id)
        clock.advance(9999)
        assert (await rt.wait(run.id)).output == 1


async def test_the_active_time_of_children_adds_up(store):
    clock, done = FakeClock(), []

    @step
    async def work(n: int) -> None:
        clock.advance(10)
        done.append(n)

    @flow
    async def job(n: int) -> None:
        await work(n)

    parent = family(job, 9)
    async with Runtime(store, [parent, job], clock=clock, max_running=1) as rt:
        assert (await rt.run(parent, limits=Limits(seconds=25))).error.type == "LimitReached"
    assert done == [0, 1, 2]


async def test_a_child_spends_from_the_cap_of_its_familys_thread(store):
    read = asking(model := Metered())
    parent = family(read, 9)
    async with Runtime(store, [parent, read]) as rt:
        await ops.set_cap(rt, "thread", tokens=340)
        await rt.run(parent, thread="c1")
    assert model.calls == 3
