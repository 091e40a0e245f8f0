"""Sign-ins, drafts and the start form, in Chromium."""

import re
import time

import pytest
from playwright.sync_api import expect

from tests.live.browser import sign_in
from tests.live.console.kit import expect_status, press, served, visit

FORM = "start?runnable=order"


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    with served(tmp_path_factory.mktemp("access"), "access_app.py:app") as site:
        yield site


@pytest.fixture
def ann(site, page, token_for):
    """Ann's client, with the page signed in as her at the form."""
    sign_in(page, site.address, token := token_for("ann", "admin"), FORM)
    return site.holding(token)


def item(page):
    return page.get_by_label("Item")


def inputs(client):
    return sorted(run["preview"] for run in client.get("/v1/runs").json()["items"])


def enter(page, token):
    page.locator("input[type=password]").fill(token)
    page.keyboard.press("Enter")
    page.locator("nav").wait_for()


def second_tab(page, place=FORM):
    other = page.context.new_page()
    other.goto(f"{page.url.partition('#')[0]}#/{place}")
    return other


def is_start(url):
    return "/v1/runs?if_new" in url


def lose_reply(page, *, arrives, status=504):
    """Press Start and get a proxy's timeout."""

    def lose(route):
        if arrives:
            route.fetch()
        route.fulfill(status=status, body="Timeout")

    page.route(is_start, lose, times=1)
    press(page, "Start")
    expect(page.get_by_text(re.compile("may have started|has arrived"))).to_be_visible()


def test_a_draft_outlasts_a_language_a_view_a_page_a_reload_and_a_tab(ann, page):
    item(page).fill("green tea")
    page.get_by_label("Thread").fill("t1")
    press(page, "中文")
    expect(page.get_by_label("会话")).to_have_value("t1")
    press(page, "English")
    expect(page.locator("h1")).to_have_text("Start a run")
    press(page, "Edit as JSON")
    page.get_by_label("Input").fill(half := page.get_by_label("Input").input_value()[:-1])
    assert "green tea" in half
    visit(page, "runs")
    visit(page, FORM)
    page.reload()
    expect(page.get_by_label("Input")).to_have_value(half)
    expect(second_tab(page).get_by_label("Input")).to_have_value(half)


def test_a_change_of_language_keeps_the_filters_and_the_scroll(site, page, tenant):
    sign_in(page, site.address, site.key("admin", tenant=tenant), "runs?status=failed&search=tea")
    press(page, "中文")
    expect(page.get_by_role("button", name="失败", pressed=True)).to_be_visible()
    expect(page.get_by_role("searchbox")).to_have_value("tea")
    page.set_viewport_size({"width": 390, "height": 300})
    visit(page, FORM)
    item(page).wait_for()
    page.evaluate("scrollTo(0, 120)")
    page.locator("[data-key=language]").dispatch_event("click")
    expect(page.locator("h1")).to_have_text("Start a run")
    assert page.evaluate("scrollY") == 120


def test_a_revoked_key_is_explained_and_a_new_one_leads_back_to_the_draft(site, page, tenant):
    sign_in(page, site.address, key := site.key("admin", tenant=tenant, user="ann"), FORM)
    item(page).fill("green tea")
    client = site.holding(key)
    client.delete(f"/v1/keys/{client.get('/v1/keys').json()[0]['id']}")
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("your key was revoked")
    page.reload()
    press(page, "中文")
    expect(page.get_by_role("alert")).to_contain_text("已被吊销")
    enter(page, site.key("admin", tenant=tenant, user="ann"))
    expect(item(page)).to_have_value("green tea")


def expire(page, site, tenant):
    """Let the server see, from now on, an expired token in place of the page's."""
    stale = site.jwt("admin", tenant=tenant, user="ann", seconds=-60)
    page.route("**/v1/**", lambda route: route.continue_(headers={"authorization": f"Bearer {stale}"}))
    page.evaluate("dispatchEvent(new Event('online'))")
    expect(page.get_by_role("alert")).to_contain_text("your token expired")
    page.unroute("**/v1/**")


