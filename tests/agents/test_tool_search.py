"""An agent with many tools offers a search, and then the tools that the model has found."""

import pytest

from sennit import Agent, Runtime, effect, step
from sennit.agents import Tool, ToolSet
from sennit.models import ToolCall
from sennit.testing import Script
from tests.kit import answer, run


def tool(name, description):
    async def work() -> str:
        return f"{name} ran"

    work.__doc__ = description
    return step(name=name)(work)


MANY = [
    *(tool(f"report_{number}", f"Get the report of region{number}.") for number in range(40)),
    tool("createInvoice", "Bill a customer."),
    tool("refund", "给客户退款。"),
]
pay = effect(name="pay", approve=True)(lambda: "paid")


class Server(ToolSet):
    name = "server"

    async def tools(self):
        return [Tool(each) for each in MANY]


def search(query):
    return ToolCall.of("search_tools", query=query)


def offered(model):
    return [[spec.name for spec in request.tools] for request in model.requests]


@pytest.mark.parametrize(
    ("query", "name"),
    [("creating invoices", "createInvoice"), ("我要退款", "refund"), ("report_17", "report_17")],
)
async def test_a_search_brings_the_best_match_first(query, name):
    model = Script([search(query), ToolCall(name), "Done."])
    await Agent("a", model=model, tools=MANY)("Go.")
    first, second, third = offered(model)
    assert first == ["search_tools"]
    assert second[:2] == ["search_tools", name]
    assert third == second
    assert model.requests[2].messages[-1].content == f"{name} ran"


async def test_a_search_that_finds_nothing_says_so():
    model = Script([search("weather"), "No."])
    await Agent("a", model=model, tools=MANY)("Go.")
    assert model.requests[1].messages[-1].content.startswith("No tool matches")


@pytest.mark.parametrize("options", [{"tools": MANY[:30]}, {"tools": MANY, "max_tools": None}])
async def test_few_tools_are_all_offered(options):
    model = Script(["Done."])
    await Agent("a", model=model, **options)("Go.")
    assert offered(model) == [[each.name for each in options["tools"]]]


async def test_a_sets_tools_are_held_back_before_the_agents_own():
    model = Script(["Done."])
    await Agent("a", model=model, tools=[Server(), pay])("Go.")
    assert offered(model) == [["pay", "search_tools"]]


async def test_required_and_built_in_tools_need_no_search():
    model = Script([ToolCall("now"), "Done."])
    await Agent("a", model=model, tools=[*MANY, Tool(tool("now", ""), required=True)], plan=True)("Go.")
    assert offered(model)[0] == ["now", "update_plan", "search_tools"]


async def test_a_tool_that_is_called_by_name_runs_and_is_then_offered():
    model = Script([ToolCall("refund"), "Done."])
    await Agent("a", model=model, tools=MANY)("Go.")
    assert model.requests[1].messages[-1].content == "refund ran"
    assert offered(model)[1] == ["search_tools", "refund"]


async def test_the_tools_that_were_used_longest_ago_make_room():
    model = Script([*(search(f"region{number}") for number in range(7)), "Done."])
    await Agent("a", model=model, tools=MANY, max_tools=5)("Go.")
    assert offered(model)[-1] == ["search_tools", *(f"report_{number}" for number in range(2, 7))]


async def test_a_tool_of_the_users_may_have_the_name_of_the_search():
    model = Script(["Done."])
    await Agent("a", model=model, tools=[Server(), tool("search_tools", "Find a hammer.")])("Go.")
    assert offered(model) == [["search_tools", "search_tools_"]]


async def test_a_resume_a_follow_up_and_a_replay_offer_what_was_found(db):
    model = Script([search("invoice pay"), ToolCall("pay"), "Done.", "Yes."])
    agent = Agent("a", model=model, tools=[*MANY, pay])
    waiting = await run(db, agent, "Go.", thread="t")
    await answer(db, agent.replace(max_tools=None), waiting.questions[0], True)
    await run(db, agent, "Paid?", thread="t")
    assert offered(model)[1:] == [["search_tools", "pay", "createInvoice"]] * 3
    async with Runtime(db, [agent]) as rt:
        replay = await rt.replay(waiting.id, offline=True)
        assert (await rt.wait(replay.id)).output == "Done."


async def test_a_run_that_began_with_all_its_tools_keeps_them(db):
    model = Script([ToolCall("pay"), "Done."])
    agent = Agent("a", model=model, tools=[*MANY, pay])
    waiting = await run(db, agent.replace(max_tools=None), "Go.")
    assert (await answer(db, agent, waiting.questions[0], True)).output == "Done."
    assert offered(model)[1] == offered(model)[0]
    async with Runtime(db, [agent]) as rt:
        replay = await rt.replay(waiting.id, offline=True)
        assert (await rt.wait(replay.id)).output == "Done."
