"""What the run page shows of a call is what the call really had, took and cost."""

import re

import pytest
from playwright.sync_api import expect

from tests.live.browser import sign_in, tab
from tests.live.console.kit import expect_status, press, served, visit
from tests.mock_provider import Paused
from tests.server.site import Site, start

COMMIT = "0123456789abcdef0123456789abcdef01234567"


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    held = Paused("Half a ", "reply.")

    def reply(request):
        return held if "Take your time" in str(request) else "Done."

    with served(tmp_path_factory.mktemp("values"), "values_app.py:app", replies=reply) as site:
        yield site
        held.go_on.set()


def signed_in(site, page, token):
    sign_in(page, site.address, token)
    return site.holding(token)


@pytest.fixture
def client(site, page, tenant):
    return signed_in(site, page, site.key("operator", tenant=tenant, user="ann"))


@pytest.fixture
def each_client(site, page, token_for):
    return signed_in(site, page, token_for("ann", "operator"))


def row(page, name):
    return page.get_by_role("treeitem").filter(has=page.get_by_title(name, exact=True))


def part(page, title):
    return page.locator(".detail .part").filter(has=page.get_by_role("heading", name=title))


def fact(page, name):
    return page.locator(".detail .facts > div").filter(has=page.get_by_text(name, exact=True)).locator("dd")


def answer(client, run, value):
    client.post(f"/v1/questions/{run['questions'][0]['id']}/answer", json={"value": value}).raise_for_status()
    return client.get(f"/v1/runs/{run['id']}", params={"wait": 20}).json()


def test_a_failed_step_and_its_flow_show_their_input(each_client, page):
    visit(page, f"runs/{start(each_client, 'release')['id']}")
    expect(part(page, "Input")).to_contain_text(COMMIT)
    expect(part(page, "Attempts that failed")).to_contain_text("LookupError")
    row(page, "build").click()
    expect(part(page, "Input")).to_contain_text("wheel")


def test_a_send_shows_its_item_and_a_failed_one_marks_its_node(each_client, page):
    visit(page, f"runs/{start(each_client, 'fan', {})['id']}")
    expect(part(page, "the item that it was sent").locator("code")).to_have_text("0")
    expect(page.locator(".node.failed")).to_contain_text("invert")
    row(page, "invert").first.click()
    expect(part(page, "the item that it was sent").locator("code")).to_have_text("4")


def test_calls_that_are_running_or_cancelled_show_what_they_were_given(each_client, page):
    run = start(each_client, "stuck", "Take your time", wait=0)
    visit(page, f"runs/{run['id']}")
    row(page, "openai-chat:mock").click()
    expect(page.locator(".detail .live")).to_contain_text("Half a")
    expect(page.locator(".detail .source")).to_have_text(["From instructions", "From free \u203a input"])
    expect(part(page, "Prompt")).to_contain_text("Take your time")
    each_client.post(f"/v1/runs/{run['id']}/cancel")
    expect(part(page, "Output")).to_contain_text("cut off")
    expect(part(page, "Prompt")).to_contain_text("Take your time")
    expect(fact(page, "Cost")).to_have_text("Not known")
    expect(page.locator(".heading .facts")).to_contain_text("TokensNot knownCostNot known")
    row(page, "brew").click()
    expect(part(page, "Input")).to_contain_text("600")
    visit(page, "runs")
    expect(page.get_by_role("row").filter(has_text=run["id"])).to_contain_text("Not known")


def test_a_user_is_not_shown_half_a_reply_as_the_output_of_a_cancelled_run(site, page, tenant):
    user = signed_in(site, page, site.jwt("user", tenant=tenant))
    run = start(user, "free", "Take your time", wait=0)
    visit(page, f"runs/{run['id']}")
    expect(page.locator("main")).to_contain_text("OutputHalf a")
    user.post(f"/v1/runs/{run['id']}/cancel")
    expect_status(page, "Cancelled")
    expect(page.get_by_role("heading", name="Output")).to_have_count(0)


def test_a_step_that_hangs_is_named_with_its_input_but_not_its_secrets(each_client, page):
    run = start(each_client, "hangs", wait=0)
    visit(page, f"runs/{run['id']}")
    line = page.locator(".under-way")
    # The question beside it is only waiting, and the step before it has ended.
    expect(line.locator("summary")).to_have_text(re.compile(r"^sign has been running for [\d.]+ s\.$"))
    line.locator("summary").click()
    expect(line.locator("dd")).to_have_text([COMMIT, "[secret]", "[private]"])
    each_client.post(f"/v1/runs/{run['id']}/cancel")
    expect(line).to_be_hidden()


