"""Checks the rules for the columns by which runs are listed, and for a store's statistics."""

from typing import Any

from sennit.journal.records import dumps, following
from sennit.journal.store import Batch, Filter, Lease, Release, Reporting, Signal, Status, Store, Tally
from sennit.testing.contract.kit import FORKED_AT, Client, Contract, case

_USAGE = dumps({"input_tokens": 3, "output_tokens": 4, "cost": 0.25, "reserved_tokens": 6})


async def _ids(store: Store, **where: Any) -> list[str]:
    return [row.id for row in await store.runs(Filter(**where))]


async def _finish(client: Client, id: str, status: Status, *durations: int, **more: Any) -> None:
    """Make a run that is released at 5 s. If it has `durations`, they are those of its node `n`."""
    row = await client.submit(id, **more)
    batch = Batch([following(row.last, status, "job", "", 5_000_000)], usage=_USAGE)
    batch.release = Release(status, error_type="KeyError" if status == "failed" else None)
    if durations:
        batch.tallies = {"node": [Tally("n", len(durations), 1, 7, 0.25, 2, [*durations], 3)]}
    await client.store.commit(Lease(id, 0), batch)


async def _nodes(
    store: Reporting, tenant: str | None = None, since: float | None = None
) -> tuple[Tally, list[str]]:
    tallies, untallied = await store.tallies("node", tenant, since)
    total = Tally("n")
    for tally in tallies:
        total.add(tally)
    total.durations.sort()
    return total, untallied


