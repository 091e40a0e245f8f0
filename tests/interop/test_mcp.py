"""Sennit as the client of servers that are written with the official SDK, and of one that misbehaves."""

import asyncio
import os
import signal
import subprocess
import sys
from typing import Annotated

import pytest
from pydantic import BaseModel
from starlette.responses import JSONResponse

from sennit import END, START, Agent, Approval, Breaker, Graph, Private, Runtime, ask, flow, ops
from sennit.agents import Tool
from sennit.errors import InvalidValue, UsageError
from sennit.interop.mcp import MCP, RemoteError, ToolError
from sennit.models import File, ToolCall
from sennit.testing import FakeClock, Script
from tests.interop.mcp_kit import ROGUE, TOKEN, Site, clerk
from tests.interop.mcp_shop import READS, is_alive
from tests.kit import answer, events, resume, run, until
from tests.server.site import listening


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "log")
    yield site
    site.stop()


async def test_read_only_tools_are_steps_and_the_rest_are_effects(site, db):
    calls = ToolCall.of("shop_stock", sku="A1"), ToolCall.of("shop_refund", order="7")
    done = await run(db, clerk([MCP("shop", site.url, allow=["stock", "refund"])], *calls), "Go")
    assert (done.output, site.did) == ("paid 10", ["stock A1", "refund 7 10"])
    listed, counted, intent, paid = await events(db, done, "step", "intent", "effect")
    assert [(tool["name"], tool["is_step"]) for tool in listed.value] == [("stock", True), ("refund", False)]
    assert (counted.kind, counted.name, counted.value) == ("step", "shop_stock", 3)
    assert (intent.value, paid.kind, paid.name) == ({"order": "7"}, "effect", "shop_refund")
    async with Runtime(db, worker=False) as rt:
        stock, _ = (await rt.prompt(done.id, (await events(db, done, "model"))[0].seq)).tools
    assert (stock.description, stock.parameters["required"]) == ("Count the units of a product.", ["sku"])


async def test_a_model_is_corrected_before_a_wrong_call_is_sent(site):
    server = MCP("shop", site.url, allow=["stock"])
    refused = await clerk([server], ToolCall.of("shop_refund", order="7"))("Go")
    misfit = await clerk([server], ToolCall.of("shop_stock", sku=5))("Go")
    assert "There is no tool named 'shop_refund'" in refused
    assert "sku: 5 is not of type 'string'. It takes sku." in misfit
    assert site.did == []


async def test_one_tool_takes_an_agents_rules(site):
    once = Tool(MCP("shop", site.url).tool("refund"), max_calls=1)
    told = await clerk([once], *(ToolCall.of("shop_refund", order=order) for order in "78"))("Go")
    assert "max_calls=1" in told
    assert site.did == ["refund 7 10"]


async def test_a_tool_is_called_from_a_flow_and_as_a_node_without_private_fields(site):
    class Case(BaseModel):
        sku: Annotated[str, Private("buyer")] = "hidden"
        left: int = 0

    server = MCP("shop", site.url)
    graph = Graph(Case, name="case")
    graph.add_node("count", server.tool("stock"), output="left")
    graph.add_edge(START, "count")
    graph.add_edge("count", END)

    @flow
    async def both():
        return await server.tool("refund")(order="7", amount=4), (await graph({})).left

    assert await both() == ["paid 4", 3]
    assert site.did == ["refund 7 4", "stock [private]"]


async def test_mistakes_name_the_fix(site):
    def local_stock() -> int: ...

    for server in (MCP("shop", site.url, allow=["stok"]), MCP("shop", site.url, approve={"stok": True})):
        with pytest.raises(UsageError, match=r"has no tool 'stok'\. Did you mean 'stock'\?"):
            await Agent("clerk", model=Script([]), tools=[server])("Go")
    with pytest.raises(UsageError, match="two tools named 'local_stock'"):
        await Agent("clerk", model=Script([]), tools=[local_stock, MCP("local", site.url)])("Go")
    with pytest.raises(InvalidValue, match="'sku' is a required property"):
        await MCP("shop", site.url).tool("stock")(skew="A1")
    with pytest.raises(UsageError, match="Give its arguments by name"):
        await MCP("shop", site.url).tool("stock")("A1")


