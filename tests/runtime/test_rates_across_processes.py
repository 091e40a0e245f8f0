"""Rates hold across real processes, also when one is killed."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from sennit import Runtime
from tests.kit import until


class Site:
    def __init__(self, store, folder):
        self.store, self.folder, self.processes = store, folder, []
        (folder / "world").touch()

    def start(self, name, count):
        program = Path(__file__).with_name("rated_process.py")
        command = [sys.executable, program, self.store, self.folder, name, str(count)]
        self.processes.append(process := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return process

    def world(self, *verbs):
        return [line for line in (self.folder / "world").read_text().split() if line in verbs]


def statuses(*processes):
    return sorted(status for process in processes for status in process.communicate(timeout=60)[0].split())


@pytest.fixture
async def site(request, db, tmp_path):
    store = request.getfixturevalue("url") if request.config.getoption("--postgres") else db
    async with Runtime(store, worker=False):
        pass
    yield (made := Site(store, tmp_path))
    for process in made.processes:
        process.kill()
        process.wait()
        process.stdout.close()


async def test_a_models_rate_is_shared(site):
    assert statuses(site.start("agent", 3), site.start("agent", 3)) == ["done"] * 3 + ["waiting"] * 3
    assert len(site.world("request")) == 3


@pytest.mark.slow
async def test_calls_in_two_processes_never_overlap(site):
    (site.folder / "hang").touch()
    workers = site.start("work", 6), site.start("work", 6)
    await until(lambda: len(site.world("ready")) == 2)
    (site.folder / "hang").unlink()
    assert (statuses(*workers), site.world("begin", "end")) == (["done"] * 12, ["begin", "end"] * 12)


@pytest.mark.slow
async def test_a_place_outlasts_the_term_of_a_lease_but_not_its_worker(site):
    (site.folder / "hang").touch()
    holder = site.start("work", 1)
    await until(lambda: site.world("begin"))
    waiter = site.start("work", 1)
    await until(lambda: len(site.world("ready")) == 2)
    await asyncio.sleep(1.5)
    assert site.world("begin") == ["begin"]
    holder.kill()
    holder.wait()
    (site.folder / "hang").unlink()
    assert (statuses(waiter), site.world("begin", "end")) == (["done"], ["begin", "begin", "end"])
