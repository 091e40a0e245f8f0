"""What the workers run in the tests of children, events and successors."""

import asyncio
import json
import os

from sennit import Runtime, continue_as_new, effect, flow, spawn, step, wait_for


def note(what, *details):
    with open(what, "a") as lines:
        lines.write(json.dumps([os.environ["WORKER"], *details]) + "\n")


@effect
async def file(number: int, *, idempotency_key: str) -> None:
    note("filed", number, idempotency_key)


@step
async def read(number: int) -> int:
    note("read", number)
    while os.path.exists("hold-read"):
        await asyncio.sleep(0.1)
    return number * 2


@flow
async def document(number: int) -> int:
    await file(number)
    return await read(number)


@flow
async def batch(size: int) -> list[int]:
    children = [await spawn(document, number) for number in range(size)]
    return await asyncio.gather(*(child.result() for child in children))


@flow
async def checkout() -> int:
    return await wait_for("paid", int)


@flow
async def till(amounts: list[int]) -> list[int]:
    if len(amounts) < 3:
        await continue_as_new([*amounts, await checkout()])
    return amounts


@flow
async def shop() -> list[int]:
    takings = await spawn(till, [])
    return [await wait_for("float", int), *await takings.result()]


RUNNABLES = [document, batch, checkout, till, shop]
runtime = Runtime(":memory:", RUNNABLES, lease=2)
