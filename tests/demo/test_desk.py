import re

import pytest

from sennit import Approval, Caller
from sennit.demo import replies, triage
from sennit.demo.chat import Conversation
from sennit.demo.shop import Claim, Shop
from sennit.errors import Forbidden, InvalidValue, ModelError
from sennit.models.classifier import UnsupportedLanguage
from sennit.testing import Script
from tests.demo.desk_kit import ORDERS, open_desk

REFUND = {"intent": "refund", "sure": True}


@pytest.fixture
async def desk(tmp_path):
    async with open_desk(tmp_path) as desk:
        yield desk


async def test_500_needs_only_the_customer(desk):
    asked = await desk.say("refund please", order="5002")
    assert (asked.status, asked.waiting_for, desk.settled) == ("waiting", "customer", [])
    assert asked.reply == "Please confirm a refund of 500.00 for order 5002: yes or no?"
    done = await desk.answer(asked, True)
    assert done.reply == "Order 5002 has been refunded: 500.00."
    assert (done.triage_model, done.reply_model) == ("rules:keywords", "rules:templates")
    assert desk.settled == [("5002", "refund", "500.00")]


@pytest.mark.parametrize("action", ["refund", "cancel"])
async def test_above_500_needs_staff_too(desk, action):
    confirmed = await desk.answer(await desk.say(f"{action} it"), True)
    assert (confirmed.waiting_for, desk.settled) == ("staff", [])
    with pytest.raises(Forbidden):
        await desk.rt.answer(confirmed.question_id, True, by=Caller("1"))
    await desk.answer(confirmed, True)
    assert desk.settled == [("5003", action, "500.01")]


async def test_a_no_from_either_moves_nothing(desk):
    assert "no change" in (await desk.answer(await desk.say("refund"), False)).reply
    confirmed = await desk.answer(await desk.say("refund"), True)
    rejected = await desk.answer(confirmed, Approval(False, reason="SECRET"))
    assert "could not approve" in rejected.reply and "SECRET" not in rejected.reply
    assert desk.settled == []


async def test_the_reply_gives_the_amount_that_staff_allowed(desk):
    confirmed = await desk.answer(await desk.say("refund"), True)
    less = {"action": "refund", "order_id": "5003", "customer_id": "1", "amount": "100"}
    done = await desk.answer(confirmed, Approval(True, arguments={"claim": less}))
    assert done.reply == "Order 5003 has been refunded: 100.00."


@pytest.mark.parametrize(
    "edits", [{"claim": {"amount": "500.02"}}, {"claim": {"order_id": "5002"}}, {"shop": "x"}]
)
async def test_staff_may_only_lower_the_amount(desk, edits):
    confirmed = await desk.answer(await desk.say("refund"), True)
    with pytest.raises(InvalidValue):
        await desk.answer(confirmed, Approval(True, arguments=edits))
    assert [question.id for question in await desk.rt.questions()] == [confirmed.question_id]


async def test_all_that_staff_are_shown_has_its_chinese(desk):
    await desk.answer(await desk.say("cancel 5003"), True)
    await desk.say("I want a person", customer="2")
    await desk.say("refund 9999", customer="2")
    await desk.say("asdf", customer="2")
    questions = await desk.rt.questions(to="staff")
    assert len(questions) == 4
    for asked in questions:
        words = asked.about["claim"]["note"] if asked.reason else asked.about["reason"]
        titles = [label["title"] for label in asked.labels.values()]
        for text in filter(None, [asked.prompt, asked.reason, words, *titles]):
            assert not re.search("[A-Za-z]", asked.translations["zh"][text])
        assert "shop.db" not in str(vars(asked))


@pytest.mark.parametrize(
    "written",
    [
        "<b>Sorry!</b>",
        "<think>They seem upset",
        "**Sorry!**",
        "_Sorry_",
        "[Sorry](there)",
        "See example.com",
        "# Sorry",
        "- Sorry",
        "```\nSorry\n```",
        "Sorry&nbsp;indeed",
    ],
)
def test_a_reply_with_markup_is_not_sent(written):
    with pytest.raises(ValueError, match="markup"):
        replies.vetted(f"{written} Order A_1 is ours.", facts="Order A_1 is ours.")


