"""The page of conversations in Chromium."""

import base64
import json
import re

import pytest
from playwright.sync_api import expect

from tests.live.browser import sign_in, tab
from tests.live.console.kit import press, served, visit
from tests.mock_provider import Paused, calls
from tests.server.site import start

PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
SCRIPT = []


def next_reply(request):
    reply = SCRIPT.pop(0)
    return reply(request) if callable(reply) else reply


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    with served(tmp_path_factory.mktemp("chat"), "chat_app.py:app", replies=next_reply) as site:
        yield site


@pytest.fixture
def model():
    """The replies that the model has yet to give."""
    yield SCRIPT
    SCRIPT.clear()


@pytest.fixture
def ann(site, page, token_for):
    """A user's client, and the page signed in as her, once with a key and once with a JWT."""
    sign_in(page, site.address, token := token_for("ann", "user"), "conversations")
    return site.holding(token)


@pytest.fixture
def bo(site, page, tenant):
    """The same, with a key alone."""
    sign_in(page, site.address, key := site.key("user", tenant=tenant, user="bo"), "conversations")
    return site.holding(key)


def box(page):
    return page.get_by_role("textbox", name="Message", exact=True)


def say(page, text):
    box(page).fill(text)
    box(page).press("Enter")


def begin(page, runnable, text):
    page.get_by_label("Talk to").select_option(runnable)
    say(page, text)


def say_unheard(page, text):
    """Begin a conversation while no message gets through."""
    page.route("**/v1/runs?*", lambda route: route.fulfill(status=408))
    begin(page, "echo", text)
    expect(page.locator(".unsent")).to_contain_text("Not confirmed yet")


def expect_said(page, *texts):
    expect(page.locator(".log .bubble")).to_have_text([re.compile(text) for text in texts])
    expect(page.locator(".unsent")).to_have_count(0)


def runs_of(client):
    return client.get("/v1/runs").json()["items"]


def test_a_reply_streams_as_markdown_and_stays(ann, page, model):
    model.append(reply := Paused("Here is **tea**:\n\n- green\n- bl", "ack\n\n| a |\n|--:|\n| `b` |"))
    begin(page, "helper", "Tea?")
    expect(page.locator(".growing strong")).to_have_text("tea")
    expect(page.locator(".live")).to_have_text("- bl")
    reply.go_on.set()
    expect(page.locator(".growing")).to_have_count(0)
    page.reload()
    expect(page.locator(".log li")).to_have_text(["green", "black"])
    expect(page.locator(".log td code")).to_have_text("b")
    expect(page.locator(".log td")).to_have_css("text-align", "right")
    expect(page.locator(".thread[aria-current]")).to_contain_text("Tea?")
    assert page.locator(".log").bounding_box()["height"] > page.viewport_size["height"] * 2 / 3


def test_a_reload_during_a_reply_shows_it_once(bo, page, model):
    model.append(reply := Paused("One two", " three"))
    begin(page, "helper", "Count")
    expect(page.locator(".live")).to_have_text("One two")
    page.reload()
    expect(page.locator(".live")).to_have_text("One two")
    reply.go_on.set()
    expect_said(page, "^Count$", "^One two three$")


def test_markup_and_images_from_a_model_are_text_and_links(bo, page, model):
    model.append(
        "<img src=x onerror=alert(1)> [a](javascript:alert(1)) ![b](https://example.com/b) [c](#/settings)"
    )
    begin(page, "helper", "<b>bold</b> **not bold**")
    expect_said(page, r"^<b>bold</b> \*\*not bold\*\*$", r"^<img src=x onerror=alert\(1\)> .* b c$")
    expect(page.locator(".log img")).to_have_count(0)
    expect(page.locator(".log .bubble a")).to_have_attribute("href", "https://example.com/b")


def test_a_tool_shows_its_progress_and_nothing_of_its_values(site, ann, page, model, tenant):
    model += [calls(("look_up", {"order": tenant})) | {"content": "Let me look."}, "It has shipped."]
    begin(page, "helper", "Where is it?")
    expect(page.locator(".tool")).to_have_text("Usinglook_up")
    site.store.with_name(tenant).touch()
    expect_said(page, "Where is it", "^Let me look.$", "^It has shipped.$")
    expect(page.locator(".tool")).to_have_text("Usedlook_up")
    assert "SECRET" not in page.content()


