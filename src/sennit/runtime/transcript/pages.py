"""Merges the items of a thread's runs in time order, and reads only the journals that one page needs.

A run that waits goes on after later ones have come and gone. But none of its items is older than its start or
newer than its end, so the runs' rows tell which journals can have an item for a page.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from sennit.core.caller import Caller
from sennit.errors import UsageError
from sennit.journal.branches import left_behind
from sennit.journal.run_ids import public_id, root_of
from sennit.journal.store import Filter, RunRow, Store
from sennit.runtime.access import is_for_end_user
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
    newest_first: bool = False,
    as_chat: bool = False,
) -> list[TranscriptItem]:
    """Return a page of a thread's current branch. `roles` opens private fields, as it does in RunQueries."""
    limit, start = page_size(limit), _place_of(after)
    found = await Threads(store, caller, tenant).find(thread)
    user = None if caller is None or caller.is_operator else caller.id
    reader = TranscriptReader(store, caller, roles, as_chat=as_chat)
    page = _Page(reader, await left_behind(store, found.tenant, thread), start, limit, newest_first)
    where = Filter(found.tenant, thread, user, limit=_RUNS_AT_ONCE)
    await (_fill_backwards if newest_first else _fill_forwards)(page, store, where)
    if as_chat:
        await _add_childrens_questions(page, store, Filter(found.tenant, owner=user, root_thread=thread))
    return [item for _, item in page.items]


@dataclass
class _Page:
    """A page takes runs in its own direction, and keeps the first `limit` of their items after `start`."""

    reader: TranscriptReader
    replaced: set[str]
    start: Place | None
    limit: int
    newest_first: bool
    items: list[tuple[Place, TranscriptItem]] = field(default_factory=list)
    has_passed_start: bool = False

    @property
    def ends_at(self) -> int | None:
        """Return the time of its last item, once it is full."""
        return self.items[-1][0].at if len(self.items) == self.limit else None

    async def take(self, row: RunRow, *, may_have_items: bool) -> None:
        if may_have_items and row.id not in self.replaced:
            self.add(await self.reader.items_of(row))
        self.has_passed_start |= self.start is not None and public_id(row.id) == self.start.run_id

    def add(self, items: list[tuple[Place, TranscriptItem]]) -> None:
        ordered = reversed(items) if self.newest_first else items
        self.items += [each for each in ordered if self._is_after_start(each[0])]
        # The sort is stable, so items with equal times stay in the order of their runs.
        self.items.sort(key=lambda each: each[0].at, reverse=self.newest_first)
        del self.items[self.limit :]

    def _is_after_start(self, place: Place) -> bool:
        if self.start is None:
            return True
        if place.at == self.start.at and place.run_id != self.start.run_id:
            return self.has_passed_start
        return place < self.start if self.newest_first else place > self.start


async def _fill_forwards(page: _Page, store: Store, where: Filter) -> None:
    def may_have_items(row: RunRow) -> bool:
        return page.ends_at is None or row.first.at < page.ends_at

    where = replace(where, oldest_first=True, active_since=page.start.at / 1e6 if page.start else None)
    # Runs that were submitted together may be stored in another order than that of their times.
    while any(map(may_have_items, rows := await store.runs(where))):
        for row in rows:
            await page.take(row, may_have_items=may_have_items(row))
        where = replace(where, after=rows[-1].id)


async def _fill_backwards(page: _Page, store: Store, where: Filter) -> None:
    def may_have_items(row: RunRow) -> bool:
        starts_in_time = page.start is None or row.first.at <= page.start.at
        ends_in_time = page.ends_at is None or row.ended_at is None or row.last.at > page.ends_at
        return starts_in_time and ends_in_time

    # A run of any age may have waited until lately, so the store is asked until it has none left.
    while rows := await store.runs(where):
        for row in rows:
            await page.take(row, may_have_items=may_have_items(row))
        active_since = None if page.ends_at is None else page.ends_at / 1e6
        where = replace(where, after=rows[-1].id, active_since=active_since)


async def _add_childrens_questions(page: _Page, store: Store, where: Filter) -> None:
    """Add what a thread's child runs have asked the user, and the answers, as items of their roots."""
    asked = await store.questions(replace(where, answered=None))  # one that has expired was asked too
    for key in dict.fromkeys(question.run_id for question in asked if is_for_end_user(question)):
        if (child := await store.run(key)) is None:
            continue
        root = await root_of(store, child)
        if root.thread is not None and root.id not in page.replaced:
            items = [each for each in await page.reader.items_of(child) if each[1].question_id]
            page.add([(place, replace(item, run_id=public_id(root.id))) for place, item in items])


def _place_of(after: TranscriptItem | str | None) -> Place | None:
    if after is None:
        return None
    if place := Place.parse(after.id if isinstance(after, TranscriptItem) else after):
        return place
    raise UsageError(f"`after` is {after!r:.80}. Give the last item of the page before, or its `id`.")