def test_a_models_thinking_is_left_out_of_its_reply():
    assert replies.vetted("<think>Refund 5?</think>\n很抱歉。", facts="Order A_1.") == "很抱歉。 Order A_1."


async def test_an_order_is_paid_out_once(desk):
    await desk.answer(await desk.say("refund 5001"), True)
    for message in ("refund 5001", "cancel 5001", "exchange 5001"):
        again = await desk.say(message)
        assert again.status == "done" and again.reply.startswith(
            "Order 5001 has been refunded: 40.00. That was"
        )
    assert desk.settled == [("5001", "refund", "40.00")]


async def test_the_reply_follows_the_shop_when_another_action_came_first(desk):
    asked = await desk.say("cancel 5001")
    Shop(desk.shop).settle("refund", Claim(action="refund", order_id="5001", customer_id="1", amount=40), "k")
    assert (await desk.answer(asked, True)).reply == "Order 5001 has been refunded: 40.00."
    assert desk.settled == [("5001", "refund", "40")]


async def test_an_exchange_pays_nothing_and_a_refund_after_it_goes_to_a_person(desk):
    await desk.answer(await desk.say("exchange it"), True)
    assert (await desk.say("refund it")).handed_over
    assert desk.settled == [("5003", "exchange", "0")]


async def test_an_order_that_shrank_since_the_confirmation_goes_to_a_person(desk):
    asked = await desk.say("refund 5001")
    Shop(desk.shop).stock([ORDERS[0].model_copy(update={"total": 5})])
    assert (await desk.answer(asked, True)).handed_over and desk.settled == []


async def test_a_strangers_order_is_answered_like_one_that_does_not_exist(desk):
    tickets = [("refund 6001", ""), ("refund 6999", ""), ("refund", "6001"), ("where is order 6001", "")]
    tickets += [("refund 6001", "5001"), ("refund 5001 and 5002", ""), ("退款，订单号６００１", "")]
    outcomes = [await desk.say(message, order=order) for message, order in tickets]
    assert all(outcome.handed_over for outcome in outcomes) and desk.settled == []
    assert len({outcome.reply for outcome in outcomes[:-1]}) == 1
    assert "77.77" not in str([[event async for event in desk.rt.events(o.run_id)] for o in outcomes])


@pytest.mark.parametrize(
    ("message", "customer", "intent"),
    [
        ("refund or exchange?", "1", "exchange"),
        ("get me a human", "1", "human"),
        ("refund", "99", "refund"),
        ("refund", "", "refund"),
        ("refund", "4", "refund"),
    ],
)
async def test_what_goes_to_a_person(desk, message, customer, intent):
    outcome = await desk.say(message, customer)
    assert (outcome.intent, outcome.handed_over, outcome.waiting_for) == (intent, True, "staff")
    assert (await desk.answer(outcome, "We will ring you.")).reply == "We will ring you."


async def test_a_failing_lookup_goes_to_a_person(desk):
    desk.shop.unlink()
    outcome = await desk.say("refund")
    assert outcome.handed_over and not desk.shop.exists()
    assert "The lookup failed" in (await desk.rt.question(outcome.question_id)).about["reason"]


async def test_follow_ups_leave_the_approval_pending(desk):
    confirmed = await desk.answer(await desk.say("refund"), True)
    for message in ("Any news?", "where is my refund", "cancel it then", "hello", "where is my parcel"):
        outcome = await desk.say(message)
        assert outcome.status == "done" and "yet to approve a refund of 500.01" in outcome.reply
    assert [question.id for question in await desk.rt.questions()] == [confirmed.question_id]


async def test_a_customer_returns_to_the_first_of_three_topics(desk):
    await desk.answer(await desk.say("refund order 5001"), False)
    assert "5002" in (await desk.say("where is order 5002")).reply
    await desk.say("do you sell gift cards")
    assert "order 5001" in (await desk.say("I do want that refund after all")).reply
    assert "your order 5002" in (await desk.say("and where is my parcel")).reply


