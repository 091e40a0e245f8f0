"""The console in Chromium, against real server processes."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from sennit import server
from tests.demo.desk_kit import settled
from tests.live.browser import sign_in, tab, walk
from tests.live.console.kit import expect_status, press, visit
from tests.server.site import Site, start

APP = Path(__file__).with_name("pages_app.py")
SOURCES = Path(server.__file__).with_name("console")
MARKUP = "<script>document.title = 'ran'</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def desk(browser, tmp_path_factory):
    with Site(tmp_path_factory.mktemp("desk"), "demo", "--serve") as site:
        yield site


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    with Site(tmp_path_factory.mktemp("app"), "serve", f"{APP}:app") as site:
        yield site


@pytest.fixture
def admin(site, page, request):
    """A client, and the page signed in, in a tenant of the test's own."""
    sign_in(page, site.address, key := site.key("admin", tenant=request.node.originalname[:60]))
    return site.holding(key)


def test_a_ticket_is_started_watched_approved_and_forked(desk, page):
    page.goto(desk.link)
    expect(page.get_by_role("link", name="ticket-S01")).to_be_visible()
    assert "token" not in page.url
    page.reload()
    page.get_by_role("link", name="Start a run").click()
    page.get_by_label("Customer Id").fill("900008")
    page.get_by_label("Order Id").fill("700109")
    page.get_by_label("Message").fill("I would like my money back for this order.")
    press(page, "Start")

    expect(page.locator(".why")).to_have_text("Waiting for an answer to the question below.")
    expect(page.locator(".node.idle", has_text="advise")).to_be_visible()
    press(page, "Yes")
    expect(page.locator(".node.done", has_text="advise")).to_be_visible()
    expect(page.locator(".why")).to_contain_text("staff")
    press(page, "Approve")
    expect_status(page, "Done")
    expect(page.locator(".detail")).to_contain_text("Order 700109 has been refunded")
    paid = settled(shop := desk.store.with_name("store-shop.db"))
    assert [order for order, _, _ in paid].count("700109") == 1

    page.locator(".node", has_text="decide").click()
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("decide")
    expect(page.locator(".detail ins")).to_contain_text("700109")
    press(page, "Fork here")
    state = page.get_by_label("State at that point")
    state.fill(state.input_value().replace('"intent": "refund"', '"intent": "delivery"'))
    press(page, "Fork")
    expect(page.get_by_label("Copy", exact=True).locator(".badge")).to_have_text("Done")
    expect(page.get_by_label("Differences")).to_contain_text("effect refund")
    expect(page.get_by_label("Differences").locator("ins", has_text="We have your order")).to_be_visible()
    assert settled(shop) == paid


@pytest.mark.parametrize(
    ("order", "request_", "word", "receipt"),
    [("700110", "Refund order {}", "yes", "has been refunded"), ("700111", "订单 {} 退款", "是", "已退款")],
)
def test_a_typed_yes_confirms_in_the_chat(desk, page, order, request_, word, receipt):
    sign_in(page, desk.address, desk.key("user"), "conversations?new")
    page.get_by_label("Customer Id").fill("900008")
    page.get_by_label("Message").fill(request_.format(order))
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Yes", exact=True)).to_be_visible()
    page.get_by_label("Message").fill(word)
    page.keyboard.press("Enter")
    expect(page.locator(".question.closed")).to_be_visible()
    expect(page.locator(".bubble").last).to_contain_text(receipt)
    expect(page.get_by_role("button", name="Yes", exact=True)).to_have_count(0)
    assert [paid for paid, _, _ in settled(desk.store.with_name("store-shop.db"))].count(order) == 1