@pytest.mark.parametrize(("user", "elsewhere"), [("ann", False), ("bob", False), ("ann", True)])
def test_after_an_expired_token_the_draft_is_only_the_same_persons(site, page, tenant, user, elsewhere):
    sign_in(page, site.address, site.jwt("admin", tenant=tenant, user="ann"), FORM)
    item(page).fill("green tea")
    expire(page, site, tenant)
    enter(page, site.jwt("admin", tenant=f"{tenant}-2" if elsewhere else tenant, user=user))
    is_same = user == "ann" and not elsewhere
    assert page.url.endswith(FORM) == is_same
    visit(page, FORM)
    expect(item(page)).to_have_value("green tea" if is_same else "")


def test_a_sign_out_reaches_every_tab_and_clears_the_drafts(ann, page, token_for):
    item(page).fill("green tea")
    other = second_tab(page)
    expect(item(other)).to_have_value("green tea")
    press(page, "Sign out")
    expect(page.get_by_role("dialog").get_by_role("link")).to_have_text("A draft in Start")
    press(page.get_by_role("dialog"), "Sign out")
    expect(other.locator("main")).to_contain_text("You signed out in another tab.")
    assert "green tea" not in page.evaluate("JSON.stringify(localStorage)")
    enter(page, token_for("ann", "admin"))
    expect(item(other)).to_have_value("")


def test_a_sign_out_can_be_confirmed_while_the_page_cannot_be_loaded(site, page, tenant):
    sign_in(page, site.address, site.key("admin", tenant=tenant), FORM)
    item(page).fill("green tea")
    page.route("**/v1/**", lambda route: route.fulfill(status=502))
    visit(page, "settings")
    press(page, "Sign out")
    for _ in range(2):  # each failure draws the page anew
        page.wait_for_event("request", lambda request: "/v1/settings" in request.url)
    press(page.get_by_role("dialog"), "Sign out")
    expect(page.locator("main")).to_contain_text("You have signed out")


def test_a_long_name_leaves_the_bar_one_line_and_its_button_follows_the_systems_theme(site, page, tenant):
    sign_in(page, site.address, site.key("admin", tenant=tenant, user="ann" * 40))
    assert page.locator(".bar").bounding_box()["height"] < 60
    page.emulate_media(color_scheme="dark")
    expect(page.locator("[data-key=theme]")).to_have_text("Light")


def test_the_link_takes_over_every_tab_and_holds_across_a_kill_until_a_sign_out(site, page, tenant):
    sign_in(page, site.address, site.key("user", tenant=tenant, user="ann"), FORM)
    item(page).fill("Ann's tea")
    page.context.new_page().goto(site.link)
    expect(page.locator(".who")).to_have_text("local")
    expect(page.locator("h1")).to_have_text("Runs")
    visit(page, FORM)
    expect(item(page)).to_have_value("")
    item(page).fill("green tea")
    with site.stopped():
        page.evaluate("dispatchEvent(new Event('online'))")
        expect(page.locator(".banner")).to_contain_text("cannot be reached")
    expect(page.locator(".banner")).to_be_empty()
    page.reload()
    expect(item(page)).to_have_value("green tea")
    local = site.holding(re.search(r"local_[\w-]+", page.evaluate("JSON.stringify(localStorage)"))[0])
    item(page).fill("")
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        press(page, "Sign out")
    assert local.get("/v1/me").status_code == 401


def test_old_drafts_are_dropped_and_a_full_storage_breaks_nothing(site, page, tenant):
    sign_in(page, site.address, site.key("user", tenant=tenant), FORM)
    item(page).fill("old tea")
    page.clock.set_fixed_time(time.time() + 15 * 24 * 3600)
    page.reload()
    expect(item(page)).to_have_value("")
    page.evaluate(
        """() => { for (let size = 2 ** 23, n = 0; size >= 1; n++)
            try { localStorage.setItem(n, "x".repeat(size)) } catch { size /= 2 } }"""
    )
    item(page).fill("green tea")
    press(page, "中文")
    expect(page.locator("h1")).to_have_text("发起运行")
    expect(item(page)).to_have_value("green tea")
    press(page, "发起")
    expect_status(page, "已完成")


def test_a_double_click_starts_one_run_and_clears_the_draft(ann, page):
    visit(page, "start?runnable=writer")
    page.get_by_label("Input").fill("Hello")
    page.get_by_role("button", name="Start", exact=True).dblclick()
    expect_status(page, "Done")
    page.go_back()
    expect(page.get_by_label("Input")).to_have_value("")
    assert inputs(ann) == ["Hello"]


