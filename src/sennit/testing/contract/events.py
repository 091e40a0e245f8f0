"""Checks how a store keeps events, and wakes the runs that wait for them."""

from sennit.journal.store import Batch, EventRow, Release, Store, Tags
from sennit.testing.contract.kit import Client, Contract, case


def _event(id: str, name: str = "paid", tenant: str = "t", at: float = 0) -> EventRow:
    return EventRow(tenant, id, name, '"茶"', at, at + 100)


class EventsContract(Contract):
    """These tests cover `publish`, and the waits that a commit begins and ends."""

    @case
    @staticmethod
    async def test_an_id_is_one_event_of_its_tenant_until_that_expires(store: Store, client: Client) -> None:
        assert await store.publish(_event("e")) is None
        earlier = await store.publish(_event("e", "other", at=99))
        assert earlier and earlier[:-1] == _event("e")[:-1]
        assert await store.publish(_event("e", tenant="other")) is None
        assert await store.publish(_event("e", at=100)) is None

    @case
    @staticmethod
    async def test_a_run_reads_the_events_after_its_start_in_order(store: Store, client: Client) -> None:
        await store.publish(_event("before"))
        after = (await client.submit("r")).events_after
        for event in (_event("a"), _event("x", "other"), _event("y", tenant="other"), _event("b")):
            await store.publish(event)
        assert after is not None
        seen = []
        while found := await store.next_event("t", "paid", after, 0):
            seen.append(found.id)
            after = found.number
        assert seen == ["a", "b"]

    @case
    @staticmethod
    async def test_an_expired_event_is_not_read_and_then_removed(store: Store, client: Client) -> None:
        await store.publish(_event("e"))
        assert await store.next_event("t", "paid", 0, 100) is None
        assert await store.next_event("t", "paid", 0, 99)
        await store.forget_expired(100)
        assert await store.next_event("t", "paid", 0, 99) is None

    @case
    @staticmethod
    async def test_an_event_wakes_each_run_of_its_tenant_that_waits(store: Store, client: Client) -> None:
        waits = {"a": ("t", "paid"), "b": ("t", "paid"), "c": ("t", "other"), "d": ("other", "paid")}
        for id, (tenant, name) in waits.items():
            lease = await client.start(id, tenant=tenant)
            await store.commit(lease, Batch(waits={name: f'"{id}"'}, release=Release("waiting")))
        assert await store.awaited_schemas("t", "paid") == {'"a"', '"b"'}
        await store.publish(_event("e"))
        assert sorted(await client.take(9)) == ["a", "b"]
        assert [signal[:3] for signal in await store.inbox("a")] == [("published", "", "paid")]

    @case
    @staticmethod
    async def test_a_wait_ends_when_a_commit_says_so_or_the_run_ends(store: Store, client: Client) -> None:
        for id, last in (("a", Batch(waits={"paid": None})), ("b", Batch(release=Release("cancelled")))):
            await store.commit(lease := await client.start(id), Batch(waits={"paid": "{}"}))
            await store.commit(lease, last)
        assert await store.awaited_schemas("t", "paid") == set()

    @case
    @staticmethod
    async def test_the_runs_that_wait_for_a_name_are_listed_across_tenants(
        store: Store, client: Client
    ) -> None:
        for id, tenant, name in (("a", "t", "x\ny"), ("b", "other", "x\ny"), ("c", "t", "x")):
            await store.commit(await client.start(id, tenant=tenant), Batch(waits={name: "{}"}))
        assert sorted(await store.waiting_for("x\ny")) == ["a", "b"]

    @case
    @staticmethod
    async def test_a_commit_can_set_a_shared_value_that_expires(store: Store, client: Client) -> None:
        await store.commit(await client.start("r"), Batch(shared=(("s", "k", "1", Tags("t", expires_at=5)),)))
        assert await store.get("s", "k") == "1"
        await store.forget_expired(5)
        assert await store.get("s", "k") is None
