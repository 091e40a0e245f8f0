"""Children, events, successors and later starts, on real PostgreSQL with and without Temporal."""

import asyncio
from collections import Counter
from contextlib import closing
from datetime import timedelta
from unittest.mock import AsyncMock, patch

import pytest

from sennit import Runtime, audit, ops, step
from tests.live.cluster import family_app
from tests.live.cluster.family_app import RUNNABLES, batch, checkout, shop, till
from tests.live.cluster.fleet import Fleet, ended, eventually


@pytest.fixture(params=["postgres", "temporal"])
def address(request):
    """Temporal's address, or None for PostgreSQL's own queue."""
    return request.getfixturevalue("temporal") if request.param == "temporal" else None


async def last_output(rt, run_id):
    while (run := await ended(rt, run_id)).successor:
        run_id = run.successor
    return run.output


async def test_children_outlive_the_worker_that_had_them(url, address, tmp_path):
    words = "worker", f"{family_app.__file__}:runtime"
    with closing(Fleet(tmp_path, url, address)) as fleet:
        fleet.hold("read")
        async with Runtime(url, RUNNABLES, worker=False, temporal=address) as rt:
            await asyncio.gather(fleet.start("a", *words), fleet.start("b", *words))
            run = await rt.start(batch, 12)
            await eventually(lambda: len(fleet.noted("read")) == 12)
            [(killed, held)] = Counter(worker for worker, _ in fleet.noted("read")).most_common(1)
            fleet.processes[killed].kill()
            fleet.processes[killed].wait()
            fleet.let_go("read")
            assert (await ended(rt, run.id)).output == list(range(0, 24, 2))
            assert [child.status for child in await rt.runs(parent=run.id)] == ["done"] * 12
        assert sorted(number for _, number, _ in fleet.noted("filed")) == list(range(12))
        assert len(fleet.noted("read")) == 12 + held


async def test_an_event_from_another_runtime_wakes_every_run_of_its_tenant_that_waits(url, address):
    async with (
        Runtime(url, RUNNABLES, temporal=address),
        Runtime(url, RUNNABLES, worker=False, temporal=address) as client,
    ):
        *ours, theirs = [await client.run(checkout, tenant=tenant) for tenant in ("a", "a", "b")]
        await client.publish("paid", 5, tenant="a")
        assert [(await ended(client, run.id)).output for run in ours] == [5, 5]
        assert (await client.get(theirs.id)).status == "waiting"


async def test_an_event_whose_publisher_died_before_signalling_still_wakes_its_run(url, address):
    async with Runtime(url, RUNNABLES, temporal=address) as rt:
        run = await rt.run(checkout)
    async with Runtime(url, worker=False) as publisher:
        with patch.object(publisher.store, "_deliver", AsyncMock()):
            await publisher.publish("paid", 5)
        assert await publisher.store.database.select("SELECT run FROM unsent_notices") == [[run.id]]
    async with Runtime(url, RUNNABLES, temporal=address) as rt:
        assert (await ended(rt, run.id)).output == 5
        assert not await rt.store.database.select("SELECT run FROM unsent_notices")


async def test_successors_keep_their_thread_and_get_each_event_once(url, address):
    async with Runtime(url, RUNNABLES, temporal=address) as rt:
        run = await rt.start(till, [], thread="t")
        for amount in (1, 2, 3):
            await rt.publish("paid", amount)
        assert await last_output(rt, run.id) == [1, 2, 3]
        assert len(await rt.runs(thread="t")) == 4


async def test_a_run_starts_at_its_time_although_its_client_is_gone(url, address):
    async with Runtime(url, RUNNABLES, worker=False, temporal=address) as client:
        run = await client.start(batch, 0, at=timedelta(seconds=1.5))
    async with Runtime(url, RUNNABLES, temporal=address) as rt:
        assert (await ended(rt, run.id)).updated_at >= run.wakes_at


async def test_two_workers_together_keep_each_tenant_to_its_cap(url, address):
    at_work, most, may_end = Counter(), Counter(), asyncio.Event()

    @step
    async def job(tenant: str) -> None:
        at_work[tenant] += 1
        most[tenant] = max(most[tenant], at_work[tenant])
        await may_end.wait()
        await asyncio.sleep(0.05)
        at_work[tenant] -= 1

    one, other = (Runtime(url, [job], temporal=address, max_running_per_tenant=2) for _ in range(2))
    async with one, other:
        runs = [await rt.start(job, tenant, tenant=tenant) for tenant in "ab" for rt in 3 * (one, other)]
        await eventually(lambda: min(at_work["a"], at_work["b"]) >= 2)
        may_end.set()
        for run in runs:
            await ended(one, run.id)
    assert most == {"a": 2, "b": 2}


async def leave_a_family_waiting(store):
    """Its parent has yet to read an event, and its child has had one and waits in a successor."""
    async with Runtime(store, RUNNABLES) as rt:
        await rt.run(shop, id="shop")
        await rt.wait((await rt.runs(parent="shop"))[0])
        await rt.publish("paid", 1, id="first")
        await eventually(lambda: has_waiting_successor(rt))
    async with Runtime(store, worker=False) as rt:
        await rt.publish("float", 100)


async def has_waiting_successor(rt):
    return [child.status for child in await rt.runs(parent="shop")] == ["waiting", "done"]


async def finish_the_family(store):
    async with Runtime(store, RUNNABLES) as rt:
        assert (await rt.wait("shop")).status == "waiting"
        assert not await rt.publish("paid", 1, id="first")
        for amount in (2, 3):
            await rt.publish("paid", amount)
        assert (await ended(rt, "shop")).output == [100, 1, 2, 3]


async def test_migrate_keeps_a_waiting_parent_a_wait_and_its_events(db, url):
    await leave_a_family_waiting(db)
    await ops.migrate(db, url)
    await finish_the_family(url)


async def test_a_backup_keeps_a_waiting_parent_a_wait_and_its_events(db, tmp_path):
    await leave_a_family_waiting(db)
    async with Runtime(db, worker=False) as rt:
        await audit.backup(rt, tmp_path / "backup.db")
    await finish_the_family(tmp_path / "backup.db")
