"""Checks the rules for runs, records, leases, questions and what threads keep."""

import asyncio
from dataclasses import replace
from typing import Any

from sennit.errors import Conflict, Forbidden, LeaseLost
from sennit.journal.records import following
from sennit.journal.store import Batch, Filter, Lease, LogEntry, Release, RunRow, Signal, Store
from sennit.testing.contract.kit import Client, Contract, case, raises


class BasicsContract(Contract):
    """These tests cover submitting, leasing, committing and signalling."""

    @case
    @staticmethod
    async def test_the_same_id_twice_is_one_run(store: Store, client: Client) -> None:
        first, second = await asyncio.gather(client.submit("a", "x"), client.submit("a", "y"))
        assert first.thread == second.thread
        assert [row.id for row in await store.runs(Filter())] == ["a"]
        assert await store.run("b") is None

    @case
    @staticmethod
    async def test_records_come_back_whole_and_in_pages(store: Store, client: Client) -> None:
        lease, _ = await client.start("a"), await client.submit("b")
        records = await store.records("a")
        for number in range(5):
            records.append(following(records[-1], "step", "s", "/s", 2, 3, number or None, '"😀"', '{"a":1}'))
        await store.commit(lease, Batch(records[1:], usage='{"steps":5}'))
        assert await store.records("a") == records
        assert await store.records("a", after=2, limit=3) == records[2:5]
        row = await store.run("a")
        assert row and (row.first, row.last, row.usage) == (records[0], records[-1], '{"steps":5}')

    @case
    @staticmethod
    async def test_a_run_is_leased_once_and_only_by_name(store: Store, client: Client) -> None:
        await client.submit("a")
        await client.submit("other", name="unknown")
        claims = await asyncio.gather(*(client.claim() for _ in range(5)))
        assert [id for claim in claims for id in claim] == ["a"]
        assert await client.status("a") == "running"

    @case
    @staticmethod
    async def test_a_superseded_lease_stores_nothing(store: Store, client: Client) -> None:
        old = await client.start("a", "x", lease=0)
        new = (await client.claim())["a"]
        record = following((await store.records("a"))[0], "step", "s", "/s", 2)
        async with raises(LeaseLost):
            await client.ask(
                old, "q", records=[record], kept=(LogEntry("k", "1", "[]"),), release=Release("done")
            )
        assert await asyncio.to_thread(store.renew, [old, new], 60) == [old]
        assert len(await store.records("a")) == 1
        assert (await store.question("q"), await store.kept("t", "x", "k")) == (None, [])

    @case
    @staticmethod
    async def test_renewing_keeps_a_lease_and_releasing_ends_it(store: Store, client: Client) -> None:
        lease = await client.start("a", lease=0)
        assert await asyncio.to_thread(store.renew, [lease], 60) == []
        assert await client.claim() == {}
        await store.commit(lease, Batch(release=Release("queued")))
        async with raises(LeaseLost):
            await store.commit(lease, Batch())
        assert list(await client.claim()) == ["a"]

    @case
    @staticmethod
    async def test_a_thread_runs_one_at_a_time_in_order(store: Store, client: Client) -> None:
        for id in "abc":
            await client.submit(id, "x")
        await client.start("elsewhere", "y")
        await client.submit("another tenant's", "x", tenant="u")
        assert list(await client.claim()) == ["another tenant's"]
        row = await store.run("a")
        assert row and row.status == "running"
        await store.commit(Lease("a", row.epoch), Batch(release=Release("waiting")))
        await store.signal("a", Signal("message"))
        for id in "bca":
            leases = await client.claim()
            assert list(leases) == [id]
            await store.commit(leases[id], Batch(release=Release("done")))

    @case
    @staticmethod
    async def test_a_claim_can_keep_to_some_runs_and_those_ahead_of_them(
        store: Store, client: Client
    ) -> None:
        for id, thread in (("ahead", "x"), ("mine", "x"), ("alone", None), ("a stranger's", "y")):
            await client.submit(id, thread)
        rows = await store.claim(["job"], now=0, lease=60, limit=9, only=["mine", "alone"])
        assert sorted(row.id for row in rows) == ["ahead", "alone"]

    @case
    @staticmethod
    async def test_a_cap_leaves_room_for_the_most_urgent(store: Store, client: Client) -> None:
        await client.start("running")
        for id, priority in (("early", 0), ("late", 0), ("urgent", 5)):
            await client.submit(id, priority=priority)
        rows = await store.claim(["job"], now=0, lease=60, limit=9, most_running=3)
        assert [(row.id, row.priority) for row in rows] == [("urgent", 5), ("early", 0)]
        assert await store.claim(["job"], now=0, lease=60, limit=9, most_running=2) == []

    @case
    @staticmethod
    async def test_a_run_can_start_with_a_journal_and_commit_shared_values(
        store: Store, client: Client
    ) -> None:
        row = await client.submit("a")
        records = [row.first, following(row.first, "step", "job", "/a", 2)]
        assert (await store.submit(row._replace(id="b"), records=records)).last == records[-1]
        await store.commit((await client.claim())["b"], Batch(shared=(("s", "k", "v"),)))
        assert await store.scan("s") == {"k": "v"}

    @case
    @staticmethod
    async def test_deleting_spares_runs_that_have_moved_and_what_threads_keep(
        store: Store, client: Client
    ) -> None:
        kept = LogEntry("k", "1", "[]")
        await client.ask(await client.start("a", "x"), "q", kept=(kept,), release=Release("waiting", 5))
        running, idle = await client.start("b", "y"), await store.run("a")
        assert idle is not None
        assert await store.delete([running, Lease("a", idle.epoch - 1)]) == []
        assert not await store.forget("t", "x")
        assert await store.delete([Lease("a", idle.epoch)]) == ["a"]
        assert (await store.run("a"), await store.records("a"), await store.question("q")) == (None, [], None)
        assert (await client.claim(now=9), await store.signal("a", Signal("resume"))) == ({}, False)
        assert await store.kept("t", "x", "k") == [kept]
        assert await store.forget("t", "x")
        assert await store.kept("t", "x", "k") == []

    @case
    @staticmethod
    async def test_a_busy_thread_can_refuse_a_run(store: Store, client: Client) -> None:
        lease = await client.start("a", "x")
        async with raises(Conflict):
            await client.submit("b", "x", if_idle=True)
        assert await store.run("b") is None
        await store.commit(lease, Batch(release=Release("waiting")))
        assert (await client.submit("b", "x", if_idle=True)).status == "queued"

    @case
    @staticmethod
    async def test_a_thread_goes_to_one_of_two_owners(store: Store, client: Client) -> None:
        tries = (client.submit(owner, "x", if_own=True, owner=owner) for owner in ("a", "b"))
        first, second = await asyncio.gather(*tries, return_exceptions=True)
        assert (type(first), type(second), await store.run("b")) == (RunRow, Forbidden, None)
        assert (await client.submit("again", "x", if_own=True, owner="a")).status == "queued"
        assert (await client.submit("elsewhere", "x", if_own=True, owner="b", tenant="u")).status == "queued"

    @case
    @staticmethod
    async def test_a_timer_wakes_its_run(store: Store, client: Client) -> None:
        await store.commit(await client.start("a"), Batch(release=Release("waiting", wake_at=100)))
        assert await client.claim(now=99) == {}
        assert list(await client.claim(now=100)) == ["a"]

    @case
    @staticmethod
    async def test_one_of_many_answers_is_taken(store: Store, client: Client) -> None:
        await client.ask(await client.start("a"), "q", release=Release("waiting"))
        taken = await asyncio.gather(
            *(store.signal("a", Signal("answered", "q", str(n), "li")) for n in range(5))
        )
        [signal] = await store.inbox("a")
        assert taken == [str(n) == signal.value for n in range(5)]
        assert (signal.by, await client.status("a")) == ("li", "queued")
        question = await store.question("q")
        assert question and question.state == "answered"
        assert await store.questions(Filter()) == []

    @case
    @staticmethod
    async def test_answered_questions_are_listed_by_the_time_of_their_answers(
        store: Store, client: Client
    ) -> None:
        lease = await client.start("a")
        for question_id in "pqrs":
            await client.ask(lease, question_id, "staff" if question_id == "q" else None)
        await store.signal("a", Signal("answered", "q", by="u1", at=5, by_name="Li"))
        await store.signal("a", Signal("answered", "p", at=6))
        await store.signal("a", Signal("expired", "r"))
        assert [row.id for row in await store.questions(Filter(run_id="a", answered=True))] == ["p", "q"]
        [row] = await store.questions(Filter(to="staff", answered=True))
        assert (row.answered_at, row.answered_by, row.answered_by_name) == (5, "u1", "Li")
        assert await store.questions(Filter("another tenant", answered=True)) == []
        assert [row.id for row in await store.questions(Filter(run_id="a", answered=None))] == [*"pqrs"]

    @case
    @staticmethod
    async def test_the_questions_of_a_threads_children_are_listed(store: Store, client: Client) -> None:
        await client.ask(await client.start("a", thread="x"), "p")
        await client.ask(await client.start("child", parent="a", root_thread="x"), "q")
        assert [row.id for row in await store.questions(Filter(root_thread="x"))] == ["q"]

    @case
    @staticmethod
    async def test_an_answer_during_a_release_is_not_slept_through(store: Store, client: Client) -> None:
        lease = await client.start("a")
        await client.ask(lease, "q")
        await store.signal("a", Signal("answered", "q"))
        [signal] = await store.inbox("a")
        assert await store.signalled() == {"a": signal.number}
        await client.ask(lease, "q", release=Release("waiting"))
        assert await store.questions(Filter()) == []
        lease = (await client.claim())["a"]
        await store.commit(
            lease, Batch(consumed=(signal.number,), release=Release("waiting", seen=signal.number))
        )
        assert (await client.status("a"), await store.inbox("a")) == ("waiting", [])

    @case
    @staticmethod
    async def test_only_a_command_wakes_a_failed_run(store: Store, client: Client) -> None:
        await store.commit(await client.start("a"), Batch(release=Release("failed")))
        assert await store.signal("a", Signal("message"))
        assert await client.status("a") == "failed"
        await store.signal("a", Signal("resume"))
        assert await client.status("a") == "queued"
        first, second = await store.inbox("a")
        assert await store.inbox("a", first.number) == [second]

    @case
    @staticmethod
    async def test_an_ended_run_keeps_only_its_unconsumed_messages(store: Store, client: Client) -> None:
        lease = await client.start("a")
        await store.signal("a", Signal("message"))
        await store.signal("a", Signal("cancel"))
        await store.commit(lease, Batch(release=Release("done")))
        assert [signal.kind for signal in await store.inbox("a")] == ["message"]
        assert (await client.status("a"), await store.signalled()) == ("done", {})

    @case
    @staticmethod
    async def test_an_ended_run_takes_no_signal(store: Store, client: Client) -> None:
        await client.ask(await client.start("a"), "q", release=Release("cancelled"))
        assert not await store.signal("a", Signal("answered", "q"))
        assert not await store.signal("a", Signal("resume"))
        assert await store.questions(Filter()) == []

    @case
    @staticmethod
    async def test_lists_are_filtered_and_paged(store: Store, client: Client) -> None:
        for id, thread, tenant, owner in map(list, ("axtm", "bxtn", "cytm", "dxum")):
            lease = await client.start(id, thread, tenant=tenant, owner=owner)
            await client.ask(lease, f"q{id}", owner, release=Release("failed" if id == "b" else "waiting"))

        async def listed(**where: Any) -> tuple[str, str]:
            asked = replace(Filter(**where), after=f"q{where['after']}" if "after" in where else None)
            runs, questions = await store.runs(Filter(**where)), await store.questions(asked)
            return "".join(row.id for row in runs), "".join(row.run_id for row in questions)

        assert await listed() == ("dcba", "abcd")
        assert await listed(tenant="t", thread="x") == ("ba", "ab")
        assert await listed(owner="m", limit=2) == ("dc", "ac")
        assert [(await listed(text=text))[0] for text in ("Y", "茶", "%")] == ["c", "dcba", ""]
        assert (await listed(name="other"))[0] == ""
        await client.submit("e", "y")
        assert (await store.backlog(), await store.backlog("u")) == ((1, 0, 4), (0, 0, 1))
        assert await store.heads(["b", "e", "gone"]) == {"b": ("failed", 1), "e": ("queued", 1)}
        assert await listed(after="c") == ("ba", "d")
        assert (
            (await listed(status="failed"))[0]
            == (await listed(to="n"))[1]
            == (await listed(run_id="b"))[1]
            == "b"
        )

    @case
    @staticmethod
    async def test_a_thread_keeps_changes_in_commit_order(store: Store, client: Client) -> None:
        one, two, other = (
            LogEntry("k", "1", "[]"),
            LogEntry("k", "2", '[[[],["a"]]]'),
            LogEntry("other", "3", "[]"),
        )
        await store.commit(await client.start("a", "x"), Batch(kept=(one, other), release=Release("waiting")))
        await store.commit(await client.start("b", "x"), Batch(kept=(two,)))
        assert await store.kept("t", "x", "k") == [one, two]
        assert await store.kept("t", "x", "k", 1) == [one]
        assert await store.kept("t", "x", "k", after=1) == [two]
        assert await store.kept("u", "x", "k") == []
        thread_key = (await client.submit("alone")).thread_key
        await store.commit((await client.claim())["alone"], Batch(kept=(one,)))
        assert await store.kept("t", thread_key, "k") == [one]

    @case
    @staticmethod
    async def test_a_topic_is_cleared_on_one_thread(store: Store, client: Client) -> None:
        old, new, other = LogEntry("k", "1", "[]"), LogEntry("k", "2", "[]"), LogEntry("other", "3", "[]")
        here, there = await client.start("a", "x"), await client.start("b", "y")
        for lease in (here, there):
            await store.commit(lease, Batch(kept=(old, other)))
        await store.commit(here, Batch(cleared=("k",), kept=(new,)))
        found = [await store.kept("t", *where) for where in (("x", "k"), ("x", "other"), ("y", "k"))]
        assert found == [[new], [other], [old]]

    @case
    @staticmethod
    async def test_one_of_many_swaps_wins(store: Store, client: Client) -> None:
        won = await asyncio.gather(*(store.swap("s", "k", None, str(n)) for n in range(5)))
        value = await store.get("s", "k")
        assert won == [str(n) == value for n in range(5)]
        assert await store.get("other", "k") is None
        await store.swap("s", "a", None, "茶")
        assert list((await store.scan("s")).items()) == [("a", "茶"), ("k", value)]
        assert await store.swap("s", "k", value, None)
        assert await store.get("s", "k") is None
