"""The support chat example, over real HTTP and under the crash matrix."""

import asyncio
import runpy
import sys
from contextlib import AsyncExitStack
from importlib import import_module
from types import SimpleNamespace

import httpx2
import pytest

from sennit import Caller, Runtime
from sennit.errors import Forbidden, NotFound
from sennit.testing import FakeClock, crash_matrix
from tests.examples.test_examples import EXAMPLES
from tests.mock_provider import MockProvider, calls

THANKS = "Thank you, we have received $19.99 for order 1001."
NOT_YET = "Order 1001 is not paid yet. The link in your email still works."
PAID = "Order 1001 is paid already."


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return import_module("support_chat")


@pytest.fixture
async def site(example, store):
    shop, clock = example.Shop(), FakeClock()
    rt = Runtime(store, [example.make_team()], deps=shop, clock=clock)
    async with example.serving(example.make_app(rt, shop)) as address, AsyncExitStack() as clients:

        async def sign_in(tenant, user):
            return await clients.enter_async_context(await example.sign_in(rt, address, tenant, user))

        async def webhook(tenant="acme", cents=1999):
            payment = example.Payment(id="evt_1", order_id="1001", cents=cents)
            return (await example.send_webhook(address, shop, tenant, payment)).status_code

        ann = await sign_in("acme", "ann")
        yield SimpleNamespace(
            shop=shop, clock=clock, address=address, ann=ann, sign_in=sign_in, webhook=webhook
        )


def reply(run):
    return run.output["output"]


async def test_tools_find_only_the_callers_own_orders(site):
    globex, bob = await site.sign_in("globex", "ann"), await site.sign_in("acme", "bob")
    ours = await site.ann.run("support", "Where is 1001?", "t")
    assert reply(ours) == "Your order is at the depot."
    assert reply(await globex.run("support", "Where is 1001?", "t")) == "Your order is on a ship."
    assert reply(await bob.run("support", "Where is 1001?", "b")) == "You have no such order."
    with pytest.raises(NotFound):
        await globex.get(ours.id)


async def test_the_specialist_keeps_the_thread(site):
    assert reply(await site.ann.run("support", "Where is my parcel?", "t")) == "What is the order's number?"
    assert reply(await site.ann.run("support", "1002", "t")) == "Your order is being packed."


async def test_the_stream_has_tool_progress_and_tokens_but_no_results(site):
    run = await site.ann.start("support", "Pay 1001", "t")
    items = []
    async for item in site.ann.stream(run.id, through_waits=True):
        items.append(item)
        if item.kind == "waiting":
            await site.webhook()
    assert [(call.tool, call.state) for item in items if item.seq for call in item.tools] == [
        (tool, state) for tool in ("transfer_to_billing", "take_payment") for state in ("started", "ended")
    ]
    assert "".join(item.text for item in items if item.kind == "delta") == THANKS
    assert "at the depot" not in str(items)


async def test_a_webhook_before_the_message_is_found_in_the_database(site):
    assert await site.webhook() == 204
    assert (reply(await site.ann.run("support", "Pay 1001", "t")), site.shop.links) == (PAID, {})


async def test_a_webhook_before_the_wait_is_not_lost(site):
    sending, sent = asyncio.Event(), asyncio.Event()

    async def slow_link(*_):
        sending.set()
        await sent.wait()

    site.shop.send_link = slow_link
    run = await site.ann.start("support", "Pay 1001", "t")
    await sending.wait()
    await site.webhook()
    sent.set()
    assert reply(await site.ann.wait(run.id)) == THANKS


async def test_a_webhook_during_the_wait_ends_only_its_tenants(site):
    globex = await site.sign_in("globex", "ann")
    ours, theirs = [await client.run("support", "Pay 1001", "t") for client in (site.ann, globex)]
    assert reply(await site.ann.run("support", "Where is 1002?", "t")) == "Your order is being packed."
    assert [await site.webhook(), await site.webhook()] == [204, 204]
    assert reply(await site.ann.wait(ours.id)) == THANKS
    assert (await globex.wait(theirs.id)).status == "waiting"


