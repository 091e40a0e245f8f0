"""A worker whose calls have rates: `python rated_process.py STORE FOLDER NAME COUNT`.

Each call adds lines to FOLDER/world. While FOLDER/hang exists, a call of `work` does not end.
"""

import asyncio
import os
import sys
from pathlib import Path

from sennit import Runtime, effect
from sennit.agents import Agent
from sennit.models import Rules
from sennit.testing import FakeClock

store, folder, name, count = sys.argv[1], Path(sys.argv[2]), sys.argv[3], int(sys.argv[4])


def happen(what):
    with (folder / "world").open("a") as world:
        world.write(f"{what} {os.getpid()}\n")
    return what


@effect(concurrency=1)
async def work(text: str) -> None:
    happen("begin")
    await asyncio.sleep(0.005)
    while (folder / "hang").exists():
        await asyncio.sleep(0.01)
    happen("end")


async def main():
    model = Rules(lambda _: happen("request"))
    model.per_minute = 3
    runnable, clock = (work, None) if name == "work" else (Agent("agent", model=model), FakeClock())
    async with Runtime(store, [runnable], lease=1, clock=clock) as rt:
        runs = [await rt.start(runnable, "go") for _ in range(count)]
        happen("ready")
        print(*[(await rt.wait(run)).status for run in runs])


asyncio.run(main())
