"""Editing and regenerating over HTTP: by `replacing`, and by the changed history of a front end."""

import asyncio
import json
from uuid import uuid4

import pytest

import sennit
from sennit import Runtime, ask, deps, effect, flow
from sennit.errors import NotFound
from tests.server.in_process import served


@effect
async def pay(text: str) -> None:
    deps(list).append(text)


@flow
async def echo(text: str) -> str:
    """Give all that has been said on the thread."""
    if text == "pay":
        await pay(text)
    if text == "ask":
        await ask("Well?")
    return " ".join([*(turn.input for turn in await sennit.history()), text])


@pytest.fixture
def paid():
    return []


@pytest.fixture
async def site(store, paid):
    async with served(Runtime(store, [echo], paid)) as site:
        site.ann = await site.http("user")
        yield site


async def post(site, *said, run_id=None, **more):
    """Send messages such as "1:hello", each after its id. One with no id is the assistant's."""
    messages = [
        {"id": id or uuid4().hex, "role": "user" if id else "assistant", "content": text}
        for id, text in (each.split(":") for each in said)
    ]
    body = {"threadId": "t", "runId": run_id or uuid4().hex, "messages": messages, **more}
    return await site.ann.post("/v1/agui/echo", json=body)


async def agui(site, *said, **options):
    response = await post(site, *said, **options)
    assert response.status_code == 200, response.text
    ending = json.loads(response.text.strip().rpartition("data: ")[2])
    return ending.get("result"), ending["metadata"]["run"]


async def test_the_client_replaces_a_run_of_its_own_only(site):
    ann, bob = await site.client("user"), await site.client("user")
    first = await ann.run("echo", "a", "t")
    with pytest.raises(NotFound, match="There is no run"):
        await bob.run("echo", "x", "t", replacing=first.id)
    assert (await ann.run("echo", "b", "t", replacing=first.id)).output == "b"


@pytest.mark.parametrize("edited", ["2:x", "9:x"], ids=["same id", "new id"])
async def test_an_edited_message_takes_the_place_of_its_turn_and_of_the_later_ones(site, edited):
    for count in (1, 2, 3):
        await agui(site, *["1:a", "2:b", "3:c"][:count])
    assert (await agui(site, "1:a", ":a", edited))[0] == "a x"
    assert (await agui(site, "1:a", ":a", edited, ":a x", "4:d"))[0] == "a x d"


async def test_the_first_message_can_be_edited_and_edited_back(site):
    replies = [await agui(site, said) for said in ("1:a", "1:b", "1:a")]
    assert [text for text, _ in replies] == ["a", "b", "a"]
    assert len({run for _, run in replies}) == 3


async def test_a_front_end_that_sends_each_message_alone_loses_nothing(site):
    assert [(await agui(site, said))[0] for said in ("1:a", "2:a", "3:b")] == ["a", "a a", "a a b"]


async def test_a_first_message_with_a_new_id_names_the_run_that_it_replaces(site):
    _, first = await agui(site, "1:a")
    assert (await agui(site, "2:b", forwardedProps={"replacing": first}))[0] == "b"


async def test_a_regenerate_is_a_new_run_that_repeats_no_effect(site, paid):
    replies = [await agui(site, "1:pay") for _ in range(3)]
    assert ([text for text, _ in replies], paid) == (["pay"] * 3, ["pay"])
    assert len({run for _, run in replies}) == 3


async def test_a_request_that_is_sent_again_never_regenerates_or_edits(site):
    requests = [(["1:a"], "first"), (["1:a"], "regenerate"), (["1:b"], "edit"), (["1:b", "2:c"], "next")]
    replies = [await agui(site, *said, run_id=run_id) for said, run_id in requests]
    assert [await agui(site, *said, run_id=run_id) for said, run_id in requests] == replies
    assert (await agui(site, "1:b", "2:c", "3:d"))[0] == "b c d"


async def test_a_double_click_is_one_run_and_stays_one_when_it_is_retried(site):
    clicks = await asyncio.gather(*(agui(site, "1:ask", run_id=run_id) for run_id in "xy"))
    await site.rt.answer((await site.rt.questions())[0].id, "yes")
    await site.rt.wait(clicks[0][1])
    await agui(site, "1:ask", run_id="y")
    assert len(await site.rt.runs()) == 1


async def test_a_run_that_came_from_no_message_is_not_taken_for_a_dropped_one(site):
    await agui(site, "1:a")
    await agui(site, "1:a", forwardedProps={"input": "form"})
    await site.rt.run(echo, "notice", "t")
    assert (await agui(site, "1:a", "2:b"))[0] == "a form notice b"


async def test_a_history_from_before_an_edit_is_refused_and_leaves_nothing(site):
    for said in (["1:a"], ["1:a", "2:b"], ["1:a", "3:c"]):
        await agui(site, *said)
    before = await site.rt.store.scan("agui requests")
    assert (await post(site, "1:a", "2:b", "4:d")).status_code == 409
    assert (await post(site, "5:e", forwardedProps={"replacing": "nope"})).status_code == 404
    assert await site.rt.store.scan("agui requests") == before


@pytest.fixture
async def complete(site):
    completions = await site.openai("user")

    async def complete(words, headers=None, **metadata):
        messages = [
            {"role": role, "content": word} for word in words.split() for role in ("user", "assistant")
        ]
        reply = await completions.create(
            model="echo", messages=messages[:-1], metadata={"thread": "t", **metadata}, extra_headers=headers
        )
        return reply.choices[0].message.content, reply.id

    return complete


async def test_a_completion_with_a_changed_history_is_an_edit(complete):
    replies = [(await complete(words))[0] for words in ("a", "a b", "a b c", "a x", "a x y")]
    assert replies == ["a", "a b", "a b c", "a x", "a x y"]


async def test_a_completion_with_only_the_latest_messages_is_added(complete):
    replies = [(await complete(words))[0] for words in ("a", "b", "b a", "a c")]
    assert replies[-1] == "a b a c"


async def test_an_equal_completion_regenerates_unless_it_is_a_retry(complete):
    await complete("a")
    first, again = await complete("a b"), await complete("a b")
    assert (again[0], again[1] != first[1]) == ("a b", True)
    assert await complete("a b", {"x-stainless-retry-count": "1"}) == again
    keyed = await complete("a b", {"Idempotency-Key": "k"})
    assert await complete("a b", {"Idempotency-Key": "k"}) == keyed != again


async def test_a_completion_names_the_one_that_it_replaces(complete):
    _, first = await complete("a")
    assert (await complete("b", replacing=first))[0] == "b"
