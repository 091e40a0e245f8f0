"""Pruning changes nothing that a live run has read, and does not let a chosen id start again."""

import pytest

from sennit import Caller, Runtime, audit, effect, flow
from sennit.agents import Memory
from sennit.audit import pruning
from sennit.errors import Conflict
from sennit.testing import FakeClock
from tests.audit.test_retention import turn


def just_before_deleting(rt, monkeypatch, action):
    """Do something after prune has looked at the runs for the last time."""
    delete = rt.store.delete

    async def late(*args, **options):
        monkeypatch.setattr(rt.store, "delete", delete)
        await action()
        return await delete(*args, **options)

    monkeypatch.setattr(rt.store, "delete", late)


async def finish(rt):
    [question] = await rt.questions()
    await rt.answer(question.id, True)
    return await rt.wait(question.run_id)


async def test_a_run_that_starts_during_pruning_keeps_its_history(store, monkeypatch):
    async with Runtime(store, [turn]) as rt:
        first, other = await rt.run(turn, "one", "t"), await rt.run(turn, "one", "other")
        just_before_deleting(rt, monkeypatch, lambda: rt.run(turn, "ask", "t"))
        pruned = await audit.prune(rt, 0)
        assert (pruned.runs, pruned.spared) == ([other.id], [first.id])
        assert (await finish(rt)).output == ["one"]


@pytest.mark.parametrize(("thread", "history"), [("t", ["one"]), (None, [])])
async def test_a_fork_that_starts_during_pruning_keeps_its_source_and_history(
    store, monkeypatch, thread, history
):
    async with Runtime(store, [turn]) as rt:
        await rt.run(turn, "one", thread)
        await rt.run(turn, "ask", thread)
        source = await finish(rt)
        just_before_deleting(rt, monkeypatch, lambda: rt.fork(source.id, 1))
        await audit.prune(rt, 0)
        assert (await finish(rt)).output == history


async def test_a_failed_run_that_is_resumed_during_pruning_keeps_its_history(store, monkeypatch):
    @flow
    async def flaky(text: str) -> list[str]:
        if is_down:
            raise ConnectionError
        return await turn(text)

    async def resume():
        await rt.resume(failed.id)
        await rt.wait(failed.id)

    async with Runtime(store, [turn, flaky]) as rt:
        await rt.run(turn, "one", "t")
        is_down = True
        failed = await rt.run(flaky, "ask", "t")
        is_down = False
        just_before_deleting(rt, monkeypatch, resume)
        assert (await audit.prune(rt, 0, failed=True)).runs == []
        assert (await finish(rt)).output == ["one"]


async def test_failed_runs_go_even_if_their_thread_spans_several_batches(store, monkeypatch):
    monkeypatch.setattr(pruning, "RUNS_PER_FILE", 1)
    async with Runtime(store, [turn]) as rt:
        runs = [await rt.run(turn, text, "t") for text in ("fail", "one", "fail")]
        assert (await audit.prune(rt, 0, failed=True)).runs == [run.id for run in reversed(runs)]


@pytest.mark.parametrize("copy", [lambda rt, id: rt.fork(id, 2), lambda rt, id: rt.replay(id)])
async def test_a_copy_of_a_run_whose_history_was_pruned_stops_and_says_so(store, copy):
    async with Runtime(store, [turn], clock=FakeClock()) as rt:
        await rt.run(turn, "one", "t")
        rt.clock.advance(100)
        source = await rt.run(turn, "two", "t")
        await audit.prune(rt, 50)
        assert "pruned" in (await copy(rt, source.id)).error.message


@pytest.mark.parametrize("remove", [lambda rt: audit.prune(rt, 0), lambda rt: audit.erase(rt, "t", "shop")])
async def test_a_chosen_id_does_not_start_again_and_stays_free_for_other_tenants(store, remove):
    paid = []

    @effect
    async def pay(order: str) -> None:
        paid.append(order)

    async with Runtime(store, [pay]) as rt:
        await rt.run(pay, "first", "t", id="hook-1", caller=Caller("li", "shop"))
        await remove(rt)
        with pytest.raises(Conflict, match="'hook-1' was used by a run that has since been pruned"):
            await rt.run(pay, "again", "t", id="hook-1", caller=Caller("li", "shop"))
        await rt.run(pay, "other", "t", id="hook-1", caller=Caller("li", "other"))
        assert paid == ["first", "other"] and (await audit.prune(rt, 0)).runs == ["hook-1"]


async def test_pruning_removes_expired_notes_that_nobody_reads(db):
    @flow
    async def save() -> None:
        await Memory().add("short-lived", expires_after=60)
        await Memory().add("lasting")

    async with Runtime(db, [save], clock=FakeClock()) as rt:
        await rt.run(save)
        rt.clock.advance(61)
        await audit.prune(rt, 0)
    assert b"short-lived" not in db.read_bytes() and b"lasting" in db.read_bytes()


async def test_the_claims_that_a_run_shared_with_its_fork_go_with_it(store):
    @effect
    async def pay() -> str:
        return "paid"

    @flow
    async def refund() -> str:
        return await pay() if await turn("ask") == [] else ""

    async with Runtime(store, [refund]) as rt:
        source = await rt.run(refund)
        fork = await rt.fork(source.id, 1, effects="live")
        await rt.cancel(source.id)
        await rt.wait(source.id)
        assert (await finish(rt)).id == fork.id and await rt.store.scan("copies")
        await audit.prune(rt, 0)
        assert [await rt.store.scan(f"copies{part}") for part in ("", " results", " callers")] == [{}] * 3
