"""Statistics, evaluations, diffs and exports of runs that work together."""

import json
from datetime import timedelta

import pytest

import sennit
from sennit import Caller, Limits, Runtime, audit, flow, ops, spawn
from sennit.testing import FakeClock
from tests.families.jobs import JOBS, checkout, grow, parent, writer


@flow
async def broken() -> None:
    raise KeyError("lost")


@flow
async def forgiving() -> str:
    waiting = await spawn(checkout, "1")
    await waiting.cancel()
    try:
        await (await spawn(broken)).result()
    except KeyError:
        return "Forgiven."
    return "Nothing failed."


@flow
async def drafts(count: int) -> str:
    draft = await writer("Write.")
    if count > 1:
        await sennit.continue_as_new(count - 1)
    return draft


@flow
async def remembering(text: str) -> list[str]:
    return [turn.input for turn in await sennit.history()]


ALL = [*JOBS.values(), broken, forgiving, drafts, remembering]


async def test_statistics_count_a_childs_tokens_once(store):
    async with Runtime(store, ALL) as rt:
        run = await rt.run(parent, "writer")
        assert {row.name: row.tokens for row in await ops.stats(rt)} == {
            "parent": 0,
            "writer": run.usage.tokens,
        }


async def test_an_evaluation_scores_the_last_of_a_series_and_counts_them_all():
    [scored] = (await ops.evaluate(drafts, [ops.Case(3, "Written.")])).cases
    assert (scored.score, scored.usage.model_calls) == (1, 3)


async def test_an_evaluation_waits_for_children_and_says_what_they_wait_for():
    cases = [ops.Case(job, "The child said: Written.") for job in ("writer", "naming", "checkout")]
    done, asking, listening = (await ops.evaluate(parent, cases)).cases
    assert (done.score, done.usage.model_calls) == (1, 1)
    assert (asking.status, asking.reason) == ("waiting", "Your name?")
    assert listening.status == "waiting" and "event" in listening.reason


async def test_a_diff_has_the_cost_of_children_that_a_replay_has_reused(store):
    async with Runtime(store, ALL) as rt:
        run = await rt.run(parent, "writer")
        found = await audit.diff(rt, run.id, (await rt.replay(run.id)).id)
    assert found.is_same and found.a.cost.tokens == found.b.cost.tokens == run.usage.tokens
    assert found.b.spent.tokens == 0


async def replayed_from_its_export(rt, run, caller=None):
    exported = json.loads(json.dumps(await audit.export(rt, run.id, caller)))
    async with Runtime(await audit.load(exported), ALL) as elsewhere:
        return await elsewhere.replay(run.id, offline=True)


@pytest.mark.parametrize("caller", [None, Caller("op", roles=["operator"])])
@pytest.mark.parametrize("job, input", [(parent, "writer"), (forgiving, None), (drafts, 2), (checkout, "7")])
async def test_each_run_replays_from_its_export_alone(job, input, caller):
    async with Runtime(":memory:", ALL, clock=(clock := FakeClock())) as rt:
        first = await rt.run(job, input, limits=Limits(cost=1), at=timedelta(hours=1))
        for value in ("misfit", {"cents": 5}):
            await rt.publish("paid:7", value)
        clock.advance(3601)
        await rt.wait((await rt.wait(first.id)).successor or first.id)
        for run in await rt.runs("done"):
            copy = await replayed_from_its_export(rt, run, caller)
            assert (copy.error, copy.output) == (None, run.output)


async def test_an_export_has_the_history_that_its_run_saw():
    async with Runtime(":memory:", ALL) as rt:
        await rt.wait((await rt.run(grow, "aa", thread="t")).successor)
        run = await rt.run(remembering, "now", thread="t")
        assert (await replayed_from_its_export(rt, run)).output == run.output == ["aa!"]
