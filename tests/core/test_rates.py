"""`per_minute` and `concurrency` of steps, effects, nodes and models."""

import asyncio
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import TypedDict

import pytest

import sennit
from sennit import Caller, Limits, Runtime, ask, effect, flow, step
from sennit.agents import Agent
from sennit.core.rates import line, state, turns, waiting
from sennit.errors import UsageError
from sennit.graph import END, START, Graph
from sennit.models import LLM, Rules
from sennit.testing import FakeClock
from tests.kit import until


@pytest.fixture(autouse=True)
def quick_checks(monkeypatch):
    monkeypatch.setattr(turns, "WATCH_INTERVAL", 0.005)
    monkeypatch.setattr(turns, "CHECK_INTERVAL", 0.01)
    monkeypatch.setattr(line, "CHECK_INTERVAL", 0.01)


class Gauge:
    """Counts how many calls are inside its block at once."""

    def __init__(self):
        self.now = self.most = 0

    @asynccontextmanager
    async def __call__(self):
        self.now += 1
        self.most = max(self.most, self.now)
        try:
            yield
        finally:
            self.now -= 1

    async def until(self, most):
        """Stay inside until so many have been there at once, and a little longer."""
        async with self():
            await until(lambda: self.most >= most)
            await asyncio.sleep(0.01)


async def finish(rt, clock, runs, by=10):
    """Move the clock on until no run waits."""
    for _ in range(500):
        runs = [await rt.wait(run) for run in runs]
        if all(run.status != "waiting" for run in runs):
            return runs
        clock.advance(by)
    raise AssertionError("The runs never finished.")


def most_in_a_minute(times):
    return max(sum(start <= other < start + 60 for other in times) for start in times)


async def kinds_of(rt, run):
    return [record.kind for record in await rt.store.records(run.id)]


@pytest.mark.parametrize("by", [10, 200])
@pytest.mark.parametrize("mark", [step, effect])
async def test_no_minute_sees_more_starts_whatever_the_tenant(store, mark, by):
    clock, starts = FakeClock(), []

    @mark(per_minute=3)
    async def call(n: int) -> int:
        starts.append(clock.now())
        return n

    async with Runtime(store, [call], clock=clock) as rt:
        runs = [await rt.start(call, n, caller=Caller("ann", f"tenant{n % 2}")) for n in range(8)]
        assert [run.output for run in await finish(rt, clock, runs, by)] == list(range(8))
    assert (len(starts), most_in_a_minute(starts)) == (8, 3)


async def test_retries_count_and_are_not_forgotten_while_the_run_is_away(store):
    clock, starts = FakeClock(), []

    @step(per_minute=2, attempts=5)
    async def failing() -> None:
        starts.append(clock.now())
        raise ConnectionError

    async with Runtime(store, [failing], clock=clock) as rt:
        [run] = await finish(rt, clock, [await rt.start(failing)])
    assert (run.status, len(starts), most_in_a_minute(starts)) == ("failed", 5, 2)


async def test_a_booking_outlasts_a_restart_and_recorded_results_take_no_turn(store):
    clock, starts = FakeClock(), []

    @step(per_minute=1)
    async def call(n: int) -> None:
        starts.append(clock.now())

    @flow
    async def job() -> None:
        for n in range(3):
            await call(n)

    async with Runtime(store, [job], clock=clock) as rt:
        run = await rt.run(job)
    for _ in range(2):
        clock.advance(60)
        async with Runtime(store, [job], clock=clock) as rt:
            run = await rt.wait(run)
    assert (run.status, [at - starts[0] for at in starts]) == ("done", [0, 60, 120])


async def test_a_replay_takes_no_turn_and_a_forks_real_call_does(store):
    @step(per_minute=2)
    async def call() -> int:
        return 1

    async with Runtime(store, [call], clock=FakeClock()) as rt:
        run = await rt.run(call)
        replays = [await rt.wait(await rt.replay(run.id)) for _ in range(3)]
        forks = [await rt.wait(await rt.fork(run.id, at=1)) for _ in range(2)]
    assert [each.status for each in (*replays, *forks)] == ["done"] * 4 + ["waiting"]


