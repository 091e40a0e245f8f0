import asyncio
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest

import sennit
from sennit import END, START, Caller, Child, Graph, Private, Runtime, ask, effect, flow, spawn, step
from sennit.core.scope import private_to
from sennit.errors import ChildCancelled, NotFound, UsageError
from sennit.models import File
from sennit.testing import FakeClock
from tests.kit import until

ANN, BOB = Caller("ann", "acme", ["vip"]), Caller("bob", "acme")


@flow
async def double(n: int) -> int:
    if n == 13:
        raise ValueError("unlucky")
    return 2 * n


@flow
async def batch(numbers: list[int]) -> list[int | str]:
    children = [await spawn(double, n) for n in numbers]
    results = await asyncio.gather(*(child.result() for child in children), return_exceptions=True)
    return [repr(result) if isinstance(result, Exception) else result for result in results]


@flow
async def asking(name: str) -> str:
    return await ask(f"What about {name}?")


@flow
async def with_asking(detached: bool) -> str:
    return await (await spawn(asking, "it", detached=detached)).result()


async def statuses(rt, parent):
    return [child.status for child in reversed(await rt.runs(parent=parent.id))]


async def test_a_parent_gets_each_childs_output_or_error(store):
    async with Runtime(store, [batch, double]) as rt:
        run = await rt.run(batch, [1, 13, 1])
        assert run.output == [2, "ValueError('unlucky')", 2]
        assert await statuses(rt, run) == ["done", "failed", "done"]


@pytest.mark.parametrize(
    "options", [{"max_running": 1}, {"max_running_per_tenant": 1}, {"worker": "awaited"}]
)
async def test_a_waiting_parent_leaves_its_place_to_its_children(store, options):
    async with Runtime(store, [batch, double], **options) as rt:
        assert (await rt.run(batch, [1, 2, 3])).output == [2, 4, 6]


async def test_a_parent_behind_a_cap_is_not_resumed_for_each_child(store):
    async with Runtime(store, [batch, double], max_running=1) as rt:
        run = await rt.run(batch, list(range(20, 50)))
        assert sum([event.kind == "resumed" async for event in rt.events(run.id)]) == 1


async def test_a_child_has_its_parents_tenant_caller_and_context(store):
    @flow
    async def who() -> list:
        here = sennit.current()
        return [here.tenant, here.caller.id, sorted(here.caller.roles), here.context, here.thread]

    @flow
    async def parent() -> list:
        return await (await spawn(who)).result()

    async with Runtime(store, [parent, who]) as rt:
        run = await rt.run(parent, thread="c1", id="same", caller=ANN, context={"plan": "pro"})
        await rt.run(parent, id="same", caller=Caller("eve", "other"))
        assert run.output == ["acme", "ann", ["vip"], {"plan": "pro"}, None]
        [child] = await rt.runs(parent="same", caller=ANN)
        assert (child.parent, child.tenant) == ("same", "acme")
        with pytest.raises(NotFound):
            await rt.runs(parent="same", caller=BOB)


async def test_a_parent_waits_through_a_restart_for_a_child_that_asks(store):
    async with Runtime(store, [with_asking, asking]) as rt:
        run = await rt.run(with_asking, False)
        assert run.status == "waiting"
    async with Runtime(store, [with_asking, asking]) as rt:
        [question] = await rt.questions()
        await rt.answer(question.id, "fine")
        assert (await rt.wait(run.id)).output == "fine"


@pytest.mark.parametrize("worker", [True, False])
@pytest.mark.parametrize(("detached", "status"), [(False, "cancelled"), (True, "waiting")])
async def test_descendants_are_cancelled_with_their_parent_unless_detached(store, worker, detached, status):
    @flow
    async def top() -> str:
        return await (await spawn(with_asking, detached)).result()

    jobs = [top, with_asking, asking]
    async with Runtime(store, jobs) as rt:
        run = await rt.run(top)
    async with Runtime(store, jobs, worker=worker) as rt:
        assert (await rt.cancel(run.id)).status == "cancelled"
        [middle] = await rt.runs(parent=run.id)
        assert (await rt.wait(middle.id)).status == "cancelled"
        assert await statuses(rt, middle) == [status]


async def test_cancelling_a_running_parent_stops_a_running_child(store):
    started = []

    @step
    async def endless() -> None:
        started.append(1)
        await asyncio.Event().wait()

    @flow
    async def parent() -> None:
        await spawn(endless)
        await endless()

    async with Runtime(store, [parent, endless]) as rt:
        run = await rt.start(parent)
        await until(lambda: len(started) == 2)
        await rt.cancel(run.id)
        [child] = await rt.runs(parent=run.id)
        assert (await rt.wait(child.id)).status == "cancelled"


async def test_a_child_that_is_cancelled_singly_raises_in_its_parent(store):
    async with Runtime(store, [with_asking, asking]) as rt:
        run = await rt.run(with_asking, False)
        await rt.cancel((await rt.runs(parent=run.id))[0].id)
        assert (await rt.wait(run.id)).error.type == "ChildCancelled"


