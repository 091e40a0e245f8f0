"""Turns values into text and messages for a model. This is the one place where private parts are taken out.

A file, a pinned fact and a client's conversation are each known by their class, which survives among JSON
data as a `ShownFile` or a `Tagged` dict. Data that only has the same keys stays data.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, Generic, TypeVar

from pydantic_core import from_json

from sennit.errors import InvalidValue
from sennit.extend import Encoded, Marked
from sennit.extend.labels import MarkHolder, beneath
from sennit.extend.values import Exact, ShownFile, Tagged, dumps
from sennit.models import File, Message, ToolCall, check_fits_prompt

T = TypeVar("T")

_PINNED, _CONVERSATION, _MESSAGES = "exact_fact", "conversation", "messages"
"""Each of these is both a tag and the one key of the JSON that carries it."""
_MESSAGE_FIELDS = [field.name for field in fields(Message) if field.name != "source"]


@dataclass(frozen=True)
class Pinned(Generic[T]):
    """A pinned fact, in an input list or as a tool's result, stays in every later prompt exactly as it is."""

    exact_fact: T

    __sennit_tag__ = _PINNED

    def __sennit_shown__(self) -> Marked:
        shown = Marked.of(self.exact_fact, "a pinned fact")
        return Marked(Tagged(_PINNED, {_PINNED: shown.data}), beneath(shown.marks, _PINNED))


def is_pinned(value: Any) -> bool:
    """Tell whether a value is a pinned fact, or the data that was made of one."""
    return isinstance(value, Pinned) or (isinstance(value, Tagged) and value.tag == _PINNED)


def client_conversation(turns: Iterable[tuple[str, Any]]) -> Tagged:
    """Make one input of the roles and contents that a client sends which keeps the history itself."""
    return Tagged(_CONVERSATION, {_CONVERSATION: [{"role": role, "content": said} for role, said in turns]})


def _is_conversation(data: Any) -> bool:
    # Hiding a private part may have left no turns to read.
    return isinstance(data, Tagged) and data.tag == _CONVERSATION and _has_conversation_form(data)


def _with_messages_tagged(value: Any) -> Any:
    """Turn a Message, or a list that holds some, into data that is still known for that once it is stored."""
    given = [value] if isinstance(value, Message) else value
    if not (isinstance(given, list | tuple) and any(isinstance(item, Message) for item in given)):
        return value
    turns = []
    for item in given:
        if not isinstance(item, Message | str):
            raise InvalidValue(
                f"An agent's input holds a {type(item).__name__} among Messages. Give only Messages or text, "
                "and put a file in a Message's `files`."
            )
        message = item if isinstance(item, Message) else Message("user", item)
        turns.append({name: part for name in _MESSAGE_FIELDS if (part := getattr(message, name))})
    return Tagged(_MESSAGES, {_MESSAGES: turns})


def _are_messages(data: Any) -> bool:
    return isinstance(data, Tagged) and data.tag == _MESSAGES and isinstance(data.get(_MESSAGES), list)


def _message_of(turn: dict[str, Any], source: str) -> Message:
    files = tuple(
        check_fits_prompt(part.file) for part in turn.get("files", ()) if isinstance(part, ShownFile)
    )
    calls = tuple(ToolCall(**call) for call in turn.get("calls", ()))
    content = as_text(turn.get("content", ""), ())
    return replace(Message(**turn), content=content, files=files, calls=calls, source=source)


def as_data(value: Any, clearance: Collection[str]) -> Any:
    """Return a value as JSON data, without the private parts that `clearance` does not open."""
    return Marked.of(value, "a value for a model").visible_to(clearance)


def as_text(value: Any, clearance: Collection[str]) -> str:
    """Return text as it is and anything else as JSON, without what `clearance` does not open."""
    if type(value) is str and value.isascii() and not MarkHolder.has_marks(value):
        return value
    data = as_data(value, clearance)
    if not isinstance(data, str):
        return dumps(data)
    return data if data.isascii() else data.encode(errors="replace").decode()


def as_messages(value: Any, clearance: Collection[str], source: str, name: str = "") -> list[Message]:
    """Return the messages in which the speaker `name` gives a value to a model.

    A list that holds files or pinned facts is one message in parts, after a message for each fact.
    A list of Messages stays as it is. Only code can make one, so it may hold any role.
    """
    if type(value) is str:
        return [Message("user", as_text(value, clearance), name, source=source)]
    data = as_data(_with_messages_tagged(value), clearance)
    if _are_messages(data):
        return [_message_of(turn, source) for turn in data[_MESSAGES]]
    if _is_conversation(data):
        # Whatever its role, no message of a client's becomes an instruction.
        return [
            replace(message, role="assistant", name="") if turn["role"] == "assistant" else message
            for turn in data[_CONVERSATION]
            for message in as_messages(turn["content"], (), source, name)
        ]
    in_parts = isinstance(data, list) and any(isinstance(part, ShownFile) or is_pinned(part) for part in data)
    facts, texts = [], []
    files: list[File] = []
    for part in data if in_parts else [data]:
        if is_pinned(part):
            facts.append(Message("user", dumps(part), name, pinned=True, source=source))
        elif isinstance(part, ShownFile):
            files.append(check_fits_prompt(part.file))
        else:
            texts.append(as_text(part, ()))
    whole = Message("user", "\n\n".join(texts), name, tuple(files), source=source)
    return [*facts, whole] if texts or files else facts


