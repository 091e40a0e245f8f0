import asyncio
from datetime import UTC, datetime
from typing import TypedDict

import pytest

import sennit
from sennit import (
    END,
    START,
    Agent,
    Caller,
    Chat,
    Graph,
    Price,
    Runtime,
    Setting,
    ask,
    audit,
    flow,
    ops,
    step,
)
from sennit.audit import reading
from sennit.chat import MaxTurns
from sennit.errors import ModelError, UsageError
from sennit.models import Fallback, Rules, ToolCall
from sennit.ops import statistics
from sennit.stores import Filter
from sennit.testing import FakeClock


class State(TypedDict, total=False):
    text: str


def priced(function, name):
    return Rules(function, name=name, price=Price(1000, 1000))


async def table(rt, by="runnable", **options):
    return {row.name: row for row in await ops.stats(rt, by, **options)}


async def test_runs_failures_and_percentiles_over_many_pages(store, monkeypatch):
    monkeypatch.setattr(reading, "PAGE", 3)
    monkeypatch.setattr(statistics, "_RECORDS_AT_ONCE", 2)
    clock = FakeClock()

    @step
    async def work(seconds: int) -> None:
        clock.advance(seconds)
        if seconds > 8:
            raise ValueError("slow")

    async with Runtime(store, [work], clock=clock) as rt:
        for seconds in range(1, 11):
            await rt.run(work, seconds, caller=Caller("li", "shop") if seconds == 3 else None)
        assert await ops.stats(rt) == [ops.Stats("work", 10, 2, 0.2, 5, 10, 10, 0, 0, 0)]
        assert (await table(rt, tenant="shop"))["work"].p50 == 3
        assert (await table(rt, since=19))["work"].count == 2
        assert await ops.stats(rt, since=datetime(2040, 1, 1, tzinfo=UTC)) == []
        with pytest.raises(UsageError, match="Did you mean 'model'"):
            await ops.stats(rt, "models")


async def test_waiting_is_no_latency_and_an_open_node_has_its_cost(store):
    clock = FakeClock()
    writer = Agent("writer", model=priced(lambda _: clock.advance(2) or "draft", "big"))

    async def review(state):
        await writer("hello")
        await ask("Fine?", bool)
        await sennit.sleep(500)
        await writer("again")

    graph = Graph(State, name="desk").add_node(review).add_edge(START, "review").add_edge("review", END)
    async with Runtime(store, [graph], clock=clock) as rt:
        run = await rt.run(graph, {})
        node = (await table(rt, "node"))["desk.review"]
        assert (node.count, node.failure_rate, node.p50, node.cost) == (1, None, None, run.usage.cost)
        clock.advance(3600)
        await rt.answer(run.questions[0].id, True)
        await rt.wait(run.id)
        clock.advance(500)
        run = await rt.wait(run.id)
        await rt.replay(run.id)
        await rt.fork(run.id, at=3)
        for by, name, count, p50 in [
            ("runnable", "desk", 1, 4),
            ("node", "desk.review", 1, 4),
            ("agent", "writer", 2, 2),
            ("model", "rules:big", 2, 2),
        ]:
            spent = (run.usage.tokens, run.usage.cost, 0, run.usage.cost / count)
            expected = ops.Stats(name, count, 0, 0, p50, p50, p50, *spent)
            assert await ops.stats(rt, by) == [expected]
        assert run.usage.cost > 0


async def test_a_node_that_waits_beside_a_working_one_is_not_slow():
    clock, asked = FakeClock(), asyncio.Event()

    async def asks(state):
        asked.set()
        await ask("Fine?", bool)

    async def works(state):
        await asked.wait()
        while not await rt.questions():
            await asyncio.sleep(0)
        clock.advance(7)

    graph = Graph(State, name="g").add_node(asks).add_node(works)
    graph.add_edge(START, "asks").add_edge(START, "works").add_edge("asks", END).add_edge("works", END)
    async with Runtime(":memory:", clock=clock) as rt:
        run = await rt.run(graph, {})
        await rt.answer(run.questions[0].id, True)
        await rt.wait(run.id)
        assert {name: row.p50 for name, row in (await table(rt, "node")).items()} == {
            "g.asks": 0,
            "g.works": 7,
        }
        assert (await table(rt))["g"].p50 == 7


