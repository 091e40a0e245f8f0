"""Threads and transcripts over HTTP, through the client."""

import pytest

from sennit import Runtime, flow
from sennit.errors import Forbidden, NotFound, UsageError
from tests.server.in_process import served


@flow
async def shout(message: str) -> str:
    return message.upper()


@pytest.fixture
async def site():
    async with served(Runtime(":memory:", [shout])) as site:
        yield site


@pytest.mark.parametrize("thread", ["c17", "订单/1/title", ".."])
async def test_a_user_reads_names_and_deletes_their_thread(site, thread):
    ann = await site.client("user", user="ann")
    run = await ann.run("shout", "hi", thread)
    [first] = await ann.transcript(thread, limit=1)
    assert [item.text for item in (first, *await ann.transcript(thread, after=first))] == ["hi", "HI"]
    assert [await ann.set_title(thread, "Tea")] == await ann.threads()
    await ann.delete_thread(thread)
    assert await ann.threads() == await ann.runs() == []
    with pytest.raises(NotFound):
        await ann.get(run.id)
    with pytest.raises(Forbidden):
        await ann.run("shout", "hi", thread)
    [kept] = await (await site.client("operator")).threads()
    assert (kept.title, kept.deleted) == ("Tea", True)


async def test_another_user_finds_nothing(site):
    await (await site.client("user", user="ann")).run("shout", "hi", "t")
    bob = await site.client("user", user="bob")
    assert await bob.threads() == []
    for request in (
        bob.transcript("t"),
        bob.set_title("t", "Mine"),
        bob.delete_thread("t"),
        bob.threads(after="t"),
    ):
        with pytest.raises(NotFound, match="There is no thread 't'"):
            await request


async def test_a_page_goes_on_after_a_thread_that_has_been_deleted(site):
    ann = await site.client("user", user="ann")
    for thread in "abc":
        await ann.run("shout", "hi", thread)
    [last] = await ann.threads(limit=1)
    await ann.delete_thread(last.id)
    assert [thread.id for thread in await ann.threads(after=last)] == ["b", "a"]
    with pytest.raises(UsageError):
        await ann.transcript("a", after="nonsense")