def test_an_operator_gets_only_the_tokens_of_whoever_speaks_to_the_user(site, page, model, tenant):
    model += ["SECRET review", reply := Paused("Hello", " there")]
    sign_in(page, site.address, site.key("operator", tenant=tenant), "conversations")
    begin(page, "reviewed", "Hi")
    expect(page.locator(".live")).to_have_text(["Hello"])
    reply.go_on.set()
    expect_said(page, "^Hi$", "^Hello there$")


def test_a_stopped_reply_keeps_its_text(ann, page, model):
    model.append(reply := Paused("Once upon a", " time"))
    begin(page, "helper", "A story")
    expect(page.locator(".live")).to_have_text("Once upon a")
    press(page, "Stop")
    expect(page.locator(".standing")).to_contain_text("Stopped.")
    reply.go_on.set()
    page.reload()
    expect_said(page, "^A story$", "^Once upon a$")


def test_regenerating_gives_a_new_reply_and_repeats_no_effect(site, ann, page, model, tenant):
    model += [
        calls(("refund", {"order": tenant})),
        "Paid.",
        calls(("refund", {"order": tenant})),
        "It is paid.",
    ]
    begin(page, "helper", "Refund it")
    page.get_by_role("button", name="Regenerate").dblclick()
    expect_said(page, "^Refund it$", "^It is paid.$")
    assert site.store.with_name(f"refunds-{tenant}").read_text() == "paid\n"
    assert len(runs_of(ann)) == 2


def test_an_edit_replaces_its_message_and_what_followed_and_spares_the_draft(ann, page):
    begin(page, "echo", "one")
    for text in ("too", "three"):
        say(page, text)
    expect_said(page, "^one", "echo: one", "^too", "echo: too", "^three", "echo: three")
    box(page).fill("a draft")
    press(page.locator(".mine", has_text="too"), "Edit")
    expect(box(page)).to_have_value("too")
    box(page).fill("two")
    page.reload()
    page.get_by_role("button", name="Send the edit").dblclick()  # the draft's Send takes its place
    expect_said(page, "^one", "echo: one", "^two", "echo: two")
    expect(box(page)).to_have_value("a draft")


def test_all_of_a_long_conversation_is_there_on_demand_with_what_came_from_elsewhere(ann, page):
    for number in range(30):
        start(ann, "echo", f"m{number}", thread="a/b ?#")
    page.reload()
    page.get_by_role("link", name="m0").click()
    expect(page.locator(".log .bubble").last).to_be_in_viewport()
    expect(page.locator(".log .bubble").first).to_have_text("m5")
    press(page, "Show earlier messages")
    expect(page.locator(".log .bubble").first).to_have_text("m0")
    expect(page.get_by_text("m5", exact=True)).to_be_in_viewport()
    start(ann, "echo", "m30", thread="a/b ?#")
    expect_said(page, *(f"^{said}m{number}$" for number in range(31) for said in ("", "echo: ")))


def test_an_edit_from_elsewhere_takes_the_page_to_the_new_branch(bo, page):
    first = start(bo, "echo", "old", thread="t")
    visit(page, "conversations/t")
    expect_said(page, "^old", "echo: old")
    start(bo, "echo", "new", thread="t", replacing=first["id"])
    expect_said(page, "^new", "echo: new")
    expect(page.locator(".thread")).to_contain_text("new")


def desks_model(request):
    """Sort a message by whether it speaks of a refund, and pass the desk's facts on as they are."""
    said = request["messages"][-1]["content"]
    if "facts" in said:
        return json.loads(said)["facts"]
    triage = {"intent": "refund" if "refund" in said else "delivery", "sure": True}
    tools = request.get("tools")
    return calls((tools[0]["function"]["name"], triage)) if tools else json.dumps(triage)


def test_the_desks_question_answer_and_result_stand_in_order(ann, page, model, request):
    model += [desks_model] * 9
    page.get_by_label("Talk to").select_option("desk")
    page.get_by_label("Customer Id").fill(f"c-{request.node.callspec.params['token_for']}")
    say(page, "I want a refund.")
    expect(page.get_by_role("button", name="Yes")).to_be_visible()
    expect(page.get_by_text("Please confirm")).to_have_count(1)
    say(page, "Where is my parcel?")
    expect(page.locator(".log .bubble")).to_have_count(3)
    press(page, "Yes")
    expect(page.locator(".log .bubble").last).to_contain_text("has been refunded")
    page.reload()
    expect_said(page, "^I want a refund", "70011", "^Where is", ".", "70011.*Yes$", "has been refunded")
    expect(page.get_by_role("button", name="Yes")).to_have_count(0)
    # A closed question is in the reader's language too, and so is its quote.
    for wording in ("^[ -~¥]+$", "^[^a-z]*退款[^a-z]*$"):
        for place in (".asked .bubble", "q"):
            expect(page.locator(place)).to_have_text(re.compile(wording))
        page.locator("[data-key=language]").click()


