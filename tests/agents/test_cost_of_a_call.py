"""The work for each model call of a long job does not grow with the history."""

import sys

import pytest

from sennit import Agent, Limits, Runtime, step
from sennit.models import Rules, ToolCall


@step
async def stock(sku: str) -> str:
    """Count the units in the warehouse."""
    return "3 units"


@step
async def price(sku: str) -> int:
    """Look up the price."""
    return 5


async def functions_called_for_each_reply(replies, *, summarise=False, max_tools=None, **run_options):
    """Count the calls of Python functions in agents and models from each reply of a job to the next."""
    counts = [0]

    def reply(messages):
        counts.append(0)
        return "done" if len(counts) > replies else ToolCall.of("stock", sku="A1")

    def count(frame, event, _):
        module = frame.f_globals.get("__name__", "")
        counts[-1] += event == "call" and module.startswith(("sennit.agents", "sennit.models"))

    model = Rules(reply)
    model.context_window = 1_000_000
    options = {"max_turns": replies, "summarise": summarise, "max_tools": max_tools}
    agent = Agent("clerk", model=model, tools=[stock, price], **options)
    async with Runtime(":memory:", [agent]) as rt:
        before = sys.getprofile()
        sys.setprofile(count)
        try:
            run = await rt.run(agent, "Any A1?", **run_options)
        finally:
            sys.setprofile(before)
    assert run.output == "done"
    return counts


@pytest.mark.parametrize(
    "options",
    [{}, {"summarise": True}, {"max_tools": 1}, {"thread": "t", "limits": Limits(tokens=1_000_000)}],
    ids=["plain", "that may summarise", "that searches for tools", "on a thread under a spending limit"],
)
async def test_a_late_call_of_a_job_takes_no_more_work_than_an_early_one(options):
    counts = await functions_called_for_each_reply(60, **options)
    assert counts[58] == counts[30]
