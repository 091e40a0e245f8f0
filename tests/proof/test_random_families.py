"""Random programs with children, events and successors, against the reference model.

For more seeds: SENNIT_SEEDS=1000:5000 pytest tests/proof/test_random_families.py
"""

import asyncio
import os
from collections import Counter
from itertools import count
from random import Random

import pytest

from sennit import Runtime
from sennit.journal.series import latest_of
from sennit.stores import MemoryStore
from sennit.testing.crashes.trial import RUN_ID, Job, Request, Trial
from tests.proof import reference
from tests.proof.programs import RUNNABLES, SPAWNS, WAITS, World, event_of, grow, program, series
from tests.proof.test_properties import meddle, reply
from tests.proof.virtual import in_virtual_time

SEEDS = range(*map(int, os.environ.get("SENNIT_SEEDS", "0:100").split(":")))
BATCH = 50
EXPECTED_ERRORS = {("failing", "ValueError"), ("failing_at_first", "ConnectionError")}


class Case:
    """One seed's program, with those who publish to it, meddle with it, and fork and replay it."""

    def __init__(self, seed, store):
        self._chance = chance = Random(f"family {seed}")
        self.tree = grow(chance, chance.choice([1, 2, 2, 3]), count(), has_families=True)
        self.world = World(self.tree, chance)
        self.cancel_rate = chance.choice([None, 0, 0, 0.1])
        self.before_copies = None
        """What the world had seen when the first copy was made."""
        self._waits = [node for node in self.tree.walk() if node.kind in ("event", "tick")]
        self._store, self._ticks, self._tasks = store, count(), []

    def trial(self):
        chance, world = self._chance, self.world
        rate = chance.choice([0, 0.02, 0.05, 0.2])
        writes = [number for number in range(1, 300) if chance.random() < rate]
        crashes = {number: chance.choice(["before", "after"]) for number in writes[:8]}
        then = [Request(self._publish_what_is_awaited, 10_000 * (1 + n)) for n in range(len(self._waits))]
        start = (series, {"id": 0, "values": []}) if self.tree.kind == "series" else (program, 0)
        job = Job(
            *start,
            answer=lambda question: reply(question, world),
            deps=lambda: world,
            setup=self._meddle,
            then=[*then, Request(self._replay), Request(self._fork)],
            store=lambda: self._store,
            timeout=300,
            runnables=RUNNABLES,
        )
        return Trial(job, crashes)

    async def _meddle(self, rt):
        if self.cancel_rate is not None:
            one, other = (Runtime(self._store, worker=False, clock=rt.clock) for _ in range(2))
            work = meddle(one, self.world, self._chance, self.cancel_rate), self._publish_at_random(other)
            self._tasks += map(asyncio.create_task, work)

    async def _publish_at_random(self, rt):
        """These come before a run is stored, before its wait, as the wait begins, and after it has ended."""
        async with rt:
            for _ in 2 * self._waits:
                await asyncio.sleep(self._chance.choice([0.001, 0.03, 0.2, 0.5]))
                await self._publish(rt, self._chance.choice(self._waits))

    async def _publish_what_is_awaited(self, rt, run):
        # After a cancel nothing comes, so a child that the cancel has missed is left waiting.
        if (await latest_of(rt.store, await rt.store.run(run.id))).status != "cancelled":
            for node in self._waits:
                if await rt.store.awaited_schemas(run.tenant, event_of(node)):
                    await self._publish(rt, node)
                    break

    async def _publish(self, rt, node):
        await rt.publish(event_of(node), next(self._ticks) if node.kind == "tick" else node.id)

    def _may_copy(self, run):
        """A copy may rightly cut a branch short elsewhere than its source did, and then do other things."""
        is_cut = any(node.kind in reference.CUTTING for node in self.tree.walk())
        if run.status != "done" or run.successor or is_cut:
            return False
        if self.before_copies is None:
            self.before_copies = list(self.world.log), self.world.got
            self.world.got = {}
        return True

    async def _replay(self, rt, run):
        if self._may_copy(run):
            await rt.replay(run.id, wait=False)

    async def _fork(self, rt, run):
        if self._may_copy(run):
            last = (await rt.store.run(run.id)).last.seq
            await rt.fork(run.id, self._chance.randrange(1, last), wait=False)


def judge(case, trial):
    assert not trial.monitor.findings, trial.monitor.findings[0]
    runs, world = {run.id: run for run in trial.runs}, case.world
    run = runs[RUN_ID]
    while run.successor:
        run = runs[run.successor]
    is_cancelled = run.status == "cancelled"
    assert run.status == "done" or (case.cancel_rate and is_cancelled), f"{run.status} {run.error}"
    for other in runs.values():
        failed_as_meant = other.error and (other.name, other.error.type) in EXPECTED_ERRORS
        assert other.status in ("done", "cancelled") or failed_as_meant, other
    if case.before_copies:
        log, world.got = case.before_copies
        replay, fork = trial.runs[-2:]
        assert world.log == log, "a copy changed the world"
        assert replay.output == run.output, "the replay gave another output"
        assert fork.output == reference.value_of(case.tree, fork.output)
    reference.check(case.tree, world, None if is_cancelled else run.output, is_cancelled=is_cancelled)


@in_virtual_time
async def try_family(seed, store):
    """Returns what took place in it."""
    case = Case(seed, store)
    await (trial := case.trial()).run()
    try:
        judge(case, trial)
    except AssertionError as error:
        journals = [
            f"{run.name} {run.id[:6]} {record.seq} {record.kind} {record.path}"
            for run, journal in zip(trial.runs, trial.journals, strict=True)
            for record in journal
        ]
        lines = [f"Seed {seed}", case.tree, case.world.log, *trial.write_log.deaths, *journals]
        error.add_note("\n".join(map(str, lines)))
        raise
    return Counter(case.world.nodes[id].kind for id in case.world.got) + Counter(
        crashes=len(trial.write_log.deaths),
        runs=len(trial.runs),
        cancels=trial.runs[0].status == "cancelled",
        copies=2 * bool(case.before_copies),
    )


@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_random_families(first):
    seeds = range(first, min(first + BATCH, SEEDS.stop))
    seen = sum((try_family(seed, MemoryStore()) for seed in seeds), Counter())
    assert first or all(seen[kind] for kind in (*SPAWNS, *WAITS, "crashes", "cancels", "copies"))


def test_random_families_on_sqlite(tmp_path):
    for seed in SEEDS[:10]:
        try_family(seed, tmp_path / f"{seed}.db")
