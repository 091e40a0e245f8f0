"""Defines the recorded call, of which every step, effect, question, node and model call is one.

Rates, doubts and a family's limits are imported on first use, so that a process starts fast.
"""

import asyncio
from collections.abc import Awaitable, Coroutine
from typing import Any, NoReturn

from sennit.core.asyncio_timers import AsyncioTimers
from sennit.core.budgets import limit_blocks
from sennit.core.causes import causes_of, raised
from sennit.core.driver import Body, run_alone
from sennit.core.fork_policy import Reused
from sennit.core.interruptions import record_interruption, wait_to_be_interrupted
from sennit.core.leftovers import fail_if_it_drops_an_effect, finish_effects, too_late
from sennit.core.rates.rate import Rate
from sennit.core.retry import (
    ANY_FAILURE,
    NO_RETRY,
    FailedAttempt,
    RetryPolicy,
    behind_breaker,
    retry_after,
    within_timeout,
)
from sennit.core.scope import Scope, current
from sennit.errors import Diverged, InvalidValue, UsageError
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry
from sennit.journal.codec import Codec, Encoded
from sennit.journal.details import Details
from sennit.journal.failure import Failure
from sennit.journal.kinds import RecordKind
from sennit.journal.records import Record
from sennit.journal.stored import details_of, read_record, with_labels
from sennit.journal.usage import add_record

MAX_DEPTH = 64


def call(
    kind: RecordKind,
    name: str,
    key: str,
    body: Body,
    codec: Codec,
    policy: RetryPolicy = NO_RETRY,
    was: str | None = None,
) -> Coroutine[Any, Any, Any]:
    """Make a call that is found again by `key` and by its count among its caller's calls with that key."""
    return RecordedCall(kind, name, key, body, codec, policy, was, False, "").make()


def call_at(
    kind: RecordKind,
    name: str,
    position: str,
    body: Body,
    codec: Codec,
    policy: RetryPolicy = NO_RETRY,
    was: str | None = None,
    digest: str = "",
) -> Coroutine[Any, Any, Any]:
    """Make a call that is found again by its position alone. A `digest` identifies its input for a replay."""
    if "/" in position:  # a resumed run would read it as two calls, and do the work again
        raise UsageError(f"The position {position!r:.80} of {name!r} has a slash. Use `CallKey.escape`.")
    return RecordedCall(kind, name, position, body, codec, policy, was, True, digest).make()


