"""Compares what a run has spent with its limits."""

import math
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import datetime

from sennit.core.activity import Attempt
from sennit.errors import LimitReached
from sennit.journal.details import Amounts
from sennit.journal.usage import Usage

DEFAULT_STEPS = 25_000
DEFAULT_MODEL_CALLS = 200
DEFAULT_BOUNDS: dict[str, float | None] = {"steps": DEFAULT_STEPS, "model_calls": DEFAULT_MODEL_CALLS}
MODEL_CALLS_WITH_WORKSPACE = 2_000
"""This is the default of a run that has used a workspace, since such jobs take hundreds of calls."""
NEARLY = 0.8
"""A run is near its limit on steps once it has taken this share of them."""


class Budget:
    """A budget is a set of limits with their running totals."""

    block = ""
    """This says where in its run a `with Limits` block is. It is empty for the run's own budget."""
    carried: Mapping[str, float] = {}
    """A run's predecessors have used this much of the given limits: see `continue_as_new`."""
    has_children = False
    has_workspace = False
    inherited: tuple[str, ...] = ()
    """These name the accounts of the ancestors whose limits bind the run."""
    family_limits: frozenset[str] = frozenset()
    """These limits have a bound in one of the run's accounts."""
    _family_time: Mapping[str, tuple[float, str]] = {}
    """This has the `deadline` and `seconds` that the accounts leave the run, each with its account."""

    def __init__(
        self, now: float, *, defaults: Mapping[str, float | None] = {}, owner: Attempt | None = None
    ) -> None:
        self.given: dict[str, float | None] = {}
        """These are the limits that the user has set. Unlike the defaults, they also bind other runs."""
        self.spent = Usage()
        self.active_since = now
        """It is moved back by the active time of earlier executions."""
        self.time_counted_until = now
        """The active time up to this moment is in the accounts of the run's family."""
        self.owner = owner
        """A `with` block was entered in this call."""
        self._defaults = defaults
        self.set({})

    def set(self, given: Mapping[str, float | None]) -> None:
        """Change the limits that are named. None removes one."""
        self.given.update(given)
        defaults = {name: bound for name, bound in self._defaults.items() if name not in self.family_limits}
        bounds = {**defaults, **self.given}
        self.bounds = {name: bound for name, bound in bounds.items() if bound is not None}
        for name, (bound, _) in self._family_time.items():
            self.bounds[name] = min(bound, self.bounds.get(name, bound))
        self.max_steps = self.bounds.get("steps", math.inf) - self.carried.get("steps", 0)
        self.many_steps = max(math.ceil(NEARLY * min(self.max_steps, DEFAULT_STEPS)), 1)
        """With this many steps, it is time for a long loop to continue as a new run."""
        self.timed = "seconds" in self.bounds or "deadline" in self.bounds

    def allow_for_workspace(self) -> None:
        """Raise the run's default for model calls. A limit that the user has set stays as it is."""
        if not self.has_workspace:
            self.has_workspace = True
            self._defaults = {**self._defaults, "model_calls": MODEL_CALLS_WITH_WORKSPACE}
            self.set({})

    def lift(self) -> None:
        """Remove every limit, for work that must not be refused."""
        self.leave_accounts()
        self.set(dict.fromkeys(self.bounds))

    def come_under(self, account: str, bounds: Amounts, seconds_left: float, now: float) -> None:
        """Heed an account of the run's family. Its bounds take the place of the defaults."""
        self.family_limits |= bounds.keys()
        times = {
            "deadline": bounds.get("deadline", math.inf),
            "seconds": now - self.active_since + seconds_left,
        }
        for name, bound in times.items():
            if bound < self.bounds.get(name, math.inf):
                self._family_time = {**self._family_time, name: (bound, account)}
        self.set({})

    def leave_accounts(self) -> None:
        self.inherited, self.family_limits, self._family_time = (), frozenset(), {}
        self.set({})

    @property
    def has_given_bounds(self) -> bool:
        return any(bound is not None for bound in self.given.values())

    def take_step(self) -> bool:
        """Count a step, and tell whether it needs more than that: see `count_a_step`."""
        spent = self.spent
        spent.steps += 1
        return bool(self.inherited or self.has_children or spent.children or spent.steps == self.many_steps)

    @property
    def is_shared(self) -> bool:
        """Tell whether its limits have an account, because children have been spawned under them."""
        return (self.has_children or self.spent.children > 0) and self.has_given_bounds

    def left(self, name: str) -> float:
        """Return what remains of `model_calls`, `retries`, `tokens` or `cost`."""
        return self.bounds.get(name, math.inf) - self._used(name)

    def used(self, now: float) -> Amounts:
        """Return what counts against each of the limits that the user has set, other than the deadline."""
        return {
            name: now - self.active_since if name == "seconds" else self._used(name)
            for name, bound in self.given.items()
            if bound is not None and name != "deadline"
        }

    def _used(self, name: str) -> float:
        own: float = getattr(self.spent, name)
        if name in ("tokens", "cost"):
            own += getattr(self.spent, f"reserved_{name}")
        return own + self.carried.get(name, 0)

    def refuses(self, steps: int, now: float) -> str | None:
        """Return the limit that stands in the way of one more call."""
        if self.spent.steps + steps > self.max_steps:
            return "steps"
        if self.timed and now >= self.bounds.get("deadline", math.inf):
            return "deadline"
        if self.timed and now - self.active_since >= self.bounds.get("seconds", math.inf):
            return "seconds"
        return None

    def reached(self, limit: str, call: str, *, of_run: bool) -> LimitReached:
        bound = self.bounds[limit]
        text = datetime.fromtimestamp(bound).astimezone().isoformat() if limit == "deadline" else f"{bound:g}"
        spent = ""
        if hasattr(self.spent, limit):
            spent = f" ({getattr(self.spent, limit) + self.carried.get(limit, 0):g} spent)"
        fix = "Resume the run with a higher limit." if of_run else "Raise it in its `with Limits(...)` block."
        if of_run and limit == "steps":
            fix += " A loop that is meant to last needs `sennit.continue_as_new`, and no `steps` of its own."
        error = LimitReached(f"The limit {limit}={text} leaves no room for {call!r}{spent}. {fix}")
        error.run_limit = limit if of_run else None
        if limit in self._family_time:
            error.account = self._family_time[limit][1]
        return error


limit_blocks: ContextVar[tuple[Budget, ...]] = ContextVar("sennit_limit_blocks", default=())
"""These are the budgets of the open `with Limits` blocks, outermost first."""
