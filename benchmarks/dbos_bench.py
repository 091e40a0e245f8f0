"""DBOS on SQLite. It ships with a rollback journal, so it is given Sennit's faster settings."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import harness as h
import sqlalchemy
from dbos import DBOS


@sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
def use_wal(connection: Any, _: Any) -> None:
    assert connection.execute("PRAGMA journal_mode=WAL").fetchone()[0] == "wal"
    connection.execute("PRAGMA synchronous=FULL")


@contextmanager
def launched() -> Iterator[None]:
    url = f"sqlite:///{h.fresh_dir()}/state.db"
    DBOS(config={"name": "bench", "system_database_url": url, "enable_otlp": False, "log_level": "ERROR"})
    DBOS.launch()
    try:
        yield
    finally:
        DBOS.destroy()


@DBOS.step()
def add_one(count: int) -> int:
    return count + 1


@DBOS.workflow()
def count_to(steps: int) -> int:
    count = 0
    while count < steps:
        count = add_one(count)
    return count


@DBOS.step()
async def add_one_async(count: int) -> int:
    return count + 1


@DBOS.workflow()
async def count_to_async(steps: int) -> int:
    count = 0
    while count < steps:
        count = await add_one_async(count)
    return count


@DBOS.step()
async def call_model(count: int) -> int:
    await asyncio.sleep(h.MODEL_DELAY)
    return count + 1


@DBOS.workflow()
async def five_calls() -> int:
    count = 0
    for _ in range(5):
        count = await call_model(count)
    return count


def loop_durable() -> h.Result:
    with launched(), asyncio.Runner() as runner:
        for steps in (20, h.number("n", 1000)):  # the first pass warms up
            with h.Timer() as timer:
                count = runner.run(count_to_async(steps)) if h.flag("async") else count_to(steps)
            assert count == steps
    return timer.per(steps)


async def concurrent() -> h.Result:
    runs = h.number("n", 1000)
    with launched(), h.Timer() as timer:
        counts = await asyncio.gather(*(five_calls() for _ in range(runs)))
    assert counts == [5] * runs
    return timer.total()


if __name__ == "__main__":
    h.main(loop_durable, concurrent)
