"""The official client drives `sennit mcp`, over stdio and over HTTP."""

import asyncio
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import httpx2
import pytest
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from sennit import Caller, Runtime, ask, effect, flow
from sennit.cli import main
from sennit.errors import UsageError
from sennit.interop.mcp import MCP, offer
from sennit.interop.mcp.serving import over_http
from sennit.ops.keys import caller_of, create_key, revoke_key

DESK = f"{Path(__file__).with_name('mcp_desk.py')}:desk"
COMMAND = [sys.executable, "-m", "sennit", "mcp", DESK]


async def report(client, tool, **arguments):
    return (await client.call_tool(tool, arguments)).structured_content


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


async def test_over_stdio_each_call_is_a_run(db, tmp_path):
    process = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "--store", str(db)])
    with open(tmp_path / "stderr", "w") as stderr:
        async with Client(stdio_client(process, stderr)) as client, Runtime(db, worker=False) as rt:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert " ".join(tools) == "lookup refund book slow count greeter sennit_wait sennit_answer"
            assert tools["lookup"].description == "Find an order."
            assert tools["lookup"].input_schema["properties"] == {
                "order": {"type": "string", "description": "Its number."}
            }

            found = await report(client, "lookup", order="7")
            assert found["output"] == {"id": "7", "margin": "[private]"}
            assert (await rt.get(found["run_id"])).status == "done"
            assert (await report(client, "greeter", input="Li"))["output"] == "Hello, Li"
            assert (await report(client, "count", text="a b"))["output"] == {"text": "a b", "words": 2}
            assert "There is no order 0." in await refusal(client, "lookup", order="0")
            assert "order" in await refusal(client, "lookup", order=[7])
            assert "Did you mean 'lookup'?" in await refusal(client, "lokup")

            (asked,) = (await report(client, "book"))["questions"]
            assert "integer" in await refusal(client, "sennit_answer", question_id=asked["id"], answer="many")
            booked = await report(client, "sennit_answer", question_id=asked["id"], answer=2)
            assert booked["output"] == "booked for 2"

            waiting = await report(client, "refund", order="7", amount=4)
            (approval,) = waiting["questions"]
            told = await refusal(client, "sennit_answer", question_id=approval["id"], answer=True)
            assert "Only a person may answer this" in told
            assert f"answer {approval['id']} VALUE" in told
            await rt.answer(approval["id"], True)
            assert (await report(client, "sennit_wait", run_id=waiting["run_id"]))["output"] == "paid 4 for 7"
    printed = (tmp_path / "stderr").read_text()
    assert "Loading the desk." in printed
    assert "child \n" in printed
    assert "Traceback" not in printed


@asynccontextmanager
async def holding(key, url, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}) as http,
        Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


