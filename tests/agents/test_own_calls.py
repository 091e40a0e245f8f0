"""A nested agent remembers its own tool calls from the earlier turns that it is shown."""

import json
import operator
from dataclasses import dataclass, field
from typing import Annotated

import pytest

import sennit
from sennit import END, START, Agent, Chat, Graph, Keep, Runtime, audit, effect, flow, step
from sennit.models import Message, Model, Reply, Rules, ToolCall
from sennit.testing import crash_matrix, replay_file


@step
async def lookup(order: str) -> str:
    return f"parcel of {order}"


@step
async def account(order: str) -> str:
    return f"account of {order}"


@effect(approve=True)
async def refund(order: str) -> str:
    return f"refund of {order}"


class Clerk(Model):
    """Makes the calls that `plan` gives for the question, then says "Done.", and checks each prompt."""

    name = "clerk"

    def __init__(self, plan=None):
        self.plan = plan or (lambda asked: [ToolCall.of("lookup", order=asked[-1])] * asked[-1].isdigit())
        self.prompts = []

    async def complete(self, request, emit):
        self.prompts.append(messages := [m for m in request.messages if m.role != "system"])
        awaited = []
        for message in messages:
            assert message.call_id == (awaited.pop(0) if awaited else "")
            awaited += [call.id for call in message.calls]
        assert not awaited
        calls = () if messages[-1].role == "tool" else tuple(self.plan(messages[-1].content))
        return Reply(Message("assistant", "" if calls else "Done.", calls=calls), self.name)

    @property
    def seen(self):
        return [m.calls[0].name if m.calls else m.content for m in self.prompts[-1]]


async def as_messages(last=None):
    pairs = [(Message("user", t.input), Message("assistant", t.output)) for t in await sennit.history(last)]
    return [message for pair in pairs for message in pair]


def with_turns(agent):
    @flow
    async def desk(text: str) -> str:
        return await agent(text, history=await sennit.history())

    return desk


def with_messages(agent):
    @flow
    async def desk(text: str) -> str:
        return await agent(text, history=await as_messages())

    return desk


def with_one_list(agent):
    @flow
    async def desk(text: str) -> str:
        return await agent([*await as_messages(), Message("user", text)])

    return desk


@dataclass
class State:
    messages: Annotated[list[Message], operator.add, Keep] = field(default_factory=list)


def as_node(agent):
    graph = Graph(State).add_node(
        agent, input=lambda s: s.messages, output=lambda said: {"messages": [Message("assistant", said)]}
    )
    return graph.add_edge(START, agent.name).add_edge(agent.name, END)


def in_node(agent):
    async def reply(state):
        *earlier, last = state.messages
        return {"messages": [Message("assistant", await agent(last.content, history=earlier))]}

    return Graph(State).add_node(reply).add_edge(START, "reply").add_edge("reply", END)


def in_chat(agent):
    return Chat([agent], speaker="handoff")


def in_nested_chat(agent):
    @flow
    async def desk(text: str) -> str:
        return (await in_chat(agent)(text, history=await sennit.history())).output

    return desk


async def talk(rt, runnable, *texts, thread="t"):
    for text in texts:
        input = {"messages": [Message("user", text)]} if isinstance(runnable, Graph) else text
        run = await rt.run(runnable, input, thread=thread)
        assert run.error is None
    return run


WAYS = [lambda agent: agent, with_turns, with_messages, with_one_list, as_node, in_node, in_chat]


@pytest.mark.parametrize("way", WAYS)
async def test_each_call_comes_back_before_the_answer_that_it_led_to(store, way):
    runnable = way(Agent("clerk", model=(model := Clerk()), tools=[lookup]))
    async with Runtime(store, [runnable]) as rt:
        await talk(rt, runnable, "order 9", thread="another")
        await talk(rt, runnable, "order 1", "thanks", "order 2", "and?")
    first, second = (["lookup", f"parcel of {order}", "Done."] for order in "12")
    assert model.seen == ["order 1", *first, "thanks", "Done.", "order 2", *second, "and?"]


async def test_a_chat_inside_a_flow_remembers_too(store):
    desk = in_nested_chat(Agent("c", model=(model := Clerk()), tools=[lookup]))
    async with Runtime(store, [desk]) as rt:
        await talk(rt, desk, "order 1", "and?")
    assert model.seen[:3] == ["order 1", "lookup", "parcel of 1"]


async def test_equal_turns_are_told_apart(store):
    plans = iter([[ToolCall.of("lookup", order="1")], [], []])
    agent = Agent("clerk", model=(model := Clerk(lambda _: next(plans))), tools=[lookup])
    async with Runtime(store, [desk := with_messages(agent)]) as rt:
        await talk(rt, desk, "yes", "yes", "yes")
    assert model.seen == ["yes", "lookup", "parcel of 1", "Done.", "yes", "Done.", "yes"]


async def test_a_turn_that_is_not_passed_brings_no_calls(store):
    agent = Agent("clerk", model=(model := Clerk()), tools=[lookup])

    @flow
    async def desk(text: str) -> str:
        return await agent(text, history=await as_messages(last=1))

    async with Runtime(store, [desk]) as rt:
        await talk(rt, desk, "order 1", "order 2", "and?")
    assert model.seen == ["order 2", "lookup", "parcel of 2", "Done.", "and?"]


async def test_the_code_may_add_to_the_question_and_to_the_answer(store):
    agent = Agent("clerk", model=(model := Clerk()), tools=[lookup])

    @flow
    async def desk(text: str) -> str:
        return await agent(f"Ann: {text}", history=await as_messages()) + " Bye!"

    async with Runtime(store, [desk]) as rt:
        await talk(rt, desk, "order 1", "and?")
    assert model.seen == ["order 1", "lookup", "parcel of 1", "Done. Bye!", "Ann: and?"]


