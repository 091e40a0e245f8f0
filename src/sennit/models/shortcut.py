"""Passes a reply's tokens straight to listeners, since the SDKs take far longer over one than all the rest.

Most events of a stream hold only one more piece of a text. The library is given the first of them. If it
reports just that piece, those like it go straight to the listeners in the same way, and the library gets them
joined into one event before anything else comes. So it still reads the whole reply, and decides what each
part is: text, reasoning or a call's arguments.
"""

import json
import re
from collections.abc import Callable
from copy import deepcopy
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json

PieceKind = Literal["text", "reasoning", "arguments"]

_CHAT_TEXTS = ("content", "reasoning", "reasoning_content")
_ANTHROPIC_TEXTS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_RESPONSES_DELTAS = (
    "response.output_text.delta",
    "response.reasoning_summary_text.delta",
    "response.function_call_arguments.delta",
)
_CHANGING = ("created", "obfuscation", "sequence_number", "usage", "usageMetadata")
"""These fields may differ between like events. Counts are running totals, so the last ones hold."""
_SPECIAL = r"\ud800-\udfff\u200b-\u200d\u2060\ufeff"
"""Two halves of an emoji would become one, and the library removes invisible marks from special tokens."""


class ServerEvent(NamedTuple):
    """This is one server-sent event."""

    raw: bytes
    head: bytes
    """These are its lines other than those of its data."""
    data: bytes
    value: Any
    """This is its data as JSON, or None if that cannot be read as a part of a reply."""


class _Place(NamedTuple):
    """A place is where an event has its piece of text."""

    holder: dict[str, Any]
    key: str


def _in_chat(chunk: dict[str, Any]) -> _Place | None:
    [choice] = chunk["choices"]
    delta = choice["delta"]
    [key] = [key for key, value in delta.items() if value and key != "role"]
    if choice.get("finish_reason") or choice.get("logprobs"):
        return None
    if key == "tool_calls":
        [call] = delta[key]
        return None if call["function"].get("name") else _Place(call["function"], "arguments")
    return _Place(delta, key) if key in _CHAT_TEXTS else None


def _in_responses(event: dict[str, Any]) -> _Place | None:
    return (
        _Place(event, "delta") if event["type"] in _RESPONSES_DELTAS and not event.get("logprobs") else None
    )


def _in_anthropic(event: dict[str, Any]) -> _Place | None:
    return _Place(event["delta"], _ANTHROPIC_TEXTS[event["delta"]["type"]])


def _in_gemini(chunk: dict[str, Any]) -> _Place | None:
    [candidate] = chunk["candidates"]
    [part] = candidate["content"]["parts"]
    is_plain = candidate.keys() <= {"content", "index"} and part.keys() <= {"text", "thought"}
    return _Place(part, "text") if is_plain else None


_FINDERS = {
    "responses": _in_responses,
    "azure-responses": _in_responses,
    "anthropic": _in_anthropic,
    "gemini": _in_gemini,
}


class Shortcut:
    """A shortcut stands between one response and the library, and between the library and the listeners."""

    def __init__(self, dialect: str, tags: tuple[str, ...], show: Callable[[PieceKind, str], None]) -> None:
        """The library looks for `tags` in the text, such as `<think>`. `show` is the listeners."""
        self._find, self._show = _FINDERS.get(dialect, _in_chat), show
        self._special = re.compile(f"[{_SPECIAL}{re.escape(''.join(tag[:1] for tag in tags))}]")
        self._pattern: tuple[bytes, dict[str, Any]] | None = None
        """This is the last event that the library was given, without its text, if it had only that."""
        self._given = ""
        self._reported: list[tuple[PieceKind, str]] = []
        self._passed: list[str] = []
        """These pieces have gone to the listeners, and not yet to the library."""
        self._last: tuple[dict[str, Any], _Place] | None = None
        self._around = b"", b""
        """These are the bytes before and after the text of the last event that was taken."""
        self._shown_already = 0

    def takes_unparsed(self, raw: bytes) -> bool:
        """Show an event's text at once, if all its other bytes are those of the one that was just taken."""
        before, after = self._around
        if not (before and raw.startswith(before) and raw.endswith(after)):
            return False
        try:
            text = from_json(raw[len(before) : len(raw) - len(after)], cache_strings=False)
        except ValueError:
            return False
        if not self._is_plain(text):
            return False
        self._passed.append(text)
        self._show(self._reported[0][0], text)
        return True

    def takes(self, event: ServerEvent) -> bool:
        """Show an event's text at once, if the library has done the same with one like it."""
        if len(self._reported) != 1 or self._reported[0][1] != self._given:
            return False
        if (place := self._place_in(event.value)) is None:
            return False
        text, place.holder[place.key] = place.holder[place.key], ""
        if (event.head, _steady(event.value)) != self._pattern:
            place.holder[place.key] = text
            return False
        # Where events differ in more than their text, cutting each one would be wasted.
        self._around = _around(event.raw, place.key) if self._last is None else (b"", b"")
        self._passed.append(text)
        self._last = event.value, place
        self._show(self._reported[0][0], text)
        return True

    def with_what_goes_first(self, event: ServerEvent) -> list[ServerEvent]:
        """Note an event that goes to the library, and put ahead of it the pieces that the library missed."""
        joined = self._joined()
        self._pattern, self._given, self._reported, self._around = None, "", [], (b"", b"")
        if self._place_in(event.value) and (place := self._place_in(blank := deepcopy(event.value))):
            self._given, place.holder[place.key] = place.holder[place.key], ""
            self._pattern = event.head, _steady(blank)
        return [joined, event] if joined else [event]

    def report(self, kind: PieceKind, text: str) -> None:
        """Take a piece from the library, and show as much of it as the listeners have not had."""
        skipped = 0 if kind == "arguments" else min(self._shown_already, len(text))
        self._shown_already -= skipped
        if new := text[skipped:]:
            self._reported.append((kind, new))
            self._show(kind, new)

    def _joined(self) -> ServerEvent | None:
        if self._last is None or self._pattern is None:
            return None
        (event, place), text = self._last, "".join(self._passed)
        place.holder[place.key], self._last, self._passed = text, None, []
        if self._reported[0][0] != "arguments":  # listeners are not shown those
            self._shown_already += len(text)
        head, data = self._pattern[0], json.dumps(event).encode()
        return ServerEvent(head + b"data: " + data, head, data, event)

    def _place_in(self, event: Any) -> _Place | None:
        """Find the piece in an event that has nothing else, unless the library might treat it specially."""
        try:
            place = self._find(event)
            text = place.holder[place.key] if place else None
        except (ValueError, LookupError, TypeError, AttributeError):  # it has some other shape
            return None
        return place if self._is_plain(text) else None

    def _is_plain(self, text: object) -> bool:
        return type(text) is str and text != "" and not self._special.search(text)


def _around(raw: bytes, key: str) -> tuple[bytes, bytes]:
    """Cut an event around the JSON string of a key, unless it has that key more than once."""
    found = list(re.finditer(rb'"%s"\s*:\s*("(?:[^"\\]|\\.)*")' % key.encode(), raw))
    return (raw[: found[0].start(1)], raw[found[0].end(1) :]) if len(found) == 1 else (b"", b"")


def _steady(event: dict[str, Any]) -> dict[str, Any]:
    """Return an event in which the fields that change only say whether they are there."""
    return event | {name: bool(event[name]) for name in _CHANGING if name in event}