async def test_each_request_counts_for_its_own_model_and_once_for_each_agent_around_it():
    def down(_):
        raise ModelError("down")

    def delegate(messages):
        return "done" if messages[-1].role == "tool" else ToolCall.of("helper", input="x")

    helper = Agent("helper", model=Fallback(priced(down, "down"), priced(lambda _: "ok", "spare")))
    boss = Agent("boss", model=priced(delegate, "big"), tools=[helper])
    async with Runtime(":memory:") as rt:
        run = await rt.run(boss, "go")
        models, agents = await table(rt, "model"), await table(rt, "agent")
    assert {name: (row.count, row.failed) for name, row in models.items()} == {
        "rules:big": (2, 0),
        "rules:down": (1, 1),
        "rules:spare": (1, 0),
    }
    assert sum(row.tokens for row in models.values()) == agents["boss"].tokens == run.usage.tokens
    assert (agents["helper"].count, agents["helper"].cost) == (1, models["rules:spare"].cost)


async def test_choosing_a_speaker_is_no_agent():
    members = [Agent(name, model=priced(lambda _: "hi", "small")) for name in "ab"]
    chat = Chat(members, name="talk", speaker=priced(lambda _: "a", "chooser"), until=MaxTurns(1))
    async with Runtime(":memory:") as rt:
        await rt.run(chat, "go")
        assert list(await table(rt, "agent")) == ["a"]
        assert list(await table(rt, "model")) == ["rules:chooser", "rules:small"]


async def test_variants_and_a_failure_that_was_mended():
    level, is_down = Setting("stats level", 1), True

    @flow
    async def check() -> None:
        if await level() + await level() > 2 and is_down:
            raise ValueError("too high")

    async with Runtime(":memory:") as rt:
        await rt.run(check)
        await ops.set_setting(rt, level, 2)
        failed = [await rt.run(check) for _ in range(2)]
        is_down = False
        await rt.resume(failed[0].id)
        await rt.wait(failed[0].id)
        assert [(row.name, row.count, row.failed) for row in await ops.stats(rt, "variant")] == [
            ("stats level=2", 2, 1),
            ("stats level=default", 1, 0),
        ]


@step
async def echo(text: str) -> str:
    return text


async def test_an_id_with_a_tilde_is_no_fork(store):
    async with Runtime(store, [echo], clock=FakeClock()) as rt:
        run = await rt.run(echo, "a", id="order~2")
        await rt.replay(run.id)
        assert [bucket.runs for bucket in await statistics.series(rt, None, span=60, buckets=2)] == [0, 1]


async def test_a_fork_starts_when_it_is_made(store):
    async with Runtime(store, [echo], clock=(clock := FakeClock())) as rt:
        run = await rt.run(echo, "a")
        clock.advance(60)
        assert ((await rt.replay(run.id)).created_at - run.created_at).total_seconds() == 60


async def test_the_charts_time_the_runs_that_are_done(store):
    clock = FakeClock()

    @step
    async def work(seconds: int) -> None:
        clock.advance(seconds)
        if seconds == 9:
            raise ValueError("slow")

    async with Runtime(store, [work], clock=clock) as rt:
        for seconds in (1, 2, 3, 9, 5):
            await rt.run(work, seconds)
        buckets = await statistics.series(rt, None, span=20, buckets=2)
    assert [(b.runs, b.failed, b.seconds_p50, b.seconds_p95) for b in buckets] == [(4, 1, 2, 3), (1, 0, 5, 5)]


