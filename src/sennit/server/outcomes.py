"""Tells what became of a question: who answered it, when and how, as far as a reader may know."""

import json
from datetime import UTC, datetime
from typing import Any

from sennit.client import wire
from sennit.core.caller import Caller
from sennit.journal import kinds
from sennit.journal.masks import Reader
from sennit.journal.records import Record
from sennit.journal.store import QuestionRow, RunRow, Store
from sennit.journal.stored import json_and_details
from sennit.runtime import access
from sennit.runtime.views import event_view, is_party_to

_RECORDS_AT_ONCE = 100


async def outcome_of(
    store: Store, question: QuestionRow, run: RunRow, caller: Caller | None
) -> tuple[wire.Outcome, wire.GivenAnswer | None]:
    """Return a question's outcome and answer. A run that is cancelled first loses the answer's value."""
    if question.state != "answered":
        return wire.Outcome.model_validate({"state": question.state}), None
    by, at, asked = question.answered_by, question.answered_at, json.loads(question.asked)
    is_author = caller is not None and caller.id == by
    value, is_shown = None, False
    # The inbox is read first, because the run's worker moves the answer from there into the journal.
    if signal := next((each for each in await store.inbox(run.id) if each.question_id == question.id), None):
        text, details = json_and_details(signal.value)
        by, value = signal.by, json.loads(text)
        # Only the run knows which parts are private, so until it reads them they are for whoever wrote them.
        is_shown = caller is None or (is_author and "follow_up" not in details)
    elif record := await _answer_record(store, question, asked.get("seq", 0)):
        clearance = access.clearance(caller)
        by, at = record.details().get("by"), at or record.at / 1e6
        value = event_view(Reader(run, clearance).record(record), clearance).value
        is_shown = is_author or is_party_to(caller, question, run)
    answer = wire.GivenAnswer(
        at=datetime.fromtimestamp(at, UTC) if at else None,
        by_name=question.answered_by_name,
        value=value if is_shown else None,
    )
    return wire.Outcome(state="answered", by=by, value=_verdict(asked["kind"], value)), answer


async def _answer_record(store: Store, question: QuestionRow, after: int) -> Record | None:
    """Find a question's answer in the journal, after the record that asked it."""
    while records := await store.records(question.run_id, after, _RECORDS_AT_ONCE):
        for record in records:
            if record.kind == kinds.ANSWER and record.details().get("question") == question.id:
                return record
        after = records[-1].seq
    return None


def _verdict(kind: str, value: Any) -> bool | dict[str, bool] | None:
    """Keep only the yes or no, since the rest of an answer may be private."""
    if kind != "ask" and isinstance(value, dict):
        return {name: value[name] for name in ("approved", "happened") if isinstance(value.get(name), bool)}
    return value if isinstance(value, bool) else None