async def test_an_effect_that_waits_has_no_intent_and_no_claim(store):
    clock, sent = FakeClock(), []

    @effect(per_minute=1, once=lambda to: to)
    async def send(to: str) -> None:
        sent.append(to)

    async with Runtime(store, [send], clock=clock) as rt:
        await rt.run(send, "ann")
        held, repeat = await rt.run(send, "bob"), await rt.run(send, "ann")
        assert (held.status, repeat.status) == ("waiting", "done")
        assert "intent" not in await kinds_of(rt, held)
        await rt.cancel(held.id)
        [again] = await finish(rt, clock, [await rt.start(send, "bob")])
    assert (again.status, sent) == ("done", ["ann", "bob"])


async def test_a_cancelled_backlog_does_not_hold_up_later_calls(store):
    clock = FakeClock()

    @step(per_minute=1)
    async def call(n: int) -> None: ...

    async with Runtime(store, [call], clock=clock) as rt:
        *backlog, last = [await rt.run(call, n) for n in range(20)]
        for run in backlog[1:]:
            await rt.cancel(run.id)
        clock.advance(901)
        assert (await rt.wait(last)).status == "done"


async def test_a_deadline_ends_a_wait_for_a_turn(store):
    clock, model = FakeClock(), Rules(lambda _: "ok")
    model.per_minute = 1
    agent = Agent("a", model=model)
    async with Runtime(store, [agent], clock=clock) as rt:
        await rt.run(agent, "go")
        run = await rt.run(agent, "go", limits=Limits(deadline=at(clock, 10)))
        assert "reserved" not in await kinds_of(rt, run)
        clock.advance(10)
        assert "deadline" in (await rt.wait(run)).error.message


def at(clock, seconds):
    return datetime.fromtimestamp(clock.now() + seconds, UTC)


@pytest.mark.parametrize("around", ["effect", "wait_for"])
async def test_a_run_stays_in_memory_if_leaving_would_lose_something(store, around):
    clock, entered = FakeClock(), []

    @step(per_minute=1)
    async def call(n: int) -> None: ...

    async def both() -> None:
        entered.append(await call(1))
        await call(2)

    @flow
    async def job() -> None:
        await (effect(both)() if around == "effect" else asyncio.wait_for(both(), 600))

    async with Runtime(store, [job], clock=clock) as rt:
        run = await rt.start(job)
        await until(lambda: clock._timers)
        clock.advance(60)
        assert ((await rt.wait(run)).status, len(entered)) == ("done", 1)


async def test_run_returns_only_once_a_run_that_left_memory_has_had_its_turn(store, monkeypatch):
    monkeypatch.setattr(waiting, "SHORT_WAIT", 0)

    @step(per_minute=200)
    async def call(n: int) -> int:
        return n

    async with Runtime(store, [call]) as rt:
        runs = await asyncio.gather(*(rt.run(call, n) for n in range(3)))
        assert [run.output for run in runs] == [0, 1, 2]
        assert any(["throttled" in await kinds_of(rt, run) for run in runs])


async def test_a_follow_up_does_not_overtake_a_run_that_waits_for_its_turn(store):
    clock, seen = FakeClock(), []

    @step(per_minute=1)
    async def call() -> None: ...

    @flow
    async def job(n: int) -> None:
        if n < 2:
            await call()
        seen.append(n)

    async with Runtime(store, [job], clock=clock) as rt:
        runs = [await rt.start(job, n, thread="c17") for n in range(3)]
        await until(lambda: clock._timers or len(seen) > 1)
        clock.advance(60)
        await finish(rt, clock, runs)
    assert seen == [0, 1, 2]


async def test_a_crowd_books_its_turns_with_few_swaps(monkeypatch):
    @step(per_minute=1, fallback=lambda n: None)
    async def call(n: int) -> None: ...

    async def counted(*args):
        swaps.append(args)
        return await swap(*args)

    async with Runtime(":memory:", clock=FakeClock()) as rt:
        swaps, swap = [], rt.store.swap
        monkeypatch.setattr(rt.store, "swap", counted)
        runs = await asyncio.gather(*(rt.run(call, n) for n in range(100)))
    assert [run.status for run in runs].count("waiting") == 99 and len(swaps) < 20


