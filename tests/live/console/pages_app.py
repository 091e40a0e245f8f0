"""What the console's tests serve, beside the desk: one runnable for each thing that it has to show."""

import asyncio
import socket

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

from sennit import END, START, Agent, Breaker, Chat, Graph, Price, Runtime, Setting, effect, flow, step
from sennit.chat import MaxTurns
from sennit.models import Message, Model, Reply
from sennit.ops import create_key
from sennit.server import create_app

rounds = Setting("rounds", 2)
supplier = Breaker("supplier", failures=1, cooldown=600)


class Slow(Model):
    """Says the same each time, word by word."""

    name, price = "slow", Price(input=1.0, output=2.0)

    async def complete(self, request, emit):
        text = "Tea is picked by hand, and then it is <b>dried</b> slowly."
        emit.reasoning("Think of tea.")
        for word in text.split():
            emit.reasoning("And more.")
            emit(f"{word} ")
            await asyncio.sleep(0.08)
        return Reply(Message("assistant", text), self.name, 700, 0, 300)


writer, editor = (
    Agent(name, instructions=f"You are the {name}.", model=Slow()) for name in ("writer", "editor")
)
talk = Chat([writer, editor], name="talk", until=MaxTurns(2))


class Article(BaseModel):
    topic: str
    drafts: int = 0
    is_good: bool = False


async def review(article: Article):
    return {"is_good": article.drafts >= await rounds()}


drafting = Graph(Article, "drafting").add_node("write", lambda a: {"drafts": a.drafts + 1}).add_node(review)
drafting.add_edge(START, "write").add_edge("write", "review")
drafting.add_conditional_edges("review", lambda a: END if a.is_good else "write", [END, "write"])
article = (
    Graph(Article, "article").add_node(drafting).add_node("publish", lambda _: {}).pause_before("publish")
)
article.add_edge(START, "drafting").add_edge("drafting", "publish").add_edge("publish", END)


@effect(approve=True)
async def pay(amount: int) -> str:
    return f"paid {amount}"


@effect(timeout=0.05, attempts=2)
async def wire(amount: int) -> str:
    await asyncio.sleep(5)
    return "wired"


@flow
async def doubtful(amount: int) -> str:
    return await wire(await double(amount))


@step(breaker=supplier)
async def fetch(text: str) -> str:
    raise ConnectionError("The supplier is down.")


@flow
async def broken(text: str) -> str:
    return await fetch(text)


@step
async def double(number: int) -> int:
    return number * 2


@flow
async def long(steps: int) -> int:
    return sum([await double(number) for number in range(steps)])


app = Runtime("unused.db", [writer, talk, article, pay, doubtful, broken, long])


async def serve_under_a_prefix():
    async with Runtime(":memory:", [long]) as rt:
        (outer := FastAPI()).mount("/team/agents", create_app(rt))
        key, _ = await create_key(rt, tenant="shop", roles=["admin"])
        with socket.create_server(("127.0.0.1", 0)) as listener:
            print(f"http://127.0.0.1:{listener.getsockname()[1]}/team/agents", key, flush=True)
            await uvicorn.Server(uvicorn.Config(outer, log_level="warning")).serve([listener])


if __name__ == "__main__":
    asyncio.run(serve_under_a_prefix())
