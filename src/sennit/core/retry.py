"""Holds the one loop that tries a step, node, effect or model call again, with its breaker and timeout."""

import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from sennit.core.clock import Duration, TimeLimit, seconds
from sennit.core.rates.rate import Rate
from sennit.core.scope import Scope
from sennit.errors import BreakerOpen, Final, whole_number
from sennit.journal import kinds
from sennit.journal.details import Details
from sennit.journal.failure import Failure

if TYPE_CHECKING:
    from sennit.core.breakers import Breaker

T = TypeVar("T")

MAX_BACKOFF = 30.0
ANY_FAILURE = (Exception, SystemExit)
"""A `sys.exit` in one call must not end every run in the process."""


@dataclass(frozen=True)
class RetryPolicy:
    """A retry policy says how often and for how long a call is tried."""

    attempts: int = 1
    timeout: float | None = None
    backoff: float = 0.1
    breaker: "Breaker | None" = None
    has_fallback: bool = False
    """Something else will be tried if this call fails, so it does not wait for an open breaker."""
    reports_success: bool = True
    """Without this, a success does not reset the breaker's count of failures, unless it was the probe."""
    rate: Rate | None = None

    @classmethod
    def of(
        cls,
        name: str,
        attempts: int,
        timeout: Duration | None,
        backoff: Duration,
        breaker: "Breaker | None" = None,
        *,
        per_minute: int | None = None,
        concurrency: int | None = None,
    ) -> "RetryPolicy":
        """Check the options that a user gave for the call `name`."""
        whole_number(attempts, f"`attempts` of {name!r}")
        limit = None if timeout is None else seconds(timeout, f"`timeout` of {name!r}")
        rate = Rate.of(name, per_minute, concurrency)
        return cls(attempts, limit, seconds(backoff, f"`backoff` of {name!r}"), breaker, rate=rate)

    def with_rate_named(self, name: str) -> "RetryPolicy":
        """Return the policy with another name for its rate, which decides what calls count together."""
        return replace(self, rate=replace(self.rate, name=name)) if self.rate else self

    def delay(self, failures: int) -> float:
        """Return a pause that doubles with each failure. Jitter keeps runs from all retrying together."""
        return min(self.backoff * 2.0 ** min(failures - 1, 30), MAX_BACKOFF) * random.uniform(0.5, 1)


NO_RETRY = RetryPolicy()


class FailedAttempt(NamedTuple):
    """This is what the loop needs to know about an attempt that has raised."""

    scope: Scope
    details: Details
    """They go into its `retry` record."""
    failures: int
    """This many attempts have failed and count against the policy, this one included."""
    may_pass: bool = True
    """The error is one that another attempt could mend."""


async def with_retries(
    policy: RetryPolicy,
    attempt: Callable[[], Awaitable[T]],
    describe: Callable[[BaseException], Awaitable[FailedAttempt]],
) -> T:
    """Call `attempt` until it returns or the policy allows no more."""
    try:
        return await attempt()
    except ANY_FAILURE as error:
        first = error
    return await retry_after(first, policy, attempt, describe)


async def retry_after(
    error: BaseException,
    policy: RetryPolicy,
    attempt: Callable[[], Awaitable[T]],
    describe: Callable[[BaseException], Awaitable[FailedAttempt]],
) -> T:
    """Go on after a first attempt has failed, until one returns or the policy allows no more.

    Each failure that is followed by another attempt is recorded. The last one is raised.
    """
    while True:
        scope, details, failures, may_pass = await describe(error)
        is_final = scope.final or not may_pass or isinstance(error, Final | BreakerOpen)
        was_probe, scope.failed_as_probe = scope.failed_as_probe and may_pass, False
        if was_probe:  # it goes back to waiting, and has used up no attempt
            details = {**details, "probe": True}
        elif failures < policy.attempts and not is_final and await _take_a_retry(scope):
            details = {**details, "usage": {**details.get("usage", {}), "retries": 1}}
        else:
            raise error
        scope.write(kinds.RETRY, Failure.of(error).encode(), details)
        scope.details = None
        await scope.commit()
        if not was_probe:
            await scope.execution.clock.back_off(policy.delay(failures))
        try:
            return await attempt()
        except ANY_FAILURE as later:
            error = later


async def _take_a_retry(scope: Scope) -> bool:
    """Take one from the retries that all the calls under a limit share, if one is left."""
    from sennit.core.family_limits import take_one

    budgets = scope.budgets()
    if any(budget.left("retries") < 1 for budget in budgets) or await take_one(scope, "retries"):
        return False
    for budget in budgets:
        budget.spent.retries += 1
    return True


def within_timeout(scope: Scope, timeout: float, work: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
    """Do the work of an attempt under its `timeout=`, which stands still while the run waits."""
    scope.time_limit = TimeLimit(timeout, scope.name)
    return scope.time_limit.bound(work())


async def behind_breaker(
    scope: Scope,
    policy: RetryPolicy,
    work: Callable[[], Awaitable[T]],
    is_outage: Callable[[Exception], bool | None] | None = None,
) -> T:
    """Wait for the policy's breaker, do the work, and tell the breaker how it went."""
    from sennit.core.breakers import pass_through  # on first use, since most programs have no breaker

    passage = await pass_through(policy.breaker, scope, waits=not policy.has_fallback)
    try:
        value = await work()
    except Exception as error:
        await passage.report(error, is_outage)
        raise
    if policy.reports_success or passage.is_probe:
        await passage.report(None)
    return value
