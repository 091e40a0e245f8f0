"""Defines a chat's messages and result, which are stored with the classes and labels of their values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic_core import from_json

from sennit.agents import AnyInput
from sennit.errors import InvalidValue
from sennit.extend import Codec, Contribution, Encoded, Marked, codec
from sennit.extend.labels import Mark, MarkHolder, beneath, label_set, labelled
from sennit.extend.values import Exact, dumps

ATOMS = codec(Any).plain
"""Values of these types are their own JSON, and have no parts."""

T = TypeVar("T")

USER = "user"
"""This is the speaker of a chat's input."""
PLANNER = "planner"
"""This is the speaker of a Planner's ledger and instructions."""


@dataclass(frozen=True)
class Post(Generic[T]):
    """A post is a chat's input, a cut-in or a member's result, with tags or for the members in `to` alone."""

    post: T
    to: Sequence[str] = ()
    tags: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "to", tuple(sorted(label_set(self.to))))
        object.__setattr__(self, "tags", tuple(sorted(label_set(self.tags))))

    def __sennit_shown__(self) -> Marked:
        shown = Marked.of(self.post, "a Post")
        return Marked(
            {"post": shown.data, "to": list(self.to), "tags": list(self.tags)}, beneath(shown.marks, "post")
        )


class Addressed(NamedTuple):
    """An addressed value is what is about to become a message, with its recipients and tags."""

    said: Contribution
    to: Sequence[str] = ()
    tags: Sequence[str] = ()


def addressed(given: Contribution) -> Addressed:
    """Separate a value from its recipients and tags. Anything but a Post has none."""
    post = given.unlabelled
    if not isinstance(post, Post):
        return Addressed(given)
    value = post.post.data if isinstance(post.post, Marked) else post.post
    marks = Marked({"post": None}, given.marks).part("post").marks
    return Addressed(Contribution(value, marks), post.to, post.tags)


def is_json_of_post(data: Any) -> bool:
    """Tell whether JSON data is exactly what a Post is written as."""
    if not isinstance(data, dict) or data.keys() != {"post", "to", "tags"}:
        return False
    lists = (data["to"], data["tags"])
    return all(isinstance(each, list) and all(isinstance(name, str) for name in each) for each in lists)


class ChatInputCodec(AnyInput):
    """This codec stores a chat's input so that a Post comes back as one, and nothing else does."""

    def encode(self, value: Any, place: str) -> Encoded:
        is_post = isinstance(value.unlabelled if isinstance(value, Contribution) else value, Post)
        if not is_post and is_json_of_post(Marked.of(value, place).data):
            value = Post(value)  # a Post with no recipients or tags stands for its value
        return super().encode(value, place)

    def decode(self, json: str, place: str) -> Any:
        value = super().decode(json, place)
        if not (isinstance(value, Marked) and isinstance(value.data, Post)):
            return value
        said, to, tags = addressed(Contribution.of(value))
        return Post(Marked(said.unlabelled, said.marks), to, tags)

    def read_files(self, data: Any, place: str) -> Any:
        """Read JSON that a client has sent or that was stored, where a Post has a form of its own too."""
        return Post(**data) if is_json_of_post(data) else super().read_files(data, place)


@dataclass(frozen=True)
class Step:
    """A step is one piece of a planner's plan, with the member who is to do it."""

    task: str
    member: str
    done: bool = False


@dataclass(frozen=True)
class Ledger:
    """A ledger is the message in which a planner lists the known facts and the steps of its plan."""

    facts: tuple[str, ...]
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class ChatMessage:
    """A chat message is one entry of a transcript."""

    number: int
    speaker: str
    value: Any
    """This is text, or a typed value."""
    answers: int | None = None
    """This is the number of the latest message by someone else that the speaker had seen."""
    to: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    handoff: str | None = None
    """This is the name of the member to whom the speaker handed the conversation."""
    marks: list[Mark] = field(default_factory=list, repr=False)
    """These are the private paths of `value`."""

    @property
    def content(self) -> str:
        """Return the value as text, which has the labels of all its private parts."""
        if isinstance(self.value, str):
            return self.value
        try:
            shown = Marked.of(self.value, "a message")
        except InvalidValue:  # a field that was hidden from this reader no longer has its type
            return str(self.value)
        return labelled(dumps(shown.data), [([], labels) for _, labels in shown.marks])

    def __sennit_shown__(self) -> Marked:
        is_public_text = type(self.value) is str and not (self.marks or MarkHolder.has_marks(self.value))
        value, class_name = (self.value, "str") if is_public_text else value_of(self).to_data()
        optional = {
            "answers": self.answers,
            "to": self.to,
            "tags": self.tags,
            "handoff": self.handoff,
            "type": None if class_name == "str" else class_name,
            "marks": self.marks or None,
            "exact": None if class_name == "str" else _notes_to_store(self.value, value),
        }
        given = {name: each for name, each in optional.items() if each not in (None, ())}
        data = {"number": self.number, "speaker": self.speaker, "value": value, **given}
        return Marked(data, beneath(self.marks, "value"))


