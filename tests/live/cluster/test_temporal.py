import asyncio
import json
import subprocess
import sys

import httpx2
import pytest
from temporalio.client import Client

from scripts.cluster import Temporal as TemporalServer
from scripts.cluster import free_port
from sennit import Breaker, Runtime, Temporal, ops
from sennit.errors import StoreError, UsageError
from tests.live.cluster.app import RUNNABLES, count, patient, talk
from tests.live.cluster.fleet import APP, ended, eventually, statuses
from tests.ops.test_failing_well import Service, behind


@pytest.fixture(autouse=True)
def only_temporal_deals(monkeypatch):
    """Otherwise a worker would take a late run from the store, and hide a fault of the workflow."""
    monkeypatch.setattr("sennit.runtime.temporal.scheduler.LATE_AFTER", 3600.0)


async def histories(address, rt):
    """The length of each of this store's workflows, once all have ended."""
    client = await Client.connect(address)

    async def all_ended():
        found = [w async for w in client.list_workflows(f"TaskQueue = 'sennit.{rt.store.id}'")]
        return all(workflow.close_time for workflow in found) and found

    return [workflow.history_length for workflow in await eventually(all_ended)]


async def test_a_deadline_fires_although_every_worker_was_down(fleet, rt):
    await fleet.start("a")
    [question] = (await rt.run(patient, 8, id="r")).questions
    fleet.processes["a"].kill()
    await eventually(lambda: rt.clock.now() > question.expires_at.timestamp() + 1)
    assert (await rt.get("r")).status == "waiting"
    await fleet.start("b")
    assert (await ended(rt, "r")).output == "nobody answered"


@pytest.mark.parametrize("steps", [1, 2000])
async def test_history_does_not_grow_with_steps(url, temporal, steps):
    async with Runtime(url, [count], temporal=temporal) as rt:
        assert (await rt.run(count, steps)).output == steps
        assert await histories(temporal, rt) == [12]


async def test_a_thread_keeps_its_order_and_a_timer_fires(url, temporal):
    async with Runtime(url, RUNNABLES, temporal=temporal) as rt:
        runs = [await rt.start(count, 20, thread="t") for _ in range(10)]
        await rt.start(patient, 0.5, thread="t", id="last")
        assert (await ended(rt, "last")).output == "nobody answered"
        spans = [[record.at for record in (await rt.store.records(run.id))[1:]] for run in runs]
    assert [at for span in spans for at in span] == sorted(at for span in spans for at in span)


async def test_a_breaker_closed_by_a_process_that_knows_no_temporal_wakes_its_run(url, temporal):
    call = behind(Breaker("shop", failures=1, cooldown=3600), service := Service(), "step")
    async with Runtime(url, [call], temporal=temporal) as rt, Runtime(url, worker=False) as other:
        await rt.run(call, "x")
        assert (await rt.run(call, "x", id="held")).status == "waiting"
        service.is_up = True
        await ops.close_breaker(other, "shop")
        assert (await ended(rt, "held")).output == "real"


async def test_a_schedule_fires_each_tick_once(fleet, rt):
    await asyncio.gather(fleet.start("a"), fleet.start("b"))
    await ops.schedule(rt, "often", "*/2 * * * * *", count, 1)

    async def three_done():
        return (
            len(done := [id for id, status in (await statuses(rt)).items() if status == "done"]) > 2 and done
        )

    done = await eventually(three_done)
    await ops.unschedule(rt, "often")
    finishers = [line[1] for line in fleet.noted("commits") if "done" in line[2]]
    assert all(id.startswith("often@") and int(id[-3:-1]) % 2 == 0 for id in done)
    assert len(finishers) == len(set(finishers))


async def test_a_worker_leaves_a_run_whose_code_it_lacks_to_another(url, temporal):
    async with Runtime(url, [patient], temporal=temporal), Runtime(url, [count], temporal=temporal) as rt:
        runs = await asyncio.gather(*(rt.run(count, n) for n in range(6)))
    assert [run.output for run in runs] == list(range(6))


async def test_a_run_accepted_while_temporal_is_down_goes_on(fleet, url, temporal, temporal_server):
    await fleet.start("a")
    async with Runtime(url, [count], worker=False, temporal=temporal) as leaving:
        temporal_server.stop()
        assert (await leaving.start(count, 3, id="r")).status == "queued"
    temporal_server.start()
    async with Runtime(url, [count], worker=False) as reader:
        assert (await ended(reader, "r")).output == 3


async def test_a_backlog_that_temporal_does_not_deal_out_is_taken_from_the_store(url, temporal, monkeypatch):
    async def never(*_):
        return []

    monkeypatch.setattr("sennit.runtime.temporal.scheduler.LATE_AFTER", 0.1)
    monkeypatch.setattr("sennit.stores.postgres.store.PostgresStore.reserve_notifications", never)
    async with Runtime(url, [count], temporal=temporal) as rt, asyncio.timeout(60):
        runs = await asyncio.gather(*(rt.run(count, n) for n in range(20)))
    assert [run.output for run in runs] == list(range(20))


