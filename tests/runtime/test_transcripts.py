"""What a transcript holds, for whom, and in which order."""

import asyncio
import operator
from typing import Annotated

import pytest
from pydantic import BaseModel

import sennit
from sennit import END, START, Agent, Caller, Chat, Graph, Keep, Private, Runtime, effect, flow
from sennit.agents import Guard
from sennit.chat import MaxTurns, Person
from sennit.errors import UsageError
from sennit.models import File, Message, Model, ToolCall
from sennit.testing import FakeClock, Script
from tests.kit import Counting

ANN, STAFF = Caller("ann"), Caller("sam", roles=["staff"])
OPERATOR = Caller("olga", roles=["operator"])


@flow
async def talk(message: str) -> str:
    if message == "refund":
        return "Refunded." if await sennit.ask("Sure?", bool) else "Kept."
    return message.upper()


async def said(rt, caller=ANN, **options):
    return [(item.role, item.text) for item in await rt.transcript("t", caller=caller, **options)]


async def read_without_code(store, caller=ANN):
    async with Runtime(store, worker=False) as rt:
        return await said(rt, caller)


async def test_an_answer_and_its_result_stand_after_a_later_follow_up(store):
    async with Runtime(store, [talk]) as rt:
        asking = await rt.run(talk, "refund", "t", caller=ANN)
        await rt.run(talk, "hi", "t", caller=ANN)
        await rt.answer(asking.questions[0].id, True, by=ANN)
        await rt.wait(asking.id)
    assert await read_without_code(store) == [
        ("user", "refund"),
        ("question", "Sure?"),
        ("user", "hi"),
        ("assistant", "HI"),
        ("answer", "yes"),
        ("assistant", "Refunded."),
    ]


@pytest.mark.parametrize("limit", [1, 3])
@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("newest_first", [False, True])
async def test_pages_add_up_to_the_whole(store, limit, is_frozen, newest_first, monkeypatch):
    monkeypatch.setattr("sennit.runtime.transcript.pages._RUNS_AT_ONCE", 2)
    async with Runtime(store, [talk], clock=FakeClock() if is_frozen else None) as rt:
        runs = [await rt.run(talk, text, "t", caller=ANN) for text in ("refund", "a", "refund", "b")]
        for run in (runs[2], runs[0]):
            await rt.answer(run.questions[0].id, True)
            await rt.wait(run.id)
        paged, options = [], {"limit": limit, "newest_first": newest_first}
        while page := await rt.transcript("t", after=paged[-1].id if paged else None, **options):
            paged += page
        assert len(paged) == 12 and paged[:: -1 if newest_first else 1] == await rt.transcript("t")
        with pytest.raises(UsageError, match="`after`"):
            await rt.transcript("t", after=runs[0].id)


async def test_a_page_reads_only_the_journals_that_it_needs():
    async with Runtime(store := Counting(":memory:"), [talk]) as rt:
        for number in range(30):
            await rt.run(talk, f"m{number}", "t", caller=ANN)
        middle = (await rt.transcript("t"))[29]
        store.reads.clear()
        assert await said(rt, after=middle, limit=2) == [("user", "m15"), ("assistant", "M15")]
        assert len(store.reads["records"]) == 2


async def test_an_agents_tool_calls_and_sent_messages_are_items(store):
    @effect(approve="staff")
    async def refund(order: str) -> str:
        return "SECRET receipt"

    agent = Agent(
        "desk", model=Script([ToolCall("refund", '{"order": "SECRET 1"}'), "Done."]), tools=[refund]
    )
    async with Runtime(store, [agent]) as rt:
        run = await rt.run(agent, "refund it", "t", caller=ANN)
        await rt.send(run.id, "to my card", caller=ANN)
        await rt.send(run.id, "SECRET hint", caller=OPERATOR)
        await rt.wait(run.id)
        assert (await said(rt))[-1] == ("user", "to my card")
        await rt.answer(run.questions[0].id, True, by=STAFF)
        await rt.wait(run.id)
        assert "SECRET" not in str([vars(item) for item in await rt.transcript("t", caller=ANN)])
        whole = await rt.transcript("t", caller=OPERATOR)
    assert await read_without_code(store) == [
        ("user", "refund it"),
        ("tool", "refund"),
        ("user", "to my card"),
        ("assistant", "Done."),
    ]
    assert [item.role for item in whole] == [
        "user",
        "tool",
        "question",
        "user",
        "user",
        "answer",
        "assistant",
    ]
    assert whole[1].data["result"] == "SECRET receipt"


async def test_a_flow_that_receives_shows_a_user_only_their_own_messages():
    @flow
    async def listen() -> int:
        await sennit.ask("Ready?", to="staff")
        return len(await sennit.receive())

    async with Runtime(":memory:") as rt:
        run = await rt.run(listen, thread="t", caller=ANN)
        await rt.send(run.id, "mine", caller=ANN)
        await rt.send(run.id, "theirs", caller=OPERATOR)
        await rt.answer(run.questions[0].id, "go")
        await rt.wait(run.id)
        assert await said(rt) == [("user", "mine"), ("assistant", "2")]


