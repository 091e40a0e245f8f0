"""The dialogs that fork and replay a run, and the comparison, in Chromium."""

import json
import re
from itertools import count

import pytest
from playwright.sync_api import expect

from tests.live.browser import sign_in
from tests.live.console.kit import press, served
from tests.server.site import start


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    poems = (f"Poem {number}." for number in count(1))
    with served(
        tmp_path_factory.mktemp("copies"), "copies_app.py:app", replies=lambda _: next(poems)
    ) as site:
        yield site


@pytest.fixture
def open_run(site, page, tenant):
    """A function that makes a run, opens its page as an operator, and gives that operator's client."""

    def open_run(runnable, input=None, token=None):
        client = site.holding(token := token or site.key("operator", tenant=tenant))
        start(client, runnable, input, id="source")
        sign_in(page, site.address, token, "runs/source")
        return client

    return open_run


def replay_dialog(page, call, index=0):
    page.get_by_role("treeitem").filter(has_text=call).nth(index).click()
    press(page, "Replay with a change")
    return page.get_by_role("dialog")


def fork_dialog(page, call="write"):
    page.get_by_role("treeitem").filter(has_text=call).click()
    press(page, "Fork here")
    return page.get_by_role("dialog")


def copies(client):
    runs = client.get("/v1/runs").json()["items"]
    return [client.get(f"/v1/runs/{run['id']}?wait=9").json() for run in runs if run["id"] != "source"]


def lose_next_reply(page):
    """Let the next POST reach the server, and then fail as a broken connection does."""
    page.evaluate("""() => {
      const real = fetch;
      fetch = async (url, options) => {
        const response = await real(url, options);
        if (options?.method !== "POST") return response;
        fetch = real;
        throw new TypeError("Failed to fetch");
      };
    }""")


def differences(page):
    return page.get_by_label("Differences")


def test_a_fork_just_before_a_parallel_node_gives_it_the_edit(site, page, open_run, token_for):
    client = open_run("anthology", {}, token=token_for("li", "operator"))
    box = (dialog := fork_dialog(page, "haiku")).get_by_label("State at that point")
    assert json.loads(box.input_value()) == {"topic": "tea", "lines": []}
    box.fill(box.input_value().replace("tea", "rain"))
    press(dialog, "Fork")
    expect(differences(page).locator(".mark")).to_have_text("edited")
    assert set(copies(client)[0]["output"]["lines"]) == {"An ode to rain", "A haiku on rain, after 0 lines"}
    request = site.provider.requests[-1]
    assert (request["stream"], request["messages"][-1]["content"]) == (True, "rain")


def test_the_third_of_three_equal_calls_is_replaced(page, open_run, token_for):
    client = open_run("thrice", token=token_for("li", "operator"))
    dialog = replay_dialog(page, "draw", 2)
    expect(dialog.get_by_label("Its new result")).to_have_value("6")
    expect(dialog).to_contain_text("Only this one call of draw gets this result.")
    dialog.get_by_label("Its new result").fill("100")
    press(dialog, "Replay")
    expect(differences(page).locator(".change").first).to_have_text("[2]6100")
    assert [copy["output"] for copy in copies(client)] == [[2, 4, 100]]
    expect(differences(page).locator(".row:has(.mark)")).to_have_text("replaceddrawcall 3")
    marked = page.get_by_label("Copy", exact=True).get_by_role("treeitem").filter(has_text="replaced")
    expect(marked).to_have_count(1)


def test_parallel_tool_calls_are_numbered_as_the_model_asked_for_them(page, open_run):
    open_run("clerk", "Count.")
    dialog = replay_dialog(page, "stock")
    dialog.get_by_label("Change the result of").select_option("stock, call 1 of 2")
    expect(dialog.get_by_label("Its new result")).to_have_value('"plenty of A"')


def test_the_comparison_numbers_a_chats_turn_as_the_dialog_did(page, open_run):
    open_run("debate", "tea")
    press(page, "Replay with a change")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Change the result of").select_option("/writer#3")
    expect(dialog.get_by_label("Apply it to")).to_contain_text("Only this call (2 of 2)")
    press(dialog, "Replay")
    expect(differences(page).locator(".row:has(.mark)")).to_have_text("replacedwritercall 2")


def test_a_crews_own_bookkeeping_is_not_offered_for_replacement(page, open_run):
    open_run("blog", {})
    press(page, "Replay with a change")
    options = page.get_by_role("dialog").get_by_label("Change the result of").locator("option")
    expect(options).to_have_text(["Nothing", "writer", "writer"])


