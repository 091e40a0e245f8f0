"""Sub-agents work at the same time, each task in a context of its own, under the run's one budget."""

import asyncio

import pytest

from sennit import Agent, Limits, effect
from sennit.errors import UsageError
from sennit.models import Rules, ToolCall
from sennit.testing import Script
from tests.kit import answer, run


def tasks(*texts):
    return [ToolCall.of("tester", input=text) for text in texts]


def results(model):
    return [message.content for message in model.requests[-1].messages if message.role == "tool"]


async def test_one_subagent_works_on_several_tasks_at_once_and_sees_only_each():
    together = asyncio.Barrier(3)

    async def rules(messages):
        await asyncio.wait_for(together.wait(), 20)
        return "|".join(message.content for message in messages)

    model = Script([tasks("a", "b", "a"), "Done."])
    await Agent("lead", model=model, subagents=[Agent("tester", model=Rules(rules))])("The whole story.")
    assert results(model) == ["a", "b", "a"]


async def test_subagents_spend_the_runs_budget(store):
    tester = Agent("tester", model=Rules(lambda _: "Fine."))
    lead = Agent("lead", model=Script([tasks("a", "b", "c"), "Done."]), subagents=[tester])
    failed = await run(store, lead, "Go.", limits=Limits(model_calls=3))
    assert (failed.error.type, failed.usage.model_calls) == ("LimitReached", 3)


async def test_a_task_that_has_ended_is_not_done_again_when_another_wakes(db):
    asked = []

    def rules(messages):
        asked.append(messages[-1].content)
        return ToolCall("pay") if messages[-1].content == "Pay." else "Fine."

    tester = Agent("tester", model=Rules(rules), tools=[effect(name="pay", approve=True)(lambda: "paid")])
    lead = Agent("lead", model=Script([tasks("Look.", "Pay."), "Done."]), subagents=[tester])
    waiting = await run(db, lead, "Go.")
    assert (await answer(db, lead, waiting.questions[0], True)).output == "Done."
    assert sorted(asked) == ["Look.", "Pay.", "paid"]


async def test_a_cleared_subagents_answer_is_hidden_from_a_lead_without_clearance():
    tester = Agent("tester", model=Rules(lambda _: "It is fraud."), clearance=["staff"])
    model = Script([tasks("Check."), "Done."])
    await Agent("lead", model=model, subagents=[tester])("Go.")
    assert results(model) == ["[private]"]


def test_a_subagent_needs_the_clearance_of_its_lead():
    tester = Agent("tester", model=Script([]))
    with pytest.raises(UsageError, match=r"'tester' lacks the clearance \['staff'\]"):
        Agent("lead", model=Script([]), subagents=[tester], clearance=["staff"])


def test_a_subagent_is_an_agent():
    with pytest.raises(UsageError, match="`subagents` of 'lead' holds 'tester'"):
        Agent("lead", model=Script([]), subagents=["tester"])
