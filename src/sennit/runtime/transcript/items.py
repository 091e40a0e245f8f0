"""Turns one run's journal into the items of a transcript, as one reader may see them."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from itertools import count, zip_longest
from typing import Any, Literal, NamedTuple, Self

from sennit.core.caller import END_USER, Caller
from sennit.errors import Rejected
from sennit.journal import kinds
from sennit.journal.details import all_marks
from sennit.journal.folds import REPLACE, final_value
from sennit.journal.owners import is_or_acts_for
from sennit.journal.paths import CallKey, CallPath
from sennit.journal.private import HIDDEN, Mark, redact
from sennit.journal.records import Record
from sennit.journal.run_ids import public_id, run_of_tenant
from sennit.journal.sent import Sent
from sennit.journal.store import QuestionRow, RunRow, Store
from sennit.journal.voice import ToolProgress, tool_progress, voice_of
from sennit.runtime import access
from sennit.runtime.transcript.texts import (
    REPLY_FIELDS,
    as_text,
    latest_words,
    message_text,
    without_envelope,
)

Role = Literal["user", "assistant", "tool", "question", "answer"]

_PLACE = re.compile(r"(\d{1,17})-(\d{1,10})-(\d{1,10})-(.+)")
_FIRST_SENT = 1000
"""A run's sent messages are numbered from here, so that they follow the items of the record before them."""
_PERSON = "person"
"""A member of a chat who is a person takes a turn as a call of this kind, with a question inside."""
_AROUND_A_TURN = ("input", "keep:input", "keep:turn", "meanwhile", "summary")
"""An agent makes these calls in a turn without changing what its model has answered."""


@dataclass(frozen=True)
class TranscriptItem:
    """A transcript item is a message, a reply, a tool call, a question or an answer."""

    id: str = field(repr=False)
    role: Role
    text: str
    """For a tool call, this is the tool's name."""
    run_id: str
    at: datetime = field(repr=False)
    name: str | None = field(repr=False)
    """This names whoever replied or called the tool. Operators also get who sent or answered."""
    data: Any = field(repr=False)
    """This is the JSON data behind the text, such as a whole input, or a question's `id` and `about`."""
    question_id: str | None = field(default=None, repr=False)
    """A question has this, and so has its answer."""


class Place(NamedTuple):
    """A place is where an item stands in its thread, and is written out as the item's id."""

    at: int
    seq: int
    number: int
    """One record may give several items."""
    run_id: str

    def __str__(self) -> str:
        return "-".join(map(str, self))

    @classmethod
    def parse(cls, text: Any) -> Self | None:
        found = _PLACE.fullmatch(text) if isinstance(text, str) else None
        return cls(int(found[1]), int(found[2]), int(found[3]), found[4]) if found else None


class _Said(NamedTuple):
    role: Role
    text: str
    name: str | None
    data: Any
    sent_at: list[int] | None = None
    """A message from `rt.send` has its own place, which is a `Sent.place`."""
    question_id: str | None = None


def user_clearance(clearance: Collection[str] | None) -> set[str]:
    """Return the labels that a reader holds as a user. Notes for staff need others."""
    return {END_USER} if clearance is None or END_USER in clearance else set()


def as_a_user_sees(value: Any, marks: Collection[Mark], clearance: Collection[str] | None) -> Any:
    """Hide the notes for staff in a value. One that is private as a whole is for whoever has its labels."""
    shown = redact(value, marks, user_clearance(clearance))
    return redact(value, marks, clearance) if shown == HIDDEN else shown