async def test_a_chat_shows_its_people_and_its_output_but_not_its_members_talk(store):
    members = [
        Agent("critic", model=Script(["Inner talk."])),
        Person("ann"),
        Agent("writer", model=Script(["Final."])),
    ]
    chat = Chat(members, until=MaxTurns(2))
    async with Runtime(store, [chat]) as rt:
        run = await rt.run(chat, "write", "t", caller=ANN)
        await rt.answer(run.questions[0].id, "shorter", by=ANN)
        await rt.wait(run.id)
    assert await read_without_code(store) == [
        ("user", "write"),
        ("question", "What does ann say?"),
        ("user", "shorter"),
        ("assistant", "Final."),
    ]


class State(BaseModel):
    message: str
    note: Annotated[str, Private("staff")] = ""
    reply: str = ""
    seen: Annotated[list[str], operator.add, Keep] = []


class Talk(BaseModel):
    messages: Annotated[list[Message], operator.add, Keep] = []


def graph_of(state, node):
    graph = Graph(state, name="graph")
    graph.add_node("node", node)
    graph.add_edge(START, "node")
    graph.add_edge("node", END)
    return graph


@pytest.mark.parametrize("size", [1, 5000])
async def test_a_graph_shows_its_message_and_its_reply(store, size):
    graph = graph_of(
        State, lambda s: {"note": "SECRET", "reply": s.message * size, "seen": [s.message * size]}
    )
    async with Runtime(store, [graph]) as rt:
        for text in "ab":
            await rt.run(graph, {"message": text, "note": "SECRET"}, "t", caller=ANN)
        assert "SECRET" not in str([vars(item) for item in await rt.transcript("t", caller=ANN)])
    assert [text for _, text in await read_without_code(store)] == ["a", "a" * size, "b", "b" * size]


async def test_a_graph_that_keeps_messages_shows_each_once(store):
    graph = graph_of(Talk, lambda s: {"messages": [Message("assistant", s.messages[-1].content.upper())]})
    async with Runtime(store, [graph]) as rt:
        for text in "ab":
            await rt.run(graph, {"messages": [Message("user", text)]}, "t", caller=ANN)
    assert [text for _, text in await read_without_code(store)] == ["a", "A", "b", "B"]


async def test_a_cleared_agents_reply_is_only_for_those_with_its_labels():
    agent = Agent("desk", model=Script(["SECRET"]), clearance=["staff"])
    async with Runtime(":memory:") as rt:
        await rt.run(agent, ["look", File("image/png", b"1", name="a.png")], "t", caller=ANN)
        assert await said(rt) == [("user", "look\n\n[a.png]")]
        assert (await said(rt, Caller("ann", roles=["staff"])))[-1] == ("assistant", "SECRET")


async def test_a_user_does_not_see_what_others_ran_on_their_thread():
    async with Runtime(":memory:") as rt:
        for text, caller in (("hi", ANN), ("note", OPERATOR), ("job", None)):
            await rt.run(talk, text, "t", caller=caller)
        assert (len(await said(rt)), len(await said(rt, OPERATOR))) == (2, 6)


async def test_only_the_current_branch_is_shown(store):
    async with Runtime(store, [talk]) as rt:
        runs = [await rt.run(talk, text, "t", caller=ANN) for text in "abc"]
        await rt.run(talk, "d", "t", caller=ANN, replacing=runs[1].id)
        assert [text for _, text in await said(rt)] == ["a", "A", "d", "D"]


async def test_the_words_beside_a_handoff_are_shown():
    handoff = Message("assistant", "One moment.", calls=(ToolCall("transfer_to_clerk"),))
    members = [Agent("triage", model=Script([handoff])), Agent("clerk", model=Script(["Hello."]))]
    async with Runtime(":memory:") as rt:
        await rt.run(Chat(members, speaker="handoff"), "hi", "t", caller=ANN)
        assert [text for role, text in await said(rt) if role == "assistant"] == ["One moment.", "Hello."]


@pytest.mark.parametrize("is_guarded", [False, True])
async def test_an_answer_that_a_sent_message_overtook_is_shown_unless_a_guard_may_have_changed_it(is_guarded):
    class Interrupted(Script):
        async def complete(self, request, emit):
            if not self.requests:
                await rt.send("run", "use tabs", caller=ANN)
            return await super().complete(request, emit)

    guards = [Guard(lambda text: None, on="output", name="check")] if is_guarded else []
    agent = Agent("coder", model=Interrupted(["Spaces.", "Tabs."]), guards=guards)
    async with Runtime(":memory:") as rt:
        await rt.run(agent, "indent", "t", id="run", caller=ANN)
        first = [] if is_guarded else ["Spaces."]
        assert [text for _, text in await said(rt)] == ["indent", "use tabs", *first, "Tabs."]


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_message_that_its_run_never_took_stays_once(store, is_cancelled):
    async with Runtime(store, [talk]) as rt:
        run = await rt.run(talk, "refund", "t", caller=ANN)
        await rt.send(run.id, "to my card", caller=ANN)
        await (rt.cancel(run.id) if is_cancelled else rt.answer(run.questions[0].id, True))
        await rt.wait(run.id)
        assert (await said(rt)).count(("user", "to my card")) == 1


