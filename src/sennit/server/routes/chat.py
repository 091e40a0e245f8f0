"""Serves runnables as models, for OpenAI's clients and for chat front ends."""

import mimetypes
import re
import time
from collections.abc import AsyncGenerator, Iterable
from dataclasses import asdict, replace
from typing import Annotated, Any, Literal
from uuid import uuid4

from fastapi import APIRouter, Header
from pydantic import BaseModel, Field

from sennit.agents.kinds import AGENT
from sennit.agents.prompts import client_conversation
from sennit.client import wire
from sennit.core.deltas import Delta, ReasoningDelta
from sennit.core.questions import Question
from sennit.core.runnable import Runnable
from sennit.errors import UsageError
from sennit.journal import kinds
from sennit.journal.records import dumps
from sennit.journal.run_ids import public_id
from sennit.journal.store import RunRow
from sennit.journal.voice import ToolProgress
from sennit.models.messages import File
from sennit.runtime.views import Event
from sennit.server import conversation, front_end_tasks
from sennit.server.actions import run_of_first_try, start
from sennit.server.context import Authenticated, RequestContext
from sennit.server.edits import dropped_turn, is_under_way
from sennit.server.errors import Refusal
from sennit.server.reply_text import ReplyText
from sennit.server.streams import (
    event_stream,
    frame,
    is_answer,
    is_voice,
    may_see,
    recorded_reasoning,
    spoken_answer,
)

router = APIRouter(tags=["OpenAI"])

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?(?:;[\w-]+=[^;,]*)*;base64,(.*)", re.DOTALL)


class Image(BaseModel):
    """An image is given as a `data:` URL."""

    url: str


class Document(BaseModel):
    """A file is given as a `data:` URL, or in base64 with a name that tells its type."""

    file_data: str | None = None
    filename: str | None = None


class Audio(BaseModel):
    """A recording is given in base64."""

    data: str
    format: Literal["wav", "mp3"]


class Part(BaseModel):
    """A part of a message is a text, an image, a file or a recording."""

    type: Literal["text", "image_url", "file", "input_audio"]
    text: str = ""
    image_url: Image | None = None
    file: Document | None = None
    input_audio: Audio | None = None


class ChatMessage(BaseModel):
    """This is one message of the client's conversation."""

    role: str
    content: str | list[Part] | None = None

    @property
    def text(self) -> str:
        return "".join(p.text for p in self.content) if isinstance(self.content, list) else self.content or ""


class StreamOptions(BaseModel):
    """With `include_usage`, the stream's last chunk counts the tokens."""

    include_usage: bool | None = None


class Metadata(BaseModel):
    """These are the keys of `metadata` that are read."""

    thread: str | None = Field(default=None, description="The thread that has the history.")
    replacing: str | None = Field(default=None, description="The id of the completion that this replaces.")
    task: Any = Field(default=None, description="Open WebUI's name for a request of its own, as for a title.")


class Completion(BaseModel):
    """This is a request for a completion. Other keys, such as `temperature`, are ignored."""

    model: wire.Name
    messages: list[ChatMessage] = Field(min_length=1)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    metadata: Metadata | None = None
    user: str | None = Field(None, description="Tells apart the people behind one key.")
    safety_identifier: str | None = Field(None, description="OpenAI's newer name for `user`.")


@router.get("/models")
async def list_models(ctx: Authenticated) -> dict[str, Any]:
    return {"object": "list", "data": [await get_model(ctx, name) for name in ctx.service.exposed]}


@router.get("/models/{model}")
async def get_model(ctx: Authenticated, model: str) -> dict[str, Any]:
    return {"id": ctx.service.runnable(model).name, "object": "model", "created": 0, "owned_by": "sennit"}


