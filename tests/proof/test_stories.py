"""Random stories under crashes, drains, cancels, follow-ups and edits, judged by the outside world's ledger.

For more seeds: SENNIT_SEEDS=1000:5000 pytest tests/proof/test_stories.py
"""

import asyncio
import os
from collections import Counter
from contextlib import suppress
from random import Random

import pytest

from sennit import AlreadyAnswered, Runtime
from sennit.stores import Filter, MemoryStore, store_at
from sennit.testing import FakeClock
from sennit.testing.crashes.crashing_store import CrashingStore, WriteLog
from tests.proof.outside import ERRORS
from tests.proof.stories import RUNNABLES, SAGAS, Story, wording
from tests.proof.virtual import in_virtual_time

SEEDS = range(*map(int, os.environ.get("SENNIT_SEEDS", "0:300").split(":")))
BATCH = 50
EDITED_SEEDS = SEEDS if "SENNIT_SEEDS" in os.environ else SEEDS[:BATCH]
DRAIN = 1.0
TROUBLES = ("crashes", "drains", "cancels", "follow_ups", "doubts", "orders", "undone")
EXPECTED_ERRORS = {"ExceptionGroup", *(error.__name__ for error in ERRORS)}


class Distant:
    """A store whose writes take time, so that timeouts, cancels and other branches can come in between."""

    def __init__(self, store, latency):
        self._store, self._latency = store_at(store), latency

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def commit(self, *request):
        await asyncio.sleep(self._latency)
        await self._store.commit(*request)

    async def swap(self, *request, **options):
        await asyncio.sleep(self._latency)
        return await self._store.swap(*request, **options)


class Workers:
    """One worker after another. Each dies at a chosen write, or is stopped as in a deploy."""

    def __init__(self, story, store, clock, chance):
        rate = chance.choice([0, 0.03, 0.15])
        writes = [number for number in range(1, 150) if chance.random() < rate][:6]
        self.write_log = WriteLog({number: chance.choice(["before", "after"]) for number in writes})
        self.drains = 0
        self._lives = [chance.uniform(0.05, 1.5) for _ in range(chance.choice([0, 1, 4]))]
        self._story, self._store, self._clock = story, store, clock
        self._latency = chance.choice([0, 0.03])

    async def work_until(self, finished):
        while not finished.done():
            process = CrashingStore(
                Distant(self._store, self._latency) if self._latency else store_at(self._store),
                self.write_log,
            )
            rt = Runtime(process, RUNNABLES.values(), self._story, lease=3600, drain=DRAIN, clock=self._clock)
            await rt.__aenter__()
            worker, life = rt._services.worker, self._lives.pop() if self._lives else None
            if not (
                await asyncio.wait([process.death, finished], timeout=life, return_when="FIRST_COMPLETED")
            )[0]:
                self.drains += 1
                self._story.log.append("* drain")
                # An effect that has just been let through may still take a claim, and wait for two commits.
                slack = 3 * self._latency + 1e-6
                self._story.quiet_from = asyncio.get_running_loop().time() + DRAIN / 2 + slack
            closing = asyncio.create_task(rt.__aexit__())
            await asyncio.wait([process.death, closing], return_when="FIRST_COMPLETED")
            if process.death.done():
                self._story.log.append(f"* crash {self.write_log.deaths[-1]}")
                for execution in worker.active.values():
                    execution.activity.interrupt("lost")
                    execution.activity.unwinding = True
                process.release_waiters()
            await closing
            self._story.quiet_from = None