def test_the_pause_before_a_retry_is_not_shown_as_work(client, page):
    run = start(client, "flaky", wait=0)
    visit(page, f"runs/{run['id']}")
    expect(page.locator(".under-way summary")).to_have_text("flaky has failed, and waits to be tried again.")
    client.post(f"/v1/runs/{run['id']}/cancel")


def test_a_server_that_is_not_executing_a_run_does_not_call_it_idle(site, page, tenant, tmp_path):
    run = start(site.holding(key := site.key("operator", tenant=tenant)), "tea", 600, wait=0)
    other = Site(tmp_path, "console")
    other.store = site.store
    with other:
        sign_in(page, other.address, key, f"runs/{run['id']}")
        expect(page.locator(".under-way")).to_contain_text("This server is not executing the run")
        page.close()


def test_an_error_that_was_caught_is_not_blamed_for_a_later_one_of_its_type(client, page):
    visit(page, f"runs/{start(client, 'recovers')['id']}")
    expect(page.locator(".why.failed")).to_have_text("Failed with LookupError: There is no mirror.")


def test_a_call_that_was_only_open_when_the_run_failed_has_not_failed(client, page):
    visit(page, f"runs/{start(client, 'asks_and_fails')['id']}")
    expect(row(page, "check_out").locator(".took")).to_have_text("Failed")
    expect(row(page, "ask").locator(".took")).to_have_text("Unfinished")


def test_an_effect_that_a_cancel_cut_off_may_have_happened(client, page):
    run = start(client, "ship", "vase", wait=0)
    visit(page, f"runs/{run['id']}")
    page.get_by_role("treeitem").filter(has_text="effect").click()
    client.post(f"/v1/runs/{run['id']}/cancel")
    expect(page.locator(".why.cancelled")).to_contain_text("These effects may have happened: ship.")
    expect(page.locator(".detail .badge")).to_have_text("In doubt")


def test_a_wait_for_a_child_is_not_shown_as_instant_or_free(client, page):
    visit(page, f"runs/{start(client, 'delegates', 'Hello')['id']}")
    expect(fact(page, "Cost")).to_have_text("$0.015")
    (wait := page.get_by_role("treeitem").filter(has_text="child's result")).click()
    expect(wait.locator(".took")).to_have_text("\N{EN DASH}")
    expect(page.locator(".detail .facts dt")).to_have_text(["Kind"])