def test_the_comparison_does_not_call_hidden_values_the_same(page, open_run):
    open_run("spy", "Report.")
    dialog = replay_dialog(page, "mock")
    dialog.get_by_label("Run it again instead").check()
    press(dialog, "Replay")
    expect(differences(page).get_by_text("are not compared")).to_have_count(2)
    expect(differences(page)).not_to_contain_text("The value is the same")


def test_all_calls_of_a_name_are_replaced_when_that_is_chosen(page, open_run):
    client = open_run("thrice")
    dialog = replay_dialog(page, "draw", 1)
    dialog.get_by_label("Apply it to").select_option("All 3 calls of draw")
    expect(dialog).to_contain_text("Every call of draw gets this result.")
    press(dialog, "Replay")
    expect(differences(page).locator(".mark")).to_have_count(3)
    assert copies(client)[0]["output"] == [4, 4, 4]


def test_one_call_is_run_again(page, open_run):
    client = open_run("thrice")
    dialog = replay_dialog(page, "draw", 1)
    dialog.get_by_label("Run it again instead").check()
    press(dialog, "Replay")
    expect(differences(page).locator(".mark")).to_have_text("run again")
    expect(page.get_by_role("treeitem").filter(has_text="Run again")).to_have_count(1)
    assert copies(client)[0]["output"] == [2, 8, 6]


def test_one_streamed_reply_of_two_parallel_agents_is_replaced(page, open_run, token_for):
    client = open_run("poems", token=token_for("li", "operator"))
    poems = client.get("/v1/runs/source").json()["output"]
    box = (dialog := replay_dialog(page, "mock", 1)).get_by_label("Its new result")
    shown = json.loads(box.input_value())
    box.fill('"Mine."')
    press(dialog, "Replay")
    expect(differences(page).locator("ins").first).to_have_text("Mine.")
    assert copies(client)[0]["output"] == ["Mine." if poem == shown else poem for poem in poems] != poems


@pytest.mark.parametrize(
    ("call", "index", "shown", "typed", "field", "expected"),
    [
        ("measure", 1, '"lengths"', '{"lengths": [9]}', "lengths", [1, 9, 3]),
        ("write", 0, '"Thank you', '"Short."', "text", "Short."),
    ],
)
def test_a_node_is_replaced_in_the_form_that_is_shown(
    page, open_run, call, index, shown, typed, field, expected
):
    client = open_run("letter", {})
    press(page, "Replay with a change")
    page.get_by_label("Change the result of").select_option(f"/{call}#{index + 1}")
    assert shown in page.get_by_label("Its new result").input_value()[:15]
    page.get_by_label("Its new result").fill(typed)
    press(page, "Replay")
    expect(differences(page).locator(".mark")).to_have_text("replaced")
    assert copies(client)[0]["output"][field] == expected


def test_a_replacement_that_does_not_fit_is_refused_in_the_dialog(page, open_run, token_for):
    client = open_run("quote", token=token_for("li", "operator"))
    dialog = replay_dialog(page, "fetch")
    for typed, error in [
        ("", "Write the new result of fetch"),
        ('{"amount": "five", "currency": "EUR"}', "amount: Input should be a valid integer"),
        ('{"amount": 5}', "currency: Field required"),
    ]:
        dialog.get_by_label("Its new result").fill(typed)
        press(dialog, "Replay")
        expect(dialog.get_by_role("alert")).to_contain_text(error)
    assert copies(client) == []


def test_the_stand_in_for_a_private_field_is_not_taken_for_its_value(page, open_run):
    client = open_run("billing")
    press(dialog := replay_dialog(page, "account"), "Replay")
    expect(dialog.get_by_role("alert")).to_contain_text("card is [private]")
    assert copies(client) == []


def test_an_edit_that_does_not_fit_is_refused_in_the_dialog(page, open_run, token_for):
    client = open_run("letter", {}, token=token_for("li", "operator"))
    box = (dialog := fork_dialog(page)).get_by_label("State at that point")
    state = json.loads(box.input_value())
    for edited, error in [
        (state | {"greeting": 5}, "'greeting' in the edited state is not a valid str"),
        (state | {"price": {"amount": 5}}, "currency: Field required"),
        ({name: state[name] for name in state if name != "greeting"}, "The field greeting is missing"),
        (state | {"greting": ""}, "no field 'greting'"),
        ([], "must be a JSON object"),
    ]:
        box.fill(json.dumps(edited))
        press(dialog, "Fork")
        expect(dialog.get_by_role("alert")).to_contain_text(error)
    assert copies(client) == []


