"""The inbox in Chromium: what an approval says, the edits that it takes, and the note of its answer."""

import itertools
import json
import re

import jwt
import pytest
from playwright.sync_api import expect

from tests.live.browser import sign_in, tab
from tests.live.console.kit import press, served, visit
from tests.mock_provider import calls
from tests.server.site import start

NUMBERS = itertools.count()


def model(request):
    return "Done." if request["messages"][-1]["role"] == "tool" else calls(("wipe", {"disk": "sda"}))


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    with served(tmp_path_factory.mktemp("inbox"), "inbox_app.py:app", replies=model) as site:
        yield site


@pytest.fixture
def customer(site, tenant):
    return site.client("user", tenant=tenant, user="ann")


@pytest.fixture
def li(site, tenant):
    """The key of someone who may answer anything."""
    return site.key("operator", "staff", tenant=tenant, user="li")


@pytest.fixture
def either_li(token_for):
    """The same person's key, and then their JWT."""
    return token_for("li", "operator", "staff")


def settled(client, run):
    return client.get(f"/v1/runs/{run['id']}?wait=9").json()


def refund_for_staff(customer):
    """Ask the desk for a refund of 640.00, and confirm it."""
    ticket = {"customer_id": f"c{next(NUMBERS)}", "message": "The lamp came broken, so I want a refund"}
    run = start(customer, "desk", ticket, thread=ticket["customer_id"])
    customer.post(f"/v1/questions/{run['questions'][0]['id']}/answer", json={"value": True})
    return settled(customer, run)


def approve_with(page, label, text):
    page.get_by_label(label).fill(text)
    press(page, "Edit and approve")


def test_the_desks_card_says_why_for_whom_and_when(site, customer, page, token_for):
    run = refund_for_staff(customer)
    sign_in(page, site.address, token_for("li", "staff"), "inbox")
    card = page.locator("article")
    expect(card.get_by_role("heading")).to_contain_text("Refund 640.00 for order 70")
    expect(card).to_contain_text("Why: Staff approve every payout above 500.")
    expect(card.locator(".facts dt")).to_have_text(["On behalf of", "Thread", "Asked", "Expires"])
    expect(card.locator(".facts")).to_contain_text(f"ann Thread {run['thread']}", use_inner_text=True)
    expect(card.locator("blockquote")).to_have_text("The lamp came broken, so I want a refund")
    expect(card).to_contain_text("Order number")
    expect(card).not_to_contain_text("shop")
    press(page, "Edit and approve")
    expect(card.locator("input, textarea, select")).to_have_count(1)


def test_a_card_leads_an_operator_to_the_customers_conversation(site, customer, page, li):
    run = refund_for_staff(customer)
    sign_in(page, site.address, li, "inbox")
    page.get_by_role("link", name=run["thread"], exact=True).click()
    expect(page.locator(".asked")).to_have_count(1)
    expect(page.locator(".standing")).to_contain_text("Waiting for a member of staff")
    expect(page.locator("main")).not_to_contain_text("only order")  # the advisers' note


def test_staff_who_read_chinese_get_a_chinese_card(browser, site, customer, either_li):
    refund_for_staff(customer)
    with tab(browser, locale="zh-CN") as page:
        sign_in(page, site.address, either_li, "inbox")
        card = page.locator("article")
        for text in ("是否退款 640.00", "金额超过 500", "订单号", "这是该客户唯一的订单。"):
            expect(card).to_contain_text(text)
        press(page, "修改后批准")
        page.get_by_label("金额").fill("641")
        press(page, "修改后批准")
        expect(page.get_by_role("alert")).to_have_text("“金额”不能超过 640。")
        visit(page, "start?runnable=desk")
        press(page, "发起")
        expect(page.get_by_role("alert")).to_have_text("“客户编号”不能为空，请填写。")
        expect(page.locator("main .card")).not_to_contain_text(re.compile("[a-z]"))


