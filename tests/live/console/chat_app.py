"""What the tests of conversations talk to. The model is the mock provider."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

import sennit
from sennit import END, LLM, START, Agent, Graph, Private, Runtime, effect, flow
from sennit.models import File, Message

model = LLM("openai-chat:mock", base_url=os.environ["MOCK_URL"])


async def look_up(order: str) -> str:
    """Find an order. It takes until the test has made a file with its name."""
    while not Path(order).exists():
        await asyncio.sleep(0.02)
    return "SECRET shipped"


@effect
async def refund(order: str) -> str:
    """Refund an order."""
    with Path(f"refunds-{order}").open("a") as ledger:
        ledger.write("paid\n")
    return "refunded"


helper = Agent("helper", model=model, tools=[look_up, refund])
reviewer = Agent("reviewer", model=model)


@flow(voice=["helper"])
async def reviewed(message: str) -> str:
    await reviewer("backstage")
    return await helper(message)


@flow
async def echo(message: str) -> str:
    if message == "fail":
        raise ValueError("SECRET reason")
    return f"echo: {message}"


class Case(BaseModel):
    order: str
    note: Annotated[str, Private("staff")]


@flow
async def confirming(message: str) -> str:
    if message != "refund":
        return f"echo: {message}"
    case = Case(order="5521", note="SECRET note")
    if not await sennit.ask("Refund order 5521?", bool, about=case):
        return "Kept."
    return await sennit.ask("SECRET question for staff", str, about=case, to="staff")


@flow
async def asking_child(message: str) -> str:
    return await (await sennit.spawn(confirming, "refund")).result()


class Upload(BaseModel):
    message: str
    files: list[File] = []


class Report(BaseModel):
    reply: str
    files: list[File]


@flow
async def shout(upload: Upload) -> Report:
    made = [
        File(
            f.media_type, f.data.upper() if f.name.endswith("txt") else f.data + b"\0", name=f"loud-{f.name}"
        )
        for f in upload.files
    ]
    return Report(reply=f"{len(made)} made", files=made)


class Talk(BaseModel):
    messages: list[Message]


turns = Graph(Talk, "turns").add_node(
    "answer", lambda talk: {"messages": [Message("assistant", f"heard {talk.messages[-1].content}")]}
)
turns.add_edge(START, "answer").add_edge("answer", END)

app = Runtime("unused.db", [helper, reviewed, echo, confirming, asking_child, shout, turns])
