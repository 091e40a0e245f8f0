"""Sends a run's progress to a client as server-sent events.

A stream only reads the journal, so a slow or vanished client cannot hold up a run. FastAPI's own loop for
such events is not used: it serves only routes that always stream, and never checks a key again.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import asdict
from functools import lru_cache

from fastapi.sse import EventSourceResponse

from sennit.client import wire
from sennit.core.deltas import LiveItem, ReasoningDelta
from sennit.errors import SennitError
from sennit.journal import kinds
from sennit.journal.paths import CallPath
from sennit.journal.private import HIDDEN
from sennit.journal.store import RunRow
from sennit.runtime.views import Event
from sennit.server.context import RequestContext
from sennit.server.errors import Refusal

HEARTBEAT = 15
"""At this interval in seconds, a stream checks its key again and sends a keep-alive."""
_KEEP_ALIVE = ": alive\n\n"
_READ_AHEAD = 256
"""Up to this many frames are read ahead of the client, and sent in one piece."""


def frame(data: str, id: int | None = None) -> str:
    """Format one event, whose `data` is one line of JSON. A client that reconnects sends the last `id`."""
    return f"data: {data}\n\n" if id is None else f"id: {id}\ndata: {data}\n\n"


def event_stream(
    ctx: RequestContext, frames: AsyncGenerator[str, None], cut_off: str = ""
) -> EventSourceResponse:
    """Respond with a stream of `frames`. If it ends before they do, `cut_off` is its last frame."""
    return EventSourceResponse(_batches(ctx, frames, cut_off), headers={"x-accel-buffering": "no"})


async def _batches(
    ctx: RequestContext, frames: AsyncGenerator[str, None], cut_off: str
) -> AsyncIterator[str]:
    """Yield frames in batches, with keep-alives. Stop early if the server closes or the key is revoked."""
    ready: asyncio.Queue[str] = asyncio.Queue(_READ_AHEAD)

    async def fill() -> None:
        async with aclosing(frames):
            async for each in frames:
                await ready.put(each)

    async def watch() -> None:
        while not ctx.service.closing.is_set():
            try:
                await asyncio.wait_for(ctx.service.closing.wait(), HEARTBEAT)
            except TimeoutError:
                await ctx.service.authenticator.identify(ctx.who.token)
                if ready.empty():
                    ready.put_nowait(_KEEP_ALIVE)

    endings = filling, watching = asyncio.create_task(fill()), asyncio.create_task(watch())
    watching.add_done_callback(lambda _: filling.cancel())  # or a slow reader would be fed to the end
    for task in endings:  # an empty frame ends the wait below
        task.add_done_callback(lambda _: ready.put_nowait("") if ready.empty() else None)
    try:
        while not (ready.empty() and (filling.done() or watching.done())):
            batch = await ready.get()
            if not ready.empty():
                batch += "".join([ready.get_nowait() for _ in range(ready.qsize())])
            if batch:
                yield batch
        if cut_off and (not filling.done() or filling.cancelled() or filling.exception()):
            yield cut_off
    finally:
        for task in endings:
            error = None if task.cancel() or task.cancelled() else task.exception()
            if error and not isinstance(error, Refusal | SennitError):
                raise error


def is_answer(row: RunRow, delta: LiveItem | Event) -> bool:
    """Tell whether an item comes from the agent that is the run itself. Others may not be in the result."""
    return delta.name == row.name and _starts_at_model_call(delta.path)


@lru_cache(maxsize=1024)  # each token of a reply has the same path
def _starts_at_model_call(path: str) -> bool:
    return is_agents_model_call(CallPath(CallPath.parse(path).keys[:1]))


def is_voice(row: RunRow, item: LiveItem | Event) -> bool:
    """Tell whether an item is for the end user. An agent that is the run also shows a typed reply's JSON."""
    return bool(item.voice) or is_answer(row, item)


def spoken_answer(event: Event) -> str:
    """Return the text with which a speaker inside the run has answered, if this event holds any."""
    is_text = event.voice == "answer" and event.kind != kinds.ERROR and isinstance(event.value, str)
    return event.value if is_text and event.value != HIDDEN else ""


def may_see(ctx: RequestContext, row: RunRow, item: LiveItem) -> bool:
    """Tell whether the caller may see what a model is writing.

    A user gets the text and the tools' names of whoever speaks to them. Reasoning is not written for
    users: it may quote the instructions and tools' results.
    """
    if isinstance(item, ReasoningDelta) and not ctx.who.is_inspector:
        return False
    return ctx.who.is_operator or is_voice(row, item)


def recorded_reasoning(ctx: RequestContext, event: Event) -> str:
    """Return a model record's reasoning, for an operator who came too late to get it live.

    An inspector gets none, since the record may be of a reply that a guard has kept out of the stream.
    """
    is_readable = ctx.who.is_operator and event.kind == kinds.MODEL and isinstance(event.value, dict)
    message = event.value.get("message") if is_readable else None
    return message.get("reasoning", "") if isinstance(message, dict) else ""


def is_agents_model_call(path: CallPath) -> bool:
    """Tell whether a path is the position at which an agent asks its model, such as `model#2`."""
    name, digest, numbers = path.last
    return name == "model" and not digest and bool(numbers)


async def event_for(ctx: RequestContext, event: Event, row: RunRow) -> wire.Event:
    """Return as much of an event as the caller may see. Everyone gets every `seq`, so there is no gap."""
    fields = {"seq": event.seq, "kind": event.kind, "at": event.at}
    if ctx.who.is_operator or event.voice:
        fields |= {"name": event.name, "path": event.path, "names": CallPath.parse(event.path).names}
    if ctx.who.is_operator:
        fields |= {"seconds": event.seconds, "value": event.value, "details": event.details}
    elif answer := spoken_answer(event):
        fields["value"] = answer
    if event.voice:
        fields |= {"voice": event.voice, "tools": list(map(asdict, event.tools))}
    shown = wire.Event.model_validate(fields)
    if event.kind == kinds.DONE:  # the record may hold only a recipe for the output
        shown.value = (await ctx.view(await ctx.reread(row))).output
    return shown
