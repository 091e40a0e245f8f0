"""A replay of a replay keeps what was replaced, for as long as the call's input is unchanged."""

from itertools import pairwise
from typing import TypedDict

import pytest

from sennit import (
    END,
    START,
    Agent,
    Caller,
    Chat,
    Crew,
    Graph,
    Runtime,
    Task,
    audit,
    effect,
    flow,
    spawn,
    step,
)
from sennit.chat import MaxTurns
from sennit.models import Rules


@pytest.fixture
async def rt():
    async with Runtime(":memory:") as rt:
        yield rt


def agent(name):
    return Agent(name, model=Rules(lambda _: f"{name} speaks"))


async def first_path(rt, run, kind):
    return next(record.path for record in await rt.store.records(run.id) if record.kind == kind)


@step
async def look(_: str) -> str:
    return "old"


@effect
async def pay(_: str) -> str:
    return "old"


@flow
async def inner(text: str) -> str:
    return await pay(text)


class State(TypedDict):
    text: str


writer = agent("writer")
graph = Graph(State, "graph").add_node("write", lambda _: {"text": "old"})
graph.add_edge(START, "write").add_edge("write", END)


async def in_a_child(text):
    return await (await spawn(inner, text)).result()


async def in_a_graph(text):
    return (await graph({"text": text}))["text"]


@pytest.mark.parametrize("by", ["path", "name"])
@pytest.mark.parametrize(
    ("call", "kind", "name", "value"),
    [
        (look, "step", "look", "new"),
        (pay, "effect", "pay", "new"),
        (inner, "flow", "inner", "new"),
        (writer, "agent", "writer", "new"),
        (writer, "model", None, "new"),
        (in_a_graph, "node", "write", {"text": "new"}),
        (in_a_child, "child", None, "new"),
    ],
)
async def test_a_later_change_leaves_an_earlier_one_standing(rt, call, kind, name, value, by):
    @step
    async def last() -> int:
        return 0

    @flow
    async def job() -> tuple[str, int]:
        return await call("go"), await last()

    run = await rt.wait((await rt.run(job)).id)
    key = name if name and by == "name" else await first_path(rt, run, kind)
    copy = await rt.replay(run.id, {key: value})
    for number in (1, 2):
        source, copy = copy, await rt.replay(copy.id, {"last": number}, offline=True)
        assert copy.output == ("new", number)
    assert [change.name for change in (await audit.diff(rt, source.id, copy.id)).b.changes] == ["last"]


def debate():
    return Chat([agent("writer"), agent("editor")], until=MaxTurns(3), name="debate")


def said(run):
    return [message.value for message in run.output.messages[1:]]


async def test_a_chats_replaced_turn_is_kept(rt):
    first = await rt.replay((await rt.run(debate(), "tea")).id, {"/writer#1": "new"})
    second = await rt.replay(first.id, {"/writer#3": "last"}, offline=True)
    assert said(second) == ["new", "editor speaks", "last"]


async def test_a_replaced_turn_runs_again_once_what_came_before_it_has_changed(rt):
    first = await rt.replay((await rt.run(debate(), "tea")).id, {"/writer#3": "last"})
    second = await rt.replay(first.id, {"/writer#1": "new"})
    assert said(second) == ["new", "editor speaks", "writer speaks"]


async def test_a_replay_that_goes_on_in_a_new_runtime_still_knows_that_something_has_changed(db):
    checked = Graph(State, "checked").add_node("write", lambda _: {"text": "old"})
    checked.add_node("shout", lambda state: {"text": state["text"].upper()}).pause_before("shout")
    for edge in pairwise([START, "write", "shout", END]):
        checked.add_edge(*edge)
    async with Runtime(db, [checked]) as rt:
        run = await rt.run(checked, {"text": ""})
        await rt.answer(run.questions[0].id, True)
        first = await rt.replay((await rt.wait(run.id)).id, {"shout": {"text": "OLD!"}})
        second = await rt.replay(first.id, {"write": {"text": "new"}})
    async with Runtime(db, [checked]) as rt:
        await rt.answer(second.questions[0].id, True)
        assert (await rt.wait(second.id)).output == {"text": "NEW"}


async def test_a_kept_replacement_stays_private(rt):
    spy = Agent("spy", model=Rules(lambda _: "secret"), clearance=["staff"])
    chat = Chat([spy], until=MaxTurns(1), name="spies")
    first = await rt.replay((await rt.run(chat, "go")).id, {"spy": "secret, edited"})
    second = await rt.replay(first.id)
    events = [event async for event in rt.events(second.id, caller=Caller("op", roles=["operator"]))]
    assert said(second) == ["secret, edited"]
    assert "secret" not in repr([(event.value, event.details) for event in events])


async def test_a_crews_replaced_worker_is_kept(rt):
    crew = Crew([Task("Write", agent=agent("writer")), Task("Edit", agent=agent("editor"))], name="crew")
    first = await rt.replay((await rt.run(crew, {})).id, {"editor": "new"})
    assert (await rt.replay(first.id, offline=True)).output == first.output


async def test_a_rerun_of_the_call_around_a_replaced_one_does_its_work(rt):
    @flow
    async def both() -> list[str]:
        return [await writer("go"), await look("go")]

    @flow
    async def job() -> list[str]:
        return await both()

    first = await rt.replay((await rt.run(job)).id, {"writer": "new"})
    second = await rt.replay(first.id, rerun=[await first_path(rt, first, "flow")])
    assert second.output == ["writer speaks", "old"]
