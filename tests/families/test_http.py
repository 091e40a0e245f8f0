"""Children, events, successors and later starts over HTTP, and through the client."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from sennit import Runtime, ask, audit, flow, spawn, wait_for
from sennit.client import ServerError
from sennit.client import client as client_module
from sennit.errors import Conflict, Forbidden, NotFound, UsageError
from sennit.models import File
from sennit.testing import FakeClock
from tests.families.jobs import JOBS
from tests.server.in_process import served


@flow
async def scanned() -> int:
    return (await wait_for("scan", File)).size


@pytest.fixture
async def site(store):
    async with served(Runtime(store, [*JOBS.values(), scanned], asyncio.Event(), clock=FakeClock())) as site:
        yield site


async def test_an_operator_publishes_to_its_own_tenant_once(site):
    acme, other = [await site.client("operator", tenant=name) for name in ("acme", "other")]
    ours, theirs = await acme.run("checkout", "7"), await other.run("checkout", "7")
    assert [await acme.publish("paid:7", {"cents": cents}, "evt") for cents in (5, 6)] == [True, False]
    assert (await acme.wait(ours.id)).output == "Got 5 cents."
    assert (await other.wait(theirs.id)).status == "waiting"
    with pytest.raises(Conflict):
        await acme.publish("paid:8", {"cents": 5}, "evt")


async def test_a_refused_event_changes_nothing(site):
    operator, user = await site.http("operator"), await site.http("user")
    run = await site.rt.run("checkout", "7")
    good = {"name": "paid:7", "value": {"cents": 5}, "id": "evt"}
    for status, http, change, query in [
        (403, user, {}, {}),
        (403, operator, {}, {"tenant": "other"}),
        (422, operator, {"tenant": "other"}, {}),
        (422, operator, {"name": ""}, {}),
        (422, operator, {"name": "paid\n"}, {}),
        (422, operator, {"id": "\0"}, {}),
        (422, operator, {"value": {"cents": "many"}}, {}),
        (422, operator, {"value": {"cents": 5, "note": "x" * 300_000}}, {}),
    ]:
        assert (await http.post("/v1/events", json=good | change, params=query)).status_code == status
    assert await site.rt.get(run.id) == run
    assert (await operator.post("/v1/events", json=good)).json() == {"id": "evt", "is_new": True}


async def test_an_event_whose_answer_is_lost_is_stored_once(site, monkeypatch):
    client = await site.client("operator")
    send, answers = client._server.call, []

    async def loses_the_first(*args, **request):
        answers.append(await send(*args, **request))
        if len(answers) == 1:
            raise ServerError("The connection was reset.")
        return answers[-1]

    monkeypatch.setattr(client._server, "call", loses_the_first)
    assert await client.publish("tick") is True
    assert [answer["is_new"] for answer in answers] == [True, False]


async def test_an_event_carries_a_file(site):
    client = await site.client("operator")
    run = await client.run("scanned")
    await client.publish("scan", File("text/plain", b"hello"))
    assert (await client.wait(run.id)).output == 5


async def test_an_operator_lists_children_and_a_user_sees_only_their_usage(site):
    ann, bob = [await site.client("user", user=name) for name in ("ann", "bob")]
    run = await ann.run("parent", "writer")
    [child] = await (await site.client("operator")).runs(parent=run.id)
    assert (child.parent, run.usage.children, run.usage.model_calls) == (run.id, 1, 1)
    assert [each.usage for each in await ann.runs()] == [run.usage]
    with pytest.raises(NotFound):
        await bob.runs(parent=run.id)
    with pytest.raises(Forbidden):
        await ann.publish("paid:7")


async def test_the_client_waits_for_children_beyond_one_request(site, monkeypatch):
    monkeypatch.setattr(client_module, "_LONG_POLL_SECONDS", 0.01)
    client = await site.client("user")
    read = client._server.get

    async def lets_the_child_go_on(*args, **query):
        if (run := await read(*args, **query))["status"] == "waiting":
            site.rt.deps.set()
        return run

    monkeypatch.setattr(client._server, "get", lets_the_child_go_on)
    assert (await client.run("parent", "held")).output == "The child said: HI"


async def test_a_parent_whose_child_waits_for_an_event_is_not_at_work(site):
    run = await (await site.client("user")).run("parent", "checkout")
    assert (run.status, run.at_work, run.questions) == ("waiting", False, [])


async def test_a_series_is_steered_by_its_pruned_first_id(site):
    ann, bob = [await site.client("user", user=name) for name in ("ann", "bob")]
    first = await ann.run("monitor", "go", id="disk")
    assert (first.status, first.output) == ("done", None)
    await ann.wait(first.successor)
    assert (await audit.prune(site.rt, 0)).runs == ["disk"]
    for request in (bob.cancel("disk"), bob.send("disk", "hi"), bob.resume("disk")):
        with pytest.raises(NotFound):
            await request
    await ann.send("disk", "hi")
    assert (await ann.resume("disk")).id == first.successor
    cancelled = await ann.cancel("disk")
    assert (cancelled.id, cancelled.status) == (first.successor, "cancelled")


async def test_a_run_starts_later(site):
    client = await site.client("user")
    when = datetime.fromtimestamp(round(site.rt.clock.now()), UTC) + timedelta(hours=1)
    run = await client.run("writer", "hi", at=when.astimezone().replace(tzinfo=None))
    assert (run.status, run.wakes_at) == ("waiting", when)
    site.rt.clock.advance(3601)
    assert (await client.wait(run.id)).output == "Written."
    with pytest.raises(UsageError, match="timedelta"):
        await client.start("writer", "hi", at=60)


@pytest.mark.parametrize("at", ["2040-01-01T09:00", "2040-01-01", "soon", 60, "9999-12-31T23:59:59Z"])
async def test_an_unclear_time_starts_nothing(site, at):
    http = await site.http("user")
    response = await http.post("/v1/runs", json={"runnable": "writer", "input": "hi", "at": at})
    assert (response.status_code, await site.rt.runs()) == (422, [])


async def test_a_user_can_answer_a_childs_question_and_sees_nothing_else_of_it(store):
    @flow
    async def backstage(note: str) -> str:
        return f"{note}: {await ask('Which card?')}"

    @flow
    async def front() -> str:
        await (await spawn(backstage, "suspected fraud")).result()
        return "Thank you."

    async with served(Runtime(store, [front, backstage])) as site:
        user, operator = await site.client("user"), await site.client("operator")
        run = await user.run("front")
        [child] = await operator.runs(parent=run.id)
        assert [each.id for each in await user.runs()] == [run.id]
        assert await user.runs(parent=run.id) == []
        for request in (user.get(child.id), user.cancel(child.id), user.send(child.id, "pass me")):
            with pytest.raises(NotFound):
                await request
        await user.answer((await user.questions())[0].id, "the blue one")
        assert (await user.wait(run.id)).output == "Thank you."


async def test_a_family_counts_only_direct_children_and_only_for_an_operator(store):
    @flow
    async def grandparent() -> str:
        await spawn(JOBS["grow"], "done")
        return await (await spawn(JOBS["parent"], "naming")).result()

    async with served(Runtime(store, [*JOBS.values(), grandparent], asyncio.Event())) as site:
        run = await (await site.client("user", user="ann")).run("grandparent")
        readers = [await site.http("operator"), await site.http("user", user="ann")]
        families = [(await http.get(f"/v1/runs/{run.id}/family")).json() for http in readers]
        assert [family["children"] for family in families] == [{"done": 1, "waiting": 1}, {}]
        for stranger in (await site.http("operator", tenant="other"), await site.http("user", user="bo")):
            assert (await stranger.get(f"/v1/runs/{run.id}/family")).status_code == 404


async def test_each_run_of_a_series_names_the_one_before_it(site):
    client, http = await site.client("operator"), await site.http("operator")
    ids = [(await client.start("grow", "")).id]
    while successor := (await client.wait(ids[-1])).successor:
        ids.append(successor)
    before = [(await http.get(f"/v1/runs/{id}/family")).json()["predecessor"] for id in ids]
    assert len(ids) == 4 and before == [None, *ids[:-1]]


async def test_records_name_the_type_of_an_awaited_event_and_the_child_of_a_result(site):
    waiting, parent = await site.rt.run("checkout", "7"), await site.rt.run("parent", "grow")
    events = {event.kind: event for run in (waiting, parent) async for event in site.rt.events(run.id)}
    assert list(events["awaiting"].value["schema"]["properties"]) == ["cents"]
    assert events["child"].details["input"] == {"child": events["spawn"].value}
