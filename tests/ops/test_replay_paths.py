"""A replay changes one call by its path, and a copy is refused before it is made if a value does not fit."""

import asyncio
import operator
from itertools import count
from typing import Annotated

import pytest
from pydantic import BaseModel

import sennit
from sennit import (
    END,
    START,
    Agent,
    Caller,
    Graph,
    Private,
    Runtime,
    Send,
    Setting,
    ask,
    audit,
    effect,
    flow,
    step,
)
from sennit.errors import Conflict, InvalidValue, UsageError
from sennit.models import Rules, ToolCall
from sennit.testing import Script

OPERATOR = Caller("op", roles=["operator"])


async def paths(rt, run, kind, caller=None):
    return [event.path async for event in rt.events(run.id, caller=caller) if event.kind == kind]


@pytest.fixture
async def rt():
    async with Runtime(":memory:") as rt:
        yield rt


@pytest.fixture
def draw():
    numbers = count(2, 2)

    @step
    async def draw() -> int:
        return next(numbers)

    return draw


@pytest.fixture
def thrice(draw):
    @flow
    async def thrice() -> list[int]:
        return [await draw() for _ in range(3)]

    return thrice


@pytest.mark.parametrize("caller", [None, OPERATOR])
async def test_a_path_is_one_call_and_a_name_is_all(store, thrice, caller):
    async with Runtime(store, [thrice]) as rt:
        run = await rt.run(thrice)
        third = (await paths(rt, run, "step", caller))[2]
        assert (await rt.replay(run.id, {third: 100}, caller=caller)).output == [2, 4, 100]
        assert (await rt.replay(run.id, {"draw": 100}, caller=caller)).output == [100, 100, 100]
        assert (await rt.replay(run.id, {"draw": 1, third: 100}, caller=caller)).output == [1, 1, 100]
        assert (await rt.replay(run.id, {"draw": 1}, rerun=[third], caller=caller)).output == [1, 1, 8]
        assert (await rt.replay(run.id, rerun=[third], caller=caller)).output == [2, 4, 10]


async def test_an_operator_cannot_try_out_an_unmasked_path(rt, thrice):
    run = await rt.run(thrice)
    with pytest.raises(UsageError, match="has no call at"):
        await rt.replay(run.id, {(await paths(rt, run, "step"))[0]: 1}, caller=OPERATOR)


async def test_one_of_equal_parallel_calls_is_replaced(rt, draw):
    @flow
    async def together() -> list[int]:
        return list(await asyncio.gather(draw(), draw(), draw()))

    run = await rt.run(together)
    for index, path in enumerate(sorted(await paths(rt, run, "step"))):
        expected = [100 if at == index else value for at, value in enumerate(run.output)]
        assert (await rt.replay(run.id, {path: 100})).output == expected


async def test_a_longer_loop_does_not_get_the_result_that_was_replaced(rt, draw):
    @flow
    async def until_four() -> list[int]:
        drawn = [await draw()]
        while drawn[-1] < 4:
            drawn.append(await draw())
        return drawn

    run = await rt.run(until_four)
    assert (await rt.replay(run.id, {(await paths(rt, run, "step"))[1]: 0})).output == [2, 0, 6]


class Tally(BaseModel):
    seen: Annotated[list[int], operator.add] = []
    label: str = ""


def fan_out():
    graph = Graph(Tally, name="fan").add_node("work", lambda item: {"seen": [item]}).add_edge("work", END)
    return graph.add_conditional_edges(START, lambda _: [Send("work", n) for n in (1, 2, 3)], ["work"])


def loop(draw):
    async def work(state):
        return {"seen": [await draw()]}

    graph = Graph(Tally, name="loop").add_node(work).add_edge(START, "work")
    return graph.add_conditional_edges("work", lambda s: "work" if len(s.seen) < 3 else END, ["work", END])


async def test_one_send_is_replaced(rt):
    run = await rt.run(fan_out(), {})
    assert (await rt.replay(run.id, {"/work#2": {"seen": [9]}})).output.seen == [1, 9, 3]
    assert (await rt.replay(run.id, {"/work#2": [{"seen": [8]}, {"seen": [9]}]})).output.seen == [1, 8, 9, 3]


async def test_one_visit_of_a_node_is_replaced_or_run_again_with_its_steps(rt, draw):
    run = await rt.run(loop(draw), {})
    assert (await rt.replay(run.id, {"/work#2": {"seen": [9]}})).output.seen == [2, 9, 6]
    assert (await rt.replay(run.id, rerun=["/work#2"])).output.seen == [2, 8, 6]


async def test_one_tool_call_is_replaced(rt, draw):
    def reply(messages):
        results = [message.content for message in messages if message.role == "tool"]
        return " ".join(results) if len(results) == 2 else ToolCall("draw")

    run = await rt.run(Agent("a", model=Rules(reply), tools=[draw]), "go")
    assert (await rt.replay(run.id, {(await paths(rt, run, "step"))[1]: 100})).output == "2 100"


