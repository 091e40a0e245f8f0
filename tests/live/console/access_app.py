"""What the tests of sign-ins, drafts and outages serve."""

import os
from pathlib import Path

from pydantic import BaseModel

import sennit
from sennit import Agent, Runtime, Setting, flow, step
from sennit.models import LLM

greeting = Setting("greeting", "Hello")
writer = Agent("writer", model=LLM("openai-chat:mock", base_url=os.environ["MOCK_URL"]))


class Order(BaseModel):
    item: str
    count: int = 1


@flow
async def order(order: Order) -> str:
    return f"{await greeting()}, {order.count} {order.item}"


@step
async def read(name: str) -> str:
    return Path(name).read_text()


@flow
async def needs_file(name: str) -> str:
    return await read(name)


@flow
async def confirm(prompt: str) -> bool:
    return await sennit.ask(prompt, bool)


app = Runtime("unused.db", [order, writer, needs_file, confirm])
