"""Makes the limits that a user has set hold for a run together with all its descendants.

The first `spawn` under a run's limits, or under a `with Limits` block, opens an account for them. From then
on the run and its descendants spend from that account as well as from their own budgets.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from functools import partial
from hashlib import sha256
from typing import NoReturn, TypeVar

from sennit.core.accounts import SPENT, AccountName, Balance, Ledger
from sennit.core.budgets import Budget, limit_blocks
from sennit.core.execution import Execution
from sennit.core.scope import Scope
from sennit.errors import LimitReached
from sennit.journal.details import Amounts
from sennit.journal.run_ids import public_id
from sennit.journal.store import RunRow

T = TypeVar("T")
log = logging.getLogger("sennit")

FAMILY = "family"
"""This is the period in the name of a family's account."""


class _Opened(set[Budget]):
    """These are the budgets whose accounts this execution has brought up to date."""


def family_account(run: RunRow, block: str = "") -> str:
    """Name the account of a run's limits, which its successors share, or that of one of its blocks.

    The name is a hash, since it goes into other runs and an id or a path may tell something private.
    """
    series = sha256((run.continues or public_id(run.id)).encode()).hexdigest()[:20]
    return f"{series}.{sha256((run.id + block).encode()).hexdigest()[:12]}" if block else series


def change(execution: Execution, name: AccountName, how: Callable[[Balance], T]) -> "asyncio.Future[T]":
    """Change an account through this worker's ledger for it."""
    assert execution.durable is not None
    ledgers = execution.worker.ledgers
    if (ledger := ledgers.get(name)) is None:
        ledger = ledgers[name] = Ledger(SPENT.on(execution.durable.store), name.key, execution.clock)
    return ledger.change(how)


def accounts_over(execution: Execution, budgets: Iterable[Budget]) -> list[AccountName]:
    """Return the accounts that bind a call under these budgets, the outermost first."""
    if execution.durable is None or execution.is_dry:
        return []
    row = execution.durable.row
    own = (family_account(row, budget.block) for budget in budgets if budget.is_shared)
    return [AccountName(row.tenant, FAMILY, which) for which in (*execution.budget.inherited, *own)]


async def share_with_a_child(scope: Scope) -> list[str]:
    """Open the accounts of the limits around a `spawn`, and return all those that the child must heed."""
    execution = scope.execution
    assert execution.durable is not None
    row, opened = execution.durable.row, execution.locals.of(_Opened)
    new = [budget for budget in scope.budgets() if budget.has_given_bounds and budget not in opened]
    await execution.stored(asyncio.gather(*(open_account(execution, budget) for budget in new)))
    opened.update(new)
    # A run with no limits is listed too, since a resume may give it some.
    blocks = [family_account(row, budget.block) for budget in limit_blocks.get()]
    return [*_accounts_of_ancestors(row), family_account(row), *blocks]


def _accounts_of_ancestors(run: RunRow) -> list[str]:
    return run.first.details()["family"]["accounts"] if run.parent else []


def open_account(execution: Execution, budget: Budget, also: Amounts | None = None) -> "asyncio.Future[None]":
    """Give an account its budget's bounds, and count at least what that has spent, and `also` this."""
    assert execution.durable is not None
    row, now = execution.durable.row, execution.clock.now()
    used, budget.time_counted_until = budget.used(now), now
    bounds = {limit: bound for limit, bound in budget.given.items() if bound is not None}
    budget.has_children = True

    def update(balance: Balance) -> None:
        balance.account.bounds = bounds
        for limit, amount in used.items():
            counted = -balance.left(limit, {limit: 0})
            balance.account.add(limit, max(amount + (also or {}).get(limit, 0) - counted, 0))

    return change(execution, AccountName(row.tenant, FAMILY, family_account(row, budget.block)), update)


