"""Reads and changes the breakers and spending caps, which bind every process on a store."""

from datetime import UTC, datetime
from typing import Any, Literal

from sennit.core.accounts import SPENT, Account, AccountName
from sennit.core.breakers import BREAKERS, BreakerState, wake_held_runs
from sennit.core.caller import DEFAULT_TENANT, check_name
from sennit.core.caps import CAPS, CAPS_KEY, Caps, caps_of, day_of
from sennit.core.limits import Limits, bounds_of
from sennit.errors import NotFound, check_choice, suggest
from sennit.runtime.runtime import Runtime

Period = Literal["thread", "day"]


async def breakers(rt: Runtime) -> dict[str, datetime | None]:
    """Return each breaker that has seen a failure, with the time of its next probe if it is open."""
    until = {name: state.open_until for name, state in (await BREAKERS.on(rt.store).all()).items()}
    return {name: datetime.fromtimestamp(moment, UTC) if moment else None for name, moment in until.items()}


async def close_breaker(rt: Runtime, name: str) -> None:
    """Let calls through again, and wake the runs that wait for the breaker, in every tenant."""
    if not await BREAKERS.on(rt.store).update(name, lambda state: state and BreakerState(state.opened)):
        raise NotFound(f"No breaker named {name!r} has seen a failure. {suggest(name, await breakers(rt))}")
    await wake_held_runs(rt.store, name)


async def set_cap(
    rt: Runtime,
    per: Period,
    *,
    cost: float | None = None,
    tokens: int | None = None,
    tenant: str | None = None,
) -> None:
    """Cap what each thread, or each tenant in a day (UTC), spends on models from now on.

    A `tenant`'s own cap takes the place of the one for all. With neither amount, the cap is removed.
    """
    check_choice(per, "A cap's `per`", Period)
    if tenant is not None:  # an empty name would set the cap of all tenants
        check_name(tenant, "A cap's tenant")
    bounds = {
        name: bound
        for name, bound in bounds_of(Limits(cost=cost, tokens=tokens), 0).items()
        if bound is not None
    }

    def with_this_cap(before: Caps | None) -> Caps | None:
        periods = (before or {}).get(tenant or "", {}) | {per: bounds}
        tenants = (before or {}) | {tenant or "": {period: its for period, its in periods.items() if its}}
        return {name: its for name, its in tenants.items() if its} or None

    await CAPS.on(rt.store).update(CAPS_KEY, with_this_cap)


async def spending(rt: Runtime, tenant: str = DEFAULT_TENANT, thread: str | None = None) -> dict[str, Any]:
    """Return the `cap` on a thread, or else on the tenant's day, and what has been `spent` against it."""
    period, which = ("day", day_of(rt.clock.now())) if thread is None else ("thread", thread)
    cap = caps_of(tenant, await CAPS.on(rt.store).get(CAPS_KEY) or {}).get(period, {})
    account = await SPENT.on(rt.store).get(AccountName(tenant, period, which).key) or Account()
    return {"cap": cap, "spent": {"cost": account.cost, "tokens": account.tokens}}
