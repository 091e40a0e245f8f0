import copy
import json
import operator
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Annotated, TypedDict
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field, field_validator, model_validator

from sennit import END, START, Agent, Caller, Graph, Keep, Private, Runtime, Send, ask, step
from sennit.errors import GraphError, InvalidValue
from sennit.testing import Script
from tests.kit import answer, events, run


def chain(state, *nodes):
    graph, names = Graph(state, name="g"), [f"n{index}" for index in range(len(nodes))]
    for name, node in zip(names, nodes, strict=True):
        graph.add_node(name, node)
    for source, target in zip([START, *names], [*names, END], strict=True):
        graph.add_edge(source, target)
    return graph


async def pause(_):
    await ask("Go?", bool)


class Line(BaseModel):
    quantity: int = 1


class Basket(BaseModel):
    tags: list[str] = ["a"]
    by_name: dict[str, list[int]] = {"a": [1]}
    seen: set[int] = {1}
    lines: list[Line] = [Line()]


@pytest.mark.parametrize(
    "mutate", [lambda s: s.tags.append("b"), lambda s: s.by_name["a"].clear(), lambda s: s.seen.add(2)]
)
async def test_changing_a_container_in_place_is_an_error(mutate):
    with pytest.raises(GraphError, match="read-only"):
        await chain(Basket, mutate)({})


async def test_anything_else_that_is_mutable_is_copied():
    def mutate(s):
        s.lines[0].quantity = 9
        s.tags = []
        copy.deepcopy(s).by_name["a"].append(2)
        assert json.dumps(s.by_name) == '{"a": [1]}'

    final = await chain(
        Basket, mutate, lambda s: {"tags": [*s.tags, str(s.lines[0].quantity)], "seen": s.seen}
    )({})
    assert final == Basket(tags=["a", "1"])
    final.tags.append("the result is the caller's own")


async def test_a_node_may_return_the_state_itself():
    class State(BaseModel):
        n: int = 0
        log: Annotated[list[str], operator.add] = ["a"]

    graph = chain(State, lambda s: s.model_copy(update={"n": 1}), lambda s: State(n=s.n, log=[*s.log, "b"]))
    assert await graph({}) == State(n=1, log=["a", "b"])


def in_place(items, more):
    items.extend(more)
    return items


def add_one(items: list[str], item: str) -> list[str]:
    return [*items, item]


LONG = "x" * 300


@pytest.mark.parametrize(
    ("annotation", "change", "final"),
    [
        (Annotated[list[str], in_place], [LONG], [LONG] * 3),
        (Annotated[list[str], add_one], LONG, [LONG] * 3),
        (Annotated[list[str], lambda items, item: [*items, item]], LONG, [LONG] * 3),
        (Annotated[list[str], lambda old, new: (old + new)[-2:]], [LONG], [LONG] * 2),
        (Annotated[list[Line], operator.iadd], [Line()] * 9, [Line()] * 27),
        (Annotated[dict[str, str], operator.or_], {"a": LONG}, {"a": LONG}),
        (Annotated[set[int], operator.or_], {1}, {1}),
        (Annotated[str, operator.add], LONG, LONG * 3),
        (Annotated[int, operator.add], 2, 6),
        (Annotated[int, max], -2, -2),
        (str, LONG, LONG),
    ],
)
async def test_a_reducer_is_applied_once_for_routers_resumes_and_readers(db, annotation, change, final):
    graph = Graph(TypedDict("State", {"field": annotation}), name="g").add_edge(START, "a")
    for name, following in (("a", "b"), ("b", "c"), ("c", END)):
        graph.add_node(name, lambda _: {"field": change})
        graph.add_conditional_edges(name, lambda _, to=following: to, [following])
    graph.pause_before("c")
    done = await answer(db, graph, (await run(db, graph, {})).questions[0], True)
    assert done.output == {"field": final}
    async with Runtime(db, worker=False) as without_code:
        plain = (await without_code.get(done.id)).output
    assert graph.output_codec.decode(json.dumps(plain), "it") == {"field": final}


