"""A graph with no field for its reply still answers in words, and not with its whole state."""

import json
import operator
from dataclasses import dataclass, field
from typing import Annotated

from sennit import END, START, Agent, Graph, Keep, Runtime
from sennit.models import Message
from sennit.testing import Script
from tests.server.in_process import served


@dataclass
class State:
    message: str
    draft: str = ""
    messages: Annotated[list[Message], operator.add, Keep] = field(default_factory=list)


async def complete(node, *, stream=False, **options):
    graph = Graph(State, name="desk", **options)
    graph.add_node(node).add_edge(START, node.__name__).add_edge(node.__name__, END)
    async with served(Runtime(":memory:", [graph])) as site:
        body = {"model": "desk", "stream": stream, "messages": [{"role": "user", "content": "Hi"}]}
        return await (await site.http("user")).post("/v1/chat/completions", json=body)


async def test_the_assistants_last_message_is_the_reply():
    async def talk(state: State) -> dict:
        return {"messages": [Message("user", state.message), Message("assistant", "Hello.")]}

    assert (await complete(talk)).json()["choices"][0]["message"]["content"] == "Hello."


async def test_a_stream_does_not_add_the_state_to_what_its_voice_has_said():
    clerk = Agent("clerk", model=Script(["Hello."]))

    async def talk(state: State) -> dict:
        return {"draft": await clerk(state.message)}

    lines = (await complete(talk, stream=True, voice=clerk)).text.splitlines()
    chunks = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]
    assert "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks) == "Hello."
