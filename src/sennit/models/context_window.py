"""Trims a prompt that is too large for a model's context window, by estimate or by the provider's word."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from sennit.errors import ContextOverflow
from sennit.models.base import ModelBase
from sennit.models.messages import Message, Request
from sennit.models.tokens import (
    BYTES_PER_TOKEN,
    RunningTotal,
    estimate_tokens,
    message_tokens,
    running_tokens,
    schema_tokens,
)

Group = list[Message]

_GAP = Message("user", "[Earlier messages are left out.]", source="trimmed")
_NOTE_TOKENS = 50
"""This is kept free for the words that say what was cut from a tool's result."""
_ADVICE = "Shorten the instructions, the input or the pinned facts, or use a larger model."


class FittedPrompt(NamedTuple):
    """A fitted prompt is a request that is ready to be sent, with its size and the room for its reply."""

    request: Request
    tokens: int
    reply_cap: int


class ContextWindow:
    """A context window fits one agent's prompts to one model, and learns from those that are refused.

    What it learns lasts for one execution. It depends on what the prompts hold, so no other run shares it.
    """

    def __init__(self, counted: RunningTotal[int] | None = None) -> None:
        self._counted = counted or running_tokens()
        self._schemas: tuple[object, object] = ((), None)
        self._schema_tokens = 0
        self._reported: int | None = None
        """This is the window's size, if the provider has named a smaller one than the model's."""
        self._ceiling = math.inf
        self._refused = math.inf
        """This is the estimate of the smallest prompt that the provider has found too long."""

    def estimate(self, request: Request) -> int:
        """Return what `estimate_tokens` does, counting only what the last request did not hold."""
        if self._schemas != (request.tools, request.output):
            self._schemas, self._schema_tokens = (request.tools, request.output), schema_tokens(request)
        return self._counted.over(request.messages) + self._schema_tokens

    def fit(self, request: Request, model: ModelBase) -> FittedPrompt:
        """Return the request without the oldest messages that do not fit, or raise ContextOverflow."""
        window = self._reported or model.context_window
        size, room = self.estimate(request), min(_room(window, model), self._ceiling)
        if size > room:
            request = _trimmed(request, size, room)
            size = estimate_tokens(request)
        # The estimate is high, so a provider that refuses what is too long has the last word.
        may_try = (model.reports_overflow or self._ceiling < math.inf) and size < self._refused
        if size > room and not may_try:
            raise ContextOverflow(
                f"What cannot be trimmed from the prompt takes about {size:,} tokens, and the "
                f"context_window of {model.name} leaves {room:,.0f} beside the reply. {_ADVICE}"
            )
        cap = min(model.max_tokens, window // 2, max(window - size, window // 4)) if window else 0
        return FittedPrompt(request, size, cap or model.max_tokens)

    def fit_smaller(
        self, request: Request, model: ModelBase, refused: FittedPrompt, error: ContextOverflow
    ) -> FittedPrompt:
        """Fit a request again after the provider has refused it, or raise if nothing more can be cut."""
        window = self._reported or model.context_window
        if is_news := bool(error.window and error.window < (window or math.inf)):
            window = self._reported = error.window
        room, counted = _room(window, model), error.prompt_tokens
        # With the right window, a smaller cap on the reply may be all that it takes.
        is_explained = refused.tokens + refused.reply_cap > (window or math.inf)
        if not is_news or (counted or (refused.tokens if is_explained else math.inf)) > room:
            share = min(0.95 * room / counted, 0.9) if window and counted else 0.6
            # Rounding gives the later turns of a thread the same ceiling, and so the same prefix.
            self._ceiling = 1.2 ** math.floor(math.log(max(share * refused.tokens, 1), 1.2))
            self._refused = refused.tokens
        try:
            return self.fit(request, model)
        except ContextOverflow:
            raise ContextOverflow(
                f"{error} Nothing more can be trimmed. {_ADVICE}", window=error.window, prompt_tokens=counted
            ) from None


async def prompt_room(model: ModelBase) -> float:
    """Return how many tokens a prompt may take beside the reply, which is infinite with no window."""
    if not model._is_loaded:
        await model._load()
    return _room(model.context_window, model)


def _room(window: int | None, model: ModelBase) -> float:
    return window - min(model.max_tokens, window // 4) if window else math.inf


def _trimmed(request: Request, size: int, room: float) -> Request:
    """Leave out the oldest messages until the request fits. If that is not enough, cut the last results."""
    *earlier, last = message_groups(request.messages)
    size += message_tokens(_GAP)
    fixed = schema_tokens(request) + estimate_tokens(m for m in request.messages if m.role == "system")
    kept: list[Message] = []
    gap = [_GAP]
    restated: list[Message] = []
    for block in _blocks(earlier, (room - fixed) / 2):
        if is_dropped := size > room:
            size -= estimate_tokens(restated)
            restated = lasting_results(chain(restated, *block), request.lasting)
            size += estimate_tokens(restated)
        else:
            kept, restated = kept + restated, []
        for group in block:
            if is_dropped and not must_stay(group):
                size -= estimate_tokens(group)
                kept, gap = kept + gap, []
            else:
                kept += group
    size -= estimate_tokens(gap)
    kept += restated
    return replace(request, messages=(*kept, *(last if size <= room else _cut_results(last, size - room))))


def lasting_results(left_out: Iterable[Message], tools: Collection[str]) -> list[Message]:
    """Restate the last result of each of these tools, to stand in place of messages that are left out.

    That depends on no later message, so a newer result does not change the start of the prompt.
    """
    last = {}
    for message in left_out if tools else ():
        # A call that was refused has the name of its tool too, but another source.
        if (tool := message.source.rpartition("/")[2].partition("#")[0]) in tools:
            said = f"[The last result of {tool} up to here:]\n{message.content}"
            last[tool] = Message("user", said, source=message.source) if message.role == "tool" else message
    return list(last.values())


def _blocks(groups: list[Group], most: float) -> Iterator[list[Group]]:
    """Divide a conversation into blocks of up to `most` tokens, which are left out whole.

    A block's end depends on no later message. So the start of a trimmed prompt stays the same for many
    calls, and the provider's cache of it stays valid.
    """
    block: list[Group] = []
    size = 0
    for group in groups:
        tokens = 0 if group[0].role == "system" else estimate_tokens(group)
        if block and size + tokens > most:
            yield block
            block, size = [], 0
        block.append(group)
        size += tokens
    # The last block is still growing, and holds what the model needs most.
    yield from ([group] for group in block)


def _cut_results(group: Group, excess: float) -> Group:
    """Take `excess` tokens out of the tool results in a group, the longest first, if they have so many."""
    results = sorted((m for m in group if m.role == "tool" and not m.pinned), key=message_tokens)
    left = estimate_tokens(results) - excess
    if left < 2 * _NOTE_TOKENS * len(results):
        return group
    cut = {}
    for done, result in enumerate(results):
        cut[result] = _cut(result, int(left / (len(results) - done)))
        left -= message_tokens(cut[result])
    return [cut.get(message, message) for message in group]


def _cut(result: Message, tokens: int) -> Message:
    """Return a tool's result in at most so many tokens. Its files go first, and then its middle."""
    if message_tokens(result) > tokens and result.files:
        note = "[The result's files are left out, to fit the context window.]"
        result = replace(result, content=f"{result.content}\n{note}".lstrip(), files=())
    if message_tokens(result) <= tokens:
        return result
    data, half = result.content.encode(errors="replace"), (tokens - _NOTE_TOKENS) * BYTES_PER_TOKEN // 2
    head, tail = data[:half].decode(errors="ignore"), data[-half:].decode(errors="ignore")
    note = f"[{len(result.content) - len(head + tail):,} characters are left out, to fit the context window.]"
    return replace(result, content=f"{head}\n{note}\n{tail}")


def message_groups(messages: Iterable[Message]) -> list[Group]:
    """Group each tool call with its results, since providers refuse one without the other."""
    found: list[Group] = []
    for message in messages:
        if message.role == "tool" and found:
            found[-1].append(message)
        else:
            found.append([message])
    return found


def must_stay(group: Group) -> bool:
    """Tell whether a group of messages may never be trimmed or summarised."""
    return any(message.pinned or message.role == "system" for message in group)