class ListingContract(Contract):
    """These tests cover a run's times, cost and origin. Those about tallies apply to a `Reporting` store."""

    @case
    @staticmethod
    async def test_a_row_says_when_and_how_its_run_ended(store: Store, client: Client) -> None:
        await _finish(client, "a", "failed", at=2_000_000)
        await _finish(client, "b", "waiting")
        waiting, failed = await store.runs(Filter())
        assert (failed.started_at, failed.ended_at, failed.error_type) == (2, 5, "KeyError")
        assert (failed.cost, failed.tokens) == (0.25, 7)
        assert (waiting.ended_at, waiting.error_type) == (None, None)

    @case
    @staticmethod
    async def test_a_resumed_run_has_no_end_and_no_error(store: Store, client: Client) -> None:
        await _finish(client, "a", "failed")
        await store.signal("a", Signal("resume"))
        [row] = await store.runs(Filter())
        assert (row.ended_at, row.error_type) == (None, None)

    @case
    @staticmethod
    async def test_a_fork_has_its_source_and_its_own_start(store: Store, client: Client) -> None:
        submitted = await client.submit("b", source=await client.submit("a~1"))
        fork, original = await store.runs(Filter())
        assert fork == submitted
        assert (fork.forked_from, fork.first_source, fork.started_at) == ("a~1", "a~1", FORKED_AT / 1e6)
        assert (original.forked_from, original.first_source) == (None, None)

    @case
    @staticmethod
    async def test_runs_are_found_by_start_error_parent_and_source(store: Store, client: Client) -> None:
        await _finish(client, "failed", "failed", at=2_000_000)
        await client.submit("fork", source=await client.submit("child", parent="failed"))
        assert await _ids(store, since=2) == ["fork", "failed"]
        assert await _ids(store, error_type="KeyError") == ["failed"]
        assert await _ids(store, parent="failed") == ["child"]
        assert await _ids(store, forked_from="child") == ["fork"]

    @case
    @staticmethod
    async def test_a_search_never_matches_a_private_value(store: Store, client: Client) -> None:
        value = dumps({"drink": "tea", "size": "large"})
        hidden = {"all": {"private": [[[], ["pii"]]]}, "one": {"private": [[["drink"], ["pii"]]]}}
        for id, details in (hidden | {"inside": {"veil": ["pii"]}, "no": {"limits": {"private": 1}}}).items():
            await client.submit(
                id, first=following(None, "started", "job", "", 1, value=value, meta=dumps(details))
            )
        found = [sorted(await _ids(store, text=text)) for text in ("tea", "large", "private")]
        assert found == [["no"], ["no", "one"], []]

    @case
    @staticmethod
    async def test_a_search_finds_all_its_words_in_ids_threads_and_values(
        store: Store, client: Client
    ) -> None:
        file = {"$file": "f00d", "media_type": "image/png", "size": 7, "name": "cup.png"}
        input = {
            "note": 'ÉCOLE 我要退款\nsay "hi" 5% a_b C:\\new\0end',
            "more": [{"total": 12.5}, None, file],
        }
        for id, thread, value in (("Order-1", "Ann", input), ("order-2", "bob", "5 axb new hi")):
            await client.submit(
                id, thread, first=following(None, "started", "job", "", 1, value=dumps(value))
            )
        first = (
            " école\n",
            "退款\u3000ANN order-1",
            '"hi"',
            "%",
            "a_b",
            "c:\\n",
            "\0end",
            "\uff112.5",
            "cup",
        )
        for text in first:
            assert await _ids(store, text=text) == ["Order-1"], text
        for text in ("note", "total", "null", "f00d", "ann bob", "nsay", '\\"', "\ud83d"):
            assert await _ids(store, text=text) == [], text
        assert len(await _ids(store, text=" ")) == 2

    @case
    @staticmethod
    async def test_tallies_add_up_by_tenant_and_start_without_forks(store: Store, client: Client) -> None:
        if isinstance(store, Reporting):
            await _finish(client, "a", "done", 30, 10)
            await _finish(client, "b", "done", 20, tenant="u", at=2_000_000)
            await _finish(client, "fork", "done", 40, source=await store.run("a"))
            assert await _nodes(store) == (Tally("n", 3, 2, 14, 0.5, 4, [10, 20, 30], 6), [])
            assert (await _nodes(store, tenant="t"))[0].durations == [10, 30]
            assert (await _nodes(store, since=2))[0].durations == [20]

    @case
    @staticmethod
    async def test_tallies_are_out_of_date_once_their_run_moves(store: Store, client: Client) -> None:
        if isinstance(store, Reporting):
            await _finish(client, "a", "waiting", 10)
            await store.signal("a", Signal("message"))
            assert await _nodes(store) == (Tally("n"), ["a"])
            await store.commit((await client.claim())["a"], Batch(release=Release("waiting", seen=2**40)))
            assert await _nodes(store) == (Tally("n"), ["a"])

    @case
    @staticmethod
    async def test_later_tallies_replace_earlier_ones(store: Store, client: Client) -> None:
        if isinstance(store, Reporting):
            await _finish(client, "a", "failed", 10)
            await store.signal("a", Signal("resume"))
            await store.commit(Lease("a", 1), Batch(tallies={"node": [Tally("n", 1)]}))
            assert await _nodes(store) == (Tally("n", 1), [])

    @case
    @staticmethod
    async def test_a_run_that_has_not_begun_counts_for_its_runnable(store: Store, client: Client) -> None:
        if isinstance(store, Reporting):
            await client.submit("a")
            assert await store.tallies("runnable", None, None) == ([Tally("job", 1)], [])
            assert await store.tallies("node", None, None) == ([], [])

    @case
    @staticmethod
    async def test_runs_add_up_by_the_period_of_their_start(store: Store, client: Client) -> None:
        if isinstance(store, Reporting):
            await _finish(client, "early", "done", at=999_999)
            await _finish(client, "a", "done", at=1_000_000)
            await _finish(client, "b", "failed", at=2_999_999)
            await _finish(client, "c", "waiting", at=3_000_000)
            await _finish(client, "another tenant's", "done", at=3_000_000, tenant="u")
            await client.submit("fork", source=await store.run("a"))
            assert await store.tallies_by_start("t", 1, 2) == {
                0: Tally("", 2, 1, cost=0.5, durations=[4_000_000], reserved_tokens=12),
                1: Tally("", 1, cost=0.25, reserved_tokens=6),
            }
