"""The crash matrix on children, events, successors and edits."""

import asyncio
from itertools import count

import pytest

import sennit
from sennit import Agent, Limits, ask, continue_as_new, effect, flow, saga, spawn, step, wait_for
from sennit.errors import ChildCancelled, Expired
from sennit.models import Rules
from sennit.testing import crash_matrix
from tests.proof.test_operations import happen, reserve
from tests.proof.virtual import in_virtual_time


def publish(name, value=None, id=None):
    return lambda rt, _: rt.publish(name, value, id)


def cancel(rt, run):
    return rt.cancel(run.id)


@effect
async def file(text: str) -> str:
    happen(text)
    return text


reader = Agent("reader", model=Rules(lambda messages: messages[-1].content.upper()))


@flow
async def document(text: str) -> str:
    if not text:
        raise ValueError("empty")
    return await file(await reader(text))


@flow
async def batch(texts: list[str]) -> list[str]:
    children = [await spawn(document, text) for text in texts]
    results = await asyncio.gather(*(child.result() for child in children), return_exceptions=True)
    return [repr(result) if isinstance(result, Exception) else result for result in results]


async def matrix_of_batch(texts, **options):
    return await crash_matrix(batch, texts, runnables=[document], deps=list, observe=sorted, **options)


@in_virtual_time
async def test_a_fan_out_collects_its_failures_within_a_budget():
    matrix = await matrix_of_batch(["a", "", "b"], limits=Limits(model_calls=4, tokens=100_000))
    assert (matrix.run.output, matrix.world) == (["A", "ValueError('empty')", "B"], ["A", "B"])
    assert (matrix.run.usage.children, matrix.run.usage.model_calls) == (3, 2)


async def test_a_fan_out_on_sqlite(tmp_path):
    @flow
    async def parent() -> str:
        return await (await spawn(file, "a")).result()

    paths = (tmp_path / f"{number}.db" for number in count())
    matrix = await crash_matrix(parent, runnables=[file], deps=list, observe=list, store=paths.__next__)
    assert (matrix.run.output, matrix.world) == ("a", ["a"])


@pytest.mark.parametrize("limits", [Limits(model_calls=1), Limits(steps=3)], ids=["model calls", "steps"])
@in_virtual_time
async def test_a_family_stops_at_its_limit_and_goes_on_under_a_higher_one(limits):
    async def raise_it(rt, run):
        assert run.error.type == "LimitReached"
        await rt.resume(run.id, Limits(model_calls=9, steps=20))

    matrix = await matrix_of_batch(["a", "b"], limits=limits, then=[raise_it])
    assert (matrix.run.output, matrix.world) == (["A", "B"], ["A", "B"])


@flow
async def tree(path: str) -> list[str]:
    if len(path) == 2:
        return [await file(path)]
    sides = "l" if path == "r" else "lr"
    children = await asyncio.gather(*(spawn(tree, path + side) for side in sides))
    return [leaf for child in children for leaf in await child.result()]


@in_virtual_time
async def test_nested_children():
    matrix = await crash_matrix(tree, "", deps=list, observe=sorted)
    assert matrix.run.output == matrix.world == ["ll", "lr", "rl"]


@flow
async def booking(what: str) -> None:
    async with saga():
        await reserve(what)
        await wait_for("go")


@flow
async def leg() -> None:
    await (await spawn(booking, "hotel")).result()


@in_virtual_time
async def test_a_cancelled_family_undoes_its_sagas_and_spares_a_detached_child():
    @flow
    async def journey() -> None:
        await spawn(booking, "insurance", detached=True)
        await (await spawn(leg)).result()

    async def check(rt, _):
        assert sorted(run.status for run in await rt.runs()) == ["cancelled"] * 3 + ["done"]

    then = [cancel, publish("go"), check]
    matrix = await crash_matrix(journey, runnables=[leg, booking], deps=list, observe=sorted, then=then)
    assert matrix.world == ["release hotel", "reserve hotel", "reserve insurance"]


@in_virtual_time
async def test_a_parent_cancels_its_child():
    @flow
    async def impatient() -> str:
        child = await spawn(leg)
        await sennit.sleep(60)
        await child.cancel()
        try:
            await child.result()
        except ChildCancelled:
            return "cancelled"
        return "booked"

    matrix = await crash_matrix(impatient, runnables=[leg, booking], deps=list, observe=list)
    assert (matrix.run.output, matrix.world) == ("cancelled", ["reserve hotel", "release hotel"])


@in_virtual_time
async def test_resuming_a_parent_resumes_the_child_that_failed_it():
    @step
    async def check_line() -> None:
        if "mended" not in world:
            raise ConnectionError("down")

    @flow
    async def upload() -> str:
        await file("before")
        await check_line()
        return await file("after")

    @flow
    async def parent() -> str:
        return await (await spawn(upload)).result()

    world = []

    def new_world():
        world.clear()
        return world

    async def mend(rt, run):
        assert run.error.type == "ConnectionError"
        world[1:] = ["mended"]
        await rt.resume(run.id)

    matrix = await crash_matrix(parent, runnables=[upload], deps=new_world, observe=list, then=[mend])
    assert (matrix.run.output, matrix.world) == ("after", ["before", "mended", "after"])