class Person:
    """Sends the thread's messages, answers truthfully, cancels now and then, and says "try again"."""

    def __init__(self, rt, story, chance, *, edits=0):
        self.runs = {}
        """By id, the message that each run is about."""
        self.sent_whole = {message: [] for message in story.messages}
        """By message, the runs that were given all of it: the first, and those that replaced that."""
        self.cancels = self.follow_ups = self.edits = 0
        self._edits_left, self._shown = edits, []
        self._rt, self._story, self._chance = rt, story, chance
        self._cancels_left = chance.choice([0, 1, 3])

    async def act(self):
        story, chance = self._story, self._chance
        for message in story.messages:
            await self._send(message, None)
            await self._attend(rounds=chance.choice([0, 3, 10]))
            await self._maybe_edit()
        await self._attend()
        await self._maybe_edit()
        await self._attend()
        for run in await self._own_failed_runs():
            await chance.choice([self._rt.resume, self._rt.cancel, self._rt.get])(run.id)
        await self._attend()
        for message in story.messages:
            while missing := sorted(set(final_orders(message)) - set(await self.receipts())):
                assert self.follow_ups < 60, f"orders {missing} never get a receipt"
                self.follow_ups += 1
                await self._send(message, missing)
                await self._attend(rounds=3 if self._edits_left else 0)
                await self._maybe_edit()
                await self._attend()
        for run in await self._own_failed_runs():  # it may have left a saga open
            await self._rt.cancel(run.id)
        await self._attend()

    async def _own_failed_runs(self):
        return [run for run in await self._rt.runs("failed") if run.id in self.runs]

    async def _maybe_edit(self):
        """Regenerate the reply to a message that the thread shows, or edit it down to some of its orders."""
        chance = self._chance
        while self._edits_left and chance.random() < 0.5:
            self._edits_left -= 1
            self.edits += 1
            run_id, orders = self._shown[index := chance.randrange(len(self._shown))]
            del self._shown[index:]
            message = self.runs[run_id]
            if (all_orders := orders or list(final_orders(message))) and chance.random() < 0.4:
                orders = sorted(chance.sample(all_orders, chance.randint(1, len(all_orders))))
            await self._send(message, orders, replacing=run_id)
            await self._attend(rounds=chance.choice([0, 3, 10]))

    async def events(self):
        rows = await self._rt.store.runs(Filter())
        return [event for row in rows[::-1] async for event in self._rt.events(row.id)]

    async def receipts(self):
        """How often the runs' events show a receipt for each order, but for those that edits reuse."""
        made = (e for e in await self.events() if e.kind == "effect" and "taken_from" not in e.details)
        values = [event.value for event in made if event.value]
        return Counter(int(value.split()[1]) for value in values)

    async def _send(self, message, missing, replacing=None):
        story, run_id = self._story, f"run-{len(self.runs)}"
        if story.style == "flow":
            input = {"message": message.id, "only": missing}
        else:
            # An agent is told all the orders again, and must see from its conversation which are done.
            text = wording(missing if missing and story.style != "agent" else message.orders)
            input = {"work": text} if story.style == "crew" else text
        story.log.append(f"* start {run_id}: {input}" + (f", replacing {replacing}" if replacing else ""))
        self.runs[run_id] = message
        self._shown.append((run_id, missing))
        if missing is None:
            self.sent_whole[message].append(run_id)
        await self._rt.start(RUNNABLES[story.style], input, thread="t", id=run_id, replacing=replacing)

    async def _attend(self, rounds=None):
        """Look in on the runs a few times, or until all have ended."""
        rt, chance, log = self._rt, self._chance, self._story.log
        for _ in range(1000 if rounds is None else rounds):
            await asyncio.sleep(chance.choice([0.02, 0.1, 0.3]))
            runs = (await rt.store.runs(Filter()))[::-1]
            if not (unfinished := [run for run in runs if run.status in ("queued", "running", "waiting")]):
                return
            if questions := await rt.questions():
                question = chance.choice(questions)
                answer = self._story.verdict(question) if question.kind == "in_doubt" else True
                log.append(f"* {question.run_id} asks {question.prompt!r} about {question.about}: {answer}")
                with suppress(AlreadyAnswered):
                    await rt.answer(question.id, answer)
            own = [run for run in unfinished if run.id in self.runs]
            if self._cancels_left and own and chance.random() < 0.15:
                self._cancels_left -= 1
                self.cancels += 1
                log.append(f"* cancel {(run := chance.choice(own)).id}")
                await rt.cancel(run.id)
        assert rounds is not None, f"{unfinished[0].id} stays {unfinished[0].status}"


def final_orders(part):
    """The orders that the person asks for until each has a receipt."""
    if part.kind not in (*SAGAS, "twice"):
        yield from part.orders
        for inner in part.parts:
            yield from final_orders(inner)


