import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import sennit
from sennit import Limits, Runtime, flow, step
from sennit.errors import UsageError
from sennit.testing import FakeClock
from tests.kit import until

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@flow
async def when() -> list:
    return [(await sennit.now()).hour, *await sennit.receive()]


@pytest.mark.parametrize("at", [NOON, NOON.timestamp(), timedelta(hours=12)])
async def test_a_run_waits_for_its_time_even_if_a_message_comes(store, at):
    async with Runtime(store, [when], clock=(clock := FakeClock())) as rt:
        run = await rt.start(when, at=at, limits=Limits(deadline=60))
        assert (run.status, run.wakes_at) == ("waiting", NOON)
        await rt.send(run.id, "early")
        assert (await rt.wait(run.id)).wakes_at == NOON
        clock.advance(timedelta(hours=12))
        assert (await rt.wait(run.id)).output == [12, "early"]


async def test_a_time_that_has_passed_means_now(store):
    async with Runtime(store, [when], clock=FakeClock()) as rt:
        assert (await rt.run(when, at=NOON - timedelta(days=1))).output == [0]


async def test_a_run_for_later_can_be_cancelled(store):
    async with Runtime(store, [when], clock=FakeClock()) as rt:
        assert (await rt.cancel((await rt.start(when, at=NOON)).id)).status == "cancelled"


@pytest.mark.parametrize("at", ["tomorrow", 3600, float("nan"), datetime(9999, 1, 1, tzinfo=UTC)])
async def test_a_bad_time_starts_nothing(at):
    async with Runtime(":memory:", [when]) as rt:
        with pytest.raises(UsageError, match="`at` is"):
            await rt.start(when, at=at)
        assert await rt.runs() == []


async def test_each_tenant_has_its_own_cap_across_workers(store):
    running, gate = [], asyncio.Event()

    @step
    async def work() -> None:
        running.append(sennit.current().tenant)
        await gate.wait()

    options = {"max_running_per_tenant": 2}
    async with Runtime(store, [work], **options) as rt, Runtime(store, [work], **options) as other:
        runs = [await one.start(work, tenant="big") for one in (rt, other) * 3]
        runs.append(await other.start(work, tenant="small"))
        await until(lambda: "small" in running and len(running) >= 3)
        assert sorted(running) == ["big", "big", "small"]
        gate.set()
        assert {(await rt.wait(run)).status for run in runs} == {"done"}