def test_an_approval_with_no_wording_names_its_rule_and_uses_the_schema(site, customer, page, either_li):
    start(customer, "send", "Two, please")
    start(customer, "helper", "Wipe my disk")
    start(customer, "greet", "Hello")
    sign_in(page, site.address, either_li, "inbox")
    parcel, tool, timed = (page.locator("article").nth(place) for place in range(3))
    expect(parcel).to_contain_text("The approval rule of post_parcel requires it")
    expect(parcel.locator(".about")).to_contain_text("Number of copies2Each is charged for.")
    expect(tool).to_contain_text("Every call of wipe needs approval.")
    expect(tool.locator("blockquote")).to_have_text("Wipe my disk")
    expect(timed.locator(".facts time")).to_have_count(2)


def test_a_wrong_amount_is_an_error_in_the_form_and_the_question_stays_open(site, customer, page, token_for):
    run = refund_for_staff(customer)
    sign_in(page, site.address, token_for("li", "staff"), "inbox")
    press(page, "Edit and approve")
    for text, error in (
        ("", "cannot be left empty"),
        ("640.01", "at most 640"),
        ("0", "more than 0"),
        ("ten", "must be a number"),
    ):
        approve_with(page, "Amount", text)
        expect(page.get_by_role("alert")).to_contain_text(error)
    press(page, "Edit as JSON")
    for text, error in (
        ("", "“Edits” cannot be left empty"),
        ("{}", "“Claim” cannot be left empty"),
        ('{"claim": {}}', "“Amount” cannot be left empty"),
        ('{"claim": {"amount": null}}', "“Amount” cannot be left empty"),
        ('{"claim": {"amount": "5"}, "shop": "other.db"}', "shop"),
    ):
        approve_with(page, "Edits", text)
        expect(page.get_by_role("alert")).to_contain_text(error)
    assert settled(customer, run)["updated_at"] == run["updated_at"]
    approve_with(page, "Edits", '{"claim": {"amount": "99.50"}}')
    expect(page.locator(".outcome")).to_have_text("Approved by li")
    assert settled(customer, run)["output"]["reply"].endswith("has been refunded: 99.50.")


def test_no_cleared_field_keeps_its_old_value(site, customer, page, li):
    run = start(customer, "send", "Two, please")
    sign_in(page, site.address, li, "inbox")
    press(page, "Edit and approve")
    for label, value in (("Number of copies", "2"), ("Name", "Ann"), ("City", "Leeds"), ("Floor", "3")):
        approve_with(page, label, "")
        expect(page.get_by_role("alert")).to_contain_text(f"“{label}” cannot be left empty")
        page.get_by_label(label).fill(value)
    approve_with(page, "Memo", "")
    expect(page.locator(".outcome")).to_have_text("Approved by li")
    assert settled(customer, run)["output"] == "2 to Ann in Leeds, floor 3 ()"


def test_an_answer_in_one_tab_leaves_a_lasting_note_in_the_other(browser, site, customer, page, token_for):
    edited, _ = refund_for_staff(customer), refund_for_staff(customer)
    sign_in(page, site.address, token_for("bob", "operator", "staff"), "inbox")
    expect(cards := page.locator("article")).to_have_count(2)
    press(cards.last, "Reject")
    page.get_by_label("Reason").fill("Half a thought")
    places = [card.bounding_box() for card in cards.all()]
    with tab(browser) as other:
        sign_in(other, site.address, token_for("li", "staff"), "inbox")
        press(other.locator("article").first, "Edit and approve")
        other.get_by_label("Amount").fill("100")
        other.keyboard.press("Enter")
        expect(other.locator(".outcome")).to_have_text("Approved by li")
        press(other, "Reject")
        other.get_by_label("Reason").fill("It was used.")
        other.keyboard.press("Enter")
        expect(other.locator(".outcome")).to_have_count(2)
        other.reload()
        expect(other.get_by_label("Recently answered").get_by_role("listitem")).to_have_count(2)
    expect(cards.first.locator(".edit")).to_have_text("Amount640.00→100")
    expect(cards.last).to_contain_text("It was used.")
    expect(cards.last.get_by_label("Reason")).to_have_value("Half a thought")
    assert [card.bounding_box() for card in cards.all()] == places
    page.reload()
    rows = page.get_by_label("Recently answered").get_by_role("listitem")
    expect(rows.locator(".outcome")).to_have_text(
        ["Rejected by li", "Approved by li", *["Answered yes by ann"] * 2]
    )
    expect(rows.first).to_contain_text("It was used.")
    expect(rows.first.locator(".verdict time")).to_be_visible()
    visit(page, f"runs/{edited['id']}")
    kept = page.get_by_label("Answered questions")
    expect(kept.locator(".outcome")).to_have_text(["Approved by li", "Answered yes by ann"])
    expect(kept.locator(".edit")).to_have_text("Amount640.00→100")


