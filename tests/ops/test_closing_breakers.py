"""A breaker that closes lets its runs go on. The clock stands still, so only a notice can wake them."""

import asyncio

import pytest

from sennit import Breaker, Caller, Runtime, ask, flow, ops, step
from sennit.stores import store_at
from sennit.testing import FakeClock
from tests.ops.test_failing_well import Service, behind


def shop():
    return Breaker("shop", failures=1, cooldown=3600)


@pytest.mark.parametrize("kind", ["step", "effect", "model"])
async def test_closing_from_another_runtime_wakes_the_runs_of_every_tenant(store, kind):
    call, clock = behind(shop(), service := Service(), kind), FakeClock()
    async with Runtime(store, [call], clock=clock) as rt:
        await rt.run(call, "x")
        held = [await rt.run(call, "x", caller=Caller("li", tenant=tenant)) for tenant in "ab"]
        assert [run.status for run in held] == ["waiting"] * 2
    service.is_up = True
    async with Runtime(store, worker=False) as rt:
        await ops.close_breaker(rt, "shop")
    async with Runtime(store, [call], clock=clock) as rt:
        assert [(await rt.wait(run.id)).output for run in held] == ["real"] * 2


@pytest.mark.parametrize("part", ["waits", "release"])
async def test_a_breaker_that_closes_while_a_run_is_being_parked_does_not_hold_it(store, part):
    class ClosesFirst:
        """It closes the breaker just before it stores a batch that has this part."""

        def __getattr__(self, name):
            return getattr(inner, name)

        def commit(self, lease, batch):
            return asyncio.ensure_future(self.close_and_commit(lease, batch))

        async def close_and_commit(self, lease, batch):
            if lease.run_id == "held" and getattr(batch, part) and not service.is_up:
                service.is_up = True
                await ops.close_breaker(rt, "shop")
            await inner.commit(lease, batch)

    inner, call = store_at(store), behind(shop(), service := Service(), "step")
    async with Runtime(ClosesFirst(), [call], clock=FakeClock()) as rt:
        await rt.run(call, "x")
        assert (await rt.run(call, "x", id="held")).output == "real"


async def test_a_probe_that_succeeds_wakes_the_runs_that_came_while_it_was_under_way(store):
    probing, answered, clock = asyncio.Event(), asyncio.Event(), FakeClock()

    @step(breaker=shop())
    async def call(role: str) -> str:
        if role == "fails":
            raise OSError("down")
        probing.set()
        await answered.wait()
        return role

    async with Runtime(store, [call], clock=clock) as rt:
        await rt.run(call, "fails")
        clock.advance(3600)
        probe = await rt.start(call, "probe")
        await probing.wait()
        held = await rt.run(call, "held")
        assert held.status == "waiting"
        answered.set()
        await rt.wait(probe.id)
        assert (await rt.wait(held.id)).output == "held"


async def test_a_run_that_has_passed_with_all_its_branches_is_not_woken_again(store):
    call = behind(shop(), service := Service(), "step")

    @flow
    async def job() -> str:
        await asyncio.gather(call("a"), call("b"))
        return await ask("Go on?")

    async with Runtime(store, [call, job], clock=FakeClock()) as rt:
        await rt.run(call, "x")
        run = await rt.run(job)
        service.is_up = True
        await ops.close_breaker(rt, "shop")
        assert (await rt.wait(run.id)).questions
        await ops.close_breaker(rt, "shop")
        assert await rt.store.inbox(run.id) == []
        assert (await rt.get(run.id)).status == "waiting"