@router.post(
    "/chat/completions", response_model=None, responses={200: {"content": {"text/event-stream": {}}}}
)
async def complete(
    ctx: Authenticated,
    body: Completion,
    idempotency_key: Annotated[str | None, Header(pattern=r"^[A-Za-z0-9._:-]{1,100}$")] = None,
    retries: Annotated[int, Header(alias="x-stainless-retry-count", include_in_schema=False)] = 0,
    named_task: Annotated[str | None, Header(alias=front_end_tasks.HEADER)] = None,
) -> Any:
    """Start a run and reply with its output. With `metadata.thread`, the last message is its input."""
    if person := body.user or body.safety_identifier:
        ctx = replace(ctx, who=ctx.who.acting_for(person))
    ctx.who.require("user")
    runnable, metadata = ctx.service.runnable(body.model), body.metadata or Metadata()
    messages, thread = _messages(body, ctx.service.bounds.body_bytes), metadata.thread or None
    if task := front_end_tasks.task_of(messages, named_task, metadata.task, streams=bool(body.stream)):
        if not front_end_tasks.only_writes_text(runnable):
            ctx.log_fields["task"] = task[:60]
            prompt = body.messages[-1].text
            return _without_a_run(ctx, body, front_end_tasks.answer_to(task, prompt, runnable))
        thread = None
    input = _input(ctx, runnable, messages, on_thread=bool(thread))
    id = conversation.run_id_for(ctx, "chat", idempotency_key) if idempotency_key else None
    replacing = None if task else metadata.replacing or None
    asked = wire.Start.model_construct(
        runnable=body.model, input=input, thread=thread, id=id, replacing=replacing
    )
    said = [content for role, content in messages if role == "user"]
    row = await _run_for(ctx, runnable, asked, said, is_retry=retries > 0)
    run_id = public_id(row.id)
    response = _Response(body, run_id)
    if body.stream:
        cut_off = frame(bytes(conversation.unfinished(run_id).response.body).decode())
        return event_stream(ctx, _chunks(ctx, runnable, row, response), cut_off)
    run = await ctx.view(row := await ctx.settle_series(row, grace=conversation.GRACE))
    message = {"content": _reply(runnable, run, await ctx.queries.to_answer_in_family(row))}
    if reasoning := await _whole_reasoning(ctx, runnable, row):
        message["reasoning_content"] = reasoning
    return response.whole(message, run.usage, run.status)


async def _run_for(
    ctx: RequestContext, runnable: Runnable[Any, Any], asked: wire.Start, said: list[Any], *, is_retry: bool
) -> RunRow:
    """Find the run of a request that is sent again, or start one in place of what its history has dropped."""
    thread, has_key = asked.thread, asked.id is not None
    if is_retry and not has_key and (row := await run_of_first_try(ctx, runnable, asked.input, thread)):
        return row
    if thread and not asked.replacing and (dropped := await dropped_turn(ctx, runnable, thread, said)):
        is_repeat = dropped.is_same_message and (is_retry or is_under_way(dropped.row))
        if public_id(dropped.row.id) == asked.id if has_key else is_repeat:
            return dropped.row
        asked.replacing = public_id(dropped.row.id)
    return await start(ctx, asked)


