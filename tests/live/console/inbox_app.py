"""What the tests of the inbox serve: the desk, and a few approvals of other shapes."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from sennit import LLM, Agent, Runtime, ask, effect, flow
from sennit.demo import build_desk, triage
from sennit.demo.shop import Order, Shop

triage.local = lambda: triage.KEYWORDS  # so that no model is downloaded
# An order is paid out once, so each test takes a customer of its own.
shop = Shop(Path("shop.db"))
shop.stock(
    Order(id=str(7000 + n), customer_id=f"c{n}", placed="2025-01-03", total="640.00") for n in range(99)
)


class Address(BaseModel):
    city: str
    floor: int = 0


@effect(approve=lambda copies, *_, **__: copies > 1)
async def post_parcel(
    copies: Annotated[int, Field(title="Number of copies", description="Each is charged for.", le=9)],
    name: str,
    address: Address,
    memo: str = "",
) -> str:
    """Post a parcel."""
    return f"{copies} to {name} in {address.city}, floor {address.floor} ({memo})"


@flow
async def send(message: str) -> str:
    address = Address(city="Leeds", floor=3)
    return await post_parcel(copies=2, name="Ann", address=address, memo="fragile")


@effect(approve=True)
async def wipe(disk: str) -> str:
    """Wipe a disk."""
    return "wiped"


@flow
async def greet(message: str) -> str:
    return await ask("What shall we say?", timeout=3600)


model = LLM("openai-chat:mock", base_url=os.environ["MOCK_URL"])
helper = Agent("helper", model=model, tools=[wipe])
app = Runtime("unused.db", [build_desk(), send, greet, helper], deps=shop)
desk_with_model = Runtime("unused.db", [build_desk(model)], deps=shop)
