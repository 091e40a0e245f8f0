import asyncio
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

import sennit
from sennit import Caller, Private, Runtime, effect, flow, wait_for
from sennit.errors import Conflict, Forbidden, InvalidValue, UsageError
from sennit.testing import FakeClock, crash_matrix

DAY = 86_400


@dataclass
class Payment:
    cents: int
    card: Annotated[str, Private("billing")] = ""


@flow
async def checkout(delay: float = 0) -> int | None:
    await sennit.sleep(delay)
    paid = await wait_for("paid", Payment, timeout=3600, default=None)
    return paid and paid.cents


@flow
async def collect(count: int) -> list[int]:
    return [await wait_for("tick", int) for _ in range(count)]


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
async def rt(store, clock):
    async with Runtime(store, [checkout, collect], clock=clock) as rt:
        yield rt


async def test_every_waiting_run_gets_the_event(rt):
    runs = [await rt.run(checkout) for _ in range(3)]
    assert {run.status for run in runs} == {"waiting"}
    await rt.publish("paid", Payment(5))
    assert [(await rt.wait(run.id)).output for run in runs] == [5, 5, 5]


async def test_an_event_between_the_start_and_the_wait_is_kept(store):
    async with Runtime(store, [checkout], worker=False) as rt:
        await rt.publish("paid", {"cents": 1})
        run = await rt.start(checkout)
        await rt.publish("paid", {"cents": 2})
    async with Runtime(store, [checkout]) as rt:
        assert (await rt.wait(run.id)).output == 2


async def test_a_run_gets_each_event_once_and_in_order(rt):
    run = await rt.run(collect, 3)
    assert [await rt.publish("tick", n, id=f"e{n}") for n in (1, 1, 2)] == [True, False, True]
    assert (await rt.wait(run.id)).status == "waiting"
    await rt.publish("tick", 2, id="e2")
    await rt.publish("tick", 3)
    assert (await rt.wait(run.id)).output == [1, 2, 3]


async def test_waits_for_one_name_side_by_side_get_an_event_each(store):
    @flow
    async def both() -> list[int]:
        return sorted(await asyncio.gather(wait_for("tick", int), wait_for("tick", int)))

    async with Runtime(store, [both]) as rt:
        run = await rt.run(both)
        for n in (1, 2):
            await rt.publish("tick", n)
            run = await rt.wait(run.id)
        assert run.output == [1, 2]


async def test_an_event_belongs_to_its_tenant(rt):
    ours, theirs = [await rt.run(checkout, caller=Caller("ann", tenant)) for tenant in ("a", "b")]
    await rt.publish("paid", Payment(1), id="same", caller=Caller("ops", "a", ["operator"]))
    assert [(await rt.wait(run.id)).status for run in (ours, theirs)] == ["done", "waiting"]
    await rt.publish("paid", Payment(2), id="same", tenant="b")
    assert (await rt.wait(theirs.id)).output == 2


@pytest.mark.parametrize(("published_after", "output"), [(3599, 5), (3601, None)])
async def test_the_time_of_an_event_decides_however_late_the_run_is_taken_up(store, published_after, output):
    clock = FakeClock()
    async with Runtime(store, [checkout], clock=clock) as rt:
        run = await rt.run(checkout)
    async with Runtime(store, worker=False, clock=clock) as rt:
        clock.advance(published_after)
        await rt.publish("paid", Payment(5))
        clock.advance(30 * DAY)
    async with Runtime(store, [checkout], clock=clock) as rt:
        assert (await rt.wait(run.id)).output == output


@pytest.mark.parametrize(("days", "status"), [(6.9, "done"), (7.1, "waiting")])
async def test_an_early_event_is_kept_for_seven_days(rt, clock, days, status):
    run = await rt.run(checkout, days * DAY)
    await rt.publish("paid", Payment(5))
    clock.advance(days * DAY)
    assert (await rt.wait(run.id)).status == status


async def test_a_timeout_with_no_default_raises_and_a_resume_waits_again(store, clock):
    @flow
    async def strict() -> int:
        return await wait_for("tick", int, timeout=5)

    async with Runtime(store, [strict], clock=clock) as rt:
        run = await rt.run(strict)
        clock.advance(6)
        assert (await rt.wait(run.id)).error.type == "Expired"
        await rt.resume(run.id)
        assert (await rt.wait(run.id)).status == "waiting"
        await rt.publish("tick", 4)
        assert (await rt.wait(run.id)).output == 4


async def test_an_event_that_fits_no_wait_is_refused_and_leaves_its_id_free(rt):
    run = await rt.run(checkout)
    with pytest.raises(InvalidValue, match="cents"):
        await rt.publish("paid", {"cents": "many"}, id="e")
    assert await rt.publish("paid", {"cents": 5, "extra": True}, id="e")
    assert (await rt.wait(run.id)).output == 5


async def test_an_event_that_one_waits_validator_refuses_still_reaches_the_others(store):
    @flow
    async def bid_over(least: int) -> int:
        def high_enough(bid):
            assert bid >= least
            return bid

        return await wait_for("bid", Annotated[int, AfterValidator(high_enough)])

    async with Runtime(store, [bid_over]) as rt:
        low, high = await rt.run(bid_over, 1), await rt.run(bid_over, 100)
        await rt.publish("bid", 5)
        await rt.publish("bid", 200)
        assert [(await rt.wait(run.id)).output for run in (low, high)] == [5, 200]