class _Response:
    """A response writes one completion in OpenAI's form, whole or as the frames of a stream."""

    def __init__(self, request: Completion, id: str) -> None:
        self._head = {"id": id, "created": int(time.time()), "model": request.model}
        self._with_usage = bool(request.stream_options and request.stream_options.include_usage)
        self._before_text, _, self._after_text = self.chunk({"content": ""}).rpartition('""')

    def whole(self, message: dict[str, str], usage: wire.Usage, status: str) -> dict[str, Any]:
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}
        rest = {"object": "chat.completion", "choices": [choice], "usage": _usage(usage), "status": status}
        return self._head | rest

    def chunk(self, delta: dict[str, str], finish: str | None = None) -> str:
        return self._frame(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    def text(self, text: str) -> str:
        """Return the chunk for a piece of the reply. All but the text is the same for every token."""
        return f"{self._before_text}{dumps(text)}{self._after_text}"

    def progress(self, tools: Iterable[ToolProgress]) -> str:
        """Tell of tools in a key of our own, since a client would run whatever is in `tool_calls`."""
        nothing = {"index": 0, "delta": {}, "finish_reason": None}
        return self._frame(choices=[nothing], tool_progress=list(map(asdict, tools)))

    def ending(self, usage: wire.Usage) -> str:
        counts = self._frame(choices=[], usage=_usage(usage)) if self._with_usage else ""
        return self.chunk({}, "stop") + counts + frame("[DONE]")

    def _frame(self, **fields: Any) -> str:
        return frame(dumps(self._head | {"object": "chat.completion.chunk", **fields}))


def _without_a_run(ctx: RequestContext, request: Completion, text: str) -> Any:
    response = _Response(request, f"task-{uuid4().hex[:20]}")

    async def frames() -> AsyncGenerator[str, None]:
        yield response.chunk({"role": "assistant", "content": text}) + response.ending(wire.Usage())

    if request.stream:
        return event_stream(ctx, frames())
    return response.whole({"content": text}, wire.Usage(), "done")


async def _whole_reasoning(ctx: RequestContext, runnable: Runnable[Any, Any], row: RunRow) -> str:
    """Return the reasoning of the agent that is the run, if the caller may read it in the journal."""
    if not ctx.who.is_operator or runnable.kind != AGENT:
        return ""
    records = await ctx.rt.store.records(row.id)
    events = (ctx.queries.event(row, record) for record in records if record.kind == kinds.MODEL)
    return "\n\n".join(filter(None, (recorded_reasoning(ctx, e) for e in events if is_answer(row, e))))


async def _chunks(
    ctx: RequestContext, runnable: Runnable[Any, Any], row: RunRow, response: _Response
) -> AsyncGenerator[str, None]:
    chunk = response.chunk
    yield chunk({"role": "assistant", "content": ""})
    text = ReplyText()
    reasoned_at: str | None = None
    async for item in ctx.stream(row):
        if not is_voice(row, item):
            continue
        reasoning = item.text if isinstance(item, ReasoningDelta) and may_see(ctx, row, item) else ""
        if isinstance(item, Event) and item.path != reasoned_at:
            reasoning = recorded_reasoning(ctx, item)
        if reasoning:
            goes_on = reasoned_at in (None, item.path)
            yield chunk({"reasoning_content": reasoning if goes_on else f"\n\n{reasoning}"})
            reasoned_at = item.path
        more = ""
        if isinstance(item, Delta) and (runnable.output_type is str if is_answer(row, item) else item.voice):
            more = text.add(item)
        elif isinstance(item, Event) and item.voice == "answer":
            more = text.end_speaker(item.path, spoken_answer(item))
        if more:
            yield response.text(more)
        if isinstance(item, Event) and item.tools:
            yield response.progress(item.tools)
    run = await ctx.view(row := await ctx.after_stream(row))
    try:
        reply = _reply(runnable, run, await ctx.queries.to_answer_in_family(row))
    except Refusal as refusal:
        yield frame(bytes(refusal.response.body).decode())
        return
    if text.has_answer and run.status == "done" and conversation.gives_only_state(runnable, run.output):
        reply = ""
    if rest := text.end(reply):
        yield response.text(rest)
    yield response.ending(run.usage)


def _messages(request: Completion, max_text: int) -> list[tuple[str, str | list[Any]]]:
    """Return each message's role and content."""
    if (role := request.messages[-1].role) != "user":
        raise UsageError(f"The last message is from {role!r:.50}. End with one from the user.")
    if sum(len(message.text.encode()) for message in request.messages) > max_text:
        raise Refusal(413, "TooLarge", f"The messages have more than {max_text:,} bytes of text. Send less.")
    return [(message.role, _content(message)) for message in request.messages]


def _input(
    ctx: RequestContext, runnable: Runnable[Any, Any], messages: list[tuple[str, Any]], *, on_thread: bool
) -> Any:
    if conversation.takes_conversation(runnable):
        # A client's system prompt is one more thing that the user says. It does not become the agent's.
        said = [(role, content) for role, content in messages if content and role != "tool"]
        if len(said) > 1 and not on_thread:
            return client_conversation(said)
    return conversation.input_of(ctx, runnable, messages[-1][1])


def _content(message: ChatMessage) -> str | list[Any]:
    if not isinstance(message.content, list):
        return message.content or ""
    return conversation.content_of([_text_or_file(part) for part in message.content])


def _text_or_file(part: Part) -> str | File:
    if part.image_url:
        # Any other URL would have the model's server fetch whatever a caller names.
        if not (found := _DATA_URL.fullmatch(part.image_url.url)) or not found[1]:
            raise UsageError("An image must be a `data:` URL in base64. Send its bytes, not its address.")
        return conversation.file_of(found[1], found[2])
    if part.file:
        return _file(part.file)
    if audio := part.input_audio:
        return conversation.file_of("audio/wav" if audio.format == "wav" else "audio/mpeg", audio.data)
    if part.type != "text":
        raise UsageError(f"A part of the type {part.type!r} has no content. Give it under `{part.type}`.")
    return part.text


def _file(given: Document) -> File:
    if not given.file_data:
        raise UsageError("A file has no `file_data`, and this server knows no `file_id`. Send its bytes.")
    found, name = _DATA_URL.fullmatch(given.file_data), given.filename or ""
    media_type, encoded = found.groups() if found else (None, given.file_data)
    if media_type in (None, "application/octet-stream"):
        media_type = mimetypes.guess_type(name)[0] or media_type
    if media_type is None:
        raise UsageError(
            f"The type of the file {name!r:.100} is not known from its name. "
            "Give `file_data` as a URL, as in `data:application/pdf;base64,...`."
        )
    return conversation.file_of(media_type, encoded, name)


def _reply(runnable: Runnable[Any, Any], run: wire.Run, asked: list[Question]) -> str:
    if run.status in ("queued", "running"):
        raise conversation.unfinished(run.id)
    if run.status == "waiting":
        return "\n".join(question.prompt for question in run.questions or asked) or conversation.WAITING
    if run.status != "done":
        raise conversation.failure_of(run)
    return conversation.as_text(conversation.reply_in(runnable, run.output))


def _usage(usage: wire.Usage) -> dict[str, Any]:
    taken, given = usage.input_tokens, usage.output_tokens
    counts = {"prompt_tokens": taken, "completion_tokens": given, "total_tokens": taken + given}
    cache = {"cached_tokens": usage.cached_tokens, "cache_write_tokens": usage.cache_write_tokens}
    return {**counts, "prompt_tokens_details": cache} if any(cache.values()) else counts