async def test_an_effect_in_a_task_that_nobody_awaits_still_gets_its_turn(store):
    clock, sent = FakeClock(), []

    @effect(per_minute=1)
    async def send(n: int) -> None:
        sent.append(n)

    @flow
    async def job() -> None:
        await send(1)
        tasks.append(asyncio.create_task(send(2)))

    tasks = []
    async with Runtime(store, [job], clock=clock) as rt:
        [run] = await finish(rt, clock, [await rt.start(job)], by=60)
    assert (run.status, sent) == ("done", [1, 2])


async def test_each_call_of_a_keyed_effect_that_times_out_takes_a_turn(store):
    clock, starts = FakeClock(), []

    @effect(per_minute=2, concurrency=1, timeout=0.01)
    async def pay(*, idempotency_key: str) -> None:
        starts.append(clock.now())
        await asyncio.Event().wait()

    async with Runtime(store, [pay], clock=clock) as rt:
        run = await rt.start(pay)
        await until(lambda: clock._timers)
        clock.advance(60)
        assert (await rt.wait(run)).error.type == "TimeoutError"
    assert [at - starts[0] for at in starts] == [0, 0, 60]


async def test_a_nodes_visits_have_a_rate(store):
    class State(TypedDict):
        n: int

    graph = Graph(State).add_node("work", lambda s: {"n": 1}, per_minute=1)
    graph.add_edge(START, "work").add_edge("work", END)
    async with Runtime(store, [graph], clock=FakeClock()) as rt:
        assert [(await rt.run(graph, {"n": 0})).status for _ in range(2)] == ["done", "waiting"]


@pytest.mark.parametrize("mark", [step, effect])
async def test_concurrency_holds_and_the_wait_is_no_part_of_the_timeout(store, mark):
    gauge, go = Gauge(), asyncio.Event()

    @mark(name="call", concurrency=2)
    async def slow(n: int) -> None:
        async with gauge():
            await go.wait()

    @mark(name="call", concurrency=2, timeout=0.05)
    async def quick(n: int) -> None:
        async with gauge():
            pass

    @flow
    async def job(n: int) -> None:
        await (slow if n < 2 else quick)(n)

    async with Runtime(store, [job]) as rt:
        runs = [await rt.start(job, n) for n in range(2)]
        await until(lambda: gauge.now == 2)
        runs += [await rt.start(job, n) for n in range(2, 5)]
        await asyncio.sleep(0.15)
        go.set()
        assert {(await rt.wait(run)).status for run in runs} == {"done"}
    assert gauge.most == 2


async def test_concurrency_holds_with_no_runtime():
    gauge = Gauge()

    @step(concurrency=2)
    async def call(n: int) -> None:
        await gauge.until(2)

    await asyncio.gather(*map(call, range(6)))
    assert gauge.most == 2


@pytest.mark.parametrize("ending", ["cancel", "timeout", "failure"])
async def test_a_place_is_given_back_however_the_call_ends(store, ending):
    began = []

    @step(concurrency=1, timeout=0.01 if ending == "timeout" else None)
    async def call() -> None:
        began.append(True)
        if ending == "failure":
            raise ConnectionError
        await asyncio.Event().wait()

    async with Runtime(store, [call]) as rt:
        run = await rt.start(call)
        await until(lambda: began)
        if ending == "cancel":
            await rt.cancel(run.id)
        await rt.wait(run)
        assert (await state.RATES.on(rt.store).get("call")).places == {}


async def test_calls_far_back_in_line_leave_memory_and_all_get_a_place(store, monkeypatch):
    monkeypatch.setattr(waiting, "SHORT_WAIT", 0.01)
    gauge, go = Gauge(), asyncio.Event()

    @step(concurrency=1)
    async def call(n: int) -> None:
        async with gauge():
            await go.wait()

    async with Runtime(store, [call]) as rt, asyncio.timeout(20):
        runs = [await rt.start(call, n) for n in range(5)]
        while not await rt.runs("waiting"):
            await asyncio.sleep(0.01)
        go.set()
        assert {(await rt.wait(run)).status for run in runs} == {"done"}
    assert gauge.most == 1


async def test_an_approval_holds_no_place(store):
    @effect(concurrency=1, approve=lambda n: n == 0)
    async def pay(n: int) -> None:
        paid.set()

    @flow
    async def job() -> None:
        await asyncio.gather(pay(0), pay(1))

    paid = asyncio.Event()
    async with Runtime(store, [job]) as rt:
        assert (len((await rt.run(job)).questions), paid.is_set()) == (1, True)


