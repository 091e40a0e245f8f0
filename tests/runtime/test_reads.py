"""Starting a run and waiting for it reads the store no more than it must."""

import asyncio

from sennit import Runtime, flow, step
from sennit.stores import SqliteStore


class CountingStore(SqliteStore):
    rows_read = polls = 0

    async def run(self, run_id):
        self.rows_read += 1
        return await super().run(run_id)

    async def heads(self, run_ids):
        self.polls += 1
        return await super().heads(run_ids)


async def test_a_run_that_is_awaited_from_its_start_is_read_once(db):
    @flow
    async def echo(text: str) -> str:
        return text

    async with Runtime(store := CountingStore(db), [echo]) as rt:
        assert (await rt.run(echo, "a")).output == "a"
    assert store.rows_read == 1


async def test_the_steps_of_another_worker_do_not_wake_a_wait(db):
    store = CountingStore(db)

    @step
    async def outlast_a_poll() -> None:
        before = store.polls
        while store.polls == before:
            await asyncio.sleep(0.01)

    @flow
    async def job() -> str:
        for _ in range(3):
            await outlast_a_poll()
        return "done"

    async with Runtime(db, [job]), Runtime(store, [job], worker=False) as rt:
        assert (await rt.run(job)).output == "done"
    assert store.rows_read == 1
