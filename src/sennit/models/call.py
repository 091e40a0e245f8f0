"""Makes a recorded model call: it fits the prompt, reserves, asks, pays, and retries or falls back."""

import copy
import random
from collections.abc import Callable, Coroutine
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from typing import Any

from sennit.core.calls import call, call_at
from sennit.core.metering import Quote, can_afford, has_spending_limit, reserve
from sennit.core.rates.turns import turn_at
from sennit.core.retry import (
    ANY_FAILURE,
    FailedAttempt,
    RetryPolicy,
    behind_breaker,
    retry_after,
    with_retries,
)
from sennit.core.scope import Scope, ambient_labels, current_scope
from sennit.core.settings import Setting
from sennit.errors import BreakerOpen, ContextOverflow, Final, MissingExtra, ModelError, UsageError
from sennit.journal import kinds
from sennit.journal.codec import OwnCodec
from sennit.journal.digest import digest
from sennit.journal.failure import Failure
from sennit.journal.paths import key_of
from sennit.journal.private import Mark, beneath, marks_for
from sennit.journal.records import dumps
from sennit.models.base import ModelBase, check_model
from sennit.models.context_window import ContextWindow, FittedPrompt, prompt_room
from sennit.models.messages import Reply, Request, with_files_in_memory
from sennit.models.omissions import Omissions, Omitted, looks_like_outage, more_to_omit, without
from sennit.models.prompt_log import Job, PromptLog, topic_of
from sennit.models.replacements import REPLACED_REPLIES
from sennit.models.streaming import stream_reply, void_streamed
from sennit.models.tokens import estimate_tokens, files_in, has_unknown_size, measure_files

REPLIES = OwnCodec(Reply)
BACKOFF = 0.5
_USUAL_WINDOW = 200_000
MAX_PAUSES = 10
THROTTLE_WAITS = (1, 2, 4, 8, 16, 30)
"""A throttled call waits so many seconds, in turn, if the provider does not say how long."""
MAX_RETRY_AFTER = 120
"""A provider that asks for a longer pause is treated as down."""


