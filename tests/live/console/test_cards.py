"""The console in Chromium: a click answers one question, and a number keeps its digits."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from sennit import Runtime
from tests.live.browser import sign_in, tab
from tests.live.console.kit import expect_status, press, visit
from tests.server.site import Site, start

APP = Path(__file__).with_name("cards_app.py")
ODD, HUGE = 2**53 + 1, -(2**70 + 1)


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    with Site(tmp_path_factory.mktemp("cards"), "serve", f"{APP}:app") as site:
        yield site


@pytest.fixture
def ann(site, page, tenant):
    """A client, and the page signed in with the same key."""
    sign_in(page, site.address, key := site.key("admin", tenant=tenant, user="ann"))
    return site.holding(key)


def refunds(client, count=3):
    return [start(client, "refund", {"account": 1, "amount": amount}) for amount in range(count)]


def asked_amounts(client, run):
    client.get(f"/v1/runs/{run['id']}?wait=9")
    return [question["about"]["amount"] for question in client.get("/v1/questions").json()["items"]]


def output(client, run):
    return client.get(f"/v1/runs/{run['id']}?wait=9").json()["output"]


def click_twice(page, button, pause):
    """Two separate clicks on one spot, which the browser does not count as a double click."""
    button.scroll_into_view_if_needed()
    box = button.bounding_box()
    spot = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.click(*spot)
    page.wait_for_timeout(pause)
    page.mouse.click(*spot)
    expect(page.locator("body.clicked")).to_have_count(0)


@pytest.mark.parametrize("pause", [0, 150, 250, 900])
def test_two_clicks_in_the_inbox_approve_one_refund_and_move_no_card(ann, page, pause):
    runs = refunds(ann)
    visit(page, "inbox")
    expect(cards := page.locator("article")).to_have_count(3)
    places = [card.bounding_box() for card in cards.all()]
    click_twice(page, page.get_by_role("button", name="Approve", exact=True).first, pause)
    expect(cards.first.get_by_role("status")).to_have_text("Approved by ann")
    assert asked_amounts(ann, runs[0]) == [1, 2]
    assert [card.bounding_box() for card in cards.all()] == places


def test_two_clicks_on_a_runs_page_do_not_approve_its_next_refund(ann, page):
    run = start(ann, "three_refunds", "go")
    visit(page, f"runs/{run['id']}")
    click_twice(page, page.get_by_role("button", name="Approve", exact=True), 250)
    expect(page.locator("article")).to_have_count(2)
    assert asked_amounts(ann, run) == [20]


def test_two_clicks_in_a_chat_that_scrolls_do_not_approve_its_next_refund(ann, page):
    run = start(ann, "three_refunds", "go", thread="t")
    visit(page, "conversations/t")
    click_twice(page, page.get_by_role("button", name="Approve", exact=True), 250)
    expect(page.locator("article")).to_have_count(2)
    assert asked_amounts(ann, run) == [20]


@pytest.mark.parametrize(
    ("locale", "told"), [("en-GB", "Rejected by bob"), ("zh-CN", "已拒绝\uff0c操作人\uff1abob")]
)
def test_a_card_that_someone_else_answers_stays_and_says_who(browser, site, tenant, locale, told):
    bob = site.client("operator", tenant=tenant, user="bob")
    first, second, _ = refunds(bob)
    with tab(browser, locale=locale) as page:
        sign_in(page, site.address, site.key("operator", tenant=tenant), "inbox")
        expect(cards := page.locator("article")).to_have_count(3)
        places = [card.bounding_box() for card in cards.all()]
        bob.post(f"/v1/questions/{first['questions'][0]['id']}/answer", json={"value": False})
        bob.post(f"/v1/runs/{second['id']}/cancel")
        expect(cards.first.get_by_role("status")).to_have_text(told)
        expect(cards.nth(1).get_by_role("status")).to_have_text(
            "Withdrawn" if locale == "en-GB" else "已撤回"
        )
        assert [card.bounding_box() for card in cards.all()] == places


def test_an_answer_that_comes_second_is_shown_as_not_taken(site, tenant, ann, page):
    (run,) = refunds(ann, 1)
    visit(page, "inbox")
    expect(page.locator("article")).to_have_count(1)
    bob = site.client("operator", tenant=tenant, user="bob")

    def let_bob_be_first(route):
        bob.post(f"/v1/questions/{run['questions'][0]['id']}/answer", json={"value": False})
        route.continue_()

    page.route("**/answer*", let_bob_be_first)
    press(page, "Approve")
    expect(page.locator(".outcome")).to_contain_text("Rejected by bob")
    expect(page.locator(".outcome")).to_contain_text("was not taken")


def test_a_card_opens_again_in_its_place_if_the_run_turns_the_answer_down(site, ann, page):
    run = start(ann, "pick_even", "go")
    visit(page, f"runs/{run['id']}")

    def answer_where_the_type_is_not_known(route):
        with Runtime(site.store, worker=False).blocking() as rt:
            rt.answer(run["questions"][0]["id"], route.request.post_data_json["value"])
        route.fulfill(json={})

    page.route("**/answer*", answer_where_the_type_is_not_known, times=1)
    page.get_by_label("Your answer").fill("3")
    press(page, "Send the answer")
    expect(page.locator("article .problem")).to_contain_text("It is odd")
    page.get_by_label("Your answer").fill("4")
    press(page, "Send the answer")
    expect(page.locator("article .outcome")).to_have_text("Answered by ann")
    assert output(ann, run) == 4


def test_an_operator_without_the_role_sees_who_answered(site, tenant, ann, page):
    run = start(ann, "write_off", 5)
    visit(page, f"runs/{run['id']}")
    expect(page.locator("article")).to_contain_text("Only someone with the role")
    fay = site.client("finance", tenant=tenant, user="fay")
    fay.post(f"/v1/questions/{run['questions'][0]['id']}/answer", json={"value": True})
    expect(page.locator(".outcome")).to_have_text("Approved by fay")


def test_a_large_number_goes_through_the_start_form_its_json_and_a_replay(ann, page):
    visit(page, "start?runnable=echo")
    page.get_by_label("Number").fill(str(ODD))
    page.get_by_label("Number").press("ArrowUp")
    page.get_by_label("Parts").fill(f"[{HUGE}]")
    press(page, "Edit as JSON")
    press(page, "Edit as a form")
    press(page, "Start")
    expect_status(page, "Done")
    expect(page.locator(".detail")).to_contain_text(str(HUGE))
    (run,) = ann.get("/v1/runs").json()["items"]
    assert output(ann, run) == {"number": ODD, "parts": [HUGE]}

    press(page, "Replay with a change")
    page.get_by_label("Change the result of").select_option("echo")
    result = page.get_by_label("Its new result")
    result.fill(result.input_value().replace(str(ODD), str(ODD + 2)))
    press(page, "Replay")
    expect(page.get_by_label("Differences")).to_contain_text(str(ODD + 2))
    assert output(ann, ann.get("/v1/runs").json()["items"][0]) == {"number": ODD + 2, "parts": [HUGE]}
    visit(page, "runs")
    expect(page.locator("tbody")).to_contain_text(str(ODD))


def test_a_large_number_is_shown_for_approval_and_edited_in_its_last_digit(ann, page):
    run = start(ann, "refund", {"account": ODD, "amount": HUGE})
    visit(page, "inbox")
    expect(page.locator(".about code")).to_have_text([str(ODD), str(HUGE)])
    press(page, "Edit and approve")
    page.get_by_label("Account").fill(str(ODD - 1))
    press(page, "Edit and approve")
    expect(page.locator(".outcome")).to_have_text("Approved by ann")
    expect(page.get_by_label("Account")).to_have_value(str(ODD - 1))
    assert output(ann, run) == f"refunded {HUGE} to {ODD - 1}"


def test_a_large_number_is_an_answer(ann, page):
    run = start(ann, "pick", "go")
    visit(page, f"runs/{run['id']}")
    page.get_by_label("Your answer").fill(str(HUGE))
    press(page, "Send the answer")
    expect(page.locator(".detail")).to_contain_text(str(HUGE))
    assert output(ann, run) == HUGE


def test_a_large_setting_is_saved_as_it_was(ann, page):
    visit(page, "settings")
    press(card := page.get_by_label("ceiling"), "Save")
    expect(card).to_contain_text("Saved")
    assert [variant["value"] for variant in ann.get("/v1/settings").json()[0]["variants"]] == [ODD]


def test_a_browser_that_would_round_refuses_instead(ann, page):
    start(ann, "refund", {"account": ODD, "amount": 1})
    page.evaluate("delete JSON.rawJSON")
    visit(page, "inbox")
    expect(page.locator("main")).to_contain_text("would round a very large number")


def test_the_local_link_opens_each_tenants_run_of_the_same_id(site, page):
    for tenant, number in (("north", 71), ("south", 72)):
        start(site.client("user", tenant=tenant), "echo", {"number": number}, id="twin")
    page.goto(site.link)
    for place, number in enumerate(("72", "71")):
        page.get_by_role("link", name="twin").nth(place).click()
        page.get_by_role("treeitem").last.click()
        page.reload()
        expect(page.locator(".detail")).to_contain_text(number)
        visit(page, "runs")
