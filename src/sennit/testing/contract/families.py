"""Checks what a store does for children, successors, later starts and the cap on each tenant."""

from typing import Any

from sennit.journal.records import following
from sennit.journal.run_ids import qualified_key
from sennit.journal.store import Batch, Filter, Lease, Release, RunRow, Signal, Store
from sennit.testing.contract.kit import Client, Contract, case


def _new(id: str, thread: str | None = None, **fields: Any) -> RunRow:
    first = following(None, "started", "job", "", 1)
    row = RunRow(id, "job", "t", thread, None, "queued", 0, None, None, "{}", first, first)
    return row._replace(**fields)


async def _with_child(store: Store, client: Client, key: str = "p") -> Lease:
    """Leave the parent `p` waiting, and return the lease of its child `c`."""
    parent = await client.start(key)
    await store.commit(parent, Batch(submitted=(_new("c", parent="p"),), release=Release("waiting")))
    return (await client.claim())["c"]


class FamiliesContract(Contract):
    """These tests cover the runs that a commit starts."""

    @case
    @staticmethod
    async def test_a_commit_that_is_sent_again_starts_its_children_once(store: Store, client: Client) -> None:
        parent = await client.start("p")
        batch = Batch(submitted=(_new("a", parent="p"), _new("b", parent="p")))
        await store.commit(parent, batch)
        await store.commit(parent, batch)
        assert [row.id for row in await store.runs(Filter("t", parent="p"))] == ["b", "a"]
        assert await client.take(9) == ["a", "b"]

    @case
    @staticmethod
    async def test_a_childs_end_wakes_its_parent_under_either_key(store: Store, client: Client) -> None:
        await client.leave("p", "waiting", tenant="other")
        child = await _with_child(store, client, key := qualified_key("t", "p"))
        await store.commit(child, Batch(release=Release("failed")))
        assert [await client.status(key), await client.status("p")] == ["queued", "waiting"]
        assert [signal[:3] for signal in await store.inbox(key)] == [("ended", "", "c")]

    @case
    @staticmethod
    async def test_a_parent_is_told_when_its_childs_last_successor_ends(store: Store, client: Client) -> None:
        child = await _with_child(store, client)
        successor = _new("c2", parent="p", continues="c")
        await store.commit(child, Batch(submitted=(successor,), release=Release("done", successor="c2")))
        assert await client.status("p") == "waiting"
        await store.commit((await client.claim())["c2"], Batch(release=Release("done")))
        assert [signal.value for signal in await store.inbox("p")] == ["c"]

    @case
    @staticmethod
    async def test_a_notice_that_a_failing_run_has_not_seen_leaves_it_failed(
        store: Store, client: Client
    ) -> None:
        lease = await client.start("p")
        await store.signal("p", Signal("ended", value="c"))
        await store.commit(lease, Batch(release=Release("failed")))
        assert await client.status("p") == "failed"

    @case
    @staticmethod
    async def test_descendants_are_those_of_one_tenant_at_any_depth(store: Store, client: Client) -> None:
        for id, parent, tenant in (("a", "p", "t"), ("b", "a", "t"), ("x", "p", "other"), ("y", "q", "t")):
            await client.submit(id, parent=parent, tenant=tenant)
        expected = [("a", "queued", None, "{}", "p"), ("b", "queued", None, "{}", "a")]
        assert sorted(await store.descendants("t", "p")) == expected
        await client.submit("p")
        assert [row.id for row in await store.runs(Filter(is_child=False))] == ["p"]

    @case
    @staticmethod
    async def test_a_successor_takes_over_messages_and_commands(store: Store, client: Client) -> None:
        lease = await client.start("a", "thread")
        for signal in (Signal("message", value="1"), Signal("published", value="paid"), Signal("cancel")):
            await store.signal("a", signal)
        successor = _new("b", "thread", continues="a")
        await store.commit(lease, Batch(submitted=(successor,), release=Release("done", successor="b")))
        assert [signal.kind for signal in await store.inbox("b")] == ["message", "cancel"]
        assert await client.take(9) == ["b"]
        assert [row.id for row in await store.runs(Filter("t", is_continued=True))] == ["a"]

    @case
    @staticmethod
    async def test_a_successor_does_not_need_the_run_before_it(store: Store, client: Client) -> None:
        turn, lease = await client.leave("turn", "done", "thread"), await client.start("a", "thread")
        successor = _new("b", "thread", continues="a")
        await store.commit(lease, Batch(submitted=(successor,), release=Release("done", successor="b")))
        assert await store.delete([turn, Lease("a", 2)], if_unneeded=True) == ["a"]

    @case
    @staticmethod
    async def test_a_run_for_later_holds_up_nothing_on_its_thread(store: Store, client: Client) -> None:
        assert (await client.submit("later", "thread", wake_at=50)).status == "waiting"
        await store.commit(await client.start("now", "thread"), Batch(release=Release("done")))
        assert [await client.take(now=49), await client.take(now=50)] == [[], ["later"]]

    @case
    @staticmethod
    async def test_a_full_tenant_leaves_the_places_to_the_others(store: Store, client: Client) -> None:
        for id in ("a0", "a1", "a2", "a3", "b0"):
            await client.submit(id, tenant=id[0])
        assert await client.take(9, most_per_tenant=2) == ["a0", "b0", "a1"]
        await client.submit("b1", tenant="b")
        assert await client.take(1, most_per_tenant=2) == ["b1"]
        assert await client.take(9, most_per_tenant=2, only=["a2"]) == []
        await store.commit(Lease("a0", 1), Batch(release=Release("waiting")))
        assert await client.take(9, most_per_tenant=2) == ["a2"]
