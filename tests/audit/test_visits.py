"""What a node was given, as the audit tells it and as a fork can change it."""

import asyncio
import operator
from typing import Annotated

import pytest
from pydantic import BaseModel

import sennit
from sennit import END, START, Caller, Graph, Private, Runtime, ask, audit
from sennit.errors import NotFound
from sennit.graph import Send


class Board(BaseModel):
    topic: str = "tea"
    mood: str = ""
    log: Annotated[list[str], operator.add] = []


def side_by_side(rt, *, asks=False, fails_on=None):
    """`slow` is first in the order of merging, but ends only after `quick` has been recorded."""

    async def quick(board: Board):
        return {"mood": "glad", "log": [f"quick {board.topic}"]}

    async def slow(board: Board):
        await rt.has_recorded("quick")
        if asks:
            await ask("Go on?", bool)
        if board.topic == fails_on:
            raise ValueError(board.topic)
        return {"log": [f"slow {board.topic} {board.mood!r}"]}

    graph = Graph(Board, "pair").add_node(slow).add_node(quick).add_node("last", lambda _: {})
    graph.add_edge(START, "slow").add_edge(START, "quick")
    return graph.add_edge(["slow", "quick"], "last").add_edge("last", END)


class Watched(Runtime):
    async def has_recorded(self, name):
        while not [e async for e in self.events(sennit.current().run_id) if e.name == name]:
            await asyncio.sleep(0)


@pytest.fixture
async def rt():
    async with Watched(":memory:") as rt:
        yield rt


async def seq_of(rt, run, name):
    return [e.seq async for e in rt.events(run.id) if e.name == name][-1]


@pytest.mark.parametrize(
    ("options", "status"), [({}, "done"), ({"asks": True}, "waiting"), ({"fails_on": "tea"}, "failed")]
)
async def test_a_node_has_not_read_what_ran_beside_it(rt, options, status):
    run = await rt.run(side_by_side(rt, **options), {})
    visit = await audit.visit(rt, run.id, "/slow#1")
    assert (run.status, visit.state, visit.beside) == (status, {"topic": "tea", "mood": "", "log": []}, 1)
    assert visit.after == ({"topic": "tea", "mood": "", "log": ["slow tea ''"]} if status == "done" else None)


async def test_an_unfinished_node_that_is_last_in_its_round_has_not_read_the_others(rt):
    async def asking(_):
        await ask("Go on?", bool)

    graph = Graph(Board, "g").add_node("a", lambda _: {"mood": "glad"}).add_node("b", asking)
    graph.add_node("c", asking).add_edge(START, "a").add_edge(START, "b").add_edge(["a", "b"], "c")
    run = await rt.run(graph.add_edge("c", END), {})
    assert (await audit.visit(rt, run.id, "/b#1")).state["mood"] == ""
    await rt.answer(run.questions[0].id, True)
    await rt.wait(run.id)
    assert (await audit.visit(rt, run.id, "/c#1")).state["mood"] == "glad"


async def test_a_fork_in_the_middle_of_a_round_gives_its_edit_to_the_rest(rt):
    run = await rt.run(side_by_side(rt), {})
    fork = await rt.fork(run.id, await seq_of(rt, run, "slow") - 1, {"topic": "coffee"})
    assert fork.output.log == ["slow coffee ''", "quick tea"]
    topics = [
        (await audit.visit(rt, fork.id, f"/{name}#1")).state["topic"] for name in ("slow", "quick", "last")
    ]
    assert topics == ["coffee", "tea", "coffee"]


async def test_a_forks_edit_overrules_the_node_that_had_ended_in_its_round(rt):
    run = await rt.run(side_by_side(rt), {})
    long = [f"line {number}" for number in range(20)]  # so that the output could be stored as a recipe
    fork = await rt.fork(run.id, await seq_of(rt, run, "quick"), {"mood": "sad", "log": long})
    expected = {"topic": "tea", "mood": "sad", "log": [*long, "slow tea 'sad'"]}
    assert fork.output.model_dump() == (await audit.state(rt, fork.id))[0].fields == expected