def test_the_note_has_the_name_in_a_token(site, customer, page, tenant):
    start(customer, "send", "Two, please")
    claims = jwt.decode(
        site.jwt("operator", tenant=tenant, user="u-81f2"), options={"verify_signature": False}
    )
    token = jwt.encode(claims | {"name": "Li Wei"}, site.signing_key, "RS256", {"kid": "k1"})
    sign_in(page, site.address, token, "inbox")
    press(page, "Approve")
    expect(page.locator(".outcome")).to_have_text("Approved by Li Wei")


def test_typed_text_outlasts_a_language_a_page_and_a_reload(site, customer, page, li):
    start(customer, "send", "Two, please")
    start(customer, "send", "Two more")
    start(customer, "greet", "Hello")
    sign_in(page, site.address, li, "inbox")
    cards = page.locator("article")
    press(cards.first, "Edit and approve")
    page.get_by_label("City").fill("York")
    press(cards.first, "Edit as JSON")
    (raw := cards.first.locator("textarea")).fill(half := raw.input_value()[:-3])
    press(cards.nth(1), "Reject")
    page.get_by_label("Reason").fill("Too far")
    page.get_by_label("Your answer").fill("Good day")
    page.locator("[data-key=language]").click()
    expect(page.get_by_label("原因")).to_have_value("Too far")
    visit(page, "runs")
    expect(cards).to_have_count(0)
    visit(page, "inbox")
    page.reload()
    assert "York" in half
    for place, text in enumerate((half, "Too far", "Good day")):
        expect(cards.nth(place).locator("input, textarea")).to_have_value(text)


@pytest.mark.parametrize("is_taken", [True, False])
def test_an_answer_whose_reply_is_lost_is_shown_as_it_ended(site, customer, page, li, is_taken):
    run = start(customer, "greet", "Hello")
    sign_in(page, site.address, li, "inbox")

    def lose_the_reply(route):
        if is_taken:
            route.fetch()
        route.fulfill(status=200, body="{")  # it breaks off

    page.route("**/answer?*", lose_the_reply, times=1)
    page.get_by_label("Your answer").fill("Good day")
    press(page, "Send the answer")
    if not is_taken:
        expect(page.get_by_role("alert")).to_contain_text("safe to send it again")
        expect(page.locator("body.clicked")).to_have_count(0)
        press(page, "Send the answer")
    expect(page.locator(".outcome")).to_have_text("Answered by li")
    assert settled(customer, run)["output"] == "Good day"


@pytest.mark.parametrize("credential", ["key", "jwt"])
def test_markup_that_a_model_wrote_never_reaches_the_desks_customer(page, tmp_path, credential):
    drafts = ["<think>They are cross.</think>So sorry.", "**So** <b>sorry</b>, see [this](there)."]

    def writer(request):
        if "Sort a message" not in str(request["messages"][0]):
            return drafts.pop(0)
        sorted_as = {"intent": "other", "sure": True}
        tools = request.get("tools")
        return calls((tools[0]["function"]["name"], sorted_as)) if tools else json.dumps(sorted_as)

    with served(tmp_path, "inbox_app.py:desk_with_model", replies=writer) as site:
        customer = site.holding(key := getattr(site, credential)("user", user="ann"))
        for message in ("Hello", "Hello again"):
            start(customer, "desk", {"customer_id": "c1", "message": message}, thread="c1")
        sign_in(page, site.address, key, "conversations/c1")
        said = ["Hello", "^So sorry. This desk helps", "Hello again", "^This desk helps"]
        expect(page.locator(".log .bubble")).to_have_text([re.compile(text) for text in said])
        page.goto("about:blank")
