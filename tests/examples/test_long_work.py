"""The examples of child runs and of a monitor."""

import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from sennit import Limits, Runtime
from sennit.testing import FakeClock, crash_matrix

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture(autouse=True)
def examples_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def documents_command(*options):
    command = [sys.executable, EXAMPLES / "documents.py", *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.slow
def test_each_document_has_one_child_although_a_worker_is_killed(db):
    printed = documents_command("--count", "300", "--store", db).stdout
    assert "Killed a worker" in printed
    assert "300 children: 297 titles, 3 failures.\n  Document 99 is not readable." in printed
    with Runtime(db, worker=False).blocking() as rt:
        children = [run for run in rt.runs(limit=1000) if run.parent]
    assert sorted(child.input for child in children) == list(range(300))


@pytest.mark.slow
def test_the_batch_stops_at_its_budget(db):
    done = documents_command("--count", "40", "--budget", "0.001", "--store", db)
    assert done.returncode == 1 and "cost=0.001, which a run shares with its children" in done.stderr
    with Runtime(db, worker=False).blocking() as rt:
        [parent] = [run for run in rt.runs(limit=1000) if not run.parent]
    assert 0 < parent.usage.cost + parent.usage.reserved_cost <= 0.001


async def test_the_batch_survives_a_crash_at_every_write():
    import documents

    catalogue, child = documents.pipeline()
    result = await crash_matrix(catalogue, 2, runnables=[child], limits=Limits(cost=5))
    assert result.run.output.titles == {0: "Delivery note 0", 1: "Delivery note 1"}


async def test_the_monitor_pages_once_and_its_store_stops_growing(monkeypatch, capsys):
    import monitor

    monkeypatch.setattr(monitor, "MINUTES_PER_DAY", 50)
    monkeypatch.setattr(monitor, "KEEP_FOR", timedelta(minutes=50))
    async with Runtime(":memory:", [monitor.monitor], clock=(clock := FakeClock())) as rt:
        run, counts = await rt.run(monitor.monitor, monitor.Watch()), []
        for _ in range(3):
            run = await monitor.let_time_pass(rt, clock, run, 100)
            counts.append(len(await rt.runs()))
    assert run.input == {"checks": 300, "outages": 1, "is_up": True}
    assert counts[0] == counts[1] == counts[2] <= 11
    assert capsys.readouterr().out == "Outage 1 began at check 5.\n"


@pytest.mark.slow
async def test_the_monitor_survives_a_crash_at_every_write(monkeypatch):
    import monitor

    monkeypatch.setattr(monitor, "WAKES_PER_RUN", 2)
    stop = (270, lambda rt, run: rt.cancel(run.id))
    result = await crash_matrix(monitor.monitor, monitor.Watch(checks=2), then=[stop])
    assert result.run.successor and sum("intent 'page'" in write for write in result.writes) == 1
