"""Defines a circuit breaker, whose state all the runs and processes on a store share."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sennit.core.alerts import send_alert
from sennit.core.caller import check_name
from sennit.core.clock import Duration, seconds
from sennit.core.scope import Scope
from sennit.core.shared import Unstored, shared_values
from sennit.errors import BreakerOpen, Final, LimitReached, UsageError, whole_number
from sennit.journal import kinds
from sennit.journal.records import dumps
from sennit.journal.shared import SharedValues, Space
from sennit.journal.store import Signal, Store

_BUCKETS = 10


@dataclass(frozen=True)
class BreakerState:
    """This is what a store holds of one breaker."""

    opened: int = 0
    """It has opened this many times."""
    open_until: float | None = None
    probing: bool = False
    failures: int = 0
    """This many calls have failed in a row."""
    recent: dict[int, tuple[int, int]] = field(default_factory=dict)
    """This counts the calls and failures in each tenth of the window, if the breaker has a `rate`."""


BREAKERS = Space("breakers", BreakerState)


class Breaker:
    """A breaker opens after `failures` in a row, or when the share `rate` of a `window`'s calls has failed.

    While it is open, a call with a fallback takes that, and any other waits. After `cooldown` one call goes
    through as a probe, and closes it by succeeding. Only the exceptions in `counts` are failures.
    """

    def __init__(
        self,
        name: str,
        *,
        failures: int = 5,
        cooldown: Duration = 30,
        rate: float | None = None,
        window: Duration = 60,
        min_calls: int = 10,
        counts: type[Exception] | tuple[type[Exception], ...] = Exception,
    ) -> None:
        self.name = check_name(name, "A breaker's name")
        self.failures = whole_number(failures, f"`failures` of the breaker {name!r}")
        self.cooldown = seconds(cooldown, f"`cooldown` of the breaker {name!r}")
        self.window = seconds(window, f"`window` of the breaker {name!r}")
        self.min_calls = whole_number(min_calls, f"`min_calls` of the breaker {name!r}")
        if not (self.cooldown and self.window and (rate is None or 0 < rate <= 1)):
            raise UsageError(f"Give the breaker {name!r} durations above zero, and a `rate` from 0 to 1.")
        self.rate = rate
        self.counts = counts
        self._unstored = Unstored()

    def _after_call(self, state: BreakerState, now: float, failed: bool, was_probe: bool) -> BreakerState:
        """Return the state that follows the report of one call."""
        if was_probe:
            return BreakerState(state.opened, now + self.cooldown if failed else None)
        if state.open_until is not None:  # the call was under way when the breaker opened
            return state
        after = BreakerState(state.opened, failures=state.failures + 1 if failed else 0)
        trips = after.failures >= self.failures
        if self.rate is not None:
            bucket = int(now / self.window * _BUCKETS)
            recent = {each: counts for each, counts in state.recent.items() if each > bucket - _BUCKETS}
            calls, failures = recent.get(bucket, (0, 0))
            after = replace(after, recent=recent | {bucket: (calls + 1, failures + failed)})
            calls, failures = map(sum, zip(*after.recent.values(), strict=True))
            trips = trips or (failed and calls >= self.min_calls and failures >= self.rate * calls)
        return BreakerState(state.opened + 1, now + self.cooldown) if trips else after


@dataclass(frozen=True)
class Passage:
    """A passage is one call that a breaker has let through, and that must report how it went."""

    breaker: Breaker | None
    scope: Scope
    waits: bool
    is_probe: bool = False

    async def report(
        self, error: Exception | None, is_outage: Callable[[Exception], bool | None] | None = None
    ) -> None:
        """Count the call. `is_outage` judges an error in place of `counts`, and None leaves the call out."""
        # A limit that refuses a call says nothing about the service behind the breaker.
        if (breaker := self.breaker) is None or isinstance(error, LimitReached):
            return
        failed: bool | None = isinstance(error, breaker.counts) and not isinstance(error, Final)
        if error is not None and is_outage:
            failed = is_outage(error)
        if failed is not None:
            self.scope.failed_as_probe = failed and self.is_probe and self.waits
            await self._count(breaker, failed)

    async def _count(self, breaker: Breaker, failed: bool) -> None:
        execution, states = self.scope.execution, _states(breaker, self.scope)
        async with execution.worker.locks[f"{BREAKERS.name}:{breaker.name}"]:
            while True:
                seen = await states.read(breaker.name)
                before = seen.value or BreakerState()
                after = breaker._after_call(before, execution.clock.now(), failed, self.is_probe)
                if after.opened > before.opened:  # the alert goes first, so that a crash cannot lose it
                    text = f"The breaker {breaker.name!r} has opened after failures of {self.scope.name!r}."
                    await send_alert(execution, "breaker", f"breaker:{breaker.name}:{after.opened}", text)
                if after == before or await states.replace(seen, after):
                    break
        if self.is_probe and not failed:
            execution.inbox.notify("published", _wait_name(breaker.name))
            # What a fork or replay does to a breaker is its own affair.
            if execution.durable and not execution.is_isolated:
                await execution.stored(wake_held_runs(execution.durable.store, breaker.name))
                execution.worker.look_for_work(is_signal=True)


async def wake_held_runs(store: Store, name: str) -> None:
    """Have the runs that wait for a breaker look at it again. Call this after it has been closed.

    A run commits its wait before it reads the breaker for the last time. So either it finds the breaker
    closed, or it is listed here.
    """
    notice = Signal("published", value=_wait_name(name))
    await asyncio.gather(*(store.signal(key, notice) for key in await store.waiting_for(notice.value)))


def _wait_name(breaker: str) -> str:
    """Return the name under which runs wait for a breaker. No event's name can hold a line break."""
    return f"breaker\n{breaker}"


