"""A snapshot changes how much is read, and nothing else."""

import asyncio
import operator
from typing import Annotated

import pytest
from pydantic import BaseModel

from sennit import (
    END,
    START,
    Agent,
    Caller,
    Graph,
    Keep,
    Limits,
    Private,
    Runtime,
    Send,
    Setting,
    ask,
    audit,
    effect,
    ops,
    saga,
    step,
)
from sennit.core.snapshots import WORTHWHILE
from sennit.journal import codec
from sennit.models import Rules
from sennit.stores import MemoryStore
from sennit.testing import crash_matrix
from tests.kit import Counting
from tests.proof.virtual import in_virtual_time

ROUNDS = 30
tone = Setting("snapshot tone", "warm")


class Quiz(BaseModel):
    score: int = 0
    tones: Annotated[list[str], operator.add] = []
    answers: Annotated[list[int], operator.add, Keep] = []
    secret: Annotated[str, Private("staff")] = ""


def quiz(state=Quiz, rounds=ROUNDS, asks="put", was=None, paid=None):
    @effect
    async def pay(number: int) -> None:
        if paid is not None:
            paid.append(number)

    async def put(number: int):
        await pay(number)
        return {"answers": [await ask(f"{number}?", int)], "tones": [await tone()]}

    async def mark(quiz):
        return {"score": quiz.score + 1, "secret": "key"}

    graph = Graph(state, "quiz").add_node(asks, put, was=was).add_node(mark).add_edge(asks, "mark")
    graph.add_conditional_edges(START, lambda _: Send(asks, 0), [asks])
    return graph.add_conditional_edges(
        "mark", lambda quiz: Send(asks, quiz.score) if quiz.score < rounds else END, [asks, END]
    )


async def answer(rt, times, run_id="r"):
    for _ in range(times):
        [question] = (await rt.get(run_id)).questions
        await rt.answer(question.id, int(question.prompt[:-1]))
        run = await rt.wait(run_id)
    return run


async def snapshots(rt, thread_key="t", subject="run:r"):
    return await rt.store.kept("default", thread_key, f"snapshot:{subject}")


async def test_a_graph_that_asks_often_reads_only_its_latest_records(store):
    store, paid = Counting(store), []
    async with Runtime(store, [graph := quiz(paid=paid)]) as rt:
        await rt.run(graph, {}, thread="t", id="r")
        await answer(rt, 10)
        await ops.set_setting(rt, tone, "cold")
        assert len(await snapshots(rt)) == 1
        run = await answer(rt, ROUNDS - 10)
        assert max(*store.reads["records"], *store.reads["kept"]) < 2 * WORTHWHILE
        assert run.output == Quiz(score=ROUNDS, tones=["warm"] * ROUNDS, answers=paid, secret="key")
        assert (paid, run.usage.steps, await snapshots(rt)) == (list(range(ROUNDS)), 3 * ROUNDS, [])
        assert (await rt.get("r", caller=Caller("anyone", roles=["operator"]))).output.secret == "[private]"
        assert "unmatched" not in [event.kind async for event in rt.events("r")]
        assert (await rt.replay("r", offline=True)).output == run.output
        assert (await rt.run(graph, {}, thread="t", id="next")).status == "waiting"
        assert (await answer(rt, ROUNDS, "next")).output.answers == list(range(ROUNDS)) * 2


async def test_limits_count_what_came_before_a_snapshot():
    async with Runtime(":memory:", [graph := quiz()]) as rt:
        await rt.run(graph, {}, id="r", limits=Limits(steps=60))
        run = await answer(rt, 20)
        assert (run.error.type, run.usage.steps) == ("LimitReached", 60)
        await rt.resume("r", Limits(steps=None))
        await rt.wait("r")
        assert (await answer(rt, 10)).output.score == ROUNDS


async def test_a_cancel_undoes_a_saga_that_an_early_node_left_open():
    undone = []

    async def release(room: int, result: None) -> None:
        undone.append(room)

    @effect(undo=release)
    async def book(room: int) -> None: ...

    async def prepare(_):
        with Limits(steps=1):
            async with saga():
                await book(1)
                await book(2)

    graph = quiz().add_node(prepare, on_error=END).add_edge(START, "prepare").add_edge("prepare", END)
    async with Runtime(":memory:", [graph]) as rt:
        await rt.run(graph, {}, id="r")
        await answer(rt, 10)
        assert ((await rt.cancel("r")).status, undone) == ("cancelled", [1])


async def test_a_step_that_left_no_record_is_not_counted():
    begun = asyncio.Queue()

    @step
    async def hang() -> None:
        begun.put_nowait(None)
        await asyncio.Event().wait()

    async def give_up(quiz):
        hanging = asyncio.ensure_future(hang())
        await begun.get()
        hanging.cancel()

    graph = quiz().add_node(give_up).add_edge("put", "give_up").add_edge("give_up", END)
    async with Runtime(":memory:", [graph]) as rt:
        await rt.run(graph, {}, thread="t", id="r")
        run = await answer(rt, 6)
        kinds = [event.kind async for event in rt.events("r")]
        assert await snapshots(rt)
    # Only the last stretch's is still in the count, with the node that is open.
    assert run.usage.steps == kinds.count("node") + kinds.count("effect") + 2


async def test_a_state_may_outgrow_one_record_after_a_snapshot(monkeypatch):
    async def pad(quiz):
        return {"tones": ["x" * 3000]} if quiz.score >= 10 else {}

    monkeypatch.setattr(codec, "MAX_VALUE_CHARS", 10_000)
    graph = quiz(rounds=15).add_node(pad).add_edge("put", "pad").add_edge("pad", END)
    async with Runtime(":memory:", [graph]) as rt:
        await rt.run(graph, {}, id="r")
        assert (await answer(rt, 15)).output.tones.count("x" * 3000) == 5


