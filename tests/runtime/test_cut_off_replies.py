"""A reply that is cut off and asked for again must not reach a listener twice over."""

import asyncio
from contextlib import aclosing
from typing import TypedDict

from sennit import END, START, Agent, Delta, Graph, Runtime
from sennit.models import Message, Model, Reply


class StallsOnce(Model):
    name = "stalls"
    has_stalled = False

    async def complete(self, request, emit):
        emit("It is ")
        if not self.has_stalled:
            self.has_stalled = True
            await asyncio.Event().wait()
        emit("late.")
        return Reply(Message("assistant", "It is late."), self.name, input_tokens=1, output_tokens=1)


def on_screen(items):
    text = ""
    for item in items:
        if isinstance(item, Delta) and item.voice:
            text = "" if item.reset else text + item.text
    return text


class Ticket(TypedDict):
    text: str


async def test_a_reply_that_a_nodes_timeout_cut_off_is_voided_by_the_retry():
    clerk = Agent("clerk", model=StallsOnce())
    desk = Graph(Ticket, voice=clerk).add_edge(START, "answer").add_edge("answer", END)
    desk.add_node("answer", clerk, output="text", timeout=0.3, attempts=20, backoff=0)
    async with Runtime(":memory:") as rt:
        run = await rt.start(desk, {"text": "Where is it?"})
        assert on_screen([item async for item in rt.stream(run.id)]) == "It is late."


async def test_a_listener_that_reconnects_after_a_restart_is_told_to_drop_the_cut_off_reply(store):
    clerk = Agent("clerk", model=StallsOnce())
    async with Runtime(store, [clerk], drain=0) as rt:
        run, items = await rt.start(clerk, "Where is it?"), []
        async with aclosing(rt.stream(run.id)) as stream:
            while not on_screen(items):
                items.append(await anext(stream))
    async with Runtime(store, [clerk], worker="awaited") as rt:
        after = max(item.seq or 0 for item in items)
        items += [item async for item in rt.stream(run.id, after)]
    assert on_screen(items) == "It is late."
