"""Answers how many runs there were, how many failed, how long they took and what they cost.

A `Reporting` store adds up the tallies that were saved whenever a worker released a run. Only the runs with
no current tallies are measured from their journals, such as those that are running or were upgraded.
"""

import asyncio
import json
import math
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from sennit.audit.reading import PAGE, pages
from sennit.core.clock import Duration, seconds
from sennit.errors import StoreError, check_choice
from sennit.journal.store import Batch, Filter, Grouping, Lease, Reporting, RunRow, Store, Tally
from sennit.journal.usage import Usage
from sennit.runtime.measures import Measures
from sennit.runtime.runtime import Runtime

Since = datetime | Duration | None
"""A `since=` is a point in time, or a duration back from now."""

_RECORDS_AT_ONCE = 1000
_COST_DIGITS = 12
"""Sums are rounded as `Usage` rounds them, so that one run's cost is the same in both."""


@dataclass(frozen=True)
class Stats:
    """This is one row of statistics, which is about the runs or calls that have one name."""

    name: str
    count: int
    """It counts runs for a runnable or a variant, and calls otherwise."""
    failed: int
    failure_rate: float | None
    """This and the percentiles cover only what is done or failed, and are None if nothing is."""
    p50: float | None
    """This is the median time in seconds, without waiting."""
    p95: float | None
    p99: float | None
    tokens: int
    cost: float
    """This and `mean_cost` are only lower bounds if there are `unpriced_calls` or `reserved_tokens`."""
    unpriced_calls: int
    mean_cost: float = 0
    """This is the cost divided by the count."""
    reserved_tokens: int = 0
    """These are held for requests whose bill has not come, such as those that were cancelled."""


@dataclass
class Bucket:
    """A bucket sums up the runs that started in one period of a chart."""

    start: datetime
    runs: int = 0
    failed: int = 0
    cost: float = 0
    """This and `mean_cost` are only lower bounds if there are `unpriced_calls` or `reserved_tokens`."""
    seconds_p50: float | None = None
    """This is the median time from start to end of the runs that are done, waits included."""
    seconds_p95: float | None = None
    unpriced_calls: int = 0
    mean_cost: float | None = None
    """This is the cost divided by the runs, if there are any."""
    reserved_tokens: int = 0


async def stats(
    rt: Runtime, by: Grouping = "runnable", *, since: Since = None, tenant: str | None = None
) -> list[Stats]:
    """Return a row for each name, in order, over the runs started `since` a time or a duration ago.

    A node or an agent has the cost of all that is nested in it. Forks and replays are left out.
    """
    check_choice(by, "`by`", Grouping)
    totals: dict[str, Tally] = {}
    async for tallies in _tallies(rt.store, by, tenant, earliest(rt, since)):
        for tally in tallies:
            totals.setdefault(tally.name, Tally(tally.name)).add(tally)
    if by == "variant":
        _name_variants(list(totals.values()))
    return [_stats_of(tally) for tally in sorted(totals.values(), key=lambda tally: tally.name)]


def _name_variants(tallies: list[Tally]) -> None:
    """Name each by its label, and add its value only where the label has stood for several."""
    names = [tally.name.rpartition("\n") for tally in tallies]
    uses = Counter(label for label, _, _ in names)
    for tally, (label, _, value) in zip(tallies, names, strict=True):
        tally.name = label if uses[label] == 1 else f"{label} ({value})"


async def series(rt: Runtime, tenant: str | None, *, span: float, buckets: int) -> list[Bucket]:
    """Sum up the runs of the last `span` seconds by the time of their start, without forks and replays."""
    since, width = rt.clock.now() - span, span / buckets
    totals = [Tally("") for _ in range(buckets)]
    for period, tally in (await _tallies_by_start(rt.store, tenant, since, width)).items():
        totals[min(period, buckets - 1)].add(tally)  # another machine's clock may be ahead
    return [_bucket_of(total, since + index * width) for index, total in enumerate(totals)]


def earliest(rt: Runtime, since: Since) -> float | None:
    """Return the time that `since` stands for, in seconds since the epoch."""
    if since is None:
        return None
    return since.timestamp() if isinstance(since, datetime) else rt.clock.now() - seconds(since, "`since`")


