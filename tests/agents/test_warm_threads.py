"""A worker that has a long thread in memory sends the prompts that a fresh worker would."""

import asyncio

import pytest

from sennit import Agent, Caller, Limits, Runtime, ask, audit, flow
from sennit.agents import conversation
from sennit.journal import warm
from sennit.journal.warm import WarmKey, WarmValues
from sennit.models import File, Message, Rules, ToolCall, prompt_log, tokens
from sennit.stores import MemoryStore

LONG = 18
"""A thread of this many turns is kept warm."""


@flow
async def confirm() -> str:
    return await ask("Sure?")


class Desk:
    """An agent that notes what its model is sent."""

    def __init__(self, **options):
        self.prompts = []
        self.agent = Agent("clerk", model=Rules(self._reply), tools=[confirm], **options)

    def _reply(self, messages):
        self.prompts.append(messages)
        return ToolCall("confirm", "{}", "c1") if messages[-1].content == "confirm" else "Yes."

    async def talk(self, rt, word="a", turns=LONG, thread="t", **options):
        return [await rt.run(self.agent, f"{word}{n}", thread, **options) for n in range(turns)]

    async def is_logged(self, rt):
        stored = await rt.store.kept("default", "t", "prompts:clerk")
        return prompt_log.last_prompt(entry.value for entry in stored).messages == tuple(self.prompts[-1])

    def asked(self):
        return [message.content for message in self.prompts[-1] if message.role == "user"]


def words(word, turns=LONG):
    return [f"{word}{n}" for n in range(turns)]


def count_calls(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **more: calls.append(args) or real(*args, **more))
    return calls


async def test_a_turn_works_only_on_what_is_new(store, monkeypatch):
    desk = Desk()
    async with Runtime(store, [desk.agent]) as rt:
        await desk.talk(rt)
        lines = count_calls(monkeypatch, prompt_log, "_line")
        entries = count_calls(monkeypatch, conversation._Conversation, "add")
        await desk.talk(rt, "b", 1)
    assert (len(entries), len(lines)) == (2, 6)


async def test_a_turn_under_a_spending_limit_counts_only_the_new_tokens(store, monkeypatch):
    desk, limits = Desk(), Limits(tokens=1_000_000)
    async with Runtime(store, [desk.agent]) as rt:
        await desk.talk(rt, limits=limits)
        counted = count_calls(monkeypatch, tokens, "message_tokens")
        await desk.talk(rt, "b", 1, limits=limits)
    assert len(counted) < LONG


async def test_a_warm_and_a_cold_worker_send_and_store_the_same(store, monkeypatch):
    async def story(thread):
        desk = Desk()
        async with Runtime(store, [desk.agent]) as rt:
            await desk.talk(rt, thread=thread)
            waiting = await rt.run(desk.agent, "confirm", thread)
            await desk.talk(rt, "b", 2, thread)
            await rt.answer(waiting.questions[0].id, "sure")
            await rt.wait(waiting.id)
            await rt.cancel((await rt.run(desk.agent, "confirm", thread)).id)
            *_, edited, _ = await desk.talk(rt, "c", 3, thread)
            await rt.run(desk.agent, "edit", thread, replacing=edited.id)
            *_, last = await desk.talk(rt, "d", 2, thread)
            assert (await rt.replay(last.id)).usage.model_calls == 0
            stored = [entry.value for entry in await rt.store.kept("default", thread, "prompts:clerk")]
        logged = [prompt_log.last_prompt(stored[: n + 1]).messages for n in range(len(stored))]
        assert logged == list(map(tuple, desk.prompts))
        return [[message.placed("", message.pinned) for message in prompt] for prompt in desk.prompts]

    when_warm = await story("warm")
    monkeypatch.setattr(warm, "MAX_BYTES", 0)
    assert await story("cold") == when_warm


def worker(store, desk):
    """Make a Runtime that shares only the store, as another process would."""
    return Runtime(store, [desk.agent], worker="awaited")


@pytest.fixture
def shared(store, db):
    return db if isinstance(store, MemoryStore) else store


async def test_another_workers_turns_and_edits_are_seen(shared):
    desk = Desk()
    async with worker(shared, desk) as rt, worker(shared, desk) as other:
        runs = await desk.talk(rt)
        await desk.talk(other, "b", 2)
        await desk.talk(rt, "c", 1)
        assert desk.asked() == [*words("a"), "b0", "b1", "c0"]
        assert await desk.is_logged(rt)
        await other.run(desk.agent, "edit", "t", replacing=runs[2].id)
        await desk.talk(other, "d", LONG + 3)
        await desk.talk(rt, "e", 1)
        assert desk.asked() == ["a0", "a1", "edit", *words("d", LONG + 3), "e0"]


async def test_a_thread_that_was_erased_elsewhere_and_has_grown_again_has_nothing_of_the_old(shared):
    desk = Desk()
    async with worker(shared, desk) as rt, worker(shared, desk) as other:
        await desk.talk(rt)
        await audit.erase(other, "t")
        await desk.talk(other, "b")
        await desk.talk(rt, "c", 1)
        assert await desk.is_logged(rt)
    assert desk.asked() == [*words("b"), "c0"]


async def test_pruning_leaves_the_conversation_and_erasing_empties_the_memory(store):
    desk = Desk()
    async with Runtime(store, [desk.agent]) as rt:
        await desk.talk(rt)
        await audit.prune(rt, 0)
        await desk.talk(rt, "b", 1)
        assert desk.asked() == [*words("a"), "b0"] and rt._state.warm.size
        await audit.erase(rt, "t")
        assert not rt._state.warm.size


async def test_each_tenant_has_its_own_thread_of_a_name(store):
    desk = Desk()
    async with Runtime(store, [desk.agent]) as rt:
        for tenant in "ab":
            await desk.talk(rt, tenant, caller=Caller("ann", tenant))
        for tenant in "ab":
            await desk.talk(rt, "c", 1, caller=Caller("ann", tenant))
            assert desk.asked() == [*words(tenant), "c0"]


async def test_an_agent_that_has_lost_its_clearance_sees_nothing_that_is_still_in_memory(store):
    cleared, plain = Desk(clearance=["staff"]), Desk()
    kept = WarmValues()
    kept.clear = lambda: None
    for desk, word, turns in ((cleared, "a", LONG), (plain, "b", 1)):
        async with Runtime(store, [desk.agent]) as rt:
            rt._state.warm = kept
            await desk.talk(rt, word, turns)
    assert not set(plain.asked()) & set(words("a"))


async def test_a_file_is_read_by_the_run_that_sends_it(store):
    desk = Desk()
    async with Runtime(store, [desk.agent]) as rt:
        await rt.run(desk.agent, Message("user", "See.", files=(File("text/plain", b"tea"),)), "t")
        await desk.talk(rt)
        assert not rt._state.warm.size
    assert [file.data for message in desk.prompts[-1] for file in message.files] == [b"tea"]


async def test_the_memory_is_bounded_in_size_and_in_time(monkeypatch):
    monkeypatch.setattr(warm, "MAX_BYTES", 100)
    values, keys = WarmValues(), [WarmKey("a", str(n), "x") for n in range(4)]
    for key, size in zip(keys, (40, 40, 40, 101), strict=True):
        values.put(key, "value", size)
    assert [values.take(key) for key in keys] == [None, "value", "value", None]
    monkeypatch.setattr(warm, "LIFETIME", 0)
    values.put(keys[0], "value", 1)
    async with asyncio.timeout(5):
        while values.size:
            await asyncio.sleep(0)
