"""Gives `sennit demo`, which runs the after-sales desk on a sample, on files, in a chat or in the console."""

import asyncio
import io
import os
import sys
from contextlib import ExitStack, aclosing
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from sennit.cli import options as opt
from sennit.cli import output
from sennit.cli.commands.serve import Browse, Port
from sennit.cli.context import default_store
from sennit.cli.demo_printer import Printer
from sennit.cli.options import with_temporal
from sennit.cli.output import ExitCode
from sennit.cli.serving import serve_app
from sennit.demo import build_desk, files, runner, sample
from sennit.demo.chat import Conversation
from sennit.demo.files import IncomingTicket
from sennit.demo.shop import Shop
from sennit.errors import UsageError, missing_extra
from sennit.models.llm import LLM
from sennit.runtime.runtime import Runtime
from sennit.runtime.temporal import Temporal
from sennit.stores.address import without_secrets
from sennit.tables import identifier

app = typer.Typer(rich_markup_mode=None)

LEASE = 5
"""This many seconds after a crash, the command can be run again and take over its runs."""


@app.command()
@with_temporal
def demo(
    tickets: Annotated[
        Path | None, typer.Option(metavar="FILE", help="ticket_id, customer_id, order_id and message.")
    ] = None,
    orders: Annotated[Path | None, typer.Option(metavar="FILE", help="The shop's invoice lines.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Print every ticket of the sample.")] = False,
    chat: Annotated[bool, typer.Option("--chat", help="Be the customer yourself.")] = False,
    customer: Annotated[str | None, typer.Option(metavar="ID", help="With --chat: who you are.")] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Run the tickets, then serve the console.")] = False,
    port: Port = 8000,
    browse: Browse = False,
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", envvar="SENNIT_MODEL", help="Such as deepseek:deepseek-flash."),
    ] = None,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="Of --tickets and --orders.")] = "utf-8",
    store: opt.Store = None,
    temporal: Temporal | None = None,
    json: opt.Json = False,
) -> None:
    """Run the after-sales desk: on a sample, on your files, in a chat, or in the console."""
    if chat and tickets:
        raise UsageError("--chat takes its messages from you. Leave out --tickets.")
    if chat and serve:
        raise UsageError(
            "--chat is for the terminal, and the console has a chat of its own. Give one of them."
        )
    if full and (chat or serve):
        raise UsageError("--full prints a table of tickets. Leave out --chat and --serve.")
    if not serve and (browse or port != 8000):
        raise UsageError("--port and --open go with --serve.")
    if not chat and (tickets is None) != (orders is None):
        raise UsageError("--tickets and --orders go together. Give both, or neither for the sample.")
    if customer is not None and not chat:
        raise UsageError("--customer goes with --chat.")
    if chat and orders and not customer:
        raise UsageError("Say which of the customers in --orders you are, with --customer ID.")
    # First, so that a missing extra is named before any ticket is run.
    if serve:
        from sennit.server import create_app
    if model and find_spec("pydantic_ai") is None:
        raise missing_extra("llm", "--model")

    graph = build_desk(LLM(model) if model else None)
    store = default_store() if store is None else store
    printer = Printer(without_secrets(store), json, lists=not serve)
    given = files.read_tickets(tickets, encoding, printer.problem) if tickets else None
    stock = files.read_orders(orders or sample.ORDERS, encoding if orders else "utf-8", printer.problem)
    with ExitStack() as stack:
        if store == ":memory:":
            store = os.path.join(stack.enter_context(TemporaryDirectory()), "desk.db")
        shop = asyncio.run(runner.open_shop(Runtime(store, worker=False, temporal=temporal), stock))
        rt = Runtime(store, [graph], deps=Shop(shop), lease=LEASE, temporal=temporal)
        if chat:
            _chat(rt, shop, identifier(customer) if customer else sample.CHAT_CUSTOMER, printer)
        else:
            asyncio.run(_run_sample(rt, printer, full) if given is None else _run_batch(rt, given, printer))
        if serve:
            serve_app(create_app(rt), without_secrets(store), "127.0.0.1", port, browse=browse, as_json=json)
    raise typer.Exit(ExitCode.FAILED if printer.failed else ExitCode.OK)


async def _run_batch(rt: Runtime, tickets: list[IncomingTicket], printer: Printer) -> None:
    async with rt, aclosing(runner.run_all(rt, tickets, printer.problem)) as outcomes:
        async for outcome in outcomes:
            printer.add(outcome)
    printer.table()


async def _run_sample(rt: Runtime, printer: Printer, full: bool) -> None:
    async with rt:
        outcomes = await sample.run(rt, printer.problem)
    for outcome in outcomes:
        printer.add(outcome)
    if full or printer.failed:
        printer.table(sample.CAPTION)
    else:
        printer.story()


def _chat(rt: Runtime, shop: Path, customer_id: str, printer: Printer) -> None:
    conversation = Conversation(customer_id)

    async def turn(text: str) -> None:
        # Open for one turn only: whatever waits is in the store, and needs no process.
        async with rt:
            for outcome in await conversation.turn(rt, text.strip()):
                printer.say(outcome)

    own = ", ".join(f"{order.id} ({order.total})" for order in Shop(shop).orders(customer_id)[-10:])
    output.note(f"You are customer {customer_id}. Your latest orders: {own or 'none'}.")
    output.note(f"Write in English or Chinese. {'Ctrl-Z' if os.name == 'nt' else 'Ctrl-D'} ends the chat.")
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="replace")
    asyncio.run(turn(""))
    while True:
        if sys.stdin.isatty():
            print("you> ", end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        asyncio.run(turn(line.lstrip("\ufeff")))