async def test_the_mean_cost_of_a_run_comes_with_the_calls_that_it_leaves_out(store):
    paid = Agent("paid", model=priced(lambda _: "ok", "big"))
    unpriced = Agent("unpriced", model=Rules(lambda _: "ok", name="unknown", price=None))

    @flow
    async def job(is_paid: bool) -> None:
        await (paid if is_paid else unpriced)("go")

    async with Runtime(store, [job], clock=FakeClock()) as rt:
        cost = sum([(await rt.run(job, is_paid)).usage.cost for is_paid in (True, False)])
        [row], (empty, bucket) = await ops.stats(rt), await statistics.series(rt, None, span=60, buckets=2)
    assert cost > 0
    assert (row.mean_cost, row.unpriced_calls) == (bucket.mean_cost, bucket.unpriced_calls) == (cost / 2, 1)
    assert empty.mean_cost is None


@pytest.mark.parametrize("by", ["runnable", "node", "agent", "model"])
async def test_a_request_whose_bill_never_came_is_not_taken_for_free(store, by):
    def cut_off(_):
        raise ModelError("The stream broke.", billed=True)

    paid, lost = (
        Agent("paid", model=priced(lambda _: "ok", "paid")),
        Agent("lost", model=priced(cut_off, "lost")),
    )
    graphs = [
        Graph(State, agent.name)
        .add_node("ask", agent, input=str, output="text")
        .add_edge(START, "ask")
        .add_edge("ask", END)
        for agent in (paid, lost)
    ]
    async with Runtime(store, graphs, clock=FakeClock()) as rt:
        _, failed = [await rt.run(graph, {"text": "go"}) for graph in graphs]
        assert (held := failed.usage.reserved_tokens) > 0
        for _ in range(2):  # the first count may save what the second one reads
            assert [(row.cost > 0, row.reserved_tokens) for row in await ops.stats(rt, by)] == [
                (False, held),
                (True, 0),
            ]
        [bucket] = await statistics.series(rt, None, span=60, buckets=1)
    assert bucket.reserved_tokens == held


async def test_a_failed_run_is_listed_by_its_error(store):
    @flow
    async def broken() -> None:
        raise KeyError("x")

    async with Runtime(store, [broken]) as rt:
        run = await rt.run(broken)
        assert [row.id for row in await rt.store.runs(Filter(error_type="KeyError"))] == [run.id]


async def test_pruned_and_erased_runs_no_longer_count(store):
    async with Runtime(store, [echo], clock=(clock := FakeClock())) as rt:
        await rt.run(echo, "pruned")
        clock.advance(100)
        await rt.run(echo, "erased", thread="x")
        await rt.run(echo, "kept")
        await audit.prune(rt, 50)
        await audit.erase(rt, "x")
        assert (await table(rt))["echo"].count == 1


async def test_statistics_read_no_journal_of_a_released_run(db, monkeypatch):
    writer = Agent("writer", model=priced(lambda _: "draft", "big"))

    @flow
    async def review() -> None:
        await writer("hello")
        await ask("Fine?", bool)

    async with Runtime(db, [review]) as rt:
        runs = [await rt.run(review) for _ in range(2)]
        await rt.answer(runs[0].questions[0].id, True)
        await rt.wait(runs[0].id)
        monkeypatch.setattr(rt.store, "records", None)
        assert (await table(rt, "agent"))["writer"].count == 2


async def test_a_run_that_no_worker_released_is_measured_once(db, monkeypatch):
    @flow
    async def review() -> None:
        await ask("Fine?", bool)

    async with Runtime(db, [review]) as rt:
        await rt.cancel((await rt.run(review)).id)
        measured = await ops.stats(rt)
        monkeypatch.setattr(rt.store, "records", None)
        assert await ops.stats(rt) == measured == [ops.Stats("review", 1, 0, None, None, None, None, 0, 0, 0)]


async def test_time_in_the_queue_is_no_latency(store):
    async with Runtime(store, [echo], clock=(clock := FakeClock()), worker=False) as rt:
        run = await rt.start(echo, "a")
    clock.advance(60)
    async with Runtime(store, [echo], clock=clock) as rt:
        await rt.wait(run.id)
        assert (await table(rt))["echo"].p50 == 0
