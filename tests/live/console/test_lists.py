"""The list of runs, the charts, and the labels and breakers of the settings page, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.live.browser import sign_in
from tests.live.console.kit import expect_status, press, served, visit
from tests.mock_provider import Paused
from tests.server.site import start

PROMPT = "You are the shop's assistant. Be brief and kind, and always answer in "


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    def reply(request):
        return Paused("Half", " way.") if request["messages"][-1]["content"] == "Hang" else "Done."

    with served(tmp_path_factory.mktemp("lists"), "lists_app.py:app", replies=reply) as site:
        yield site


@pytest.fixture
def admin(site, page, token_for):
    sign_in(page, site.address, token := token_for("ann", "admin"))
    return site.holding(token)


def ticket(client, id, message, thread=None, **fields):
    return start(client, "ticket", {"message": message, **fields}, id=id, thread=thread)


def expect_runs(page, *ids):
    expect(page.locator("tbody a.code")).to_have_text(list(ids))


def row(page, text):
    return page.locator("tbody tr", has_text=text)


def test_a_search_combines_words_and_skips_keys_private_values_and_other_tenants(site, admin, page):
    ticket(admin, "one", 'My "Blue" cup\n我要退款', card="4242")
    ticket(admin, "two", "A blue plate")
    ticket(site.holding(site.key("admin", tenant="another")), "theirs", "blue cup")
    for words, ids in (
        ("  CUP blue ", ["one"]),
        ("message", []),
        ("blue", ["two", "one"]),
        ("4242", []),
        ('退款 "blue"', ["one"]),
    ):
        page.get_by_role("searchbox").fill(words)
        expect_runs(page, *ids)


def test_the_search_box_keeps_its_text_and_focus_while_the_list_refreshes(operator, page):
    (box := page.get_by_role("searchbox")).press_sequentially("cup ")
    expect(page.locator("main")).to_contain_text("No run matches")
    ticket(operator, "new", "A cup")
    expect_runs(page, "new")
    expect(box).to_be_focused()
    expect(box).to_have_value("cup ")


def test_filters_combine_outlast_a_reload_and_are_removed_one_by_one(admin, page):
    ticket(admin, "all", "broken cup", "li & wu")
    ticket(admin, "other-thread", "broken cup", "bo")
    ticket(admin, "other-status", "fine cup", "li & wu")
    ticket(admin, "other-word", "broken plate", "li & wu")
    press(page, "Failed")
    page.get_by_label("Runnable").select_option("ticket")
    page.get_by_role("searchbox").fill("cup")
    expect_runs(page, "other-thread", "all")
    page.get_by_role("link", name="li & wu").click()
    expect_runs(page, "all")
    page.reload()
    expect_runs(page, "all")
    expect(page.get_by_label("Runnable")).to_have_value("ticket")
    press(page, "Remove the filter Thread: li & wu")
    expect_runs(page, "other-thread", "all")
    press(page, "All")
    expect_runs(page, "other-status", "other-thread", "all")
    expect(page).to_have_url(re.compile(r"#/runs\?runnable=ticket&search=cup$"))


def test_children_and_copies_are_marked_and_a_parents_children_are_listed(operator, page):
    start(operator, "batch", id="night")
    ticket(operator, "source", "A cup")
    operator.post("/v1/runs/source/replay", json={}).raise_for_status()
    visit(page, "runs?parent=night")
    expect(page.locator("tbody tr")).to_have_text([re.compile("Child of night")])
    press(page, "Remove the filter Children of: night")
    expect(row(page, "Copy of source")).to_have_count(1)


def test_a_filter_that_the_server_refuses_can_be_removed(operator, page):
    visit(page, "runs?parent=gone")
    expect(page.locator("main")).to_contain_text("These filters cannot be used")
    press(page, "Remove the filter Children of: gone")
    expect(page.locator("main")).to_contain_text("No runs yet")


def test_a_long_input_is_shown_by_its_values_wherever_it_is_cut(operator, page):
    for id, message in (("plain", 'Say "hi": 退款 ' + "x" * 200), ("escape", "y" * 187 + "\n")):
        ticket(operator, id, message)
    expect(page.locator("td.input")).to_have_text([re.compile("^y+$"), re.compile('^Say "hi": 退款 x+$')])


@pytest.mark.parametrize("width", [1280, 390])
def test_long_names_keep_every_column_of_a_run_in_view(operator, page, width):
    ticket(operator, "r" * 60, "m" * 300, "t" * 60)
    page.set_viewport_size({"width": width, "height": 800})
    for column in ("status", "id", "runnable", "input", "on-thread", "started"):
        expect(page.locator(f"td.{column}")).to_be_in_viewport(ratio=0.99)


def test_a_phone_shows_every_status_to_filter_by(operator, page):
    page.set_viewport_size({"width": 390, "height": 800})
    expect(page.get_by_role("button", name="Cancelled")).to_be_in_viewport(ratio=0.99)


def test_long_prompts_that_differ_at_their_end_have_a_row_each(site, admin, page):
    visit(page, "settings")
    for language in ("French.", "German."):
        (card := page.get_by_label("prompt", exact=True)).get_by_label("Value").fill(PROMPT + language)
        press(card, "Save")
        expect(card.locator("details")).to_contain_text(PROMPT + language)
        start(admin, "writer", "Hello")
    visit(page, "charts?by=variant")
    expect(page.locator(".statistics .row-name")).to_contain_text(["in French.", "in German."])
    assert all(request["stream"] for request in site.provider.requests)


def test_a_double_click_removes_one_variant(operator, page):
    operator.put("/v1/settings/prompt", json={"variants": [{"value": value} for value in "abc"]})
    visit(page, "settings")
    page.get_by_label("Weight").last.fill("2")
    page.get_by_role("button", name="Remove").nth(1).dblclick()
    assert [box.input_value() for box in page.get_by_label("Value").all()] == ["a", "c"]


def test_the_cost_per_run_never_takes_an_unpriced_model_for_free(admin, page):
    start(admin, "writer", "Hello")
    cost = start(admin, "writer", "Hello")["usage"]["cost"]
    start(admin, "unpriced", "Hello")
    visit(page, "charts")
    expect(page.get_by_role("img", name=f"Cost per run: At least ${cost * 2 / 3:.2g}")).to_be_visible()
    (chart := page.locator("section", has_text="Cost per run")).locator("g").last.hover()
    expect(chart.locator(".readout")).to_contain_text("At least")
    expect(row(page, "writer").locator("td").last).to_have_text(f"${cost:.2g}")
    expect(row(page, "unpriced").locator("td").last).to_have_text("No price")
    press(page, "Variant")
    expect(row(page, "prompt=default").locator("td").last).to_have_text(f"${cost:.2g}")


def test_a_cancelled_request_is_never_taken_for_free(admin, page):
    start(admin, "writer", "Hang", id="cut", wait=0)
    expect(row(page, "cut")).to_contain_text("Not known")
    admin.post("/v1/runs/cut/cancel").raise_for_status()
    expect(row(page, "cut")).to_contain_text(re.compile("Cancelled.*Not known"))
    visit(page, "charts?by=model")
    expect(page.get_by_role("img", name="Cost: Not known").locator(".partial")).to_have_count(1)
    expect(row(page, "mock").locator("td").last).to_have_text("Not known")
    cost = start(admin, "writer", "Hello", id="paid")["usage"]["cost"]
    page.reload()
    expect(page.get_by_role("img", name=f"Cost: At least ${cost:.2g}")).to_be_visible()
    expect(row(page, "mock").locator("td").last).to_have_text(f"At least ${cost / 2:.2g}")
    visit(page, "compare/cut/paid")
    expect(page.get_by_label("Differences")).to_contain_text("OriginalNot known")


def test_close_now_lets_a_held_run_go_on(admin, page):
    start(admin, "order", True)
    assert start(admin, "order", False, id="held")["status"] == "waiting"
    visit(page, "settings")
    page.get_by_role("button", name="Close now").dblclick()
    expect(row(page, "supplier")).to_contain_text("Closed")
    visit(page, "runs/held")
    expect_status(page, "Done")