def percentile(ordered: Sequence[float], percent: int) -> float | None:
    """Return a percentile by nearest rank, so that it is a value that was seen."""
    return ordered[math.ceil(len(ordered) * percent / 100) - 1] if ordered else None


def _percentiles(tally: Tally, *percents: int) -> list[float | None]:
    tally.durations.sort()
    found = (percentile(tally.durations, percent) for percent in percents)
    return [None if microseconds is None else microseconds / 1e6 for microseconds in found]


def _stats_of(tally: Tally) -> Stats:
    rate = tally.failed / len(tally.durations) if tally.durations else None
    p50, p95, p99 = _percentiles(tally, 50, 95, 99)
    cost = round(tally.cost, _COST_DIGITS)
    spent = (tally.tokens, cost, tally.unpriced_calls, _mean_cost(tally) or 0, tally.reserved_tokens)
    return Stats(tally.name, tally.count, tally.failed, rate, p50, p95, p99, *spent)


def _bucket_of(tally: Tally, start: float) -> Bucket:
    p50, p95 = _percentiles(tally, 50, 95)
    cost, moment = round(tally.cost, _COST_DIGITS), datetime.fromtimestamp(start, UTC)
    spent = (tally.unpriced_calls, _mean_cost(tally), tally.reserved_tokens)
    return Bucket(moment, tally.count, tally.failed, cost, p50, p95, *spent)


def _mean_cost(tally: Tally) -> float | None:
    return round(tally.cost / tally.count, _COST_DIGITS) if tally.count else None


async def _tallies(
    store: Store, by: Grouping, tenant: str | None, since: float | None
) -> AsyncIterator[list[Tally]]:
    if not isinstance(store, Reporting):
        async for row in _original_runs(store, tenant, since):
            yield (await _measure(store, row))[by]
        return
    tallies, untallied = await store.tallies(by, tenant, since)
    yield tallies
    for at in range(0, len(untallied), PAGE):
        for tallies in await asyncio.gather(*(_catch_up(store, by, id) for id in untallied[at : at + PAGE])):
            yield tallies


async def _catch_up(store: Store, by: Grouping, run_id: str) -> list[Tally]:
    """Measure a run that has no current tallies, and save them unless a worker has it."""
    if (row := await store.run(run_id)) is None:
        return []
    tallies = await _measure(store, row)
    if row.status != "running":
        with suppress(StoreError):  # a worker has taken the run since, or the store can only be read
            await store.commit(Lease(row.id, row.epoch), Batch(tallies=tallies))
    return tallies[by]


async def _measure(store: Store, row: RunRow) -> dict[Grouping, list[Tally]]:
    measures = Measures()
    for after in range(0, row.last.seq, _RECORDS_AT_ONCE):
        measures.add(await store.records(row.id, after, min(_RECORDS_AT_ONCE, row.last.seq - after)))
    return measures.tallies(row.name, row.status)


async def _tallies_by_start(store: Store, tenant: str | None, since: float, width: float) -> dict[int, Tally]:
    if isinstance(store, Reporting):
        return await store.tallies_by_start(tenant, since, width)
    tallies: dict[int, Tally] = {}
    async for row in _original_runs(store, tenant, since):
        usage = Usage(**json.loads(row.usage))
        tally = Tally("", 1, row.status == "failed", cost=row.cost)
        tally.unpriced_calls, tally.reserved_tokens = usage.unpriced_calls, usage.reserved_tokens
        if row.status == "done" and row.ended_at is not None:
            tally.durations.append(round((row.ended_at - row.started_at) * 1e6))
        tallies.setdefault(int((row.started_at - since) / width), Tally("")).add(tally)
    return tallies


async def _original_runs(store: Store, tenant: str | None, since: float | None) -> AsyncIterator[RunRow]:
    async for rows in pages(store, Filter(tenant, since=since)):
        for row in rows:
            if row.forked_from is None:
                yield row
                await asyncio.sleep(0)  # a store in memory never lets other tasks run
