"""What format 2 added is read from a saved store, and its waiting runs are finished, by today's code."""

import pytest

from sennit import Approval, Runtime, audit
from sennit.errors import Conflict, Forbidden, InvalidValue
from sennit.testing import FakeClock
from tests.proof import saved
from tests.proof.format1 import unpacked
from tests.proof.saved_format2 import ANN, BOB, PICTURE, RUNNABLES, STAFF, answer, support, write_log


class Format2:
    """What holds on either database. A subclass gives the fixture `location`."""

    @pytest.fixture
    async def rt(self, location):
        async with Runtime(location, RUNNABLES, saved.World(), clock=FakeClock()) as rt:
            yield rt
            assert {result.problem for result in await audit.verify(rt)} == {None}

    async def test_every_run_verifies(self, rt):
        verified = await audit.verify(rt)
        assert len(verified) == len(await rt.runs()) == 27
        assert {result.problem for result in verified} == {None}

    async def test_threads_have_their_titles_and_owners(self, rt):
        assert [(t.id, t.title) for t in await rt.threads(caller=ANN)] == [("orders", "退款")]
        with pytest.raises(Forbidden):
            await rt.start(support, "Hello", thread="orders", caller=BOB)

    async def test_the_transcript_and_the_model_go_on_from_the_edit(self, rt):
        items = await rt.transcript("orders", caller=ANN)
        said = [item.text for item in items if item.role == "user"]
        assert said == ["Hello", "Refund order 1", "Refund order 2"]
        assert (await rt.get("typo")).output == "paid 40 for 1"
        assert (await rt.run(support, "Hi", thread="orders", caller=ANN)).output == "Hello, after 2."

    async def test_a_further_edit_repeats_no_effect(self, rt):
        again = await rt.run(support, "Refund order 1!", thread="orders", replacing="edit", caller=ANN)
        assert (again.output, rt.deps) == ("paid 40 for 1", [])
        assert (await rt.get("approval")).status == "cancelled"

    async def test_an_approval_keeps_its_bounds_and_is_taken(self, rt):
        with pytest.raises(InvalidValue):
            await answer(rt, "approval", Approval(True, arguments={"amount": 41}), by=STAFF)
        run = await answer(rt, "approval", Approval(True, arguments={"amount": 30}), by=STAFF)
        assert "paid 30 for 2" in run.output and rt.deps == ["paid 30 for 2"]

    async def test_an_event_finishes_the_waiting_child_and_its_parent(self, rt):
        assert sorted(child.status for child in await rt.runs(parent="parent")) == ["done", "waiting"]
        assert not await rt.publish("paid:A", 5, id="payment A", tenant="acme")
        await rt.publish("paid:B", 7, tenant="acme")
        assert (await rt.wait("parent")).output == [5, 7]
        assert len(await rt.runs(parent="parent")) == 2

    async def test_a_run_has_its_context_and_the_event_that_came_early(self, rt):
        assert (await answer(rt, "early event", True)).output == "Tea Street by bike"

    async def test_a_successor_finishes(self, rt):
        assert (await answer(rt, (await rt.get("continued")).successor, "Bye")).output == "Bye"

    async def test_a_file_has_its_bytes_and_its_name(self, rt):
        file = (await answer(rt, "file", True)).output
        assert (file.name, file.data) == (PICTURE.name, PICTURE.data[::-1])

    async def test_a_workspace_goes_on_and_keeps_its_earlier_versions(self, rt):
        assert await rt.file("log", "logs/a.txt") == b"one.\ntwo?\n"
        assert (await answer(rt, "log", "!", by=BOB)).output == "one.\ntwo!\n"
        await rt.run(write_log, "three", thread="log", id="new", caller=BOB)
        assert await rt.file("new", "logs/a.txt") == b"one.\ntwo!\nthree?\n"
        assert await rt.file("log done", "logs/a.txt") == b"one.\n"

    async def test_a_pruned_runs_id_stays_taken(self, rt):
        with pytest.raises(Conflict, match="pruned"):
            await rt.start(support, "Hello", id="pruned", caller=ANN)


class TestSqlite(Format2):
    @pytest.fixture
    def location(self, db):
        return unpacked("format2.db.gz", db)
