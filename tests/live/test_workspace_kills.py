"""A workspace is what the journal says, with real processes and the real sandbox.

The expected files come from the order of the commands' records alone, and never from a stored version.
`SENNIT_SEED` gives other kills, and `pytest -s` prints where they landed.
"""

import asyncio
import json
import multiprocessing
import os
import random
import signal
from collections import Counter
from contextlib import contextmanager

import pytest

from sennit import Runtime
from tests.live.cluster.fleet import eventually
from tests.live.workspace_job import PLACES, WRITERS, Fate, job, mode_after, work

KILLS = 100
SECONDS = {
    "restore": 0.002,
    "appended": 0.015,
    "command": 0.02,
    "scan": 0.001,
    "blobs": 0.004,
    "commit": 0.003,
    "anywhere": 0.1,
}
"""Each place takes about this long."""

# A worker is forked from a process that has imported Sennit, which saves a second at each kill.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["tests.live.workspace_job", "sennit.stores.postgres", "pytest"])


def random_fates(count):
    chance = random.Random(int(os.environ.get("SENNIT_SEED", 0)))
    fates = []
    for number in range(count):
        place = PLACES[number] if number < len(PLACES) else chance.choice([*PLACES, "appended", "commit"])
        # A run whose workers keep dying with nothing gained is failed, so every third gains lines.
        after_lines = chance.choice([1, 2]) if number % 3 == 0 else 0
        damage = chance.choice(["wiped", "soiled"])
        fates.append(Fate(place, after_lines, chance.uniform(0, SECONDS[place]), damage))
    return fates


def lines_to_outlast(fates):
    most = sum(fate.after_lines + (fate.place in ("commit", "anywhere")) for fate in fates)
    return most // len(WRITERS) + 3


class Workers:
    """This starts the workers of one job. No two of them share a folder."""

    def __init__(self, store, folder, lines):
        self.store, self._folder, self._lines, self._count = str(store), folder, lines, 0

    @contextmanager
    def one(self, fate=None):
        self._count += 1
        (home := self._folder / f"worker-{self._count}").mkdir()
        process = processes.Process(target=work, args=(self.store, home, self._lines, fate))
        process.start()
        try:
            yield process
        finally:
            process.kill()
            process.join()

    def reports(self):
        files = self._folder.glob("worker-*/report")
        return Counter(json.loads(line) for file in files for line in file.read_text().splitlines())


def files_after(lines):
    """Return the mode and the lines of each file, after the commands that append these lines."""
    own = {name: [line for line in lines if line[0] == name] for name in WRITERS}
    files = {name: (mode_after(its[-1]), its) for name, its in own.items() if its}
    return files | ({"log": ("644", lines)} if lines else {})


async def checked_lines(rt, run_id):
    """Check what each command found on its disk. Return the line that each event appended, by its number."""
    lines = {}
    async for event in rt.events(run_id):
        if event.name == "shell" and "files" in event.details:
            status, *output = event.value.splitlines()
            *found, _ = output[: output.index("-") + 1]
            files = {name: (mode, its) for name, mode, *its in map(str.split, found)}
            assert (status, files) == ("Exit code 0", files_after([*lines.values()])), (run_id, event.seq)
            if output[-1] != "-":
                lines[event.seq] = output[-1]
    assert len(set(lines.values())) == len(lines)
    return lines


async def assert_stored(rt, run_id, lines):
    stored = {path: await rt.file(run_id, path) for path in await rt.files(run_id)}
    expected = {path: "".join(f"{line}\n" for line in its) for path, (_, its) in files_after(lines).items()}
    assert {path: data.decode() for path, data in stored.items()} == expected, run_id


async def kill_workers(rt, workers, fates):
    for fate in fates:
        with workers.one(fate) as worker:
            while worker.exitcode is None:
                await asyncio.to_thread(worker.join, 1)
                assert (run := await rt.get("job")).status in ("queued", "running"), run
            assert worker.exitcode == -signal.SIGKILL


async def finish(rt, workers):
    with workers.one():
        await rt.wait("job")


async def finish_by_take_over(rt, workers):
    """Freeze a worker whose command has appended a line, and wake it once another has gone on."""

    async def has_gone_on():
        return len(await checked_lines(rt, "job")) > before

    reports = workers.reports().total()
    with workers.one(Fate("appended", 0, 0, signal=signal.SIGSTOP)) as frozen:
        await eventually(lambda: workers.reports().total() > reports)
        before = len(await checked_lines(rt, "job"))
        with workers.one():
            await eventually(has_gone_on)
            os.kill(frozen.pid, signal.SIGCONT)
            await rt.wait("job")


async def check_forks(store, lines, events, run_every):
    """Here the sub-agents want no more lines, so a fork ends with the commands that were asked for."""
    async with Runtime(store, [job(0)], worker="awaited") as rt:
        for at in events:
            so_far = [line for seq, line in lines.items() if seq <= at]
            fork = await rt.fork("job", at, wait=False)
            await assert_stored(rt, fork.id, so_far)
            if at % run_every == 0:
                fork = await rt.wait(fork.id)
                assert fork.status == "done", (at, fork.error)
                in_fork = [*(await checked_lines(rt, fork.id)).values()]
                assert in_fork[: len(so_far)] == so_far


async def check_replays(store, count, lines):
    async with Runtime(store, [job(count)], worker="awaited") as rt:
        for options in ({"offline": True}, {"rerun": ["shell"]}):
            replay = await rt.replay("job", **options)
            assert (replay.status, replay.output) == ("done", (await rt.get("job")).output), replay.error
            assert [*(await checked_lines(rt, replay.id)).values()] == [*lines.values()]
            await assert_stored(rt, replay.id, [*lines.values()])


@pytest.mark.parametrize(("database", "kills"), [("sqlite", KILLS // 5), ("postgres", KILLS)])
async def test_each_line_is_there_once_after_kills_and_in_every_fork(database, kills, request, db, tmp_path):
    store = db if database == "sqlite" else request.getfixturevalue("url")
    fates = random_fates(kills)
    count = lines_to_outlast(fates)
    workers = Workers(store, tmp_path, count)
    async with Runtime(store, [lead := job(count)], worker=False) as rt, asyncio.timeout(900):
        await rt.start(lead, "Go.", id="job", thread="one")
        await kill_workers(rt, workers, fates)
        landed = workers.reports()
        # On SQLite, a frozen worker may hold the file's lock.
        await (finish if database == "sqlite" else finish_by_take_over)(rt, workers)
        assert (run := await rt.get("job")).status == "done", run.error
        lines = await checked_lines(rt, "job")
        events = [event.seq async for event in rt.events("job")]
    print(f"\n{database}: {len(lines)} lines, {len(events)} events, {dict(sorted(landed.items()))}")

    assert sorted(lines.values()) == sorted(f"{name}{n}" for name in WRITERS for n in range(count))
    assert landed.keys() >= {*PLACES, "wiped", "soiled"} - {"anywhere"}
    await check_forks(store, lines, events, run_every=1 if database == "sqlite" else 11)
    await check_replays(store, count, lines)
    async with Runtime(store, [lead := job(0)], worker="awaited") as rt:
        # No copy has moved the thread's files.
        await assert_stored(rt, (await rt.run(lead, "Look.", thread="one")).id, [*lines.values()])