@dataclass(slots=True)
class ModelCall:
    """A model call is one request that is recorded, metered, retried and streamed. It runs no tool."""

    name: str
    """This names whoever asks, such as an agent."""
    model: ModelBase | Callable[..., Any]
    """It may also be a function of the messages or a Setting, which chooses the model."""
    request: Request
    labels: frozenset[str] = frozenset()
    """A reader needs all of these to see the prompt and the reply."""
    streams: bool = True
    is_pinned: bool = False
    """If it is set, no fork or replay may put another model in its place."""
    clearance: frozenset[str] = frozenset()
    """These labels were opened for the prompt, so a provider's error, which may quote it, gets them too."""
    _has_files: bool = field(default=True, init=False, repr=False)

    def at(self, position: str) -> Coroutine[Any, Any, Reply]:
        """Return the reply that is recorded at `position` in the current call, or else ask the model."""
        return call_at(kinds.MODEL, self.name, position, self._reply, REPLIES)

    async def by_prompt(self) -> Reply:
        """Return the reply that is recorded for an equal request in this call, or else ask the model."""
        request = self.request
        key = f"{key_of(self.name)}:{digest((request.messages, request.tools, request.output), self.name)}"
        reply: Reply = await call(kinds.MODEL, self.name, key, self._reply, REPLIES)
        return reply

    async def _reply(self) -> Reply:
        scope, model = current_scope("A model call"), self.model
        if not isinstance(model, ModelBase):
            chosen = await model() if isinstance(model, Setting) else model(list(self.request.messages))
            model = check_model(chosen, f"{self.name!r}, by its `model` function,")
        if prompts := scope.execution.durable and await PromptLog.open(topic_of(self.name)):
            scope.digest = prompts.digest(self.request)
        if scope.execution.fork.is_copy:
            if replaced := scope.execution.fork.replacement(scope, REPLACED_REPLIES):
                return await self._in_place_of_model(scope, replaced.value)
            if other := not self.is_pinned and await scope.execution.fork.replacement_model(scope):
                model = other
            elif reply := await self._reuse(scope, model):
                return reply
        if scope.execution.is_dry:
            await scope.stop_if_dry()
        # A request that a crash, a shutdown or an outer timeout cut off could not void its own text.
        if scope.entry.notes and self.streams and scope.entry.last_note(kinds.RESERVED):
            void_streamed(scope, self.labels)
        self._has_files = any(map(attrgetter("files"), self.request.messages))
        if self._has_files:
            await measure_files(self.request.messages)
        if prompts:
            prompts.keep_warm(self.request, has_files=self._has_files)
        row = scope.execution.original
        # Only earlier turns and files are ever left out.
        if self._has_files or (row and row.thread is not None):
            return await self._with_omissions(scope, model)
        return await self._with_fallbacks(scope, model)

    async def _with_omissions(self, scope: Scope, model: ModelBase) -> Reply:
        """Ask for a reply. If the prompt is refused, ask again without what may have caused that."""
        run_id, kept = scope.execution.run_id, await Omissions.open(f"omitted:{self.name}")
        first, elsewhere = model.candidates()[0], kept.of_any_model()
        known = kept.of(first.name)
        if has_spending_limit(scope):
            known = await self._affordable(scope, first, known, run_id)
        omitted, was_outage, is_second_round = known, False, False
        while True:
            attempt = replace(self, request=without(self.request, omitted)) if omitted else self
            try:
                reply = await attempt._with_fallbacks(scope, model)
            except Exception as error:
                if isinstance(error, Final | BreakerOpen) and not isinstance(error, UsageError):
                    raise
                if not (more := more_to_omit(self.request, omitted, run_id, error, elsewhere)):
                    raise
                was_outage |= looks_like_outage(error)
                await _note_failure(scope, error)
                omitted |= more
                continue
            if reply.finish == "refused":
                if not (more := more_to_omit(self.request, omitted, run_id, None, elsewhere)):
                    return reply
                await _note_failure(scope, ModelError(f"{reply.model} refused to answer."))
                omitted |= more
            elif was_outage and not is_second_round:
                # The outage may simply have ended, and then nothing should be missing from the prompt.
                if self.streams:
                    void_streamed(scope, self.labels)
                await _note_failure(scope, ModelError("The model is back, and gets the whole prompt again."))
                omitted, is_second_round = known, True
            else:
                if omitted is not known:
                    kept.remember((scope.details or {}).get("model", first.name), omitted - known)
                return reply

    async def _affordable(self, scope: Scope, model: ModelBase, known: Omitted, run_id: str) -> Omitted:
        """Add to the omissions an earlier input that got no answer, if it alone would pass a limit again."""
        if model._is_loaded and not self._has_files:  # most prompts fit, and need no look at each message
            tokens = self._window(scope, model).estimate(self.request)
            if can_afford(scope, Quote(model.name, tokens, model.max_tokens, model._highest_cost)):
                return known
        omitted = known
        while more := more_to_omit(self.request, omitted, run_id):
            if await _can_afford(scope, model, without(self.request, omitted)):
                return omitted
            omitted |= more
        is_mended = omitted is not known and await _can_afford(scope, model, without(self.request, omitted))
        return omitted if is_mended else known

    async def _with_fallbacks(self, scope: Scope, model: ModelBase) -> Reply:
        *others, last = model.candidates()
        for candidate in others:
            try:
                return await self._until_whole(scope, candidate, is_last=False)
            except Exception as error:
                if isinstance(error, Final) and not isinstance(error, MissingExtra):
                    raise
                await _note_failure(scope, error)
        return await self._until_whole(scope, last, is_last=True)

    async def _until_whole(self, scope: Scope, model: ModelBase, *, is_last: bool) -> Reply:
        """Ask one model. A reply that has paused is continued, and one that is cut off gets a larger cap."""
        if not model._is_loaded:
            await model._load()
        asking, asked, pauses = self, model, 0
        while (reply := await asking._with_retries(scope, asked, is_last=is_last)).finish != "stop":
            if reply.finish == "paused":
                if (pauses := pauses + 1) > MAX_PAUSES:
                    raise ModelError(f"{model.name} has paused {pauses} times without finishing its reply.")
                messages = (*self.request.messages, reply.message)
                asking = replace(self, request=replace(self.request, messages=messages))
                await _note_failure(scope, ModelError("The reply is unfinished, and is continued."))
            elif reply.finish == "length" and (larger := asking._with_larger_cap(scope, asked, reply)):
                asked = larger
                if self.streams:
                    void_streamed(scope, self.labels)
                await _note_failure(scope, ModelError("The reply was cut off, and gets a larger cap."))
            else:
                break
        return reply

    def _window(self, scope: Scope, model: ModelBase) -> ContextWindow:
        known, key = scope.execution.locals, (self.name, model.name)
        if window := known.get(ContextWindow, key):
            return window
        prompts = known.get(PromptLog, topic_of(self.name))
        return known.add(ContextWindow(prompts.tokens if prompts else None), key)

    def _with_larger_cap(self, scope: Scope, model: ModelBase, reply: Reply) -> ModelBase | None:
        """Return a copy of the model that has more room for its reply, if there is any."""
        window = self._window(scope, model)
        larger, cap = model._with_larger_cap(reply), window.fit(self.request, model).reply_cap
        with suppress(ContextOverflow):
            if window.fit(self.request, larger).reply_cap > cap:
                return larger
        if reply.text.strip() or reply.calls:
            return None
        # Nobody can tell a model to reason less, so asking again would only be paid for again.
        raise ModelError(
            f"{model.name} used all {cap:,} tokens of its reply before it began to answer. "
            "Raise its `max_tokens`, or lower its `thinking` setting."
        )

    async def _in_place_of_model(self, scope: Scope, reply: Reply) -> Reply:
        """Record the reply that a replay was given, with the prompt that no model is sent."""
        await self._record_prompt(scope, self.request)
        if self.labels:
            scope.attach({"private": private_parts(reply, self.labels)})
        return reply

    async def _reuse(self, scope: Scope, model: ModelBase) -> Reply | None:
        """Return the reply that a replay's source got for the same prompt from the same model."""
        names = [candidate.name for candidate in model.candidates()]
        if (reused := await scope.execution.fork.reuse_reply(scope, REPLIES, names)) is None:
            return None
        await self._record_prompt(scope, self.request)
        reply: Reply = reused.value
        return reply

    async def _with_retries(self, scope: Scope, model: ModelBase, *, is_last: bool) -> Reply:
        """Make the first attempt, and prepare for more only if that fails or a breaker must know of it."""
        first = None
        if not model.breaker:
            try:
                return await self._within_window(scope, model)
            except ANY_FAILURE as error:
                first = error
        return await self._under_policy(scope, model, first, is_last=is_last)

    async def _under_policy(
        self, scope: Scope, model: ModelBase, first: BaseException | None, *, is_last: bool
    ) -> Reply:
        """Make attempts until one succeeds. `first` is the failure of one that has been made already."""
        policy = RetryPolicy(model.attempts, None, BACKOFF, model.breaker, has_fallback=not is_last)
        clock, failures, throttles, wait = scope.execution.clock, 0, 0, 0.0

        async def request() -> Reply:
            nonlocal wait
            if wait:
                await clock.back_off(wait)
                wait = 0.0
            return await self._within_window(scope, model)

        async def describe(error: BaseException) -> FailedAttempt:
            nonlocal failures, throttles, wait
            pause = getattr(error, "retry_after", None) or 0
            is_throttled = isinstance(error, ModelError) and error.throttled and not scope.failed_as_probe
            # With another model to turn to, nobody should be kept waiting for this one.
            if is_throttled and is_last:
                if getattr(error, "retry_after", None) is None:
                    wait = THROTTLE_WAITS[min(throttles, len(THROTTLE_WAITS) - 1)] * random.uniform(1, 1.25)
                throttles += 1
                failures += model.attempts == 1 or throttles > model._throttled_attempts - model.attempts
            else:
                failures += not scope.failed_as_probe
            if (may_pass := bool(_is_outage(error)) and pause <= MAX_RETRY_AFTER) and pause:
                model._pause.until = max(model._pause.until, clock.now() + pause)
            return FailedAttempt(scope, scope.details or {}, failures, may_pass)

        attempt = partial(behind_breaker, scope, policy, request, _is_outage) if model.breaker else request
        if first is None:
            return await with_retries(policy, attempt, describe)
        return await retry_after(first, policy, attempt, describe)

    async def _within_window(self, scope: Scope, model: ModelBase) -> Reply:
        """Make one attempt. A prompt that the provider finds too long is trimmed and sent again."""
        window = self._window(scope, model)
        prompt = window.fit(self.request, model)
        while True:
            try:
                if model._rate or model._pause.until:
                    return await self._in_turn(scope, model, prompt)
                return await self._metered(scope, model, prompt)
            except ContextOverflow as overflow:
                prompt = window.fit_smaller(self.request, model, prompt, overflow)
                await _note_failure(scope, overflow)

    async def _in_turn(self, scope: Scope, model: ModelBase, prompt: FittedPrompt) -> Reply:
        """Wait for any pause that the provider has asked for, and for a turn. Nothing is reserved so far."""
        clock, pause = scope.execution.clock, model._pause
        while True:
            if (until := pause.until) > clock.now():
                await clock.back_off(until - clock.now())
            # A run that left memory would forget which models and attempts this call has used up.
            is_first = scope.entry.last_note(kinds.RETRY) is None
            async with turn_at(model._rate, scope, may_leave=is_first) if model._rate else nullcontext():
                if pause.until == until:  # or else another pause was asked for while this call waited
                    return await self._metered(scope, model, prompt)

    async def _metered(self, scope: Scope, model: ModelBase, prompt: FittedPrompt) -> Reply:
        """Make one request, between its reservation and its bill."""
        request, size, cap = prompt
        scope.attach({"model": model.name})
        if scope.execution.durable:
            await self._record_prompt(scope, request)
        most = _most_tokens(model, request, size) if self._has_files else size
        reservation = await reserve(scope, Quote(model.name, most, cap, model._highest_cost))
        spent: dict[str, float] | None = None
        try:
            if request.max_tokens != reservation.output_cap:
                request = replace(request, max_tokens=reservation.output_cap)
            reply = await self._complete(scope, model, request)
            if not reply.input_tokens and not reply.output_tokens:
                scope.attach({"estimated": True})
                # Rules know no cap, and must not pass a limit for all that.
                length, cap = estimate_tokens([reply.message]), reservation.output_cap
                finish = "length" if length > cap and reservation.refuse else reply.finish
                counts = size, reply.cached_tokens, min(length, cap)
                reply = Reply(reply.message, reply.model, *counts, finish, 0, reply.cost, reply.citations)
            spent = _bill(model, reply)
        except Exception as error:
            # What a provider may have charged for stays reserved.
            billed = error.billed if isinstance(error, ModelError) else isinstance(error, TimeoutError)
            spent = None if billed else {}
            raise
        finally:
            scope.attach({"usage": await reservation.end(spent)})
        if reply.finish == "length" and reservation.refuse:
            await _note_failure(scope, ModelError("The reply did not fit in what the limit left."))
            await reservation.refuse()
        if self.labels:
            scope.attach({"private": private_parts(reply, self.labels)})
        return reply

    async def _record_prompt(self, scope: Scope, request: Request) -> None:
        prompts = await PromptLog.open(topic_of(self.name))
        labels = self.labels | ambient_labels.get()
        scope.attach({"prompt": prompts.add(request, labels, self._job(scope))})
        if listener := scope.execution.streams.on_prompt:
            listener(scope.entry.path, None if labels else request.messages)

    def _job(self, scope: Scope) -> Job:
        """Tell this conversation from the agent's others, by who asks and by how it begins."""
        assert scope.parent is not None
        first = next((message for message in self.request.messages if message.role != "system"), None)
        return Job(scope.parent.entry, first.content if first else "")

    async def _complete(self, scope: Scope, model: ModelBase, request: Request) -> Reply:
        if self._has_files:
            request = await with_files_in_memory(request)
        try:
            return await stream_reply(scope, model, request, self.labels, is_shown=self.streams)
        except ModelError as error:
            if not (self.clearance and scope.execution.durable):
                raise
            # A provider may quote the prompt.
            scope.write(kinds.DETAIL, dumps(str(error)), {"private": marks_for(self.clearance)})
            why = f"The call to {model.name} failed. Its reason may be private, and is in the run's journal."
            hidden = copy.copy(error)
            hidden.args = (why,)
            raise hidden from None


