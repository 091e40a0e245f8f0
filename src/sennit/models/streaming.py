"""Makes one request of a model, and passes its reply on to the run's listeners while it arrives."""

import asyncio
from dataclasses import replace

from sennit.core.clock import TimeLimit
from sennit.core.deltas import Delta, LiveReply
from sennit.core.scope import Scope, ambient_labels
from sennit.journal import kinds
from sennit.journal.private import marks_for
from sennit.journal.records import dumps
from sennit.models.base import ModelBase, ReplyStream
from sennit.models.messages import Reply, Request


async def stream_reply(
    scope: Scope, model: ModelBase, request: Request, labels: frozenset[str], *, is_shown: bool
) -> Reply:
    """Return a model's reply, or raise once it has been silent for its `timeout`.

    If the call is cancelled, the journal keeps the text that listeners have been shown.
    """
    silence = None if model.timeout is None else TimeLimit(model.timeout, model.name)
    if not (is_shown and scope.execution.durable):  # only a Runtime has listeners
        work = model.complete(request, _Stream(None, silence))
        return _storable(await (silence.bound(work) if silence else work))
    streams = scope.execution.streams
    labels |= ambient_labels.get()
    live = LiveReply(scope.name, scope.entry.path, labels, streams.listener, scope.for_speaker)
    is_for_user = scope.for_speaker is not None and scope.for_speaker.writes_text
    streams.open.add(live)
    try:
        work = model.complete(request, _Stream(live, silence))
        reply = _storable(await (silence.bound(work) if silence else work))
        if reply.calls or reply.message.reasoning:
            calls = [(each.name, each.id) for each in reply.calls]
            live.add_what_was_not_streamed(reply.message.reasoning, calls)
        if is_for_user and reply.calls and reply.text:
            scope.attach({"shown": True})
    except asyncio.CancelledError:
        if so_far := live.text:
            scope.write(
                kinds.PARTIAL, dumps(so_far), {"private": marks_for(live.labels), "shown": is_for_user}
            )
        raise
    except BaseException:
        live.reset()
        raise
    finally:
        streams.open.remove(live)
    return reply


def void_streamed(scope: Scope, labels: frozenset[str]) -> None:
    """Tell the run's listeners that the reply which they have been shown is dropped."""
    reset = Delta(scope.name, scope.entry.path, "", reset=True, voice=scope.for_speaker is not None)
    scope.execution.streams.listener(reset, labels | ambient_labels.get())


class _Stream(ReplyStream):
    """This passes a reply on to the run's listeners, if it has any, and starts the model's timeout again."""

    def __init__(self, live: LiveReply | None, silence: TimeLimit | None) -> None:
        self._live, self._silence = live, silence

    def __call__(self, text: str) -> None:
        self.keep_alive()
        if self._live:
            self._live.add_text(text)

    def reasoning(self, text: str) -> None:
        self.keep_alive()
        if self._live:
            self._live.add_reasoning(text)

    def tool_call(self, name: str, id: str = "") -> None:
        self.keep_alive()
        if self._live:
            self._live.add_tool_call(name, id)

    def keep_alive(self) -> None:
        if self._silence:
            self._silence.start_again()


def _storable(reply: Reply) -> Reply:
    """Turn half an emoji into a question mark, so that the reply can be stored."""
    said = reply.message
    text = said.content + said.reasoning
    for call in said.calls:
        text += call.name + call.arguments
    if type(said.calls) is tuple and (text.isascii() or _whole(text) == text):
        return reply
    calls = tuple(replace(c, name=_whole(c.name), arguments=_whole(c.arguments)) for c in said.calls)
    repaired = replace(said, content=_whole(said.content), reasoning=_whole(said.reasoning), calls=calls)
    return replace(reply, message=repaired)


def _whole(text: str) -> str:
    return text.encode(errors="replace").decode()
