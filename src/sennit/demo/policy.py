"""Holds the shop's rules: what follows from a message, its order, and the requests that are already open."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from sennit import ApprovalRequest, Private, Question
from sennit.demo.chinese import translations
from sennit.demo.replies import say
from sennit.demo.shop import Claim, CustomerId, Order
from sennit.demo.triage import Intent

STAFF_APPROVE_ABOVE = 500

_APPROVALS = {
    "refund": "Refund {amount:.2f} for order {order_id}?",
    "cancel": "Cancel order {order_id} and pay back {amount:.2f}?",
}
_ASKS_FOR_NEWS = re.compile(
    r"\W*(hi|hello)?\W*((is there )?any (news|updates?|progress)( yet| on (it|this|that))?"
    r"|(what is|what's) (the status|happening)|status|still waiting|how much longer"
    r"|how long (will|does) (it|this|that) take"
    r"|(is it|has it been) (approved|done)( yet)?"
    r"|(有|有没有)(消息|进展|结果)了?吗?|(处理得?|进度)?怎么样了|(处理)?好了吗|还要等?多久)\W*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Decision:
    """A decision is the node that a ticket goes to next, and what that node needs."""

    next: Literal["confirm", "reply", "person"]
    reply: str = ""
    claim: Claim | None = None
    reason: str = ""
    """Only staff see the reason."""


class Case(BaseModel):
    """What a person is shown when a ticket is handed over."""

    customer_id: CustomerId
    message: str
    order: Order | None
    reason: Annotated[str, Private("staff"), Field(title="Why it was handed over")]


def needs_staff(claim: Claim) -> bool:
    return claim.action != "exchange" and (claim.amount > STAFF_APPROVE_ABOVE or bool(claim.warning))


def approval_for(claim: Claim) -> ApprovalRequest | None:
    """Word the question for staff, if they have to be asked. They may pay less, and change nothing else."""
    if not needs_staff(claim):
        return None
    prompt = _APPROVALS[claim.action].format(amount=claim.amount, order_id=claim.order_id)
    is_large = claim.amount > STAFF_APPROVE_ABOVE
    reason = f"Staff approve every payout above {STAFF_APPROVE_ABOVE}." if is_large else claim.warning
    return ApprovalRequest(
        prompt,
        to="staff",
        reason=reason,
        editable={"claim.amount": Field(gt=0, le=claim.amount)},
        hidden=["shop"],
        translations=translations(prompt, reason, claim.warning, claim.note),
    )


def claim_of(question: Question) -> Claim | None:
    """Return the claim behind a confirmation or an approval, or None for any other question."""
    about = question.about
    return Claim.model_validate(about["claim"]) if isinstance(about, dict) and "claim" in about else None


def open_claims(message: str, questions: Iterable[Question]) -> dict[str, str]:
    """Say where each open claim stands, in words for the customer, by the id of its order."""
    return {
        claim.order_id: say("approving", message, claim) if question.to else question.prompt
        for question in questions
        if (claim := claim_of(question))
    }


def confirmations(customer_id: str, questions: Iterable[Question]) -> list[Question]:
    """Return the questions in which this customer is asked to confirm a claim, oldest first."""
    return [
        question
        for question in questions
        if question.to is None and (claim := claim_of(question)) and claim.customer_id == customer_id
    ]


def shown_last(asked: list[Question], run_id: str, reply: str) -> Question | None:
    """Return the confirmation that a run has put, or else the last one that its reply repeats."""
    own = (question for question in asked if question.run_id == run_id)
    repeated = (question for question in asked if question.prompt in reply)
    return next(own, None) or max(repeated, key=lambda question: reply.rfind(question.prompt), default=None)


def decide(message: str, intent: Intent, sure: bool, order: Order | None, asked: list[Question]) -> Decision:
    waiting = open_claims(message, asked)

    def answer(*sentences: str) -> Decision:
        return Decision("reply", " ".join([*sentences, *waiting.values()]))

    if waiting and _ASKS_FOR_NEWS.fullmatch(message[:100]):
        return answer()
    if order and order.id in waiting and intent in ("refund", "cancel", "exchange"):
        return Decision("reply", waiting[order.id])
    if not sure:
        return Decision("person", reason=f"Triage is unsure. Its best guess is {intent}.")
    if intent == "human":
        return Decision("person", reason="The customer asked for a person.")
    if intent == "other":
        return answer(say("other", message))
    if order is None:
        return Decision("person", reason="The message does not point to one order of this customer's.")
    if order.flaw:
        return Decision("person", reason=order.flaw)
    if (done := order.receipt) and (done.action != "exchange" or intent == "exchange"):
        return answer(say(done.action, message, done), say("final", message))
    if intent == "delivery":
        return answer(say("delivery", message, order_id=order.id))
    if done:
        return Decision(
            "person", reason="An exchange is booked for this order, so it cannot be paid out too."
        )
    claim = Claim(
        action=intent,
        order_id=order.id,
        customer_id=order.customer_id,
        amount=order.total,
        warning=order.warning,
    )
    return Decision("confirm", claim=claim)