async def test_a_fork_mends_the_state_on_which_one_node_of_a_round_failed(rt):
    run = await rt.run(side_by_side(rt, fails_on="tea", asks=True), {})
    await rt.answer(run.questions[0].id, True)
    await rt.wait(run.id)
    fork = await rt.fork(run.id, await seq_of(rt, run, "pair"), {"topic": "coffee"})
    assert fork.output.log == ["slow coffee ''", "quick tea"]


async def test_an_edit_in_a_round_survives_a_wait_and_a_second_fork(rt):
    run = await rt.run(side_by_side(rt, asks=True), {})
    fork = await rt.fork(run.id, await seq_of(rt, run, "quick"), {"topic": "coffee"})
    second = await rt.fork(fork.id, await seq_of(rt, fork, "fork"), {"mood": "sad"})
    await rt.answer(second.questions[0].id, True)
    assert (await rt.wait(second.id)).output.log == ["slow coffee 'sad'", "quick tea"]


@pytest.mark.parametrize("pause", [lambda g: g.pause_before("b"), lambda g: g.pause_after("a")])
async def test_a_forks_edit_overrules_the_pause_before_it(rt, pause):
    graph = Graph(Board, "g").add_node("a", lambda _: {}).add_node("b", lambda b: {"log": [b.topic, b.mood]})
    run = await rt.run(pause(graph.add_edge(START, "a").add_edge("a", "b").add_edge("b", END)), {})
    await rt.answer(run.questions[0].id, {"topic": "milk", "mood": "glad"})
    await rt.wait(run.id)
    fork = await rt.fork(run.id, (await audit.visit(rt, run.id, "/b#1")).fork_at, {"topic": "coffee"})
    assert fork.output.log == ["coffee", "glad"]
    assert (await audit.visit(rt, fork.id, "/b#1")).state == {"topic": "coffee", "mood": "glad", "log": []}


class Word(BaseModel):
    text: str
    note: Annotated[str, Private("hr")] = "hush"


def fan_out():
    async def spell(word: Word):
        if word.text == "?":
            await ask("Which?", str)
        return {"log": [word.text]}

    def sends(board):
        return [Send("spell", Word(text=text)) for text in board.topic.split()]

    graph = Graph(Board, "fan").add_node(spell).add_node("again", lambda b: {"topic": b.mood, "mood": ""})
    graph.add_conditional_edges(START, sends, ["spell"]).add_edge("spell", "again")
    return graph.add_conditional_edges("again", lambda b: sends(b) or END, ["spell", END])


async def items(rt, run, count, caller=None):
    return [(await audit.visit(rt, run.id, f"/spell#{n + 1}", caller)).item for n in range(count)]


async def test_each_send_has_its_item_in_any_round_ended_or_not(rt):
    run = await rt.run(fan_out(), {"topic": "a b", "mood": "c ? d"})
    assert [item["text"] for item in await items(rt, run, 5)] == ["a", "b", "c", "?", "d"]
    with pytest.raises(NotFound, match="no node at '/spell#6'"):
        await items(rt, run, 6)


async def test_the_items_of_a_fork_are_those_that_its_router_chose_again(rt):
    run = await rt.run(fan_out(), {"topic": "a b"})
    fork = await rt.fork(run.id, (await audit.visit(rt, run.id, "/spell#2")).fork_at, {"topic": "x y z"})
    assert [item["text"] for item in await items(rt, fork, 3)] == fork.output.log == ["x", "y", "z"]


async def test_an_item_hides_its_private_parts(rt):
    operator_ = Caller("ann", "acme", roles={"operator"})
    run = await rt.run(fan_out(), {"topic": "a"}, caller=operator_)
    assert await items(rt, run, 1, operator_) == [{"text": "a", "note": "[private]"}]
