"""A run's relatives, awaited events and plan, in Chromium."""

import re
import threading

import pytest
from playwright.sync_api import expect

from tests.live.browser import sign_in
from tests.live.console.kit import expect_status, press, served, visit
from tests.mock_provider import calls
from tests.server.site import start

MAY_GO_ON = threading.Event()


def plan(*statuses):
    texts = ("Read the <b>test</b>", "Mend the code")
    steps = [{"text": text, "status": status} for text, status in zip(texts, statuses, strict=True)]
    return calls(("update_plan", {"steps": steps}))


def planner(request):
    turn = sum(message["role"] == "assistant" for message in request["messages"])
    if turn == 1:
        assert MAY_GO_ON.wait(30)
    return [plan("in_progress", "pending"), plan("done", "in_progress"), "Mended."][turn]


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    with served(tmp_path_factory.mktemp("family"), "family_app.py:app", replies=planner) as site:
        yield site


def open_run(page, client, runnable, input=None, **more):
    run = start(client, runnable, input, **more)
    visit(page, f"runs/{run['id']}")
    return run


def fact(page, name):
    return page.locator(".facts > div", has=page.get_by_text(name, exact=True)).locator("dd")


def received(client, run):
    records = client.get(f"/v1/runs/{run['id']}/records").json()["items"]
    return [record["value"] for record in records if record["kind"] == "event"]


def test_children_are_counted_live_and_one_can_be_resumed_or_cancelled(site, page, token_for, tmp_path):
    sign_in(page, site.address, token := token_for("li", "operator"))
    flag = tmp_path / "flag"
    open_run(page, client := site.holding(token), "batch", ["a", f"need {flag}", "wait x", "wait y"])
    children = page.locator(".children")
    counts = children.locator(".switcher button")
    expect(counts).to_have_text(["All 4", "Waiting 2", "Failed 1", "Done 1"])

    flag.touch()
    press(children, "Resume…")
    press(page.get_by_role("dialog"), "Resume")
    press(children.get_by_role("row").filter(has_text="wait x"), "Cancel…")
    press(page, "Cancel this child")
    expect(children.get_by_role("row").filter(has_text="wait x")).to_contain_text("Cancelled")
    expect_status(page, "Waiting")
    client.post("/v1/events", json={"name": "y", "value": "here"})
    expect(counts).to_have_text(["All 4", "Cancelled 1", "Done 3"])
    expect_status(page, "Done")


def test_children_come_in_pages_and_by_status(page, operator):
    open_run(page, operator, "batch", ["wait x", *(f"task-{number}" for number in range(39))])
    children = page.locator(".children")
    inputs = children.locator("td.wide")
    expect(inputs).to_have_text([f"task-{number}" for number in range(38, 18, -1)])
    press(children, "Older")
    expect(inputs).to_have_text([*(f"task-{number}" for number in range(18, -1, -1)), "wait x"])
    expect(children.get_by_role("button", name="Older")).to_be_disabled()
    press(children, "Newer")
    expect(inputs.first).to_have_text("task-38")
    press(children, "Waiting 1")
    expect(inputs).to_have_text(["wait x"])


def test_a_spawn_and_a_result_lead_to_their_own_child_and_that_leads_back(site, page, token_for):
    sign_in(page, site.address, token := token_for("li", "operator"))
    parent = open_run(page, site.holding(token), "batch", ["first", "second"])
    for row, task in (("spawn", "second"), ("child's result", None)):
        page.get_by_role("treeitem").filter(has_text=row).last.click()
        link = page.get_by_role("link", name="Open the child run")
        expect(link).to_be_visible()
        task = task or re.search("FIRST|SECOND", page.locator(".detail").inner_text())[0].lower()
        link.click()
        expect(fact(page, "Child of")).to_have_text(parent["id"])
        expect(page.locator(".detail")).to_contain_text(task)
        fact(page, "Child of").get_by_role("link").click()
        expect(page.get_by_role("heading", name="batch", level=1)).to_be_visible()


def test_a_user_walks_a_series_both_ways_and_finds_its_conversation(site, page, token_for):
    sign_in(page, site.address, token := token_for("ann", "user"))
    first = open_run(page, site.holding(token), "countdown", 2, thread="a/b ?#退")
    expect(fact(page, "Continued as")).to_have_text(second := first["successor"])
    expect(fact(page, "Continues")).to_have_count(0)
    link = fact(page, "Thread").get_by_role("link").first
    expect(link).to_have_attribute("href", "#/conversations/a%2Fb%20%3F%23%E9%80%80")
    for way, there in (("Continued as", first["id"]), ("Continued as", second), ("Continues", first["id"])):
        fact(page, way).get_by_role("link").click()
        expect(fact(page, "Continues")).to_have_text(there)


def test_an_awaited_event_is_described_and_a_double_click_publishes_it_once(site, page, token_for):
    sign_in(page, site.address, token := token_for("li", "operator"))
    run = open_run(page, client := site.holding(token), "till", 3)
    expect(fact(page, "Awaits the event")).to_have_text("paid")
    expect(fact(page, "Expected type")).to_have_text("Payment")
    expect(fact(page, "Since").locator("time")).to_be_visible()
    until = fact(page, "Until").locator("time").get_attribute("datetime")
    assert until[:19] == run["wakes_at"][:19]

    for number, cents in enumerate(("1999", "5"), 1):
        press(page, "Publish it…")
        expect(page.get_by_label("Cents")).to_have_value("")
        page.get_by_label("Cents").fill(cents)
        page.get_by_role("button", name="Publish", exact=True).dblclick()
        expect(page.locator(".events summary")).to_have_text(f"Events received: {number}")
    assert received(client, run) == [{"cents": 1999}, {"cents": 5}]
    page.locator(".events summary").click()
    expect(page.locator(".received dd")).to_have_text(["5", "1999"])