def test_the_raw_view_is_the_stored_text_without_what_is_private(site, browser, token_for):
    with tab(browser, permissions=["clipboard-read", "clipboard-write"]) as page:
        client = signed_in(site, page, token_for("ann", "operator"))
        visit(page, f"runs/{start(client, 'odd_values')['id']}")
        row(page, "odd_values").last.click()
        press(page, "Raw")
        expect(part(page, "Output").locator("pre")).to_contain_text('"float": 1.0, "": "", "none": null')
        expect(part(page, "Output").locator("pre")).to_contain_text('" a\\u00a0"')
        press(part(page, "Output"), "Copy")
        expect(page.get_by_text("Copied")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == (
            '{"values":{"2":"1","1":1,"float":1.0,"":"","none":null,"gap":" a\xa0",'
            '"big":18446744073709551616},"salary":"[private]"}'
        )


def test_raw_values_and_visits_are_only_for_the_tenants_operators(site, client, tenant):
    run = start(user := site.holding(site.key("user", tenant=tenant)), "pair", {})
    stranger = site.holding(site.key("operator", tenant=f"{tenant}-other"))
    for route in ("raw?seq=2", "visit?path=/slow%231", "visit/raw?path=/slow%231", "under_way"):
        replies = [each.get(f"/v1/runs/{run['id']}/{route}") for each in (client, user, stranger)]
        assert [reply.status_code for reply in replies] == [200, 403, 404]


def test_the_first_step_has_its_time_and_the_run_includes_it(each_client, page):
    run = start(each_client, "tea", 0.3)
    at_least = re.compile(r"^([3-9]\d\d ms|[\d.]+ s)$")
    visit(page, f"runs/{run['id']}")
    expect(row(page, "brew").locator(".took")).to_have_text(at_least)
    expect(fact(page, "Time")).to_have_text(at_least)
    fork = each_client.post(f"/v1/runs/{run['id']}/fork", params={"wait": 20}, json={"at": 1}).json()
    visit(page, f"runs/{fork['id']}")
    expect(page.locator(".heading")).to_contain_text(fork["id"])
    expect(row(page, "brew").locator(".took")).to_have_text(at_least)


def test_a_model_with_no_price_is_not_free(each_client, page):
    unpriced, partly = start(each_client, "free", "Hello"), start(each_client, "both", "Hello")
    visit(page, f"runs/{unpriced['id']}")
    expect(page.locator(".heading .facts")).to_contain_text("No price")
    row(page, "openai-chat:mock").click()
    expect(fact(page, "Cost")).to_have_text("No price")
    visit(page, f"runs/{partly['id']}")
    expect(fact(page, "Cost")).to_have_text(re.compile(r"\$0\.\d+ \+ 1 unpriced"))
    for place in ("runs", f"compare/{unpriced['id']}/{partly['id']}", "charts"):
        visit(page, place)
        expect(page.locator(".detail")).to_have_count(0)
        expect(page.locator("main")).to_contain_text("No price")
        expect(page.locator("main")).to_contain_text("+ 1 unpriced")
    expect(page.locator("main")).to_contain_text("+ 2 unpriced")


def test_a_pretended_effect_is_marked_even_when_it_is_reused(each_client, page):
    def replay(run, **body):
        return each_client.post(f"/v1/runs/{run['id']}/replay", params={"wait": 20}, json=body).json()

    copy = replay(start(each_client, "order"), replace={"price": 7})
    answer(each_client, copy, {"happened": True, "result": "paid 7"})
    visit(page, f"runs/{copy['id']}")
    expect(page.locator(".timeline .mark")).to_have_text(["replaced", "pretended"])
    row(page, "pay").click()
    expect(page.locator(".caveat")).to_have_text(re.compile("This never happened.*ann gave the result"))
    expect(part(page, "Input")).to_contain_text("7")
    visit(page, f"runs/{(again := replay(copy))['id']}")
    expect(page.locator(".heading")).to_contain_text(again["id"])
    expect(row(page, "pay").locator(".mark")).to_have_text("pretended")


def test_effects_that_were_settled_or_undone_are_marked(client, page):
    run = answer(client, start(client, "wire", 5), {"happened": True, "result": "wired"})
    visit(page, f"runs/{run['id']}")
    expect(page.locator(".timeline .mark")).to_have_text(["by a person"])
    visit(page, f"runs/{start(client, 'called_off')['id']}")
    expect(page.locator(".timeline .mark")).to_have_text(["undone"])


def test_a_node_shows_the_state_that_it_read_and_a_fork_before_it_edits_that(each_client, page):
    run = start(each_client, "pair", {})
    visit(page, f"runs/{run['id']}")
    row(page, "slow").click()
    expect(part(page, "the state that it read")).to_contain_text("calm")
    answer(each_client, run, True)
    expect(part(page, "Changes to the state").locator("ins")).to_have_text("[0]slow read tea and calm")
    expect(part(page, "the state that it read")).not_to_contain_text("glad")
    press(page, "Fork here")
    state = page.get_by_label("State at that point")
    expect(state).to_have_value(re.compile("calm"))
    state.fill(state.input_value().replace("tea", "coffee"))
    press(page, "Fork")
    page.wait_for_url(re.compile("compare"))
    visit(page, f"runs/{page.url.partition('?')[0].rpartition('/')[2]}")
    press(page, "Yes")
    expect_status(page, "Done")
    expect(part(page, "Output")).to_contain_text("slow read coffee and calm")


def test_what_validators_work_out_is_shown_and_what_they_refuse_is_not_forked(client, page):
    visit(page, f"runs/{start(client, 'cart', {})['id']}")
    row(page, "fill").click()
    changes = part(page, "Changes to the state").locator(".change")
    expect(changes).to_have_text(["prices[][20,31]", "total051", "post.speedslowfast"])
    row(page, "buy").click()
    expect(part(page, "the state that it read")).to_contain_text("total51")
    press(page, "Fork here")
    state = page.get_by_label("State at that point")
    state.fill(state.input_value().replace("31", "310"))
    press(page, "Fork")
    expect(page.get_by_role("dialog")).to_contain_text("it costs too much")
    assert len(client.get("/v1/runs").json()["items"]) == 1


def test_an_idempotency_key_that_is_hidden_does_not_look_real(client, page):
    visit(page, f"runs/{start(client, 'cart', {})['id']}")
    row(page, "charge").click()
    expect(part(page, "Input")).to_contain_text("Idempotency key: [private]")


def test_a_replaced_node_is_given_another_jump(client, page):
    visit(page, f"runs/{start(client, 'cart', {})['id']}")
    row(page, "fill").click()
    press(page, "Replay with a change")
    expect(page.get_by_role("dialog")).to_contain_text("It makes the same jumps")
    page.get_by_label("Its new result").fill('{"update": {"prices": [1]}, "goto": "leave"}')
    press(page, "Replay")
    expect(page.get_by_label("Copy", exact=True).get_by_role("tree")).to_contain_text("leave")
