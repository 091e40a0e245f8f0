"""Lists, names and deletes threads under the access rules. A user has those on which they have had a run."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from sennit.core.caller import Caller, check_name
from sennit.errors import Forbidden, NotFound, UsageError
from sennit.journal.branches import left_behind
from sennit.journal.owners import is_or_acts_for
from sennit.journal.store import Filter, RunRow, Status, Store, ThreadRow
from sennit.runtime import access
from sennit.runtime.queries import page_size
from sennit.runtime.transcript.texts import message_text, without_envelope
from sennit.runtime.views import event_view

UNFINISHED: tuple[Status, ...] = ("running", "queued", "waiting")
_PREVIEW_LENGTH = 120


@dataclass(frozen=True)
class ThreadSummary:
    """A summary is one conversation as a list shows it."""

    id: str
    title: str | None
    updated_at: datetime
    """One of its runs last started, ended or began to wait at this time."""
    status: Status
    """It is running, queued or waiting while any of its runs is, and otherwise as its latest run."""
    tenant: str = field(repr=False)
    owner: str | None = field(repr=False)
    """This is the id of the caller who began it, or None if trusted code did."""
    deleted: bool = field(repr=False)
    """Its user has deleted it, so only operators and trusted code see it."""
    preview: str = field(repr=False)
    """This is the start of its first message, with nothing private, for a list to show if it has no title."""


class Threads:
    """These are the threads of one caller. `tenant` confines trusted code to one tenant."""

    def __init__(self, store: Store, caller: Caller | None = None, tenant: str | None = None) -> None:
        self._store, self._caller = store, caller
        self._user = None if caller is None or caller.is_operator else caller.id
        tenant = access.tenant_in_scope(caller, tenant)
        self._visible = Filter(tenant, owner=self._user, without_hidden=self._user is not None)

    async def find(self, thread: str) -> ThreadRow:
        """Return a thread of the caller's. Another's gets the same error as none, so ids cannot be probed."""
        rows = (
            await self._store.threads(replace(self._visible, thread=thread)) if access.is_name(thread) else []
        )
        if len(rows) > 1:
            raise access.several_tenants("thread", thread, [row.tenant for row in rows])
        if not rows:
            raise NotFound(f"There is no thread {thread!r:.100}. List the threads to find its id.")
        return rows[0]

    async def page(self, after: ThreadSummary | ThreadRow | str | None, limit: int) -> list[ThreadSummary]:
        """Return the threads behind `after`, the latest active first."""
        where = replace(self._visible, limit=page_size(limit))
        if isinstance(after, str):
            after = await self.find(after)
        elif isinstance(after, ThreadSummary):
            after = ThreadRow(after.tenant, after.id, after.owner, after.updated_at.timestamp())
        elif not isinstance(after, ThreadRow | None):
            raise UsageError(f"`after` is {after!r:.80}. Give the last thread of the page before, or its id.")
        return [await self.summary(row) for row in await self._store.threads(where, after)]

    async def set_title(self, thread: str, title: str | None) -> ThreadSummary:
        row = await self._find_to_change(thread)
        title = None if title is None else check_name(title, f"The title of thread {thread!r}")
        await self._store.set_title(row.tenant, row.name, title)
        return await self.summary(row._replace(title=title))

    async def delete(self, thread: str, cancel: Callable[[RunRow], Awaitable[None]]) -> None:
        """Hide a thread from its user, and cancel the runs that wait for that user's answer."""
        row = await self._find_to_change(thread)
        # Hiding comes last, so that a user can repeat a call that was cut short.
        for run in await self._asking_its_user(row):
            await cancel(run)
        await self._store.hide(row.tenant, row.name)

    async def _find_to_change(self, thread: str) -> ThreadRow:
        row = await self.find(thread)
        if self._user is not None and not is_or_acts_for(self._user, row.owner):
            raise Forbidden(f"Only the caller who began thread {thread!r}, or an operator, may change it.")
        return row

    async def _asking_its_user(self, thread: ThreadRow) -> list[RunRow]:
        store = self._store
        questions = await store.questions(Filter(thread.tenant, thread.name))
        for child in await store.runs(Filter(thread.tenant, root_thread=thread.name, status="waiting")):
            questions += await store.questions(Filter(run_id=child.id))
        keys = dict.fromkeys(asked.run_id for asked in questions if access.is_for_end_user(asked))
        return [run for key in keys if (run := await store.run(key)) and run.owner == thread.owner]

    async def summary(self, row: ThreadRow) -> ThreadSummary:
        updated_at, status = datetime.fromtimestamp(row.active_at, UTC), await self._status_of(row)
        preview = await self._preview_of(row)
        return ThreadSummary(
            row.name, row.title, updated_at, status, row.tenant, row.owner, row.is_hidden, preview
        )

    async def _preview_of(self, row: ThreadRow) -> str:
        replaced = await left_behind(self._store, row.tenant, row.name)
        where = Filter(row.tenant, row.name, self._user, oldest_first=True, limit=len(replaced) + 1)
        first = next((run for run in await self._store.runs(where) if run.id not in replaced), None)
        input = without_envelope(event_view(first.first, ()).value) if first else None
        return "" if input is None else " ".join(message_text(input)[:_PREVIEW_LENGTH].split())

    async def _status_of(self, row: ThreadRow) -> Status:
        where = Filter(row.tenant, row.name, self._user, limit=1)
        for status in UNFINISHED:
            if await self._store.runs(replace(where, status=status)):
                return status
        latest = await self._store.runs(where)
        return latest[0].status if latest else "done"
