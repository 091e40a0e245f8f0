"""Runs to list, a prompt to vary, and a service behind a breaker."""

import os
from typing import Annotated

from pydantic import BaseModel

from sennit import LLM, Agent, Breaker, Price, Private, Runtime, Setting, flow, spawn, step

prompt = Setting("prompt", "Be kind.")
paid = LLM("openai-chat:mock", base_url=os.environ["MOCK_URL"], price=Price(1000, 1000))
writer = Agent("writer", model=paid, instructions=prompt)
unpriced = Agent("unpriced", model=LLM("openai-chat:mock", base_url=os.environ["MOCK_URL"]))


class Ticket(BaseModel):
    message: str
    card: Annotated[str, Private("billing")] = ""


@flow
async def ticket(ticket: Ticket) -> None:
    if "broken" in ticket.message:
        raise ValueError("It is broken.")


@flow
async def batch() -> None:
    await spawn(ticket, Ticket(message="from the batch"))


@step(breaker=Breaker("supplier", failures=1, cooldown=3600))
async def order(is_down: bool) -> str:
    if is_down:
        raise ConnectionError("The supplier is down.")
    return "ordered"


app = Runtime("unused.db", [writer, unpriced, ticket, batch, order])
