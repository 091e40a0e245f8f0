"""Spares the libraries from converting an agent's whole conversation again for each of its tool calls.

Such a prompt is the one before it with a few messages added. So the libraries get it without its middle, and
the JSON that was sent for the middle last time is put back into their request. They do get the messages on
both sides of the gap again. If they write those as they did before, nothing in the prompt has changed how
earlier messages are written. Otherwise nothing is sent, and they are given the whole prompt.

This is for chat completions, where a message's JSON does not depend on its place in the prompt.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from pydantic_core import from_json

from sennit.models.messages import Message

_LEAST_MESSAGES = 8
_MOST_CONVERSATIONS = 16


@dataclass
class _Sent:
    """This is the last prompt of one conversation, and the JSON of each message that was sent for it."""

    messages: Sequence[Message] = ()
    written: list[bytes] = field(default_factory=list)
    last_call: int = 0
    """This is the place in `written` of the last message with tool calls."""
    misses: int = 0


class SentPrompts:
    """These are the latest prompts that one run has sent to one endpoint."""

    def __init__(self) -> None:
        self._by_start: dict[tuple[Message, ...], _Sent] = {}

    def shorten(self, messages: Sequence[Message]) -> "ShortPrompt | None":
        """Return the way to send a prompt, or None if it is too short to gain, or cannot be shortened."""
        if len(messages) < _LEAST_MESSAGES or not any(map(attrgetter("calls"), reversed(messages))):
            return None
        # Files are large, and several speakers change how every message is written.
        speakers = {message.name for message in messages if message.role == "assistant"} - {""}
        if len(speakers) > 1 or any(map(attrgetter("files"), messages)):
            return None
        start = tuple(messages[:2])
        sent = self._by_start[start] = self._by_start.pop(start, _Sent())
        if len(self._by_start) > _MOST_CONVERSATIONS:
            del self._by_start[next(iter(self._by_start))]
        return ShortPrompt(messages, sent) if sent.misses < 2 else None


class ShortPrompt:
    """A short prompt is one request's `messages`, without the middle if that has been sent before."""

    def __init__(self, whole: Sequence[Message], sent: _Sent) -> None:
        whole = tuple(whole)
        self._whole, self._sent = whole, sent
        self.messages: Sequence[Message] = whole
        self.has_missed = False
        """The libraries have written a message in another way than last time, so nothing was sent."""
        # A parallel call may send another prompt with the same start before this one is written.
        self._written, self._last_call = sent.written, sent.last_call
        before = sent.messages
        replies = [place for place, message in enumerate(before) if message.role == "assistant"]
        if len(replies) > 1 and whole[: len(before)] == before:
            first, last = replies[0], replies[-1]
            if before[last].calls and before[last - 1].role != "assistant":
                self.messages = [*whole[:first], *whole[last:]]

    def with_middle(self, messages: list[dict[str, Any]], written: list[bytes]) -> list[bytes]:
        """Take the library's messages and their JSON. Return that of the whole prompt, and remember it."""
        last_call = max((place for place, each in enumerate(messages) if each.get("tool_calls")), default=0)
        if self.messages is not self._whole:
            gap = next((place for place, each in enumerate(messages) if each["role"] == "assistant"), 0)
            overlap = self._written[self._last_call :]
            is_same_start = written[:gap] == self._written[:gap] and _is_reply(self._written[gap])
            if not is_same_start or written[gap : gap + len(overlap)] != overlap:
                self._sent.messages, self._sent.misses = (), self._sent.misses + 1
                self.has_missed = True
                raise ValueError("The request needs the whole prompt.")
            written = self._written[: self._last_call] + written[gap:]
            last_call += self._last_call - gap
            self._sent.misses = 0
        self._sent.messages, self._sent.written, self._sent.last_call = self._whole, written, last_call
        return written


def _is_reply(written: bytes) -> bool:
    return bool(from_json(written)["role"] == "assistant")
