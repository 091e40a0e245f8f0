"""Every style in every position: it waits, resumes after a restart, and shares one budget and one stream."""

import asyncio
from dataclasses import dataclass

import pytest

from sennit import END, START, Agent, Chat, Crew, Graph, Limits, Runtime, Task, ask, effect, flow
from sennit.chat import MaxTurns, Member, Person
from sennit.models import ToolCall
from tests.kit import answer, events, resume, run
from tests.teams.team_kit import COST, TOKENS, Billed

CALLS = ["opener", "before", "after", "closer"]
"""The model calls in order. The middle two are the inner style's, and have a question between them."""


@dataclass
class Note:
    text: str


class Team:
    """Builds the styles, and lists the model calls that really happen."""

    def __init__(self):
        self.calls = []
        self.may_speak = asyncio.Event()
        self.may_speak.set()

    def model(self, *replies):
        """Its replies are (name, value): the first, then the second once it has a tool's result."""

        async def reply(messages):
            await self.may_speak.wait()
            name, value = replies[messages[-1].role == "tool"]
            self.calls.append(name)
            heard = " ".join(message.content for message in messages)
            return value or f"{name} heard the result" if "<result>" in heard or value else f"{name} spoke"

        return Billed(reply)

    def agent(self, name):
        return Agent(name, model=self.model((name, "<result>" if name == "after" else None)))


def inner_agent(team):
    @effect(approve=True)
    async def publish() -> str:
        return "published"

    model = team.model(("before", ToolCall.of("publish")), ("after", "<result>"))
    return Agent("inner", model=model, tools=[publish])


def inner_chat(team):
    members = [team.agent("before"), Person("person", output=bool), team.agent("after")]
    return Chat(members, name="inner", until=MaxTurns(2))


def inner_crew(team):
    tasks = [Task("Start", team.agent("before"), sign_off=True), Task("Finish", team.agent("after"))]
    return Crew(tasks, name="inner")


def inner_graph(team):
    async def confirm(state):
        assert await ask("Go on?", bool)

    graph = Graph(Note, name="inner").add_node(confirm)
    for name in ("before", "after"):
        graph.add_node(name, team.agent(name), input=lambda s: s.text, output="text")
    graph.add_edge(START, "before").add_edge("before", "confirm")
    return graph.add_edge("confirm", "after").add_edge("after", END)


def inner_flow(team):
    @flow
    async def inner(text: str) -> str:
        text = await team.agent("before")(text)
        assert await ask("Go on?", bool)
        return await team.agent("after")(text)

    return inner


def input_of(inner):
    return {"text": "go"} if isinstance(inner, Graph) else "go"


def as_node(team, inner):
    graph = Graph(Note, name="outer")
    output = None if isinstance(inner, Graph) else "text"
    graph.add_node("inner", inner, input=lambda s: input_of(inner), output=output)
    for name in ("opener", "closer"):
        graph.add_node(name, team.agent(name), input=lambda s: s.text, output="text")
    graph.add_edge(START, "opener").add_edge("opener", "inner")
    return graph.add_edge("inner", "closer").add_edge("closer", END)


def as_tool(team, inner):
    arguments = {"text": "go"} if inner.kind in ("graph", "flow") else {"input": "go"}
    model = team.model(("opener", ToolCall.of("inner", **arguments)), ("closer", None))
    return Agent("outer", model=model, tools=[inner])


def as_member(team, inner):
    member = Member(inner, input=lambda messages: input_of(inner)) if isinstance(inner, Graph) else inner
    return Chat([team.agent("opener"), member, team.agent("closer")], name="outer", until=MaxTurns(3))


def as_worker(team, inner):
    input = (lambda inputs, outputs: input_of(inner)) if isinstance(inner, Graph) else None
    work = Task("Work", inner, input=input)
    return Crew([Task("Open", team.agent("opener")), work, Task("Close", team.agent("closer"))], name="outer")


def as_call(team, inner):
    @flow
    async def outer(text: str) -> str:
        await team.agent("opener")(text)
        return await team.agent("closer")(await inner(input_of(inner)))

    return outer


@pytest.fixture(params=[inner_agent, inner_chat, inner_crew, inner_graph, inner_flow])
def style(request):
    return request.param


@pytest.fixture(params=[as_node, as_tool, as_member, as_worker, as_call])
def build(request, style):
    """Each restart gets new objects, as a new process would."""
    return lambda team: request.param(team, style(team))


async def test_it_waits_inside_and_resumes_after_a_restart_on_one_stream(db, build):
    team = Team()
    outer = build(team)
    waiting = await run(db, outer, input_of(outer))
    [question] = waiting.questions
    assert (waiting.status, question.run_id, team.calls) == ("waiting", waiting.id, CALLS[:2])
    earlier = await events(db, waiting)

    # Deltas are not stored, so the models hold back until the stream is being read.
    team.may_speak.clear()
    async with Runtime(db, [build(team)]) as rt:
        await rt.answer(question.id, True)
        streamed = []
        async for item in rt.stream(waiting.id, after=earlier[-1].seq):
            team.may_speak.set()
            streamed.append(item)
        [done] = await rt.runs()

    assert team.calls == CALLS
    assert "closer heard the result" in str(done.output)
    assert (done.usage.model_calls, done.usage.tokens) == (4, 4 * TOKENS)
    assert done.usage.cost == pytest.approx(4 * COST)
    # A listener who joins a reply that has no text yet gets an empty delta.
    texts = [item.text for item in streamed if item.kind == "delta" and item.text]
    assert texts == ["<result>", "closer heard the result"]
    journal = earlier + [item for item in streamed if item.seq is not None]
    assert journal == await events(db, done)
    assert [event.kind for event in journal if event.kind in ("model", "asked")] == [
        *("model", "model", "asked", "model", "model")
    ]


async def test_one_budget_counts_the_calls_outside_and_inside(db, build):
    team = Team()
    outer = build(team)
    waiting = await run(db, outer, input_of(outer), limits=Limits(model_calls=2))
    stopped = await answer(db, build(team), waiting.questions[0], True)
    assert (stopped.error.type, team.calls) == ("LimitReached", CALLS[:2])

    stopped = await resume(db, build(team), stopped, limits=Limits(model_calls=3))
    assert (stopped.error.type, team.calls) == ("LimitReached", CALLS[:3])

    done = await resume(db, build(team), stopped, limits=Limits(model_calls=4))
    assert (done.status, team.calls) == ("done", CALLS)
    assert done.usage.cost == pytest.approx(4 * COST)
