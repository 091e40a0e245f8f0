"""The crash matrix's checks on children, successors and events: each catches a fault that is planted."""

from dataclasses import replace

import pytest

from sennit import Limits, continue_as_new, flow, spawn, step, wait_for
from sennit.core import family_limits
from sennit.errors import UsageError
from sennit.stores import MemoryStore
from sennit.testing import crash_matrix
from tests.proof.test_families import publish
from tests.proof.test_operations import happen
from tests.proof.virtual import in_virtual_time


@step
async def weigh() -> int:
    return 3


@flow
async def parcel() -> int:
    return await weigh()


@flow
async def parent() -> int:
    return await (await spawn(parcel)).result()


@flow
async def twice(is_last: bool) -> str:
    got = await wait_for("tick", timeout=60, default="nothing")
    return got if is_last else await continue_as_new(True)


class StartsRunsTwice(MemoryStore):
    def commit(self, lease, batch):
        twins = tuple(new._replace(id=f"{new.id}2") for new in batch.submitted)
        return super().commit(lease, replace(batch, submitted=batch.submitted + twins))


class StartsNoRun(MemoryStore):
    def commit(self, lease, batch):
        release = batch.release and batch.release._replace(successor=None)
        return super().commit(lease, replace(batch, submitted=(), release=release))


@pytest.mark.parametrize(
    ("runnable", "input", "store", "finding"),
    [
        (parent, None, StartsRunsTwice, "the child 'parcel' was started, and no `spawn` has recorded it"),
        (parent, None, StartsNoRun, "'parent' has recorded a child that the store lacks"),
        (twice, False, StartsRunsTwice, "'twice' has a successor that no run has continued as"),
        (twice, False, StartsNoRun, "'twice' has continued as a run that the store lacks"),
    ],
)
@in_virtual_time
async def test_it_catches_a_run_that_is_not_started_exactly_once(runnable, input, store, finding):
    with pytest.raises(AssertionError, match=f"P1 .*{finding}"):
        await crash_matrix(runnable, input, runnables=[parcel], store=store)


@in_virtual_time
async def test_it_catches_a_child_whose_journal_is_not_whole():
    class Garbling(MemoryStore):
        def commit(self, lease, batch):
            batch.records = [r._replace(value="4") if r.kind == "step" else r for r in batch.records]
            return super().commit(lease, batch)

    with pytest.raises(AssertionError, match=r"P1 .*journal of 'parcel' is not whole at record 2"):
        await crash_matrix(parent, runnables=[parcel], store=Garbling)


@in_virtual_time
async def test_it_catches_a_child_that_changes_the_world_outside_an_effect():
    @flow(name="parcel")
    async def careless() -> None:
        happen("sent")

    @flow
    async def sender() -> None:
        await spawn(careless, detached=True)

    with pytest.raises(AssertionError, match=r"\(the commit of done 'parcel'\):\nP2 .*@effect"):
        await crash_matrix(sender, runnables=[careless], deps=list, observe=list)


@in_virtual_time
async def test_it_catches_a_successor_whose_result_depends_on_a_crash():
    @flow
    async def careless(is_last: bool) -> int:
        if not is_last:
            await continue_as_new(True)
        happen("try")
        return len(world[0])

    world = []
    with pytest.raises(AssertionError, match=r"P7 .*\['run 0, successor 1'\]\['output'\] is 2"):
        await crash_matrix(careless, False, deps=lambda: world.insert(0, []) or world[0])


@in_virtual_time
async def test_it_catches_a_parent_that_is_not_told_after_a_crash():
    class Forgetful(MemoryStore):
        def _tell_parent(self, child):
            if self._runs[child.id].epoch <= 2:  # no worker has died with it
                super()._tell_parent(child)

    with pytest.raises(AssertionError, match=r"P7 .*\['status'\] is 'waiting', and with no crash"):
        await crash_matrix(parent, runnables=[parcel], store=Forgetful)


@in_virtual_time
async def test_it_catches_a_family_that_passes_its_limit(monkeypatch):
    monkeypatch.setattr(family_limits, "_take_one", lambda limit, balance: None)
    with pytest.raises(AssertionError, match=r"P5 .*a family counts steps=2, above its limit of 1"):
        await crash_matrix(parent, runnables=[parcel], limits=Limits(steps=1))


@in_virtual_time
async def test_it_catches_an_event_that_a_successor_gets_again():
    class KeepsNoCursor(MemoryStore):
        def commit(self, lease, batch):
            return super().commit(lease, replace(batch, shared=()))

    with pytest.raises(AssertionError, match=r"P1 .*got one event 'tick' 2 times"):
        await crash_matrix(twice, False, then=[(1, publish("tick"))], store=KeepsNoCursor)


@in_virtual_time
async def test_it_catches_an_event_that_is_lost_when_its_publisher_dies():
    class Forgetful(MemoryStore):
        async def close(self):
            for run in self._runs.values():
                if any(signal.kind == "published" for signal in run.inbox):
                    self._events.forget_expired(float("inf"))

    with pytest.raises(AssertionError, match=r"after write \d+ \(the event 'tick'\):\nP7 .*'nothing'"):
        await crash_matrix(twice, True, then=[(1, publish("tick", "tock"))], store=Forgetful)


@in_virtual_time
async def test_mistakes_in_its_use_are_named():
    with pytest.raises(UsageError, match=r"spawns 'parcel'. Give that runnable in `runnables="):
        await crash_matrix(parent)
    with pytest.raises(UsageError, match=r"Write `\[parcel\]`"):
        await crash_matrix(parent, runnables=parcel)
    with pytest.raises(UsageError, match="a duration and a function"):
        await crash_matrix(twice, True, then=[(publish("tick"), 5)])
    with pytest.raises(UsageError, match="put them in order"):
        await crash_matrix(twice, True, then=[(5, publish("tick")), (1, publish("tick"))])
