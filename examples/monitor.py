"""A monitor that checks a service every minute for months. A fake clock lets the months pass at once."""

import argparse
import asyncio
from dataclasses import dataclass
from datetime import timedelta

import sennit
from sennit import Runtime, audit, effect, flow, step
from sennit.testing import FakeClock

WAKES_PER_RUN = 10
"""A wake reads the run's whole journal, so a short run keeps each wake quick."""
KEEP_FOR = timedelta(days=1)
MINUTES_PER_DAY = 1440


@dataclass
class Watch:
    """This is all that one run hands on to the next."""

    checks: int = 0
    outages: int = 0
    is_up: bool = True


@step
async def probe(check: int) -> bool:
    """Stand in for a health check of a service that is down for five minutes in every ten thousand."""
    return not 5 <= check % 10_000 < 10


@effect
async def page(message: str, *, idempotency_key: str) -> None:
    print(message)


@flow
async def monitor(watch: Watch) -> None:
    checks, outages, was_up = watch.checks, watch.outages, watch.is_up
    for _ in range(WAKES_PER_RUN):
        await sennit.sleep(60)
        checks += 1
        is_up = await probe(checks)
        if was_up and not is_up:
            outages += 1
            await page(f"Outage {outages} began at check {checks:,}.")
        was_up = is_up
    await sennit.continue_as_new(Watch(checks, outages, was_up))


async def let_time_pass(rt, clock, run, wakes):
    """Move the clock a minute at a time, prune once a day, and return the monitor's latest run."""
    for _ in range(wakes):
        clock.advance(60)
        while (run := await rt.wait(run.id)).successor:
            run = await rt.get(run.successor)
        if clock.now() // 60 % MINUTES_PER_DAY == 0:
            await audit.prune(rt, KEEP_FOR)
    return run


async def main(store, wakes):
    async with Runtime(store, [monitor], clock=(clock := FakeClock())) as rt:
        run = await let_time_pass(rt, clock, await rt.run(monitor, Watch()), wakes)
        print(f"After {wakes:,} wakes, the store holds {len(await rt.runs(limit=10_000)):,} runs.")
        await rt.cancel(run.id)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wakes", metavar="N", type=int, default=100_000, help="minutes to pass (100000)")
    parser.add_argument("--store", metavar="FILE", default=":memory:", help="keep the runs in a file")
    options = parser.parse_args()
    asyncio.run(main(options.store, options.wakes))