async def pass_through(breaker: Breaker | None, scope: Scope, *, waits: bool) -> Passage:
    """Return once a call may be made. Unless it `waits`, an open breaker raises BreakerOpen."""
    if breaker is None:
        return Passage(None, scope, waits)
    call = _CallAtBreaker(breaker, scope, waits)
    try:
        passage = await call.try_to_pass()
        if passage is None and not waits:
            raise BreakerOpen(f"The breaker {breaker.name!r} is open, so {scope.name!r} was not called.")
        return passage or await call.wait()
    finally:
        call.end_wait()


class _HeldCalls(Counter[str]):
    """This counts the run's calls that wait for each breaker."""


class _CallAtBreaker:
    """This is one call that wants to pass a breaker, during one execution."""

    def __init__(self, breaker: Breaker, scope: Scope, waits: bool) -> None:
        self._breaker, self._scope, self._waits = breaker, scope, waits
        self._next_look = 0.0

    async def try_to_pass(self) -> Passage | None:
        """Let the call through if the breaker is closed or due for a probe, or else return None."""
        breaker, states = self._breaker, _states(self._breaker, self._scope)
        while True:
            seen = await states.read(breaker.name)
            state, now = seen.value, self._scope.execution.clock.now()
            if state is None or state.open_until is None:
                return Passage(breaker, self._scope, self._waits)
            if now < state.open_until:
                # A run with no store gets no notice from another run's probe, and so looks for itself.
                soon = now + breaker.cooldown / 5
                self._next_look = min(state.open_until, soon) if state.probing else state.open_until
                return None
            # A probe that never reports, because its worker has died, is replaced after the cooldown.
            if await states.replace(seen, replace(state, open_until=now + breaker.cooldown, probing=True)):
                return Passage(breaker, self._scope, self._waits, is_probe=True)

    async def wait(self) -> Passage:
        """Wait until the breaker is closed, or this call may be its probe."""
        scope, execution, name = self._scope, self._scope.execution, self._breaker.name
        if not scope.entry.notes or scope.entry.notes[-1].kind != kinds.HELD:
            scope.write(kinds.HELD, dumps(name))
        execution.journal.writer.batch.set_wait(_wait_name(name), "{}")
        held, passage = execution.locals.of(_HeldCalls), None
        held[name] += 1
        try:
            await scope.commit()
            while passage is None:
                passage = await execution.inbox.wait_for_notice(
                    scope, "published", _wait_name(name), self.try_to_pass, self._next_look
                )
            return passage
        finally:
            held[name] -= 1

    def end_wait(self) -> None:
        """Stop the run's wait with its next commit, unless it only leaves memory or has other held calls."""
        execution, name = self._scope.execution, self._breaker.name
        was_held = self._scope.entry.last_note(kinds.HELD)  # perhaps in an earlier execution
        if was_held and not execution.activity.unwinding and not execution.locals.of(_HeldCalls)[name]:
            execution.journal.writer.batch.set_wait(_wait_name(name), None)


def _states(breaker: Breaker, scope: Scope) -> SharedValues[BreakerState]:
    return shared_values(scope.execution, BREAKERS, unstored=breaker._unstored)