@pytest.mark.parametrize("roles", [("user",), ("user", "staff"), ("admin", "staff")])
def test_a_wait_for_staff_has_words_and_nothing_of_theirs(site, page, token_for, roles):
    sign_in(page, site.address, token_for("ann", *roles), "conversations")
    begin(page, "confirming", "refund")
    expect(page.locator(".question")).to_contain_text("5521")
    assert "SECRET" not in page.content()
    press(page, "Yes")
    expect(page.locator(".standing")).to_contain_text("Waiting for a member of staff")
    assert "SECRET" not in page.content()
    staff = site.holding(token_for("sam", "staff"))
    [question] = staff.get("/v1/questions").json()["items"]
    staff.post(f"/v1/questions/{question['id']}/answer", json={"value": "It is paid."}).raise_for_status()
    expect_said(page, "^refund$", "^Yes$", "^It is paid.$")
    assert "SECRET" not in page.content()


def test_a_tool_that_was_not_approved_is_not_shown_as_used(bo, page, model):
    model += [calls(("send_mail", {"to": "a"})), calls(("send_mail", {"to": "b"})), "One is sent."]
    begin(page, "helper", "Mail them")
    page.get_by_role("button", name="Approve", exact=True).dblclick()
    press(page, "Reject")
    page.get_by_label("Reason").fill("Not b")
    page.keyboard.press("Enter")
    expect(page.get_by_text("One is sent.")).to_be_visible()
    page.reload()
    asked = "^Approve send_mail"
    expect_said(page, "^Mail them$", asked, "^Approved$", asked, "^RejectedReasonNot b$", "^One is sent.$")
    expect(page.locator(".tool")).to_have_text(["Usedsend_mail", "Not approved to usesend_mail"])


@pytest.mark.parametrize(("runnable", "reply"), [("noting", "^Noted.$"), ("filing", "5521")])
def test_a_note_for_staff_is_no_part_of_a_reply_even_for_staff(site, page, tenant, runnable, reply):
    sign_in(page, site.address, site.key("operator", "staff", tenant=tenant), "conversations")
    begin(page, runnable, "hello")
    expect_said(page, "^hello$", reply)
    assert "SECRET" not in page.content()


@pytest.mark.parametrize(("message", "ending"), [("fail", "Something went wrong"), ("end", "with no reply")])
def test_a_run_that_continues_as_new_ends_as_its_last_successor_does(bo, page, message, ending):
    begin(page, "monitor", message)
    expect(page.locator(".standing")).to_contain_text(ending)
    expect(page.get_by_role("button", name="Regenerate")).to_be_visible()


def test_a_monitor_says_that_it_waits_and_can_be_stopped(bo, page):
    begin(page, "monitor", "wait")
    expect(page.locator(".standing")).to_contain_text("Waiting, until")
    press(page.locator(".standing"), "Stop")
    expect(page.locator(".standing")).to_contain_text("Stopped.")


def test_a_handoff_is_heard_from_both_speakers_and_a_follow_up_waits_its_turn(bo, page, model):
    handoff = calls(("transfer_to_billing", {})) | {"content": "Passing you on."}
    model += [handoff, reply := Paused("Billing", " here."), "Noted."]
    begin(page, "team", "My bill")
    expect(page.locator(".live")).to_have_text("Billing")
    say(page, "And more")
    expect_said(page, "^My bill$", "^Passing you on.$", "^And more$", "^Billing$")
    reply.go_on.set()
    expect_said(page, "^My bill$", "^Passing you on.$", "^And more$", "^Billing here.$", "^Noted.$")


def test_a_childs_question_is_answered_in_its_parents_conversation(bo, page):
    begin(page, "asking_child", "go")
    press(page, "No")
    expect_said(page, "^go$", "^No$", "^Kept.$")
    page.reload()
    expect_said(page, "^go$", "^Refund order 5521", "^No$", "^Kept.$")


