"""A reader and a copy get the state that the class's validators made, and the jumps that a node made."""

import operator
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, field_validator, model_validator

from sennit import END, START, Caller, Command, Graph, Keep, Private, Runtime, Send, audit
from sennit.errors import InvalidValue
from sennit.graph.schema import in_this_process

OPERATOR = Caller("op", roles=["operator"])


@pytest.fixture
async def rt():
    async with Runtime(":memory:") as rt:
        yield rt


class Post(BaseModel):
    title: str = "a b"
    slug: str = ""
    latest: Annotated[list[str], operator.add, Keep] = []
    low: int = 0
    high: int = 5
    pin: Annotated[str, Private("hr")] = "4711"

    @model_validator(mode="after")
    def _in_step(self):
        if self.low > self.high:
            raise ValueError("low is above high")
        self.slug = self.title.replace(" ", "-")
        return self

    @field_validator("latest")
    @classmethod
    def _last_two(cls, latest):
        return latest[-2:]


def posts(seen):
    def node(name, change):
        async def action(post: Post):
            seen[f"/{name}#1"] = post.model_dump()
            return change

        return name, action

    graph = Graph(Post, "posts").add_node(*node("name", {"title": "x y", "high": 9, "latest": ["1", "2"]}))
    graph.add_node(*node("left", {"latest": ["3"]})).add_node(*node("right", {"latest": ["4"]}))
    graph.add_node(*node("last", None)).add_edge(START, "name").add_edge("last", END)
    return graph.add_edge("name", "left").add_edge("name", "right").add_edge(["left", "right"], "last")


async def seq_of(rt, run, name):
    return [event.seq async for event in rt.events(run.id) if event.name == name][-1]


async def test_a_node_is_shown_the_values_that_validators_worked_out(rt):
    graph = posts(seen := {})
    for _ in range(2):  # the second run starts from what the thread has kept
        run = await rt.run(graph, {}, thread="t")
        assert {path: (await audit.visit(rt, run.id, path)).state for path in seen} == seen
    assert (seen["/last#1"]["slug"], seen["/last#1"]["latest"]) == ("x-y", ["3", "4"])
    assert (await audit.visit(rt, run.id, "/left#1")).after["latest"] == ["2", "3"]
    assert (await audit.state(rt, run.id))[0].fields == run.output.model_dump()
    assert (await audit.visit(rt, run.id, "/last#1", OPERATOR)).state["pin"] == "[private]"


async def test_without_the_code_such_a_value_is_not_guessed(rt):
    run = await rt.run(posts({}), {})
    del in_this_process["posts", *Post.model_fields]
    state = (await audit.visit(rt, run.id, "/last#1")).state
    assert (state["title"], state["slug"], state["latest"]) == ("x y", "[needs the code]", "[needs the code]")


async def test_an_edit_is_judged_by_the_validators_against_the_state_at_its_point(rt):
    run = await rt.run(posts({}), {})
    with pytest.raises(InvalidValue, match="low is above high") as refusal:
        await rt.fork(run.id, 2, {"low": 7}, caller=OPERATOR)
    assert "4711" not in str(refusal.value) and len(await rt.runs()) == 1
    for name in ("name", "left", "last"):
        assert (await rt.fork(run.id, await seq_of(rt, run, name), {"low": 7})).output.low == 7


class Case(BaseModel):
    size: int = 0
    log: Annotated[list[str], operator.add] = []

    @field_validator("size")
    @classmethod
    def _is_small(cls, size):
        if size > 100:
            raise ValueError("it is too large")
        return size


def cases(*, has_router=False):
    async def sort(_) -> Command[Literal["pay", "refuse", "tell"]]:
        return Command({"size": 1}, ["pay", Send("tell", "a")])

    graph = Graph(Case, "cases").add_node(sort).add_edge(START, "sort")
    graph.add_node("tell", lambda item: {"log": [f"tell {item}"]}).add_edge("tell", END)
    for name in ("pay", "refuse"):
        graph.add_node(name, lambda case, name=name: {"log": [f"{name} {case.size}"]}).add_edge(name, END)
    if has_router:
        graph.add_conditional_edges("sort", lambda case: Send("tell", case.size), ["tell"])
    return graph


@pytest.mark.parametrize(
    ("replacement", "log"),
    [
        ({"size": 2}, ["pay 2", "tell a"]),
        (Command({"size": 2}, ["refuse", Send("tell", "b")]), ["refuse 2", "tell b"]),
        ({"update": {"size": 2}, "goto": "refuse"}, ["refuse 2"]),
        (Command({"size": 2}), []),
    ],
)
async def test_a_replaced_node_keeps_its_jumps_unless_it_is_given_others(rt, replacement, log):
    run = await rt.run(cases(), {})
    assert (await rt.replay(run.id, {"sort": replacement})).output.log == log


async def test_the_router_of_a_replaced_node_chooses_again_beside_its_jumps(rt):
    run = await rt.run(cases(has_router=True), {})
    for size in (2, 3):  # a replay of a replay
        run = await rt.replay(run.id, {"sort": {"size": size}})
        assert run.output.log == [f"pay {size}", "tell a", f"tell {size}"]


async def test_a_replacement_cannot_jump_elsewhere_or_pass_a_validator(rt):
    run = await rt.run(cases(), {})
    with pytest.raises(InvalidValue, match="jumps to 'pai'"):
        await rt.replay(run.id, {"sort": Command(goto="pai")})
    assert "it is too large" in (await rt.replay(run.id, {"sort": {"size": 101}})).error.message
