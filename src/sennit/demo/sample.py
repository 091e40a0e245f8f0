"""Holds the built-in sample: made-up tickets and orders, and what its customers and staff answer."""

from contextlib import suppress
from pathlib import Path

from sennit import AlreadyAnswered, Runtime
from sennit.demo.files import Report, read_tickets
from sennit.demo.runner import Outcome, outcome_of, submit

TICKETS = Path(__file__).with_name("sample_tickets.csv")
ORDERS = Path(__file__).with_name("sample_orders.csv")
CHAT_CUSTOMER = "900008"
"""This customer has orders on both sides of the staff's limit, and no tickets."""
CAPTION = "Each reply is its ticket's latest. The customer confirmed S07 only after S10."
SCENES = {
    "A customer confirms a refund. It is paid once, however often they ask.": ["S01", "S02"],
    "A refund above 500 waits for staff, with no process running.": ["S03"],
}
"""These are the tickets that tell the sample's story, under the rule that they show."""

# By the ticket after which it is given: the ticket that is answered, by whom, and the answer.
_ANSWERS: dict[str, tuple[str, str, bool | str]] = {
    "S01": ("S01", "customer", True),
    "S03": ("S03", "customer", True),
    "S05": ("S05", "customer", True),
    "S06": ("S06", "customer", False),
    "S10": ("S07", "customer", True),
    "S12": ("S12", "staff", "We cannot find that order on your account. Please check the number."),
}


async def run(rt: Runtime, report: Report) -> list[Outcome]:
    """Put the sample through the desk, with its scripted answers, and return each ticket's last outcome."""
    outcomes: dict[str, Outcome] = {}
    for ticket in read_tickets(TICKETS, "utf-8", report):
        outcomes[ticket.ticket_id] = await outcome_of(rt, await submit(rt, ticket))
        await _answer_after(rt, outcomes, ticket.ticket_id)
    return list(outcomes.values())


async def _answer_after(rt: Runtime, outcomes: dict[str, Outcome], after: str) -> None:
    """Give the answer that follows this ticket, if its question is open, and bring `outcomes` up to date."""
    ticket_id, who, answer = _ANSWERS.get(after, ("", "", ""))
    asked = outcomes.get(ticket_id)
    if asked is None or asked.question_id is None or asked.waiting_for != who:
        return
    if (await rt.question(asked.question_id)).kind == "ask":
        with suppress(AlreadyAnswered):
            await rt.answer(asked.question_id, answer, by=f"sample {who}")
        outcomes[ticket_id] = await outcome_of(rt, await rt.wait(asked.run_id))