@pytest.mark.parametrize("is_read", [False, True])
async def test_a_sent_message_keeps_its_place_and_id_when_its_run_goes_on(store, is_read):
    @flow
    async def slow(message: str) -> str:
        await sennit.ask("Sure?", bool)
        return str(len(await sennit.receive() if is_read else ()))

    async with Runtime(store, [slow, talk]) as rt:
        run = await rt.run(slow, "refund", "t", caller=ANN)
        await rt.run(talk, "hi", "t", caller=ANN)
        for message in ("one", "two"):
            await rt.send(run.id, message, caller=ANN)
        before = await rt.transcript("t", caller=ANN)
        assert [item.text for item in before][-3:] == ["HI", "one", "two"]
        await rt.answer(run.questions[0].id, True)
        await rt.wait(run.id)
        later = await rt.transcript("t", after=before[-1], caller=ANN)
        assert [item.role for item in later] == ["answer", "assistant"]
        assert await rt.transcript("t", caller=ANN) == before + later


async def test_a_successors_input_is_no_message(store):
    @flow
    async def count(left: int) -> str:
        if left:
            await sennit.continue_as_new(left - 1)
        return await sennit.ask("Done?")

    async with Runtime(store, [count]) as rt:
        await rt.run(count, 1, "t", caller=ANN)
        await rt.wait((await rt.runs(thread="t"))[0].id)
        assert await said(rt) == [("user", "1"), ("question", "Done?")]


async def test_the_latest_page_reads_only_its_own_journals_and_those_of_runs_that_waited():
    async with Runtime(store := Counting(":memory:"), [talk]) as rt:
        asking = await rt.run(talk, "refund", "t", caller=ANN)
        for number in range(30):
            await rt.run(talk, f"m{number}", "t", caller=ANN)
        await rt.answer(asking.questions[0].id, True)
        await rt.wait(asking.id)
        store.reads.clear()
        latest = await said(rt, newest_first=True, limit=3)
        assert latest == [("assistant", "Refunded."), ("answer", "yes"), ("assistant", "M29")]
        assert len(store.reads["records"]) == 3


async def test_an_answer_names_its_question():
    async with Runtime(":memory:", [talk]) as rt:
        [asked] = (await rt.run(talk, "refund", "t")).questions
        await rt.answer(asked.id, True)
        await rt.wait(asked.run_id)
        assert [item.question_id for item in await rt.transcript("t")] == [None, asked.id, asked.id, None]


class Stalling(Model):
    name = "stalling"

    def __init__(self):
        self.has_begun = asyncio.Event()

    async def complete(self, request, emit):
        emit("Once upon a")
        self.has_begun.set()
        await asyncio.Event().wait()


@pytest.mark.parametrize("is_voice", [True, False])
async def test_a_cancelled_reply_keeps_the_text_that_the_user_was_shown(store, is_voice):
    teller = Agent("teller", model=(model := Stalling()))

    @flow(voice=["teller"] if is_voice else None)
    async def story(message: str) -> str:
        return await teller(message)

    async with Runtime(store, [story]) as rt:
        run = await rt.start(story, "Tell", "t", caller=ANN)
        await model.has_begun.wait()
        await rt.cancel(run.id)
    assert await read_without_code(store) == [("user", "Tell"), *[("assistant", "Once upon a")] * is_voice]


@pytest.mark.parametrize("is_guarded", [False, True])
async def test_the_words_before_a_tool_call_are_kept_unless_a_guard_held_them_back(is_guarded):
    def look_up() -> str:
        return "shipped"

    guards = [Guard(lambda text: None, on="output", name="check")] if is_guarded else []
    model = Script([Message("assistant", "Let me look.", calls=(ToolCall("look_up", "{}"),)), "Shipped."])
    agent = Agent("desk", model=model, tools=[look_up], guards=guards)
    async with Runtime(":memory:", [agent]) as rt:
        await rt.run(agent, "Where?", "t", caller=ANN)
        assert (("assistant", "Let me look.") in await said(rt)) != is_guarded


async def test_a_threads_preview_is_its_first_message_with_nothing_private(store):
    class Note(BaseModel):
        # Errors are scrubbed by a class's first field, and other tests' errors have a `message`.
        note_id: int = 1
        message: Annotated[str, Private("staff")]

    @flow
    async def noting(note: Note) -> None:
        pass

    async with Runtime(store, [talk, noting]) as rt:
        await rt.run(noting, Note(message="SECRET"), "private")
        first = await rt.run(talk, "helo", "t")
        await rt.run(talk, "hello\n  there", "t", replacing=first.id)
        await rt.run(talk, "later", "t")
        assert [thread.preview for thread in await rt.threads()] == ["hello there", "[private]"]
