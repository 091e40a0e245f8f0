"""Under Temporal too, one tenant's backlog does not hold up another tenant's run."""

import pytest

from sennit import Caller, Runtime, step
from tests.live.cluster.fleet import eventually

BACKLOG = 60


@pytest.mark.parametrize(("max_running", "late_after"), [(None, 3600.0), (None, 0.0), (1, 3600.0)])
async def test_a_late_tenant_overtakes_a_backlog_of_higher_priority(
    url, temporal, monkeypatch, max_running, late_after
):
    monkeypatch.setattr("sennit.runtime.temporal.scheduler.LATE_AFTER", late_after)
    begun = []

    @step
    async def job(tenant: str) -> None:
        begun.append(tenant)

    async def is_told():
        return not await rt.store.database.select("SELECT 1 FROM runs WHERE tell_at < moment() + 10")

    async with Runtime(url, [job], worker=False, temporal=temporal) as rt:
        for _ in range(BACKLOG):
            await rt.start(job, "busy", caller=Caller("ann", "busy"), priority=1)
        await eventually(is_told)
        await rt.start(job, "quiet", caller=Caller("bob", "quiet"))
        await eventually(is_told)
    async with Runtime(url, [job], temporal=temporal, max_running=max_running):
        await eventually(lambda: len(begun) > BACKLOG)
    assert begun.index("quiet") < BACKLOG / 2