def test_a_failure_is_told_to_a_user_without_its_reason(bo, page):
    begin(page, "echo", "fail")
    expect(page.locator(".standing")).to_contain_text("Something went wrong")
    assert "SECRET" not in page.content()


def test_files_go_in_and_come_out_and_are_sent_again_with_an_edit(ann, page):
    page.get_by_label("Talk to").select_option("shout")
    page.locator("input[type=file]").set_input_files(
        [
            {"name": "笔记.txt", "mimeType": "text/plain", "buffer": b"tea"},
            {"name": "dot.png", "mimeType": "image/png", "buffer": PIXEL},
        ]
    )
    expect(page.get_by_role("button", name="Remove dot.png")).to_be_visible()
    page.reload()
    say(page, "Louder")
    expect(page.get_by_role("img", name="loud-dot.png")).to_have_js_property("naturalWidth", 1)
    press(page, "Edit")
    press(page, "Remove dot.png")
    press(page, "Send the edit")
    expect_said(page, "^Louder$", "^1 made$")
    with page.expect_download() as saved:
        press(page, "Download loud-笔记.txt")
    assert (saved.value.suggested_filename, saved.value.path().read_bytes()) == ("loud-笔记.txt", b"TEA")


def test_an_image_reaches_an_agents_model(site, bo, page, model):
    model.append("A dot.")
    page.locator("input[type=file]").set_input_files(
        {"name": "dot.png", "mimeType": "image/png", "buffer": PIXEL}
    )
    expect(page.get_by_role("button", name="Remove dot.png")).to_be_visible()
    say(page, "What is it?")
    expect_said(page, r"^What is it\?$", "^A dot.$")
    assert base64.b64encode(PIXEL).decode() in str(site.provider.requests[-1])


def test_a_graph_that_takes_messages_is_sent_one(bo, page):
    begin(page, "turns", "hello")
    expect_said(page, "^hello$", "^heard hello$")


def test_a_message_whose_reply_is_lost_arrives_once_and_typing_goes_on(ann, page):
    lost = []

    def lose_reply(route):
        lost.append(route.fetch().json()["id"])
        route.fulfill(status=408)

    page.route("**/v1/threads/**", lambda route: route.fulfill(status=408))
    page.route("**/v1/runs?*", lose_reply)
    begin(page, "echo", "once")
    expect(page.locator(".unsent")).to_contain_text("Not confirmed yet")
    box(page).fill("the next")
    page.unroute_all(behavior="wait")
    page.reload()
    expect_said(page, "^once$", "^echo: once$")
    expect(box(page)).to_have_value("the next")
    assert [run["id"] for run in runs_of(ann)] == lost[:1]


def test_a_message_that_never_arrived_is_sent_after_a_reload(bo, page):
    say_unheard(page, "late")
    page.unroute_all(behavior="wait")
    page.reload()
    expect_said(page, "^late$", "^echo: late$")


def test_messages_that_are_sent_to_a_killed_server_arrive_once_and_in_order(site, ann, page):
    begin(page, "echo", "one")
    expect_said(page, "^one$", "^echo: one$")
    with site.stopped():
        say(page, "two")
        say(page, "three")
        box(page).fill("a draft")
        expect(page.locator(".banner")).to_contain_text("cannot be reached")
    expect(page.locator(".mine:not(.unsent) .bubble")).to_have_text(["one", "two", "three"])
    expect(page.locator(".banner")).to_be_empty()
    expect(box(page)).to_have_value("a draft")
    assert len(runs_of(ann)) == 3


def test_a_refused_message_can_be_changed(bo, page):
    page.route(
        "**/v1/runs?*", lambda route: route.fulfill(status=422, json={"error": {"message": "Too rude."}})
    )
    begin(page, "echo", "rude")
    expect(page.get_by_role("alert")).to_have_text("Not sent. Too rude.")
    page.unroute_all(behavior="wait")
    press(page, "Change it")
    page.reload()  # its thread does not exist yet
    expect(box(page)).to_have_value("rude")
    say(page, "kind")
    expect_said(page, "^kind$", "^echo: kind$")


