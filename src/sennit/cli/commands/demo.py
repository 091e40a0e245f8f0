"""`sennit demo`: the after-sales desk on a sample, on files, in a chat, or in the console."""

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
from rich import box
from rich.table import Column, Table
from rich.text import Text

from sennit.cli import options as opt
from sennit.cli import output
from sennit.cli.commands.serve import Browse, Port
from sennit.cli.context import default_store
from sennit.cli.options import with_temporal
from sennit.cli.output import ExitCode
from sennit.cli.serving import serve_app
from sennit.demo import build_desk, files, runner, sample, triage
from sennit.demo.chat import Conversation
from sennit.demo.files import IncomingTicket
from sennit.demo.runner import Outcome
from sennit.demo.shop import Shop
from sennit.errors import UsageError, missing_extra
from sennit.models.llm import LLM
from sennit.runtime.runtime import Runtime
from sennit.runtime.temporal import Temporal
from sennit.stores.address import without_secrets
from sennit.tables import identifier

app = typer.Typer(rich_markup_mode=None)

LEASE = 5
"""Seconds after a crash until the command, run again, takes over its runs."""
CODE = "sennit.demo:desk"
MAX_COMMANDS = 5


@app.command()
@with_temporal
def demo(
    tickets: Annotated[
        Path | None, typer.Option(metavar="FILE", help="ticket_id, customer_id, order_id and message.")
    ] = None,
    orders: Annotated[Path | None, typer.Option(metavar="FILE", help="The shop's invoice lines.")] = None,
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
    printer = _Printer(without_secrets(store), json, lists=not serve)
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
            asyncio.run(_run_sample(rt, printer) if given is None else _run_batch(rt, given, printer))
        if serve:
            serve_app(create_app(rt), without_secrets(store), "127.0.0.1", port, browse=browse, as_json=json)
    raise typer.Exit(ExitCode.FAILED if printer.failed else ExitCode.OK)


class _Printer:
    """Prints what became of the tickets, and remembers whether any of them failed."""

    def __init__(self, store: str, as_json: bool, *, lists: bool) -> None:
        self.store, self.as_json, self._lists = store, as_json, lists
        self.failed = False
        self._outcomes: list[Outcome] = []
        self._noted: set[str] = set()

    def problem(self, text: str) -> None:
        self.failed = True
        output.note(text)

    def add(self, outcome: Outcome) -> None:
        self._outcomes.append(outcome)
        if outcome.error:
            self.failed = True
            self._note_once(f"error: {outcome.error}")
        for warning in outcome.warnings:
            if warning not in outcome.expected_warnings:
                self._note_once(f"warning: {warning}")
        if self.as_json and self._lists:
            output.json_line(outcome)

    def say(self, outcome: Outcome) -> None:
        self.add(outcome)
        if not self.as_json:
            output.line(f"desk> {output.one_line(outcome.reply, None)}")
            models = _listed(outcome.triage_model, outcome.reply_model)
            output.note(f"      ({outcome.intent}, {_status(outcome)}; {models})")
        if outcome.waiting_for == "staff" and self.store != ":memory:":
            output.note(f"      Staff answer with: {self._answer(outcome)}")

    def summary(self, *captions: str) -> None:
        if self.as_json or not self._lists:
            return
        outcomes = self._outcomes
        output.console().print(_table(outcomes))
        for caption in captions:
            output.line(caption)
        output.line(f"Triage by: {_listed(*(o.triage_model for o in outcomes))}")
        output.line(f"Replies by: {_listed(*(o.reply_model for o in outcomes))}")
        if not triage.has_embeddings() and {o.triage_model for o in outcomes} == {triage.KEYWORDS.name}:
            output.line(str(missing_extra("embeddings", "Triage by meaning")))
        if any(o.status == "failed" for o in outcomes):
            output.line("\nRun this command again to retry the tickets that failed.")
        waiting = [o for o in outcomes if o.question_id and self.store != ":memory:"]
        for o in waiting[:MAX_COMMANDS]:
            output.line(f"\n{o.ticket_id} is {_status(o)}. Answer it with:\n  {self._answer(o)}")
        if more := waiting[MAX_COMMANDS:]:
            output.line(f"\n{len(more)} more are waiting. List them with:")
        elif waiting:
            output.line("\nRead what staff are shown, such as the advisers' note, with:")
        if waiting:
            output.line(f"  {self._command('questions', '--role', 'staff')}")

    def _answer(self, outcome: Outcome) -> str:
        value = "YOUR REPLY" if outcome.handed_over else "yes"
        return self._command("answer", outcome.question_id or "", value, "--code", CODE)

    def _command(self, *words: str) -> str:
        """Return a command with the store's absolute path, so that it works from any folder."""
        store = self.store if "://" in self.store else str(Path(self.store).expanduser().absolute())
        return output.hint(*words, "--store", store)

    def _note_once(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            output.note(text)


def _table(outcomes: list[Outcome]) -> Table:
    names = ("Ticket", "Message and reply", "Intent", "Triage by", "Status")
    columns = (Column(name, overflow="fold", max_width=11 if name == "Status" else 80) for name in names)
    table = Table(*columns, box=box.HORIZONTALS, show_lines=True, pad_edge=False, collapse_padding=True)
    for o in outcomes:
        said = Text.assemble(
            (f"> {output.one_line(o.message, 200)}\n", "dim"), output.one_line(o.reply, None)
        )
        cells = (o.intent or "", _short(o.triage_model or ""), _status(o))
        table.add_row(Text(output.safe(o.ticket_id)), said, *(Text(output.safe(cell)) for cell in cells))
    return table


def _status(outcome: Outcome) -> str:
    return f"waiting for {outcome.waiting_for}" if outcome.waiting_for else outcome.status


def _short(model: str) -> str:
    return "embeddings" if model.startswith("local-embedding") else model.removeprefix("rules:")


def _listed(*models: str | None) -> str:
    return ", ".join(dict.fromkeys(filter(None, models))) or "none"


async def _run_batch(rt: Runtime, tickets: list[IncomingTicket], printer: _Printer) -> None:
    async with rt, aclosing(runner.run_all(rt, tickets, printer.problem)) as outcomes:
        async for outcome in outcomes:
            printer.add(outcome)
    printer.summary()


async def _run_sample(rt: Runtime, printer: _Printer) -> None:
    async with rt:
        outcomes = await sample.run(rt, printer.problem)
    for outcome in outcomes:
        printer.add(outcome)
    printer.summary(sample.CAPTION)


def _chat(rt: Runtime, shop: Path, customer_id: str, printer: _Printer) -> None:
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
