"""Signals that reach a member of a family at an awkward moment."""

import asyncio
from unittest.mock import patch

from sennit import Happened, Runtime, ask, effect, flow, saga, spawn, step, wait_for
from sennit.core import events
from sennit.errors import ChildCancelled
from sennit.stores import MemoryStore


@flow
async def asking() -> str:
    return await ask("Well?")


async def test_a_cancel_that_is_read_while_a_child_is_being_loaded_is_not_lost(store, monkeypatch):
    @flow
    async def parent() -> None:
        child = await spawn(asking)
        await ask("Cancel it?", bool, to="staff")
        await child.cancel()

    async with Runtime(store, [parent, asking]) as rt:
        run = await rt.run(parent)
        [child] = await rt.runs(parent=run.id)
        await rt.wait(child)
        get = rt.store.get

        async def get_while_the_worker_reads_inboxes(space, key):
            await rt._services.worker._read_inboxes()
            return await get(space, key)

        monkeypatch.setattr(rt.store, "get", get_while_the_worker_reads_inboxes)
        await rt.answer(run.questions[0].id, True)
        assert (await rt.wait(run)).status == "done"
        assert (await rt.get(child.id)).status == "cancelled"


async def test_a_parent_does_not_take_its_own_cancel_for_a_failure_of_its_child(store):
    handled = []

    @step
    async def be_cancelled() -> None:
        """Do what a cancel from another process does, while this worker has not looked at the inbox."""
        await rt._commands(None)._end_if_idle(await rt.store.run("parent"))

    @flow
    async def parent() -> None:
        child = await spawn(asking)
        await ask("Go on?", bool)
        await be_cancelled()
        try:
            await child.result()
        except ChildCancelled:
            handled.append(child.id)

    async with Runtime(store, [parent, asking]) as rt:
        run = await rt.run(parent, id="parent")
        await rt.wait((await rt.runs(parent=run.id))[0])
        await rt._services.worker.inboxes.end()
        await rt.answer(run.questions[0].id, True)
        assert ((await rt.wait(run)).status, handled) == ("cancelled", [])


async def test_a_wait_that_is_cancelled_before_it_is_resumed_refuses_no_event(store):
    @flow
    async def impatient() -> None:
        payment = asyncio.create_task(wait_for("paid", int))
        await ask("Give up?", bool)
        payment.cancel()
        await asyncio.gather(payment, return_exceptions=True)
        await ask("Anything else?", bool)

    async with Runtime(store, [impatient]) as rt:
        run = await rt.run(impatient)
        # As if the wait had been cancelled while it stood in line behind the results that were replayed.
        with patch.object(events._Wait, "end"), patch.object(events._Wait, "_open"):
            await rt.answer(run.questions[0].id, True)
            await rt.wait(run)
        assert await rt.publish("paid", "not a number")


async def test_a_replaced_effects_result_that_its_caller_never_saw_goes_to_the_next_equal_call(db):
    paid, calls = [], []

    @effect
    async def pay() -> None:
        paid.append(640)

    @flow
    async def impatient() -> None:
        calls.append(asyncio.create_task(pay()))
        if await asyncio.gather(calls[-1], return_exceptions=True) != [None]:
            await pay()

    def time_out_as_it_is_committed(row, records):
        if any("taken_from" in record.details() for record in records):
            calls[-1].cancel()

    async with Runtime(db, [impatient], observers=[time_out_as_it_is_committed]) as rt:
        first = await rt.run(impatient, thread="t")
        again = await rt.run(impatient, thread="t", replacing=first.id)
    assert (again.status, calls[-1].cancelled(), paid) == ("done", True, [640])


async def test_a_saga_undoes_a_once_effect_that_it_took_over_just_as_it_was_cut_short(monkeypatch):
    store, log, sagas = MemoryStore(), [], []

    @effect(once=lambda: "seat", undo=lambda: log.append("undone"))
    async def claim_seat() -> None:
        raise ConnectionError("the reply was lost")

    async def book() -> None:
        async with saga():
            await claim_seat()

    @flow
    async def impatient() -> None:
        sagas.append(asyncio.create_task(book()))
        await asyncio.gather(sagas[-1], return_exceptions=True)

    async def swap_and_cut_short(space, key, old, new, tags=None):
        has_swapped = await MemoryStore.swap(store, space, key, old, new, tags)
        if space == "once" and '"done"' in (new or ""):
            sagas[-1].cancel()
            await asyncio.sleep(0)
        return has_swapped

    monkeypatch.setattr(store, "swap", swap_and_cut_short)
    async with Runtime(store) as rt:
        await rt.run(claim_seat)
        run = await rt.run(impatient)
        await rt.answer(run.questions[0].id, Happened(None))
        assert ((await rt.wait(run)).status, log) == ("done", ["undone"])