async def test_a_timer_fires_although_temporal_lost_its_data(url):
    with TemporalServer(on_disk=False) as server:
        async with Runtime(url, [patient], temporal=server.address) as rt:
            await rt.run(patient, 3, id="r")
            server.stop()
            server.start()
            assert (await ended(rt, "r")).output == "nobody answered"


async def test_any_server_takes_an_answer_and_streams_a_run_on_any_worker(fleet, rt):
    fleet.hold("token")
    serve = ("serve", f"{APP}:runtime", "--no-worker", "--port", 0)
    one, two, _ = await asyncio.gather(
        fleet.start("one", *serve), fleet.start("two", *serve), fleet.start("w")
    )
    key, _ = await ops.create_key(rt, roles=["operator"])
    async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=60) as http:
        run = (await http.post(f"{one['address']}/v1/runs?wait=30", json={"runnable": talk.name})).json()
        answer = f"/v1/questions/{run['questions'][0]['id']}/answer"
        assert (await http.post(two["address"] + answer, json={"value": "tea"})).is_success
        assert (await http.post(one["address"] + answer, json={"value": "coffee"})).status_code == 409
        items = []
        async with http.stream("GET", f"{one['address']}/v1/runs/{run['id']}/events") as response:
            async for line in response.aiter_lines():
                if line.startswith("data: "):
                    items.append(json.loads(line[6:]))
                    if items[-1].get("text") == "first ":  # live: the model is still at work
                        fleet.let_go("token")
    assert [item["text"] for item in items if "text" in item] == ["first ", "second"]
    assert [item["seq"] for item in items if "seq" in item] == list(range(1, len(items) - 1))
    assert items[-1]["kind"] == "done"
    assert {line[0] for line in fleet.noted("commits")} == {"w"}


async def test_run_and_demo_take_the_same_options(fleet, rt, url):
    def sennit(*words):
        done = subprocess.run(fleet.command(*words), cwd=fleet.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    assert sennit("run", f"{APP}:count", 4)[0]["output"] == 4
    waiting = next(outcome for outcome in sennit("demo") if outcome["waiting_for"] == "staff")
    await fleet.start("w", "worker", "sennit.demo:desk")
    answer = [sys.executable, "-m", "sennit", "answer", waiting["question_id"], "yes", "--store", url]
    subprocess.run(answer, check=True, capture_output=True)  # it does not know of Temporal
    await ended(rt, waiting["run_id"])
    ticket = {"customer_id": waiting["customer_id"], "message": "Where is my order?"}
    assert (await rt.run("desk", ticket)).output.order.customer_id == waiting["customer_id"]


async def test_a_task_queue_and_a_namespace_are_honoured(url, temporal):
    async with Runtime(url, [count], temporal=Temporal(temporal, task_queue="blue")) as rt:
        await rt.run(count, 1)
        client, query = await Client.connect(temporal), f"TaskQueue = 'blue.{rt.store.id}'"

        async def listed():
            return [workflow async for workflow in client.list_workflows(query)]

        assert len(await eventually(listed)) == 1
    with pytest.raises(StoreError, match="namespace 'absent'"):
        await Runtime(url, temporal=Temporal(temporal, namespace="absent")).__aenter__()


async def test_a_wake_on_the_wrong_task_queue_does_not_strand_a_thread(url, temporal):
    async with Runtime(url, [count], worker=False, temporal=Temporal(temporal, task_queue="typo")) as rt:
        await rt.start(count, 1, thread="t", id="r")
    async with Runtime(url, [count], temporal=temporal) as rt:
        # As it is by itself, once it has been overdue for 30 seconds.
        await rt.store.database.select("UPDATE runs SET tell_at = 0 WHERE status = 'queued' RETURNING id")
        assert (await ended(rt, "r")).output == 1


async def test_what_cannot_be_reached_is_named(url, temporal, db):
    for where in (
        f"127.0.0.1:{free_port()}",
        Temporal(temporal, tls=True),
        Temporal(temporal, api_key="k3y"),
    ):
        with pytest.raises(StoreError, match=r"Cannot use Temporal at 127\.0\.0\.1") as raised:
            await Runtime(url, temporal=where).__aenter__()
        assert "k3y" not in str(raised.value)
    async with Runtime(url, [count], temporal=Temporal(temporal, tls=False, api_key="k3y")) as rt:
        assert (await rt.run(count, 1)).output == 1
    with pytest.raises(UsageError, match="Give a postgresql://"):
        Runtime(db, temporal=temporal)
    with pytest.raises(UsageError, match="Give HOST:PORT"):
        Runtime(url, temporal="localhost")
