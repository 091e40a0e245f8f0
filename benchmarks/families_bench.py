"""The workloads of families.py, which are the examples documents.py and monitor.py."""

import resource
import sys

import harness as h

sys.path.insert(0, str(h.ROOT / "examples"))

import documents
import monitor

from sennit import Runtime
from sennit.testing import FakeClock

PERIODS, TURNS = 5, 20


async def batch() -> h.Result:
    """From the parent's start to its end, with what the two workers have used."""
    count, store = h.number("n", 500), h.fresh_dir() / "runs.db"
    run = await documents.run_batch(store, count, budget=5)
    async with Runtime(store, worker=False) as rt:
        children = await rt.runs(parent=run.id, limit=10_000)
    assert sorted(child.input for child in children) == list(range(count))
    assert (len(run.output.titles), len(run.output.failures)) == (count - count // 100, count // 100)
    workers = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "value": (run.updated_at - run.created_at).total_seconds(),
        "unit": "s",
        "cpu": workers.ru_utime + workers.ru_stime,
        "rss_mb": workers.ru_maxrss / 1024,
    }


async def wakes() -> h.Result:
    """The time of a wake and the size of the store, in each fifth of the monitor's life.

    The machine's speed changes over so long, so a new monitor on an empty store takes turns with it.
    """
    count, folder, periods = h.number("n", 100_000) // PERIODS // TURNS, h.fresh_dir(), []
    async with Runtime(folder / "runs.db", [monitor.monitor], clock=(clock := FakeClock())) as rt:
        run = await rt.run(monitor.monitor, monitor.Watch())
        for _ in range(PERIODS):
            old = new = 0.0
            for _ in range(TURNS):
                with h.Timer() as timer:
                    run = await monitor.let_time_pass(rt, clock, run, count)
                old += timer.wall / count / TURNS
                new += await _wake_of_a_new_monitor(count // 10) / TURNS
            periods.append({"ms": old * 1e3, "ratio": old / new, "bytes": h.disk_bytes(folder)})
    assert run.input["checks"] == count * TURNS * PERIODS
    return {"value": periods[-1]["ms"], "unit": "ms/wake", "periods": periods}


async def _wake_of_a_new_monitor(count: int) -> float:
    async with Runtime(h.fresh_dir() / "runs.db", [monitor.monitor], clock=(clock := FakeClock())) as rt:
        run = await rt.run(monitor.monitor, monitor.Watch())
        with h.Timer() as timer:
            await monitor.let_time_pass(rt, clock, run, count)
    return timer.wall / count


if __name__ == "__main__":
    h.main(batch, wakes)
