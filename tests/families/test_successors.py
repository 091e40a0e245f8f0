import asyncio
import logging
import operator
from dataclasses import dataclass, field, replace
from typing import Annotated, TypedDict

import pytest

import sennit
from sennit import (
    END,
    START,
    Caller,
    Graph,
    Keep,
    Limits,
    Runtime,
    audit,
    continue_as_new,
    effect,
    flow,
    saga,
    spawn,
    step,
    wait_for,
)
from sennit.models import Rules, ToolCall
from sennit.testing import FakeClock
from tests.core.test_limits import counting


@step
async def check(n: int) -> int:
    return n


@flow
async def monitor(n: int) -> str:
    await sennit.sleep(60)
    await check(n)
    await continue_as_new(n + 1)


@flow
async def countdown(n: int) -> str:
    return await continue_as_new(n - 1) if n else "lift-off"


async def latest(rt, run):
    while (run := await rt.wait(run.id)).successor:
        run = await rt.get(run.successor)
    return run


async def wake(rt, clock, run, times):
    for _ in range(times):
        clock.advance(60)
        run = await latest(rt, run)
    return run


async def test_a_successor_has_the_thread_caller_and_context_and_an_empty_journal(store):
    @flow
    async def job(is_first: bool) -> list:
        if is_first:
            await check(1)
            await continue_as_new(False)
        here = sennit.current()
        return [here.thread, here.caller.id, here.tenant, here.context, await sennit.history()]

    async with Runtime(store, [job]) as rt:
        first = await rt.run(job, True, "c1", caller=Caller("ann", "acme"), context={"a": 1})
        last = await latest(rt, first)
        assert (first.status, first.output, first.successor) == ("done", None, last.id)
        assert (last.output, last.usage.steps) == (["c1", "ann", "acme", {"a": 1}, []], 0)


async def test_except_does_not_catch_it(store):
    @flow
    async def job(n: int) -> str:
        try:
            return await continue_as_new(0) if n else "second"
        except Exception:
            return "caught"

    async with Runtime(store, [job]) as rt:
        assert (await latest(rt, await rt.run(job, 1))).output == "second"


async def test_a_successor_keeps_unread_messages_and_events(store):
    @flow
    async def job(had: list) -> list:
        if not had:
            await sennit.sleep(60)
            await continue_as_new([await wait_for("tick")])
        return [*had, await wait_for("tick"), *await sennit.receive()]

    async with Runtime(store, [job], clock=(clock := FakeClock())) as rt:
        run = await rt.run(job, [])
        await rt.send(run.id, "hello")
        for n in (1, 2):
            await rt.publish("tick", n)
        assert (await wake(rt, clock, run, 1)).output == [1, 2, "hello"]


async def test_a_limit_that_the_user_set_covers_the_whole_series(store):
    tick = counting(calls := [])

    @flow
    async def job(n: int) -> None:
        await tick(n)
        await tick(n)
        await continue_as_new(n + 1)

    async with Runtime(store, [job]) as rt:
        last = await latest(rt, await rt.run(job, 0, limits=Limits(steps=5)))
        assert calls == [0, 0, 1, 1, 2]
        assert "steps=5" in last.error.message and last.usage.steps == 1


async def test_a_limit_covers_the_children_of_the_whole_series(store):
    tick = counting(calls := [])

    @flow
    async def child(n: int) -> None:
        await tick(n)

    @flow
    async def job(n: int) -> None:
        await (await spawn(child, n)).result()
        await continue_as_new(n + 1)

    async with Runtime(store, [job, child]) as rt:
        last = await latest(rt, await rt.run(job, 0, limits=Limits(steps=6)))
        assert (calls, last.error.type) == ([0, 1, 2], "LimitReached")


