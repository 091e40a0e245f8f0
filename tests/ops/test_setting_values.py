"""A setting gives the value that it was set to."""

from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

import pytest
from pydantic import AfterValidator, BaseModel

from sennit import Runtime, Setting, ask, flow, ops
from sennit.errors import InvalidValue


class Policy(BaseModel):
    most: int = 100
    days: int = 30


policy = Setting("refund policy", Policy())


@flow
async def read_policy() -> Policy:
    return await policy()


async def test_a_setting_takes_a_model_with_unset_fields(store):
    async with Runtime(store, [read_policy]) as rt:
        await ops.set_setting(rt, policy, Policy(most=5))
        assert (await rt.run(read_policy)).output == Policy(most=5)
        assert (await ops.settings(rt))[policy.name][0].value == {"most": 5, "days": 30}


async def test_a_setting_is_checked_by_its_own_validator_and_by_no_other():
    def even(number):
        assert number % 2 == 0, "must be even"
        return number

    pairs = Setting("pairs", 2, type=Annotated[int, AfterValidator(even)])
    singles = Setting("singles", 2)

    @flow
    async def job() -> int:
        return await ask("How many?", Annotated[int, AfterValidator(even)])

    async with Runtime(":memory:", [job]) as rt:
        await rt.run(job)
        await ops.set_setting(rt, singles, 3)
        with pytest.raises(InvalidValue, match="must be even"):
            await ops.set_setting(rt, pairs, 3)
        now = await ops.settings(rt)
    assert (now["singles"][0].value, now["pairs"][0].value) == (3, 2)


async def test_a_setting_keeps_its_unset_fields_and_time_zone_live_resumed_and_replayed(store):
    zone = ZoneInfo("Europe/Berlin")
    cutoff = Setting("cutoff", datetime(2025, 1, 1, tzinfo=zone))

    async def read() -> list[str]:
        return [str((await cutoff()).tzinfo), *(await policy()).model_fields_set]

    @flow
    async def twice() -> list[str]:
        before = await read()
        await ask("Go on?")
        return before + await read()

    async with Runtime(store, [twice]) as rt:
        await ops.set_setting(rt, policy, Policy(most=5))
        run = await rt.run(twice)
        await rt.answer(run.questions[0].id, "yes")
        assert (await rt.wait(run.id)).output == ["Europe/Berlin", "most"] * 2
        assert (await rt.replay(run.id)).output == ["Europe/Berlin", "most"] * 2