async def test_a_call_that_asks_gives_up_its_place_and_queues_for_it_again(store):
    gauge = Gauge()

    @step(concurrency=1)
    async def call(n: int) -> bool:
        agreed = await ask(f"Go on with {n}?", bool)
        await gauge.until(1)
        return agreed

    @flow
    async def job() -> list[bool]:
        return await asyncio.gather(*map(call, range(3)))

    async with Runtime(store, [job]) as rt, asyncio.timeout(20):
        run = await rt.run(job)
        for question in run.questions:
            await rt.answer(question.id, True)
        assert ((await rt.wait(run)).output, gauge.most) == ([True] * 3, 1)


async def test_a_call_whose_wait_times_out_is_counted_again():
    async def places():
        return [len(each.holders) for each in line._lines.values() if each.key == call._policy.rate.local_id]

    @step(concurrency=1)
    async def call() -> None:
        async def give_up_on(waiter):
            while await places() != [0]:
                await asyncio.sleep(0.002)
            waiter.cancel()

        with suppress(asyncio.CancelledError):
            await asyncio.gather(waiter := asyncio.ensure_future(sennit.sleep(60)), give_up_on(waiter))
        while await places() != [1]:
            await asyncio.sleep(0.002)

    await asyncio.wait_for(call(), 20)


@pytest.mark.parametrize("places", [1, 2])
async def test_a_step_that_calls_itself_lends_its_place(store, places):
    gauge = Gauge()

    @step(concurrency=places)
    async def crawl(path: str) -> int:
        if len(path) == 3:
            await gauge.until(places)
            return 1
        return sum(await asyncio.gather(crawl(path + "a"), crawl(path + "b")))

    async with Runtime(store, [crawl]) as rt, asyncio.timeout(20):
        runs = await asyncio.gather(rt.run(crawl, "x"), rt.run(crawl, "y"))
    assert ([run.output for run in runs], gauge.most) == ([4, 4], places)


async def test_steps_that_call_each_other_do_not_deadlock(store):
    both_hold = asyncio.Barrier(2)

    @step(concurrency=1)
    async def left(is_outer: bool) -> None:
        if is_outer:
            await both_hold.wait()
            await right(False)

    @step(concurrency=1)
    async def right(is_outer: bool) -> None:
        if is_outer:
            await both_hold.wait()
            await left(False)

    async with Runtime(store, [left, right]) as rt, asyncio.timeout(20):
        runs = await asyncio.gather(rt.run(left, True), rt.run(right, True))
    assert {run.status for run in runs} == {"done"}


async def test_a_holder_that_waits_for_a_busy_rate_keeps_its_place(store):
    outer_gauge, inner_gauge = Gauge(), Gauge()

    @step(concurrency=1)
    async def inner(n: int) -> None:
        async with inner_gauge():
            await asyncio.sleep(0.05)

    @step(concurrency=2)
    async def outer(n: int) -> None:
        async with outer_gauge():
            await until(lambda: outer_gauge.most >= 2)
            await inner(n)

    async with Runtime(store, [outer]) as rt:
        await asyncio.gather(*(rt.run(outer, n) for n in range(4)))
    assert (outer_gauge.most, inner_gauge.most) == (2, 1)


def test_a_models_rate_is_known_by_its_name_and_address():
    def name(model, **options):
        return LLM(model, per_minute=5, **options)._rate.name

    here, there = "http://localhost:1/v1", "http://ann:secret@localhost:2/v1"
    assert name("vllm:a", base_url=here) == name("vllm:a", base_url=here + "/", temperature=0)
    names = {name("vllm:a", base_url=here), name("vllm:b", base_url=here), name("vllm:a", base_url=there)}
    assert len(names) == 3 and "secret" not in str(names)


@pytest.mark.parametrize("value", [0, -1, 1.5, "5", True])
@pytest.mark.parametrize("option", ["per_minute", "concurrency"])
def test_a_bad_value_is_refused(option, value):
    for mark in step, effect:
        with pytest.raises(UsageError, match=f"`{option}` of 'call' is .* whole number"):
            mark(name="call", **{option: value})(lambda: None)
