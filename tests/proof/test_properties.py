"""Random programs under random crashes, answers and cancels, against the reference model.

For more seeds: SENNIT_SEEDS=1000:5000 pytest tests/proof/test_properties.py
"""

import asyncio
import os
from contextlib import suppress
from itertools import count
from random import Random

import pytest

from sennit import AlreadyAnswered, DidNotHappen, Happened, Runtime
from sennit.stores import MemoryStore
from sennit.testing.crashes.trial import RUN_ID, Job, Trial
from tests.proof import reference
from tests.proof.programs import World, grow, program
from tests.proof.virtual import in_virtual_time

SEEDS = range(*map(int, os.environ.get("SENNIT_SEEDS", "0:400").split(":")))
BATCH = 50


def reply(question, world):
    if question.kind == "ask":
        return question.about
    what = question.about["what"]
    if question.kind == "approval":
        return what.startswith("approved")
    if question.prompt.startswith("undo"):
        return Happened(None) if f"undo {what}" in world.log else DidNotHappen()
    return Happened(what) if what in world.log else DidNotHappen()


async def meddle(rt, world, chance, cancel_rate):
    """From another process, which never dies: answer in any order while the run moves, or cancel it."""
    async with rt:
        while True:
            await asyncio.sleep(chance.choice([0.002, 0.05, 0.3]))
            if questions := [q for q in await rt.questions() if q.kind != "in_doubt"]:
                with suppress(AlreadyAnswered):
                    await rt.answer((question := chance.choice(questions)).id, reply(question, world))
            if chance.random() < cancel_rate:
                if await rt.runs():
                    await rt.cancel(RUN_ID)
                return


def trial_of(seed, store):
    chance, meddlers = Random(seed), []
    tree = grow(chance, chance.randint(1, 3), count())
    world, rate = World(tree, chance), chance.choice([0, 0.05, 0.2])
    writes = [number for number in range(1, 120) if chance.random() < rate]
    crashes = {number: chance.choice(["before", "after"]) for number in writes[:8]}
    cancel_rate = chance.choice([None, 0, 0.15])

    async def setup(rt):
        if cancel_rate is not None:
            other = Runtime(store, worker=False, clock=rt.clock)
            meddlers.append(asyncio.create_task(meddle(other, world, chance, cancel_rate)))

    job = Job(
        program, 0, lambda q: reply(q, world), lambda: world, setup=setup, store=lambda: store, timeout=300
    )
    return Trial(job, crashes), tree, world, bool(cancel_rate)


@in_virtual_time
async def try_seed(seed, store):
    trial, tree, world, may_cancel = trial_of(seed, store)
    await trial.run()
    [run] = trial.runs
    try:
        assert not trial.monitor.findings, trial.monitor.findings[0]
        assert run.status == "done" or (may_cancel and run.status == "cancelled"), f"{run.status} {run.error}"
        is_cancelled = run.status == "cancelled"
        reference.check(tree, world, None if is_cancelled else run.output, is_cancelled=is_cancelled)
    except AssertionError as error:
        journal = [f"{record.seq} {record.kind} {record.path}" for record in trial.journals[0]]
        error.add_note(
            "\n".join(map(str, [f"Seed {seed}", tree, world.log, *trial.write_log.deaths, *journal]))
        )
        raise
    return trial


@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_random_programs(first):
    for seed in range(first, min(first + BATCH, SEEDS.stop)):
        try_seed(seed, MemoryStore())


def test_random_programs_on_sqlite(tmp_path):
    for seed in SEEDS[:20]:
        try_seed(seed, tmp_path / f"{seed}.db")