def test_markup_in_a_message_is_text(desk, page):
    sign_in(page, desk.address, desk.key("operator", "staff", tenant="markup"), "conversations?new")
    page.get_by_label("Customer Id").fill("900008")
    page.get_by_label("Message").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator(".mine .bubble")).to_have_text(MARKUP)
    page.locator(".mine").get_by_role("link", name="Run").click()
    expect(page.locator(".detail")).to_contain_text(MARKUP)
    press(page, "Conversation")
    expect(page.locator(".conversation")).to_contain_text(MARKUP)
    assert page.locator("main script, main img").count() == 0
    visit(page, "runs")
    expect(page.locator("tbody")).to_contain_text("<script>")
    assert page.locator("main script, main img").count() == 0 and page.title() != "ran"


def test_tokens_arrive_live_and_a_prompt_shows_its_sources(admin, page):
    visit(page, f"runs/{start(admin, 'talk', 'Tea', wait=0)['id']}?view=conversation")
    page.wait_for_selector(".conversation .live:has-text('Tea is')")  # with no reasoning between the words
    expect_status(page, "Done")
    expect(page.locator(".bubble:not(.mine)")).to_contain_text(["<b>dried</b>"] * 2)
    press(page, "editor")
    expect(page.locator(".detail")).to_contain_text("From instructions")
    expect(page.locator(".detail .facts")).to_contain_text("$0.0013")


def test_a_user_chats_and_is_offered_nothing_of_an_operators(site, page):
    sign_in(page, site.address, site.key("user"), "conversations?runnable=writer")
    expect(page.locator("nav a")).to_have_text(["Runs", "Conversations", "Inbox", "Start"])
    page.get_by_label("Message").fill("Hello")
    press(page, "Send")
    page.wait_for_selector(".live:has-text('Tea is')")
    expect(page.get_by_role("button", name="Regenerate")).to_be_visible()
    expect(page.locator(".log a")).to_have_count(0)
    visit(page, "runs")
    page.locator("tbody a").first.click()
    expect(page.locator("main")).to_contain_text("dried")
    expect(page.locator("main button")).to_have_count(0)
    visit(page, "settings")
    expect(page.locator("main")).to_contain_text("There is no such page")


def test_the_timeline_takes_no_key_before_it_has_rows(admin, page):
    run = start(admin, "article", {"topic": "tea"})
    page.evaluate("() => { window.requestAnimationFrame = () => 0; }")
    visit(page, f"runs/{run['id']}")
    for key in ("ArrowDown", "ArrowRight"):  # the page fixture fails the test if a key raises an error
        page.get_by_role("tree").press(key)
    expect(page.get_by_role("treeitem")).to_have_count(0)


def test_the_keyboard_walks_a_nested_graph_and_a_pause_is_edited(admin, page):
    run = start(admin, "article", {"topic": "tea"})
    visit(page, f"runs/{run['id']}")
    page.get_by_role("treeitem", selected=True).click()
    for key in ("ArrowDown", "ArrowDown", "ArrowRight", "ArrowDown"):
        page.keyboard.press(key)
    expect(page.locator(".node[aria-pressed=true]")).to_have_attribute("data-key", "write")
    expect(page.locator(".edge.taken")).to_have_count(4)
    press(page, "Edit and go on")
    page.get_by_label("Topic").fill("coffee")
    page.get_by_label("Drafts").press("Enter")
    expect_status(page, "Done")
    assert admin.get(f"/v1/runs/{run['id']}").json()["output"]["topic"] == "coffee"


def test_an_approval_is_edited_or_rejected_in_the_inbox(admin, page):
    edited, rejected = (start(admin, "pay", amount)["id"] for amount in (70, 80))
    visit(page, "inbox")
    press(card := page.locator("article", has_text=edited), "Edit and approve")
    card.get_by_label("Amount").fill("7")
    press(card, "Edit and approve")
    press(card := page.locator("article", has_text=rejected), "Reject")
    card.get_by_label("Reason").fill("too much")
    press(card, "Reject")
    expect(page.locator("main")).to_contain_text("Nothing is waiting for you")
    assert admin.get(f"/v1/runs/{edited}?wait=9").json()["output"] == "paid 7"
    assert "too much" in admin.get(f"/v1/runs/{rejected}?wait=9").json()["error"]["message"]