def test_a_refused_token_loses_no_message_and_the_next_person_neither_sees_nor_sends_it(
    site, ann, page, token_for
):
    say_unheard(page, "late")
    box(page).fill("a draft")
    address = page.url
    page.route("**/v1/**", lambda route: route.fulfill(status=401, json={"error": {"type": "TokenExpired"}}))
    expect(page.get_by_role("alert")).to_contain_text("You were signed out")
    page.unroute_all(behavior="wait")
    sign_in(page, site.address, token := token_for("bo", "user"), "conversations")
    begin(page, "echo", "hello")
    expect(page.locator(".thread")).to_contain_text(["hello"])
    expect_said(page, "^hello$", "^echo: hello$")
    assert [run["preview"] for run in runs_of(site.holding(token))] == ["hello"]
    press(page, "Sign out")
    sign_in(page, site.address, token_for("ann", "user"))
    page.goto(address)
    expect_said(page, "^late$", "^echo: late$")
    expect(box(page)).to_have_value("a draft")
    assert len(runs_of(ann)) == 1


def test_a_sign_out_shows_the_messages_that_it_would_lose_and_then_leaves_none(ann, page):
    say_unheard(page, "late")
    box(page).fill("a draft")
    press(page, "Sign out")
    expect(page.get_by_role("dialog").locator("li p")).to_have_count(2)
    expect(page.get_by_role("dialog")).to_contain_text("A message that may not have arrivedlate")
    page.keyboard.press("Enter")  # the focus is on Close
    expect(box(page)).to_have_value("a draft")
    press(page, "Sign out")
    press(page.get_by_role("dialog"), "Sign out")
    expect(page.locator("main")).to_contain_text("You have signed out")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert not re.search("late|a draft", page.evaluate("JSON.stringify(Object.values(localStorage))"))
    assert runs_of(ann) == []


def test_a_message_goes_on_being_sent_while_a_sign_out_waits(bo, page):
    say_unheard(page, "late")
    press(page, "Sign out")
    page.unroute_all(behavior="wait")
    expect(page.get_by_role("dialog")).to_contain_text("Everything has been sent")
    assert len(runs_of(bo)) == 1


def test_a_sign_out_asks_nothing_once_a_message_and_its_fields_are_sent(bo, page):
    start(bo, "ordering", {"message": "one", "shop": "north"}, thread="t")
    visit(page, "conversations/t")
    expect_said(page, "^one$", "^north$")
    page.get_by_text("Details").click()
    page.get_by_label("Shop").fill("south")
    say(page, "two")
    expect_said(page, "^one$", "^north$", "^two$", "^south$")
    press(page, "Sign out")
    expect(page.locator("main")).to_contain_text("You have signed out")


def test_a_message_is_sent_while_its_tab_is_hidden(bo, page):
    say_unheard(page, "late")
    page.evaluate("Object.defineProperty(document, 'hidden', { value: true })")
    with page.expect_response(lambda response: "/v1/runs?" in response.url and response.ok):
        page.unroute_all(behavior="wait")
    assert len(runs_of(bo)) == 1


def test_a_new_conversation_goes_to_the_runnable_that_its_own_tab_shows(bo, page):
    page.get_by_label("Talk to").select_option("echo")
    other = page.context.new_page()
    other.goto(page.url)
    other.get_by_label("Talk to").select_option("turns")
    page.reload()
    say(page, "hello")
    expect_said(page, "^hello$", "^echo: hello$")


def test_a_draft_can_be_copied_after_its_conversation_was_deleted_elsewhere(bo, page):
    start(bo, "echo", "one", thread="t")
    visit(page, "conversations/t")
    expect_said(page, "^one", "echo: one")
    box(page).fill("a long draft")
    bo.delete("/v1/threads/t").raise_for_status()
    stranded = re.compile("no such conversation.*a long draft")
    expect(page.locator("footer")).to_contain_text(stranded)
    page.reload()
    expect(page.locator("footer")).to_contain_text(stranded)


def test_each_conversation_keeps_its_draft_through_a_change_of_language(ann, page):
    for thread in "ab":
        start(ann, "echo", f"about {thread}", thread=thread)
        visit(page, f"conversations/{thread}")
        expect(page.locator("h1")).to_have_text(f"about {thread}")
        box(page).fill(f"draft {thread}")
    page.locator("[data-key=language]").click()
    page.get_by_role("link", name="about a").click()
    expect(page.get_by_role("textbox", name="消息")).to_have_value("draft a")


def test_two_tabs_share_a_draft_so_that_a_sent_message_is_left_in_neither(bo, page):
    start(bo, "echo", "one", thread="t")
    visit(page, "conversations/t")
    box(page).fill("tw")
    other = page.context.new_page()
    other.goto(page.url)
    expect(box(other)).to_have_value("tw")
    say(other, "two")
    expect(box(page)).to_have_value("")
    expect_said(page, "^one", "echo: one", "^two", "echo: two")