async def test_private_reasons_reach_only_staff(tmp_path):
    with Script([REFUND, *["Advice."] * 4, "Thank you for waiting.", REFUND]) as model:
        async with open_desk(tmp_path, model) as desk:
            confirmed = await desk.answer(await desk.say("refund", "3"), True)
            staff = Caller("s", roles=["staff"])
            assert "SECRET" in str(await desk.rt.questions(caller=staff))
            done = await desk.answer(confirmed, True)
            assert done.reply == "Thank you for waiting. Order 7001 has been refunded: 10.00."
            for outcome, caller in ((done, Caller("3")), (await desk.say("refund", "4"), Caller("4"))):
                seen = [event async for event in desk.rt.events(outcome.run_id, caller=caller)]
                assert "SECRET" not in str([seen, outcome, await desk.rt.get(outcome.run_id, caller=caller)])
    assert ["SECRET" in str(request) for request in model.requests] == [False, *[True] * 4, False, False]


@pytest.mark.parametrize("draft", ["Your money is back!", "已为您退款。", "You get 900.", ModelError("down")])
async def test_a_reply_that_claims_too_much_or_fails_gives_way_to_the_facts(tmp_path, draft):
    async with open_desk(tmp_path, Script([REFUND, draft])) as desk:
        done = await desk.answer(await desk.say("refund"), False)
    assert done.reply == "You did not confirm, so we have made no change to order 5003."
    assert done.reply_model == "rules:templates" and done.warnings


async def test_when_the_model_is_down_keywords_guess_and_a_person_decides(tmp_path):
    async with open_desk(tmp_path, Script([ModelError("down")])) as desk:
        outcome = await desk.say("cancel it")
    assert (outcome.intent, outcome.handed_over) == ("cancel", True)
    assert (outcome.triage_model, outcome.warnings) == ("rules:keywords", ["down"])


@pytest.mark.parametrize(("error", "expected"), [(UnsupportedLanguage, ["no"]), (ModelError, [])])
async def test_only_a_language_that_a_model_cannot_read_is_an_expected_warning(tmp_path, error, expected):
    async with open_desk(tmp_path, Script([error("no")])) as desk:
        outcome = await desk.say("cancel it")
    assert (outcome.warnings, outcome.expected_warnings) == (["no"], expected)


async def test_keywords_step_in_when_the_download_fails(tmp_path, monkeypatch):
    async def refuse(self, texts):
        raise ModelError("no download")

    monkeypatch.setattr(triage, "find_spec", lambda name: True)
    monkeypatch.setattr("sennit.models.LocalEmbedder.embed", refuse)
    async with open_desk(tmp_path) as desk:
        outcome = await desk.say("refund")
    assert (outcome.triage_model, outcome.waiting_for) == ("rules:keywords", "customer")


async def test_in_a_chat_yes_answers_the_confirmation_shown_last(desk):
    chat = Conversation("1")
    for text in ("yes", "refund 5001", "cancel 5002", "back to my refund"):
        await chat.turn(desk.rt, text)
    assert [outcome.reply for outcome in await chat.turn(desk.rt, "是的")] == [
        "Order 5001 has been refunded: 40.00.",
        "Please confirm cancelling order 5002, with 500.00 paid back: yes or no?",
    ]
    await chat.turn(desk.rt, "No.")
    assert desk.settled == [("5001", "refund", "40.00")]


async def test_in_a_chat_yes_never_answers_for_staff_and_their_answer_is_shown(desk):
    chat = Conversation("1")
    await chat.turn(desk.rt, "refund")
    [confirmed] = await chat.turn(desk.rt, "yes")
    await chat.turn(desk.rt, "yes")
    assert desk.settled == []
    await desk.answer(confirmed, True)
    assert [outcome.reply for outcome in await chat.turn(desk.rt)] == [
        "Order 5003 has been refunded: 500.01."
    ]
