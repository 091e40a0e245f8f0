"""After an edit, a model no longer sees what was said, but is told of the effects that were made."""

import pytest

import sennit
from sennit import Runtime, flow
from sennit.agents import Agent
from sennit.chat import Chat, MaxTurns
from sennit.models import ToolCall
from sennit.testing import Script
from tests.runtime.test_replacing import World, pay


@pytest.fixture
def world():
    return World()


def said(request):
    return [message.content for message in request.messages if message.role != "system"]


PAYS = [ToolCall("pay", '{"order":"7"}'), "Paid."]
TOLD = 'pay was carried out. {"arguments":{"order":"7"},"result":"pay 7 #1"}'


def agent_of(model):
    return Agent("helper", model=model, tools=[pay])


def chat_of(model):
    return Chat([agent_of(model)], until=MaxTurns(1))


def with_history(inner):
    def build(model):
        runnable = inner(model)

        @flow
        async def front(text: str):
            return await runnable(text, history=await sennit.history())

        return front

    return build


STYLES = {"agent": agent_of, "chat": chat_of, "flow": with_history(agent_of), "nested": with_history(chat_of)}


@pytest.mark.parametrize("style", STYLES)
async def test_a_model_forgets_the_words_and_is_told_each_effect_once(store, world, style):
    runnable = STYLES[style](model := Script([*PAYS, *PAYS, "Fine.", "Bye."]))
    async with Runtime(store, [runnable], world) as rt:
        run = await rt.run(runnable, "old words", "t")
        run = await rt.run(runnable, "older words", "t", replacing=run.id)
        await rt.run(runnable, "new words", "t", replacing=run.id)
        await rt.run(runnable, "thanks", "t")
    assert world.made == ["pay 7"]
    for request in (model.requests[2], *model.requests[4:]):
        prompt = "\n".join(said(request))
        assert (prompt.count("pay was carried out"), prompt.count("pay 7 #1")) == (1, 1)
        assert "old words" not in prompt and "Paid." not in prompt


async def test_an_agent_is_told_even_if_the_replacing_run_never_ran(store, world):
    agent = agent_of(model := Script([*PAYS, "Fine."]))
    async with Runtime(store, [agent], world) as rt:
        first = await rt.run(agent, "old words", "t")
    async with Runtime(store, [agent], worker=False) as rt:
        await rt.cancel((await rt.start(agent, "new words", "t", replacing=first.id)).id)
    async with Runtime(store, [agent], world) as rt:
        await rt.run(agent, "hello", "t")
    told, hello = said(model.requests[-1])
    assert (TOLD in told, hello) == (True, "hello")


async def test_an_agent_gets_no_note_if_no_effect_was_made(store):
    agent = agent_of(model := Script(["one", "two", "three"]))
    async with Runtime(store, [agent]) as rt:
        await rt.run(agent, "a", "t")
        await rt.run(agent, "c", "t", replacing=(await rt.run(agent, "b", "t")).id)
    assert said(model.requests[-1]) == ["a", "one", "c"]


async def test_an_agent_that_is_no_part_of_the_conversation_is_not_told(store, world):
    sorter = Agent("sorter", model=(model := Script(["billing"] * 2)))

    @flow
    async def front(text: str) -> str:
        return await sorter(text) + await pay("7")

    async with Runtime(store, [front], world) as rt:
        await rt.run(front, "b", "t", replacing=(await rt.run(front, "a", "t")).id)
    assert said(model.requests[-1]) == ["b"]
