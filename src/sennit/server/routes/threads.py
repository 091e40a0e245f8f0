"""Gives the routes that list, read, name and delete threads. A thread's id may hold slashes."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import FiniteFloat, TypeAdapter, ValidationError

from sennit.client import wire
from sennit.journal.store import ThreadRow
from sennit.runtime.threads import Threads
from sennit.server.context import Authenticated, Limit, page

router = APIRouter(tags=["threads"])

After = Annotated[str | None, Query(max_length=2048, description="A page's `next`, or its last item's id.")]
_CURSOR = TypeAdapter(tuple[FiniteFloat, str, str])


@router.get("/threads", response_model=wire.Page[wire.ThreadSummary])
async def list_threads(ctx: Authenticated, after: After = None, limit: Limit = 100) -> Any:
    """List the caller's threads, the latest active first."""
    threads = Threads(ctx.rt.store, ctx.who.caller, ctx.tenant)
    found = [wire.ThreadSummary(**vars(thread)) for thread in await threads.page(_place(after), limit)]
    return page(found, limit, found[-1].cursor() if found else None)


@router.get("/threads/{thread:path}/transcript", response_model=wire.Page[wire.TranscriptItem])
async def get_transcript(
    ctx: Authenticated, thread: str, after: After = None, limit: Limit = 100, newest_first: bool = False
) -> Any:
    """List what was said on a thread, in time order. A user gets only their own part of it."""
    items = await ctx.rt.transcript(
        thread, after=after, limit=limit, newest_first=newest_first, caller=ctx.who.caller, tenant=ctx.tenant
    )
    return page([vars(item) for item in items], limit, items[-1].id if items else None)


@router.put("/threads/{thread:path}/title")
async def set_title(ctx: Authenticated, thread: str, body: wire.Title) -> wire.ThreadSummary:
    """Give a thread a title of one line, or remove its title with null."""
    changed = await ctx.rt.set_title(thread, body.title, caller=ctx.who.caller, tenant=ctx.tenant)
    return wire.ThreadSummary(**vars(changed))


@router.delete("/threads/{thread:path}", status_code=204)
async def delete_thread(ctx: Authenticated, thread: str) -> None:
    """Hide a thread and its runs from its user for good. Operators still see it, until it is erased."""
    await ctx.rt.delete_thread(thread, caller=ctx.who.caller, tenant=ctx.tenant)


def _place(after: str | None) -> ThreadRow | str | None:
    """Read a cursor. Anything else is a thread's id."""
    try:
        active_at, tenant, thread = _CURSOR.validate_json(after or "")
    except ValidationError:
        return after
    return ThreadRow(tenant, thread, None, active_at)
