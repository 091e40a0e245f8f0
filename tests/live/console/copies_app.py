"""What the tests of forks, replays and the comparison serve."""

import asyncio
import operator
import os
from collections import Counter, defaultdict
from typing import Annotated

from pydantic import BaseModel

import sennit
from sennit import END, LLM, START, Agent, Chat, Crew, Graph, Private, Runtime, Send, Task, flow, step
from sennit.chat import MaxTurns
from sennit.models import Rules, ToolCall

draws = Counter()


@step
async def draw() -> int:
    """Give 2, 4, 6 and so on, counted for each tenant."""
    draws[tenant := sennit.current().tenant] += 2
    return draws[tenant]


@flow
async def thrice() -> list[int]:
    return [await draw() for _ in range(3)]


class Price(BaseModel):
    amount: int
    currency: str


@step
async def fetch() -> Price:
    raise ConnectionError("The supplier is down.")


@flow
async def quote() -> dict[str, Price]:
    price = await fetch()
    if price.currency == "later":
        price.currency = await sennit.wait_for("currency", str)
    return {"price": price}


class Account(BaseModel):
    owner: str
    card: Annotated[str, Private("finance")]


@step
async def account() -> Account:
    return Account(owner="Li", card="4111")


@flow
async def billing() -> str:
    return (await account()).owner


class Letter(BaseModel):
    price: Price = Price(amount=5, currency="EUR")
    greeting: str = "An unchanged greeting"
    lengths: Annotated[list[int], operator.add] = []
    text: str = ""


def write(letter: Letter) -> str:
    filler = "Thank you for writing to us about your order. " * 12
    return f"{filler}We will refund {letter.price.amount} in all. {filler}"


letter = Graph(Letter, name="letter").add_node(write, output="text")
letter.add_node("measure", lambda word: {"lengths": [len(word)]})
letter.add_edge(START, "write").add_edge("measure", END)
letter.add_conditional_edges("write", lambda _: [Send("measure", w) for w in ("a", "bb", "ccc")], ["measure"])

writer = Agent("writer", model=LLM("openai-chat:mock", base_url=os.environ["MOCK_URL"]))


@flow
async def poems() -> list[str]:
    return list(await asyncio.gather(writer("tea"), writer("rain")))


class Notes(BaseModel):
    topic: str = "tea"
    lines: Annotated[list[str], operator.add] = []


def ode(notes: Notes) -> dict:
    return {"lines": [f"An ode to {notes.topic}"]}


async def haiku(notes: Notes) -> dict:
    """Run beside `ode`, and end after it."""
    await writer(notes.topic)
    return {"lines": [f"A haiku on {notes.topic}, after {len(notes.lines)} lines"]}


anthology = Graph(Notes, name="anthology").add_node(ode).add_node(haiku)
for name in ("ode", "haiku"):
    anthology.add_edge(START, name).add_edge(name, END)

b_is_counted = defaultdict(asyncio.Event)


@step
async def stock(sku: str) -> str:
    """Count a product. The call for A ends after that for B."""
    counted = b_is_counted[sennit.current().tenant]
    if sku == "A":
        await counted.wait()
        await asyncio.sleep(0.05)
    counted.set()
    return f"plenty of {sku}"


def count_both(messages):
    if messages[-1].role == "tool":
        return "Counted."
    return [ToolCall.of("stock", sku=sku) for sku in "AB"]


clerk = Agent("clerk", model=Rules(count_both), tools=[stock])
debate = Chat([writer, Agent("editor", model=writer.model)], until=MaxTurns(3), name="debate")
blog = Crew([Task("Write", agent=writer)], name="blog")
spy = Agent("spy", model=writer.model, clearance=["staff"])

app = Runtime("unused.db", [thrice, quote, billing, letter, poems, anthology, clerk, debate, blog, spy])
