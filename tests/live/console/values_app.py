"""Runnables whose values a debugger could show wrongly."""

import asyncio
import operator
import os
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BaseModel, model_validator

import sennit
from sennit import END, LLM, START, Agent, Graph, Price, Private, Runtime, ask, effect, flow, saga, step
from sennit.graph import Command, Send

COMMIT = "0123456789abcdef0123456789abcdef01234567"

free = Agent("free", instructions="Be brief.", model=LLM("openai-chat:mock", base_url=os.environ["MOCK_URL"]))
paid = Agent("paid", model=LLM("openai-chat:mock", base_url=os.environ["MOCK_URL"], price=Price(1000, 1000)))


@flow
async def both(text: str) -> str:
    return await free(await paid(text))


@step(attempts=2, backoff=0)
async def check_out(commit: str) -> str:
    raise LookupError("There is no such commit.")


@flow
async def build(target: str) -> str:
    return await check_out(COMMIT)


@flow
async def release() -> str:
    return await build("wheel")


@step
async def brew(seconds: float) -> float:
    await asyncio.sleep(seconds)
    return seconds


@flow
async def tea(seconds: float) -> float:
    return await brew(seconds)


@flow
async def stuck(text: str) -> Any:
    return await asyncio.gather(brew(600), free(text))


@step
async def sign(commit: str, token: str, salary: Annotated[int, Private("hr")]) -> None:
    await asyncio.sleep(600)


@flow
async def hangs() -> Any:
    await brew(0)
    return await asyncio.gather(sign(COMMIT, "hunter2", 1042), ask("Go on?", bool))


@step(attempts=99, backoff=30)
async def flaky() -> None:
    raise ConnectionError("It is down.")


@flow
async def recovers() -> str:
    with suppress(LookupError):
        await check_out(COMMIT)
    raise LookupError("There is no mirror.")


@flow
async def asks_and_fails() -> Any:
    return await asyncio.gather(ask("Go on?", bool), check_out(COMMIT))


@flow
async def delegates(text: str) -> str:
    child = await sennit.spawn(paid, text)
    return await child.result()


@effect
async def ship(parcel: str) -> None:
    await asyncio.sleep(600)


class Odd(BaseModel):
    values: dict[str, Any]
    salary: Annotated[int, Private("hr")] = 1042


@step
async def odd_values() -> Odd:
    return Odd(values={"2": "1", "1": 1, "float": 1.0, "": "", "none": None, "gap": " a\xa0", "big": 2**64})


@effect(undo=lambda amount: None)
async def pay(amount: int) -> str:
    return f"paid {amount}"


@effect(timeout=0.05, attempts=2)
async def wire(amount: int) -> str:
    await asyncio.sleep(600)
    return "wired"


@step
async def price() -> int:
    return 5


@flow
async def order() -> str:
    return await pay(await price())


@flow
async def called_off() -> None:
    async with saga():
        await pay(5)
        raise ValueError("It is sold out.")


class Board(BaseModel):
    topic: str = "tea"
    mood: str = "calm"
    log: Annotated[list[str], operator.add] = []


async def slow(board: Board):
    await ask("Go on?", bool)
    return {"log": [f"slow read {board.topic} and {board.mood}"]}


pair = Graph(Board, "pair").add_node("quick", lambda _: {"mood": "glad", "log": ["quick"]}).add_node(slow)
pair.add_edge(START, "quick").add_edge(START, "slow").add_edge("quick", END).add_edge("slow", END)


async def invert(number: int):
    return {"log": [str(1 / number)]}


fan = Graph(Board, "fan").add_node(invert).add_edge("invert", END)
fan.add_conditional_edges(START, lambda _: [Send("invert", number) for number in (4, 0, 8)], ["invert"])


class Cart(BaseModel):
    prices: Annotated[list[int], operator.add] = []
    total: int = 0
    post: dict[str, str] = {"town": "Ely", "speed": "slow"}
    card: Annotated[str, Private("hr")] = "4111"

    @model_validator(mode="after")
    def _add_up(self):
        self.total = sum(self.prices)
        if self.total > 100:
            raise ValueError("it costs too much")
        return self


@effect
async def charge(total: int, card: str) -> None: ...


async def fill(_) -> Command[Literal["buy", "leave"]]:
    return Command({"prices": [20, 31], "post": {"town": "Ely", "speed": "fast"}}, "buy")


async def buy(cart: Cart):
    await charge(cart.total, cart.card)


cart = Graph(Cart, "cart").add_node(fill).add_node(buy).add_node("leave", lambda _: None)
cart.add_edge(START, "fill").add_edge("buy", END).add_edge("leave", END)

flows = [both, release, tea, stuck, order, called_off, hangs, recovers, asks_and_fails, delegates]
app = Runtime("unused.db", [*flows, flaky, free, paid, odd_values, wire, ship, pair, fan, cart])
