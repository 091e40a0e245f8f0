"""A support chat for two shops, inside a FastAPI app that also takes their payment webhooks.

Copy `make_team` and `make_app`. `Shop` stands in for your database and your payment provider, the rules stand
in for a model, and `main` serves the app on loopback and plays its customers.
"""

import asyncio
import hmac
import json
import re
import secrets
import socket
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Annotated

import httpx2
import uvicorn
from fastapi import FastAPI, Header, HTTPException, Request
from pydantic import BaseModel
from terminal import launch

import sennit
from sennit import Agent, Chat, Runtime, effect, flow, ops, step
from sennit.client import Client, Event
from sennit.models import Rules, ToolCall
from sennit.server import create_app

TIME_TO_PAY = timedelta(minutes=15)


@dataclass
class Order:
    customer: str
    cents: int
    delivery: str
    is_paid: bool = False


class Payment(BaseModel):
    """This is the body of the payment provider's webhook."""

    id: str
    order_id: str
    cents: int


class Shop:
    """Both tenants' data. They use the same order numbers, and each has a customer named ann."""

    def __init__(self):
        self.orders = {
            ("acme", "1001"): Order("ann", 1999, "at the depot"),
            ("acme", "1002"): Order("ann", 4500, "being packed"),
            ("acme", "1003"): Order("bob", 700, "delivered"),
            ("globex", "1001"): Order("ann", 12000, "on a ship"),
        }
        self.webhook_secrets = {tenant: secrets.token_bytes(32) for tenant in ("acme", "globex")}
        self.links = {}

    async def send_link(self, tenant, order_id, key):
        """Email a payment link. Like a real provider, it sends only one for each key."""
        self.links.setdefault(key, (tenant, order_id))

    def signature(self, tenant, body):
        return hmac.new(self.webhook_secrets[tenant], body, "sha256").hexdigest()


# The tools. A model chooses the order's number, but never the tenant or the customer.


@step
async def find_order(order_id: str) -> Order | None:
    """Look up one of the customer's orders by its number. Gives null if they have no such order."""
    here = sennit.current()
    order = sennit.deps(Shop).orders.get((here.tenant, order_id))
    return replace(order) if order and order.customer == here.caller.id else None


@effect
async def send_payment_link(order_id: str, idempotency_key: str) -> None:
    await sennit.deps(Shop).send_link(sennit.current().tenant, order_id, idempotency_key)


@flow
async def take_payment(order_id: str) -> str:
    """Email the customer a link to pay for an order, and wait for their payment."""
    if (order := await find_order(order_id)) is None:
        return f"You have no order {order_id}."
    if order.is_paid:  # A wait gets only the events since its run began.
        return f"Order {order_id} is paid already."
    await send_payment_link(order_id)
    payment = await sennit.wait_for(f"paid:{order_id}", Payment, timeout=TIME_TO_PAY, default=None)
    if payment is None:
        return f"Order {order_id} is not paid yet. The link in your email still works."
    return f"Thank you, we have received ${payment.cents / 100:.2f} for order {order_id}."


def make_team(model=None):
    """Triage hands each customer to a specialist, who keeps the thread until the subject changes."""
    triage = Agent(
        "triage",
        description="Greets the customer.",
        instructions="Hand payments to billing, and parcels to delivery. Otherwise ask what they need.",
        model=model or Rules(triage_rules),
    )
    billing = Agent(
        "billing",
        description="Takes payments for orders.",
        instructions="Take the payment for the order that the customer names, and tell them the result.",
        model=model or Rules(billing_rules),
        tools=[take_payment],
    )
    delivery = Agent(
        "delivery",
        description="Says where an order is.",
        instructions="Look up the order that the customer names, and say where it is.",
        model=model or Rules(delivery_rules),
        tools=[find_order],
    )
    return Chat([triage, billing, delivery], speaker="handoff", name="support")


def make_app(rt, shop):
    """Return your app, with Sennit's API under /agents. To let your own logins in, pass it a `jwt=`."""

    @asynccontextmanager
    async def lifespan(_):
        async with rt:
            yield

    app = FastAPI(lifespan=lifespan)
    app.mount("/agents", create_app(rt, expose=["support"]))

    @app.post("/webhooks/{tenant}/payments", status_code=204)
    async def paid(tenant: str, payment: Payment, request: Request, x_signature: Annotated[str, Header()]):
        body = await request.body()
        if tenant not in shop.webhook_secrets or not hmac.compare_digest(
            x_signature.encode(), shop.signature(tenant, body).encode()
        ):
            raise HTTPException(401, "The signature is wrong.")
        order = shop.orders.get((tenant, payment.order_id))
        if order is None or order.cents != payment.cents:
            raise HTTPException(422, "No order has this number and amount.")
        # The database comes first: it tells the runs that begin later, and the event those under way.
        order.is_paid = True
        await rt.publish(f"paid:{payment.order_id}", payment, id=payment.id, tenant=tenant)

    return app


