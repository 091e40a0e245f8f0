"""The code behind the saved stores of every format, and the runs that each of them holds.

Change this code only as a user's deploy could: the old runs must go on under it.
"""

import operator
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

import sennit
from sennit import (
    END,
    START,
    Agent,
    Chat,
    Crew,
    Graph,
    Keep,
    Private,
    Setting,
    Task,
    ask,
    effect,
    flow,
    ops,
    saga,
    step,
)
from sennit.chat import MaxTurns, Person
from sennit.models import Rules, ToolCall

FOLDER = Path(__file__).parent
threshold = Setting("saved threshold", 500)


class World(list):
    """All the work that is really done."""

    is_down = False


def did(what: str) -> str:
    sennit.deps(World).append(what)
    return what


@step
def price(order: str) -> int:
    did(f"price {order}")
    return 900


@effect(once=lambda order: order)
def refund(order: str) -> str:
    return did(f"refund {order}")


@effect
def notify(order: str, *, idempotency_key: str) -> str:
    did(f"notify {order} {idempotency_key}")
    if sennit.deps(World).is_down:
        raise ConnectionError("reset after sending")
    return "notified"


@flow
async def ticket(order: str) -> list[str]:
    if await price(order) > await threshold() and not await ask("Refund?", bool, about=order, to="staff"):
        return []
    return [await refund(order), await notify(order)]


@effect(attempts=2)
def wire(amount: int) -> str:
    did(f"wire {amount}")
    raise ConnectionError("reset after sending")


@effect(undo=lambda what: did(f"release {what}"))
def reserve(what: str) -> str:
    return did(f"reserve {what}")


@flow
async def trip() -> str:
    async with saga():
        await reserve("flight")
        await reserve("hotel")
        if not await ask("Go?", bool):
            raise ValueError("called off")
    return "booked"


@flow
async def reminder() -> str:
    began = await sennit.now()
    await sennit.sleep(86_400)
    return f"{began:%F} to {await sennit.now():%F}"


class Notebook(BaseModel):
    text: str
    reason: Annotated[str, Private("staff")] = ""
    notes: Annotated[list[str], operator.add, Keep] = []


async def write(state: Notebook):
    return {"notes": [did(f"note {state.text}")], "reason": "secret"}


async def sign(state: Notebook):
    return {"notes": [await ask("Signed by?")]}


notebook = Graph(Notebook, name="notebook").add_node(write).add_node(sign)
notebook.add_edge(START, "write").add_edge("write", "sign").add_edge("sign", END)


@effect(approve="staff")
def pay(amount: int) -> str:
    """Pay the customer."""
    return did(f"pay {amount}")


def pay_and_tell(messages):
    did("model clerk")
    return f"Done: {messages[-1].content}" if messages[-1].role == "tool" else ToolCall.of("pay", amount=7)


clerk = Agent("clerk", model=Rules(pay_and_tell), tools=[pay])
writer = Agent("writer", model=Rules(lambda _: did("model writer"), name="writer"))
titler = Agent("titler", model=Rules(lambda _: did("model titler"), name="titler"))
chat = Chat([writer, Person("reader"), titler], name="chat", until=MaxTurns(3))
crew = Crew(
    [Task("Write on {topic}", agent=writer, sign_off=True), Task("Title it", agent=titler)], name="crew"
)

RUNNABLES = [ticket, wire, trip, reminder, notebook, clerk, chat, crew]


async def fill(rt, world):
    async def finish(run, answer):
        await rt.answer(run.questions[0].id, answer, by="li")
        await rt.wait(run.id)

    await ops.set_setting(rt, threshold, 800, by="li")
    await finish(await rt.run(ticket, "A", id="done"), True)
    world.is_down = True
    await finish(await rt.run(ticket, "B", id="failed"), True)
    await rt.run(ticket, "C", id="asking")
    await rt.cancel((await rt.run(ticket, "D", id="cancelled")).id)
    await rt.run(wire, 5, id="in doubt")
    await rt.run(trip, id="saga to fail")
    await rt.run(trip, id="saga to cancel")
    await rt.run(reminder, id="timer")
    await finish(await rt.run(notebook, {"text": "one"}, thread="book", id="graph done"), "Li")
    await rt.run(notebook, {"text": "two"}, thread="book", id="graph")
    await rt.run(clerk, "Pay me", thread="customer", id="agent")
    await rt.run(chat, "Tea", id="chat")
    await rt.run(crew, {"topic": "tea"}, id="crew")