class TranscriptReader:
    """A user reads what they sent and what was said to them. An operator also reads what staff were asked."""

    def __init__(
        self, store: Store, caller: Caller | None, roles: Collection[str] | None, *, as_chat: bool = False
    ) -> None:
        """`as_chat` leaves out staff's questions and notes, tools' values, and answers given by message."""
        self._store, self._caller, self._as_chat = store, caller, as_chat
        self._clearance = access.clearance(caller) if roles is None else roles

    async def items_of(self, row: RunRow) -> list[tuple[Place, TranscriptItem]]:
        """Return a run's items in order."""
        # The journal is read only as far as the row, so a message that moves there is never shown twice.
        unread = await self._store.inbox(row.id)
        records = await self._store.records(row.id, 0, row.last.seq)
        journal = _Journal(row, records, self._caller, self._clearance, as_chat=self._as_chat)
        said = [(record, list(journal.said_in(record))) for record in records]
        if said and (reply := await self._new_reply(row, journal)):
            said[-1][1].append(reply)
        for signal in unread if said else ():
            if signal.kind == "message":
                sent = Sent.of(signal)
                said[-1][1].extend(journal.message(json.loads(sent.json), sent.by, sent.place))
        return sorted(_placed(row, said), key=lambda each: each[0])

    async def _new_reply(self, row: RunRow, journal: "_Journal") -> _Said | None:
        """Return the run's reply, unless a speaker has just given it, or the follow-up that it waited for."""
        reply = await self._reply(row, journal)
        if reply in (None, "", HIDDEN) or reply in journal.spoken:
            return None
        if journal.follow_up and (other := await run_of_tenant(self._store, row.tenant, journal.follow_up)):
            records = await self._store.records(other.id)
            theirs = _Journal(other, records, self._caller, self._clearance, as_chat=self._as_chat)
            if access.controls(self._caller, other) and await self._reply(other, theirs) == reply:
                return None
        return _Said("assistant", as_text(reply), row.name, reply)

    async def _reply(self, row: RunRow, journal: "_Journal") -> Any:
        """Return the part of a run's output that is its reply. The rest may be the talk of other agents."""
        if row.status != "done":
            return None
        details, output = row.last.details(), json.loads(row.last.value)
        folded = recipe["folds"] if (recipe := details.get("derived")) else {}
        fields = {*output, *folded} if isinstance(output, dict) else ()
        name = next((name for name in REPLY_FIELDS if name in fields), None)
        if name is None and journal.has_state:
            return None if journal.spoken else journal.last_words()
        if name in folded:  # adding a state up reads all that its thread has kept
            output = json.loads((await final_value(self._store, row))[0])
        if name is None:
            return journal.shown(output, all_marks(details))
        marks = [(path[1:], labels) for path, labels in all_marks(details) if path[:1] in ([], [name])]
        return journal.shown(output.get(name), marks)


def _placed(row: RunRow, said: list[tuple[Record, list[_Said]]]) -> Iterator[tuple[Place, TranscriptItem]]:
    run_id, at, numbers_of_sent = public_id(row.id), row.first.at, count(_FIRST_SENT)
    for record, parts in said:
        # The clocks of a run's workers may disagree, and its items must keep their order all the same.
        at = max(at, min(record.at, row.last.at))
        for number, (role, text, name, data, sent_at, question_id) in enumerate(parts):
            place = Place(at, record.seq, number, run_id)
            if sent_at:
                # It may have been sent to the run that this one continues, or by a clock that is ahead.
                sent_at = max(sent_at, [row.first.at, 1])
                sent_at = sent_at if record is said[-1][0] else min(sent_at, [at, record.seq])
                place = Place(sent_at[0], sent_at[1], next(numbers_of_sent), run_id)
            moment = datetime.fromtimestamp(place.at / 1e6, UTC)
            yield place, TranscriptItem(str(place), role, text, run_id, moment, name, data, question_id)


