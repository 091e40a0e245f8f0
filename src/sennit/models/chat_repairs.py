"""Repairs what "compatible" chat servers often get wrong, and adds the fields that gateways want."""

import json
from dataclasses import dataclass
from typing import Any

# OpenRouter and LiteLLM put a model's signed reasoning in these, and refuse a tool's result without it.
_GATEWAY_FIELDS = ("reasoning_details", "thinking_blocks")
_STREAMED_IN_PIECES = ("text", "summary", "thinking")
# Kimi, DeepSeek and LiteLLM have names of their own for the counts of the cache.
_CACHE_COUNTS = {
    "cached_tokens": "cached_tokens",
    "prompt_cache_hit_tokens": "cached_tokens",
    "cache_creation_input_tokens": "cache_write_tokens",
}


def add_gateway_fields(messages: list[dict[str, Any]], to_echo: dict[str, dict[str, Any]]) -> None:
    """Add fields to a prompt's messages, by the id of each one's first call."""
    for message in messages:
        if calls := message.get("tool_calls"):
            message.update(to_echo.get(calls[0]["id"], {}))


def with_cache_marks(written: list[bytes]) -> list[bytes]:
    """Mark the end of a prompt's JSON for the next turn, and the end of the instructions for other runs."""
    marked = [*written[:-1], _with_cache_mark(written[-1])]
    if json.loads(written[0])["role"] == "system":
        marked[0] = _with_cache_mark(written[0])
    return marked


def _with_cache_mark(written: bytes) -> bytes:
    message = json.loads(written)
    if content := message.get("content"):
        *rest, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
        message["content"] = [*rest, last | {"cache_control": {"type": "ephemeral"}}]
    return json.dumps(message).encode()


@dataclass
class _CallSoFar:
    number: int
    id: str
    name: str = ""
    has_arguments: bool = False


class ChunkRepairs:
    """This puts the chunks of one reply into the form that OpenAI gives them."""

    def __init__(self) -> None:
        self.gateway_fields: dict[str, list[dict[str, Any]]] = {}
        """These are the reply's fields that will have to be echoed."""
        self._latest: dict[int | None, _CallSoFar] = {}
        self._count = 0

    def repair(self, chunk: dict[str, Any]) -> None:
        """Change a chunk in place."""
        _repair_usage(chunk)
        for choice in chunk["choices"]:
            # A finish reason that comes with no delta would be overlooked.
            delta = choice["delta"] = choice.get("delta") or {}
            for piece in delta.get("tool_calls") or ():
                self._number(piece)
            for name in _GATEWAY_FIELDS:
                for piece in delta.get(name) or ():
                    _add_piece(self.gateway_fields.setdefault(name, []), piece)

    def _number(self, piece: dict[str, Any]) -> None:
        """Give each call an index of its own: some servers send them all under one, or under none."""
        function = piece.get("function") or {}
        id, name = piece.get("id") or "", function.get("name")
        call = self._latest.get(piece.get("index"))
        if call is None or (name and ((id and id != call.id) or (name != call.name and call.has_arguments))):
            call = self._latest[piece.get("index")] = _CallSoFar(self._count, id)
            self._count += 1
        if name == call.name:
            # A name repeated with every piece would be joined to itself.
            del function["name"]
        else:
            call.name += name or ""
        call.has_arguments |= bool(function.get("arguments"))
        if isinstance(function.get("arguments"), dict):
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
        piece.update(index=call.number, id=call.id or None)


def _repair_usage(chunk: dict[str, Any]) -> None:
    """Put a chunk's counts where OpenAI has them. Kimi may send them inside the choice."""
    usage = chunk.get("usage")
    for choice in chunk["choices"]:
        usage = usage or choice.get("usage")
    if usage:
        details = usage.get("prompt_tokens_details") or {}
        for theirs, usual in _CACHE_COUNTS.items():
            if usage.get(theirs) and not details.get(usual):
                usage["prompt_tokens_details"] = details = details | {usual: usage[theirs]}
        chunk["usage"] = usage


def _add_piece(blocks: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """Join a streamed piece of reasoning to its block. A signature or sealed data ends a block."""
    last = blocks[-1] if blocks else {}
    is_open = bool(last) and not (last.get("signature") or last.get("data"))
    if not is_open or any(last.get(key) != piece.get(key) for key in ("type", "index")):
        blocks.append(dict(piece))
        return
    for key, value in piece.items():
        if value:
            last[key] = (last.get(key) or "") + value if key in _STREAMED_IN_PIECES else value


def as_chunk(body: bytes) -> bytes:
    """Turn a whole completion, from a server that ignored `stream`, into the only chunk of a stream."""
    try:
        completion = json.loads(body)
        for choice in completion["choices"]:
            choice["delta"] = choice.pop("message")
            choice["finish_reason"] = choice.get("finish_reason") or "stop"
            for index, call in enumerate(choice["delta"].get("tool_calls") or ()):
                call["index"] = index
    except (ValueError, LookupError, TypeError, AttributeError):
        return b" ".join(body.splitlines())
    return json.dumps({**completion, "object": "chat.completion.chunk"}).encode()