# Rules that answer in a model's place. They know a few English words, and nothing else.


def specialist_for(text):
    if re.search(r"\bpa(y|id)", text, re.IGNORECASE):
        return "billing"
    return "delivery" if re.search(r"where|parcel|deliver", text, re.IGNORECASE) else None


def customers_words(messages):
    return next(message.content for message in reversed(messages) if message.role == "user")


def triage_rules(messages):
    if specialist := specialist_for(customers_words(messages)):
        return ToolCall.of(f"transfer_to_{specialist}")
    return "Hello. Is it about a payment or a delivery?"


def first_move(name, tool, messages):
    said = customers_words(messages)
    if (specialist := specialist_for(said)) not in (name, None):
        return ToolCall.of(f"transfer_to_{specialist}")
    number = re.search(r"\d+", said)
    return ToolCall.of(tool, order_id=number[0]) if number else "What is the order's number?"


def billing_rules(messages):
    if messages[-1].role == "tool":
        return messages[-1].content
    return first_move("billing", "take_payment", messages)


def delivery_rules(messages):
    if messages[-1].role == "tool":
        order = json.loads(messages[-1].content)
        return f"Your order is {order['delivery']}." if order else "You have no such order."
    return first_move("delivery", "find_order", messages)


# What a browser and the payment provider would do.


@asynccontextmanager
async def serving(app):
    """Serve the app on a free port of this machine, and yield its address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off"))
        async with app.router.lifespan_context(app):
            task = asyncio.create_task(server.serve([listener]))
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                server.should_exit = True
                await task


async def sign_in(rt, address, tenant, user):
    key, _ = await ops.create_key(rt, tenant=tenant, user=user)
    return Client(f"{address}/agents", key)


async def send_webhook(address, shop, tenant, payment):
    body = payment.model_dump_json().encode()
    headers = {"Content-Type": "application/json", "X-Signature": shop.signature(tenant, body)}
    async with httpx2.AsyncClient(trust_env=False) as http:
        return await http.post(f"{address}/webhooks/{tenant}/payments", content=body, headers=headers)


async def show(client, run, after=0):
    """Print tool progress and replies until the run ends or waits. Return the place to go on from."""
    is_mid_reply = False
    async for item in client.stream(run.id, after):
        if item.kind == "delta" and item.text:
            print(item.text if is_mid_reply else f"  {item.name}: {item.text}", end="", flush=True)
            is_mid_reply = True
        elif isinstance(item, Event):
            after = item.seq
            # An answer whose tokens came before we listened. One that hands off has no text.
            if item.voice == "answer" and item.value and not is_mid_reply:
                print(f"  {item.name}: {item.value}")
            if is_mid_reply and (item.voice == "answer" or item.tools):
                print()
                is_mid_reply = False
            for call in item.tools:
                print(f"  [{call.tool} {call.state}]")
    if (run := await client.get(run.id)).status != "done":
        print(f"  [the run is {run.status}]")
    return after


async def main(model, store):
    shop, thread = Shop(), f"chat-{secrets.token_hex(8)}"
    rt = Runtime(store, [make_team(model)], deps=shop)
    async with (
        serving(make_app(rt, shop)) as address,
        await sign_in(rt, address, "acme", "ann") as at_acme,
        await sign_in(rt, address, "globex", "ann") as at_globex,
    ):
        print("ann at globex: Where is order 1001?")
        await show(at_globex, await at_globex.start("support", "Where is order 1001?", thread))
        print("ann at acme: Where is order 1001?")
        await show(at_acme, await at_acme.start("support", "Where is order 1001?", thread))

        print("ann at acme: I want to pay for 1003")
        await show(at_acme, typo := await at_acme.start("support", "I want to pay for 1003", thread))
        print("She edits that to: I want to pay for 1002")
        run = await at_acme.start("support", "I want to pay for 1002", thread, replacing=typo.id)
        seen = await show(at_acme, run)

        print("The payment's webhook arrives, twice.")
        payment = Payment(id=f"evt_{secrets.token_hex(8)}", order_id="1002", cents=4500)
        for _ in range(2):
            (await send_webhook(address, shop, "acme", payment)).raise_for_status()
        await show(at_acme, run, seen)

        print(f"\nPayment links sent: {len(shop.links)}. Her transcript at acme:")
        for item in await at_acme.transcript(thread):
            print(f"  {item.role}: {item.text}")


if __name__ == "__main__":
    launch(main, __doc__)
