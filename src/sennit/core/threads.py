"""Lets a run read and answer the other runs on its thread, and take the messages that are sent to it."""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sennit.core.branches import left_before
from sennit.core.caller import label_set
from sennit.core.calls import call
from sennit.core.execution import Durable
from sennit.core.follow_ups import answer_for, withdraw_question
from sennit.core.questions import Question, read_question
from sennit.core.scope import Scope, current, current_scope
from sennit.errors import Diverged, UsageError, whole_number
from sennit.journal import kinds
from sennit.journal.codec import ANY, codec
from sennit.journal.digest import digest
from sennit.journal.folds import final_value
from sennit.journal.private import marks_for
from sennit.journal.run_ids import public_id
from sennit.journal.sent import Sent
from sennit.journal.store import Filter, RunRow, Status
from sennit.journal.stored import read_earlier

_ALL_TURNS = ""
"""No run has this id, so in the record of `history` it is the key for a digest of all the turns' ids."""


@dataclass(frozen=True)
class Turn:
    """A turn is an earlier run of the thread. `output` is None unless it was done."""

    run_id: str
    name: str
    status: Status
    input: Any
    output: Any


def _threaded() -> Durable | None:
    """Return the store with the run whose thread is read, or None if there is no thread."""
    scope = current.get()
    durable, original = (scope.execution.durable, scope.execution.original) if scope else (None, None)
    return durable._replace(row=original) if durable and original and original.thread is not None else None


async def history(last: int | None = None) -> list[Turn]:
    """Return the thread's earlier runs, oldest first: all of them, or the `last` few."""
    if last is not None:
        whole_number(last, "`last` of `history`", least=0)
    if (durable := _threaded()) is None:
        return []
    execution, store, mine = current_scope("history").execution, durable.store, durable.row
    left = await left_before(execution)
    earlier = Filter(mine.tenant, mine.thread, after=mine.id)

    async def read(where: Filter, once_unfinished: Collection[str] = ()) -> dict[str, RunRow]:
        # A run that has continued as new is no turn, unless this one saw it before that.
        rows = [row for row in await execution.stored(store.runs(where)) if row.id not in left]
        rows = [row for row in rows if row.successor is None or public_id(row.id) in once_unfinished]
        return {public_id(row.id): row for row in reversed(rows[:last])}

    turns = await read(replace(earlier, is_continued=False, limit=last and last + len(left)))

    async def summary() -> dict[str, str]:
        # Ended runs never change, so only the others need recording, and the journal stays linear.
        unfinished = {id: row.status for id, row in turns.items() if row.status not in ("done", "cancelled")}
        return {**unfinished, _ALL_TURNS: digest(list(turns), "history")}

    was = await call(kinds.VALUE, "history", "history", summary, ANY)
    if was.keys() - turns.keys() - {_ALL_TURNS}:
        turns = await read(earlier, was)
    which = digest(list(turns), "history")
    if was.get(_ALL_TURNS, which) != which:
        await current_scope("history").halt(
            Diverged(
                "This run read earlier turns of its thread that have since been pruned or erased. "
                "Start a new run."
            )
        )
    return [await execution.stored(_turn(durable, row, was.get(id, row.status))) for id, row in turns.items()]


async def _turn(durable: Durable, row: RunRow, status: Status) -> Turn:
    runnable = durable.worker.runnables.get(row.name)
    input = read_earlier(runnable.input_codec if runnable else None, row.first.value, row.first.details())
    output = None
    if status == "done":
        text, _ = await final_value(durable.store, row)
        output = read_earlier(runnable.output_codec if runnable else None, text, row.last.details())
    return Turn(public_id(row.id), row.name, status, input, output)


async def pending(clearance: Collection[str] = ()) -> list[Question]:
    """Return the open questions of the thread's other runs. Private fields show only with `clearance`."""

    async def read() -> list[Question]:
        if (durable := _threaded()) is None:
            return []
        where = Filter(durable.row.tenant, durable.row.thread)
        rows = await current_scope("pending").execution.stored(durable.store.questions(where))
        others = (read_question(row, labels) for row in rows if row.run_id != durable.row.id)
        found = [replace(question, tenant=durable.row.tenant) for question in others]
        if labels:
            current_scope("pending").attach({"private": marks_for(labels)})
        return found

    labels = label_set(clearance)
    return await call(kinds.VALUE, "pending", "pending", read, codec(list[Question]))  # type: ignore[no-any-return]


async def withdraw(question: Question) -> bool:
    """Close a question from `pending`, so that its `ask` raises Withdrawn. Return False if too late."""
    body = partial(withdraw_question, _id_of(question, "withdraw"))
    return await call(kinds.VALUE, "withdraw", f"withdraw:{question.id}", body, ANY)  # type: ignore[no-any-return]


async def answer(question: Question, value: Any) -> bool:
    """Answer a question from `pending` in the name of this run's caller. Return False if too late.

    The run that asked goes on once this one has ended or waits. A question with a `to=` role, a doubt and
    another user's question raise Forbidden. A fork or replay answers nothing.
    """
    body = partial(answer_for, _id_of(question, "answer"), value)
    return await call(kinds.VALUE, "answer", f"answer:{question.id}", body, ANY)  # type: ignore[no-any-return]


def _id_of(question: Question, function: str) -> str:
    if not isinstance(question, Question):
        raise UsageError(
            f"`{function}` is given {question!r:.80}. Give a Question from `await sennit.pending()`."
        )
    return question.id


def take_messages(scope: Scope) -> list[Sent]:
    """Take the inbox's messages for a call, whose record must hold them."""
    if taken := list(map(Sent.of, scope.execution.inbox.take_messages())):
        scope.attach({"senders": [sent.by for sent in taken], "sent_at": [sent.place for sent in taken]})
    return taken


async def receive() -> list[Any]:
    """Return the messages that `rt.send` has brought since the last call. It does not wait."""

    async def take() -> list[Any]:
        execution = current_scope("receive").execution
        await execution.stored(execution.inbox.refresh())
        return [json.loads(message.json) for message in take_messages(current_scope("receive"))]

    return await call(kinds.VALUE, "receive", "receive", take, ANY)  # type: ignore[no-any-return]
