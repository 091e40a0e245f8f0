import asyncio
import subprocess
import sys
from contextlib import aclosing

import pytest

from sennit.agents import Pinned
from sennit.client import Client, Delta, Event, Limits, ServerError, connection
from sennit.errors import AlreadyAnswered, Conflict, Forbidden, InvalidValue, MissingExtra, NotFound
from tests.server.site import SHOP, Site, listening


async def test_a_run_is_started_answered_and_copied(site):
    async with Client(site.address, site.key("operator", "finance", tenant="client")) as client:
        run = await client.run("ticket", {"text": "a\u2028b", "amount": 900}, thread="t", id="client.1")
        [question] = await client.questions(to="finance")
        assert (run.status, run.questions) == ("waiting", [question])
        assert [len(await client.runs(search=words)) for words in (" 900 CLIENT.1", "amount")] == [1, 0]
        with pytest.raises(InvalidValue):
            await client.answer(question.id, "perhaps")
        await client.send(run.id, "hurry")
        await client.answer(question.id, True)
        with pytest.raises(AlreadyAnswered):
            await client.answer(question.id, True)
        assert (await client.wait(run.id)).output["reply"] == "refunded 900"
        events = [event async for event in client.stream(run.id, after=1)]
        assert (events[0].seq, events[-1].value["text"]) == (2, "a\u2028b")
        with pytest.raises(Conflict):
            await client.resume(run.id)

        replay, fork = await client.replay(run.id), await client.fork(run.id, 6, {"amount": 901})
        assert (await client.wait(replay.id)).output["reply"] == "refunded 900"
        assert (await client.wait(fork.id)).questions[0].about["amount"] == 901
        assert (await client.cancel(fork.id)).status == "cancelled"
        first = await client.runs(limit=2)
        rest = await client.runs(after=first[-1].id)
        assert [each.id for each in first + rest] == [fork.id, replay.id, run.id]

        limited = await client.run("parrot", "a b", limits=Limits(model_calls=0))
        assert limited.error.type == "LimitReached"
        await client.resume(limited.id, Limits(model_calls=1))
        assert (await client.wait(limited.id)).output == "a b"


async def test_errors_are_sennits_own(site):
    async with Client(site.address, site.key("user")) as user, Client(site.address, "wrong") as stranger:
        run = await user.start("slow", 0)
        for error, call in [
            (NotFound, user.start("parot")),
            *((NotFound, user.get(id)) for id in ("nothing", "..", "", f"{run.id}/records", f"{run.id}?")),
            (NotFound, anext(user.stream("nothing"))),
            (Forbidden, user.replay(run.id)),
            (Forbidden, stranger.runs()),
            (InvalidValue, user.start("slow", "long")),
            (InvalidValue, user.start("slow", object())),
        ]:
            with pytest.raises(error):
                await call


async def test_a_server_on_this_machine_is_not_reached_through_a_proxy(site, monkeypatch):
    key = site.key("user", tenant="behind a proxy")
    with listening(lambda _: (502, b"")) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "elsewhere.invalid")
        async with Client(site.address, key) as client:
            assert await client.runs() == []


async def test_it_gives_up_on_a_server_that_stays_down(monkeypatch):
    monkeypatch.setattr(connection, "PAUSES", (0, 0))
    with listening(lambda _: (502, b"<html>")) as address:
        async with Client(address, "key") as client:
            for call in (client.wait("r"), anext(client.stream("r"))):
                with pytest.raises(ServerError, match="HTTP 502"):
                    await call


async def test_a_reply_that_a_break_cut_off_is_voided():
    delta = b'data: {"kind": "delta", "name": "a", "path": "/model#1", "text": "Hel", "reset": false}\n\n'
    answers = iter([(200, delta + b'data: {"kind": "del'), (503, b"")])
    with listening(lambda _: next(answers), "text/event-stream") as address:
        async with Client(address, "key") as client:
            stream = client.stream("r")
            items = [await anext(stream), await anext(stream)]
            await stream.aclose()
    assert [(type(item), item.text, item.reset) for item in items] == [
        (Delta, "Hel", False),
        (Delta, "", True),
    ]


async def test_an_event_may_be_large_and_hold_line_separators():
    text = "a\u2028b\x85c" * 400_000
    delta = Delta(name="a", path="/model#1", text=text, reset=False)
    body = f": alive\n\ndata: {delta.model_dump_json()}\n\n".encode()
    with listening(lambda _: (200, body), "text/event-stream") as address:
        async with Client(address, "key") as client, aclosing(client.stream("r")) as stream:
            assert await anext(stream) == delta


@pytest.mark.slow
async def test_a_stream_and_a_wait_outlast_a_restart(tmp_path):
    site = Site(tmp_path, "serve", SHOP, "--drain", 0)
    with site:
        client = Client(site.address, site.key("user"))
        site.port = int(site.address.rpartition(":")[2])
        run = await client.run("confirm", "kept")
        stream = client.stream(run.id, through_waits=True)
        seen = [await anext(stream) for _ in range(3)]
    waiting = asyncio.create_task(client.wait(run.id))
    await asyncio.sleep(0.01)
    async with client:
        with site:
            await client.answer((await waiting).questions[0].id, True)
            seen += [item async for item in stream]
    assert [event.seq for event in seen] == list(range(1, len(seen) + 1))
    assert (type(seen[-1]), seen[-1].value) == (Event, "kept")


def test_it_needs_neither_the_server_nor_the_runtime(monkeypatch):
    code = "import sys; from sennit.client import Client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"fastapi", "sennit.runtime", "sennit.core"} & set(loaded)
    monkeypatch.setitem(sys.modules, "httpx2", None)
    with pytest.raises(MissingExtra, match='pip install "httpx2'):
        Client("http://localhost", "key")


async def test_a_fact_is_pinned_by_its_type_and_not_by_its_shape(site):
    async with Client(site.address, site.key("user", tenant="pins")) as client:
        pinned = await client.run("parrot", ["a b", Pinned(1)])
        data = await client.run("parrot", ["a b", {"exact_fact": 1}])
    assert pinned.output.strip() == '{"exact_fact":1} | a b'
    assert data.output.strip() == '["a b",{"exact_fact":1}]'
