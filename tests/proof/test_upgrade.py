"""A store of format 1 is brought to format 2 whole, and a process of format 1 can then write nothing."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest

from sennit import Caller, Runtime, audit, effect, ops
from sennit.errors import Conflict, Forbidden, LeaseLost, StoreError
from sennit.journal.store import Batch, Filter, Lease
from sennit.journal.usage import Usage
from sennit.stores import store_at
from sennit.testing import FakeClock
from tests.proof.format1 import unpacked
from tests.proof.saved_people import BOSS, LI, RUNNABLES, WU, ticket

SAMPLE = "format1-people.db.gz"


class Upgraded:
    """What holds after the upgrade on either database. A subclass gives the fixture `old`."""

    @pytest.fixture
    async def rt(self, old):
        async with Runtime(old, RUNNABLES, clock=FakeClock()) as rt:
            yield rt

    async def notes(self, rt, tenant, user):
        space = f"memory:{json.dumps(['notes', tenant, [user], True], separators=(',', ':'))}"
        return sorted(json.loads(text)["note"]["text"] for text in (await rt.store.scan(space)).values())

    async def results(self, rt):
        stored = (await rt.store.scan("once results")).values()
        return sorted(json.loads(json.loads(text)["result"]).split()[1] for text in stored)

    async def test_every_thread_has_the_owner_of_its_first_run(self, rt):
        owners = {(row.tenant, row.name): row.owner for row in await rt.store.threads(Filter())}
        trusted = {("default", name): None for name in ("trusted", "pruned, trusted", "handed over")}
        assert owners == trusted | {("acme", "li's"): "li", ("acme", "pruned"): "li", ("acme", "wu's"): "wu"}

    async def test_a_user_reads_the_transcript_of_an_old_thread(self, rt):
        items = await rt.transcript("li's", caller=LI)
        assert [(item.role, item.text) for item in items[-3:]] == [
            ("user", "Li likes tea"),
            ("tool", "save_notes"),
            ("assistant", "Noted."),
        ]

    async def test_every_run_has_the_columns_that_its_journal_implies(self, rt):
        rows = await rt.store.runs(Filter())
        for row in rows:
            usage, has_ended = Usage(**json.loads(row.usage)), row.status in ("done", "failed", "cancelled")
            expected = row.as_submitted(await rt.store.records(row.id))._replace(
                **{name: getattr(row, name) for name in ("status", "epoch", "due", "wake_at", "usage")},
                ended_at=row.last.at / 1e6 if has_ended else None,
                cost=usage.cost,
                tokens=usage.tokens,
            )
            assert row == expected
        assert any(row.forked_from for row in rows)

    async def test_old_runs_are_found_by_their_words(self, rt):
        assert [run.input for run in await rt.runs(search=" TEA li's ")] == ["Li likes tea"]

    async def test_old_runs_count_in_statistics(self, rt):
        originals = [row for row in await rt.store.runs(Filter()) if row.forked_from is None]
        measured = await ops.stats(rt)
        assert sum(row.count for row in measured) == len(originals)
        assert (await rt.store.tallies("runnable", None, None))[1] == []
        assert await ops.stats(rt) == measured

    async def test_those_who_had_a_run_on_a_thread_go_on(self, rt):
        for thread, caller in (("li's", LI), ("pruned", LI), ("handed over", Caller("ann"))):
            assert (await rt.run(ticket, "hello", thread=thread, caller=caller)).output == "hello"

    async def test_nobody_else_gets_onto_an_old_thread(self, rt):
        closed = {WU: ("li's", "pruned"), Caller("eve"): ("trusted", "pruned, trusted", "handed over")}
        for caller, threads in closed.items():
            for thread in threads:
                with pytest.raises(Forbidden):
                    await rt.start(ticket, "hello", thread=thread, caller=caller)

    async def test_a_once_effect_gives_its_old_result(self, rt):
        for order in ("old", "1", "2"):
            run = await rt.run(ticket, f"refund {order}", caller=LI)
            assert run.output == f"receipt {order} 茶\0"
            assert "intent" not in [event.kind async for event in rt.events(run.id)]

    async def test_a_once_claim_holds_neither_the_result_nor_the_runs_id(self, rt):
        claims = list((await rt.store.scan("once")).values())
        assert [json.loads(claim)["state"] for claim in claims] == ["done"] * 3
        assert not any(word in claim for claim in claims for word in ("receipt", "chosen", "source"))

    async def test_erasing_a_thread_takes_its_old_notes_and_results(self, rt):
        await audit.prune(rt, 0)  # so that no journal tells where they came from
        await audit.erase(rt, "li's", "acme")
        await audit.erase(rt, "trusted")
        assert await self.notes(rt, "acme", "li") == ["Old note"]
        assert await self.notes(rt, "default", None) == ["Nobody's old note"]
        assert await self.results(rt) == ["2", "old"]

    async def test_erasing_a_thread_takes_its_old_copies_and_their_results(self, rt):
        assert any("~" in run_id for run_id in await audit.erase(rt, "wu's", "acme"))
        assert (await self.notes(rt, "acme", "wu"), await self.results(rt)) == ([], ["1", "old"])

    async def test_erasing_a_user_takes_the_notes_of_pruned_runs_too(self, rt):
        await audit.erase_user(rt, "li", "acme")
        assert await self.notes(rt, "acme", "li") == []

    async def test_an_old_note_expires_on_time(self, rt):
        await rt.store.forget_expired(rt.clock.now() + 86_399)
        assert len(await self.notes(rt, "acme", "wu")) == 1
        await rt.store.forget_expired(rt.clock.now() + 86_401)
        assert await self.notes(rt, "acme", "wu") == []

    async def test_only_an_old_id_that_was_chosen_leaves_a_tombstone(self, rt):
        [generated] = await rt.runs(thread="trusted")
        await audit.prune(rt, 0)
        with pytest.raises(Conflict, match="'chosen' was used by a run that has since been pruned"):
            await rt.start(ticket, "refund 1", id="chosen", caller=LI)
        assert (await rt.run(ticket, "hello", id=generated.id)).output == "hello"

    async def test_a_tenants_waiting_run_goes_on_and_every_chain_holds(self, rt):
        [question] = (await rt.get("source", caller=BOSS)).questions
        await rt.answer(question.id, True, by=WU)
        assert (await rt.wait("source", caller=WU)).output == "receipt 2 茶\0"
        assert {result.problem for result in await audit.verify(rt)} == {None}

    async def test_an_old_runs_doubt_is_taken_over_on_its_thread(self, old, sql):
        sql("DELETE FROM records WHERE kind = 'effect' AND value LIKE '%receipt 1%'")
        refund = effect(name="refund")(lambda order: "paid again")
        async with Runtime(old, [refund], clock=FakeClock()) as rt:
            waiting = await rt.run(refund, "1", thread="li's", caller=LI)
            asked = (await rt.get(waiting.id, caller=BOSS)).questions
        assert [question.kind for question in asked] == ["in_doubt"]

    async def test_stores_that_open_together_upgrade_once(self, old):
        stores = [store_at(old) for _ in range(4)]
        await asyncio.gather(*(store.open() for store in stores))
        found = [len(await store.scan("once results")) for store in stores]
        await asyncio.gather(*(store.close() for store in stores))
        assert found == [3] * 4

    async def test_a_lease_from_before_the_upgrade_is_lost(self, old, sql):
        sql("UPDATE runs SET status = 'running', epoch = 7, due = 1e12, turn = 1 WHERE id = 'asking'")
        async with Runtime(old, worker=False) as rt:
            with pytest.raises(LeaseLost):
                await rt.store.commit(Lease("asking", 7), Batch())

    async def test_an_upgrade_that_fails_leaves_format_1_as_it_was(self, old, sql):
        sql("INSERT INTO shared VALUES ('memory:not an address', 'k', 'v')")
        with pytest.raises(StoreError):
            await store_at(old).open()
        sql("DELETE FROM shared WHERE key = 'k'")
        assert sql("SELECT count(*) FROM shared WHERE space = 'owners' OR value LIKE '%receipt%'") == [(4,)]
        async with Runtime(old, worker=False) as rt:
            assert len(await rt.store.threads(Filter())) == 6


class TestSqlite(Upgraded):
    @pytest.fixture
    def old(self, db):
        return unpacked(SAMPLE, db)

    @pytest.fixture
    def sql(self, old):
        """A connection that was open before the upgrade, as a process of format 1 has."""
        with closing(sqlite3.connect(old, isolation_level=None)) as db:
            yield lambda statement: db.execute(statement).fetchall()

    @pytest.mark.parametrize(
        "write",
        [
            "INSERT INTO runs (id, name, tenant, priority, status) VALUES ('new', 'job', 't', 0, 'queued')",
            "UPDATE runs SET status = 'running', epoch = epoch + 1, due = 5 WHERE number = 5",
            "DELETE FROM runs WHERE number = 5",
            "INSERT INTO inbox VALUES (NULL, 5, 'cancel', '', 'null', NULL)",
            "DELETE FROM kept WHERE thread = 'pruned' AND tenant = 'acme'",
            "DELETE FROM shared WHERE space = 'once' AND key = 'k'",
        ],
    )
    async def test_a_process_of_format_1_is_told_to_stop(self, old, sql, write):
        sql(f"EXPLAIN {write}")
        async with Runtime(old, worker=False):
            with pytest.raises(sqlite3.OperationalError, match="stop this process and upgrade Sennit"):
                sql(write)
