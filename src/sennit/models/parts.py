"""Converts between a Message and the ordered parts that a provider gave: text, thinking and tool calls.

Providers want signed parts back unchanged and in order. `Message.opaque` keeps that order and the signatures,
with lengths in place of the text, so that nothing is stored twice. The work of a provider's own tools, such
as a search and its results, is kept there whole.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import count
from typing import Any

from sennit.models.messages import Message, Request, ToolCall

Part = dict[str, Any]

_KEPT = ("id", "signature", "provider_name", "provider_details", "citations")


def to_message(parts: list[Part], model: str, request: Request, beside: dict[str, Any]) -> Message:
    """Join a reply's parts into a message, whose calls have ids that the request does not use.

    What is given `beside` the parts can be read again with `kept_with`.
    """
    taken = call_ids(request)
    texts = {"text": "", "thinking": ""}
    calls, layout = [], []
    for part in parts:
        kind = part["part_kind"]
        slot = {"kind": kind} | {key: part[key] for key in _KEPT if part.get(key)}
        if kind in texts:
            texts[kind] += part["content"]
            layout.append(slot | {"size": len(part["content"])})
        elif kind == "tool-call":
            id = unique_id(part["tool_call_id"], taken)
            calls.append(ToolCall(part["tool_name"], arguments_of(part), id))
            layout.append(slot)
        else:
            layout.append({"kind": "whole", "part": part})
    kept = {name: value for name, value in beside.items() if value}
    opaque = ""
    if kept or any(slot["kind"] in ("thinking", "whole") or slot.keys() & _KEPT for slot in layout):
        opaque = json.dumps({"model": model, "parts": layout, **kept}, separators=(",", ":"))
    return Message("assistant", texts["text"], calls=tuple(calls), reasoning=texts["thinking"], opaque=opaque)


def arguments_of(part: Part) -> str:
    """Return the arguments of a tool call as text."""
    arguments = part.get("args")
    return json.dumps(arguments, ensure_ascii=False) if isinstance(arguments, dict) else arguments or ""


def call_ids(request: Request) -> set[str]:
    """Return the ids of the calls in a prompt."""
    return {call.id for message in request.messages for call in message.calls}


def unique_id(id: str, taken: set[str]) -> str:
    """Return the id, or a new one if it is empty or taken, and add it to `taken`."""
    if not id or id in taken:
        id = next(made for n in count(len(taken) + 1) if (made := f"call_{n}") not in taken)
    taken.add(id)
    return id


def with_unique_ids(messages: Sequence[Message]) -> Sequence[Message]:
    """Rename calls that share an id, which providers refuse. Two runs of a thread may have made the same."""
    ids = [call.id for message in messages for call in message.calls]
    return messages if all(ids) and len(set(ids)) == len(ids) else tuple(_renamed(messages))


def _renamed(messages: Iterable[Message]) -> Iterator[Message]:
    taken: set[str] = set()
    renamed: dict[str, str] = {}
    for message in messages:
        if message.calls:
            ids = [unique_id(call.id, taken) for call in message.calls]
            renamed = {call.id: id for call, id in zip(message.calls, ids, strict=True)}
            yield with_call_ids(message, ids)
        elif message.role == "tool" and renamed.get(message.call_id, message.call_id) != message.call_id:
            yield replace(message, call_id=renamed[message.call_id])
        else:
            yield message


def with_call_ids(message: Message, ids: list[str]) -> Message:
    """Return a message whose calls have these ids, which nearly always is the message itself."""
    if [call.id for call in message.calls] == ids:
        return message
    return replace(message, calls=tuple(replace(c, id=id) for c, id in zip(message.calls, ids, strict=True)))


def from_message(message: Message, model: str) -> Iterator[Part]:
    """Yield a message's parts. Reasoning goes back only to the model that wrote it, as others refuse it."""
    layout = list(kept_with(message, model).get("parts", ()))
    rest = {"text": message.content, "thinking": message.reasoning}
    if sum(slot["size"] for slot in layout if slot["kind"] == "thinking") != len(message.reasoning):
        # The reasoning was edited or removed, so its signatures no longer hold.
        layout = [slot for slot in layout if slot["kind"] != "thinking"]
    if not any(slot["kind"] == "text" for slot in layout):
        layout.insert(sum(slot["kind"] == "thinking" for slot in layout), {"kind": "text"})
    layout += [{"kind": "tool-call"}] * len(message.calls)
    last = {slot["kind"]: slot for slot in layout}
    calls = iter(message.calls)
    for slot in layout:
        kind = slot["kind"]
        part = {"part_kind": kind} | {key: slot[key] for key in _KEPT if key in slot}
        if kind == "whole":
            yield slot["part"]
        elif kind in rest:
            # The last part takes all that is left, in case the text was edited.
            size = len(rest[kind]) if slot is last[kind] else slot["size"]
            content, rest[kind] = rest[kind][:size], rest[kind][size:]
            if content or slot.keys() & _KEPT:
                yield part | {"content": content}
        elif call := next(calls, None):
            yield part | {"tool_name": call.name, "args": call.arguments, "tool_call_id": call.id}


def kept_with(message: Message, model: str) -> dict[str, Any]:
    """Return what was kept with a message for `model`, which is nothing if another model wrote it."""
    if not message.opaque:
        return {}
    try:
        stored: dict[str, Any] = json.loads(message.opaque)
        return stored if stored["model"] == model else {}
    except (ValueError, LookupError, TypeError):
        # Another kind of Model wrote it.
        return {}


def gateway_fields(messages: Iterable[Message], model: str) -> dict[str, dict[str, Any]]:
    """Return the fields that a gateway wants back on each message with calls, by the id of its first call."""
    return {
        message.calls[0].id: fields
        for message in messages
        if message.calls and (fields := kept_with(message, model).get("gateway"))
    }


def portable_id(id: str) -> str:
    """Return a call id that OpenAI (40 characters at most) and Anthropic (no punctuation) both accept."""
    if re.fullmatch(r"[A-Za-z0-9_-]{1,40}", id):
        return id
    return f"call_{sha256(id.encode()).hexdigest()[:24]}"


def unfenced(text: str) -> str:
    """Take JSON out of the Markdown block in which models like to wrap it."""
    fence = re.fullmatch(r"[^{`]*```(?:json)?\s*(\{.*\})\s*```[^`]*", text, re.DOTALL | re.IGNORECASE)
    return fence[1] if fence else text
