"""Turns stored rows and records into what a reader sees, without the private parts that are closed to it."""

import json
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

from sennit.core.caller import END_USER, OPERATOR_ROLES, Caller
from sennit.core.questions import Question, read_question
from sennit.core.runnable import Runnable
from sennit.errors import Forbidden, NoOutput, NotFound
from sennit.journal import kinds
from sennit.journal.details import FOR_OPERATORS, VoicePart, all_marks
from sennit.journal.failure import Failure
from sennit.journal.file_storage import Files, holders_of
from sennit.journal.folds import final_value
from sennit.journal.masks import Reader
from sennit.journal.private import HIDDEN, redact
from sennit.journal.records import Record, dumps
from sennit.journal.run_ids import public_id, root_of, run_of_tenant
from sennit.journal.store import Filter, QuestionRow, RunRow, Status, Store
from sennit.journal.stored import read_for
from sennit.journal.usage import Usage
from sennit.journal.voice import ToolProgress, tool_progress, voice_of
from sennit.journal.warm import WarmValues
from sennit.models.messages import Request
from sennit.models.prompt_log import last_prompt, topic_of
from sennit.runtime import access
from sennit.runtime.families import usage_with_descendants
from sennit.runtime.transcript.texts import message_text, without_envelope

Out = TypeVar("Out")
Clearance = Collection[str] | None
MAX_MESSAGE_CHARS = 2000
"""A question carries this much of the message that started its run."""


@dataclass(frozen=True)
class Run(Generic[Out]):
    """A run is one use of a runnable. This is its state at one moment: get it again to see what changed."""

    id: str
    name: str
    status: Status
    thread: str | None
    tenant: str = field(repr=False)
    input: Any = field(repr=False)
    error: Failure | None
    questions: list[Question]
    usage: Usage = field(repr=False)
    """It includes what the run's children have used."""
    created_at: datetime = field(repr=False)
    updated_at: datetime = field(repr=False)
    wakes_at: datetime | None = field(repr=False)
    """A waiting run's next timer or deadline is due at this time."""
    _output: Any = field(repr=False)
    in_doubt: "list[Event]" = field(default_factory=list, repr=False)
    """These are the `intent` events of a cancelled run's effects that may or may not have happened."""
    parent: str | None = field(default=None, repr=False)
    """This is the id of the run that spawned it."""
    successor: str | None = field(default=None, repr=False)
    """If it ended with `continue_as_new`, it has no output, and this is the id of the run that took over."""

    @property
    def output(self) -> Out:
        """Return the run's result. If it is not done, raise NoOutput with the reason."""
        if self.status == "done":
            return self._output  # type: ignore[no-any-return]
        if self.error:
            raise NoOutput(
                f"Run {self.id} of {self.name!r} failed with {self.error}"
            ) from self.error.rebuild()
        about = "".join(f" Question {q.id} asks {q.prompt!r}." for q in self.questions[:3])
        if about:
            about += " Answer with `rt.answer`, and read the output of what `rt.wait` then returns."
        raise NoOutput(f"Run {self.id} of {self.name!r} is {self.status}, so it has no output.{about}")


@dataclass(frozen=True)
class Event:
    """An event is one record of a run's journal, as its reader may see it."""

    seq: int
    kind: str
    name: str
    path: str
    """The path names the event's call. It is empty for the run, and has a slash for each level below."""
    at: datetime = field(repr=False)
    seconds: float = field(repr=False)
    """This much time has passed since the call's attempt began."""
    value: Any
    details: dict[str, Any] = field(repr=False)
    """The details depend on the kind: `usage`, `model`, who answered (`by`), an idempotency `key`, etc."""
    voice: VoicePart | None = field(default=None, repr=False)
    """On the records of whoever speaks to the end user, this says what ends: a reply, a tool or an answer."""
    tools: tuple[ToolProgress, ...] = field(default=(), repr=False)
    """These tool calls of that speaker start or end with the event."""


def event_view(record: Record, clearance: Clearance, *, is_operator: bool = False) -> Event:
    """Return a record as an Event, without the private parts that `clearance` does not open.

    A step's arguments and a run's context are only for trusted code and operators. `is_operator` says
    that the reader is an operator even without the role, as the command line's user is.
    """
    details = record.details()
    details.pop("digests", None)  # a short private value could be guessed from its digest
    details.pop("exact", None)  # only decoding needs it, and it may describe a private part
    if not (is_operator or clearance is None or any(role in clearance for role in OPERATOR_ROLES)):
        for key in FOR_OPERATORS:
            details.pop(key, None)
    marks = all_marks(details)
    value = redact(json.loads(record.value), marks, clearance)
    details.pop("voice", None)
    event = Event(*record[:4], _moment(record.at / 1e6), record.took / 1e6, value, dict(details))
    if (voice := voice_of(record)) is None:
        return event
    tools = tool_progress(voice, clearance)
    # The name on a tool's record would tell what its progress must not.
    return replace(event, voice=voice["part"], tools=tools) if tools or voice["part"] != "tool" else event


