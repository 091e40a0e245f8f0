"""Agents, chats and crews whose conversation a debugger could show wrongly."""

import os

from sennit import LLM, Agent, Chat, Crew, Runtime, Task, effect
from sennit.chat import MaxTurns, Person


def agent(name, **options):
    """Each agent has a model of its own name, so that the provider can tell who asks."""
    return Agent(name, model=LLM(f"openai-chat:{name}", base_url=os.environ["MOCK_URL"]), **options)


@effect
async def refund(order: str) -> str:
    """Refund an order."""
    return f"Refunded {order}."


def count(text: str) -> str:
    return "Seven words."


writer, editor, slow, echo = map(agent, ("writer", "editor", "slow", "echo"))
debate = Chat([writer, editor], until=MaxTurns(2), name="debate")
panel = Chat([debate, agent("judge")], until=MaxTurns(2), name="panel")
desk = Chat([agent("front", tools=[refund]), editor], speaker="handoff", name="desk")
interview = Chat([writer, Person("guest")], until=MaxTurns(2), name="interview")
slow_chat = Chat([slow, editor], until=MaxTurns(2), name="slow_chat")
blog = Crew([Task("Write.", agent=writer), Task("Count.", agent=count, review=agent("critic"))], name="blog")
patchy = Crew(
    [
        Task("Write.", agent=writer, name="draft"),
        Task("Draw.", agent=agent("broken"), on_failure="skip", name="picture"),
        Task("Edit.", agent=editor, context=[], when=lambda outputs: False, name="polish"),
    ],
    name="patchy",
)

app = Runtime("unused.db", [slow, echo, debate, panel, desk, interview, slow_chat, blog, patchy])