@pytest.mark.parametrize("thread", [None, "watch"])
async def test_earlier_runs_can_be_pruned_and_the_first_id_still_cancels(store, thread):
    async with Runtime(store, [monitor], clock=(clock := FakeClock())) as rt:
        last = await wake(rt, clock, await rt.run(monitor, 0, thread, "monitor"), 3)
        assert len((await audit.prune(rt, 0)).runs) == 3
        cancelled = await rt.cancel("monitor")
        assert (cancelled.id, cancelled.status, cancelled.input) == (last.id, "cancelled", 3)


async def test_a_message_to_an_earlier_run_reaches_the_latest(store):
    @flow
    async def job(n: int) -> list:
        await sennit.sleep(60)
        return await sennit.receive() or await continue_as_new(n + 1)

    async with Runtime(store, [job], clock=(clock := FakeClock())) as rt:
        first = await rt.run(job, 0)
        await wake(rt, clock, first, 2)
        await rt.send(first.id, "stop")
        assert (await wake(rt, clock, first, 1)).output == ["stop"]


async def test_a_parent_gets_the_output_of_its_childs_last_successor(store):
    @flow
    async def parent() -> str:
        return await (await spawn(countdown, 3)).result()

    async with Runtime(store, [parent, countdown]) as rt:
        assert (await rt.run(parent)).output == "lift-off"


async def test_cancelling_a_successor_cancels_the_children_of_earlier_runs(store):
    @flow
    async def job(n: int) -> None:
        if n == 0:
            await spawn(monitor, 0)
        await (continue_as_new(n + 1) if n < 2 else sennit.sleep(999))

    async with Runtime(store, [job, monitor], clock=FakeClock()) as rt:
        first = await rt.run(job, 0)
        await rt.cancel((await latest(rt, first)).id)
        [child] = await rt.runs(parent=first.id)
        assert (await rt.wait(child.id)).status == "cancelled"


async def test_an_effect_in_doubt_keeps_its_key_through_successors(store):
    keys = []

    @effect
    async def pay(order: int, idempotency_key: str) -> str:
        keys.append(idempotency_key)
        if len(keys) == 1:
            raise ConnectionError("the reply was lost")
        return "paid"

    @flow
    async def job(n: int) -> str:
        if n == 1:
            await continue_as_new(2)
        try:
            return await pay(7)
        except ConnectionError:
            await continue_as_new(1)

    async with Runtime(store, [job]) as rt:
        assert (await latest(rt, await rt.run(job, 0))).output == "paid"
    assert keys == [keys[0]] * 2


async def test_a_bad_input_or_an_open_saga_fails_the_run_and_starts_no_successor(store):
    @flow
    async def job(n: int) -> None:
        if n:
            await continue_as_new("many")
        async with saga():
            await continue_as_new(1)

    async with Runtime(store, [job]) as rt:
        assert [(await rt.run(job, n)).error.type for n in (1, 0)] == ["InvalidValue", "UsageError"]
        assert len(await rt.runs()) == 2


async def test_a_replay_starts_no_successor(store):
    async with Runtime(store, [countdown]) as rt:
        await latest(rt, first := await rt.run(countdown, 1))
        copy = await rt.replay(first.id, effects="live")
        assert (copy.status, copy.successor, len(await rt.runs())) == ("done", None, 3)


async def test_a_flow_is_told_that_it_nears_its_step_limit(caplog, monkeypatch):
    monkeypatch.setitem(sennit.core.budgets.DEFAULT_BOUNDS, "steps", 10)

    @flow
    async def job() -> int:
        steps = 0
        while not await sennit.near_step_limit():
            steps = await check(steps + 1)
        return steps

    async with Runtime(":memory:") as rt:
        with caplog.at_level(logging.WARNING, "sennit"):
            assert (await rt.run(job)).output == 8
    assert "8 of its 10 steps" in caplog.text and "continue_as_new" in caplog.text