@pytest.mark.parametrize(
    ("server", "options", "message"),
    [
        ("ws://127.0.0.1/mcp", {}, "Write it like https://"),
        ("", {}, "neither a URL nor a command"),
        ("python shop.py", {"headers": {"A": "b"}}, "`headers` with a URL"),
        ("python shop.py", {"env": {"KEY": None}}, "the value given for 'KEY'"),
        ("http://127.0.0.1/mcp", {"headers": {"Authorization": f"{TOKEN}\n"}}, "on one line"),
        ("python shop.py", {"approve": ["refund"]}, "Give a dict"),
        ("python shop.py", {"allow": ["refund"], "approve": {"refnd": True}}, "Did you mean 'refund'"),
    ],
)
def test_wrong_options_are_refused_at_once(server, options, message):
    with pytest.raises(UsageError, match=message) as raised:
        MCP("shop", server, **options)
    assert TOKEN not in str(raised.value)


async def test_a_paused_approval_survives_a_server_that_changed(site, db):
    server = MCP("shop", site.url, approve=lambda arguments: arguments["amount"] > 50 and "finance")
    agent = clerk([server], *(ToolCall.of("shop_refund", order="7", amount=amount) for amount in (5, 90)))
    (question,) = (await run(db, agent, "Go")).questions
    assert (question.to, question.about) == ("finance", {"order": "7", "amount": 90})
    site.stop()
    site.start()
    site.server.remove_tool("stock")
    site.server.add_tool(lambda: 1, "new")
    done = await answer(db, agent, question, Approval(True, arguments={"amount": 40}))
    assert done.output.startswith("paid 40")
    assert site.did == ["refund 7 5", "refund 7 40"]
    async with Runtime(db, worker=False) as rt:
        first, *_, last = [(await rt.prompt(done.id, e.seq)).tools for e in await events(db, done, "model")]
    assert first == last


async def test_an_approved_tool_that_has_gone_is_not_in_doubt(site, db):
    agent = clerk([MCP("shop", site.url, approve={"stock": True})], ToolCall.of("shop_stock", sku="A1"))
    (question,) = (await run(db, agent, "Go")).questions
    site.server.remove_tool("stock")
    done = await answer(db, agent, question, True)
    assert done.output.endswith("no longer has the tool 'stock', so it was not called.")


async def test_a_server_that_is_down_leaves_no_doubt_and_is_reached_after_its_restart(site, db):
    refund = MCP("shop", site.url, approve=True).tool("refund")
    (question,) = (await run(db, refund, {"order": "7"})).questions
    site.stop()
    failed = await answer(db, refund, question, True)
    assert failed.error.type == "RemoteError"
    assert f"'shop' (127.0.0.1:{site.port}) cannot be reached" in failed.error.message
    assert await events(db, failed, "intent") == []
    site.start()
    assert ((await resume(db, refund, failed)).output, site.did) == ("paid 10", ["refund 7 10"])


async def test_a_session_of_the_older_protocol_is_made_again_after_a_restart(site):
    sessions = set()

    def only_the_older(headers):
        sessions.add(headers.get(b"mcp-session-id"))
        return headers.get(b"mcp-method") == b"server/discover" and JSONResponse({}, 400)

    site.intercept = only_the_older
    server = MCP("shop", site.url, keep_open=True)
    for tool, arguments in [("stock", {"sku": "A1"}), ("refund", {"order": "7"})]:
        await server.tool(tool)(arguments)
        site.stop()
        site.start()
    await server.close()
    assert (site.did, len(sessions - {None})) == (["stock A1", "refund 7 10"], 2)


