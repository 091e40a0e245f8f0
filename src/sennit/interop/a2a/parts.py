"""Defines what Sennit's A2A client and server agree on: data as a part of a message, and safe repeats."""

from contextlib import suppress
from typing import Any

from a2a.types import Part
from google.protobuf.json_format import Error, MessageToDict, ParseDict

from sennit.extend.values import dumps

JSON = "application/json"
SAFE_REPEATS = "urn:sennit:a2a:safe-repeats:1"
"""A card with this extension promises that a resent message neither starts a task nor answers twice."""
QUESTION = "question"
"""Under this key, an answer's metadata holds the id of the message that asked."""


def data_part(data: Any) -> Part:
    """Return data as a message's part, or as JSON text if a data part's floats would change a number."""
    with suppress(Error, ValueError, OverflowError):
        part: Part = ParseDict({"data": data, "mediaType": JSON}, Part())
        if data_of(part) == data:
            return part
    return Part(text=dumps(data), media_type=JSON)


def data_of(part: Part) -> Any:
    return _with_integers(MessageToDict(part.data))


def _with_integers(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _with_integers(data[key]) for key in sorted(data)}  # protobuf keeps no order
    if isinstance(data, list):
        return [_with_integers(item) for item in data]
    return int(data) if isinstance(data, float) and data.is_integer() and abs(data) <= 2**53 else data
