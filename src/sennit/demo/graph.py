"""Builds an after-sales desk as a graph. Each message is a run, and each customer is a thread."""

import operator
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

import sennit
from sennit import END, START, Agent, Command, Graph, Keep, Private, ask, effect, pending, step
from sennit.demo import advice, chinese, policy, replies, triage
from sennit.demo.keywords import yes_or_no
from sennit.demo.shop import Claim, Order, Receipt, Refused, shop_of_run, shop_path
from sennit.errors import Rejected
from sennit.models import Model, Rules


class Ticket(BaseModel):
    """The state of one run: a customer's message, and what the desk has made of it so far."""

    model_config = ConfigDict(json_schema_extra={"translations": {"zh": dict(chinese.FORM)}})

    customer_id: Annotated[str, Field(title="Customer ID")]
    message: str
    order_id: Annotated[str, Field(title="Order ID")] = ""
    intent: triage.Intent = "other"
    sure: bool = False
    order: Order | None = None
    claim: Claim | None = None
    reason: Annotated[str, Private("staff")] = ""
    reply: str = ""
    shop: Annotated[str, Private("staff")] = ""  # Its path, so that any process can carry the run on.
    discussed: Annotated[dict[str, str], operator.or_, Keep] = {}  # The order of each topic so far.
    thread_of: Annotated[str | None, Keep] = None  # The customer of the thread's first message.


@step(attempts=3, timeout=15)
def lookup(shop: str, customer_id: str, order_id: str, message: str, earlier: str) -> Order | None:
    return shop_of_run(shop).find(customer_id, order_id, message, earlier)


once_per_order = effect(
    once=lambda shop, claim: claim.order_id,
    approve=lambda shop, claim: policy.approval_for(claim),
    fails=Refused,
    attempts=3,
)


@once_per_order
def refund(shop: str, claim: Claim, *, idempotency_key: str) -> Receipt:
    return shop_of_run(shop).settle("refund", claim, idempotency_key)


@once_per_order
def cancel(shop: str, claim: Claim, *, idempotency_key: str) -> Receipt:
    return shop_of_run(shop).settle("cancel", claim, idempotency_key)


@once_per_order
def exchange(shop: str, claim: Claim, *, idempotency_key: str) -> Receipt:
    return shop_of_run(shop).settle("exchange", claim, idempotency_key)


ACTIONS = {"refund": refund, "cancel": cancel, "exchange": exchange}


async def admit(t: Ticket) -> Command:
    """Keep a thread to one customer, and tell a plain yes or no from a new request."""
    if t.thread_of not in (None, t.customer_id):
        return Command({"reply": replies.say("stranger", t.message)}, END)
    is_answer = yes_or_no(t.message) is not None and sennit.current().context.get("may_confirm", True)
    claimed = {"thread_of": t.customer_id} if t.thread_of is None else {}
    return Command(claimed, "take_answer" if is_answer else "triage")


async def take_answer(t: Ticket) -> Command:
    """Give a yes or no to the confirmation that was shown last, and never to one that was not shown."""
    # A claim's warning is for staff, and its class keeps it private from here on.
    asked = policy.confirmations(t.customer_id, sennit.declassify(await pending("staff")))
    before = next((turn for turn in await sennit.history(last=1) if isinstance(turn.input, dict)), None)
    last_reply = getattr(before.output, "reply", "") if before else ""
    shown = policy.shown_last(asked, before.run_id, last_reply) if before else None
    if shown and await sennit.answer(shown, is_yes := yes_or_no(t.message)):
        claim = policy.claim_of(shown)
        assert claim
        return Command({"claim": claim, "reply": await outcome(claim, bool(is_yes), shown.prompt)}, "reply")
    if asked and not shown:
        return Command({"reply": asked[-1].prompt}, END)
    if shown or (before and yes_or_no(before.input.get("message", "")) is not None):  # late, or sent twice
        return Command({"reply": replies.say("nothing", t.message)}, END)
    return Command(goto="triage")


async def outcome(claim: Claim, is_confirmed: bool, prompt: str) -> str:
    """Say what comes of an answer. The run that asked goes on only after this one, too late for a reply.

    So this run makes the effect, and `once=` gives that run the same receipt. Staff are left to that run.
    """
    if not is_confirmed or policy.needs_staff(claim):
        return replies.say("approving" if is_confirmed else "dropped", prompt, claim)
    try:
        receipt = await ACTIONS[claim.action](await shop_path(), claim)
    except Refused:
        return replies.say("person", prompt)
    return replies.say(receipt.action, prompt, receipt)


