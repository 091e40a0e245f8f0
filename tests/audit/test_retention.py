import asyncio
import json
import os

import pytest

import sennit
from sennit import Agent, Caller, Runtime, ask, audit, effect, flow, ops, step
from sennit.audit import erasing, pruning
from sennit.errors import Conflict, Forbidden, InvalidValue, StoreError, UsageError
from sennit.journal.store import Lease
from sennit.models import Rules
from sennit.testing import FakeClock, replay_file
from tests.audit.test_exports import converse, saved, team
from tests.kit import until


@flow
async def turn(text: str) -> list[str]:
    earlier = [each.input for each in await sennit.history()]
    if text == "fail":
        raise ValueError(text)
    if text.startswith("ask"):
        await ask(text, bool, about=earlier)
    return earlier


@pytest.mark.parametrize("style", ["graph", "agent", "chat"])
async def test_a_long_thread_carries_on_alike_after_pruning(store, style):
    outputs = []
    for where in (":memory:", store):
        async with Runtime(where, [runnable := team([])[style]]) as rt:
            await converse(rt, runnable, 5)
            if where is store:
                assert len((await audit.prune(rt, 0)).runs) == 5 and await rt.runs() == []
            run = await converse(rt, runnable, 1)
            outputs.append([m.content for m in run.output.messages] if style == "chat" else run.output)
    assert outputs[0] == outputs[1]


async def test_a_pruned_thread_stays_closed_to_other_callers_until_it_is_erased(store):
    owner, other = Caller("c17"), Caller("c18")
    async with Runtime(store, [turn]) as rt:
        await rt.run(turn, "one", "t", caller=owner)
        await audit.prune(rt, 0)
        with pytest.raises(Forbidden, match="belongs to another caller"):
            await rt.run(turn, "mine", "t", caller=other)
        assert (await rt.run(turn, "two", "t", caller=owner)).status == "done"
        await audit.erase(rt, "t")
        assert (await rt.run(turn, "mine", "t", caller=other)).output == []


async def test_pruning_goes_by_age_and_spares_what_unfinished_runs_need(store):
    clock = FakeClock()
    async with Runtime(store, [turn], clock=clock) as rt:

        async def run(text, thread):
            return (await rt.run(turn, text, thread, id=f"{text} {thread}")).id

        gone = {await run("one", "ended"), await run("alone", None)}
        needed = {await run("one", "waits"), await run("one", "copied"), await run("ask", "copied")}
        await rt.answer((await rt.questions())[0].id, True)
        await rt.wait("ask copied")
        copy, waiting = await rt.fork("ask copied", 1), await rt.get(await run("ask", "waits"))
        before_failure, failed = await run("one", "fails"), await run("fail", "fails")
        clock.advance(100)
        young = await run("two", "ended")
        with pytest.raises(Forbidden):
            await audit.prune(rt, 0, caller=Caller("c17"))
        assert (await audit.prune(rt, 0, caller=Caller("li", "other", ["operator"]))).runs == []
        planned = await audit.prune(rt, 50, dry_run=True)
        assert (set(planned.runs), set(planned.spared)) == (gone, needed | {before_failure})
        assert await audit.prune(rt, 50) == planned
        assert (await audit.prune(rt, 50, failed=True)).runs == [failed, before_failure]
        for each in (copy, waiting):
            await rt.answer(each.questions[0].id, True)
            assert (await rt.wait(each.id)).output == ["one"]
        assert (await rt.get(young)).status == "done"


async def test_an_archive_is_on_disk_first_and_each_of_its_runs_replays(db, tmp_path, monkeypatch):
    monkeypatch.setattr(pruning, "RUNS_PER_FILE", 2)
    ticket, folder = team([])["flow"], tmp_path / "old" / "runs"
    async with Runtime(db, [ticket]) as rt:
        await rt.replay((await converse(rt, ticket)).id)
        expected = [await audit.export(rt, run.id) for run in await rt.runs()]

        def full(_):
            raise OSError(28, "No space left on device")

        with monkeypatch.context() as patch, pytest.raises(StoreError, match="No space"):
            patch.setattr(os, "fsync", full)
            await audit.prune(rt, 0, archive=folder)
        assert len(await rt.runs()) == 4 and not list(folder.iterdir())
        files = (await audit.prune(rt, 0, archive=folder)).files
        assert await rt.runs() == []
    assert [data for file in files for data in audit.exports(file)] == expected
    assert [result.problem for file in files for result in await audit.verify(file)] == [None] * 4
    for data in expected:
        await replay_file(saved(tmp_path, data), ticket)
    files[0].write_bytes(files[0].read_bytes()[:-20])
    with pytest.raises(InvalidValue, match="damaged"):
        await audit.verify(files[0])


