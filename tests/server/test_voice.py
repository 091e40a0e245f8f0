"""An end user gets the tokens and tool progress of whoever speaks to them, and nothing of anyone else."""

import asyncio
import json
from dataclasses import dataclass
from typing import Annotated

import pytest

from sennit import END, START, Agent, Chat, Crew, Graph, Private, Runnable, Runtime, Task, flow, step
from sennit.chat import MaxTurns
from sennit.client import Delta, Event
from sennit.errors import UsageError
from sennit.extend import RunContext
from sennit.journal.store import Relay
from sennit.models import Message, Model, Reply, ToolCall
from tests.server.in_process import served


class Talker(Model):
    """Makes its calls, and then says its words one by one. It holds back the last until `go_on` is set."""

    name = "talker"

    def __init__(self, words, *calls):
        self.words, self.calls = words, calls
        self.holds, self.go_on = asyncio.Event(), asyncio.Event()
        self.go_on.set()

    async def complete(self, request, emit):
        if self.calls and request.messages[-1].role != "tool":
            return Reply(Message("assistant", calls=self.calls), self.name)
        *first, last = self.words.split(" ")
        for word in first:
            emit(f"{word} ")
        self.holds.set()
        await self.go_on.wait()
        emit(last)
        return Reply(Message("assistant", self.words), self.name)


@step
async def lookup(order: str) -> str:
    return "SECRET result"


@step
async def dig(order: str) -> str:
    return "SECRET"


LOOKUP = ToolCall.of("lookup", order="SECRET argument")
backstage = Agent("backstage", model=Talker("SECRET notes", ToolCall.of("dig", order="1")), tools=[dig])


def new_clerk():
    return Agent("clerk", model=Talker("It is late.", LOOKUP), tools=[lookup])


def in_flow(clerk):
    @flow(name="desk", voice=clerk)
    async def desk(text: str) -> str:
        await backstage(text)
        return await clerk(text)

    return desk


@dataclass
class Ticket:
    text: str
    reply: str = ""


def in_graph(clerk):
    graph = Graph(Ticket, "desk", voice=clerk)
    graph.add_node("notes", backstage, input=lambda s: s.text, output=lambda _: {})
    graph.add_node(clerk, input=lambda s: s.text, output="reply")
    return graph.add_edge(START, "notes").add_edge("notes", "clerk").add_edge("clerk", END)


def in_handoff(clerk):
    return Chat(
        [Agent("triage", model=Talker("", ToolCall("transfer_to_clerk"))), clerk], "desk", speaker="handoff"
    )


def assert_no_leak(sent):
    assert not [word for word in ("SECRET", "backstage", '"dig"') if word in str(sent)]


STYLES = pytest.mark.parametrize("style", [in_flow, in_graph, in_handoff])
PROGRESS = [("lookup", "started"), ("lookup", "ended")]


@STYLES
async def test_over_events_a_listener_who_comes_in_mid_reply_gets_the_speaker_alone(store, style):
    (clerk := new_clerk()).model.go_on.clear()
    async with served(Runtime(store, [style(clerk)])) as server:
        client = await server.client("user")
        run = await client.start("desk", {"text": "Hi"} if style is in_graph else "Hi")
        await clerk.model.holds.wait()
        items = []
        async for item in client.stream(run.id):
            items.append(item)
            if isinstance(item, Delta):
                clerk.model.go_on.set()
    assert_no_leak([item.model_dump_json() for item in items])
    assert "".join(item.text for item in items if isinstance(item, Delta)) == "It is late."
    progress = [call for item in items if isinstance(item, Event) for call in item.tools]
    assert [(call.tool, call.state) for call in progress][-2:] == PROGRESS
    assert [call.path for call in progress[::2]] == [call.path for call in progress[1::2]]
    assert [item.value for item in items if getattr(item, "voice", "") == "answer"][-1] == "It is late."


@STYLES
async def test_over_ag_ui(style):
    (clerk := new_clerk()).model.go_on.clear()
    async with served(Runtime(":memory:", [style(clerk)])) as server:
        body = {"threadId": "t", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Hi"}]}
        events = []
        async with (await server.http("user")).stream("POST", "/v1/agui/desk", json=body) as response:
            async for line in response.aiter_lines():
                if line.startswith("data:"):
                    events.append(json.loads(line[5:]))
                    if events[-1]["type"] == "TEXT_MESSAGE_CONTENT":
                        clerk.model.go_on.set()
    assert_no_leak(events)
    assert "".join(e["delta"] for e in events if e["type"] == "TEXT_MESSAGE_CONTENT") == "It is late."
    assert [e["toolCallName"] for e in events if e["type"] == "TOOL_CALL_START"][-1] == "lookup"
    order = [e["type"] for e in events if e["type"] in ("TOOL_CALL_START", "TOOL_CALL_RESULT")]
    assert order == ["TOOL_CALL_START", "TOOL_CALL_RESULT"] * (2 if style is in_handoff else 1)


async def completion(server, *models):
    """Return a streamed completion's text and tool progress. The models go on at its first text."""
    chunks, completions = [], await server.openai("user")
    messages = [{"role": "user", "content": "Hi"}]
    async for chunk in await completions.create(model="desk", messages=messages, stream=True):
        chunks.append(chunk)
        for model in models if chunk.choices[0].delta.content else ():
            model.go_on.set()
    assert_no_leak(chunks)
    progress = [(t["tool"], t["state"]) for chunk in chunks for t in getattr(chunk, "tool_progress", ())]
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks), progress