def test_a_doubt_is_settled_and_a_replay_asks_before_a_new_effect(admin, page):
    visit(page, f"runs/{start(admin, 'doubtful', 5)['id']}")
    expect(page.locator(".why")).to_contain_text("whether an effect took place")
    press(page, "It happened")
    page.get_by_label("The effect\u2019s result").fill("by hand")
    press(page, "It happened")
    expect(page.locator(".detail")).to_contain_text("by hand")

    press(page, "Replay with a change")
    page.get_by_label("Change the result of").select_option("double")
    page.get_by_label("Its new result").fill("eleven")
    press(page, "Replay")
    expect(page.get_by_role("alert")).to_contain_text("not valid JSON")
    page.get_by_label("Its new result").fill("11")
    press(page, "Replay")
    expect(page.get_by_role("button", name="Call it for real")).to_be_visible()
    press(page, "Pretend")
    page.get_by_label("The effect\u2019s result").fill("pretended")
    press(page, "Pretend")
    expect(page.get_by_label("Differences").locator("ins", has_text="pretended")).to_be_visible()


def test_a_failed_run_is_explained_resumed_and_cancelled_and_its_breaker_closed(admin, page):
    visit(page, f"runs/{start(admin, 'broken', 'x')['id']}")
    expect(page.locator(".why")).to_have_text("Failed in fetch, with ConnectionError: The supplier is down.")
    press(page, "Resume")
    press(page.get_by_role("dialog"), "Resume")
    expect(page.locator(".why")).to_contain_text("Waiting for the breaker")
    press(page, "Cancel the run")
    press(page.get_by_role("dialog"), "Cancel the run")
    expect_status(page, "Cancelled")
    visit(page, "settings")
    press(page, "Close now")
    expect(page.get_by_role("button", name="Close now")).to_have_count(0)


def test_a_setting_is_split_into_variants(admin, page):
    visit(page, "settings")
    press(card := page.get_by_label("rounds"), "Add a variant")
    card.get_by_label("Value").last.fill("3")
    press(card, "Save")
    expect(card).to_contain_text("Saved")
    assert [variant["value"] for variant in admin.get("/v1/settings").json()[0]["variants"]] == [2, 3]
    card.get_by_label("Value").last.fill("4")
    with page.expect_response(lambda response: response.request.method == "PUT"):
        press(card, "Save")
    assert [variant["label"] for variant in admin.get("/v1/settings").json()[0]["variants"]] == ["2", "4"]


def test_runs_are_live_paged_filtered_and_searched(admin, page):
    expect(page.locator("main")).to_contain_text("No runs yet")
    for number in range(52):
        start(admin, "long", 1, id=f"many-{number}")
    expect(page.get_by_role("link", name="many-51")).to_be_visible()
    press(page, "Older")
    expect(page.locator("tbody tr")).to_have_count(2)
    page.get_by_role("searchbox").fill("many-17")
    expect(page.locator("tbody tr")).to_have_count(1)
    press(page, "Failed")
    expect(page.locator("main")).to_contain_text("No run matches")


def test_only_the_rows_in_view_of_a_long_run_are_drawn(admin, page):
    visit(page, f"runs/{start(admin, 'long', 1500)['id']}")
    page.get_by_role("treeitem", selected=True).click()
    page.keyboard.press("End")
    expect(page.locator(".detail")).to_contain_text("2998")
    assert page.get_by_role("treeitem").count() < 60


def test_a_wrong_key_a_missing_run_and_a_lost_connection_are_explained(site, page):
    page.goto(f"{site.address}/console/#token=wrong")
    expect(page.get_by_role("alert")).to_be_visible()
    sign_in(page, site.address, site.key("user"), "runs/none")
    expect(page.locator("main")).to_contain_text("There is no run 'none'")
    visit(page, "inbox")
    expect(page.locator("h1")).to_have_text("Inbox")
    page.route("**/v1/**", lambda route: route.fulfill(status=429, json={"error": {"message": "Too many."}}))
    expect(page.locator(".banner")).to_contain_text("may be out of date")
    page.unroute("**/v1/**")
    expect(page.locator(".banner")).to_be_empty()