def _notes_to_store(value: Any, data: Any) -> dict[str, Any] | None:
    """Return what JSON leaves out of a value. Empty notes keep it from being read as format 1's."""
    return Exact.notes(value) or ({} if Exact.notes(AnyInput.from_format_1(data)) else None)


def value_of(message: ChatMessage) -> Contribution:
    return Contribution(message.value, message.marks)


def with_copied_values(messages: Iterable[ChatMessage]) -> tuple[ChatMessage, ...]:
    """Return the messages for user code, which must not be able to change the transcript through them."""
    return tuple(m if _is_immutable(m.value) else replace(m, value=Exact.copy(m.value)) for m in messages)


def _is_immutable(value: Any) -> bool:
    cls: Any = type(value)
    if cls in ATOMS:
        return True
    if cls in (tuple, frozenset):
        return all(map(_is_immutable, value))
    is_frozen_model = getattr(cls, "model_config", {}).get("frozen")
    is_frozen = is_frozen_model or getattr(getattr(cls, "__dataclass_params__", None), "frozen", False)
    return bool(is_frozen) and all(map(_is_immutable, (Exact.fields(value) or {}).values()))


@dataclass(frozen=True)
class ChatResult:
    """A chat result holds the messages of one run from its input on, its output, and why it stopped."""

    messages: tuple[ChatMessage, ...]
    output: Any
    stop_reason: str
    output_number: int | None = field(default=None, repr=False)
    """This is the number of the message whose value is the output."""

    def __sennit_shown__(self) -> Marked:
        shown = Marked.of(self.messages, "a chat's messages")
        output = next(
            (value_of(m) for m in self.messages if m.number == self.output_number), Contribution(None)
        )
        data = {
            "output": output.to_data()[0],
            "stop_reason": self.stop_reason,
            "output_number": self.output_number,
            "messages": shown.data,
        }
        return Marked(data, beneath(shown.marks, "messages") + beneath(output.marks, "output"))


class ChatResultCodec:
    """This codec stores a chat's result. Values come back by the types that their speakers declare."""

    def __init__(self, codecs_by_speaker: Mapping[str, Sequence[Codec]]) -> None:
        self._codecs_by_speaker = codecs_by_speaker

    def encode(self, value: ChatResult, place: str) -> Encoded:
        shown = Marked.of(value, place)
        json = Encoded.json_of(shown.data, place)
        return Encoded(json, shown.marks, self.decode(json, place))

    def decode(self, json: str, place: str) -> ChatResult:
        data = from_json(json)
        messages, number = self.read_messages(data["messages"]), data["output_number"]
        output = next((message.value for message in messages if message.number == number), None)
        return ChatResult(messages, output, data["stop_reason"], number)

    def read_messages(self, data: Iterable[dict[str, Any]]) -> tuple[ChatMessage, ...]:
        return tuple(
            ChatMessage(
                stored["number"],
                stored["speaker"],
                self._read_value(stored),
                stored.get("answers"),
                tuple(stored.get("to", ())),
                tuple(stored.get("tags", ())),
                stored.get("handoff"),
                [(path, labels) for path, labels in stored.get("marks", ())],
            )
            for stored in data
        )

    def _read_value(self, stored: dict[str, Any]) -> Any:
        codecs = self._codecs_by_speaker.get(stored["speaker"], ())
        value = Contribution.read_data(stored["value"], stored.get("type", "str"), codecs)
        if "exact" in stored:
            return Exact.with_notes(value, stored["exact"])
        # Format 1 did not note where a user's message held files.
        return value if codecs else AnyInput.from_format_1(value)