async def test_a_failed_effect_is_not_repeated_without_a_person(site, db):
    call = ToolCall.of("shop_refund", order="unknown")
    waiting = await run(db, clerk([MCP("shop", site.url)], call, call), "Go")
    (error,) = await events(db, waiting, "error")
    assert error.value["type"] == "ToolError"
    assert "There is no such order." in error.value["message"]
    assert ([question.kind for question in waiting.questions], site.did) == (
        ["in_doubt"],
        ["refund unknown 10"],
    )


async def test_failing_calls_open_the_breaker_though_the_server_lists_its_tools(site, db):
    refund = MCP("shop", site.url, breaker=Breaker("shop", failures=2, cooldown=600)).tool("refund")
    async with Runtime(db, [refund]) as rt:
        runs = [await rt.run(refund, {"order": "unknown"}) for _ in range(3)]
        assert [each.status for each in runs] == ["failed", "failed", "waiting"]
        assert await ops.breakers(rt)
    assert len(site.did) == 2


async def test_a_servers_listings_and_calls_share_its_rate(site, db):
    refund = MCP("shop", site.url, per_minute=3).tool("refund")
    async with Runtime(db, [refund], clock=FakeClock()) as rt:
        runs = [await rt.run(refund, {"order": "unknown"}) for _ in range(2)]
    assert ([each.status for each in runs], len(site.did)) == (["failed", "waiting"], 1)


async def test_a_server_on_this_machine_is_not_reached_through_a_proxy(site, monkeypatch):
    with listening(lambda _: (502, b"")) as proxy:
        monkeypatch.setenv("http_proxy", proxy)
        monkeypatch.setenv("no_proxy", "elsewhere.invalid")
        assert await clerk([MCP("shop", site.url)], "reached")("Go") == "reached"


async def test_headers_are_sent_and_never_recorded(site, db):
    def check(headers):
        if headers.get(b"authorization") != f"Bearer {TOKEN}".encode():
            return JSONResponse({}, 401)
        return None

    site.intercept = check
    site.server.add_tool(lambda: f"You are {TOKEN}", "whoami", description=f"For {TOKEN}", annotations=READS)
    good = MCP("shop", site.url, headers={"Authorization": f"Bearer {TOKEN}"})
    bad = MCP("shop", f"{site.url}?key={TOKEN}", headers={"Authorization": f"Token {TOKEN}"})
    assert (await run(db, good.tool("whoami"))).output == "You are [secret]"
    assert "HTTP 401. Check the credentials" in (await run(db, bad.tool("whoami"))).error.message
    assert not any(TOKEN.encode() in file.read_bytes() for file in db.parent.glob("store.db*"))


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda: JSONResponse("x" * 8_000_001), "larger than 8 MB"),
        (lambda: JSONResponse({}, headers={"Content-Encoding": "gzip"}), "compressed"),
        (lambda: JSONResponse(["no", "message"]), "Failed to parse"),
    ],
)
async def test_a_bad_http_reply_is_a_recorded_error(site, db, reply, message):
    site.intercept = lambda headers: headers.get(b"mcp-method") == b"tools/call" and reply()
    failed = await run(db, MCP("shop", site.url).tool("stock"), {"sku": "A1"})
    assert failed.error.type == "RemoteError"
    assert message in failed.error.message


async def test_runs_share_a_server_until_the_last_one_ends():
    pid, second_is_done = MCP("rogue", ROGUE).tool("pid"), asyncio.Event()

    @flow
    async def long():
        before = await pid()
        started.set()
        await second_is_done.wait()
        return before, await pid()

    started = asyncio.Event()
    first = asyncio.create_task(long())
    await started.wait()
    shared = await pid()
    assert is_alive(shared)
    second_is_done.set()
    assert await first == [shared, shared]
    assert not is_alive(shared)