def question_view(row: QuestionRow, tenant: str, clearance: Clearance) -> Question:
    """Return a stored question without the private parts that `clearance` does not open."""
    return replace(read_question(row, clearance), tenant=tenant, to=access.role_asked(row))


def is_party_to(caller: Caller | None, question: QuestionRow, run: RunRow) -> bool:
    """Tell whether the caller controls the run or is asked as staff, and is not just any end user."""
    is_staff = question.to != END_USER and access.may_answer(caller, question, run)
    return is_staff or access.controls(caller, run)


async def question_with_origin(
    store: Store, row: QuestionRow, run: RunRow, clearance: Clearance, caller: Caller | None
) -> Question:
    """Return a question with whom it is for and what they said, if the caller has the right to know."""
    question = question_view(row, run.tenant, clearance)
    if not is_party_to(caller, row, run):
        return question
    root = await root_of(store, run)
    input = without_envelope(event_view(root.first, clearance).value)
    words = message_text(input)
    has_words = words != HIDDEN and words != dumps(input)
    message = words[:MAX_MESSAGE_CHARS] + "…" * (len(words) > MAX_MESSAGE_CHARS) if has_words else None
    return replace(question, caller=run.owner, thread=run.thread or run.root_thread, message=message)


async def run_view(
    store: Store,
    row: RunRow,
    runnable: Runnable[Any, Any] | None,
    clearance: Clearance,
    caller: Caller | None = None,
    warm: WarmValues | None = None,
) -> Run[Any]:
    """Return a row as a Run. `clearance` opens private fields, and `caller` decides which questions show.

    With no `runnable`, the output is plain data.
    """
    questions = []
    if row.status not in ("done", "cancelled") and row.last.seq > 1:
        questions = [
            await question_with_origin(store, asked, row, clearance, caller)
            for asked in await store.questions(Filter(run_id=row.id))
            if access.may_see(caller, asked, row)
        ]
    output = None
    if row.status == "done" and row.successor is None:
        text, _ = await final_value(store, row, warm)
        with Files(store, holders_of(row)).in_use():
            output = read_for(
                clearance, runnable.output_codec if runnable else None, text, row.last.details()
            )
    return Run(
        id=public_id(row.id),
        name=row.name,
        status=row.status,
        thread=row.thread,
        tenant=row.tenant,
        input=event_view(row.first, clearance).value,
        error=Failure.decode(Reader(row, clearance).record(row.last).value)
        if row.status == "failed"
        else None,
        questions=questions,
        usage=await usage_with_descendants(store, row),
        created_at=_moment(row.started_at),
        updated_at=_moment(row.last.at / 1e6),
        wakes_at=None if row.wake_at is None else _moment(row.wake_at),
        _output=output,
        in_doubt=await _left_in_doubt(store, row, clearance) if row.status == "cancelled" else [],
        parent=row.parent,
        successor=row.successor,
    )


async def _left_in_doubt(store: Store, row: RunRow, clearance: Clearance) -> list[Event]:
    listed, reader = (json.loads(row.last.value) or {}).get("in_doubt", ()), Reader(row, clearance)
    intents = [record for effect in listed for record in await store.records(row.id, effect["seq"] - 1, 1)]
    return [event_view(reader.record(intent), clearance) for intent in intents]


async def prompt_view(store: Store, row: RunRow, seq: int, clearance: Clearance) -> Request:
    """Return what the model was sent for the record `seq`, unless that needs more clearance."""
    records = await store.records(row.id, seq - 1, 1) if seq > 0 else []
    if not (number := records and records[0].details().get("prompt")):
        raise NotFound(
            f"Event {seq} of run {public_id(row.id)} is not a model call. Give the `seq` of a `model` event."
        )
    # A fork's inherited prompts are kept with its source.
    later = await store.records(row.id, seq) if row.forked_from else []
    if forked := next((record for record in later if record.kind == kinds.FORKED), None):
        if (source := await run_of_tenant(store, row.tenant, forked.details()["from"])) is None:
            raise NotFound(
                f"The prompt of event {seq} was kept with {forked.details()['from']}, which is gone."
            )
        return await prompt_view(store, source, seq, clearance)
    kept = await store.kept(row.tenant, row.thread_key, topic_of(records[0].name), number)
    if redact(None, json.loads(kept[-1].marks), clearance):
        raise Forbidden(
            f"The prompt of event {seq} may hold private text, for which this caller lacks a role."
        )
    with Files(store, holders_of(row)).in_use():
        request = last_prompt(entry.value for entry in kept)
    # A source names a call by its path, which holds a digest of arguments that the prompt may have hidden.
    masked = Reader(row, clearance).text
    messages = tuple(each.placed(masked(each.source), each.pinned) for each in request.messages)
    return replace(request, messages=messages)


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