async def find_order(t: Ticket) -> dict[str, Any]:
    earlier = t.discussed.get(t.intent) or t.discussed.get("last", "")
    shop = await shop_path()
    order = await lookup(shop, t.customer_id, t.order_id, t.message, earlier)
    if order is None or (t.intent in ("human", "other") and not order.named):
        return {}
    return {"shop": shop, "order": order, "discussed": {t.intent: order.id, "last": order.id}}


async def decide(t: Ticket) -> Command:
    decision = policy.decide(t.message, t.intent, t.sure, t.order, await pending())
    return Command(
        {"claim": decision.claim, "reason": decision.reason, "reply": decision.reply}, decision.next
    )


async def confirm(t: Ticket) -> Command:
    assert t.claim
    prompt = replies.say("confirm", t.message, t.claim)
    english, in_chinese = replies.in_both("confirm", t.claim)
    translations = {"en": {prompt: english}, "zh": chinese.translations()["zh"] | {prompt: in_chinese}}
    about, week = {"claim": t.claim}, timedelta(days=7)
    if await ask(prompt, bool, about=about, timeout=week, default=False, translations=translations):
        return Command(goto="advise" if policy.needs_staff(t.claim) else "act")
    return Command({"reply": replies.say("dropped", t.message, t.claim)}, "reply")


async def act(t: Ticket) -> Command:
    assert t.claim
    try:
        receipt = await ACTIONS[t.claim.action](t.shop, t.claim)
    except Rejected:
        return Command({"reply": replies.say("rejected", t.message, t.claim)}, "reply")
    except Refused as refusal:
        return Command({"reason": str(refusal)}, "person")
    # From the shop's receipt, and not from the request: it says what really happened.
    return Command({"reply": replies.say(receipt.action, t.message, receipt)}, "reply")


async def person(t: Ticket, error: Exception | None = None) -> dict[str, Any]:
    reason = f"The lookup failed: {error}" if error else t.reason
    case = policy.Case(customer_id=t.customer_id, message=t.message, order=t.order, reason=reason)
    translations = chinese.translations(reason, *((t.order.warning, t.order.flaw) if t.order else ()))
    prompt = "What shall we tell this customer?"
    return {"reply": await ask(prompt, str, about=case, to="staff", translations=translations)}


def build_desk(model: Model | None = None) -> Graph[Ticket]:
    """Build the graph, whose Runtime needs a Shop as its deps.

    With no model, triage is local, and the replies and the advice come from rules.
    """
    sorter = Agent("triage", model=model or triage.local(), instructions=triage.PROMPT, output=triage.Triage)
    guesser = Agent("guess", model=triage.KEYWORDS, output=triage.Triage)
    writer = Agent("reply", model=model or Rules(replies.templates), instructions=replies.PROMPT)

    async def advise(t: Ticket) -> dict[str, Any]:
        assert t.claim
        note = await advice.note_for(t.shop, t.message, t.claim, model)  # A Chat, and then a Crew.
        return {"claim": t.claim.model_copy(update={"note": note})}

    async def reply(t: Ticket) -> dict[str, Any]:
        draft = await writer({"message": t.message, "facts": t.reply})
        return {"reply": replies.vetted(draft, facts=t.reply)}

    about = "Answers a customer's message about an order."
    graph = Graph(Ticket, name="desk", inputs=["customer_id", "message", "order_id"], description=about)
    graph.add_node(admit, destinations=["triage", "take_answer", END])
    graph.add_node(take_answer, destinations=["triage", "reply", END])
    graph.add_node("triage", sorter, input=lambda t: t.message, output=dict, on_error="guess")
    graph.add_node("guess", guesser, input=lambda t: t.message, output=lambda g: {"intent": g.intent})
    graph.add_node(find_order, on_error="person")
    graph.add_node(decide, destinations=["confirm", "reply", "person"])
    graph.add_node(confirm, destinations=["advise", "act", "reply"])
    graph.add_node(advise, on_error="act", writes=["claim"])  # Staff are asked, with a note or without.
    graph.add_node(act, destinations=["reply", "person"])
    graph.add_node(person)
    graph.add_node(reply, on_error=END)  # The facts then go out as they stand.
    graph.add_edge(START, "admit")
    graph.add_edge(["triage", "guess"], "find_order")
    graph.add_edge("find_order", "decide")
    graph.add_edge("advise", "act")
    graph.add_edge(["reply", "person"], END)
    return graph