async def test_a_run_that_starts_while_its_thread_is_archived_keeps_its_history(tmp_path, monkeypatch):
    archive = pruning.write_archive

    async def slowly(*args):
        await rt.run(turn, "ask", "t")
        return await archive(*args)

    monkeypatch.setattr(pruning, "write_archive", slowly)
    async with Runtime(":memory:") as rt:
        first = await rt.run(turn, "one", "t")
        assert (await audit.prune(rt, 0, archive=tmp_path)).spared == [first.id]


async def test_erasing_leaves_no_byte_of_a_thread_and_keeps_once_keys(db):
    paid = []

    @effect(once=lambda order: order)
    async def pay(order: str) -> str:
        paid.append(order)
        return "receipt"

    @flow
    async def buy(text: str) -> str:
        return await pay(text)

    def down(alert):
        raise OSError("not delivered")

    def holding(marker):
        return [file.name for file in db.parent.iterdir() if marker.encode() in file.read_bytes()]

    agent, graph = Agent("echo", model=Rules(lambda m: m[-1].content)), team([])["graph"]
    async with Runtime(db, [buy, agent, graph, turn], alerts=[down]) as rt:
        await ops.set_cap(rt, per="thread", tokens=10**6)
        for thread, text in (("MARKER-thread", "MARKER"), ("other", "STAYS")):
            pruned = await rt.run(agent, f"{text} pruned", thread)
            await rt.replay(pruned.id)
            await rt.store.delete([Lease(pruned.id, (await rt.store.run(pruned.id)).epoch)])
            await rt.run(buy, text, thread)
            await rt.run(agent, text * 3000, thread)
            await rt.run(graph, {"text": text, "notes": [text]}, thread)
            await rt.run(turn, "fail", thread)
            await rt.fork((await rt.run(turn, f"ask {text}", thread)).id, 1)
        assert all(
            "MARKER" in json.dumps(found) for found in [await rt.store.scan(s) for s in ("alerts", "spent")]
        )
        with pytest.raises(Forbidden):
            await audit.erase(rt, "other", "default", Caller("li", "shop", ["operator"]))
        assert await audit.erase(rt, "other", "shop") == []
        assert len(await audit.erase(rt, "MARKER-thread")) == 7 == len(await rt.runs())
        assert holding("MARKER") == [] != holding("STAYS")
        assert "has happened already" in (await rt.run(buy, "MARKER")).error.message and paid == [
            "MARKER",
            "STAYS",
        ]


async def test_erasing_stops_a_run_that_another_worker_holds_or_a_dead_one_held(db):
    begun = []

    @step
    async def forever(text: str) -> None:
        begun.append(text)
        await asyncio.Future()

    async with Runtime(db, [forever, turn], worker=False) as rt:
        orphan = await rt.start(turn, "one", "dead")
        await rt.store.claim(["turn"], now=0, lease=0, limit=1)
        assert await audit.erase(rt, "dead") == [orphan.id]
        async with Runtime(db, [forever]):
            runs = [await rt.start(forever, text, "t") for text in ("held", "queued")]
            await until(lambda: begun)
            assert set(await audit.erase(rt, "t")) == {run.id for run in runs}
        assert await rt.runs() == [] and begun == ["held"]


async def test_erasing_waits_for_a_saga_to_be_undone(db, monkeypatch):
    undone = []

    @effect
    async def release(seat: str) -> None:
        undone.append(seat)

    @effect(undo=release)
    async def book() -> str:
        return "12A"

    @flow
    async def trip() -> None:
        async with sennit.saga():
            await book()
            await ask("Go?", bool)

    async with Runtime(db, [trip]) as rt:
        run = await rt.run(trip, thread="t")
    async with Runtime(db, worker=False) as rt:
        with monkeypatch.context() as patch, pytest.raises(Conflict, match="saga to undo"):
            patch.setattr(erasing, "STOP_TIMEOUT", 0.05)
            await audit.erase(rt, "t")
    async with Runtime(db, [trip]) as rt:
        assert (await audit.erase(rt, "t"), undone) == ([run.id], ["12A"])


async def test_a_backup_of_a_live_store_can_be_resumed(db, tmp_path):
    async with Runtime(db, [turn]) as rt:
        run = await rt.run(turn, "ask")
        await asyncio.gather(
            audit.backup(rt, tmp_path / "copy.db"), *(rt.run(turn, "one") for _ in range(20))
        )
    async with Runtime(tmp_path / "copy.db", [turn]) as rt:
        assert not any(result.problem for result in await audit.verify(rt))
        await rt.answer(run.questions[0].id, True)
        assert (await rt.wait(run.id)).status == "done"
    async with Runtime(":memory:") as rt:
        with pytest.raises(UsageError, match="SQLite"):
            await audit.backup(rt, tmp_path / "none.db")
