"""The code behind the saved stores of format 2, and the program that made them.

They hold the runs of `saved.py`, and for the tenant acme, what format 2 added. The command was
`python -m tests.proof.saved_format2`, which needs PostgreSQL's server programs. For a later format, copy it.
Change this code only as a user's deploy could: the old runs must go on under it.
"""

import asyncio
import gzip
import re
import sqlite3
import subprocess
import sys
import tempfile
import traceback
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from pydantic import Field

import sennit
from sennit import Agent, ApprovalRequest, Caller, Limits, Runtime, ask, audit, effect, flow
from sennit.agents import Workspace
from sennit.journal.store import FORMAT
from sennit.models import File, Rules, ToolCall
from sennit.testing import FakeClock
from tests.proof import saved

ANN, BOB, STAFF = Caller("ann", "acme"), Caller("bob", "acme"), Caller("li", "acme", roles=["staff"])
PICTURE = File("application/octet-stream", bytes(range(256)), name="茶.bin")


def staff_may_lower(order: str, amount: int) -> ApprovalRequest:
    return ApprovalRequest(f"Pay {amount} for {order}?", to="staff", editable={"amount": Field(le=amount)})


@effect(approve=staff_may_lower)
def pay_back(order: str, amount: int) -> str:
    """Pay an order back."""
    return saved.did(f"paid {amount} for {order}")


def refund_or_count(messages):
    if messages[-1].role == "tool":
        return messages[-1].content
    if order := re.search(r"order (\d+)", messages[-1].content):
        return ToolCall.of("pay_back", order=order[1], amount=40)
    return f"Hello, after {sum(message.role == 'assistant' and not message.calls for message in messages)}."


support = Agent("support", model=Rules(refund_or_count), tools=[pay_back])


@flow
async def collect(invoice: str) -> int:
    return await sennit.wait_for(f"paid:{invoice}", int)


@flow
async def collect_all(invoices: list[str]) -> list[int]:
    children = [await sennit.spawn(collect, invoice) for invoice in invoices]
    return [await child.result() for child in children]


@flow
async def ship() -> str:
    await ask("Ship?", bool)
    return f"{await sennit.wait_for('address', str)} by {sennit.current().context['carrier']}"


@flow
async def countdown(left: int) -> str:
    if left:
        await sennit.continue_as_new(left - 1)
    return await ask("Last words?")


@flow
async def send_back(file: File) -> File:
    await ask("Send it back?", bool)
    return File(file.media_type, (await asyncio.to_thread(lambda: file.data))[::-1], name=file.name)


files = Workspace()


@flow
async def write_log(line: str) -> str:
    before = await files.read("logs/a.txt") if await files.glob("logs/a.txt") else ""
    await files.write("logs/a.txt", f"{before}{line}?\n")
    await files.edit("logs/a.txt", "?", await ask("Which mark?"))
    return await files.read("logs/a.txt")


RUNNABLES = [*saved.RUNNABLES, support, collect, collect_all, ship, countdown, send_back, write_log]


async def answer(rt, run_id, value, by=ANN):
    [question] = (await rt.get(run_id)).questions
    await rt.answer(question.id, value, by=by)
    return await rt.wait(run_id)


async def fill_threads(rt):
    await rt.run(support, "Hello", thread="orders", id="greeting", caller=ANN)
    await rt.run(support, "Refnud order 1", thread="orders", id="typo", caller=ANN)
    await answer(rt, "typo", True, by=STAFF)
    await rt.run(support, "Refund order 1", thread="orders", id="edit", replacing="typo", caller=ANN)
    await rt.run(support, "Refund order 2", thread="orders", id="approval", caller=ANN)
    await rt.set_title("orders", "退款", caller=ANN)
    await rt.run(support, "Hello", thread="deleted", caller=ANN)
    await rt.delete_thread("deleted", caller=ANN)
    await rt.run(write_log, "one", thread="log", id="log done", caller=BOB)
    await answer(rt, "log done", ".", by=BOB)
    await rt.run(write_log, "two", thread="log", id="log", caller=BOB)


async def fill(location):
    async with Runtime(location, RUNNABLES, world := saved.World(), clock=FakeClock()) as rt:
        await rt.run(support, "Hello", id="pruned", caller=ANN)
        await audit.prune(rt, 0)
        await saved.fill(rt, world)
        await fill_threads(rt)
        await rt.run(collect_all, ["A", "B"], id="parent", limits=Limits(steps=100), caller=ANN)
        await rt.publish("paid:A", 5, id="payment A", tenant="acme")
        await rt.wait("parent")
        await rt.run(ship, id="early event", context={"carrier": "bike"}, caller=ANN)
        await rt.publish("address", "Tea Street", tenant="acme")
        await rt.wait((await rt.run(countdown, 1, id="continued", caller=ANN)).successor)
        await rt.run(send_back, PICTURE, id="file", caller=ANN)


def sqlite_file():
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(fill(path := Path(folder, "store.db")))
        with closing(sqlite3.connect(path)) as db:
            db.execute("VACUUM")
        return path.read_bytes()


def postgres_dump():
    """Return plain SQL, without the lines that only psql or one version of the server takes."""
    from scripts.cluster import Postgres, postgres_program

    with Postgres() as server:
        asyncio.run(fill(url := server.new_database()))
        options = ["--schema=sennit", "--no-owner", "--no-privileges", "--inserts"]
        dump = subprocess.check_output([postgres_program("pg_dump"), *options, url])
    return re.sub(rb"(?m)^(\\(un)?restrict |SET transaction_timeout |-- Dumped ).*\n", b"", dump)


def without_folders(error, format=traceback.format_exception):
    return [re.sub(r'File ".*/', 'File "', part) for part in format(error)]


def main():
    makers = {saved.FOLDER / "format2.db.gz": sqlite_file, saved.FOLDER / "format2.sql.gz": postgres_dump}
    if FORMAT != 2 or any(target.exists() for target in makers):
        sys.exit("The stores of format 2 stand for those that users have. Never make them again.")
    with patch("traceback.format_exception", without_folders):
        for target, make in makers.items():
            target.write_bytes(gzip.compress(make(), mtime=0))


if __name__ == "__main__":
    main()
