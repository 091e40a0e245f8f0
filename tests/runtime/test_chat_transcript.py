"""The transcript that a chat window shows, which is the user's side for every reader."""

from typing import Annotated

from pydantic import BaseModel

import sennit
from sennit import Private, Runtime, flow
from sennit.runtime.transcript.pages import read_transcript
from sennit.testing import FakeClock


class Case(BaseModel):
    order: str
    note: Annotated[str, Private("staff")]


@flow
async def filing(message: str) -> Case:
    return Case(order="5521", note="A regular")


@flow
async def asking(message: str) -> str:
    return "Done." if await sennit.ask(f"{message}?", bool) else "Kept."


@flow
async def delegating(message: str) -> str:
    return await (await sennit.spawn(asking, message)).result()


async def chat(rt, thread):
    return await read_transcript(rt.store, thread, None, 50, as_chat=True)


async def test_a_reply_has_no_note_for_staff_even_for_trusted_code(tmp_path):
    async with Runtime(tmp_path / "store.db", [filing]) as rt:
        await rt.run(filing, "Hello", thread="t")
        assert (await chat(rt, "t"))[-1].data == {"order": "5521", "note": "[private]"}


async def test_a_question_stands_once_in_its_own_thread_whichever_run_asks_it(tmp_path):
    async with Runtime(tmp_path / "store.db", [asking, delegating]) as rt:
        runs = [await rt.run(job, job.name, thread=job.name) for job in (asking, delegating)]
        for question in await rt.questions():
            await rt.answer(question.id, True)
        for run in runs:
            await rt.wait(run.id)
            items = await chat(rt, run.thread)
            assert [item.text for item in items] == [run.thread, f"{run.thread}?", "yes", "Done."]
            assert {item.run_id for item in items} == {run.id}


async def test_a_childs_question_stays_when_it_has_expired(store):
    @flow
    async def hurried(message: str) -> str:
        return await sennit.ask(f"{message}?", timeout=60, default="No answer.")

    @flow
    async def hurrying(message: str) -> str:
        return await (await sennit.spawn(hurried, message)).result()

    async with Runtime(store, [hurried, hurrying], clock=FakeClock()) as rt:
        run = await rt.run(hurrying, "Refund", thread="t")
        rt.clock.advance(61)
        assert (await rt.wait(run.id)).status == "done"
        assert [item.text for item in await chat(rt, "t")] == ["Refund", "Refund?", "No answer."]


async def test_a_childs_question_stays_when_its_parent_is_cancelled(store):
    async with Runtime(store, [asking, delegating]) as rt:
        run = await rt.run(delegating, "Refund", thread="t")
        [question] = await rt.questions()
        await rt.cancel(run.id)
        assert (await rt.wait(run.id)).status == (await rt.wait(question.run_id)).status == "cancelled"
        assert [item.text for item in await chat(rt, "t")] == ["Refund", "Refund?"]


async def test_an_edit_leaves_a_childs_question_behind(tmp_path):
    async with Runtime(tmp_path / "store.db", [asking, delegating, filing]) as rt:
        first = await rt.run(delegating, "Refund", thread="t")
        [question] = await rt.questions()
        await rt.answer(question.id, True)
        await rt.wait(first.id)
        await rt.run(filing, "Hello", thread="t", replacing=first.id)
        assert [item.role for item in await chat(rt, "t")] == ["user", "assistant"]
