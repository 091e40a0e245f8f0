"""Turns a prompt's messages into pydantic-ai's, in a form that the endpoint accepts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

from pydantic import TypeAdapter
from pydantic_ai import messages as ai
from pydantic_ai.models import Model

from sennit.errors import ModelError
from sennit.models import parts
from sennit.models.messages import File, Message
from sennit.models.providers import Endpoint

PARTS = TypeAdapter(list[ai.ModelResponsePart])

_PDF = "application/pdf"
_USUAL_IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
_TEXT_TYPES = ("json", "xml", "yaml", "toml", "javascript", "sql")
_READ_NO_PDF = ("deepseek", "qwen", "kimi", "glm", "ollama", "vllm")
# Claude binds its thinking to all that came before it, which trimming or a change of tools alters. With this
# in a reply's details, pydantic-ai asks Claude to skip such thinking. Otherwise it sends the request twice.
_SKIP_STALE_THINKING = {
    "input_transformations": [{"type": "thinking_dropped", "reason": "prefix_binding_mismatch"}]
}


def to_history(messages: Sequence[Message], endpoint: Endpoint, model: Model) -> list[ai.ModelMessage]:
    """Convert messages whose call ids are unique."""
    # Speakers are named in the text: the `name` field takes only ASCII, and few providers have one.
    several = len({message.name for message in messages if message.role == "assistant"} - {""}) > 1
    tool_names = {call.id: call.name for message in messages for call in message.calls}
    # Other providers may read meaning into their own ids, and are not strict about anyone else's.
    strict_ids = endpoint.dialect in ("responses", "anthropic") or endpoint.is_openai
    call_id = parts.portable_id if strict_ids else str
    joins_turns = not endpoint.uses_responses and endpoint.dialect != "anthropic"
    history: list[ai.ModelMessage] = []
    for message in messages:
        if message.name and (message.role == "user" or (message.role == "assistant" and several)):
            message = replace(message, content=f"{message.name}: {message.content}")
        if message.role == "assistant":
            message = parts.with_call_ids(message, [call_id(call.id) for call in message.calls])
            response = _response(message, endpoint, model)
            # A run that waited goes on after a follow-up's answer, and Gemini takes a call only in a turn
            # that follows the user's or a result. Others want turns to alternate too.
            while message.calls and joins_turns and history and isinstance(history[-1], ai.ModelResponse):
                response.parts = [*cast(ai.ModelResponse, history.pop()).parts, *response.parts]
            history.append(response)
            continue
        part: ai.ModelRequestPart
        if message.role == "system":
            part = ai.SystemPromptPart(message.content)
        elif message.role == "user":
            part = ai.UserPromptPart(_input(message, endpoint))
        else:
            result = _result(message, endpoint, model.profile)
            part = ai.ToolReturnPart(
                tool_names.get(message.call_id, message.name), result, call_id(message.call_id)
            )
        # The results of parallel calls must arrive as one turn.
        earlier = history.pop().parts if history and isinstance(history[-1], ai.ModelRequest) else ()
        history.append(ai.ModelRequest([*cast(Sequence[ai.ModelRequestPart], earlier), part]))
    return history


def self_contained(message: ai.ModelMessage) -> ai.ModelMessage:
    """Leave out reasoning that came without its content, since OpenAI would look it up and not find it."""
    if not isinstance(message, ai.ModelResponse):
        return message
    thinking = [part for part in message.parts if isinstance(part, ai.ThinkingPart)]
    # The parts of one reasoning item share its id, and only one of them holds the content.
    whole = {p.id for p in thinking if p.signature or (p.provider_details or {}).get("raw_content")}
    if all(part.id in whole for part in thinking):
        return message
    # OpenAI refuses an item that is sent under its id without the reasoning that led to it.
    said = [replace(p, id=None) for p in message.parts if isinstance(p, ai.TextPart | ai.ToolCallPart)]
    return replace(message, parts=said)


def _response(message: Message, endpoint: Endpoint, model: Model) -> ai.ModelResponse:
    said = PARTS.validate_python(list(parts.from_message(message, endpoint.name)))
    details = parts.kept_with(message, endpoint.name).get("details", {})
    if model.profile.get("anthropic_binds_thinking_blocks") and any(p.part_kind == "thinking" for p in said):
        details = details | _SKIP_STALE_THINKING
    return ai.ModelResponse(said, provider_name=model.system, provider_details=details or None)


def _input(message: Message, endpoint: Endpoint) -> str | list[ai.UserContent]:
    """Return a user's message. A file that cannot be sent is an error, since the answer may depend on it."""
    content: list[ai.UserContent] = [message.content] if message.content else []
    for number, file in enumerate(message.files, 1):
        # Of the kinds of text, only plain text is a document to every provider.
        if file.media_type != "text/plain" and (text := _as_text(file, errors="strict")) is not None:
            content.append(f"File {number} ({file.name or file.media_type}) holds:\n{text}")
        elif attachment := _attachment(file, endpoint):
            content.append(attachment)
        else:
            raise ModelError(
                f"{endpoint.name} cannot fetch a {file.media_type} file by its address. "
                "Pass its bytes instead."
            )
    return content if message.files else message.content


def _result(message: Message, endpoint: Endpoint, profile: Mapping[str, Any]) -> str | list[ai.UserContent]:
    """Return a tool's result. A file that cannot be sent becomes a note, since the tool has already run."""
    texts, attachments = [message.content] if message.content else [], []
    for number, file in enumerate(message.files, 1):
        if (text := _as_text(file, errors="replace")) is not None:
            texts.append(f"File {number} holds:\n{text}")
        elif _can_read(file, endpoint, profile) and (sent := _attachment(file, endpoint)):
            attachments.append(sent)
        else:
            texts.append(f"File {number} is left out, because you cannot be shown {file.media_type}.")
    text = "\n\n".join(texts)
    if attachments:
        return [*filter(None, [text]), *attachments]
    return text if text.strip() else "[The result is empty.]"  # Claude refuses a block with no text


def _as_text(file: File, *, errors: str) -> str | None:
    kind = file.media_type.partition(";")[0]
    is_text = kind.startswith("text/") or (kind.startswith("application/") and kind.endswith(_TEXT_TYPES))
    with suppress(UnicodeDecodeError):
        return file.data.decode(errors=errors) if is_text and not file.url else None
    return None


def _can_read(file: File, endpoint: Endpoint, profile: Mapping[str, Any]) -> bool:
    kind = file.media_type
    if kind.startswith("image/"):
        types = profile.get("supported_image_media_types") or _USUAL_IMAGES
        return bool(profile.get("supports_image_input", True)) and kind in types
    if kind == _PDF:
        return bool(profile.get("supports_document_input", True)) and endpoint.dialect not in _READ_NO_PDF
    return endpoint.dialect == "gemini" and kind.startswith(("audio/", "video/"))


def _attachment(file: File, endpoint: Endpoint) -> ai.UserContent | None:
    if not file.url:
        return ai.BinaryContent(file.data, media_type=file.media_type)
    if file.media_type.startswith("image/") and endpoint.dialect not in ("gemini", "other"):
        return ai.ImageUrl(file.url, media_type=file.media_type)
    if file.media_type == _PDF and (endpoint.uses_responses or endpoint.dialect == "anthropic"):
        return ai.DocumentUrl(file.url, media_type=file.media_type)
    # pydantic-ai would download it from this machine, a connection that nobody asked for.
    return None