@pytest.fixture
def served(db):
    command = [*COMMAND, "--store", db, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, next(line for line in process.stdout if line.startswith("Serving")).split()[-1]
        finally:
            process.kill()


@pytest.mark.slow
async def test_over_http_a_key_gives_the_tenant_and_the_clearance(served, db):
    process, url = served
    async with Runtime(db, worker=False) as rt, httpx2.AsyncClient() as http:
        ours, key = await create_key(rt, tenant="shop", roles=["user", "finance"])
        theirs, _ = await create_key(rt, tenant="rival", roles=["admin"])
        unfit, _ = await create_key(rt, roles=["finance"])
        async with holding(ours, url) as client, holding(theirs, url, mode="legacy") as rival:
            found = await report(client, "lookup", order="7")
            assert found["output"] == {"id": "7", "margin": 12}
            assert (await rt.get(found["run_id"])).tenant == "shop"
            assert (await report(rival, "lookup", order="7"))["output"]["margin"] == "[private]"
            assert "There is no run" in await refusal(rival, "sennit_wait", run_id=found["run_id"])
            by_address = {"question_id": "q", "answer": {"media_type": "image/png", "url": url}}
            assert "Only an operator may give a file" in await refusal(client, "sennit_answer", **by_address)
            assert "There is no question" in await refusal(rival, "sennit_answer", **by_address)
        desk = MCP("desk", url, headers={"Authorization": f"Bearer {ours}"})
        assert (await desk.tool("greeter")(input="Li"))["output"] == "Hello, Li"

        await revoke_key(rt, key.id)
        for headers, status in [
            ({}, 401),
            ({"Authorization": f"Bearer {ours}"}, 401),
            ({"Authorization": f"Bearer {unfit}"}, 403),
            ({"Authorization": f"Bearer {theirs}", "Origin": "https://elsewhere.invalid"}, 403),
        ]:
            assert (await http.post(url, json={}, headers=headers)).status_code == status
    process.terminate()
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 0


@asynccontextmanager
async def offered_over_http(runnable, roles):
    async with Runtime(":memory:", [runnable]) as rt:
        key, _ = await create_key(rt, roles=roles)
        url, tools = asyncio.Future(), offer.Offer(rt, None, "sennit answer {} --store desk.db".format)
        serving = asyncio.create_task(over_http(tools, partial(caller_of, rt), 0, url.set_result))
        try:
            async with holding(key, await url) as client:
                yield client
        finally:
            serving.cancel()
            with suppress(asyncio.CancelledError):
                await serving


@pytest.mark.parametrize(
    ("role", "told"), [("user", "The run failed. An operator can see why."), ("operator", "db7 is down")]
)
async def test_over_http_only_an_operator_is_told_why_a_run_failed(role, told):
    @flow
    async def broken() -> None:
        raise OSError("db7 is down")

    async with offered_over_http(broken, [role]) as client:
        assert (await report(client, "broken"))["error"] == f"OSError: {told}"


@pytest.mark.parametrize(
    ("roles", "is_shown"), [(["user"], False), (["user", "risk"], True), (["operator"], True)]
)
async def test_over_http_a_user_sees_no_question_that_is_put_to_others(roles, is_shown):
    @flow
    async def claim() -> bool:
        return await ask("Is this fraud?", bool, to="risk")

    async with offered_over_http(claim, roles) as client:
        waiting = await report(client, "claim")
    assert (waiting["status"], "fraud" in str(waiting)) == ("waiting", is_shown)


async def test_over_http_a_user_is_not_told_where_the_store_is():
    @effect(approve=True)
    async def pay() -> None: ...

    async with offered_over_http(pay, ["user"]) as client:
        [approval] = (await report(client, "pay"))["questions"]
    assert approval["next"] == "Only a person may answer this, in the console."


async def test_a_long_run_is_handed_back_to_be_waited_for(monkeypatch):
    go = asyncio.Event()

    @flow
    async def long() -> str:
        await go.wait()
        return "over"

    async with Runtime(":memory:", [long]) as rt:
        server = offer.Offer(rt, None, str).server(lambda _: Caller("mcp"))
        async with Client(server) as client:
            with monkeypatch.context() as patch:
                patch.setattr(offer, "MAX_WAIT", 0.01)
                started = await report(client, "long")
            assert "Do not start it again" in started["next"]
            go.set()
            assert (await report(client, "sennit_wait", run_id=started["run_id"]))["output"] == "over"


def test_a_runnable_cannot_take_the_name_of_a_built_in_tool():
    @flow
    async def sennit_wait() -> None: ...

    with pytest.raises(UsageError, match="Two MCP tools would be named 'sennit_wait'"):
        offer.Offer(Runtime(":memory:", [sennit_wait]), None, str)


def test_mistakes_in_the_command_name_the_fix(db, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        for options, message in [
            (["--role", "finance"], "Give --role to `sennit keys create`"),
            (["--store", ":memory:"], "Name one with --store"),
            (["--store", str(db)], "Choose another --port"),
            (["--store", str(db), "--temporal", f"127.0.0.1:{port}"], "Give a postgresql:// address"),
        ]:
            with pytest.raises(SystemExit, match=r"^2$"):
                main(["mcp", DESK, "--port", port, *options])
            assert message in capsys.readouterr().err
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "grpc")
        with pytest.raises(SystemExit, match=r"^2$"):
            main(["mcp", DESK, "--port", port, "--store", str(db)])
        assert "The OTLP protocol is 'grpc'" in capsys.readouterr().err
