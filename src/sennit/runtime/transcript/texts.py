"""Finds the words in a stored input or output, which may be text, a list of parts or a whole state."""

from typing import Any

from sennit.journal.records import dumps

REPLY_FIELDS = ("reply", "answer", "response", "output")
"""In an output with several fields, the first of these is the reply."""
_MESSAGE_FIELDS = ("message", "text", "question", "query", "prompt", "input", "content", "post")
_CONVERSATION_FIELDS = ("messages", "conversation")


def as_text(data: Any) -> str:
    return data if isinstance(data, str) else dumps(data)


def without_envelope(input: Any) -> Any:
    """Return an agent's or a chat's input without the notes that are stored around it."""
    is_wrapped = isinstance(input, dict) and input.keys() - {"$exact"} == {"$private", "value"}
    return input["value"] if is_wrapped else input


def message_text(data: Any) -> str:
    """Return the words of a message, or its JSON if it is data with no field that stands for them."""
    if isinstance(data, list) and data:
        if all(map(_is_turn, data)):  # the turns before the last are history that came with it
            return message_text(data[-1].get("content", ""))
        if all(isinstance(part, str) or _is_file(part) for part in data):
            return "\n\n".join(map(message_text, data))
    if _is_file(data):
        return f"[{data.get('name') or data['media_type']}]"
    if isinstance(data, dict):
        prefixed = (name for name in data if name.rpartition("_")[2] in _MESSAGE_FIELDS)  # as user_message is
        for name in (*_MESSAGE_FIELDS, *_CONVERSATION_FIELDS, *prefixed):
            if data.get(name) and isinstance(data[name], str | list):
                return message_text(data[name])
        if len(data) == 1 and isinstance(only := next(iter(data.values())), str):
            return only
    return as_text(data)


def latest_words(change: dict[str, Any]) -> Any:
    """Return what a change to a state says: the last of its messages, or else its last text."""
    for name in _CONVERSATION_FIELDS:
        if said := change.get(name):
            last = said[-1] if isinstance(said, list) else said
            return last.get("content", "") if _is_turn(last) else last
    texts = (value[-1] if isinstance(value, list) and value else value for value in reversed(change.values()))
    return next((text for text in texts if isinstance(text, str)), None)


def reply_in_state(state: dict[str, Any]) -> str | None:
    """Return the assistant's message with which a state's conversation ends, if it does."""
    for name in _CONVERSATION_FIELDS:
        said = state.get(name)
        if isinstance(said, list) and said and _is_turn(last := said[-1]) and last["role"] == "assistant":
            return last["content"] if isinstance(last.get("content"), str) else None
    return None


def _is_turn(data: Any) -> bool:
    return isinstance(data, dict) and "role" in data


def _is_file(data: Any) -> bool:
    return (
        isinstance(data, dict)
        and "media_type" in data
        and not data.keys().isdisjoint(("$file", "data", "url"))
    )
