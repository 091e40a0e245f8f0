"""Caps what a thread, or a tenant in a day, may spend. Caps live in the store, and bind every process."""

from datetime import UTC, datetime

from sennit.core.accounts import AccountName
from sennit.core.execution import Execution
from sennit.core.shared import shared_values
from sennit.journal.details import Amounts
from sennit.journal.shared import Space

Caps = dict[str, dict[str, dict[str, int | float]]]
"""These are the most `cost` and `tokens`, by tenant ("" for all) and then by "thread" or "day"."""

CAPS = Space("caps", Caps)
CAPS_KEY = "caps"
"""All the caps are one value, so that a model call needs only one read to find that there are none."""


def day_of(moment: float) -> str:
    """Return the date of a moment in UTC, which names the day's account."""
    return datetime.fromtimestamp(moment, UTC).date().isoformat()


def caps_of(tenant: str, caps: Caps) -> dict[str, dict[str, int | float]]:
    """Return a tenant's caps by period. Its own go before those for all."""
    return caps.get("", {}) | caps.get(tenant, {})


async def caps_on(execution: Execution) -> dict[AccountName, Amounts]:
    """Return the caps that apply to a run now, by their accounts. A child spends on its family's thread."""
    if execution.durable is None or (stored := await shared_values(execution, CAPS).get(CAPS_KEY)) is None:
        return {}
    row = execution.durable.row
    caps = caps_of(row.tenant, stored)
    periods = {"thread": row.thread or row.root_thread, "day": day_of(execution.clock.now())}
    return {
        AccountName(row.tenant, period, which): caps[period]
        for period, which in periods.items()
        if which and caps.get(period)
    }