async def test_a_parent_cancels_a_child_that_takes_too_long(store):
    @flow
    async def impatient() -> str:
        child = await spawn(asking, "it")
        try:
            async with sennit.timeout(60):
                return await child.result()
        except TimeoutError:
            await child.cancel()
        with pytest.raises(ChildCancelled):
            await child.result()
        return "gave up"

    async with Runtime(store, [impatient, asking], clock=(clock := FakeClock())) as rt:
        run = await rt.run(impatient)
        clock.advance(60)
        assert (await rt.wait(run.id)).output == "gave up"
        assert await rt.questions() == []


def flaky_job(paid, failures):
    @effect
    async def pay(order: int) -> str:
        paid.append(order)
        return "paid"

    @step
    async def mail() -> None:
        if failures:
            raise failures.pop()

    @flow
    async def job(order: int) -> str:
        result = await pay(order)
        await mail()
        return result

    return job


async def test_resuming_a_parent_resumes_the_child_that_failed_it(store):
    paid = []
    job = flaky_job(paid, [OSError("down")])

    @flow
    async def parent() -> str:
        return await (await spawn(job, 7)).result()

    async with Runtime(store, [parent, job]) as rt:
        run = await rt.run(parent)
        assert (run.error.type, run.error.message) == ("OSError", "down")
        await rt.resume(run.id)
        assert (await rt.wait(run.id)).output == "paid"
        assert (paid, await statuses(rt, run)) == ([7], ["done"])


async def test_attempts_around_a_child_resume_it_and_repeat_no_effect(store):
    paid = []
    job = flaky_job(paid, [OSError(), OSError()])

    @step(attempts=3)
    async def parent() -> str:
        return await (await spawn(job, 7)).result()

    async with Runtime(store, [parent, job], clock=FakeClock()) as rt:
        assert ((await rt.run(parent)).output, paid) == ("paid", [7])


async def test_a_retry_loop_hands_a_failed_childs_doubt_to_the_next(store):
    keys = []

    @effect
    async def pay(order: int, idempotency_key: str) -> str:
        keys.append(idempotency_key)
        if len(keys) < 3:
            raise ConnectionError("the reply was lost")
        return "paid"

    @flow
    async def job(order: int) -> str:
        return await pay(order)

    @flow
    async def parent() -> str:
        while True:
            try:
                return await (await spawn(job, 7)).result()
            except ConnectionError:
                await sennit.sleep(0)

    async with Runtime(store, [parent, job]) as rt:
        assert (await rt.run(parent)).output == "paid"
    assert keys == [keys[0]] * 3


async def test_children_nested_without_end_fail_clearly(store):
    @flow
    async def deeper(n: int) -> int:
        return await (await spawn(deeper, n + 1)).result()

    async with Runtime(store, [deeper]) as rt:
        run = await rt.run(deeper, 0)
        assert "nested more than 16 runs deep" in run.error.message
        assert run.usage.children == 16


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((double, "x"), "the input of 'double'"),
        ((asking, "x"), "not given to this Runtime"),
        ((double, 1, 5), "Give a Limits"),
    ],
)
async def test_a_bad_spawn_starts_nothing(db, arguments, message):
    @flow
    async def parent() -> None:
        await spawn(*arguments)

    async with Runtime(db, [parent, double]) as rt:
        run = await rt.run(parent)
        assert message.lower() in run.error.message.lower()
        assert await rt.runs(parent=run.id) == []


async def test_spawn_needs_a_runtime():
    with pytest.raises(UsageError, match="needs a Runtime"):
        await batch([1])


async def test_a_handle_to_another_runs_child_is_refused(store):
    @flow
    async def thief(run_id: str) -> str:
        return await Child(run_id, "asking").result()

    async with Runtime(store, [thief, with_asking, asking]) as rt:
        [child] = await rt.runs(parent=(await rt.run(with_asking, False)).id)
        assert "not a child of this run" in (await rt.run(thief, child.id)).error.message


async def test_a_graph_keeps_a_handle_in_its_state(store):
    class State(TypedDict, total=False):
        child: Child
        result: int

    async def begin(state):
        return {"child": await spawn(double, 4)}

    async def collect(state):
        return {"result": await state["child"].result()}

    graph = Graph(State, name="graph")
    graph.add_node("begin", begin)
    graph.add_node("collect", collect)
    for edge in ((START, "begin"), ("begin", "collect"), ("collect", END)):
        graph.add_edge(*edge)
    async with Runtime(store, [graph, double]) as rt:
        assert (await rt.run(graph, {})).output["result"] == 8


async def test_files_pass_to_a_child_and_back(store):
    @flow
    async def shout(file: File) -> File:
        return File("text/plain", file.data.upper())

    @flow
    async def parent(file: File) -> File:
        return await (await spawn(shout, file)).result()

    async with Runtime(store, [parent, shout]) as rt:
        assert (await rt.run(parent, File("text/plain", b"tea" * 9999))).output.data == b"TEA" * 9999


@dataclass
class Review:
    verdict: str
    note: Annotated[str, Private("staff")] = ""