@pytest.mark.parametrize("locale", ["en-GB", "zh-CN"])
@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 390)])
def test_every_page_opens_with_no_error_and_fits_the_window(browser, desk, locale, scheme, width):
    runs = ("runs/ticket-S03", "runs/ticket-S01?view=conversation", "compare/ticket-S01/ticket-S03")
    with tab(browser, locale=locale, color_scheme=scheme, viewport={"width": width, "height": 800}) as page:
        sign_in(page, desk.address, desk.key("admin", "staff", tenant="default"))
        expect(page.locator("nav a").first).to_have_text("Runs" if locale == "en-GB" else "运行")
        for place in ("runs", *runs, "inbox", "start", "conversations?new", "charts?by=node", "settings"):
            visit(page, place)
            page.reload()
            expect(page.locator("h1")).to_be_visible()
            expect(page.locator(".loading:visible, [role=alert]")).to_have_text([])
            assert page.evaluate("document.documentElement.scrollWidth") <= width, place
        page.locator("[data-key=language]").click()
        expect(page.locator("h1")).to_have_text("设置" if locale == "en-GB" else "Settings")
        visit(page, "runs/ticket-S01")
        press(page, "修改后重放" if locale == "en-GB" else "Replay with a change")
        assert page.get_by_role("dialog").evaluate("(dialog) => dialog.scrollWidth <= dialog.clientWidth")


@pytest.mark.parametrize("roles", [("operator",), ("operator", "staff")])
def test_every_call_opens_and_private_text_needs_its_role(desk, page, roles):
    sign_in(page, desk.address, desk.key(*roles, tenant="default"), "runs/ticket-S03")
    seen = "".join(walk(page))
    assert "Approve refund?" in seen
    assert ("It is their only order" in seen) == ("staff" in roles)
    expect(page.get_by_role("button", name="Approve", exact=True)).to_have_count(len(roles) - 1)


def test_both_languages_have_every_string(site, page):
    page.goto(f"{site.address}/console/")
    strings = page.evaluate("import('./lib/strings.js').then((module) => module.STRINGS)")
    for key, (english, chinese) in strings.items():
        assert set(re.findall(r"{\w+}", english)) == set(re.findall(r"{\w+}", chinese)), key
        is_chinese = re.search("[\u4e00-\u9fff\uff00-\uffef]", chinese)  # by its words or its punctuation
        assert english and (is_chinese or key == "otherLanguage"), key
    code = "".join(file.read_text("utf-8") for file in SOURCES.rglob("*.js"))
    groups = "|".join({key.partition(".")[0] for key in strings if "." in key})
    used = {*re.findall(r'\bt\("([^"]+)"', code), *re.findall(rf'(?<!h\()"((?:{groups})\.\w+)"', code)}
    assert used - strings.keys() == set()


def test_it_works_under_a_prefix(page):
    with subprocess.Popen([sys.executable, APP], stdout=subprocess.PIPE, text=True) as process:
        try:
            address, key = process.stdout.readline().split()
            sign_in(page, address, key, "start?runnable=long")
            page.get_by_label("Input").fill("3")
            press(page, "Start")
            expect_status(page, "Done")
        finally:
            process.terminate()


def test_a_style_of_ones_own_shows_its_calls_and_its_steps_arguments(page, tmp_path):
    with Site(tmp_path, "serve", f"{APP.parents[2] / 'own_style.py'}:app") as own:
        run = start(own.holding(key := own.key("admin")), "sale", "vase")
        sign_in(page, own.address, key, f"runs/{run['id']}")
        details = list(walk(page))
        assert [text.splitlines()[0] for text in details] == ["sale", "hall", "opened", "ann/bob", "appraise"]
        assert re.search(r"lot\W+vase", details[-1])
        page.close()