def test_the_comparison_leads_with_the_changed_fields_and_words_and_marks_the_edit(page, open_run, token_for):
    open_run("letter", {}, token=token_for("li", "operator"))
    box = (dialog := fork_dialog(page)).get_by_label("State at that point")
    box.fill(box.input_value().replace('"amount": 5', '"amount": 70'))
    press(dialog, "Fork")
    card = differences(page)
    expect(card.locator(".words :is(del, ins)")).to_have_text(["5", "70"])
    expect(card.locator("code:not(.literal)")).to_have_text(["price.amount", "text", "price.amount"])
    expect(card.locator(".mark")).to_have_text("edited")
    expect(page.get_by_role("treeitem").filter(has_text="Edited")).to_have_count(1)
    assert card.inner_text().count("Thank you") < 4 and "An unchanged greeting" not in card.inner_text()
    card.get_by_role("button", name="unchanged characters").first.click()
    assert card.inner_text().count("Thank you") > 12
    card.get_by_text("Both outputs in full").click()
    expect(card.get_by_text("An unchanged greeting")).to_have_count(2)


def test_the_comparison_with_a_failed_source_follows_the_copy_to_its_output(page, open_run, token_for):
    client = open_run("quote", token=token_for("li", "operator"))
    dialog = replay_dialog(page, "fetch")
    dialog.get_by_label("Its new result").fill('{"amount": 5, "currency": "later"}')
    dialog.get_by_label("Fire new effects").check()
    press(dialog, "Replay")
    original, copy = (differences(page).locator(".ending").nth(index) for index in (0, 1))
    expect(original).to_contain_text("ConnectionError: The supplier is down.")
    expect(copy).to_contain_text("Waiting")
    expect(differences(page).locator(".mark")).to_have_text("replaced")
    client.post("/v1/events", json={"name": "currency", "value": "CHF"}).raise_for_status()
    expect(copy).to_contain_text("CHF")


def test_what_is_typed_outlasts_a_reload_until_it_is_sent(page, open_run):
    open_run("thrice")
    replay_dialog(page, "draw", 2).get_by_label("Its new result").fill("[half")
    page.reload()
    box = replay_dialog(page, "draw", 2).get_by_label("Its new result")
    expect(box).to_have_value("[half")
    page.get_by_label("Change the result of").select_option("draw, call 1 of 3")
    expect(box).to_have_value("2")
    page.get_by_label("Change the result of").select_option("draw, call 3 of 3")
    press(page, "Put the recorded value back")
    expect(box).to_have_value("6")
    box.fill("7")
    press(page, "Replay")
    expect(differences(page)).to_be_visible()
    page.go_back()
    expect(replay_dialog(page, "draw", 2).get_by_label("Its new result")).to_have_value("6")


def test_a_double_click_and_a_retry_after_a_lost_reply_make_one_copy(page, open_run):
    client = open_run("letter", {})
    lose_next_reply(page)
    box = (dialog := fork_dialog(page)).get_by_label("State at that point")
    box.fill(typed := box.input_value().replace("EUR", "CHF"))
    press(dialog, "Fork")
    expect(dialog.get_by_role("alert")).to_be_visible()
    page.reload()
    expect(fork_dialog(page).get_by_label("State at that point")).to_have_value(typed)
    dialog.get_by_role("button", name="Fork", exact=True).dblclick()
    expect(differences(page)).to_be_visible()
    assert [copy["output"]["price"]["currency"] for copy in copies(client)] == ["CHF"]


def test_a_fork_dialog_that_is_opened_in_an_outage_recovers(page, open_run):
    open_run("letter", {})
    page.route("**/visit?*", lambda route: route.abort())
    with page.expect_event("requestfailed"):
        page.get_by_role("treeitem").filter(has_text="write").click()
    with page.expect_event("requestfailed"):
        press(page, "Fork here")
    page.unroute("**/visit?*")
    expect(page.get_by_label("State at that point")).to_have_value(re.compile("EUR"))


def test_an_edit_after_a_lost_reply_is_not_ignored(page, open_run):
    client = open_run("thrice")
    lose_next_reply(page)
    dialog = replay_dialog(page, "draw", 2)
    press(dialog, "Replay")
    expect(dialog.get_by_role("alert")).to_be_visible()
    dialog.get_by_label("Its new result").fill("9")
    press(dialog, "Replay")
    expect(differences(page)).to_be_visible()
    assert copies(client)[0]["output"] == [2, 4, 9]