async def shown_to(rt, caller):
    runs = await rt.runs(caller=caller)
    events = []
    for run in runs:
        events += [event async for event in rt.events(run.id, caller=caller)]
    return repr(
        [(run.input, run.error, run._output) for run in runs] + [(e.value, e.details) for e in events]
    )


async def test_a_childs_private_field_stays_private_in_its_parent(store):
    @flow
    async def review() -> Review:
        return Review("no", "looks like fraud")

    @flow
    async def parent() -> Review:
        return await (await spawn(review)).result()

    async with Runtime(store, [parent, review]) as rt:
        run = await rt.run(parent, caller=ANN)
        assert (await rt.get(run.id)).output.note == "looks like fraud"
        assert "fraud" not in await shown_to(rt, ANN)


@pytest.mark.parametrize("fails", [False, True])
async def test_a_child_spawned_from_private_work_is_as_private(store, fails):
    @step
    async def look_up(text: str) -> str:
        if fails:
            raise LookupError(f"no {text}")
        return f"found {text}"

    @flow
    async def job(text: str) -> str:
        return await look_up(text)

    @flow
    async def parent() -> None:
        with private_to(["staff"]):
            await asyncio.gather((await spawn(job, "fra" + "ud")).result(), return_exceptions=True)

    async with Runtime(store, [parent, job]) as rt:
        assert (await rt.run(parent, caller=ANN)).status == "done"
        assert "fraud" not in await shown_to(rt, ANN)
        assert "fraud" in await shown_to(rt, None)


async def test_a_changed_input_under_a_waiting_run_starts_no_second_child(store):
    inputs = iter([1, 2, 2])

    @flow
    async def unsteady() -> None:
        await spawn(double, next(inputs))
        await sennit.sleep(5)

    async with Runtime(store, [unsteady, double], clock=(clock := FakeClock())) as rt:
        run = await rt.run(unsteady)
        clock.advance(5)
        assert "the child 'double'" in (await rt.wait(run.id)).error.message
        assert len(await rt.runs(parent=run.id)) == 1


async def test_forks_and_replays_reuse_the_children(store):
    async with Runtime(store, [batch, double]) as rt:
        run = await rt.run(batch, [1, 13])
        copies = [await rt.replay(run.id, offline=True)]
        for at in range(1, len([event async for event in rt.events(run.id)])):
            copies.append(await rt.fork(run.id, at))
        assert [copy.output for copy in copies] == [run.output] * len(copies)
        assert sum(each.name == "double" for each in await rt.runs()) == 2


async def test_a_replay_asks_before_it_starts_a_new_child(store):
    @step
    async def choose() -> int:
        return 1

    @flow
    async def parent() -> int:
        return await (await spawn(double, await choose())).result()

    async with Runtime(store, [parent, double]) as rt:
        copy = await rt.replay((await rt.run(parent)).id, {"choose": 5})
        assert await rt.runs(parent=copy.id) == []
        await rt.answer(copy.questions[0].id, True)
        assert (await rt.wait(copy.id)).output == 10


async def test_a_fork_waits_for_its_sources_child_and_does_not_cancel_it(store):
    async with Runtime(store, [with_asking, asking], clock=(clock := FakeClock())) as rt:
        run = await rt.run(with_asking, False)
        cancelled, kept = await rt.fork(run.id, 2), await rt.fork(run.id, 2)
        await rt.cancel(cancelled.id)
        await rt.answer((await rt.questions())[0].id, "fine")
        await rt.wait(run.id)
        clock.advance(5)
        assert (await rt.wait(kept.id)).output == "fine"


async def test_a_parent_finds_its_child_after_the_job_is_renamed(store):
    async with Runtime(store, [with_asking, asking]) as rt:
        run = await rt.run(with_asking, False)

    @flow(was="asking")
    async def consulting(name: str) -> str:
        return await ask(f"What about {name}?")

    @flow(name="with_asking")
    async def parent(detached: bool) -> str:
        return await (await spawn(consulting, "it")).result()

    async with Runtime(store, [parent, consulting]) as rt:
        await rt.answer((await rt.questions())[0].id, "fine")
        assert (await rt.wait(run.id)).output == "fine"
        assert await statuses(rt, run) == ["done"]


async def test_a_spawn_that_is_never_awaited_fails_the_run():
    @flow
    async def forgetful() -> None:
        spawn(double, 1)

    async with Runtime(":memory:", [forgetful, double]) as rt:
        assert "'spawn' and never awaited it" in str((await rt.run(forgetful)).error)


@pytest.mark.parametrize(("detached", "status", "world"), [(False, "failed", []), (True, "done", ["booked"])])
async def test_a_child_in_a_saga_makes_no_effect_that_it_would_have_to_undo(store, detached, status, world):
    made = []

    @effect(undo=lambda: made.append("undone"))
    async def book() -> None:
        made.append("booked")

    @flow
    async def trip() -> None:
        async with sennit.saga():
            await (await spawn(book, detached=detached)).result()

    async with Runtime(store, [trip, book]) as rt:
        assert ((await rt.run(trip)).status, made) == (status, world)
