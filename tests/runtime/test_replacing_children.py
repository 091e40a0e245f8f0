"""What the children of a run that is left behind have done counts as that run's own."""

import pytest

from sennit import Happened, Runtime, flow, spawn
from sennit.agents import Agent
from sennit.models import ToolCall
from sennit.testing import Script, crash_matrix
from tests.kit import until
from tests.runtime.test_replacing import World, clerk


@flow
async def boss(jobs: str) -> list[str]:
    """Have a child do each job, and collect the results. A job that starts with "!" is detached."""
    listed = jobs.split(",")
    children = [await spawn(clerk, job.lstrip("!"), detached=job[0] == "!") for job in listed]
    awaited = [child for child, job in zip(children, listed, strict=True) if job[0] != "!"]
    return sorted([result for child in awaited for result in await child.result()])


@pytest.fixture
def world():
    return World()


@pytest.fixture
async def rt(store, world):
    async with Runtime(store, [boss, clerk], world) as rt:
        yield rt


async def test_each_effect_of_the_old_children_goes_to_one_of_the_new(rt, world):
    run = await rt.run(boss, "pay:1,pay:1", "t")
    for _ in range(2):
        run = await rt.run(boss, "pay:1,pay:1,pay:1", "t", replacing=run.id)
        assert run.output == ["pay 1 #1", "pay 1 #2", "pay 1 #3"]


async def test_the_replacing_run_itself_gets_the_result_of_a_child(rt):
    first = await rt.run(boss, "pay:1", "t")
    assert (await rt.run(clerk, "pay:1", "t", replacing=first.id)).output == ["pay 1 #1"]


async def test_detached_children_are_cancelled_whether_they_wait_or_run(rt, world):
    first = await rt.run(boss, "!ask pay:1,!hold pay:2", "t")
    await until(lambda: "hold" in world.made)
    await rt.run(boss, "a", "t", replacing=first.id)
    assert [child.status for child in await rt.runs(parent=first.id)] == ["cancelled"] * 2
    assert world.made == ["hold"]


async def test_the_doubt_of_an_old_child_is_put_to_a_person_by_the_new_one(rt, world):
    again = await rt.run(boss, "ship:1", "t", replacing=(await rt.run(boss, "ship:1", "t")).id)
    [question] = await rt.questions()
    await rt.answer(question.id, Happened("sent"))
    assert (question.kind, (await rt.wait(again.id)).output) == ("in_doubt", ["sent"])
    assert ((await rt.run(boss, "ship:1", "t", replacing=again.id)).output, world.made) == (
        ["sent"],
        ["ship 1"],
    )


async def test_a_model_is_told_of_the_effects_of_a_child(store, world):
    model = Script([ToolCall.of("boss", jobs="pay:1"), "Paid.", "Fine."])
    async with Runtime(store, [agent := Agent("helper", model=model, tools=[boss]), clerk], world) as rt:
        await rt.run(agent, "new words", "t", replacing=(await rt.run(agent, "old words", "t")).id)
    assert "pay was carried out" in model.requests[-1].messages[-2].content


async def test_an_edit_of_a_run_with_children_survives_any_crash():
    await crash_matrix(
        boss,
        "pay:1 ask",
        thread="t",
        runnables=[clerk],
        deps=World,
        answer=lambda question: False if question.kind == "in_doubt" else None,
        then=[lambda rt, run: rt.start(boss, "pay:1 pay:2", "t", "edit", replacing=run.id)],
    )
