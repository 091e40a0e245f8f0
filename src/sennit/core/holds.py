"""Sets the most that a model call can cost aside in each account that binds it, and settles the bill."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self
from uuid import uuid4

from sennit.core.accounts import AccountName, Balance
from sennit.core.caps import caps_on
from sennit.core.family_limits import FAMILY, accounts_over, change, family_limit_reached, holder_prefix
from sennit.core.scope import Scope
from sennit.errors import LimitReached, UsageError
from sennit.journal.details import Amounts

Room = Callable[[str, float], int]
"""It turns what is left of `tokens` or `cost` into the output tokens that a call may ask for."""


class _Fit(NamedTuple):
    """A fit is the output cap that one account leaves a call, with an error if it asked for more."""

    cap: int
    error: LimitReached | None = None
    must_wait: bool = False
    """Calls in flight will give back most of what they hold."""


class Holds:
    """These are the holds of one model call."""

    def __init__(self, scope: Scope, accounts: dict[AccountName, Amounts | None]) -> None:
        """Each account comes with its bounds, or with None if it has them itself."""
        self._scope, self._accounts = scope, accounts
        self._id = holder_prefix(scope.execution.lease.run_id) + uuid4().hex[:8]

    @classmethod
    async def of(cls, scope: Scope) -> Self | None:
        """Return the holds of this call, or None if no account binds it."""
        family = dict.fromkeys(accounts_over(scope.execution, scope.budgets()))
        accounts: dict[AccountName, Amounts | None] = {**await caps_on(scope.execution), **family}
        return cls(scope, accounts) if accounts else None

    async def take(
        self, most: int, least: int, room: Room, cost: Callable[[int], Amounts]
    ) -> tuple[int, LimitReached | None]:
        """Hold what a reply of up to `most` tokens costs. Return the cap, and the error if it is smaller.

        With room for fewer than `least`, nothing is held. All calls go through their accounts in one order,
        so no two can each wait for what the other holds.
        """
        execution, cap, error = self._scope.execution, most, None
        try:
            for name in self._accounts if most >= least else ():
                hold = partial(self._hold, name, cap, least, room, cost)
                while (fit := await execution.stored(change(execution, name, hold))).must_wait:
                    await asyncio.sleep(0.02)
                cap, error = fit.cap, fit.error or error
                if cap < least:
                    await execution.stored(self._settle({}))
                    break
        except (asyncio.CancelledError, UsageError):
            await execution.stored(self._settle({}))
            raise
        return cap, error

    async def settle(self, spent: Amounts | None) -> None:
        """Swap what the call holds for what it has spent. None counts all that was held."""
        await self._scope.execution.stored(
            self._settle(None if spent is None else spent | {"model_calls": 1})
        )

    def _settle(self, spent: Amounts | None) -> "asyncio.Future[list[None]]":
        def settle(balance: Balance) -> None:
            balance.settle(self._id, spent)

        return asyncio.gather(*(change(self._scope.execution, name, settle) for name in self._accounts))

    def _hold(
        self,
        name: AccountName,
        most: int,
        least: int,
        room: Room,
        cost: Callable[[int], Amounts],
        balance: Balance,
    ) -> _Fit:
        bounds, cap, tightest = self._accounts[name] or balance.account.bounds, most, None
        if balance.left("model_calls", bounds) < 1:
            cap, tightest = 0, "model_calls"
        for limit in sorted(bounds.keys() & {"tokens", "cost"}):
            if (fits := room(limit, balance.left(limit, bounds))) < cap:
                cap, tightest = fits, limit
        if tightest is not None and balance.account.held:
            return _Fit(0, must_wait=True)
        if cap >= least:
            balance.hold(self._id, cost(cap) | {"model_calls": 1})
        if tightest is None:
            return _Fit(cap)
        return _Fit(cap, self._reached(name, tightest, bounds[tightest], balance.account.spent(tightest)))

    def _reached(self, name: AccountName, limit: str, bound: float, spent: float) -> LimitReached:
        tenant, period, which = name
        if period == FAMILY:
            return family_limit_reached(name, limit, bound, spent, self._scope.name)
        whose = f"the thread {which!r}" if period == "thread" else f"the tenant {tenant!r} on {which} (UTC)"
        return LimitReached(
            f"The cap {limit}={bound:g} for {whose} leaves no room for {self._scope.name!r} "
            f"({spent:g} spent). Raise the cap, then resume the run."
        )
