"""Checks the rules for pruning runs and erasing what belongs to a thread or a person."""

from sennit.errors import Conflict, Forbidden
from sennit.journal.owners import BEHIND_KEY
from sennit.journal.run_ids import qualified_key
from sennit.journal.store import Batch, Filter, Lease, Release, Store, Tags
from sennit.testing.contract.kit import Client, Contract, case, raises


async def _share(store: Store, **values: Tags | None) -> None:
    for key, tags in values.items():
        await store.swap("s", key, None, "1", tags)


class ErasingContract(Contract):
    """These tests cover what is removed, and what must be spared."""

    @case
    @staticmethod
    async def test_a_chosen_id_does_not_start_again_once_its_run_is_gone(
        store: Store, client: Client
    ) -> None:
        await store.delete([await client.leave("a", "done", "x", id_is_chosen=True)])
        await store.forget("t", "x")
        for key in ("a", qualified_key("t", "a")):
            async with raises(Conflict):
                await client.submit(key, "x", id_is_chosen=True)
        assert (await store.runs(Filter()), await store.threads(Filter())) == ([], [])
        assert (await client.submit("a", tenant="u", id_is_chosen=True)).status == "queued"

    @case
    @staticmethod
    async def test_a_generated_id_leaves_no_tombstone(store: Store, client: Client) -> None:
        assert await store.delete([await client.leave("a", "done")]) == ["a"]
        assert (await client.submit("a")).status == "queued"

    @case
    @staticmethod
    async def test_a_run_that_is_gone_reads_as_empty(store: Store, client: Client) -> None:
        await store.delete([await client.leave("a", "done")])
        assert (await store.run("a"), await store.records("a"), await store.inbox("a")) == (None, [], [])
        assert await store.questions(Filter(run_id="a")) == []

    @case
    @staticmethod
    async def test_an_unfinished_run_keeps_the_runs_of_its_thread(store: Store, client: Client) -> None:
        old = [await client.leave(thread, "done", thread) for thread in "wxyz"]
        await client.leave("waiting", "waiting", "w")
        await client.leave("failed", "failed", "x")
        await client.submit("queued", "y")
        await client.submit("another tenant's", "z", tenant="u")
        assert await store.delete(old, if_unneeded=True) == ["z"]
        assert await store.delete(old) == ["w", "x", "y"]

    @case
    @staticmethod
    async def test_a_failed_run_keeps_nothing_if_it_goes_in_the_same_call(
        store: Store, client: Client
    ) -> None:
        done, failed = await client.leave("a", "done", "x"), await client.leave("b", "failed", "x")
        assert await store.delete([done, Lease("b", 0)], if_unneeded=True) == []
        assert await store.delete([done, failed], if_unneeded=True) == ["a", "b"]

    @case
    @staticmethod
    async def test_an_unfinished_fork_keeps_its_sources_and_their_thread(
        store: Store, client: Client
    ) -> None:
        old = [await client.leave(id, "done", thread) for id, thread in (("a", "x"), ("b", "x"), ("c", None))]
        for source in [await store.run(id) for id in "bc"]:
            assert source is not None
            old.append(await client.leave(f"{source.id}~done", "done", source=source))
            await client.leave(f"{source.id}~waiting", "waiting", source=source)
        old.append(await client.leave("unrelated", "done"))
        assert await store.delete(old, if_unneeded=True) == ["unrelated"]
        await store.commit(Lease("c~waiting", 1), Batch(release=Release("cancelled")))
        assert await store.delete(old, if_unneeded=True) == ["c", "c~done"]

    @case
    @staticmethod
    async def test_forgetting_a_thread_removes_the_values_tagged_with_it(
        store: Store, client: Client
    ) -> None:
        await _share(store, a=Tags("t", "li", "x"), b=Tags("t", "li", "y"), c=Tags("u", "li", "x"), d=None)
        await store.forget("t", "x")
        assert list(await store.scan("s")) == ["b", "c", "d"]

    @case
    @staticmethod
    async def test_forgetting_an_owner_removes_their_values(store: Store, client: Client) -> None:
        await _share(store, a=Tags("t", "li", "x"), b=Tags("t", "li"), c=Tags("t", f"li{BEHIND_KEY}ann"))
        await _share(store, d=Tags("t", "lin"), e=Tags("u", "li"), f=Tags("t"))
        await store.forget_owner("t", "li")
        assert list(await store.scan("s")) == ["d", "e", "f"]

    @case
    @staticmethod
    async def test_forgetting_an_owner_takes_their_name_off_threads(store: Store, client: Client) -> None:
        await client.submit("a", "x", owner="li")
        await client.submit("b", "x", owner="li", tenant="u")
        await store.forget_owner("t", "li")
        assert {thread.tenant: thread.owner for thread in await store.threads(Filter())} == {
            "t": None,
            "u": "li",
        }
        async with raises(Forbidden):
            await client.submit("c", "x", if_own=True, owner="li")

    @case
    @staticmethod
    async def test_a_value_keeps_its_tags_until_it_gets_others_or_goes(store: Store, client: Client) -> None:
        await _share(store, kept=Tags("t", "li"), replaced=Tags("t", "li"), removed=Tags("t", "li"))
        await store.swap("s", "kept", "1", "2")
        await store.swap("s", "replaced", "1", "2", Tags("t", "wu"))
        await store.swap("s", "removed", "1", None)
        await store.swap("s", "removed", None, "2")
        await store.forget_owner("t", "li")
        assert list(await store.scan("s")) == ["removed", "replaced"]

    @case
    @staticmethod
    async def test_expired_values_are_forgotten(store: Store, client: Client) -> None:
        await _share(store, a=Tags("t", expires_at=5), b=Tags("t", expires_at=6), c=Tags("t"), d=None)
        await store.forget_expired(5)
        assert list(await store.scan("s")) == ["b", "c", "d"]