class _Journal:
    """This goes through one run's records in order, and remembers what its reader has been shown."""

    def __init__(
        self,
        row: RunRow,
        records: list[Record],
        caller: Caller | None,
        clearance: Collection[str] | None,
        *,
        as_chat: bool = False,
    ) -> None:
        self._as_chat = as_chat
        self._row, self._records, self._caller, self._clearance = row, records, caller, clearance
        self._user = None if caller is None or caller.is_operator else caller.id
        self._outcomes = {record.path: record for record in records if record.kind not in kinds.NOTES}
        self._shown_questions: set[str] = set()
        self._words_before_tools: str | None = None
        self.spoken: list[Any] = []
        """These are the answers of the run's speakers."""
        self.follow_up: str | None = None
        """This run gave the latest answer, with `sennit.answer`."""

    @property
    def has_state(self) -> bool:
        """Tell whether the run is a graph, whose output is its whole state."""
        return any("fields" in record.details() for record in self._own_outcomes())

    def shown(self, value: Any, marks: Collection[Mark]) -> Any:
        """Return a value without the private parts that are not for this reader, or not for a chat."""
        return (as_a_user_sees if self._as_chat else redact)(value, marks, self._clearance)

    def last_words(self) -> Any:
        """Return the last text that a graph's nodes wrote to its state."""
        for record in reversed(self._own_outcomes()):
            value = None if "fields" in record.details() else self._value(record)
            for change in reversed(value.get("changes", ()) if isinstance(value, dict) else ()):
                fields = change.items() if isinstance(change, dict) else ()
                shown = {name.removeprefix(REPLACE): part for name, part in fields if part != HIDDEN}
                if words := latest_words(shown):
                    return words
        return None

    def said_in(self, record: Record) -> Iterator[_Said]:
        if record.seq == 1:
            # An input keeps all that its reader may see, since Regenerate sends it again.
            input = redact(json.loads(record.value), all_marks(record.details()), self._clearance)
            if self._row.continues is None and (input := without_envelope(input)) is not None:
                yield from self.message(input, self._row.owner)
        elif record.kind == kinds.ASKED:
            yield from self._question(record)
        elif record.kind == kinds.ANSWER:
            yield from self._answer(record)
        elif record.kind == kinds.PARTIAL:
            yield from self._stopped_reply(record)
        else:
            if sent := self._sent_in(record):
                for (value, by), sent_at in zip_longest(sent, record.details().get("sent_at", ())):
                    yield from self.message(value, by, sent_at)
            yield from self._speech(record)

    def message(self, value: Any, by: str | None, sent_at: list[int] | None = None) -> Iterator[_Said]:
        """Yield a person's message. What an operator has sent to a user's run was not said to that user."""
        if self._user is None or by is None or is_or_acts_for(self._user, by):
            yield _Said("user", message_text(value), None if self._user else by, value, sent_at)

    def _sent_in(self, record: Record) -> list[tuple[Any, str | None]]:
        """Return the messages from `rt.send` that a record holds, each with its sender."""
        if record.kind == kinds.UNREAD:
            return [(self._value(record), record.details().get("by"))]
        kind = kinds.kind_named(record.kind)
        is_receive = (record.kind, record.name) == (kinds.VALUE, "receive")
        if not is_receive and (kind.is_the_engines or not kind.is_bookkeeping):
            return []
        # A message has no private parts. Any labels here are those of the code that happened to take it.
        if not isinstance(sent := json.loads(record.value), list):
            return []
        if is_receive:
            return list(zip(sent, record.details().get("senders") or [None] * len(sent), strict=True))
        return [(m["value"], m["by"]) for m in sent if isinstance(m, dict) and m.keys() == {"by", "value"}]

    def _question(self, record: Record) -> Iterator[_Said]:
        asked, id = json.loads(record.value), record.details()["question"]
        question = QuestionRow(id, self._row.id, asked.get("to"), None, record.value)
        self._shown_questions.discard(record.path)  # it may have gone on to another role
        if self._as_chat and not access.is_for_end_user(question):
            return
        if self._user is None or access.may_answer(self._caller, question, self._row):
            self._shown_questions.add(record.path)
            shown = redact(asked, record.details().get("private", ()), self._clearance)
            shown = shown if isinstance(shown, dict) else dict.fromkeys(("prompt", "about"), HIDDEN)
            data = {
                "id": id,
                "kind": asked["kind"],
                "to": access.role_asked(question),
                "about": shown["about"],
            }
            request = shown.get("request")  # an effect's own wording, unless it is hidden from this reader
            words = shown | request if isinstance(request, dict) else shown
            yield _Said("question", words["prompt"], None, data, question_id=id)

    def _answer(self, record: Record) -> Iterator[_Said]:
        details = record.details()
        self.follow_up = details.get("follow_up")
        if record.path not in self._shown_questions or details.get("state") != "answered":
            return
        if self._as_chat and self.follow_up:
            return
        value, by = self._value(record), None if self._user else details.get("by")
        turn = self._outcomes.get(str(CallPath.parse(record.path).parent))
        if turn and turn.kind == _PERSON:
            yield _Said("user", message_text(value), by, value)
        else:
            text = ("no", "yes")[value] if isinstance(value, bool) else as_text(value)
            yield _Said("answer", text, by, value, question_id=details.get("question"))

    def _speech(self, record: Record) -> Iterator[_Said]:
        """Yield the tool calls and the answers of whoever speaks to the user."""
        if (voice := voice_of(record)) is None or record.kind == kinds.ERROR:
            return
        if voice["part"] == "reply":
            yield from self._text_before_tools(record)
            yield from self._tool_calls(record, tool_progress(voice, self._clearance))
            yield from self._answer_before_more_input(record)
        elif voice["part"] == "answer":
            answer = self._value(record)
            text = answer.get("said") if isinstance(answer, dict) and answer.get("$handoff") else answer
            if isinstance(text, str) and text not in ("", HIDDEN):
                self.spoken.append(text)
                if text == answer or text != self._words_before_tools:  # or a handoff has shown it already
                    yield _Said("assistant", text, record.name, text)

    def _text_before_tools(self, record: Record) -> Iterator[_Said]:
        """Yield what a speaker wrote to the user beside its tool calls, such as "Let me look that up"."""
        reply = self._value(record) if record.details().get("shown") else None
        message = reply["message"] if isinstance(reply, dict) else None
        text = self._words_before_tools = message.get("content") if isinstance(message, dict) else None
        if text and text.strip():
            yield _Said("assistant", text, record.name, text)

    def _stopped_reply(self, record: Record) -> Iterator[_Said]:
        """Yield as much of a reply as the user had seen when the run was cancelled."""
        if self._row.status != "cancelled" or not record.details().get("shown"):
            return
        # A reply that a restart has cut off is written anew.
        later = (each for each in self._records if each.seq > record.seq and each.path == record.path)
        is_written_anew = any(each.kind in (kinds.PARTIAL, kinds.MODEL) for each in later)
        if not is_written_anew and (text := self._value(record)) != HIDDEN:
            yield _Said("assistant", text, record.name, text)

    def _answer_before_more_input(self, record: Record) -> Iterator[_Said]:
        """Yield an answer after which its agent went on, since the user had sent more in the meantime.

        Only the model's record has it, so it is left out if a guard or a correction has had a say.
        """
        path = CallPath.parse(record.path)
        turn, parent = path.last.numbers[:1], path.parent
        if not turn or f"{parent}/input#{turn[0] + 1}" not in self._outcomes:
            return
        beside = (other.last for other in map(CallPath.parse, self._outcomes) if other.parent == parent)
        if any(
            key.numbers[:1] == turn and key != path.last for key in beside if key.name not in _AROUND_A_TURN
        ):
            return
        reply = self._value(record)
        message = reply["message"] if isinstance(reply, dict) else None
        if isinstance(message, dict) and message.get("content") and not message.get("calls"):
            yield _Said("assistant", message["content"], record.name, message["content"])

    def _tool_calls(self, record: Record, progress: Iterable[ToolProgress]) -> Iterator[_Said]:
        """Yield the calls in a model's reply. A user gets only the names of their tools."""
        reply, path = self._value(record), CallPath.parse(record.path)
        message = reply["message"] if isinstance(reply, dict) else None
        if isinstance(message, dict):
            calls = {
                f"{path.parent}/{CallKey.escape(call['name'])}#{path.last.numbers[0]}.{place}": call
                for place, call in enumerate(message.get("calls", ()), 1)
            }
            if noted := record.details().get("voice"):  # any other name is of a tool that the model made up
                started = {call.path for call in tool_progress(noted, None)}
                calls = {address: call for address, call in calls.items() if address in started}
        else:  # the reply is hidden, as when a tool takes a private argument
            calls = {call.path: {"name": call.tool} for call in progress if call.state == "started"}
        for address, call in calls.items():
            outcome = self._outcomes.get(address)
            data: dict[str, Any] = {"ended": outcome is not None or address in self._ended_calls}
            if self._as_chat:
                data["rejected"] = outcome is not None and self._is_rejection(outcome)
            elif self._user is None:
                data["arguments"] = call.get("arguments")
                data["result"] = self._value(outcome) if outcome and outcome.kind != kinds.ERROR else None
            yield _Said("tool", call["name"], record.name, data)

    def _is_rejection(self, outcome: Record) -> bool:
        """Tell whether a call ended because it was not approved."""
        error = self._value(outcome) if outcome.kind == kinds.ERROR else None
        return isinstance(error, dict) and error.get("type") == Rejected.__name__

    @cached_property
    def _ended_calls(self) -> set[str]:
        """Return the paths of the speakers' calls that have ended. A handoff has no record of its own."""
        voices = filter(None, map(voice_of, self._records))
        return {call.path for voice in voices for call in tool_progress(voice, None) if call.state == "ended"}

    def _own_outcomes(self) -> list[Record]:
        return [record for path, record in self._outcomes.items() if path.count("/") == 1]

    def _value(self, record: Record) -> Any:
        return self.shown(json.loads(record.value), all_marks(record.details()))
