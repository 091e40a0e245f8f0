"""The outage banner, pages that recover and update by themselves, and `serve --reload`, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.live.browser import sign_in, tab
from tests.live.console.kit import expect_status, press, served, visit
from tests.server.site import start
from tests.server.test_reload import APP, Project


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    with served(tmp_path_factory.mktemp("outages"), "access_app.py:app") as site:
        yield site


@pytest.fixture
def ann(site, page, token_for):
    """Ann's client, with the page signed in as her, on a clock that the test can put forward."""
    page.clock.install()
    sign_in(page, site.address, token := token_for("ann", "admin"), "runs")
    expect(page.locator("h1")).to_have_text("Runs")
    return site.holding(token)


def banner(page):
    return page.locator(".banner")


def bad_gateway(route):
    route.fulfill(status=502, content_type="text/html", body="<h1>Bad Gateway</h1>")


def test_the_banner_holds_from_page_to_page_and_a_page_that_failed_loads_by_itself(ann, page):
    page.route("**/v1/**", bad_gateway)
    page.clock.fast_forward(5000)
    expect(banner(page)).to_contain_text("HTTP 502")
    page.evaluate(
        """() => { const banner = document.querySelector(".banner");
            const note = () => (window.blinked ||= !banner.textContent);
            new MutationObserver(note).observe(banner, { childList: true }) }"""
    )
    visit(page, "settings")
    expect(page.locator("main")).to_contain_text("It will load by itself")
    press(page, "中文")
    expect(banner(page)).to_contain_text("服务器暂不可用")
    assert not page.evaluate("window.blinked")
    page.unroute("**/v1/**")
    expect(page.locator("h1")).to_have_text("设置")
    expect(banner(page)).to_be_empty()


def test_a_request_that_succeeds_does_not_clear_anothers_failure(ann, page):
    page.route("**/v1/runs?*", bad_gateway)
    page.clock.fast_forward(2000)
    expect(banner(page)).to_contain_text("HTTP 502")
    with page.expect_request_finished(lambda request: "/v1/questions" in request.url):
        page.clock.fast_forward(5000)
    assert "HTTP 502" in banner(page).inner_text()
    visit(page, "inbox")
    expect(banner(page)).to_be_empty()


def test_a_refused_token_is_no_outage(ann, page):
    refusal = {"error": {"type": "TokenExpired", "message": "It has expired."}}
    page.route("**/v1/questions?*", lambda route: route.fulfill(status=401, json=refusal))
    page.clock.fast_forward(5000)
    expect(page.get_by_role("alert")).to_contain_text("your token expired")
    assert banner(page).inner_text() == ""


def test_a_request_that_hangs_is_reported_and_then_tried_again(ann, page):
    page.route("**/v1/settings?*", lambda _: None, times=1)
    with page.expect_request("**/v1/settings?*"):
        visit(page, "settings")
    page.clock.fast_forward(9000)
    expect(banner(page)).to_contain_text("has not answered")
    page.clock.fast_forward(60_000)
    expect(page.locator("h1")).to_have_text("Settings")
    expect(banner(page)).to_be_empty()


def test_a_failed_run_that_is_resumed_elsewhere_goes_on_in_the_page(ann, page, tmp_path):
    run = start(ann, "needs_file", str(file := tmp_path / "note.txt"))
    visit(page, f"runs/{run['id']}")
    expect_status(page, "Failed")
    file.write_text("found at last")
    assert ann.post(f"/v1/runs/{run['id']}/resume?wait=20", json={}).json()["status"] == "done"
    page.clock.fast_forward(5000)
    expect_status(page, "Done")
    expect(page.locator(".detail")).to_contain_text("found at last")


def test_the_charts_recover_and_count_a_new_run(ann, page):
    page.route("**/v1/series?*", bad_gateway)
    visit(page, "charts")
    expect(banner(page)).to_contain_text("HTTP 502")
    start(ann, "order", {"item": "tea"})
    page.unroute("**/v1/series?*")
    expect(page.locator(".figure").first).to_have_text("1")
    start(ann, "order", {"item": "tea"})
    page.clock.fast_forward(60_000)
    expect(page.locator(".figure").first).to_have_text("2")
    expect(page.locator("tbody td").nth(1)).to_have_text("2")


def test_more_tabs_than_the_browser_has_connections_all_follow_a_run(site, page, tenant):
    client = site.holding(key := site.key("admin", tenant=tenant))
    run = start(client, "confirm", "Go on?")
    sign_in(page, site.address, key, f"runs/{run['id']}")
    tabs = [page, *(page.context.new_page() for _ in range(6))]
    for each in tabs:
        each.goto(page.url)
        expect_status(each, "Waiting")
    press(tabs[-1], "Yes")
    for each in tabs:
        expect_status(each, "Done")


def test_a_saved_file_and_its_error_reach_the_open_page(page, tmp_path):
    with Project(tmp_path) as project:
        page.goto(project.link)
        page.locator("nav").wait_for()
        visit(page, "start")
        page.get_by_label("Input").fill("Ann")
        project.save("words.py", "\nWORD = <b>")
        expect(page.get_by_role("alert")).to_contain_text("words.py, line 2WORD = <b>SyntaxError")
        project.save("words.py", 'WORD = "Howdy"')
        expect(page.get_by_role("alert")).to_have_count(0)
        project.save("app.py", APP.replace("[say, writes, stalls]", "[say, writes]"))
        expect(page.locator("option")).to_have_text(["say", "writes"])
        expect(page.get_by_label("Input")).to_be_focused()
        press(page, "Start")
        expect(page.locator("main")).to_contain_text("Howdy Ann!")
        page.close()


def test_a_key_and_a_jwt_hold_through_a_reload_and_are_shown_its_error(browser, tmp_path):
    code = "from sennit import Runtime, flow\n@flow\nasync def {}(name: str) -> str: ...\n"
    code += 'app = Runtime("unused.db", [{}])'
    (app := tmp_path / "app.py").write_text(code.format("old", "old"))
    with served(tmp_path, f"{app}:app", "--reload") as site, tab(browser) as one, tab(browser) as other:
        pages = {one: site.key("admin"), other: site.jwt("admin")}
        for page, token in pages.items():
            sign_in(page, site.address, token, "start")
            expect(page.locator("option")).to_have_text(["old"])
        app.write_text("\napp = <b>")
        for page in pages:
            expect(page.get_by_role("alert")).to_contain_text("app.py, line 2app = <b>SyntaxError")
        app.write_text(code.format("new", "new"))
        for page in pages:
            expect(page.locator("option")).to_have_text(["new"])
            expect(page.get_by_role("alert")).to_have_count(0)
