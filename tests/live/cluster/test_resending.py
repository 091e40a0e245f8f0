"""A group of writes that PostgreSQL gets twice, because its reply was lost, is made once."""

import pytest

from sennit.journal.store import Signal
from sennit.stores import store_at
from sennit.testing.contract.kit import Client


@pytest.fixture
async def doubled(url, monkeypatch):
    """Sends each request twice, and gives the second reply. `store.sent` lists the requests."""
    store = store_at(url)
    await store.open()
    write, store.sent = store.database.write_once, []

    async def twice(*request):
        store.sent.append(request)
        await write(*request)
        return await write(*request)

    monkeypatch.setattr(store.database, "write_once", twice)
    yield store
    await store.close()


async def test_each_write_gives_its_first_reply(doubled):
    store = doubled
    client = Client(store)
    done = await client.leave("a", "done", "x", if_idle=True)
    await client.submit("b")
    assert await client.take() == ["b"]
    assert await store.swap("s", "k", None, "1")
    assert await store.signal("b", Signal("message"))
    assert len(await store.inbox("b")) == 1
    assert await store.delete([done]) == ["a"]


async def test_a_request_that_arrives_after_the_next_one_does_nothing(doubled):
    store = doubled
    await store.swap("s", "k", None, "1")
    await store.swap("s", "k", "1", None)
    await store.database.write_once(*store.sent[0])
    assert await store.get("s", "k") is None
