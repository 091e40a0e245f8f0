"""Puts tickets through the desk, and reads what became of each."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

from sennit import Caller, Question, Run, Runtime, ops
from sennit.demo import advice, policy, replies
from sennit.demo.files import IncomingTicket, Report
from sennit.demo.shop import SHOP, Order, Shop
from sennit.errors import Conflict, Forbidden
from sennit.models.classifier import UnsupportedLanguage

CONCURRENCY = 8
"""So many tickets are in progress at once. A provider's rate limit is the reason to keep it low."""


@dataclass(frozen=True)
class Outcome:
    """An outcome is what has become of one ticket so far."""

    ticket_id: str
    run_id: str
    customer_id: str
    message: str
    intent: str | None
    """This is triage's best guess, or None if the run failed before there was one."""
    status: str
    reply: str
    """A waiting run's reply is its question, or a holding message."""
    waiting_for: str | None
    question_id: str | None
    handed_over: bool
    """This is true if the run waits for a person to write the reply."""
    triage_model: str | None
    reply_model: str | None
    """This is None if no agent has replied: the text is the desk's fixed question, or a person's."""
    error: str | None
    warnings: list[str]
    """Each warning says why a model was passed over."""
    expected_warnings: list[str]
    """These warnings are no fault: a model that cannot read the message's language left it to the next."""


async def open_shop(rt: Runtime, orders: Iterable[Order]) -> Path:
    """Fill the store's shop, and tell workers where it is. A store that cannot be used gets none."""
    async with rt:
        [known] = (await ops.settings(rt))[SHOP.name]
        if "://" in str(rt.location):
            path = Path(known.value or f"desk-{uuid4().hex[:8]}-shop.db").resolve()
        else:
            store = Path(str(rt.location)).expanduser().resolve()
            path = store.with_name(f"{store.name.removesuffix('.db')}-shop.db")
        Shop(path).stock(orders)
        if known.value != str(path):
            await ops.set_setting(rt, SHOP, str(path), by="sennit demo")
    return path


async def submit(rt: Runtime, ticket: IncomingTicket) -> Run[Any]:
    """Run a ticket. Its id makes the run's, so one that comes again finds its run and repeats nothing."""
    content = {"customer_id": ticket.customer_id, "order_id": ticket.order_id, "message": ticket.message}
    run_id = f"ticket-{ticket.ticket_id}"
    # As its caller, a customer sees no private field and cannot answer for staff.
    customer = Caller(ticket.customer_id or f"guest-{ticket.ticket_id}")
    run: Run[Any] | None
    try:
        # Whoever wrote the ticket may never have seen the confirmation that a "yes" in it would answer.
        context = {"may_confirm": False}
        run = await rt.start("desk", content, customer.id, run_id, caller=customer, context=context)
    except Conflict:  # The id is another customer's.
        run = None
    if run is None or any(run.input.get(name, "") != value for name, value in content.items()):
        raise Conflict(
            f"ticket {ticket.ticket_id!r} is in this store already, with another customer, order or message. "
            "Give it a new id, or use another --store."
        )
    if run.status == "failed":
        await rt.resume(run.id)
    return await rt.wait(run.id)


async def run_all(
    rt: Runtime, tickets: list[IncomingTicket], report: Report
) -> AsyncGenerator[Outcome, None]:
    """Yield the outcomes in the order given. Customers are served side by side, and their tickets in turn."""
    slots = asyncio.Semaphore(CONCURRENCY)

    async def serve(ticket: IncomingTicket, before: "asyncio.Task[Outcome] | None") -> Outcome:
        if before:
            await asyncio.wait([before])
        async with slots:
            return await outcome_of(rt, await submit(rt, ticket))

    tasks: list[asyncio.Task[Outcome]] = []
    last: dict[str, asyncio.Task[Outcome]] = {}
    for ticket in tickets:
        last[ticket.customer_id] = task = asyncio.create_task(serve(ticket, last.get(ticket.customer_id)))
        tasks.append(task)
    try:
        for ticket, task in zip(tickets, tasks, strict=True):
            try:
                yield await task
            except (Conflict, Forbidden) as error:
                report(f"{ticket.place}: {error}")
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def outcome_of(rt: Runtime, run: Run[Any]) -> Outcome:
    """Read a ticket's outcome from the journal, because a waiting run has no output yet."""
    intent, models = None, dict[str, str]()
    warnings: dict[str, bool] = {}  # whether each is expected
    async for event in rt.events(run.id):
        if event.kind == "model" and event.name not in advice.NAMES:
            models["reply" if event.name == "reply" else "triage"] = event.details["model"]
        elif event.kind == "agent" and event.name in ("triage", "guess"):
            intent = event.value["intent"]
        elif event.kind in ("retry", "error") and event.name in ("triage", "reply", *advice.NAMES):
            warnings[event.value["message"]] = event.value["type"] == UnsupportedLanguage.__name__
            if event.kind == "error" and event.name == "reply":
                models["reply"] = "rules:templates"
    question = run.questions[0] if run.questions else None
    message = run.input["message"]
    if run.error:
        warnings.clear()
    return Outcome(
        ticket_id=run.id.removeprefix("ticket-"),
        run_id=run.id,
        customer_id=run.input["customer_id"],
        message=message,
        intent=intent,
        status=run.status,
        reply=run.output.reply if run.status == "done" else _interim_reply(message, question),
        waiting_for=(question.to or "customer") if question else None,
        question_id=question.id if question else None,
        handed_over=question is not None and policy.claim_of(question) is None,
        triage_model=models.get("triage"),
        reply_model=models.get("reply") if run.status == "done" else None,
        error=run.error.message if run.error else None,
        warnings=list(warnings),
        expected_warnings=[text for text, is_expected in warnings.items() if is_expected],
    )


def _interim_reply(message: str, question: Question | None) -> str:
    """Return what the customer is told while the run waits. It is never a question meant for staff."""
    if question is None:
        return replies.say("failed", message)
    if question.to is None:
        return question.prompt
    claim = policy.claim_of(question)
    return replies.say("approving" if claim else "person", message, claim)
