"""A person's edit comes back as JSON. It keeps the labels and the untouched parts of what it replaces."""

import json
from datetime import datetime
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

from sennit import (
    END,
    START,
    Agent,
    ApprovalRequest,
    Caller,
    Graph,
    Keep,
    Private,
    Runtime,
    effect,
    flow,
    step,
)
from sennit.agents import Guard
from sennit.extend.labels import marks_for_edit
from sennit.models import Rules

OPERATOR = Caller("bo", roles=["operator"])
EDITED = {"to": "b", "body": "SSN-123, corrected"}
HIDDEN = {"to": "b", "body": "[private]"}


class Customer(BaseModel):
    ssn: Annotated[str, Private("legal")]


class Mail(BaseModel):
    to: str
    body: str


class Outbox(BaseModel):
    mail: Mail | None = None


@step
async def look_up() -> Customer:
    return Customer(ssn="SSN-123")


@step
async def compose() -> Mail:
    return Mail(to="a", body=(await look_up()).ssn)


async def draft(_):
    return {"mail": await compose()}


def outbox():
    graph = Graph(Outbox, "outbox").add_node(draft).add_node("send", lambda _: None)
    return graph.add_edge(START, "draft").add_edge("draft", "send").add_edge("send", END)


async def output_for_operator(rt, run):
    """Return a run's output for a reader without the label, after checking that no event shows them more."""
    assert (await rt.wait(run.id)).status == "done"
    events = [event async for event in rt.events(run.id, caller=OPERATOR)]
    assert "SSN-123" not in repr([(event.value, event.details) for event in events])
    return events[-1].value


@pytest.mark.parametrize("approve", ["staff", ApprovalRequest(to="staff", editable=["mail"])])
async def test_an_edited_argument_stays_private(store, approve):
    @effect(approve=approve)
    async def send(mail: Mail) -> Mail:
        return mail

    @flow
    async def job() -> Mail:
        return await send(await compose())

    async with Runtime(store, [job]) as rt:
        run = await rt.run(job)
        await rt.answer(run.questions[0].id, {"approved": True, "arguments": {"mail": EDITED}})
        assert await output_for_operator(rt, run) == HIDDEN
        assert (await rt.get(run.id)).output == Mail(**EDITED)


async def test_a_field_that_is_edited_at_a_pause_stays_private(store):
    async with Runtime(store, [graph := outbox().pause_before("send", to="legal")]) as rt:
        run = await rt.run(graph, {})
        await rt.answer(run.questions[0].id, {"mail": EDITED})
        assert await output_for_operator(rt, run) == {"mail": HIDDEN}


async def test_a_field_that_is_edited_in_a_fork_stays_private(store):
    async with Runtime(store, [graph := outbox()]) as rt:
        run = await rt.run(graph, {})
        [drafted] = [event async for event in rt.events(run.id) if event.name == "draft"]
        fork = await rt.fork(run.id, at=drafted.seq, state={"mail": EDITED})
        assert await output_for_operator(rt, fork) == {"mail": HIDDEN}


async def test_a_field_from_an_earlier_turn_that_is_edited_in_a_fork_stays_private(store):
    class Memory(BaseModel):
        mail: Annotated[Mail | None, Keep] = None

    async def draft_once(state):
        return None if state.mail else await draft(state)

    graph = Graph(Memory, "memory").add_node(draft_once).add_edge(START, "draft_once")
    async with Runtime(store, [graph.add_edge("draft_once", END)]) as rt:
        await rt.run(graph, {}, thread="t")
        run = await rt.run(graph, {}, thread="t")
        [begun] = [event async for event in rt.events(run.id) if event.kind == "input"]
        fork = await rt.fork(run.id, at=begun.seq, state={"mail": EDITED})
        assert await output_for_operator(rt, fork) == {"mail": HIDDEN}


async def test_a_replaced_node_stays_private(store):
    async with Runtime(store, [graph := outbox()]) as rt:
        replay = await rt.replay((await rt.run(graph, {})).id, replace={"draft": {"mail": EDITED}})
        assert await output_for_operator(rt, replay) == {"mail": HIDDEN}


async def test_a_replaced_step_stays_private(store):
    async with Runtime(store, [graph := outbox()]) as rt:
        replay = await rt.replay((await rt.run(graph, {})).id, replace={"compose": EDITED})
        assert await output_for_operator(rt, replay) == {"mail": HIDDEN}


async def test_a_cleared_agents_text_stays_private_when_a_person_corrects_it(store):
    guard = Guard(lambda _: "It is rude.", name="tone", then="ask", to="legal")
    agent = Agent("clerk", model=Rules(lambda _: "SSN-123!"), clearance=["legal"], guards=[guard])
    async with Runtime(store, [agent]) as rt:
        run = await rt.run(agent, "Hello")
        await rt.answer(run.questions[0].id, {"value": "SSN-123."})
        assert await output_for_operator(rt, run) == "[private]"


class Upload(BaseModel):
    name: str
    data: bytes
    due: datetime
    notes: dict[str, Any]


async def test_what_json_cannot_say_of_an_untouched_part_is_kept(store):
    due = datetime(2030, 1, 1, tzinfo=ZoneInfo("Europe/Berlin"))
    received = []

    @effect(approve=True)
    async def save(upload: Upload) -> None:
        received.append(upload)

    @flow
    async def job() -> None:
        await save(Upload(name="a", data=b"\x89PNG", due=due, notes={"v": 1.0, "2": 1, "1": 1}))

    async with Runtime(store, [job]) as rt:
        [question] = (run := await rt.run(job)).questions
        edited = question.about["upload"] | {"name": "b", "notes": {"1": 1, "2": True, "v": 1}}
        await rt.answer(question.id, {"approved": True, "arguments": {"upload": edited}})
        await rt.wait(run.id)
    [upload] = received
    assert (upload.name, upload.data, upload.due.tzinfo) == ("b", b"\x89PNG", due.tzinfo)
    assert json.dumps(upload.notes) == '{"v": 1.0, "2": true, "1": 1}'


@pytest.mark.parametrize(
    ("original", "path", "edited", "private"),
    [
        (["a", "secret"], [1], ["secret", "a", "new"], [[0]]),
        (["a", "secret"], [1], ["secret!", "a"], [[0]]),
        (["a", "secret"], [1], ["a"], []),
        ({"a": 1, "b": "secret"}, ["b"], {"a": 2}, []),
        ({"a": 1, "b": "secret"}, ["b"], {"a": 1, "c": "secret"}, [["c"]]),
        ({"a": {"b": "secret"}}, ["a", "b"], {"a": "b: secret"}, [["a"]]),
        ({"a": "secret"}, ["a"], {"a": None}, []),
    ],
)
def test_a_mark_follows_a_part_that_has_moved_or_changed(original, path, edited, private):
    assert marks_for_edit(original, [(path, ["legal"])], edited) == [(each, ["legal"]) for each in private]
