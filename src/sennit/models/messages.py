"""Defines what is sent to a model and what comes back. These types are stored, so they name no provider."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from sennit.errors import InvalidValue
from sennit.journal.codec import shown
from sennit.journal.files import File as File
from sennit.journal.records import dumps

MAX_PROMPT_FILE_BYTES = 50_000_000
"""A prompt is built in memory, and no provider takes a larger file in one."""


def check_fits_prompt(file: File) -> File:
    """Return the file, or refuse it if it is too large to send to a model."""
    if file.size > MAX_PROMPT_FILE_BYTES:
        raise InvalidValue(
            f"A {file.media_type} file of {file.size:,} bytes cannot be sent to a model, whose prompt takes "
            f"files of up to {MAX_PROMPT_FILE_BYTES:,}. Read it in a step or a tool, and send what is needed."
        )
    return file


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A tool call is a model's request to run a tool. Its `arguments` are text, and may not be valid JSON."""

    name: str
    arguments: str = ""
    id: str = ""

    @classmethod
    def of(cls, name: str, /, **arguments: Any) -> "ToolCall":
        """Make a call for rules and scripts, as in `ToolCall.of("refund", order_id="5521")`."""
        return cls(name, dumps(shown(arguments, f"the arguments for {name}")[0]))


def with_ids(calls: tuple[ToolCall, ...], turn: int) -> tuple[ToolCall, ...]:
    """Give each call an id of its own, by which its result finds it. Some models give none, or repeat one."""
    if len({call.id for call in calls} - {""}) == len(calls):
        return calls
    return tuple(replace(call, id=f"call_{turn}_{index}") for index, call in enumerate(calls, 1))


@dataclass(frozen=True, slots=True)
class Message:
    """A message is one entry of a prompt or a conversation."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    name: str = ""
    """This names the speaker in a group, or the tool whose result this is. Any text is allowed."""
    files: tuple[File, ...] = ()
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    """This is the id of the call that a tool message answers."""
    reasoning: str = ""
    opaque: str = ""
    """The provider must be sent this again unchanged, such as signatures. Only its adapter reads it."""
    pinned: bool = False
    """It is never trimmed or summarised."""
    source: str = field(default="", repr=False)
    """This says where it came from, such as the run and path of a tool call. No model sees it."""

    def placed(self, source: str, pinned: bool) -> "Message":
        """Return a copy with this source and pinning, at half the cost of `dataclasses.replace`."""
        said = self.role, self.content, self.name, self.files, self.calls, self.call_id
        return Message(*said, self.reasoning, self.opaque, pinned, source)


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool spec is what a model is told of a tool. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Request:
    """A request is all that a model is sent in one call."""

    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    output: dict[str, Any] | None = None
    """This is the JSON Schema of a typed answer, always of an object. The reply is then JSON text."""
    max_tokens: int = 4096
    lasting: tuple[str, ...] = ()
    """If the prompt is trimmed, the last result that is left out of each of these tools is restated."""


@dataclass(frozen=True, slots=True)
class Citation:
    """A citation is a source that a reply relies on, such as a page that the provider's web search found."""

    url: str
    """This is empty if the source is a document."""
    title: str = ""
    excerpt: str = ""


@dataclass(frozen=True, slots=True)
class Reply:
    """A reply is a model's answer to one request, with the tokens that it took."""

    message: Message
    model: str
    """This is the name of the model that really answered."""
    input_tokens: int = 0
    """This counts all input, also what was read from a cache or written to one."""
    cached_tokens: int = 0
    output_tokens: int = 0
    finish: Literal["stop", "length", "refused", "paused"] = "stop"
    """A model that answers "paused" is asked again, with this message at the end of the prompt."""
    cache_write_tokens: int = 0
    cost: float | None = None
    """This is the bill in US dollars, if the model has worked it out. Otherwise the tokens are priced."""
    citations: tuple[Citation, ...] = ()

    @property
    def text(self) -> str:
        """Return the text of the reply's message."""
        return self.message.content

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        """Return the tool calls that the model asks for."""
        return self.message.calls


async def with_files_in_memory(request: Request) -> Request:
    """Return a request whose files a model can read without blocking. One that is too large is refused."""

    def loaded(message: Message) -> Message:
        files = (File(f.media_type, check_fits_prompt(f).data, f.url, name=f.name) for f in message.files)
        return replace(message, files=tuple(files)) if message.files else message

    return replace(request, messages=await asyncio.to_thread(lambda: tuple(map(loaded, request.messages))))