def judge(story, receipts, sent_whole):
    assert not story.late, f"a draining worker began {story.late[0]}"
    for message, runs in sent_whole.items():
        for order in final_orders(message):
            assert story.done[order] == 1, f"order {order} was carried out {story.done[order]} times"
        for part in message.walk():
            if part.kind == "twice":
                assert receipts[part.id] <= story.done[part.id] <= 2, f"order {part.id} was to be made twice"
            elif part.kind in SAGAS:
                judge_saga(story, part, receipts, runs)


def judge_saga(story, part, receipts, runs):
    """Each of `runs` may try the saga. What one has undone, the next carries out anew."""
    orders = part.all_orders()
    for order in orders:
        done, undone = counts = story.done[order], story.undone[order]
        is_right = done - undone in (0, 1) and done <= len(runs)
        assert is_right, f"order {order} was carried out and undone {counts} times"
    held = {order for order in orders if story.done[order] > story.undone[order]}
    if part.id not in story.sagas_ended:
        assert not held, f"saga {part.id} did not end, and left orders {held} in place"
    elif len(runs) == 1 and (held or runs[0].status != "cancelled"):  # it may come before the end is stored
        assert held >= set(orders) & set(receipts), f"saga {part.id} ended, and holds only {held}"


@in_virtual_time
async def try_story(seed, store, *, is_edited=False):
    """Returns what took place in it. An edited story also has children."""
    story, clock = Story(Random(f"story {seed}"), has_children=is_edited), FakeClock()
    workers = Workers(story, store, clock, Random(f"workers {seed}"))
    async with Runtime(store, RUNNABLES.values(), worker=False, clock=clock) as rt:
        person = Person(rt, story, Random(f"person {seed}"), edits=seed % 4 if is_edited else 0)
        try:
            await workers.work_until(acting := asyncio.create_task(person.act()))
            await acting
            events = await person.events()
            for failure in (event.value for event in events if event.kind == "failed"):
                assert failure["type"].rpartition(".")[2] in EXPECTED_ERRORS, failure
            sent = {message: [await rt.get(id) for id in ids] for message, ids in person.sent_whole.items()}
            judge(story, await person.receipts(), sent)
        except AssertionError as error:
            effects = {order: effect.name for order, effect in story.effects.items()}
            journals = [
                f"{row.id[:6]} {event.seq} {event.kind} {event.path}"
                for row in (await rt.store.runs(Filter()))[::-1]
                async for event in rt.events(row.id)
            ]
            error.add_note(
                "\n".join(map(str, [f"Seed {seed}", *story.messages, effects, *story.log, *journals]))
            )
            raise
    return Counter(
        crashes=len(workers.write_log.deaths),
        drains=workers.drains,
        cancels=person.cancels,
        follow_ups=person.follow_ups,
        doubts=sum(event.name == "in_doubt" and event.kind == "asked" for event in events),
        orders=story.done.total(),
        undone=story.undone.total(),
        edits=person.edits,
        reused=sum("taken_from" in event.details for event in events),
        children=sum(event.kind == "spawn" for event in events),
    )


@pytest.mark.parametrize("first", SEEDS[::BATCH])
def test_random_stories(first):
    for seed in range(first, min(first + BATCH, SEEDS.stop)):
        try_story(seed, MemoryStore())


@pytest.mark.parametrize("first", EDITED_SEEDS[::BATCH])
def test_random_stories_with_edits_and_children(first):
    seeds = range(first, min(first + BATCH, EDITED_SEEDS.stop))
    seen = sum((try_story(seed, MemoryStore(), is_edited=True) for seed in seeds), Counter())
    assert seen["edits"] and seen["reused"] and seen["children"]


def test_random_stories_on_sqlite(tmp_path):
    for seed in SEEDS[:BATCH]:
        try_story(seed, tmp_path / f"{seed}.db")


def test_a_seed_tells_the_same_story_each_time_and_every_trouble_occurs():
    first, second = ([try_story(seed, MemoryStore()) for seed in range(15)] for _ in range(2))
    assert first == second
    assert all(sum(first, Counter())[trouble] for trouble in TROUBLES)