@pytest.mark.parametrize("status", [408, 504])
def test_the_same_input_after_a_lost_reply_and_a_reload_is_the_same_run(ann, page, status):
    item(page).fill("tea")
    lose_reply(page, arrives=True, status=status)
    page.reload()
    expect(page.locator(".arrival")).to_contain_text("This input has arrived")
    press(page, "Start")
    expect_status(page, "Done")
    assert len(inputs(ann)) == 1


def test_the_form_finds_out_by_itself_that_a_lost_send_arrived(ann, page):
    item(page).fill("tea")
    lose_reply(page, arrives=True)
    expect(page.locator(".arrival")).to_contain_text("This input has arrived")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_an_edit_after_a_lost_reply_is_told_apart_and_can_be_started_too(ann, page):
    item(page).fill("tea")
    lose_reply(page, arrives=True)
    item(page).fill("coffee")
    page.reload()
    press(page, "Start")
    expect(page.locator(".arrival")).to_contain_text(re.compile("Your changes since then.*tea"))
    assert len(inputs(ann)) == 1
    expect(page.locator("form[aria-busy=true]")).to_have_count(0)
    press(page, "Start another run with my changes")
    expect(page.locator("main")).to_contain_text("1 coffee")
    assert len(inputs(ann)) == 2


def test_an_edit_after_a_lost_request_is_the_only_run(ann, page):
    item(page).fill("tea")
    lose_reply(page, arrives=False)
    item(page).fill("coffee")
    press(page, "Start")
    expect(page.locator("main")).to_contain_text("1 coffee")
    assert len(inputs(ann)) == 1


def test_a_lost_request_that_arrives_just_before_the_edit_is_not_taken_for_it(ann, page):
    def overtake(route):
        ann.post("/v1/runs", json=route.request.post_data_json | {"input": {"item": "tea"}})
        route.continue_()

    item(page).fill("tea")
    lose_reply(page, arrives=False)
    item(page).fill("coffee")
    page.route(is_start, overtake)
    press(page, "Start")
    expect(page.locator(".arrival")).to_contain_text(re.compile("Your changes since then.*tea"))
    expect(item(page)).to_have_value("coffee")


def test_what_is_typed_during_a_send_stays(ann, page):
    held = []
    page.route(is_start, lambda route: held.append(route))
    item(page).fill("tea")
    with page.expect_request(lambda request: is_start(request.url)):
        press(page, "Start")
    item(page).fill("tea and cake")
    held[0].continue_()
    page.get_by_role("link", name="Open that run").click()
    expect_status(page, "Done")
    page.go_back()
    expect(item(page)).to_have_value("tea and cake")
    expect(page.locator(".arrival")).to_have_count(0)


def test_a_settings_draft_is_kept_and_a_change_from_elsewhere_is_shown_beside_it(ann, page):
    def change(value):
        ann.put(
            "/v1/settings/greeting", json={"variants": [{"label": value, "value": value}]}
        ).raise_for_status()
        page.clock.fast_forward(5000)

    page.clock.install()
    visit(page, "settings")
    values = page.get_by_label("greeting").get_by_label("Value")
    expect(values).to_have_value("Hello")
    change("Hi")
    expect(values).to_have_value("Hi")
    press(page, "Add a variant")
    values.last.fill("Howdy")
    change("Hey")
    expect(page.get_by_label("greeting")).to_contain_text("since you began")
    page.reload()
    expect(values.first).to_have_value("Hi")
    expect(values.last).to_have_value("Howdy")
    press(page, "Discard my changes")
    expect(values).to_have_value("Hey")


def test_what_is_typed_while_a_setting_is_saved_stays(ann, page):
    held = []
    visit(page, "settings")
    page.route("**/v1/settings/*", lambda route: held.append(route))
    (value := page.get_by_label("greeting").get_by_label("Value")).fill("Hi")
    with page.expect_request("**/v1/settings/*"):
        press(page, "Save")
    value.fill("Hi there")
    held[0].continue_()
    expect(page.locator("summary")).to_be_visible()  # the history has the saved value
    expect(value).to_have_value("Hi there")
    expect(page.get_by_label("greeting")).not_to_contain_text("since you began")
