"""Stores saved by earlier code are read, and their runs finished, by today's."""

import gzip
import re
from hashlib import sha256

import pytest

from sennit import Caller, Happened, Runtime, ops
from sennit.journal.records import HASH_BYTES, following
from sennit.journal.store import FORMAT
from sennit.testing import FakeClock
from tests.proof import saved

DIGESTS = {
    "format1.db.gz": "da838215859e82c0",
    "format1-people.db.gz": "4bc6f4fb212b5c23",
    "format2.db.gz": "98f36e3f971d3210",
    "format2.sql.gz": "01c876b8a44d704f",
}
WAITING = ["asking", "in doubt", "saga to fail", "saga to cancel", "timer", "graph", "agent", "chat", "crew"]


@pytest.fixture(params=["format1.db.gz", "format2.db.gz"])
async def rt(request, db):
    db.write_bytes(gzip.decompress((saved.FOLDER / request.param).read_bytes()))
    async with Runtime(db, saved.RUNNABLES, saved.World(), clock=FakeClock()) as rt:
        yield rt


async def answer(rt, run_id, value):
    [question] = (await rt.get(run_id)).questions
    await rt.answer(question.id, value)
    return await rt.wait(run_id)


def test_each_format_has_a_store_that_was_never_made_again():
    assert {f"format{format}.db.gz" for format in range(1, FORMAT + 1)} <= DIGESTS.keys()
    assert {name: sha256((saved.FOLDER / name).read_bytes()).hexdigest()[:16] for name in DIGESTS} == DIGESTS


@pytest.mark.parametrize("name", DIGESTS)
def test_a_saved_store_holds_no_path_of_the_machine_that_made_it(name):
    content = gzip.decompress((saved.FOLDER / name).read_bytes())
    assert re.findall(rb'File \\*"/|/(?:home|root|tmp|usr|Users)/|site-packages', content) == []


async def test_a_failed_run_has_its_error_and_its_end_in_its_row(rt):
    row = await rt.store.run("failed")
    assert (row.error_type, row.ended_at) == ("ConnectionError", row.last.at / 1e6)


async def test_a_run_has_its_tokens_in_its_row(rt):
    assert (await rt.store.run("agent")).tokens == (await rt.get("agent")).usage.tokens > 0


async def test_every_run_is_read(rt):
    runs = {run.id: run for run in await rt.runs(tenant="default")}
    ended = {"done": "done", "graph done": "done", "failed": "failed", "cancelled": "cancelled"}
    assert {id: run.status for id, run in runs.items()} == ended | dict.fromkeys(WAITING, "waiting")
    assert runs["done"].output == ["refund A", "notified"]
    assert runs["graph done"].output.notes == ["note one", "Li"]
    assert type(runs["failed"].error.rebuild()) is ConnectionError
    assert runs["agent"].usage.model_calls == 1
    for id in runs:
        last = None
        for record in await rt.store.records(id):
            last = following(last, *record[1:-1])
            assert last == record._replace(hash=record.hash[:HASH_BYTES])  # without the run's secret
        assert [event.seq async for event in rt.events(id)] == list(range(1, last.seq + 1))
    uncleared = Caller("anyone", roles=["operator"])
    assert "secret" not in str([event async for event in rt.events("graph done", caller=uncleared)])


async def test_flows_finish_and_repeat_nothing(rt):
    assert (await answer(rt, "asking", True)).output == ["refund C", "notified"]
    assert (await answer(rt, "in doubt", Happened("receipt"))).output == "receipt"
    rt.clock.advance(86_400)
    assert (await rt.wait("timer")).output == "2030-01-01 to 2030-01-02"
    assert [work[:8] for work in rt.deps] == ["refund C", "notify C"]


async def test_a_failed_run_resumes_with_its_key(rt):
    key = [event.details["key"] async for event in rt.events("failed") if event.kind == "intent"][-1]
    await rt.resume("failed")
    assert ((await rt.wait("failed")).output, rt.deps) == (["refund B", "notified"], [f"notify B {key}"])


async def test_open_sagas_are_undone(rt):
    assert str((await answer(rt, "saga to fail", False)).error) == "ValueError: called off"
    assert (await rt.cancel("saga to cancel")).status == "cancelled"
    assert rt.deps == ["release hotel", "release flight"] * 2


async def test_a_graph_finishes_and_its_thread_keeps_its_notes(rt):
    notes = ["note one", "Li", "note two", "Wu"]
    assert (await answer(rt, "graph", "Wu")).output.notes == notes
    await rt.run(saved.notebook, {"text": "three"}, thread="book", id="new")
    assert (await answer(rt, "new", "Ma")).output.notes == [*notes, "note three", "Ma"]
    assert rt.deps == ["note three"]


async def test_an_agent_a_chat_and_a_crew_finish(rt):
    assert (await answer(rt, "agent", True)).output == "Done: pay 7"
    said = [message.content for message in (await answer(rt, "chat", "More")).output.messages]
    assert said == ["Tea", "model writer", "More", "model titler", "model writer"]
    tasks = (await answer(rt, "crew", True)).output.tasks
    assert [task.output for task in tasks] == ["model writer", "model titler"]
    assert rt.deps == ["pay 7", "model clerk", "model titler", "model writer", "model titler"]


async def test_the_once_key_and_the_setting_hold_for_a_new_run(rt):
    await rt.run(saved.ticket, "A", id="new")
    assert (await answer(rt, "new", True)).output == ["refund A", "notified"]
    assert "refund A" not in rt.deps
    assert [event.value async for event in rt.events("new") if event.kind == "setting"] == [800]
    assert [change.by for change in await ops.setting_history(rt, saved.threshold.name)] == ["li"]


async def test_a_done_run_replays_offline(rt):
    assert ((await rt.replay("done", offline=True)).output, rt.deps) == (["refund A", "notified"], [])


@pytest.mark.parametrize(("replaced", "kept"), [("graph", ["note one", "Li"]), ("graph done", [])])
async def test_a_run_of_a_graph_is_replaced(rt, replaced, kept):
    await rt.run(saved.notebook, {"text": "new"}, "book", "reworded", replacing=replaced)
    assert (await answer(rt, "reworded", "Wu")).output.notes == [*kept, "note new", "Wu"]
    assert (await rt.get("graph")).status == "cancelled"
    assert (await rt.get("graph done")).output.notes == ["note one", "Li"]


async def test_a_run_of_an_agent_is_replaced_with_the_effect_that_it_made(rt):
    first = await answer(rt, "agent", True)
    again = await rt.run(saved.clerk, "Pay me now", "customer", replacing="agent")
    assert (again.status, again.output) == ("done", first.output)
