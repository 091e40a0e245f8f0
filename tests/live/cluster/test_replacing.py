"""An edit wakes, under Temporal, the runs whose cancel needs their code."""

from sennit import Runtime
from tests.runtime.test_replacing import World, clerk, say


async def test_a_saga_that_is_left_behind_is_undone_before_the_replacing_run_begins(url, temporal):
    async with Runtime(url, [clerk], world := World(), temporal=temporal) as rt:
        first = await say(rt, "pay:1 saga:2")
        await say(rt, "pay:1 pay:2", first)
        assert (await rt.get(first.id)).status == "cancelled"
    assert world.made == ["pay 1", "pay 2", "unpay 2", "pay 2"]
