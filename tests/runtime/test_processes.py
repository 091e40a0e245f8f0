import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sennit import Happened, Runtime

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL and SIGSTOP")


class Site:
    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def start(self, *arguments):
        program = Path(__file__).with_name("worker_process.py")
        process = subprocess.Popen(
            [sys.executable, program, self.folder, *arguments], stdout=subprocess.PIPE, text=True
        )
        self.processes.append(process)
        return process

    def finish(self, process):
        printed = process.communicate(timeout=60)[0].strip()
        assert process.returncode == 0
        return printed

    def run(self, *arguments):
        return self.finish(self.start(*arguments))

    def crash(self, moment, *arguments):
        (self.folder / "die-at").write_text(moment)
        assert self.start(*arguments).wait(60) == -signal.SIGKILL

    def world(self, verb=""):
        return [line for line in (self.folder / "world").read_text().splitlines() if line.startswith(verb)]

    def reader(self):
        return Runtime(self.folder / "store.db", worker=False).blocking()


@pytest.fixture
def site(tmp_path):
    yield (made := Site(tmp_path))
    for process in made.processes:
        process.kill()
        process.wait()
        process.stdout.close()


def test_a_kill_just_after_an_effect_puts_it_to_a_person(site):
    site.crash("pay", "refund", "plain")
    assert site.run("refund", "plain") == "waiting"
    with site.reader() as rt:
        [doubt] = rt.questions()
        rt.answer(doubt.id, Happened("seen on the statement"))
    assert (doubt.kind, site.run("refund", "plain")) == ("in_doubt", "done")
    assert (site.world("pay"), len(site.world("lookup"))) == (["pay"], 1)


@pytest.mark.slow
def test_a_kill_just_after_a_keyed_effect_repeats_its_key(site):
    site.crash("pay", "refund", "keyed")
    assert site.run("refund", "keyed") == "done"
    first, second = site.world("pay")
    assert first == second


@pytest.mark.slow
def test_a_kill_after_the_outcome_is_committed_repeats_nothing(site):
    site.crash("committed", "refund", "plain")
    assert (site.run("refund", "plain"), len(site.world())) == ("done", 2)


@pytest.mark.slow
def test_an_accepted_answer_survives_a_kill(site):
    assert site.run("refund", "approved") == "waiting"
    site.crash("answered", "answer", "1")
    assert (site.run("refund", "approved"), site.world("pay")) == ("done", ["pay"])


@pytest.mark.slow
def test_of_three_processes_answering_one_is_taken(site):
    assert site.run("refund", "approved") == "waiting"
    racers = [site.start("answer", "3") for _ in range(3)]
    assert sorted(map(site.finish, racers)) == ["refused", "refused", "taken"]
    assert site.world("pay") == ["pay"]


def test_two_processes_on_one_thread_take_turns_and_lose_no_update(site):
    for process in [site.start("count") for _ in range(2)]:
        site.finish(process)
    assert site.world() == ["enter", "leave"] * 30
    with site.reader() as rt:
        assert rt.runs(thread="t")[0].output == {"seen": list(range(30))}


@pytest.mark.slow
def test_a_frozen_process_that_wakes_after_losing_its_lease_commits_nothing(site):
    (site.folder / "freeze-at").write_text("lookup")
    frozen = site.start("refund", "plain")
    assert os.WIFSTOPPED(os.waitpid(frozen.pid, os.WUNTRACED)[1])
    successor = site.start("refund", "plain")
    assert site.finish(successor) == "done"
    with site.reader() as rt:
        before = list(rt.events("r"))
        frozen.send_signal(signal.SIGCONT)
        assert site.finish(frozen) == "done"
        assert (list(rt.events("r")), rt.get("r").output) == (before, [successor.pid, "paid"])
    assert site.world("pay") == ["pay"]


@pytest.mark.slow
def test_an_exception_of_a_script_is_still_caught_in_a_worker_that_imports_it(site):
    assert site.run("search") == "waiting"
    with site.reader() as rt:
        rt.answer(rt.questions()[0].id, "5521")
    code = "import asyncio, worker_process; asyncio.run(worker_process.main('search'))"
    printed = subprocess.check_output([sys.executable, "-c", code, site.folder], cwd=Path(__file__).parent)
    assert printed.strip() == b"done"