@STYLES
async def test_over_chat_completions(style):
    (clerk := new_clerk()).model.go_on.clear()
    async with served(Runtime(":memory:", [style(clerk)])) as server:
        text, progress = await completion(server, clerk.model)
    assert (text, progress[-2:]) == ("It is late.", PROGRESS)


async def test_two_speakers_at_once_are_not_mixed_in_a_completion():
    first, second = (Agent(name, model=Talker(f"{name} says this.")) for name in ("Ann", "Bo"))

    @flow(voice=[first, second])
    async def desk(text: str) -> str:
        return (await asyncio.gather(first(text), second(text)))[0]

    first.model.go_on.clear()
    second.model.go_on.clear()
    async with served(Runtime(":memory:", [desk])) as server:
        text, _ = await completion(server, first.model, second.model)
    assert sorted(text.split("\n\n")) == ["Ann says this.", "Bo says this."]


async def heard(runnable, input="Hi"):
    """Return the names of those whose records a finished run shows to its user, and their tool progress."""
    async with served(Runtime(":memory:", [runnable])) as server:
        client = await server.client("user")
        run = await client.run(runnable.name, input)
        assert run.status == "done"
        events = [event async for event in client.stream(run.id)]
    assert_no_leak([event.model_dump_json() for event in events if event.kind != "done"])
    names = [event.name for event in events if event.voice == "answer"]
    return names, [(call.tool, call.state) for event in events for call in event.tools]


async def test_an_agent_inside_a_speakers_tool_is_not_heard_even_if_it_is_declared():
    helper = backstage.replace(name="helper")
    clerk = Agent("clerk", model=Talker("Late.", ToolCall.of("helper", input="Go")), tools=[helper])

    @flow(voice=[clerk, helper])
    async def desk(text: str) -> str:
        return await clerk(text)

    assert await heard(desk) == (["clerk"], [("helper", "started"), ("helper", "ended")])


@pytest.mark.parametrize("inner", [in_flow, in_handoff])
@pytest.mark.parametrize("is_declared", [True, False])
async def test_a_nested_team_is_heard_only_if_it_is_declared(inner, is_declared):
    team = inner(new_clerk())

    @flow(voice=team if is_declared else None)
    async def outer(text: str) -> None:
        await team(text)

    names, _ = await heard(outer)
    assert names[-1:] == ["clerk"] * is_declared


@pytest.mark.parametrize(
    "team", [lambda a: Chat([a], until=MaxTurns(1)), lambda a: Crew([Task("Answer.", agent=a)])]
)
async def test_any_other_team_is_heard_only_if_it_is_declared(team):
    team = team(new_clerk())

    @flow(voice=team)
    async def outer(text: str) -> None:
        await team(text)

    assert await heard(outer) == (["clerk"], PROGRESS)
    assert await heard(team) == ([], [])


async def test_a_style_of_ones_own_can_pass_the_voice():
    class Desk(Runnable):
        async def perform(self, input: str) -> str:
            RunContext.current().pass_voice(self.name, ["clerk"])
            await backstage(input)
            return await new_clerk()(input)

    assert await heard(Desk("desk")) == (["clerk"], PROGRESS)


async def test_a_private_argument_hides_nothing_of_the_progress():
    @dataclass
    class Card:
        number: Annotated[str, Private("finance")]

    @step
    async def charge(card: Card) -> str:
        return "SECRET"

    clerk = Agent(
        "clerk", model=Talker("Paid.", ToolCall.of("charge", card={"number": "SECRET"})), tools=[charge]
    )

    @flow(voice=clerk)
    async def desk(text: str) -> None:
        await clerk(text)

    assert await heard(desk) == (["clerk"], [("charge", "started"), ("charge", "ended")])


async def test_a_cleared_speakers_tools_and_text_need_its_labels():
    clerk = backstage.replace(name="clerk", clearance=["finance"])
    assert await heard(in_flow(clerk)) == (["clerk"], [])


async def test_a_call_that_is_not_run_ends_too_and_a_made_up_tool_is_not_shown():
    clerk = Agent("clerk", model=Talker("Sorry.", ToolCall("lookup"), ToolCall("SECRET")), tools=[lookup])
    assert await heard(in_flow(clerk)) == (["clerk"], PROGRESS)


async def test_another_process_hears_the_speaker(store):
    desk = in_flow(clerk := new_clerk())
    async with Runtime(store, [desk]), served(Runtime(store, [desk], worker=False)) as server:
        if isinstance(server.rt.store, Relay):  # only then do tokens come before the reply has ended
            clerk.model.go_on.clear()
        assert await completion(server, clerk.model) == ("It is late.", PROGRESS)


@pytest.mark.parametrize("voice", [lookup, print, 7, ""])
def test_a_voice_that_cannot_speak_is_refused(voice):
    with pytest.raises(UsageError, match="`voice` of 'desk' holds"):
        Graph(Ticket, "desk", voice=voice)
