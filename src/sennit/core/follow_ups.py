"""Lets a run answer or withdraw a question that another run of its thread waits on.

An answer is stored before the call's own record. So it names the call that gave it, and an attempt that a
crash has cut short finds its own answer again and does not take it for somebody else's.
"""

import json
from typing import Any

from sennit.core.answers import fitting_answer
from sennit.core.caller import Caller
from sennit.core.run_info import current
from sennit.core.scope import Scope, ambient_labels, current_scope
from sennit.errors import Forbidden, NotFound
from sennit.journal import kinds
from sennit.journal.codec import shown
from sennit.journal.file_storage import Files, holders_of, run_holder
from sennit.journal.owners import is_or_acts_for
from sennit.journal.private import marks_for
from sennit.journal.store import QuestionRow, RunRow, Signal, Store
from sennit.journal.stored import json_and_details, packed


async def answer_for(question_id: str, value: Any) -> bool:
    """Store an answer for the current run's caller, and tell whether the question has taken it."""
    scope = current_scope("`sennit.answer`")
    execution = scope.execution
    if execution.durable is None or execution.is_dry or execution.fork.is_copy:
        return False
    return await execution.stored(_answer(scope, execution.durable.store, question_id, value))


async def withdraw_question(question_id: str) -> bool:
    """Close a question with no answer, and tell whether it has ended that way."""
    scope = current_scope("`sennit.withdraw`")
    execution = scope.execution
    if execution.durable is None or execution.is_isolated:
        return False
    store = execution.durable.store
    _, asker = await execution.stored(_find_on_thread(scope, store, question_id))
    await execution.stored(store.signal(asker.id, Signal("withdrawn", question_id, by=execution.run_id)))
    # Read back, so that an attempt cut short by a crash gives the same result.
    question = await execution.stored(store.question(question_id))
    return question is not None and question.state == "withdrawn"


async def _find_on_thread(scope: Scope, store: Store, question_id: str) -> tuple[QuestionRow, RunRow]:
    """Return a question and its run from the store, since a `Question` may have come from any input."""
    here = current()
    question = await store.question(question_id)
    asker = await store.run(question.run_id) if question else None
    is_on_thread = asker and here.thread and (asker.tenant, asker.thread) == (here.tenant, here.thread)
    if not (question and asker and is_on_thread) or asker.id == scope.execution.lease.run_id:
        raise NotFound(
            f"No other run of this run's thread has asked {question_id}. Give a question from `pending()`."
        )
    return question, asker


async def _answer(scope: Scope, store: Store, question_id: str, value: Any) -> bool:
    here, now = current(), scope.execution.clock.now
    question, asker = await _find_on_thread(scope, store, question_id)
    _check_right(here.caller, question, asker)
    with Files(store, holders_of(asker), now).in_use() as files:
        stored = _as_stored(scope, question, value)
        signal = Signal("answered", question_id, stored, _author(here.caller), at=now())
    if question.state != "open":
        return await _has_answered(scope, store, question)
    if question.expires_at is not None and question.expires_at <= now():
        return False
    await files.save(run_holder(asker))
    return await store.signal(asker.id, signal) or await _has_answered(scope, store, question)


def _author(caller: Caller | None) -> str | None:
    return caller.id if caller else None


def _check_right(caller: Caller | None, question: QuestionRow, asker: RunRow) -> None:
    """Refuse what a message must not decide. Code that reads a message can be talked into anything."""
    fix = "A follow-up cannot answer it. Use `rt.answer`."
    if json.loads(question.asked)["kind"] == "in_doubt":
        raise Forbidden(f"Question {question.id} asks whether an effect has happened. {fix}")
    if question.to is not None:
        raise Forbidden(f"Question {question.id} is put to the role {question.to!r}. {fix}")
    if caller and not caller.is_operator and not is_or_acts_for(caller.id, asker.owner):
        raise Forbidden(
            f"Question {question.id} is put to the caller who started its run, not {caller.id!r}."
        )


def _as_stored(scope: Scope, question: QuestionRow, value: Any) -> str:
    """Check the value, and return it with its labels and with the call that gives it."""
    place = f"the answer to {question.id}"
    text, details = json_and_details(fitting_answer(value, question, place))
    if marks := [*shown(value, place)[1], *marks_for(ambient_labels.get())]:
        details["private"] = marks
    return packed(text, details | {"follow_up": scope.execution.run_id, "path": scope.entry.path})


async def _has_answered(scope: Scope, store: Store, question: QuestionRow) -> bool:
    """Tell whether an earlier attempt of this call is what closed the question."""
    run_id = scope.execution.run_id
    # The inbox is read first, because the asker's worker moves the answer from there into the journal.
    for signal in await store.inbox(question.run_id):
        if signal.question_id == question.id:
            details = json_and_details(signal.value)[1]
            return (details.get("follow_up"), details.get("path")) == (run_id, scope.entry.path)
    answers = (
        record.details() for record in await store.records(question.run_id) if record.kind == kinds.ANSWER
    )
    return any((each.get("question"), each.get("follow_up")) == (question.id, run_id) for each in answers)