class AnyInput:
    """This is the codec of an input that is only ever shown to models. It comes back as data with its marks.

    In the stored JSON, a fact or a conversation is written in a form of its own. An input with marks goes
    in an envelope, under "value". So do Messages, and data that has one of those forms by chance. Then the
    envelope's "$exact" notes alone say what each part is.
    """

    takes_any_value = True

    def encode(self, value: Any, place: str) -> Encoded:
        shown = Marked.of(value if type(value) is str else _with_messages_tagged(value), place)
        marks = shown.marks
        stored = data = _with_parts_as(_stored_part, shown.data)
        if _are_messages(data) or _has_lookalike(data):
            stored = {"$private": marks, "value": data, "$exact": Exact.notes(data)}
        elif marks:
            stored = {"$private": marks, "value": data}
        json = Encoded.json_of(stored, place)
        return Encoded(json, beneath(marks, "value"), self.decode(json, place))

    def decode(self, json: str, place: str) -> Any:
        stored = from_json(json)
        envelope = stored if _has_envelope_form(stored) else {"$private": [], "value": stored}
        data, notes = envelope["value"], envelope.get("$exact")
        value = self.read_files(
            _tagged_by_form(data) if notes is None else Exact.with_notes(data, notes), place
        )
        return Marked(value, envelope["$private"]) if envelope["$private"] else value

    def read_files(self, data: Any, place: str) -> Any:
        """Read JSON data that a client sent as an input. Files are the only parts that have a form there."""
        try:
            return _with_parts_as(ShownFile.read, data)
        except InvalidValue as error:
            raise InvalidValue(f"Cannot read {place}: {error}.") from None

    @staticmethod
    def from_format_1(data: Any) -> Any:
        """Read an input that format 1 stored with no notes, where only a part's form told what it was."""
        return AnyInput.read_sent(_tagged_by_form(data))

    @staticmethod
    def read_sent(data: Any) -> Any:
        """Read what `rt.send` has brought, whose files are inline."""
        try:
            return _with_parts_as(partial(ShownFile.read, only_inline=True), data)
        except InvalidValue:
            return data


def _with_parts_as(convert: Callable[[Any], Any], data: Any) -> Any:
    """Convert each part of an input, which is where a file or a fact may stand."""
    if _is_conversation(data):
        turns = data[_CONVERSATION]
        return client_conversation((turn["role"], _with_parts_as(convert, turn["content"])) for turn in turns)
    return list(map(convert, data)) if isinstance(data, list) else convert(data)


def _stored_part(part: Any) -> Any:
    """Store data that only looks like a file as the text that a model would get, so that it names no blob."""
    if isinstance(part, ShownFile):
        return Marked.of(part, "a file").data
    return dumps(part) if ShownFile.resembles(part) else part


def _tagged_by_form(data: Any) -> Any:
    """Tag the parts of stored JSON that are written as a conversation or a fact."""
    if _has_conversation_form(data):
        turns = data[_CONVERSATION]
        return client_conversation((turn["role"], _tagged_by_form(turn["content"])) for turn in turns)
    return _with_parts_as(lambda part: Tagged(_PINNED, part) if _has_pinned_form(part) else part, data)


def _has_lookalike(data: Any) -> bool:
    """Tell whether `decode` would take any plain data in an input for something else."""
    if _has_conversation_form(data):
        return not _is_conversation(data) or any(_has_lookalike(t["content"]) for t in data[_CONVERSATION])
    parts = data if isinstance(data, list) else [data]
    return _has_envelope_form(data) or any(_has_pinned_form(part) and not is_pinned(part) for part in parts)


def _has_pinned_form(data: Any) -> bool:
    return isinstance(data, dict) and data.keys() == {_PINNED}


def _has_envelope_form(data: Any) -> bool:
    return isinstance(data, dict) and data.keys() - {"$exact"} == {"$private", "value"}


def _has_conversation_form(data: Any) -> bool:
    turns = data[_CONVERSATION] if isinstance(data, dict) and data.keys() == {_CONVERSATION} else None
    return (
        bool(turns)
        and isinstance(turns, list)
        and all(isinstance(turn, dict) and turn.keys() == {"role", "content"} for turn in turns)
    )