async def test_one_model_call_is_replaced_or_asked_again(rt, draw):
    agent = Agent("a", model=Script([ToolCall("draw"), "first", "second", "third"]), tools=[draw])
    run = await rt.run(agent, "go")
    first, last = await paths(rt, run, "model")
    typed = await rt.replay(run.id, {first: "typed"})
    assert (typed.output, typed.usage.model_calls) == ("typed", 0)
    assert (await rt.replay(run.id, rerun=[last])).output == "second"
    assert (await rt.replay(run.id, {last: Rules(lambda _: "other")})).output == "other"
    calls = {"content": "Again.", "calls": [{"name": "draw", "arguments": "{}"}]}
    assert (await rt.replay(run.id, {last: calls})).output == "third"


async def test_one_of_equal_questions_is_answered_otherwise(rt):
    @flow
    async def twice() -> list[int]:
        return [await ask("How many?", int) for _ in range(2)]

    run = await rt.run(twice)
    for answer in (1, 2):
        await rt.answer(run.questions[0].id, answer)
        run = await rt.wait(run.id)
    assert (await rt.replay(run.id, {(await paths(rt, run, "answer"))[1]: 7})).output == [1, 7]
    with pytest.raises(InvalidValue, match="valid integer"):
        await rt.replay(run.id, {"How many?": "many"})


async def test_a_replay_that_never_reaches_a_path_fails_and_says_so(rt, draw):
    @flow
    async def branching() -> int:
        return await draw() if await draw() == 2 else 0

    run = await rt.run(branching)
    first, second = await paths(rt, run, "step")
    for options in ({"replace": {first: 5, second: 6}}, {"replace": {first: 5}, "rerun": [second]}):
        copy = await rt.replay(run.id, **options)
        assert copy.error.type == "Diverged" and "without changing the call of 'draw'" in copy.error.message
        changes = (await audit.diff(rt, run.id, copy.id)).b.changes
        assert [change.path for change in changes] == [first, None]


async def test_a_path_that_cannot_be_changed_is_refused(rt):
    @flow
    async def job() -> None:
        await effect(name="pay")(lambda: "paid")()
        await sennit.sleep(0)

    run = await rt.run(job)
    [pay], [sleep] = await paths(rt, run, "effect"), await paths(rt, run, "sleep")
    for options, message in [
        ({"replace": {"/nowhere#1": 1}}, "no call at '/nowhere#1'"),
        ({"replace": {sleep: 1}}, "no result that can be replaced"),
        ({"rerun": [pay]}, "safely be done again"),
    ]:
        with pytest.raises(UsageError, match=message):
            await rt.replay(run.id, **options)


class Order(BaseModel):
    total: int
    card: Annotated[str, Private("finance")]


@step
async def look_up() -> Order:
    return Order(total=5, card="4111")


margin = Setting("margin of a quote", 2)


@flow
async def quote() -> int:
    return (await look_up()).total + await margin()


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        ({"look_up": {"total": "five", "card": ""}}, "total: Input should be a valid integer"),
        ({"look_up": {"total": 5}}, "card: Field required"),
        ({"margin of a quote": []}, "'margin of a quote' is not a valid int"),
    ],
)
async def test_a_replacement_of_the_wrong_type_makes_no_run(rt, replace, message):
    run = await rt.run(quote)
    with pytest.raises(InvalidValue, match=message):
        await rt.replay(run.id, replace)
    assert len(await rt.runs()) == 1


async def test_a_change_of_the_wrong_type_to_a_graph_makes_no_run(rt):
    run = await rt.run(fan_out(), {})
    with pytest.raises(InvalidValue, match="'label' in the edited state"):
        await rt.fork(run.id, 2, {"label": 5})
    with pytest.raises(InvalidValue, match="'seen' in the replacement for 'work'"):
        await rt.replay(run.id, {"work": {"seen": ["x"]}})
    with pytest.raises(InvalidValue, match="Did you mean 'seen'"):
        await rt.replay(run.id, {"/work#1": {"seem": []}})
    assert len(await rt.runs()) == 1


async def test_a_replacement_is_as_private_as_what_it_replaces(rt):
    run = await rt.run(quote)
    copy = await rt.replay(run.id, {"look_up": {"total": 6, "card": "5500"}})
    seen = repr([event async for event in rt.events(copy.id, caller=OPERATOR)])
    seen += repr(await audit.diff(rt, run.id, copy.id, OPERATOR))
    assert "'5500'" not in seen and "'4111'" not in seen


async def test_the_same_id_twice_is_one_copy(store, thrice):
    async with Runtime(store, [thrice]) as rt:
        runs = [await rt.run(thrice, id="r", caller=Caller("ann", tenant)) for tenant in ("a", "b")]
        for run in runs:
            twins = [rt.replay("r", {"draw": 1}, id="x", tenant=run.tenant) for _ in range(2)]
            assert {(copy.id, copy.tenant) for copy in await asyncio.gather(*twins)} == {("r~x", run.tenant)}
        with pytest.raises(Conflict, match="other changes"):
            await rt.replay("r", {"draw": 2}, id="x", tenant="a")
        assert [(await rt.fork("r", 2, id="y", tenant="a")).id for _ in range(2)] == ["r~y", "r~y"]
        assert len(await rt.runs(tenant="a")) == 3
