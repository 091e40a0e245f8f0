"""An event loop that starts tasks eagerly still starts those of a run in their turn."""

import asyncio

import pytest

from sennit import Runtime, flow


def start_at_once(loop, coroutine, **options):
    """Stand in for `asyncio.eager_task_factory` on Python 3.11, for coroutines that never wait."""
    if coroutine.__name__ not in ("nothing", "note"):
        return asyncio.Task(coroutine, loop=loop, **options)
    with pytest.raises(StopIteration):
        coroutine.send(None)
    (done := loop.create_future()).set_result(None)
    return done


EAGER = getattr(asyncio, "eager_task_factory", start_at_once)


async def order_of_a_new_task():
    order = []

    async def note():
        order.append("task")

    task = asyncio.get_running_loop().create_task(note())
    order.append("caller")
    await task
    return order


@flow
async def job(_: None) -> list[str]:
    return await order_of_a_new_task()


@pytest.fixture
async def loop():
    yield (running := asyncio.get_running_loop())
    running.set_task_factory(None)


@pytest.mark.parametrize("is_set_first", [True, False])
async def test_a_task_in_a_run_waits_for_its_turn(loop, is_set_first):
    loop.set_task_factory(EAGER if is_set_first else None)
    async with Runtime(":memory:", [job]) as rt:
        if not is_set_first:
            loop.set_task_factory(EAGER)
        assert (await rt.run(job, None)).output == ["caller", "task"]


async def test_the_hosts_own_tasks_stay_eager(loop):
    loop.set_task_factory(EAGER)
    async with Runtime(":memory:"):
        assert await order_of_a_new_task() == ["task", "caller"]


async def test_any_other_task_factory_is_left_alone(loop):
    def factory(loop, coroutine, **options):
        return asyncio.Task(coroutine, loop=loop, **options)

    loop.set_task_factory(factory)
    async with Runtime(":memory:", [job]) as rt:
        await rt.run(job, None)
    assert loop.get_task_factory() is factory
