"""`Limits` says what a run, or a part of one, may spend."""

import time
from datetime import datetime
from typing import Any, Self

from sennit.core.budgets import DEFAULT_MODEL_CALLS, DEFAULT_STEPS, Budget, limit_blocks
from sennit.core.clock import Duration
from sennit.core.clock import seconds as to_seconds
from sennit.core.scope import current
from sennit.errors import UsageError

_DEFAULT: Any = object()


class Limits:
    """Limits bound a run, or as `with Limits(...):` a part of one. None means no bound.

    `seconds` counts active time only. `deadline` is a datetime, or a duration from the run's start.
    When `retries` are used up, a failure is raised at once, whatever its call's `attempts`.
    The defaults apply to a run; a `with` block or a `resume` sets only the limits that it names.
    A limit that you name also covers the children that are spawned under it.
    """

    steps: int | None = DEFAULT_STEPS
    model_calls: int | None = DEFAULT_MODEL_CALLS
    retries: int | None = None
    tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None
    deadline: datetime | float | None = None

    def __init__(
        self,
        *,
        steps: int | None = _DEFAULT,
        model_calls: int | None = _DEFAULT,
        retries: int | None = _DEFAULT,
        tokens: int | None = _DEFAULT,
        cost: float | None = _DEFAULT,
        seconds: Duration | None = _DEFAULT,
        deadline: datetime | Duration | None = _DEFAULT,
    ) -> None:
        given = {"steps": steps, "model_calls": model_calls, "tokens": tokens, "cost": cost}
        for name, value in (given | {"retries": retries, "seconds": seconds, "deadline": deadline}).items():
            if value is not _DEFAULT:
                setattr(self, name, None if value is None else _checked(name, value))

    def __repr__(self) -> str:
        return f"Limits({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def __enter__(self) -> Self:
        scope = current.get()
        now = scope.execution.clock.now() if scope else time.time()
        budget = Budget(now, owner=scope)
        budget.set(bounds_of(self, scope.execution.started_at if scope else now))
        if scope:
            budget.block = f"{scope.entry.path}#{scope.count('with Limits')}"
        limit_blocks.set((*limit_blocks.get(), budget))
        return self

    def __exit__(self, *_: object) -> None:
        limit_blocks.set(limit_blocks.get()[:-1])


def _checked(name: str, value: Any) -> Any:
    if name == "deadline" and isinstance(value, datetime):
        return value
    if name in ("seconds", "deadline"):
        return to_seconds(value, f"Limits({name}=)")
    if isinstance(value, bool) or not hasattr(value, "__float__") or not float(value) >= 0:
        raise UsageError(f"Limits({name}=) is {value!r}. Give a number from zero up, or None for no limit.")
    return value if isinstance(value, int) else float(value)


def check_limits(limits: Limits | None) -> None:
    """Refuse a `limits=` that is neither a Limits nor None."""
    if limits is not None and not isinstance(limits, Limits):
        raise UsageError(f"`limits` is {limits!r:.80}. Give a Limits, as in `Limits(cost=0.5)`.")


def bounds_of(limits: Limits, started_at: float) -> dict[str, float | None]:
    """Return the limits that were named as JSON data, with the deadline as a point in time."""
    bounds = dict(vars(limits))
    if isinstance(limits.deadline, datetime):
        bounds["deadline"] = limits.deadline.timestamp()
    elif limits.deadline is not None:
        bounds["deadline"] = started_at + limits.deadline
    return bounds
