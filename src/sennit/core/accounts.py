"""Accounts hold what has been spent against a bound that many runs share, such as a cap or a family's limit.

An account is a shared value, so it binds every process.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from sennit.core.clock import Clock
from sennit.core.grouped_changes import GroupedChanges
from sennit.errors import UsageError
from sennit.journal.details import Amounts
from sennit.journal.records import dumps
from sennit.journal.shared import SharedValues, Space

T = TypeVar("T")

HELD_FOR = 600
"""After this many seconds, what a call holds counts as spent, since its worker must have died."""


@dataclass
class Account:
    """An account is what has been spent against one cap, or against the limits of one family of runs."""

    cost: int | float = 0
    tokens: int | float = 0
    held: dict[str, Amounts] = field(default_factory=dict)
    """This has the most that each call in flight can cost, and the time `until` which that is held."""
    counts: Amounts = field(default_factory=dict)
    """These count `model_calls`, and a family's `steps`, `retries` and `seconds`."""
    bounds: Amounts = field(default_factory=dict)
    """These are a family's limits. Those of a cap are kept with the other caps."""

    def spent(self, limit: str) -> float:
        """Return how much of a limit has been used, without what is held."""
        return getattr(self, limit) if limit in ("cost", "tokens") else self.counts.get(limit, 0)

    def add(self, limit: str, amount: float) -> None:
        total = round(self.spent(limit) + amount, 12)
        if limit in ("cost", "tokens"):
            setattr(self, limit, total)
        else:
            self.counts[limit] = total


SPENT = Space("spent", Account)


class AccountName(NamedTuple):
    """An account's name says whose spending it counts, and over which period."""

    tenant: str
    period: str
    which: str
    """This is the thread, the date, or what `family_account` makes of a run."""

    @property
    def key(self) -> str:
        return dumps(list(self))


class Balance:
    """A balance is an account while it is being changed, with a running total of what is held."""

    def __init__(self, account: Account, now: float) -> None:
        self.account, self._now = account, now
        self._held: Counter[str] = Counter()
        for amounts in account.held.values():
            self._held.update(amounts)
        for call in [call for call, amounts in account.held.items() if amounts["until"] <= now]:
            self.settle(call, None)

    def left(self, limit: str, bounds: Amounts) -> float:
        """Return how much of a limit is neither spent nor held."""
        return round(bounds.get(limit, math.inf) - self.account.spent(limit) - self._held[limit], 12)

    def hold(self, call: str, amounts: Amounts) -> None:
        self.account.held[call] = amounts = amounts | {"until": self._now + HELD_FOR}
        self._held.update(amounts)

    def settle(self, call: str, spent: Amounts | None) -> None:
        """Swap what a call holds for what it has spent. With None, all that it held counts as spent."""
        if (held := self.account.held.pop(call, None)) is not None:
            self._held.subtract(held)
            for limit, amount in (held if spent is None else spent).items():
                if limit != "until":
                    self.account.add(limit, amount)


class Ledger(GroupedChanges[Callable[[Balance], Any]]):
    """A ledger makes one worker's changes to one account, in the order in which they were asked for."""

    def __init__(self, accounts: SharedValues[Account], key: str, clock: Clock) -> None:
        super().__init__()
        self._accounts, self._key, self._clock = accounts, key, clock

    def change(self, change: Callable[[Balance], T]) -> "asyncio.Future[T]":
        """Return what `change` gives, once its work is stored. It is called again if another worker wins.

        A change is made even if its future is cancelled.
        """
        return self._add(change)

    async def _store(self, changes: list[Callable[[Balance], Any]]) -> list[Any]:
        while True:
            seen = await self._accounts.read(self._key)
            before = seen.value or Account()
            balance = Balance(deepcopy(before), self._clock.now())
            results = [_result_or_error(change, balance) for change in changes]
            if balance.account == before or await self._accounts.replace(seen, balance.account):
                return results


def _result_or_error(change: Callable[[Balance], T], balance: Balance) -> T | UsageError:
    """Keep one call's mistake, such as a model with no price, from failing the others of its group."""
    try:
        return change(balance)
    except UsageError as error:
        return error