def private_parts(reply: Reply, labels: frozenset[str]) -> list[Mark]:
    """Return the marks for the parts of a reply that may repeat what the model was shown."""
    marks = marks_for(labels)
    return beneath(marks, "message") + (beneath(marks, "citations") if reply.citations else [])


def _most_tokens(model: ModelBase, request: Request, estimate: int) -> int:
    """Say how many input tokens to reserve. A file that the provider fetches may fill the whole window."""
    if any(map(has_unknown_size, files_in(request.messages))):
        return max(estimate, model.context_window or _USUAL_WINDOW)
    return estimate


async def _can_afford(scope: Scope, model: ModelBase, request: Request) -> bool:
    tokens = int(min(estimate_tokens(request), await prompt_room(model)))
    return can_afford(
        scope, Quote(model.name, _most_tokens(model, request, tokens), model.max_tokens, model._highest_cost)
    )


def _is_outage(error: BaseException) -> bool | None:
    """Tell whether the provider may do better later, or return None if the error is not the provider's."""
    return error.retryable if isinstance(error, ModelError) else isinstance(error, TimeoutError) or None


async def _note_failure(scope: Scope, error: Exception) -> None:
    """Record a request whose failure does not end the call, with what it has cost."""
    scope.write(kinds.RETRY, Failure.of(error).encode(), scope.details)
    scope.details = None
    await scope.commit()


def _bill(model: ModelBase, reply: Reply) -> dict[str, float]:
    used, made = reply.input_tokens, reply.output_tokens
    cached = min(reply.cached_tokens, used)  # a server's miscount must not make a call pay money back
    counts = {"input_tokens": used, "output_tokens": made, "cached_tokens": cached}
    cost = model.cost(used, made, cached) if reply.cost is None else reply.cost
    if reply.cache_write_tokens:
        counts["cache_write_tokens"] = written = min(reply.cache_write_tokens, used - cached)
        if reply.cost is None and model.price:
            cost = model.price.of(used, made, cached, written)
    return counts | ({"unpriced_calls": 1} if cost is None else {"cost": cost})