async def test_a_waiting_run_keeps_a_turn_that_has_since_continued_as_new(store):
    @flow
    async def reader() -> list[str]:
        turns = await sennit.history(last=1)
        await sennit.sleep(150)
        return [turn.status for turn in turns]

    async with Runtime(store, [monitor, reader], clock=(clock := FakeClock())) as rt:
        watching = await rt.run(monitor, 0, "c1")
        run = await rt.run(reader, thread="c1")
        await wake(rt, clock, watching, 2)
        assert len((await audit.prune(rt, 0)).runs) == 1
        clock.advance(30)
        assert (await rt.wait(run.id)).output == ["waiting"]


@dataclass
class Watch:
    round: int = 0
    notes: Annotated[list[str], operator.add, Keep] = field(default_factory=list)


class WatchDict(TypedDict):
    round: int
    notes: Annotated[list[str], operator.add, Keep]


def watching(state_class, next_input):
    """Make a graph that adds a note and continues as new, until it has three."""

    def round_of(state):
        return state["round"] if state_class is WatchDict else state.round

    async def go_on(state):
        if round_of(state) < 3:
            await continue_as_new(next_input(state))

    graph = Graph(state_class, name="watch").add_node(go_on)
    graph.add_node("look", lambda s: {"round": round_of(s) + 1, "notes": [f"n{round_of(s)}"]})
    return graph.add_edge(START, "look").add_edge("look", "go_on").add_edge("go_on", END)


@pytest.mark.parametrize("thread", ["t", None])
@pytest.mark.parametrize(("state_class", "next_input"), [(Watch, lambda state: state), (WatchDict, dict)])
async def test_a_graph_that_continues_with_its_state_keeps_each_item_once(state_class, next_input, thread):
    async with Runtime(":memory:") as rt:
        run = await rt.run(watching(state_class, next_input), {"round": 0}, thread=thread)
        while run.successor:
            run = await rt.wait(run.successor)
        assert run.output == state_class(round=3, notes=["n0", "n1", "n2"])


async def test_a_state_whose_kept_field_has_changed_starts_no_successor():
    graph = watching(Watch, lambda state: replace(state, notes=[*state.notes, "more"]))
    async with Runtime(":memory:") as rt:
        run = await rt.run(graph, {}, thread="t")
        assert "the kept field 'notes' has changed" in str(run.error)


async def test_a_forgotten_await_does_not_end_a_loop_silently():
    @flow
    async def forgetful() -> None:
        continue_as_new()

    async with Runtime(":memory:") as rt:
        assert "'continue_as_new' and never awaited it" in str((await rt.run(forgetful)).error)


async def test_an_effect_that_waits_for_its_turn_is_made_before_the_run_continues():
    sent = []

    @effect(concurrency=1)
    async def send(n: int) -> None:
        await asyncio.sleep(0.01)
        sent.append(n)

    @flow
    async def sending(is_last: bool) -> None:
        async def go_on() -> None:
            await send(0)
            await continue_as_new(True)

        if not is_last:
            await asyncio.gather(go_on(), send(1), send(2), send(3))

    async with Runtime(":memory:") as rt:
        assert (await rt.run(sending, False)).successor
        assert sorted(sent) == [0, 1, 2, 3]


async def test_an_effect_that_waits_for_approval_does_not_hold_up_the_successor():
    @effect(approve=True)
    async def send() -> None: ...

    @flow
    async def sending(is_last: bool) -> None:
        if not is_last:
            await asyncio.gather(send(), continue_as_new(True))

    async with Runtime(":memory:") as rt:
        assert (await rt.run(sending, False)).successor
        assert await rt.questions() == []


async def test_an_agent_is_told_that_its_tool_continued_as_new():
    @flow
    async def restart(summary: str) -> None:
        await continue_as_new(summary)

    model = Rules(
        lambda said: (
            said[-2].content if said[-1].content == "So far" else ToolCall.of("restart", summary="So far")
        )
    )
    async with Runtime(":memory:") as rt:
        run = await rt.run(sennit.Agent("a", model=model, tools=[restart]), "Go", thread="t")
        assert (await rt.wait(run.successor)).output.endswith("its run continued as new.")
