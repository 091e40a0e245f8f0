"""A local server's process ends cleanly, whichever task opened it and however the program ends."""

import asyncio
import subprocess
import sys

import pytest

from sennit import Agent, Runtime
from sennit.interop.mcp import MCP
from sennit.models import Rules, ToolCall
from tests.interop.mcp_kit import ROGUE
from tests.interop.mcp_shop import is_alive


async def test_two_servers_that_a_handler_opened_are_closed_by_the_task_that_streams(caplog):
    async def handler(rt):
        servers = [MCP(name, ROGUE, keep_open=True) for name in ("one", "two")]
        pids = [await server.tool("pid")() for server in servers]
        model = Rules(lambda messages: "done" if messages[-1].role == "tool" else ToolCall("fine"))
        started = await rt.start(
            Agent("a", model=model, tools=[servers[0].tool("fine"), servers[1].tool("pid")]), "go"
        )

        async def body():
            try:
                return [item async for item in rt.stream(started.id)][-1].value
            finally:
                for server in servers:  # in the order of opening, which nested scopes would not allow
                    await server.close()

        return pids, body

    async with Runtime(":memory:") as rt:
        pids, body = await asyncio.create_task(handler(rt))
        assert len(set(pids)) == 2 and all(map(is_alive, pids))
        assert await asyncio.create_task(body()) == "done"
    assert not any(map(is_alive, pids))
    assert [record.getMessage() for record in caplog.records] == []


ONE_CALL = """
import asyncio, sys
from sennit.interop.mcp import MCP

for keep_open in (False, True):
    print(asyncio.run(MCP("rogue", sys.argv[1:], keep_open=keep_open).tool("pid")()))
"""


@pytest.mark.slow
def test_a_program_that_calls_one_tool_exits_with_no_error_and_no_child():
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", ONE_CALL, *ROGUE]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert [is_alive(int(pid)) for pid in done.stdout.split()] == [False, False]
