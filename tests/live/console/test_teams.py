"""The run page shows all that agents, people and functions said, once each and as they said it."""

from contextlib import contextmanager
from queue import SimpleQueue

import pytest
from playwright.sync_api import expect

from tests.live.console.kit import served, visit
from tests.mock_provider import Paused, Raw, calls
from tests.server.site import start

held_replies = SimpleQueue()


def reply(request):
    match request["model"]:
        case "slow" if not held_replies.empty():
            return held_replies.get()
        case "echo":
            return request["messages"][-1]["content"]
        case "front" if request["messages"][-1]["role"] == "tool":
            return calls(("transfer_to_editor", {}))
        case "front":
            return calls(("refund", {"order": "7"}))
        case "critic":
            return "PASS"
        case "broken":
            return Raw({"error": {"message": "It is out of order."}}, 400)
        case name:
            return f"I am the {name}."


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    with served(tmp_path_factory.mktemp("teams"), "teams_app.py:app", replies=reply) as site:
        yield site


def show(page, run, view="conversation"):
    visit(page, f"runs/{run['id']}?view={view}")


def replay(client, run, **body):
    return client.post(f"/v1/runs/{run['id']}/replay", params={"wait": 20}, json=body).json()


def bubbles(page):
    """The first bubble is the run's input, and is left out."""
    return page.locator(".conversation > .stack .bubble")


def expect_said(page, *said):
    """Each item is a speaker and their text."""
    expect(bubbles(page).locator(".speaker")).to_have_text([speaker for speaker, _ in said])
    expect(bubbles(page).locator("> .text")).to_have_text([text for _, text in said])


@contextmanager
def at_work(client, page, runnable):
    """Show a run whose first reply does not end until the block does."""
    held_replies.put(held := Paused("Half a ", "reply."))
    try:
        show(page, run := start(client, runnable, "Tea", wait=0))
        expect(page.locator(".conversation .live")).to_contain_text("Half a")
        yield run
    finally:
        held.go_on.set()


def send(client, run, text):
    client.post(f"/v1/runs/{run['id']}/messages", json={"value": text}).raise_for_status()


def test_a_replaced_agents_turn_is_shown_and_marked(operator, page):
    show(page, replay(operator, start(operator, "debate", "Tea"), replace={"/editor#2": "NEW"}))
    expect_said(page, ("writer", "I am the writer."), ("editor", "NEW"))
    expect(bubbles(page).locator(".mark")).to_have_text(["reused", "replaced"])


def test_a_replaced_turn_that_a_replay_has_reused_is_shown_and_marked(operator, page):
    copy = replay(operator, start(operator, "debate", "Tea"), replace={"/editor#2": "NEW"})
    show(page, replay(operator, copy))
    expect_said(page, ("writer", "I am the writer."), ("editor", "NEW"))
    expect(bubbles(page).last.locator(".mark")).to_have_text("replaced")


def test_a_replaced_worker_of_a_crew_is_shown(operator, page):
    show(page, replay(operator, start(operator, "blog", "Tea"), replace={"/writer/writer#1": "NEW"}))
    expect(bubbles(page).first.locator(".text")).to_have_text("NEW")


def test_a_replaced_handoff_shows_its_words_and_its_target(operator, page):
    handoff = {"$handoff": "editor", "said": "One moment."}
    show(page, replay(operator, start(operator, "desk", "Tea"), replace={"/front#1": handoff}))
    expect_said(page, ("front", "One moment."), ("editor", "I am the editor."))
    expect(bubbles(page).first).to_contain_text("Hands over to editor.")


def test_a_message_to_a_working_agent_is_shown_between_its_replies(operator, page):
    with at_work(operator, page, "slow") as run:
        send(operator, run, "Use <b>tabs</b>")
    expect_said(page, ("slow", "Half a reply."), ("li", "Use <b>tabs</b>"), ("slow", "I am the slow."))


def test_each_message_to_a_chat_is_a_bubble_with_its_sender(site, operator, page, tenant):
    with at_work(operator, page, "slow_chat") as run:
        send(operator, run, "Use tabs")
        send(site.holding(site.jwt("operator", tenant=tenant, user="ann")), run, "Use spaces")
    sent = [("li", "Use tabs"), ("ann", "Use spaces")]
    expect_said(page, ("slow", "Half a reply."), *sent, ("editor", "I am the editor."))


def test_a_persons_turn_is_one_bubble_from_its_question_to_its_answer(operator, page):
    show(page, run := start(operator, "interview", "Tea"))
    expect(bubbles(page)).to_contain_text(["I am the writer.", "What does guest say?"])
    question = run["questions"][0]["id"]
    operator.post(f"/v1/questions/{question}/answer", json={"value": "Shorter"}).raise_for_status()
    expect_said(page, ("writer", "I am the writer."), ("guest", "Shorter"), ("writer", "I am the writer."))


def test_a_chat_inside_a_chat_is_not_repeated_by_its_result(operator, page):
    show(page, start(operator, "panel", "Tea"))
    expect_said(page, *((name, f"I am the {name}.") for name in ("writer", "editor", "judge")))


def test_a_chats_note_of_a_members_effects_is_not_a_turn(operator, page):
    show(page, start(operator, "desk", "Tea"))
    expect(bubbles(page)).to_contain_text(["refund()", "transfer_to_editor()", "I am the editor."])
    expect(bubbles(page)).to_have_count(3)


def test_a_task_done_by_a_function_is_shown_before_its_review(operator, page):
    show(page, start(operator, "blog", "Tea"))
    expect_said(page, ("writer", "I am the writer."), ("count", "Seven words."), ("critic", "PASS"))


@pytest.mark.parametrize(("task", "status"), [("picture", "Failed"), ("polish", "Skipped")])
def test_a_task_that_the_crew_went_on_without_is_not_done(operator, page, task, status):
    show(page, start(operator, "patchy", "Tea"), "timeline")
    (row := page.get_by_role("treeitem").filter(has=page.get_by_title(task, exact=True))).click()
    expect(row.locator(".took")).to_have_text(status)
    expect(page.locator(".detail .badge")).to_have_text(status)


@pytest.mark.parametrize(
    "text", ['{"price": 10.50}', '{"n": 1.0}', '{"n": 1e400}', '{"2": "b", "1": "a"}', '{"k": 1, "k": 2}']
)
def test_json_that_parsing_would_change_is_shown_as_its_text(operator, page, text):
    show(page, start(operator, "echo", text))
    expect_said(page, ("echo", text))
    bubbles(page).locator(".speaker").click()
    expect(page.locator(".detail .about > .text").last).to_have_text(text)


def test_json_that_loses_nothing_is_shown_as_fields(operator, page):
    text = '{\n  "tea": "\\u8336 \\"a b\\"",\n  "price": 10.5,\n  "id": 18446744073709551617\n}'
    show(page, start(operator, "echo", text))
    expect(bubbles(page).locator("dd")).to_have_text(['茶 "a b"', "10.5", "18446744073709551617"])
