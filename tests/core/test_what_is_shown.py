"""The journal holds what a debugger needs, also of calls that did not end well or were never really made."""

import asyncio
from contextlib import suppress

import sennit
from sennit import Agent, Caller, Happened, Runtime, effect, flow, step
from sennit.cli.timeline import timeline
from sennit.models import Model
from sennit.ops import stats
from sennit.runtime.views import event_view
from tests.audit.test_visits import fan_out

OPERATOR = Caller("ann", "acme", roles={"operator"})
COMMIT = "0123456789abcdef0123456789abcdef01234567"


async def last(rt, run, kind, caller=None):
    return [event async for event in rt.events(run.id, caller=caller) if event.kind == kind][-1]


async def outline(rt, run, width=100):
    records = await rt.store.records(run.id)
    return "\n".join(timeline(records, lambda record: event_view(record, None), width))


@flow
async def build(commit: str) -> None:
    raise LookupError(commit)


@flow
async def release() -> None:
    await build(COMMIT)


async def test_a_flow_that_fails_keeps_its_arguments():
    async with Runtime(":memory:") as rt:
        assert f'called with {{"commit": "{COMMIT}"}}' in await outline(rt, await rt.run(release))


async def test_an_argument_that_looks_like_a_digest_is_not_masked():
    async with Runtime(":memory:") as rt:
        run = await rt.run(release, caller=OPERATOR, context={"commit": COMMIT})
        assert (await last(rt, run, "error", OPERATOR)).details["input"] == {"commit": COMMIT}
        assert (await last(rt, run, "started", OPERATOR)).details["context"] == {"commit": COMMIT}


def endless(has_begun):
    @step
    async def fetch(url: str) -> None:
        has_begun.set()
        await asyncio.Event().wait()

    return fetch


async def test_a_step_that_its_flow_cancels_keeps_its_arguments():
    @flow
    async def job():
        task = asyncio.create_task(endless(has_begun := asyncio.Event())("a.txt"))
        await has_begun.wait()
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    async with Runtime(":memory:") as rt:
        assert (await last(rt, await rt.run(job), "interrupted")).details["input"] == {"url": "a.txt"}


async def test_a_cancelled_run_tells_only_operators_which_calls_it_stopped():
    fetch, user = endless(has_begun := asyncio.Event()), Caller("li", "acme")
    async with Runtime(":memory:") as rt:
        run = await rt.start(fetch, "a.txt", caller=user)
        await has_begun.wait()
        await rt.cancel(run.id, caller=user)
        await rt.wait(run.id, caller=user)
        [call] = (await last(rt, run, "cancelled", OPERATOR)).details["cut_off"]
        assert (call["name"], call["call"], call["input"]) == ("fetch", "step", {"url": "a.txt"})
        assert "cut_off" not in (await last(rt, run, "cancelled", user)).details


async def test_any_process_can_read_the_prompt_of_a_call_that_is_under_way(tmp_path):
    has_begun = asyncio.Event()

    class Silent(Model):
        name = "silent"

        async def complete(self, request, emit):
            has_begun.set()
            await asyncio.Event().wait()

    poet = Agent("poet", model=Silent())
    async with Runtime(tmp_path / "s.db", [poet]) as worker, Runtime(tmp_path / "s.db") as reader:
        run = await worker.start(poet, "Write of tea.")
        await has_begun.wait()
        prompt = await reader.prompt(run.id, (await last(reader, run, "reserved")).seq)
        await worker.cancel(run.id)
    assert prompt.messages[-1].content == "Write of tea."


async def test_a_runs_time_includes_its_own_work_before_any_call():
    @flow
    async def job():
        await asyncio.sleep(0.05)
        await sennit.now()

    async with Runtime(":memory:") as rt:
        await rt.run(job)
        assert (await stats(rt))[0].p50 >= 0.04


async def test_a_pretended_result_stays_marked_in_a_copy_of_the_copy():
    @effect
    async def pay(amount: int) -> str:
        return "paid"

    @flow
    async def order() -> str:
        return await pay(await step(name="price")(lambda: 5)())

    async with Runtime(":memory:") as rt:
        copy = await rt.replay((run := await rt.run(order)).id, {"price": 7})
        await rt.answer(copy.questions[0].id, Happened("paid"))
        await rt.wait(copy.id)
        assert "pretended" not in await outline(rt, run)
        assert "pretended, and never happened" in await outline(rt, copy)
        details = (await last(rt, await rt.replay(copy.id), "effect")).details
        assert (details["pretended"], details["input"]) == (True, {"amount": 7})


async def test_a_result_that_a_person_vouches_for_is_marked():
    @effect(attempts=2, backoff=0)
    async def wire(amount: int) -> str:
        raise ConnectionError

    async with Runtime(":memory:") as rt:
        run = await rt.run(wire, 5)
        await rt.answer(run.questions[0].id, Happened("wired"))
        await rt.wait(run.id)
        assert "settled by a person" in await outline(rt, run)


async def test_the_full_outline_has_the_item_of_each_send():
    async with Runtime(":memory:") as rt:
        text = await outline(rt, await rt.run(fan_out(), {"topic": "a b"}), None)
    assert text.index('was sent {"text": "a"') < text.index('was sent {"text": "b"')
