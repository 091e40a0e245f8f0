"""Merges the items of a thread's runs in time order, and reads only the journals that one page needs.

A run that waits goes on after later ones have come and gone. But none of its items is older than its start or
newer than its end, so the runs' rows tell which journals can have an item for a page.
"""

from collections.abc import AsyncIterator, Collection
from dataclasses import replace

from sennit.core.caller import Caller
from sennit.errors import UsageError
from sennit.journal.branches import left_behind
from sennit.journal.run_ids import public_id
from sennit.journal.store import Filter, RunRow, Store
from sennit.runtime.queries import page_size
from sennit.runtime.threads import Threads
from sennit.runtime.transcript.items import Place, TranscriptItem, TranscriptReader

_RUNS_AT_ONCE = 100


async def read_transcript(
    store: Store,
    thread: str,
    after: TranscriptItem | str | None,
    limit: int,
    caller: Caller | None = None,
    tenant: str | None = None,
    *,
    roles: Collection[str] | None = None,
) -> list[TranscriptItem]:
    """Return a page of a thread's current branch. `roles` opens private fields, as it does in RunQueries."""
    limit, start = page_size(limit), _place_of(after)
    found = await Threads(store, caller, tenant).find(thread)
    user = None if caller is None or caller.is_operator else caller.id
    where = Filter(found.tenant, thread, user, active_since=start.at / 1e6 if start else None)
    replaced = await left_behind(store, found.tenant, thread)
    reader = TranscriptReader(store, caller, roles)
    page: list[tuple[Place, TranscriptItem]] = []
    has_passed_start = False
    async for rows in _oldest_first(store, where):
        # Runs that were submitted together may be stored in another order than that of their times.
        if len(page) == limit and all(row.first.at >= page[-1][0].at for row in rows):
            break
        for row in rows:
            if row.id not in replaced and (len(page) < limit or row.first.at < page[-1][0].at):
                items = await reader.items_of(row)
                page += [each for each in items if not start or _follows(each[0], start, has_passed_start)]
                # The sort is stable, so items with equal times stay in the order of their runs.
                page = sorted(page, key=lambda each: each[0].at)[:limit]
            has_passed_start |= start is not None and public_id(row.id) == start.run_id
    return [item for _, item in page]


async def _oldest_first(store: Store, where: Filter) -> AsyncIterator[list[RunRow]]:
    where = replace(where, oldest_first=True, limit=_RUNS_AT_ONCE)
    while rows := await store.runs(where):
        yield rows
        where = replace(where, after=rows[-1].id)


def _follows(place: Place, start: Place, is_of_later_run: bool) -> bool:
    if place.run_id == start.run_id:
        return place > start
    return place.at > start.at or (place.at == start.at and is_of_later_run)


def _place_of(after: TranscriptItem | str | None) -> Place | None:
    if after is None:
        return None
    if place := Place.parse(after.id if isinstance(after, TranscriptItem) else after):
        return place
    raise UsageError(f"`after` is {after!r:.80}. Give the last item of the page before, or its `id`.")