async def test_a_model_with_an_alias_is_published_as_it_is(store):
    class Charge(BaseModel):
        amount_cents: int = Field(alias="amountCents")

    @flow
    async def charged() -> int:
        return (await wait_for("charged", Charge)).amount_cents

    async with Runtime(store, [charged]) as rt:
        run = await rt.run(charged)
        await rt.publish("charged", Charge(amountCents=5))
        assert (await rt.wait(run.id)).output == 5


async def test_an_early_event_that_does_not_fit_is_passed_over(rt, clock):
    run = await rt.run(checkout, 10)
    await rt.publish("paid", "nonsense", id="bad")
    await rt.publish("paid", Payment(5))
    clock.advance(10)
    assert (await rt.wait(run.id)).output == 5
    assert [e.details["event"] async for e in rt.events(run.id) if e.kind == "passed_over"] == ["bad"]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"name": ""}, UsageError, "name of an event"),
        ({"id": 5}, UsageError, "event's id"),
        ({"value": "茶" * 90_000}, InvalidValue, "limit is 256,000"),
        ({"value": object()}, InvalidValue, "the event 'tick'"),
        ({"caller": Caller("ann")}, Forbidden, "operator"),
        ({"id": "taken"}, Conflict, "event named 'other'"),
    ],
)
async def test_a_bad_event_changes_nothing(rt, arguments, error, message):
    run = await rt.run(collect, 1)
    await rt.publish("other", id="taken")
    with pytest.raises(error, match=f"(?i){message}"):
        await rt.publish(**{"name": "tick", "value": 1} | arguments)
    assert (await rt.wait(run.id)).updated_at == run.updated_at


async def test_an_events_private_field_is_hidden_from_the_runs_user(rt):
    ann = Caller("ann")
    run = await rt.run(checkout, caller=ann)
    await rt.publish("paid", {"cents": 5, "card": "4242"})
    await rt.wait(run.id)
    [value] = [event.value async for event in rt.events(run.id, caller=ann) if event.kind == "event"]
    assert value["cents"] == 5 and "4242" not in repr(value)


async def test_a_wait_that_is_over_no_longer_wakes_its_run(store, clock):
    @flow
    async def moves_on() -> None:
        await wait_for("tick", int, timeout=1, default=0)
        await sennit.sleep(99)

    async with Runtime(store, [moves_on], clock=clock) as rt:
        run = await rt.run(moves_on)
        clock.advance(1)
        await rt.wait(run.id)
        await rt.publish("tick", "of any type")
        assert (await rt.get(run.id)).status == "waiting"


async def test_forks_and_replays_get_their_sources_events(rt):
    run = await rt.run(collect, 1)
    await rt.publish("tick", 1)
    await rt.wait(run.id)
    copies = [await rt.fork(run.id, 2), await rt.replay(run.id), await rt.replay(run.id, {"tick": 9})]
    assert [copy.output for copy in copies] == [[1], [1], [9]]


async def test_an_effect_cannot_wait(store):
    @effect
    async def pay() -> None:
        await wait_for("paid")

    async with Runtime(store, [pay]) as rt:
        assert "cannot pause half done" in (await rt.run(pay)).error.message


async def test_no_event_is_lost_while_runs_begin_to_wait(store):
    @flow
    async def one(n: int) -> int:
        return await wait_for(f"go:{n}", int)

    async with Runtime(store, [one]) as rt:

        async def race(n):
            run = await rt.start(one, n)
            await asyncio.sleep(n / 2000)
            await rt.publish(f"go:{n}", n)
            return (await rt.wait(run.id)).output

        assert await asyncio.gather(*map(race, range(40))) == list(range(40))


@flow
async def racing(names: list[str], count: int) -> list[str]:
    """Take one event at a time, of whichever name has one."""
    got: list[str] = []
    await wait_for("start")
    while len(got) < count:
        waits = [asyncio.create_task(wait_for(name, str)) for name in names]
        done, pending = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for wait in pending:
            wait.cancel()
        got += [wait.result() for wait in waits if wait in done]
    await wait_for("end")  # so that a resume goes through all the races again
    return got


@pytest.mark.parametrize("names", [["a", "b"], ["a", "a", "b"]])
async def test_a_wait_that_loses_a_race_leaves_its_event_for_the_next(store, names):
    events = ["a1", "b1", "a2", "b2", "a3", "b3"]
    async with Runtime(store, [racing]) as rt:
        run = await rt.run(racing, {"names": names, "count": 6})
        for event in events:
            await rt.publish(event[0], event)
        for name in ("start", "end"):
            await rt.publish(name, None)
            run = await rt.wait(run.id)
        assert sorted(run.output, key=lambda event: event[0]) == sorted(events)


@pytest.mark.slow
async def test_no_crash_loses_the_event_of_a_wait_that_lost_a_race():
    events = [("a", "a1"), ("b", "b1"), ("start", None), ("end", None)]
    requests = [lambda rt, _, event=event: rt.publish(*event, id=event[0]) for event in events]
    result = await crash_matrix(racing, {"names": ["a", "b"], "count": 2}, then=requests)
    assert result.run.output == ["a1", "b1"]


async def test_forks_and_replays_of_a_race_get_each_event_once():
    async with Runtime(":memory:", [racing]) as rt:
        run = await rt.run(racing, {"names": ["a", "b"], "count": 3})
        for name, value in [("a", "a1"), ("b", "b1"), ("b", "b2"), ("end", None), ("start", None)]:
            await rt.publish(name, value)
        run = await rt.wait(run.id)
        points = [event.seq async for event in rt.events(run.id) if event.kind == "event"]
        for copy in [await rt.replay(run.id), *[await rt.fork(run.id, at=seq) for seq in points]]:
            assert (await rt.wait(copy.id)).output == ["a1", "b1", "b2"]