@flow
async def checkout() -> str:
    await sennit.sleep(60)
    return await file(await wait_for("paid", str, timeout=600, default="too late"))


@pytest.mark.parametrize(
    ("after", "output"), [(30, "cash"), (300, "cash"), (900, "too late")], ids=["before", "during", "after"]
)
@in_virtual_time
async def test_an_event_and_its_wait(after, output):
    then = [(after, publish("paid", "cash"))]
    matrix = await crash_matrix(checkout, deps=list, observe=list, then=then)
    assert (matrix.run.output, matrix.world) == (output, [output])
    assert "the event 'paid'" in matrix.writes


@in_virtual_time
async def test_a_wait_times_out_after_a_repeated_event_and_one_that_does_not_fit():
    @flow
    async def till() -> list:
        await sennit.sleep(60)
        paid = [await wait_for("paid", int)]
        try:
            paid.append(await wait_for("paid", int, timeout=600))
        except Expired:
            paid.append("expired")
        return paid

    then = [(1, publish("paid", "five")), (2, publish("paid", 5, "e1")), (300, publish("paid", 5, "e1"))]
    assert (await crash_matrix(till, then=then)).run.output == [5, "expired"]


@flow
async def rounds(number: int) -> int:
    await sennit.sleep(60)
    await file(f"{number}: {await wait_for('tick')}")
    if number < 2:
        await continue_as_new(number + 1)
    return number


@in_virtual_time
async def test_successors_get_the_unread_messages_and_events():
    @flow
    async def relay(number: int) -> None:
        await sennit.sleep(60)
        await file(f"{number}: {await wait_for('tick')}")
        if number < 2:
            await continue_as_new(number + 1)
        await file(" ".join(await sennit.receive()))

    def send(text):
        return lambda rt, run: rt.send(run.id, text)

    then = [(1, publish("tick", "a")), (2, publish("tick", "b")), (3, send("one")), (90, send("two"))]
    then.append(publish("tick", "c"))
    matrix = await crash_matrix(relay, 0, thread="t", deps=list, observe=list, then=then)
    assert matrix.world == ["0: a", "1: b", "2: c", "one two"]


@flow
async def monitor(checks: int) -> None:
    await sennit.sleep(60)
    await file(f"check {checks}")
    await continue_as_new(checks + 1)


@in_virtual_time
async def test_an_endless_series_is_cancelled_by_its_first_id():
    matrix = await crash_matrix(monitor, 0, deps=list, observe=list, then=[(150, cancel)])
    assert matrix.world == ["check 0", "check 1"]


@in_virtual_time
async def test_a_series_stops_at_its_limit():
    matrix = await crash_matrix(monitor, 0, deps=list, observe=list, limits=Limits(steps=2))
    assert matrix.world == ["check 0", "check 1"]


@in_virtual_time
async def test_a_parent_gets_the_output_of_its_childs_last_successor():
    @flow
    async def parent() -> int:
        return await (await spawn(rounds, 1)).result()

    then = [publish("tick", "a"), publish("tick", "b")]
    matrix = await crash_matrix(parent, runnables=[rounds], deps=list, observe=list, then=then)
    assert (matrix.run.output, matrix.world) == (2, ["1: a", "2: b"])


@in_virtual_time
async def test_a_fork_and_a_replay_start_no_child_again():
    then = [lambda rt, run: rt.fork(run.id, 2), lambda rt, run: rt.replay(run.id)]
    matrix = await matrix_of_batch(["a", ""], then=then)
    assert matrix.world == ["A"]


@flow
async def desk(message: str) -> str:
    receipt = await file(f"refund {message.split()[-1]}")
    if message.startswith("refnud"):
        async with saga():
            await reserve("courier")
            await ask("Did you mean refund?", bool)
    return f"{receipt}, after {len(await sennit.history())} turns"


@in_virtual_time
async def test_an_edit_and_a_regenerate_repeat_no_effect():
    async def check(rt, _):
        assert (await rt.get("again")).output == "refund 5521, after 0 turns"

    then = [
        lambda rt, run: rt.start(desk, "refund 5521", thread="t", id="edit", replacing=run.id),
        lambda rt, _: rt.start(desk, "refund 5521", thread="t", id="again", replacing="edit"),
        check,
    ]
    matrix = await crash_matrix(desk, "refnud 5521", thread="t", deps=list, observe=list, then=then)
    assert matrix.run.status == "cancelled"
    assert matrix.world == ["refund 5521", "reserve courier", "release courier"]
