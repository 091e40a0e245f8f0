"""What the tests of conversations talk to. The model is the mock provider."""

import asyncio
import os
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

import sennit
from sennit import END, LLM, START, Agent, Chat, Graph, Private, Runtime, effect, flow
from sennit.demo import build_desk
from sennit.demo.shop import Order, Shop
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


@effect(approve=True)
async def send_mail(to: str) -> str:
    """Send a mail."""
    return "sent"


helper = Agent("helper", model=model, tools=[look_up, refund, send_mail])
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


class Enquiry(BaseModel):
    message: str
    shop: str


@flow
async def ordering(enquiry: Enquiry) -> str:
    return enquiry.shop


class Talk(BaseModel):
    messages: list[Message]


turns = Graph(Talk, "turns").add_node(
    "answer", lambda talk: {"messages": [Message("assistant", f"heard {talk.messages[-1].content}")]}
)
turns.add_edge(START, "answer").add_edge("answer", END)


class Noted(BaseModel):
    message: str
    said: str = ""
    note: Annotated[str, Private("staff")] = ""


noting = Graph(Noted, "noting").add_node("answer", lambda _: {"said": "Noted.", "note": "SECRET note"})
noting.add_edge(START, "answer").add_edge("answer", END)


@flow
async def filing(message: str) -> Case:
    return Case(order="5521", note="SECRET note")


@flow
async def monitor(message: str) -> None:
    """It continues as new twice, and then does what the message says."""
    if not message.endswith("++"):
        await sennit.continue_as_new(f"{message}+")
    if message == "fail++":
        raise ValueError("SECRET reason")
    if message == "wait++":
        await sennit.sleep(3600)


team = Chat([Agent("front", model=model), Agent("billing", model=model)], speaker="handoff", name="team")

# An order is refunded once, so each kind of token has a customer of its own.
shop = Shop(Path("shop.db"))
shop.stock(
    Order(id=order, customer_id=customer, placed="2025-01-03", total="40.00")
    for customer, order in {"c-key": "700110", "c-jwt": "700111"}.items()
)

flows = [reviewed, echo, confirming, asking_child, shout, ordering, filing, monitor]
app = Runtime("unused.db", [helper, *flows, turns, noting, team, build_desk(model)], deps=shop)
