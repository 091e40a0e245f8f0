"""Forms in Chromium: their labels and mistakes in the reader's language, and each kind of answer."""

import re

import pytest
from playwright.sync_api import expect

from tests.live.browser import sign_in, tab
from tests.live.console.kit import expect_status, press, served, visit
from tests.server.site import start


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    with served(tmp_path_factory.mktemp("forms"), "forms_app.py:app", replies="Go away.") as site:
        yield site


def output(client, run):
    return client.get(f"/v1/runs/{run['id']}?wait=9").json()["output"]


@pytest.mark.parametrize(("place", "send"), [("start?runnable=book", "发起"), ("inbox", "提交回答")])
def test_a_forms_labels_and_mistakes_are_in_the_readers_language(site, operator, page, place, send):
    start(operator, "plan")
    page.locator("[data-key=language]").click()
    visit(page, place)

    def expect_refusal(text):
        page.get_by_role("button", name=send, exact=True).press("Enter")
        expect(page.get_by_role("alert")).to_contain_text(text)

    expect(page.get_by_label("舱位").get_by_role("option").first).to_have_text("默认：经济舱")
    expect_refusal("“晚数”不能为空")
    for label, wrong, text, right in (
        ("晚数", "31", "“晚数”不能超过 30", "1"),
        ("晚数", "1.5", "“晚数”必须是整数", "2"),
        ("预算", "ten", "“预算”必须是数字", "1"),
        ("预算", "0", "“预算”必须大于 0", "9.50"),
        ("标签", "[1]", "“标签 #1”必须是文本", "[]"),
        ("标签", "a, b", "JSON 格式有误", ""),
    ):
        (field := page.get_by_label(label)).fill(wrong)
        expect_refusal(text)
        expect(field).to_be_focused()
        expect(field).to_have_attribute("aria-invalid", "true")
        field.fill(right)
    page.get_by_label("Leaves").press("1")
    expect_refusal("“Leaves”不完整")
    page.get_by_role("button", name="以 JSON 编辑").press("Enter")
    page.locator("main textarea").fill('{"nights": 2, "budget": 1, "cabin": "roof"}')
    expect_refusal("“舱位”必须是以下之一：经济舱 / business")
    assert [run["status"] for run in operator.get("/v1/runs").json()["items"]] == ["waiting"]


def test_a_refusal_that_is_not_about_the_input_is_named_in_the_readers_language(site, page, tenant):
    start(site.client("user", tenant=tenant, user="bob"), "plan", thread="bobs")
    sign_in(page, site.address, site.key("user", tenant=tenant, user="ann"), "start?runnable=plan")
    page.get_by_label("Thread").fill("bobs")
    page.locator("[data-key=language]").click()
    press(page, "发起")
    expect(page.get_by_role("alert")).to_contain_text("权")


def test_a_validators_own_words_are_shown_if_the_schema_finds_no_mistake(operator, page):
    start(operator, "pick_even")
    visit(page, "inbox")
    page.get_by_label("Your answer").fill("3")
    press(page, "Send the answer")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("That was not accepted.*It is odd"))


def test_a_flow_with_no_parameters_starts_from_a_blank_form(operator, page):
    visit(page, "start?runnable=plan")
    press(page, "Start")
    expect_status(page, "Waiting")


def test_a_doubts_card_hides_and_translates_as_its_approval_did(browser, site, tenant):
    li = site.holding(key := site.key("operator", "staff", tenant=tenant, user="li"))
    run = start(li, "wire", {"path": "/srv/shop.db", "amount": 12})
    with tab(browser, locale="zh-CN") as page:
        sign_in(page, site.address, key, "inbox")
        expect(page.get_by_role("heading", name="是否批准 wire？")).to_be_visible()
        press(page, "批准")
        doubt = page.get_by_label("wire 已被调用，但结果不明。是否已发生？")
        expect(doubt.locator(".about")).to_have_text("金额12")
        press(doubt, "已发生")
        doubt.get_by_label("该操作的结果").fill("0")
        page.keyboard.press("Enter")
        expect(doubt.locator(".outcome")).to_contain_text("已核实：已发生")
        assert output(li, run) == 0
        page.reload()
        expect(page.locator(".answered .said")).to_have_text("该操作的结果0")


def test_a_guards_card_has_chinese_labels(operator, page):
    start(operator, "guarded", "Hello")
    visit(page, "inbox")
    press(page, "中文")
    expect(page.locator(".about dt")).to_have_text(["输出", "问题"])


