"""Following a run that this process advances needs hardly any reads of the store."""

import asyncio

import pytest

from sennit import Agent, Runtime, flow, step
from sennit.models import Rules
from sennit.runtime import notifications
from sennit.stores import MemoryStore
from tests.kit import until


class Spelling(Rules):
    """A model that streams its reply letter by letter, and lets listeners run in between."""

    async def complete(self, request, emit):
        reply = await super().complete(request, lambda _: None)
        for letter in reply.text:
            emit(letter)
            await asyncio.sleep(0)
        return reply


class CountingStore(MemoryStore):
    reads = 0

    async def run(self, run_id):
        self.reads += 1
        return await super().run(run_id)

    async def records(self, *args, **options):
        self.reads += 1
        return await super().records(*args, **options)


@step
async def pause(number: int) -> int:
    await asyncio.sleep(0)
    return number


speller = Agent("speller", model=Spelling(lambda messages: messages[-1].content))


@flow
async def spell(size: int) -> str:
    for number in range(size):
        await pause(number)
    return await speller("a" * size)


async def test_the_reads_do_not_grow_with_tokens_or_records(monkeypatch):
    monkeypatch.setattr(notifications, "POLL", 60)
    reads = []
    async with Runtime(store := CountingStore(), [spell]) as rt:
        for size in (2, 100):
            run, store.reads = await rt.start(spell, size), 0
            items = [item async for item in rt.stream(run.id)]
            reads.append(store.reads)
            assert [item.text for item in items if item.kind == "delta"] == ["a"] * size
    assert reads[0] == reads[1] <= 5


async def test_the_events_are_those_that_the_store_holds(store):
    async with Runtime(store, [spell]) as rt:
        run = await rt.start(spell, 5)
        items = [item async for item in rt.stream(run.id)]
        assert [item for item in items if item.seq] == [event async for event in rt.events(run.id)]
    kinds = [item.kind for item in items]
    assert kinds[kinds.index("delta") :][:6] == ["delta"] * 5 + ["model"]


async def test_a_listener_that_falls_behind_reads_what_it_has_missed(store, monkeypatch):
    monkeypatch.setattr(notifications, "MAX_RECORDS", 3)
    begin, at_end, end = asyncio.Event(), asyncio.Event(), asyncio.Event()

    @step
    async def wait_for(last: bool) -> None:
        if last:
            at_end.set()
        await (end if last else begin).wait()

    @flow
    async def job() -> None:
        await wait_for(False)
        for number in range(20):
            await pause(number)
        await wait_for(True)

    async with Runtime(store, [job]) as rt:
        stream = rt.stream((await rt.start(job)).id)
        seen = [await anext(stream)]
        begin.set()
        await at_end.wait()
        seen += [await anext(stream) for _ in range(21)]
        end.set()
        seen += [event async for event in stream]
    assert [event.seq for event in seen] == list(range(1, 25))


async def test_no_event_comes_before_it_is_durable():
    class SlowStore(MemoryStore):
        held = ()

        def commit(self, lease, batch):
            self.held = [asyncio.get_running_loop().create_future(), lease, batch]
            return self.held[0]

    async with Runtime(store := SlowStore(), [pause]) as rt:
        stream = rt.stream((await rt.start(pause, 1)).id)
        await anext(stream)
        second = asyncio.ensure_future(anext(stream))
        await until(lambda: store.held)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.shield(second), 0.02)
        saving, lease, batch = store.held
        store.commit = super(SlowStore, store).commit
        await store.commit(lease, batch)
        saving.set_result(None)
        assert (await second).seq == 2
        await stream.aclose()
