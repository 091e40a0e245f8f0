"""Reasoning and the starts of tool calls reach a server from a worker that shares only PostgreSQL with it."""

from sennit import Agent, Runtime
from sennit.client import ToolCallStarted
from tests.runtime.test_cut_off_replies import StallsOnce, on_screen
from tests.server.in_process import served
from tests.server.test_live_items import Thinker, lookup


async def test_items_cross_from_a_worker_to_a_server(url):
    clerk = Agent("clerk", model=(model := Thinker()), tools=[lookup])
    async with Runtime(url, [clerk]), served(Runtime(url, [clerk], worker=False)) as server:
        client, kinds = await server.client("operator"), []
        async for item in client.stream((await client.start("clerk", "Hi")).id):
            kinds += [] if item.seq else [item.kind]
            if isinstance(item, ToolCallStarted):
                model.go_on.set()
    assert kinds[:2] == ["reasoning", "tool_call"]


async def test_a_reply_that_another_worker_begins_again_is_voided_first(url):
    clerk = Agent("clerk", model=StallsOnce())
    async with Runtime(url, [clerk], worker=False) as server:
        stream, items = server.stream((await server.start(clerk, "Where is it?")).id), []
        async with Runtime(url, [clerk], drain=0):
            while not on_screen(items):
                items.append(await anext(stream))
        async with Runtime(url, [clerk]):
            items += [item async for item in stream]
    assert on_screen(items) == "It is late."
