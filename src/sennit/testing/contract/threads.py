"""Checks what a list of conversations and a transcript need of a store."""

from typing import Any

from sennit.errors import Forbidden
from sennit.journal.records import following
from sennit.journal.store import Batch, Filter, Lease, Release, Store, ThreadRow
from sennit.testing.contract.kit import Client, Contract, case, raises


async def _runs(store: Store, **where: Any) -> list[str]:
    return [row.id for row in await store.runs(Filter(**where))]


class ThreadsContract(Contract):
    """These tests cover paging through threads, their titles, and hiding them."""

    @case
    @staticmethod
    async def test_threads_with_equal_times_are_paged_without_gaps(store: Store, client: Client) -> None:
        for tenant, thread in ("tx", "ux", "ty", "tz"):
            await client.submit(tenant + thread, thread, tenant=tenant)
        first = await store.threads(Filter(limit=2))
        await client.submit("later", first[-1].name, tenant=first[-1].tenant, at=5_000_000)
        rest = await store.threads(Filter(), first[-1])
        assert [row.tenant + row.name for row in first + rest] == ["ux", "tz", "ty", "tx"]

    @case
    @staticmethod
    async def test_a_title_stays_until_its_thread_is_forgotten(store: Store, client: Client) -> None:
        assert not await store.set_title("t", "x", "茶")
        await store.delete([await client.leave("a", "done", "x", at=1_000_000)])
        assert await store.set_title("t", "x", "茶") and await store.hide("t", "x")
        assert await store.threads(Filter()) == [ThreadRow("t", "x", None, 1, "茶", is_hidden=True)]
        await store.forget("t", "x")
        await client.submit("b", "x", at=1_000_000)
        assert await store.threads(Filter()) == [ThreadRow("t", "x", None, 1)]

    @case
    @staticmethod
    async def test_a_hidden_thread_can_be_left_out_with_its_runs(store: Store, client: Client) -> None:
        await client.submit("a", "x")
        await client.submit("child", parent="a", root_thread="x")
        await client.submit("b", "x", tenant="u")
        await client.submit("alone")
        assert await store.hide("t", "x") and not await store.hide("t", "y")
        assert await _runs(store, without_hidden=True) == ["alone", "b"]
        assert [row.tenant for row in await store.threads(Filter(without_hidden=True))] == ["u"]

    @case
    @staticmethod
    async def test_a_hidden_thread_is_closed_to_its_owner(store: Store, client: Client) -> None:
        await client.submit("a", "x", owner="li")
        await store.hide("t", "x")
        async with raises(Forbidden):
            await client.submit("b", "x", if_own=True, owner="li")
        await client.submit("c", "x")

    @case
    @staticmethod
    async def test_runs_that_reach_a_time_are_listed_oldest_first(store: Store, client: Client) -> None:
        for id, ended_at in (("a", 3_000_000), ("b", 2_000_000)):
            done = following((await client.submit(id, "x")).first, "done", "job", "", ended_at)
            await store.commit(Lease(id, 0), Batch([done], release=Release("done")))
        await client.submit("c", "x")
        assert await _runs(store, tenant="t", thread="x", oldest_first=True, active_since=3) == ["a", "c"]
        assert await _runs(store, oldest_first=True, after="a", limit=1) == ["b"]