def test_an_upload_that_outlasts_a_change_of_language_joins_what_is_typed_since(bo, page):
    uploads = []
    page.route("**/v1/files?*", lambda route: uploads.append(route))
    box(page).fill("before")
    page.locator("input[type=file]").set_input_files(
        {"name": "a.png", "mimeType": "image/png", "buffer": PIXEL}
    )
    page.locator("[data-key=language]").click()
    page.get_by_role("textbox", name="消息").fill("after")
    uploads.pop().continue_()
    expect(page.get_by_role("button", name="移除 a.png")).to_be_visible()
    page.reload()
    expect(page.get_by_role("textbox", name="消息")).to_have_value("after")


def test_an_edit_is_kept_while_another_message_is_edited(bo, page):
    for text in ("one", "two"):
        start(bo, "echo", text, thread="t")
    visit(page, "conversations/t")
    press(page.locator(".mine", has_text="one"), "Edit")
    expect(box(page)).to_have_value("one")
    box(page).fill("one, at length")
    press(page.locator(".mine", has_text="two"), "Edit")
    expect(box(page)).to_have_value("two")
    press(page.locator(".mine", has_text="one"), "Edit")
    expect(box(page)).to_have_value("one, at length")


def test_a_conversation_is_renamed_and_deleted(ann, page):
    begin(page, "echo", "hello")
    press(page, "Rename")
    page.get_by_label("Title").fill("<i>Tea</i>")
    press(page, "Save")
    expect(page.locator(".thread")).to_contain_text("<i>Tea</i>")
    address = page.url
    press(page, "Delete")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.locator(".threads")).to_have_text("No conversations yet.")
    page.goto(address)
    expect(page.get_by_text("There is no such conversation")).to_be_visible()


def test_an_operator_reads_a_customers_conversation_and_cannot_replace_their_turns(site, page, tenant):
    start(site.client("user", tenant=tenant, user="ann"), "echo", "mine", thread="t")
    start(site.client("user", tenant=f"{tenant}-2", user="ann"), "echo", "SECRET", thread="t")
    sign_in(page, site.address, site.key("operator", tenant=tenant), "conversations/t")
    expect_said(page, "^mine$", "^echo: mine$")
    expect(page.locator("footer")).to_contain_text("This conversation belongs to ann")
    expect(page.get_by_role("button", name=re.compile("Edit|Regenerate"))).to_have_count(0)
    assert "SECRET" not in page.content()


def test_the_local_link_tells_two_tenants_threads_of_one_name_apart(site, page):
    for name in ("north", "south"):
        start(site.client("user", tenant=name), "echo", f"from the {name}", thread="same")
    page.goto(site.link)
    page.get_by_role("link", name="Conversations").click()
    page.get_by_role("link", name="from the north").click()
    expect_said(page, "^from the north", "echo: from the north")
    say(page, "hello")
    expect_said(page, "^from the north", "echo: from the north", "^hello", "echo: hello")


def test_a_phone_shows_the_list_or_one_conversation_and_nothing_overflows(browser, site, tenant):
    customer = site.client("user", tenant=tenant, user="ann" * 30)
    start(customer, "echo", "long" * 200, thread="t")
    start(customer, "confirming", "refund", thread="t")
    with tab(browser, viewport={"width": 390, "height": 700}) as page:
        sign_in(page, site.address, site.key("admin", tenant=tenant), "conversations")
        page.locator(".thread").click()
        expect(box(page)).to_be_in_viewport()
        expect(page.locator(".threads")).to_be_hidden()
        expect(page.locator(".count")).to_have_text("1")
        assert page.evaluate("[document.body.scrollWidth, document.body.scrollHeight]") == [390, 700]
        for part in ("nav", ".log", "footer"):
            assert page.locator(part).evaluate("part => part.scrollWidth === part.clientWidth"), part
        page.get_by_role("link", name="All").click()
        expect(page.locator(".thread")).to_be_visible()


def test_on_a_touch_screen_enter_makes_a_new_line(browser, site, tenant):
    with tab(browser, has_touch=True) as page:
        sign_in(page, site.address, site.key("user", tenant=tenant), "conversations")
        begin(page, "echo", "one")
        page.keyboard.type("two")
        press(page, "Send")
        expect_said(page, r"^one\stwo$", "^echo: one")
