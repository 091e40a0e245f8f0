"""`plan=True` gives an agent a to-do list that outlasts summaries, trimming, a restart and a fork."""

from itertools import pairwise
from typing import Annotated

import pytest
from pydantic import BaseModel

from sennit import Agent, Caller, Private, Runtime, effect, step
from sennit.errors import UsageError
from sennit.models import Rules, ToolCall, estimate_tokens
from sennit.testing import Script
from tests.kit import answer, events, run


def steps(*texts):
    return [{"text": text, "status": "pending"} for text in texts]


def plan(*texts):
    return ToolCall.of("update_plan", steps=steps(*texts))


def text_of(request):
    return "\n".join(message.content for message in request.messages)


def small(replies):
    model = Script(replies)
    model.context_window = 4000
    return model


@step
async def look() -> str:
    return "word " * 100


LOOKS = [ToolCall("look")] * 40


async def test_each_version_of_the_plan_is_a_record(store):
    agent = Agent("a", model=Script([plan("Read"), plan("Read", "Mend"), "Done."]), plan=True)
    done = await run(store, agent, "Go.")
    assert [event.value for event in await events(store, done, "plan")] == [
        steps("Read"),
        steps("Read", "Mend"),
    ]


@pytest.mark.parametrize("summarise", [False, Rules(lambda _: "Things were looked at.")])
async def test_the_latest_plan_is_in_every_prompt_after_its_call_is_left_out(summarise):
    model = small([plan("Old idea"), plan("Mend the roof"), plan(""), *LOOKS, "Done."])
    await Agent("a", model=model, tools=[look], plan=True, summarise=summarise, max_turns=50)("Go.")
    assert all(text_of(request).count("Mend the roof") == 1 for request in model.requests[2:])
    last = model.requests[-1]
    assert not any(call.name == "update_plan" for message in last.messages for call in message.calls)
    assert "Old idea" not in text_of(last)
    assert estimate_tokens(last) <= 3000


@pytest.mark.parametrize("summarise", [False, Rules(lambda _: "Things were looked at.")])
async def test_a_new_plan_only_adds_to_the_prompt(summarise):
    model = small([plan("First"), *LOOKS[:20], plan("Second"), "Done."])
    await Agent("a", model=model, tools=[look], plan=True, summarise=summarise, max_turns=50)("Go.")
    before, after = list(pairwise(model.requests))[-1]
    assert "[The last result of update_plan" in text_of(before)
    assert after.messages[: len(before.messages)] == before.messages


async def test_the_plan_outlasts_a_restart_a_follow_up_and_a_fork(db):
    pay = effect(name="pay", approve=True)(lambda: "paid")
    model = small([plan("Mend the roof"), *LOOKS, ToolCall("pay"), "Done.", "Yes.", "Forked."])
    agent = Agent("a", model=model, tools=[look, pay], plan=True, max_turns=50)
    waiting = await run(db, agent, "Go.", thread="t")
    await answer(db, agent, waiting.questions[0], True)
    await run(db, agent, "Is all done?", thread="t")
    async with Runtime(db, [agent]) as rt:
        fork = await rt.fork(waiting.id, at=(await events(db, waiting, "step"))[-1].seq)
        assert (await rt.wait(fork.id)).output == "Forked."
    assert all("Mend the roof" in text_of(request) for request in model.requests[-3:])


async def test_a_cleared_agents_plan_is_private(store):
    class Case(BaseModel):
        flag: Annotated[str, Private("staff")]

    agent = Agent("a", model=Script([plan("Check the fraud"), "Done."]), plan=True, clearance=["staff"])
    ann = Caller("ann")
    done = await run(store, agent, Case(flag="fraud"), caller=ann)
    assert "fraud" not in repr([event.value for event in await events(store, done, caller=ann)])


def test_a_plan_is_not_given_as_steps():
    with pytest.raises(UsageError, match="Give True"):
        Agent("a", model=Script([]), plan=["Read"])