async def test_rich_values_and_random_defaults_survive_a_restart(db):
    class State(BaseModel):
        id: UUID = Field(default_factory=uuid4)
        values: tuple[datetime, set[int], Decimal, Path, bytes] | None = None

    values, seen = (datetime.now(UTC), {1}, Decimal("1.10"), Path("a"), b"\xff"), []
    graph = chain(State, lambda s: seen.append(s.id) or {"values": values}, pause)
    done = await answer(db, graph, (await run(db, graph, {})).questions[0], True)
    assert done.output == State(id=seen[0], values=values)


class Checked(BaseModel):
    name: str
    low: int = Field(0, ge=0)
    high: int = 5
    few: Annotated[list[int], operator.add, Field(max_length=2)] = []

    @field_validator("name")
    @classmethod
    def tidy(cls, name):
        return name.strip()

    @model_validator(mode="after")
    def ordered(self):
        assert self.low <= self.high, "low is above high"
        return self


@pytest.mark.parametrize(
    ("change", "message"),
    [({"low": -1}, "greater than or equal"), ({"low": 6}, "above high"), ({"few": [1, 2, 3]}, "at most 2")],
)
async def test_a_change_must_pass_the_states_own_checks(change, message):
    with pytest.raises(InvalidValue, match=message):
        await chain(Checked, lambda _: change)({"name": "a"})


async def test_validators_shape_input_and_changes():
    graph = chain(Checked, lambda s: {"name": f" <{s.name}> ", "low": 8, "high": 9})
    assert (await graph({"name": " a "})).name == "<a>"
    with pytest.raises(InvalidValue, match="lacks 'name'"):
        await graph({})


class Talk(BaseModel):
    text: str = ""
    topic: Annotated[str, Keep] = ""
    id: Annotated[UUID, Keep] = Field(default_factory=uuid4)
    notes: Annotated[list[str], operator.add, Keep] = []


async def note(s):
    return {"notes": [s.text], **({"topic": s.text} if not s.topic else {})}


async def approve(s):
    if s.text == "refund":
        await ask("Refund?", bool)
        return {"notes": ["approved"]}
    return None


async def test_kept_fields_carry_over_on_their_thread_only(store):
    graph = chain(Talk, note)
    first = await run(store, graph, {"text": "a"}, thread="t")
    second = await run(store, graph, {"text": "b", "notes": ["given"]}, thread="t")
    assert second.output == Talk(text="b", topic="a", id=first.output.id, notes=["a", "given", "b"])
    assert (await run(store, graph, Talk(text="c"), thread="t")).output.id == first.output.id
    assert (await run(store, graph, {"text": "c"}, thread="u")).output.notes == ["c"]
    assert (await run(store, graph, {"text": "d"})).output.notes == ["d"]


async def test_a_late_approval_does_not_erase_a_follow_up(store):
    graph = chain(Talk, note, approve)
    waiting = await run(store, graph, {"text": "refund"}, thread="t")
    assert (await run(store, graph, {"text": "news?"}, thread="t")).output.notes == ["refund", "news?"]
    assert (await answer(store, graph, waiting.questions[0], True)).output.notes == ["refund", "approved"]
    last = await run(store, graph, {"text": "bye"}, thread="t")
    assert last.output.notes == ["refund", "news?", "approved", "bye"]


@pytest.mark.slow
async def test_a_long_thread_takes_about_linear_space(tmp_path):
    async def size(turns):
        db, graph = tmp_path / f"{turns}.db", chain(Talk, note)
        async with Runtime(db, [graph]) as rt:
            for turn in range(turns):
                last = await rt.run(graph, {"text": f"{turn:0500}"}, thread="t")
        assert last.output.notes == [f"{turn:0500}" for turn in range(turns)]
        return db.stat().st_size

    # The first turns fill pages that an empty store has already, so they would seem cheaper than they are.
    small, middle, large = [await size(turns) for turns in (20, 70, 120)]
    assert large - middle < 1.25 * (middle - small)


