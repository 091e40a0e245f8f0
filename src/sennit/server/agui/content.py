"""Reads the content of a message that a front end has sent."""

from typing import Any

from ag_ui import core as ui

from sennit.errors import UsageError
from sennit.models.messages import File
from sennit.server import conversation


def content_of(message: ui.Message) -> str | list[Any]:
    """Return a user's message as one text, or as a list if it has a file."""
    assert isinstance(message, ui.UserMessage)
    if isinstance(message.content, str):
        return message.content
    parts: list[str | File] = []
    for part in message.content:
        if part.type == "text":
            parts.append(part.text)
        elif part.source.type == "data":
            parts.append(conversation.file_of(part.source.mime_type, part.source.value))
        else:  # the model's server would fetch whatever a caller names
            raise UsageError("A file is given by its address. Send its bytes, in a source of type `data`.")
    return conversation.content_of(parts)