@pytest.mark.parametrize("changes", [{"name": "other"}, {"clearance": ()}])
@pytest.mark.parametrize("way", [with_turns, with_messages])
async def test_neither_another_agent_nor_an_uncleared_copy_gets_them(store, way, changes):
    cleared = Agent("clerk", model=(model := Clerk()), tools=[lookup], clearance=["finance"])
    first, later = way(cleared), flow(name="later")(way(cleared.replace(**changes)).function)
    async with Runtime(store, [first, later]) as rt:
        await talk(rt, first, "order 1", "and?")
        assert "parcel of 1" in model.seen
        await talk(rt, later, "so?")
    assert "parcel of 1" not in model.seen
    assert "lookup" not in model.seen


async def test_a_call_that_waited_for_approval_is_remembered_once(store):
    model = Clerk(lambda asked: [ToolCall.of("refund", order="1")] * (asked == "refund"))
    desk = with_turns(Agent("clerk", model=model, tools=[refund]))
    async with Runtime(store, [desk]) as rt:
        await talk(rt, desk, "hello")
        waiting = await talk(rt, desk, "refund")
        await talk(rt, desk, "well?")
        await rt.answer(waiting.questions[0].id, True)
        await rt.wait(waiting.id)
        await talk(rt, desk, "and?")
    assert model.seen[2:] == ["refund", "refund", "refund of 1", "Done.", "well?", "Done.", "and?"]


def support(triage_plan, billing_plan):
    triage, billing = Clerk(triage_plan), Clerk(billing_plan)
    members = [
        Agent("triage", model=triage, tools=[account]),
        Agent("billing", model=billing, tools=[lookup]),
    ]
    return Chat(members, speaker="handoff"), triage, billing


async def test_a_specialist_is_asked_the_customers_words_and_remembers_only_its_own_calls(store):
    chat, _, billing = support(lambda _: [ToolCall("transfer_to_billing")], None)
    async with Runtime(store, [chat]) as rt:
        await talk(rt, chat, "order 1", "and?")
    assert [m.content for m in billing.prompts[0]] == ["order 1"]
    assert billing.seen == ["order 1", "lookup", "parcel of 1", "Done.", "and?"]


async def test_an_agent_that_is_handed_the_conversation_back_has_its_calls_and_the_question(store):
    plans = iter([[ToolCall.of("account", order="1"), ToolCall("transfer_to_billing")], []])
    chat, triage, billing = support(lambda _: next(plans), lambda _: [ToolCall("transfer_to_triage")])
    async with Runtime(store, [chat]) as rt:
        await talk(rt, chat, "order 1")
    assert triage.seen[:4] == ["order 1", "account", "account of 1", "You handed over to billing."]
    assert triage.seen[-2:] == ["[billing has handed the conversation back to you.]", "order 1"]
    assert billing.seen[-1] == "order 1"
    assert not any(m.calls for m in billing.prompts[-1])


@pytest.mark.parametrize("way", [with_turns, as_node, in_node, in_chat])
@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_call_with_no_result_is_shown_with_what_became_of_it(store, way, is_cancelled):
    calls = [ToolCall.of("lookup", order="1"), ToolCall.of("refund", order="1")]
    model = Clerk(lambda asked: calls * (asked == "pay me"))
    async with Runtime(store, [desk := way(Agent("clerk", model=model, tools=[lookup, refund]))]) as rt:
        waiting = await talk(rt, desk, "pay me")
        if is_cancelled:
            await rt.cancel(waiting.id)
            await rt.wait(waiting.id)
        await talk(rt, desk, "well?")
    assert model.seen[:3] == ["pay me", "lookup", "lookup gave: parcel of 1"]
    assert ("cancelled" if is_cancelled else "waiting for approval") in model.seen[3]


@pytest.mark.parametrize("way", [with_turns, as_node])
async def test_a_replay_of_an_export_sends_the_same_prompts(store, way, tmp_path):
    async with Runtime(store, [desk := way(Agent("clerk", model=Clerk(), tools=[lookup]))]) as rt:
        run = await talk(rt, desk, "order 1", "order 2")
        (file := tmp_path / "run.json").write_text(json.dumps(await audit.export(rt, run.id)))
    await replay_file(file, desk)


async def test_an_edit_takes_the_calls_of_its_turn_away(store):
    async with Runtime(store, [desk := in_chat(Agent("c", model=(model := Clerk()), tools=[lookup]))]) as rt:
        run = await talk(rt, desk, "order 1", "order 2")
        await rt.run(desk, "order 3", thread="t", replacing=run.id)
        await talk(rt, desk, "and?")
    assert [text for text in model.seen if "parcel" in text] == ["parcel of 1", "parcel of 3"]


@pytest.mark.parametrize("way", [with_turns, in_chat])
async def test_a_crash_at_any_write_changes_nothing_that_is_remembered(way):
    def reply(messages):
        results = [m.content for m in messages if m.role == "tool"]
        is_answered = messages[-1].role == "tool"
        return ", ".join(results) if is_answered else ToolCall.of("lookup", order=messages[-1].content)

    desk = way(Agent("clerk", model=Rules(reply), tools=[lookup]))
    result = await crash_matrix(desk, "2", thread="t", setup=lambda rt: rt.run(desk, "1", thread="t"))
    assert getattr(result.run.output, "output", result.run.output) == "parcel of 1, parcel of 2"