class CaseModel(BaseModel):
    text: str = "hello"
    reasons: Annotated[list[str], operator.add, Private("staff")] = []


class CaseDict(TypedDict):
    text: str
    reasons: Annotated[list[str], operator.add, Private("staff")]


@pytest.mark.parametrize("state", [CaseModel, CaseDict])
async def test_a_private_field_reaches_no_agent_question_event_or_output(db, state):
    model, user = Script(["ok"]), Caller("u")
    graph = Graph(state, name="g").add_node("note", lambda _: {"reasons": ["fraud" * 99]})
    graph.add_node("reply", Agent("reply", model=model), output="text").pause_after("reply")
    graph.add_edge(START, "note").add_edge("note", "reply").add_edge("reply", END)
    waiting = await run(db, graph, {"text": "hello", "reasons": ["fraud"]}, caller=user)
    await answer(db, graph, waiting.questions[0], {"text": "edited"})
    for runnables in ([graph], []):
        async with Runtime(db, runnables) as rt:
            done = await rt.get(waiting.id, caller=user)
            assert "fraud" in str((await rt.get(done.id, caller=Caller("u", roles=["staff"]))).output)
        visible = (
            model.requests,
            waiting.questions,
            done.input,
            done.output,
            await events(db, done, caller=user),
        )
        assert "hello" in str(model.requests)
        assert "fraud" not in str(visible)


@pytest.mark.parametrize(
    "wire",
    [
        lambda g: g.add_node("a", step(name="a")(lambda _: {"reasons": ["fraud"]})),
        lambda g: g.add_node("a", Agent("a", model=Script([["fraud"]]), output=list[str]), output="reasons"),
    ],
)
async def test_what_is_on_its_way_into_a_private_field_is_private(wire):
    graph = wire(Graph(CaseDict)).add_node("b", lambda _: None).add_edge(START, "a").add_edge("b", END)
    graph.add_conditional_edges("a", lambda state: Send("b", state), ["b"])
    async with Runtime(":memory:") as rt:
        started = await rt.start(graph, {"text": "hi"}, caller=Caller("u"))
        assert "fraud" not in str([item async for item in rt.stream(started.id, caller=Caller("u"))])
        assert (await rt.get(started.id)).output["reasons"] == ["fraud"]


def test_a_nested_graph_must_keep_a_shared_field_private():
    with pytest.raises(GraphError, match="Mark it in both"):
        chain(CaseDict, chain(TypedDict("Open", {"reasons": list[str]}), lambda _: None)).check()


@pytest.mark.parametrize(("start", "final"), [([], ["b", "b"]), (["a"], ["a", "b", "b"])])
async def test_a_nested_graph_with_no_reducer_is_not_counted_twice(start, final):
    child = chain(TypedDict("Child", {"log": list[str]}), lambda s: {"log": [*s["log"], "b"]})
    parent = chain(
        TypedDict("Parent", {"log": Annotated[list[str], operator.add]}), child, lambda s: s, child
    )
    assert await parent({"log": start}) == {"log": final}


@pytest.mark.parametrize(
    "copy_of",
    [lambda xs: xs, lambda xs: xs[:1], list, partial(operator.add, []), lambda xs: operator.add(xs, [])],
)
async def test_a_mutable_item_is_copied_however_it_is_reached(copy_of):
    def mutate(s):
        copy_of(s.lines)[-1].quantity = 9
        assert s.lines[0].quantity == 9

    assert await chain(Basket, mutate)({}) == Basket()


async def test_a_router_cannot_change_the_state_that_the_next_node_sees():
    class Plain(BaseModel):
        n: int = 0

    def router(state):
        state.n = 99
        return "read"

    graph = Graph(Plain).add_node("read", lambda state: {"n": state.n + 1}).add_edge("read", END)
    assert (await graph.add_conditional_edges(START, router, ["read"])({})).n == 1