async def test_a_webhook_after_the_wait_counts_for_the_next_message(site):
    run = await site.ann.run("support", "Pay 1001", "t")
    site.clock.advance(16 * 60)
    assert await site.webhook() == 204
    assert reply(await site.ann.wait(run.id)) == NOT_YET
    assert reply(await site.ann.run("support", "I have paid 1001", "t")) == PAID


async def test_nobody_else_can_say_that_an_order_is_paid(site):
    run = await site.ann.run("support", "Pay 1001", "t")
    payment = {"id": "evt_1", "order_id": "1001", "cents": 1999}
    async with httpx2.AsyncClient(base_url=site.address, trust_env=False) as http:
        for tenant in ("acme", "nobody"):
            sent = await http.post(f"/webhooks/{tenant}/payments", json=payment, headers={"X-Signature": "0"})
            assert sent.status_code == 401
    with pytest.raises(Forbidden):
        await site.ann.publish("paid:1001", payment)
    assert await site.webhook(cents=1) == 422
    assert (await site.ann.wait(run.id)).status == "waiting"


async def test_an_edit_ends_the_old_wait_and_sends_no_second_link(site):
    typo = await site.ann.run("support", "pay 1001 plaese", "t")
    edit = await site.ann.run("support", "Pay 1001, please", "t", replacing=typo.id)
    await site.webhook()
    await site.ann.wait(edit.id)
    assert (await site.ann.get(typo.id)).status == "cancelled"
    assert list(site.shop.links.values()) == [("acme", "1001")]
    said = [item.text for item in await site.ann.transcript("t") if item.role != "tool"]
    assert said == ["Pay 1001, please", THANKS]


ANN = Caller("ann", "acme")


def publish(rt, run):
    payment = {"id": "evt_1", "order_id": "1001", "cents": 1999}
    return rt.publish("paid:1001", payment, id="evt_1", tenant="acme")


def edit(rt, run):
    return rt.start("support", "Pay 1001, please", "t", "edit", caller=ANN, replacing=run.id)


@pytest.mark.slow
@pytest.mark.parametrize(
    "then, outcome",
    [([(60, publish)], THANKS), ([publish], NOT_YET), ([(30, edit), (60, publish)], "cancelled")],
    ids=["during", "after", "edited"],
)
async def test_no_crash_sends_a_second_link_or_changes_the_reply(example, then, outcome):
    matrix = await crash_matrix(
        example.make_team(),
        "Pay 1001",
        thread="t",
        caller=ANN,
        deps=example.Shop,
        observe=lambda shop: list(shop.links.values()),
        then=then,
    )
    run = matrix.run
    assert (run.output.output if run.status == "done" else run.status) == outcome
    assert matrix.world == [("acme", "1001")]


def printed_by_the_command(monkeypatch, capsys, *options):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr(sys, "argv", ["support_chat", *options])
    runpy.run_path(str(EXAMPLES / "support_chat.py"), run_name="__main__")
    return capsys.readouterr().out


def test_the_command_plays_a_conversation_on_rules(monkeypatch, capsys):
    printed = printed_by_the_command(monkeypatch, capsys)
    assert "rules answer in a model's place" in printed and "None" not in printed
    assert printed.count("billing: Thank you, we have received $45.00 for order 1002.") == 1
    assert "Payment links sent: 1." in printed


def test_the_command_takes_a_model(monkeypatch, capsys):
    paying = [calls(("transfer_to_billing", {})), calls(("take_payment", {"order_id": "1002"})), "All paid."]
    with MockProvider("Hello.", "Hello.", "Which order?", *paying) as server:
        monkeypatch.setenv("VLLM_BASE_URL", server.url)
        printed = printed_by_the_command(monkeypatch, capsys, "--model", "vllm:mock")
    assert "billing: All paid." in printed and "$45.00" in str(server.requests[-1])