class RecordedCall:
    """This hands back the recorded outcome of a call, or else runs its body and commits the outcome first."""

    __slots__ = (
        "body",
        "by_position",
        "codec",
        "digest",
        "key",
        "kind",
        "name",
        "policy",
        "scope",
        "steps",
        "was",
    )

    scope: Scope
    """This is the current attempt."""
    steps: int
    """The current attempt has counted this much against the limit on steps."""

    def __init__(
        self,
        kind: RecordKind,
        name: str,
        key: str,
        body: Body,
        codec: Codec,
        policy: RetryPolicy,
        was: str | None,
        by_position: bool,
        digest: str,
    ) -> None:
        self.kind, self.name, self.key, self.body, self.codec = kind, name, key, body, codec
        self.policy, self.was, self.by_position, self.digest = policy, was, by_position, digest

    async def make(self) -> Any:
        parent = current.get()
        if parent is None or parent.activity.loop is not asyncio.get_running_loop():
            return await self._make_from_outside(parent)
        if parent.activity.unwinding or parent.sealed or parent.depth >= MAX_DEPTH:
            await self._turn_away(parent)
        token = current.set(scope := self._open(parent))
        entry, execution = scope.entry, scope.execution
        try:
            # Look it up.
            if scope.interruption and (entry.interruption if entry.outcome else not entry.children):
                await wait_to_be_interrupted(scope)
            if entry.outcome:
                return await self._hand_back(entry.outcome)
            # Do the work, and commit its outcome.
            if execution.replay.is_under_way and not entry.children:
                await execution.replay.make_way(scope)
            try:
                result: Encoded | BaseException = await self._attempt()
            except ANY_FAILURE as error:
                result = error
            if isinstance(result, BaseException):  # outside `except`, or later errors would be chained to it
                result = await self._retry_or_fail(result)
            if saving := execution.journal.writer.commit():
                await saving
            # Deliver it, in the order in which a resumed run will.
            if not self.by_position:
                await execution.replay.new_turn(self.scope)
            elif not execution.activity.moves % 256:
                await asyncio.sleep(0)  # so that a cancel can get in
            return self._deliver(result)
        except asyncio.CancelledError as cancellation:
            await record_interruption(self.scope, cancellation)
            raise
        finally:
            current.reset(token)
            self.scope.close()

    def _open(self, parent: Scope) -> Scope:
        """Find the call in the journal, and open its first attempt."""
        execution, key, began = parent.execution, self.key, None
        if not self.by_position:
            key, began = f"{key}#{parent.count(key)}", execution.replay.delivered
        self.scope = Scope(execution, parent, entry := parent.entry.child(key), self.kind, self.name, began)
        if entry.missing:
            execution.replay.reach(entry)
            _count_again_in_blocks(parent, entry)
        return self.scope

    async def _attempt(self) -> Encoded:
        """Run the body, or what a fork has in its place, and write the result for the next commit."""
        scope = self._next_scope() if self.scope.sealed else self.scope
        execution, activity, policy = scope.execution, scope.activity, self.policy
        scope.digest, self.steps = self.digest, 0
        if activity.stopping:
            too_late(self.kind, self.name, activity.root)
            await scope.halt()
        if execution.is_dry and self.kind.does_work and not scope.entry.children:
            await scope.stop_if_dry()
        reused = await execution.fork.reuse(scope, self.codec, self.was) if execution.fork.is_copy else None
        if policy.breaker and not reused:
            value = await behind_breaker(scope, policy, self._work)
        else:
            value = await self._work(reused)
        if scope.children or scope.unawaited or scope.open_sagas:
            await finish_effects(scope)
        if scope.interruption and not activity.unwinding:  # it has ended sooner than when it was cancelled
            await wait_to_be_interrupted(scope)
        result = self.codec.encode(value, f"the result of {scope.name!r}")
        scope.has_returned = True
        if scope.children or activity.unwinding:
            await _wind_up(scope)
        self._record_result(result)
        return result

    def _work(self, reused: Reused | None = None) -> Awaitable[Any]:
        """Pass the limits, wait for a turn, count the attempt against the limits, and run the body.

        Most calls wait for none of that, and get the body's own coroutine with none around it.
        """
        scope, is_step = self.scope, self.kind.counts_as_step
        for budget in scope.budgets():
            if limit := budget.refuses(is_step, scope.started):
                return scope.refuse(budget, limit)
        if self.policy.rate and not (reused or scope.turn):
            return self._work_in_turn(self.policy.rate)
        if is_step:
            self.steps = 1
            for block in limit_blocks.get():
                block.spent.steps += 1
            if scope.execution.budget.take_step():
                return self._count_in_family(reused)
        return self._run_body(reused) if reused or self.policy.timeout is not None else self.body()

    async def _work_in_turn(self, rate: Rate) -> Any:
        from sennit.core.rates.turns import turn_at

        async with turn_at(rate, self.scope):
            return await self._work()  # the limits are checked again, since time has passed

    async def _count_in_family(self, reused: Reused | None) -> Any:
        from sennit.core.family_limits import count_a_step

        await count_a_step(self.scope)
        return await self._run_body(reused)

    async def _run_body(self, reused: Reused | None) -> Any:
        if reused:
            return reused.value
        timeout = self.policy.timeout
        return await (self.body() if timeout is None else within_timeout(self.scope, timeout, self.body))

    def _next_scope(self) -> Scope:
        """Open a new attempt, so that branches left over from the failed one cannot join it."""
        failed = self.scope
        self.scope = Scope(failed.execution, failed.parent, failed.entry, self.kind, self.name, failed.began)
        failed.close()
        current.set(self.scope)
        failed.execution.replay.expect(failed.entry)
        return self.scope

    def _record_result(self, result: Encoded) -> None:
        scope, execution = self.scope, self.scope.execution
        scope.sealed = True
        if execution.replay.missing and scope.entry.last_note(kinds.RETRY):
            execution.replay.forget(scope.entry)
        if scope.before_result:
            scope.before_result()
        if details := details_of(result, self.kind):
            scope.attach(details)
        execution.fork.see_result(scope.write(self.kind, result.json, scope.details))

    async def _describe(self, error: BaseException) -> FailedAttempt:
        scope = self.scope
        await _wind_up(scope)
        scope.execution.replay.forget(scope.entry)
        return FailedAttempt(scope, self._details_of(error), 1 + _retries(scope.entry))

    def _details_of(self, error: BaseException) -> Details:
        own: Details = {"call": self.kind.name, "causes": causes_of(error, self.scope)}
        return own | {"usage": {"steps": self.steps}} | (self.scope.details or {})

    async def _retry_or_fail(self, error: BaseException) -> Encoded | Exception:
        try:
            return await retry_after(error, self.policy, self._attempt, self._describe)
        except ANY_FAILURE as last:
            return self._record_failure(last)

    def _record_failure(self, error: BaseException) -> Exception:
        failure = Failure.of(error)
        record = self.scope.write(kinds.ERROR, failure.encode(), self._details_of(error))
        self.scope.note_failure(record.seq, raised=False)
        return raised(record, failure, error)

    def _deliver(self, result: Encoded | Exception) -> Any:
        scope = self.scope
        outcome: Record = scope.entry.outcome  # type: ignore[assignment]
        scope.execution.replay.deliver(outcome.seq)
        if isinstance(result, Exception):
            scope.note_failure(outcome.seq, raised=True)
            raise result
        if scope.details and "private" in scope.details:
            return with_labels(result.value, scope.details, self.kind)
        return result.value

    async def _hand_back(self, record: Record) -> Any:
        scope, execution = self.scope, self.scope.execution
        timers = AsyncioTimers.of(execution)
        if not self.by_position:
            await timers.before_result(record)
            await execution.replay.recorded_turn(scope, record.seq)
        execution.replay.deliver(record.seq)
        timers.after_result(record)
        if record.kind == kinds.ERROR:
            scope.note_failure(record.seq, raised=True)
            raise raised(record, Failure.decode(record.value))
        if record.kind == kinds.EFFECT and scope.entry.last_note(kinds.INTERRUPTED):
            from sennit.core.effects.doubts import Doubts

            (await execution.stored(Doubts.of(execution))).hand_over_result(scope.entry)
        try:
            return read_record(self.codec, record, f"the recorded result of {scope.name!r} at {record.path}")
        except InvalidValue as error:
            fix = "Put the old name or type back, or give a new field a default, then resume."
            await scope.halt(Diverged(f"{error} {fix}"))

    async def _make_from_outside(self, parent: Scope | None) -> Any:
        """Make the call where it can be recorded: in a run of its own, or on the loop of its run."""
        if parent is None:
            return await run_alone(self.make)
        # A step in a thread has started a loop of its own.
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.make(), parent.activity.loop))

    async def _turn_away(self, parent: Scope) -> NoReturn:
        """Refuse a call that is nested too deep, or comes from a branch whose scope or run is over."""
        name, outcome = self.name, parent.entry.outcome
        if parent.depth >= MAX_DEPTH:
            raise UsageError(
                f"{name!r} is nested more than {MAX_DEPTH} calls deep. Use a loop, not recursion."
            )
        if error := too_late(self.kind, name, parent):
            raise error
        if not parent.activity.unwinding and outcome and outcome.kind != kinds.ERROR:
            raise UsageError(
                f"{name!r} was called after {parent.name!r} had returned. Await the tasks you make."
            )
        await asyncio.sleep(0)
        raise asyncio.CancelledError


async def _wind_up(scope: Scope) -> None:
    """End the attempt only once the calls that it left in flight have ended."""
    if not scope.activity.unwinding:
        scope.sealed = True
        await scope.drain(scope.children, fail_if_it_drops_an_effect)
    if scope.activity.unwinding:  # the body swallowed its cancellation
        raise asyncio.CancelledError


def _retries(entry: CallEntry) -> int:
    """Count the retries since the call last failed for good, since a resume gives it all its attempts."""
    last_error = entry.last_note(kinds.ERROR)
    recent = (note for note in entry.notes if note.seq > (last_error.seq if last_error else 0))
    return sum(note.kind == kinds.RETRY and not note.details().get("probe") for note in recent)


def _count_again_in_blocks(parent: Scope, entry: CallEntry) -> None:
    """Add a recorded call's usage to the `with Limits` blocks around it, which have no records."""
    for budget in limit_blocks.get():
        if budget.owner is parent:
            for record in entry.records():
                add_record(budget.spent, record)
            budget.active_since -= entry.outcome.took / 1e6 if entry.outcome else 0