class Wider(Quiz):
    bonus: int = 7


class Retyped(Quiz):
    tones: Annotated[list[int], operator.add] = []


@pytest.mark.parametrize(
    ("change", "verdict"),
    [({"state": Wider}, "fine"), ({"asks": "pose", "was": "put"}, "fine"), ({"state": Retyped}, "broken")],
)
async def test_changed_code_is_judged_by_the_journal(change, verdict):
    async with Runtime(store := MemoryStore(), [graph := quiz()]) as rt:
        await rt.run(graph, {}, thread="t", id="r")
        await answer(rt, 10)
    async with Runtime(store, [quiz(**change, paid=(paid := []))]) as rt:
        assert [found.result for found in await ops.check(rt)] == [verdict]
        if verdict == "fine":
            assert (await answer(rt, ROUNDS - 10)).output.answers == list(range(ROUNDS))
            assert paid == list(range(11, ROUNDS))
        else:
            assert (await answer(rt, 1)).error.type == "Diverged"


class Line(BaseModel):
    text: str


class Signed(Line):
    by: str = "nobody"


Signed.__name__ = Signed.__qualname__ = "Line"


def notebook(line, asks, seen):
    """It writes 120 lines: in one run that `asks` before each, or one a run."""

    class Notes(BaseModel):
        lines: Annotated[list[line], operator.add, Keep] = []

    async def note(notes):
        seen[:] = notes.lines
        if asks:
            await ask("0?", int)
        return {"lines": [{"text": "x", "by": "clerk"} if line is Signed else {"text": "x"}]}

    def again(notes):
        return "note" if asks and len(notes.lines) < 120 else END

    graph = Graph(Notes, "notebook").add_node(note).add_edge(START, "note")
    return graph.add_conditional_edges("note", again, ["note", END])


@pytest.mark.slow
@pytest.mark.parametrize("asks", [True, False], ids=["one run", "a thread"])
async def test_a_field_that_one_deploy_drops_is_whole_after_the_next_restores_it(asks):
    store, seen = MemoryStore(), []
    for line in (Signed, Line, Signed):
        async with Runtime(store, [graph := notebook(line, asks, seen)]) as rt:
            if asks:
                await rt.run(graph, {}, thread="t", id="r")
            for _ in range(40):
                run = await (answer(rt, 1) if asks else rt.run(graph, {}, thread="t"))
    assert seen == run.output.lines[:-1]
    assert [line.by for line in run.output.lines] == ["clerk"] * 40 + ["nobody"] * 40 + ["clerk"] * 40


async def test_cancelling_and_erasing_leave_no_snapshot(store):
    async with Runtime(store, [graph := quiz()]) as rt:
        for run_id in ("r", "other"):
            await rt.run(graph, {}, thread="t", id=run_id)
            await answer(rt, 10, run_id)
        await rt.cancel("r")
        assert (await snapshots(rt), len(await snapshots(rt, subject="run:other"))) == ([], 1)
        await rt.cancel("other")
        await audit.erase(rt, "t")
        assert await snapshots(rt, subject="run:other") == []


@pytest.mark.slow
@in_virtual_time
async def test_a_crash_at_any_write_around_a_snapshot():
    matrix = await crash_matrix(quiz(rounds=7), {}, answer=lambda question: int(question.prompt[:-1]))
    assert matrix.run.output.answers == list(range(7))


class Diary(BaseModel):
    text: str
    count: Annotated[int, operator.add, Keep] = 0
    lines: Annotated[list[str], operator.add, Keep] = []


async def write(diary):
    if diary.text == "wait":
        await ask("Go on?", bool)
    return {"count": 1, "lines": [f"{await clerk(diary.text)} after {diary.count}"]}


clerk = Agent("clerk", instructions="Repeat it.", model=Rules(lambda messages: messages[-1].content))
diary = Graph(Diary, "diary").add_node(write).add_edge(START, "write").add_edge("write", END)


async def test_a_long_thread_is_read_from_its_snapshots(store):
    async with Runtime(store := Counting(store), [diary]) as rt:
        await rt.run(diary, {"text": "first"}, thread="t")
        early = await rt.run(diary, {"text": "wait"}, thread="t")
        for number in range(100):
            run = await rt.run(diary, {"text": str(number)}, thread="t")
        assert run.output.lines == ["first after 0", *(f"{n} after {n + 1}" for n in range(100))]
        store.reads.clear()
        await rt.start(diary, {"text": "wait"}, thread="t", id="last")
        await rt.wait("last")
        assert max(*store.reads["records"], *store.reads["kept"]) <= WORTHWHILE + 1

        # It looked before the snapshot was taken, and still sees what it saw.
        await rt.answer(early.questions[0].id, True)
        assert (await rt.wait(early.id)).output.lines == ["first after 0", "wait after 1"]
        [call] = [event async for event in rt.events(run.id) if event.kind == "model"]
        assert [m.content for m in (await rt.prompt(run.id, call.seq)).messages] == ["Repeat it.", "99"]
        assert len(await snapshots(rt, subject="prompts:clerk")) == 1
        await rt.cancel("last")
        await audit.erase(rt, "t")
        assert await snapshots(rt, subject="graph:diary") + await snapshots(rt, subject="prompts:clerk") == []
        assert (await rt.run(diary, {"text": "anew"}, thread="t")).output.lines == ["anew after 0"]