async def join_family(execution: Execution) -> None:
    """Find out which accounts bind a run that has just been read, and how much time they leave it."""
    assert execution.durable is not None
    row, budget = execution.durable.row, execution.budget
    budget.leave_accounts()
    if execution.is_dry:
        return
    if budget.is_shared:  # a resume may have changed its bounds
        await open_account(execution, budget)
    listed = _accounts_of_ancestors(row)
    for which in (*listed, *([family_account(row)] if budget.is_shared else ())):
        name = AccountName(row.tenant, FAMILY, which)
        bounds, seconds_left = await change(execution, name, partial(_take_up, row.id))
        if bounds and which in listed:
            budget.inherited += (which,)
        budget.come_under(which, bounds, seconds_left, execution.clock.now())


def _take_up(run_id: str, balance: Balance) -> tuple[Amounts, float]:
    """Count what a run held in an earlier execution as spent, so that others need not wait for it."""
    for call in [call for call in balance.account.held if call.startswith(holder_prefix(run_id))]:
        balance.settle(call, None)
    return balance.account.bounds, balance.left("seconds", balance.account.bounds)


def holder_prefix(run_id: str) -> str:
    """Return how the names of a run's calls begin in an account."""
    return sha256(run_id.encode()).hexdigest()[:10]


async def count_active_time(execution: Execution) -> None:
    """Add the time of an execution that is ending to its accounts, if one of them limits `seconds`."""
    budget = execution.budget
    if "seconds" in budget.family_limits or "seconds" in budget.given:
        took = execution.clock.now() - budget.time_counted_until
        for name in accounts_over(execution, [budget]):
            await change(execution, name, lambda balance: balance.account.add("seconds", took))


async def count_a_step(scope: Scope) -> None:
    """Count a step in its family's accounts, and warn a run that is nearing its default limit."""
    execution, budget = scope.execution, scope.execution.budget
    if budget.spent.steps == budget.many_steps and "steps" not in budget.given and "steps" in budget.bounds:
        log.warning(
            "Run %s has taken %d of its %d steps. If it is meant to go on, call `sennit.continue_as_new`.",
            *(execution.run_id, budget.spent.steps, budget.max_steps),
        )
    if error := await take_one(scope, "steps"):
        for each in scope.budgets():
            each.spent.steps -= 1
        await refuse(scope, error)


async def take_one(scope: Scope, limit: str) -> LimitReached | None:
    """Count one of `steps` or `retries` in the call's accounts, or return the error if one has none left."""
    execution = scope.execution
    bounded = [
        name
        for name in accounts_over(execution, scope.budgets())
        if limit in execution.budget.family_limits or any(limit in budget.given for budget in scope.budgets())
    ]
    for done, name in enumerate(bounded):
        if spent := await execution.stored(change(execution, name, partial(_take_one, limit))):
            for earlier in bounded[:done]:
                await execution.stored(change(execution, earlier, lambda it: it.account.add(limit, -1)))
            return family_limit_reached(name, limit, *spent, scope.name)
    return None


def _take_one(limit: str, balance: Balance) -> tuple[float, float] | None:
    account = balance.account
    if balance.left(limit, account.bounds) < 1:
        return account.bounds[limit], account.spent(limit)
    account.add(limit, 1)
    return None


def family_limit_reached(
    name: AccountName, limit: str, bound: float, spent: float, call: str
) -> LimitReached:
    is_a_blocks = "." in name.which
    fix = (
        "Raise it in its `with Limits(...)` block."
        if is_a_blocks
        else "Resume the run that has it with a higher one."
    )
    error = LimitReached(
        f"The limit {limit}={bound:g}, which a run shares with its children, leaves no room for {call!r} "
        f"({spent:g} spent). {fix}"
    )
    error.account = name.which
    return error


def binds_the_run(execution: Execution, error: Exception) -> bool:
    """Tell whether an error is that of an account which the whole run is under, and not just a block."""
    assert execution.durable is not None
    accounts = (*execution.budget.inherited, family_account(execution.durable.row))
    return isinstance(error, LimitReached) and error.account in accounts


async def refuse(scope: Scope, error: LimitReached) -> NoReturn:
    """Halt the run at a cap or its family's limit. That of its own `with Limits` block may be caught."""
    if error.account is None or binds_the_run(scope.execution, error):
        await scope.halt(error)
    raise error