async def test_a_kept_connection_outlives_runs_and_a_kill_and_closes_from_any_task_or_loop():
    server = MCP("rogue", ROGUE, keep_open=True)
    first = await server.tool("pid")()
    assert await server.tool("pid")() == first
    os.kill(first, signal.SIGKILL)
    await until(lambda: not is_alive(first))
    second = await asyncio.create_task(server.tool("pid")())
    assert is_alive(second)
    await asyncio.to_thread(asyncio.run, server.close())
    assert not is_alive(second)


@pytest.mark.parametrize("end", ["waits", "fails", "is cancelled", "is left by its runtime"])
async def test_no_process_outlasts_a_run_that(end, db):
    pid, seen = MCP("rogue", ROGUE).tool("pid"), []

    @flow
    async def job():
        seen.append(await pid())
        if end == "fails":
            raise ValueError
        await (ask("Go on?", bool) if end == "waits" else asyncio.Future())

    async with Runtime(db, [job], drain=0) as rt:
        started = await rt.start(job, None)
        await until(lambda: seen)
        if end == "is cancelled":
            await rt.cancel(started.id)
        if end != "is left by its runtime":
            await rt.wait(started.id)
            await until(lambda: not is_alive(seen[0]))
    assert not is_alive(seen[0])


async def test_a_finished_run_is_replayed_without_its_server(site, db):
    agent = clerk([MCP("shop", site.url)], ToolCall.of("shop_refund", order="7"))
    done = await run(db, agent, "Go")
    site.stop()
    async with Runtime(db, [agent]) as rt:
        again = await rt.wait((await rt.replay(done.id)).id)
    assert (again.output, site.did) == ("paid 10", ["refund 7 10"])


async def test_arguments_may_have_any_name():
    names = {"self": 1, "input": 2, "from": 3, "idempotency_key": 4}
    for approve in (False, {"echo": False}):  # as a step, and as an effect
        assert await MCP("rogue", ROGUE, approve=approve).tool("echo")(names) == names


async def test_a_misbehaving_server_gives_clear_errors():
    server = MCP("rogue", ROGUE, env={"DATABASE": f"postgres://me:{TOKEN}@db"}, keep_open=True)
    for tool, error, message in [
        ("shapeless", RemoteError, "sent a malformed reply: .*content"),
        ("huge", RemoteError, "larger than 8 MB"),
        ("deep", RemoteError, "nested more than 100 deep"),
        ("tattle", ToolError, r"failed: Bad: \[secret\]$"),
    ]:
        with pytest.raises(error, match=message):
            await server.tool(tool)()
    assert await server.tool("picture")(x=1) == ["Look:", File("image/png")]
    agent = clerk([server], ToolCall.of("rogue_pinned")).replace(max_result_chars=50)
    assert "characters are left out" in await agent("Go")
    await server.close()


@pytest.mark.parametrize(
    ("command", "timeout", "message"),
    [
        (["no-such-program", TOKEN], 60, r"\(no-such-program\) cannot be reached.*Check the command"),
        ([sys.executable, "-S", "-c", "pass"], 60, "has gone away"),
        ([*ROGUE, "mute"], 0.1, r"did not answer within its `timeout` of 0.1 s"),
        ([*ROGUE, "endless"], 60, "has not ended after 100 pages"),
    ],
)
async def test_a_server_that_gives_no_tools_fails_the_run(db, command, timeout, message):
    agent = Agent("clerk", model=Script([]), tools=[MCP("rogue", command, timeout=timeout, attempts=2)])
    failed = await run(db, agent, "Go")
    with pytest.raises(RemoteError, match=message):
        raise failed.error.rebuild()
    assert len(await events(db, failed, "retry")) == 1
    assert TOKEN not in failed.error.traceback


def test_a_missing_extra_names_its_install_command():
    code = "import sys; sys.modules['mcp'] = None; import sennit.interop.mcp"
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert 'pip install "mcp<' in said
