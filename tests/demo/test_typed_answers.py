"""A yes or no that comes as a message on the thread, as it does over the API and from the console."""

import asyncio

import pytest

from sennit import Caller
from sennit.demo import build_desk
from sennit.demo.shop import Shop
from sennit.testing import crash_matrix
from tests.demo.desk_kit import ORDERS, open_desk, settled


@pytest.fixture
async def desk(tmp_path):
    async with open_desk(tmp_path) as desk:
        yield desk


async def send(desk, message, customer="1"):
    ticket = {"customer_id": customer, "message": message}
    return await desk.rt.run("desk", ticket, thread="t", caller=Caller("app"))


@pytest.mark.parametrize(
    ("request_", "word", "reply"),
    [
        ("refund 5001", "yes", "Order 5001 has been refunded: 40.00."),
        ("订单 5001 退款", "是", "订单 5001 已退款 40.00。"),
    ],
)
async def test_the_reply_to_a_yes_is_the_receipt(desk, request_, word, reply):
    asking = await send(desk, request_)
    assert (await send(desk, word)).output.reply == reply
    assert (await desk.rt.wait(asking.id)).output.reply == reply
    assert desk.settled == [("5001", "refund", "40.00")]


async def test_a_no_drops_the_request(desk):
    asking = await send(desk, "refund 5001")
    assert "no change" in (await send(desk, "no")).output.reply
    assert (await desk.rt.wait(asking.id)).status == "done" and not desk.settled


async def test_a_yes_never_answers_for_staff(desk):
    asking = await send(desk, "refund 5003")
    assert "yet to approve" in (await send(desk, "yes")).output.reply
    await desk.rt.wait(asking.id)
    await send(desk, "yes")
    assert [question.to for question in await desk.rt.questions("t")] == ["staff"] and not desk.settled


async def test_a_yes_sent_twice_confirms_only_the_request_shown_last(desk):
    await send(desk, "refund 5001")
    await send(desk, "cancel 5002")
    _, second = await asyncio.gather(send(desk, "yes"), send(desk, "yes"))
    assert desk.settled == [("5002", "cancel", "500.00")]
    assert second.output.reply.startswith("Please confirm a refund")
    assert "refunded" in (await send(desk, "yes")).output.reply


async def test_a_second_yes_troubles_no_staff(desk):
    await send(desk, "refund 5001")
    await send(desk, "yes")
    assert (await send(desk, "yes")).output.reply == "Nothing is waiting for your confirmation."


async def test_a_yes_in_a_file_of_tickets_confirms_nothing(desk):
    await desk.say("refund 5001")
    await desk.say("yes")
    assert not desk.settled


@pytest.mark.parametrize("message", ["yes", "refund 6001"])
async def test_a_thread_belongs_to_its_first_customer(desk, message):
    asking = await send(desk, "refund 5001")
    assert "another customer's" in (await send(desk, message, customer="2")).output.reply
    assert await desk.rt.questions("t") == (await desk.rt.get(asking.id)).questions and not desk.settled


async def test_the_transcript_gives_the_receipt_once(desk):
    asking = await send(desk, "refund 5001")
    await send(desk, "yes")
    await desk.rt.wait(asking.id)
    items = await desk.rt.transcript("t", caller=Caller("app"))
    assert [item.role for item in items] == ["user", "question", "user", "assistant", "answer"]


@pytest.mark.slow
async def test_a_yes_refunds_once_whatever_crashes(tmp_path, monkeypatch):
    monkeypatch.setattr("sennit.demo.graph.timedelta", lambda days: None)  # the matrix skips to any deadline
    path = tmp_path / "shop.db"

    def new_shop():
        path.unlink(missing_ok=True)
        (shop := Shop(path)).stock(ORDERS)
        return shop

    async def ask(rt):
        await rt.run("desk", {"customer_id": "1", "message": "refund 5001"}, thread="t", id="asking")

    yes = {"customer_id": "1", "message": "yes"}
    result = await crash_matrix(
        build_desk(), yes, thread="t", setup=ask, deps=new_shop, observe=lambda _: settled(path)
    )
    assert "refunded" in result.run.output.reply and result.world == [("5001", "refund", "40.00")]
