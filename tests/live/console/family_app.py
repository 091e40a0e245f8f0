"""Runs with children, events, plans and workspaces, for the console's tests."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import sennit
from sennit import LLM, Agent, Private, Runtime, flow, spawn, step, wait_for
from sennit.agents import Workspace

files = Workspace()
guarded = Workspace(approve=True)
model = LLM("openai-chat:mock", base_url=os.environ["MOCK_URL"])


@dataclass
class Payment:
    cents: int


@step
async def check(flag: str) -> str:
    if not await asyncio.to_thread(Path(flag).exists):
        raise ValueError("The flag is missing.")
    return "checked"


@flow
async def job(task: str) -> str:
    """Wait for an event, fail until a file exists, or end at once."""
    verb, _, subject = task.partition(" ")
    if verb == "wait":
        return await wait_for(subject, str)
    return await check(subject) if verb == "need" else task.upper()


@flow
async def batch(tasks: list[str]) -> list[str | None]:
    children = [await spawn(job, task) for task in tasks]
    results = await asyncio.gather(*(child.result() for child in children), return_exceptions=True)
    return [None if isinstance(result, Exception) else result for result in results]


@flow
async def countdown(left: int) -> str:
    return await sennit.continue_as_new(left - 1) if left else "zero"


@flow
async def till(payments: int) -> list[int]:
    return [(await wait_for("paid", Payment, timeout=3600)).cents for _ in range(payments)]


@flow
async def race() -> str:
    waits = [asyncio.ensure_future(wait_for(name)) for name in ("hare", "tortoise")]
    _, losers = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for loser in losers:
        loser.cancel()
    return await wait_for("prize", str)


@flow
async def commands(lines: list[str]) -> None:
    for line in lines:
        await (wait_for("go") if line == "wait" else files.shell(line))


@flow
async def approved(line: str) -> None:
    await guarded.shell(line)


@flow
async def copy_secret(secret: Annotated[str, Private("billing")]) -> None:
    await files.write("secret.txt", secret)
    await files.shell("cat secret.txt | tee copy.txt")


coder = Agent("coder", model=model, workspace=files, plan=True)

app = Runtime(":memory:", [job, batch, countdown, till, race, commands, approved, copy_secret, coder])
