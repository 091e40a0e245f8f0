"""Reserves a model call against the limits and caps before it is made, and settles the bill after."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from sennit.core.budgets import Budget
from sennit.core.family_limits import refuse as refuse_for_account
from sennit.core.holds import Holds
from sennit.core.scope import Scope
from sennit.errors import UsageError
from sennit.journal import kinds
from sennit.journal.details import Details
from sennit.journal.records import dumps

Pricing = Callable[[int, int], float | None]
"""It goes from input and output tokens to dollars, or None if the price is not known."""
Refusal = Callable[[], Awaitable[NoReturn]]

SHORTEST_REPLY = 16
_SPENDING = frozenset({"tokens", "cost"})


@dataclass
class _Calls:
    """These are a run's model calls in this execution."""

    in_flight: int = 0
    longest_reply: int = SHORTEST_REPLY


@dataclass(slots=True)
class Quote:
    """A quote gives the most that a call can cost."""

    model: str
    input_tokens: int
    output_cap: int
    price: Pricing

    def amounts(self, cap: int) -> dict[str, float]:
        return {"tokens": self.input_tokens + cap, "cost": self.price(self.input_tokens, cap) or 0.0}

    def room(self, limit: str, left: float) -> int:
        """Return how many output tokens remain after the input, with so much left of a limit."""
        if limit == "tokens":
            return math.floor(min(left - self.input_tokens, self.output_cap))
        least, most = self.price(self.input_tokens, 0), self.price(self.input_tokens, self.output_cap)
        if least is None or most is None:
            raise UsageError(
                f"There is a cost limit, but the price of {self.model!r} is not known. "
                "Pass `price=Price(input=..., output=...)`, in dollars per million tokens."
            )
        if most <= max(left, 0):
            return self.output_cap
        return math.floor((left - least) / (most - least) * self.output_cap) if least < left else 0


@dataclass
class Reservation:
    """A reservation is what has been set aside for one model call that is in flight."""

    scope: Scope
    calls: _Calls
    output_cap: int
    tokens: float
    cost: float
    refuse: Refusal | None
    """If a limit has made the cap smaller than the model's own, this is called when it cuts the reply off."""
    holds: Holds | None = None

    async def end(self, spent: Mapping[str, float] | None) -> dict[str, float]:
        """Swap what was reserved for what was spent. None keeps it reserved, as the bill is not known.

        Returns the usage to put in the call's next record.
        """
        calls, usage = self.calls, {}
        if self.holds:
            tokens = sum((spent or {}).get(name, 0) for name in ("input_tokens", "output_tokens"))
            await self.holds.settle(
                None if spent is None else {"tokens": tokens, "cost": spent.get("cost", 0)}
            )
        calls.in_flight -= 1
        if spent is not None:
            calls.longest_reply = max(calls.longest_reply, int(spent.get("output_tokens", 0)))
            usage = _charge(
                self.scope, {**spent, "reserved_tokens": -self.tokens, "reserved_cost": -self.cost}
            )
        return usage


async def reserve(scope: Scope, quote: Quote) -> Reservation:
    """Commit the most that a call can cost, so that not even a crash loop can overspend."""
    calls = scope.execution.locals.of(_Calls)
    if holds := await Holds.of(scope) if scope.execution.durable else None:
        cap, refuse, needed = await _fit_accounts(scope, quote, calls, holds)
    else:
        cap, refuse, needed = await _fit_limits(scope, quote, calls)
    if cap >= needed:  # no other call has run since the fit ended
        tokens, cost = quote.amounts(cap).values()
        usage = _charge(scope, {"model_calls": 1, "reserved_tokens": tokens, "reserved_cost": cost})
        calls.in_flight += 1
    if refuse and cap < needed:  # the reply would most likely be cut off, and paid for
        await refuse()
    if scope.execution.durable:  # with no store, no later execution could read the reservation
        details: Details = {"model": quote.model, "usage": usage}
        # The prompt is in the same commit, so any reader can show it while the call is under way.
        if prompt := (scope.details or {}).get("prompt"):
            details["prompt"] = prompt
        scope.write(kinds.RESERVED, details=details)
        try:
            await scope.commit()
        except BaseException:
            calls.in_flight -= 1
            raise
    return Reservation(scope, calls, cap, tokens, cost, refuse, holds)


def has_spending_limit(scope: Scope) -> bool:
    """Tell whether a call is under a limit on tokens or cost."""
    return any((budget.bounds.keys() | budget.family_limits) & _SPENDING for budget in scope.budgets())


def can_afford(scope: Scope, quote: Quote) -> bool:
    """Tell whether the limits have room for a call's prompt and a short reply."""
    return all(
        quote.room(limit, budget.left(limit)) >= min(SHORTEST_REPLY, quote.output_cap)
        for budget in scope.budgets()
        for limit in budget.bounds.keys() & _SPENDING
    )


async def _fit_accounts(
    scope: Scope, quote: Quote, calls: _Calls, holds: Holds
) -> tuple[int, Refusal | None, int]:
    """Fit the limits and then the accounts. That waits for the store, so a run's calls do it in turns."""
    async with scope.execution.locals.of(asyncio.Lock, "reserving"):
        cap, refuse, needed = await _fit_limits(scope, quote, calls)
        cap, reached = await holds.take(cap, needed, quote.room, quote.amounts)
    return cap, partial(refuse_for_account, scope, reached) if reached else refuse, needed


async def _fit_limits(scope: Scope, quote: Quote, calls: _Calls) -> tuple[int, Refusal | None, int]:
    """Return the output cap that the limits leave, what made it smaller, and the least worth asking for."""
    while True:
        if scope.activity.stopping:
            return 0, scope.halt, 1
        cap = quote.output_cap
        tightest: tuple[Budget, str] | None = None
        for budget in scope.budgets():
            no_calls = "model_calls" if budget.left("model_calls") < 1 else None
            if limit := budget.refuses(0, scope.execution.clock.now()) or no_calls:
                return 0, partial(scope.refuse, budget, limit), 1
            for limit in _SPENDING:
                if limit in budget.bounds and (room := quote.room(limit, budget.left(limit))) < cap:
                    cap, tightest = room, (budget, limit)
        if tightest is None or not calls.in_flight:
            refuse = tightest and partial(scope.refuse, *tightest)
            return cap, refuse, min(calls.longest_reply, quote.output_cap)
        await asyncio.sleep(0.005)  # calls in flight will give back most of what they hold


def _charge(scope: Scope, amounts: Mapping[str, float]) -> dict[str, float]:
    usage = {name: amount for name, amount in amounts.items() if amount}
    for budget in scope.budgets():
        budget.spent.add(usage)
    if scope.execution.durable:
        scope.execution.journal.writer.batch.usage = dumps(scope.execution.budget.spent.amounts())
    return usage
