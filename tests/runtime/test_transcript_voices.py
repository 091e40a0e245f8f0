"""A transcript has the tool calls and the answers of whoever spoke to the user, and nobody else's."""

from sennit import Agent, Caller, Chat, Runtime, flow, step
from sennit.models import ToolCall
from sennit.testing import Script

ANN = Caller("ann")


@step
async def lookup(order: str) -> str:
    return "late"


def looks_up(name, answer):
    return Agent(name, model=Script([ToolCall.of("lookup", order="1"), answer]), tools=[lookup])


async def transcript(store, runnable):
    async with Runtime(store, [runnable]) as rt:
        await rt.run(runnable, "Hi", thread="t", caller=ANN)
        return await rt.transcript("t", caller=ANN)


async def test_a_flows_voice_is_in_it_once_and_no_other_agent_is(store):
    notes, clerk = looks_up("notes", "For staff."), looks_up("clerk", "It is late.")

    @flow(voice=clerk)
    async def desk(text: str) -> str:
        await notes(text)
        return await clerk(text)

    said = [(item.role, item.name, item.text) for item in await transcript(store, desk)]
    assert said == [("user", None, "Hi"), ("tool", "clerk", "lookup"), ("assistant", "clerk", "It is late.")]


async def test_a_tool_that_the_model_made_up_is_not_in_it(store):
    model = Script([[ToolCall("wire_money"), ToolCall.of("lookup", order="1")], "It is late."])
    items = await transcript(store, Agent("clerk", model=model, tools=[lookup]))
    assert [item.text for item in items] == ["Hi", "lookup", "It is late."]


async def test_the_members_of_a_handoff_chat_are_in_it(store):
    triage = Agent("triage", model=Script([ToolCall("transfer_to_clerk")]))
    _, *items = await transcript(store, Chat([triage, looks_up("clerk", "It is late.")], speaker="handoff"))
    assert [(item.name, item.text, item.data) for item in items] == [
        ("triage", "transfer_to_clerk", {"ended": True}),
        ("clerk", "lookup", {"ended": True}),
        ("clerk", "It is late.", "It is late."),
    ]
