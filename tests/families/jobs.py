"""Runs that work together, for the tests of the server, the protocols and the commands."""

import asyncio
from dataclasses import dataclass

import sennit
from sennit import Agent, Runtime, ask, flow, spawn, step, wait_for
from sennit.models import Rules

writer = Agent("writer", model=Rules(lambda messages: "Written."))


@dataclass
class Payment:
    cents: int


@flow
async def checkout(order: str) -> str:
    return f"Got {(await wait_for(f'paid:{order}', Payment)).cents} cents."


@step
async def held(text: str) -> str:
    await sennit.deps(asyncio.Event).wait()
    return text.upper()


@flow
async def naming(text: str) -> str:
    return f"{text}, {await ask('Your name?')}"


@flow
async def parent(job: str) -> str:
    child = await spawn(JOBS[job], "hi")
    return f"The child said: {await child.result()}"


@flow
async def starter(text: str) -> str:
    await spawn(naming, text, detached=True)
    return "Started."


@flow
async def grow(text: str) -> str:
    if len(text) < 3:
        await sennit.continue_as_new(f"{text}!")
    return text


@flow
async def monitor(text: str) -> str:
    if text != "again":
        await sennit.continue_as_new("again")
    await sennit.sleep(3600)
    return await sennit.receive()


JOBS = {job.name: job for job in (writer, checkout, held, naming, parent, starter, grow, monitor)}
jobs = Runtime("sennit.db", JOBS.values())
