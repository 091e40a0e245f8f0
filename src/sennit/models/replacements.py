"""Reads what a replay's `replace=` gives in place of one reply of a model."""

from typing import Any, NotRequired

from pydantic_core import from_json

from sennit.journal.codec import Encoded, TypeCodec, codec
from sennit.models.messages import Message, Reply, ToolCall

NO_MODEL = "replacement"
"""A replaced reply has this as the name of its model, since none has answered."""


class ReplacedReplyCodec:
    """This codec reads a reply from its text, or from a dict with `content` and the tool `calls`."""

    def encode(self, value: Any, place: str) -> Encoded:
        return codec(Reply).encode(value, place)

    def decode(self, json: str, place: str) -> Reply:
        if isinstance(content := from_json(json), str):
            return Reply(Message("assistant", content), NO_MODEL)
        fields = {"content": str, "calls": NotRequired[tuple[ToolCall, ...]]}
        given = TypeCodec(TypeCodec.dict_type("reply", fields)).decode(json, place)
        return Reply(Message("assistant", **given), NO_MODEL)


REPLACED_REPLIES = ReplacedReplyCodec()