def test_what_a_guard_has_stopped_is_replaced_or_rejected(operator, page):
    replaced, rejected = (start(operator, "guarded", "Hello") for _ in range(2))
    visit(page, "inbox")
    press(page.locator("article").first, "Edit and approve")
    expect(words := page.get_by_label("Use this instead")).to_have_value("Go away.")
    words.fill("Good day.")
    press(page.locator("article").first, "Edit and approve")
    expect(page.locator(".outcome")).to_have_text("Answered by li")
    press(page, "Reject")
    expect(page.locator(".outcome").last).to_have_text("Rejected by li")
    assert output(operator, replaced) == "Good day."
    assert operator.get(f"/v1/runs/{rejected['id']}?wait=9").json()["status"] == "failed"


def test_an_effect_that_declares_no_result_is_settled_without_one(operator, page):
    visit(page, f"runs/{start(operator, 'notify', 'ann')['id']}")
    press(page, "It happened")
    expect(page.get_by_label("The effect\u2019s result")).to_have_value("")
    press(page, "It happened")
    expect_status(page, "Done")


@pytest.mark.parametrize(
    ("field", "typed", "paid"),
    [
        ("Amount", "30", "30 to alice, 10.5 by bank"),
        ("Payee", "bob", "40 to bob, 10.5 by bank"),
        ("Method", '{"kind": "bank", "amount": 9.5}', "40 to alice, 9.5 by bank"),
        ("Method", '{"kind": "card", "amount": 9}', "40 to alice, 9 by card"),
    ],
)
def test_an_edit_keeps_an_aliased_field_and_takes_any_type_of_a_union(operator, page, field, typed, paid):
    arguments = {"fine": {"amount": 40, "payTo": "alice"}, "method": {"kind": "bank", "amount": 10.5}}
    run = start(operator, "pay", arguments)
    visit(page, "inbox")
    press(page, "Edit and approve")
    page.get_by_role("spinbutton" if field == "Amount" else "textbox", name=field).fill(typed)
    press(page, "Edit and approve")
    expect(page.locator(".outcome")).to_have_text("Approved by li")
    assert output(operator, run) == paid


def test_an_edit_at_a_pause_does_not_overwrite_what_its_editor_cannot_see(site, operator, page, tenant):
    run = start(operator, "case", {"claim": {"amount": 10, "risk": 7}})
    visit(page, "inbox")
    press(page, "Edit and go on")
    page.get_by_label("Amount").fill("9")
    press(page, "Edit and go on")
    expect(page.get_by_role("alert")).to_contain_text("“Risk” is hidden from you")
    press(page, "Back")
    press(page, "Go on")
    expect(page.locator(".outcome")).to_be_visible()
    lawyer = site.client("operator", "legal", tenant=tenant)
    assert output(lawyer, run) == {"claim": {"amount": 10, "risk": 7}}


def test_an_edit_changes_nothing_that_was_left_alone(operator, page):
    parcel = {"count": 1, "label": "a\r\nb\r\n", "account": "alice", "gift": None}
    run = start(operator, "post", parcel)
    visit(page, "inbox")
    press(page, "Edit and approve")
    page.get_by_label("Count").fill("2")
    press(page, "Edit and approve")
    expect(page.locator(".outcome")).to_have_text("Approved by li")
    assert output(operator, run) == parcel | {"count": 2}


def test_a_setting_with_a_private_part_is_only_for_those_who_may_see_it(site, operator, page, tenant):
    visit(page, "settings")
    expect(page.get_by_label("reserve")).to_contain_text("your roles do not open")
    assert "4242" not in operator.get("/v1/settings").text
    assert operator.put("/v1/settings/reserve", json={"variants": []}).status_code == 403
    assert "4242" in site.client("operator", "legal", tenant=tenant).get("/v1/settings").text


def test_a_nested_default_is_shown_as_the_run_gets_it(operator, page):
    visit(page, "start?runnable=write")
    expect(page.get_by_label("City")).to_have_value("Paris")


def follow_up(client, page, **fields):
    """Open a conversation whose first message had these fields, and give that message's reply."""
    first = start(client, "write", {"user_message": "one", **fields}, thread="t")
    visit(page, "conversations/t")
    expect(page.locator(".log .bubble")).to_have_text(["one", first["output"]])
    page.get_by_role("textbox", name="Message", exact=True).fill("two")
    return first["output"]


def test_a_follow_up_keeps_an_aliased_field_and_gets_an_id_of_its_own(operator, page):
    first = follow_up(operator, page, shopId="berlin")
    press(page, "Send")
    expect(reply := page.locator(".log .bubble").last).to_contain_text("two berlin formal Paris")
    assert reply.inner_text().split()[-1] != first.split()[-1]


def test_a_blank_that_is_sent_as_null_is_not_offered_as_the_default(operator, page):
    follow_up(operator, page, tone="casual")
    page.get_by_text("Details").click()
    expect(page.get_by_label("Tone").locator("option")).to_have_text(["None", "formal", "casual"])