def test_a_typed_event_outlasts_a_reload_and_a_refusal(page, operator):
    run = open_run(page, operator, "till", 1)
    press(page, "Publish it…")
    press(page, "Edit as JSON")
    page.get_by_label("Value").fill('{"cents": "many"}')
    press(page, "Publish")
    expect(page.get_by_role("alert")).to_contain_text("cents")
    page.reload()
    press(page, "Publish it…")
    expect(page.get_by_label("Value")).to_have_value('{"cents": "many"}')
    page.get_by_label("Value").fill('{"cents": 3}')
    press(page, "Publish")
    expect_status(page, "Done")
    assert received(operator, run) == [{"cents": 3}]


@pytest.mark.parametrize("again", ["7", "8"])
def test_a_retry_after_a_lost_reply_is_the_same_event_and_an_edit_is_not_dropped_unsaid(
    page, operator, again
):
    def lose_reply(route):
        route.fetch()
        route.fulfill(status=408)

    run = open_run(page, operator, "till", 3)
    page.route("**/v1/events?*", lose_reply, times=1)
    press(page, "Publish it…")
    page.get_by_label("Cents").fill("7")
    press(page, "Publish")
    expect(page.get_by_role("alert")).to_be_visible()
    expect(page.locator(".events summary")).to_have_text("Events received: 1")
    page.get_by_label("Cents").fill(again)
    press(page, "Publish")
    if again == "7":
        expect(page.get_by_role("dialog")).to_have_count(0)
    else:
        expect(page.get_by_role("alert")).to_contain_text("your edit was not published")
    operator.post("/v1/events", json={"name": "paid", "value": {"cents": 100}})
    expect(page.locator(".events summary")).to_have_text("Events received: 2")
    assert received(operator, run) == [{"cents": 7}, {"cents": 100}]


def test_a_wait_that_lost_its_race_is_no_longer_shown(page, operator):
    open_run(page, operator, "race")
    expect(awaited := fact(page, "Awaits the event")).to_have_count(2)
    assert set(awaited.all_inner_texts()) == {"hare", "tortoise"}
    expect(fact(page, "Until").first).to_have_text("No time limit")
    operator.post("/v1/events", json={"name": "hare"})
    expect(fact(page, "Awaits the event")).to_have_text(["prize"])
    expect(page.locator(".why")).to_contain_text("prize")


def test_a_user_is_offered_neither_children_nor_publishing(site, page, token_for):
    sign_in(page, site.address, token := token_for("ann", "user"))
    for runnable, input in (("batch", ["wait x"]), ("till", 1)):
        open_run(page, site.holding(token), runnable, input)
        expect(page.get_by_role("heading", name=runnable, level=1)).to_be_visible()
        expect(page.locator(".children, .events")).to_have_count(0)


def test_the_local_link_publishes_to_the_runs_own_tenant(site, page, tenant):
    ours, theirs = (site.holding(site.jwt("operator", tenant=name)) for name in (tenant, f"other-{tenant}"))
    run, other = start(ours, "till", 1, id="same"), start(theirs, "till", 1, id="same")
    page.goto(site.link)
    page.locator("nav").wait_for()
    visit(page, f"runs/same?tenant={tenant}")
    press(page, "Publish it…")
    page.get_by_label("Cents").fill("1")
    press(page, "Publish")
    expect_status(page, "Done")
    assert (received(ours, run), received(theirs, other)) == ([{"cents": 1}], [])


def test_a_failed_runs_page_follows_it_when_it_is_resumed_from_elsewhere(page, operator, tmp_path):
    run = open_run(page, operator, "job", f"need {tmp_path / 'flag'}")
    expect_status(page, "Failed")
    (tmp_path / "flag").touch()
    operator.post(f"/v1/runs/{run['id']}/resume")
    expect_status(page, "Done")
    expect(page.locator(".detail")).to_contain_text("checked")


def test_the_plan_is_shown_live_and_as_it_stood_at_a_step(site, page, token_for):
    def expect_plan(*labels):
        marks = page.locator(".plan .mark")
        expect(marks).to_have_count(len(labels))
        for index, label in enumerate(labels):
            expect(marks.nth(index)).to_have_accessible_name(label)

    MAY_GO_ON.clear()
    sign_in(page, site.address, token := token_for("li", "operator"))
    open_run(page, site.holding(token), "coder", "Mend it.", wait=0)
    expect_plan("In progress", "To do")
    expect(page.locator(".plan li")).to_have_text(["Read the <b>test</b>", "Mend the code"])
    MAY_GO_ON.set()
    expect_plan("Done", "In progress")
    expect(page.locator(".plan")).to_contain_text("1 of 2 done")

    page.get_by_role("treeitem").filter(has_text="update_plan").first.click()
    expect_plan("In progress", "To do")
    page.get_by_role("tree").press("ArrowUp")
    expect(page.locator(".plan")).to_contain_text("no plan yet")
    press(page, "Latest")
    expect_plan("Done", "In progress")
