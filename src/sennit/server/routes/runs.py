"""Gives the routes that start, read and steer runs."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query
from starlette.responses import StreamingResponse

from sennit.client import wire
from sennit.core.deltas import Delta
from sennit.errors import Conflict
from sennit.interop.admission import input_type_for, refuse_addresses
from sennit.journal import kinds
from sennit.journal.paths import CallPath
from sennit.journal.records import dumps
from sennit.journal.store import RunRow
from sennit.runtime.replay_targets import in_replacement_order
from sennit.runtime.views import Event
from sennit.server.actions import limits_of, schema_of, settled_view, start
from sennit.server.context import Authenticated, Limit, RequestContext, Seq, Text, Wait, page
from sennit.server.streams import event_for, event_stream, frame, is_voice, may_see

router = APIRouter(tags=["runs"])


_STREAMED = {
    "description": "This is the data of each event.",
    "anyOf": [
        *(item.model_json_schema() for item in (wire.Event, *wire.LIVE_ITEMS.values())),
        {"$ref": "#/components/schemas/Run"},
    ],
}
_LIVE_FIELDS = {
    kind: [name for name in model.model_fields if name != "seq"] for kind, model in wire.LIVE_ITEMS.items()
}
"""A token's frame has the fields of its model, but is written without one, which would take twice as long."""


@dataclass
class Kind:
    """This is what a client must know of a kind of record to build a tree of calls from events."""

    ends_call: bool
    begins_wait: bool
    drops_call: bool
    of_call: str
    """For a note, this is the kind of the call that it shows to be under way, if it tells."""
    idle_before: bool
    """No worker had the run just before such a record."""
    idle_after: bool
    replace_rank: int | None
    """In a replay's `replace`, a name means the call of the lowest rank. Null cannot be replaced."""


@router.get("/kinds")
async def list_kinds(ctx: Authenticated) -> dict[str, Kind]:
    """List the kinds of record that this server knows. Any other kind ends its call."""
    known = kinds.all_kinds()
    ranks = {kind: rank for rank, kind in enumerate(in_replacement_order(known))}
    return {
        kind.name: Kind(
            ends_call=kind.ends_call,
            begins_wait=kind.begins_wait,
            drops_call=kind.drops_call,
            of_call=kind.of_call,
            idle_before=kind in kinds.IDLE_BEFORE,
            idle_after=kind in kinds.IDLE_AFTER,
            replace_rank=ranks.get(kind),
        )
        for kind in known
    }


@router.get("/runnables")
async def list_runnables(ctx: Authenticated) -> list[wire.Runnable]:
    """List what can be started, with the schemas of its input and output."""
    return [
        wire.Runnable(
            name=name,
            kind=runnable.kind,
            description=runnable.description,
            input_schema=schema_of(input_type_for(ctx.who.caller, runnable)),
            output_schema=schema_of(runnable.output_type),
        )
        for name, runnable in ctx.service.exposed.items()
    ]


@router.post("/runs")
async def start_run(
    ctx: Authenticated,
    body: wire.Start,
    wait: Wait = 0,
    if_new: Annotated[bool, Query(description="Refuse with 409 if the `id` has a run already.")] = False,
) -> wire.Run:
    """Start a run, and reply once it is stored. The same `id` twice is one run."""
    asked_at = int(ctx.rt.clock.now() * 1e6)
    row = await start(ctx, body)
    # A look before the start would miss an earlier request that is just being committed.
    if if_new and row.first.at < asked_at:
        raise Conflict(f"An earlier request has started the run {body.id!r}. Read it, or choose another id.")
    return await settled_view(ctx, row, wait)


@router.get("/runs", response_model=wire.Page[wire.RunSummary])
async def list_runs(
    ctx: Authenticated,
    status: wire.Status | None = None,
    thread: Text = None,
    runnable: Text = None,
    parent: Annotated[Text, Query(description="Only the children of the run with this id.")] = None,
    search: Annotated[
        Text, Query(description="Words that must all be in the id, the thread or the input's public values.")
    ] = None,
    after: Annotated[str | None, Query(max_length=2048)] = None,
    limit: Limit = 100,
) -> Any:
    """List the caller's runs, newest first."""
    last = None if after is None else await ctx.find_cursor(after)
    of_parent = None if parent is None else await ctx.find(parent)
    rows = await ctx.queries.runs(
        status, thread, name=runnable, text=search, parent=of_parent, after=last, limit=limit
    )
    return page([await ctx.summary(row) for row in rows], limit, ctx.cursor(rows[-1]) if rows else None)


@router.get("/runs/{run_id}")
async def get_run(ctx: Authenticated, run_id: str, wait: Wait = 0) -> wire.Run:
    """Read a run, with its output, error and open questions."""
    return await settled_view(ctx, await ctx.find(run_id), wait)


@router.get(
    "/runs/{run_id}/events",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {"schema": _STREAMED}}}},
)
async def stream_run(
    ctx: Authenticated,
    run_id: str,
    after: Seq = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=2**31)] = None,
    only: Literal["records", "answer"] | None = None,
    through_waits: bool = False,
) -> StreamingResponse:
    """Stream Events, and what models are writing, until the run ends or, without `through_waits`, waits.

    An Event's id is its `seq`. With `only=answer` there are just the answer's Deltas, and then the Run.
    """
    row = await ctx.find(run_id)
    position = after if last_event_id is None else last_event_id
    return event_stream(ctx, _frames(ctx, row, position, only, through_waits))


async def _frames(
    ctx: RequestContext, row: RunRow, after: int, only: str | None, through_waits: bool
) -> AsyncGenerator[str, None]:
    path, names = "", CallPath().names
    async for item in ctx.stream(row, after, through_waits=through_waits):
        if isinstance(item, Event):
            if only != "answer":
                yield frame((await event_for(ctx, item, row)).model_dump_json(exclude_unset=True), item.seq)
        elif may_see(ctx, row, item) and (
            only is None or (only == "answer" and isinstance(item, Delta) and is_voice(row, item))
        ):
            if item.path != path:
                path, names = item.path, CallPath.parse(item.path).names
            fields = _LIVE_FIELDS[item.kind]
            yield frame(dumps({name: names if name == "names" else getattr(item, name) for name in fields}))
    if only == "answer":
        yield frame((await ctx.view(await ctx.reread(row))).model_dump_json())


@router.get("/runs/{run_id}/records", response_model=wire.Page[wire.Event], response_model_exclude_unset=True)
async def list_records(
    ctx: Authenticated, run_id: str, after: Seq = 0, limit: Annotated[int, Query(ge=1, le=10_000)] = 1000
) -> Any:
    """List the events that are committed so far, as pages of JSON."""
    row = await ctx.find(run_id)
    records, queries = await ctx.rt.store.records(row.id, after, limit), ctx.queries
    events = [await event_for(ctx, queries.event(row, record), row) for record in records]
    return page(events, limit, str(records[-1].seq) if records else None)


@router.post("/runs/{run_id}/cancel")
async def cancel_run(ctx: Authenticated, run_id: str) -> wire.Run:
    """End a run or its latest successor for good, unless it is done, with its attached children."""
    await ctx.cancel(await ctx.find_latest(run_id))
    return await ctx.view(await ctx.find_latest(run_id))


@router.post("/runs/{run_id}/resume")
async def resume_run(
    ctx: Authenticated, run_id: str, body: wire.Resume | None = None, wait: Wait = 0
) -> wire.Run:
    """Queue a failed run again. Only an operator may change limits or accept changed code."""
    await ctx.find_latest(run_id)
    body = body or wire.Resume()
    limits = limits_of(body.limits, None)
    await ctx.rt.resume(
        run_id, limits, accept_changes=body.accept_changes, caller=ctx.who.caller, tenant=ctx.tenant
    )
    return await settled_view(ctx, await ctx.find_latest(run_id), wait)


@router.post("/runs/{run_id}/messages", status_code=204)
async def send_message(ctx: Authenticated, run_id: str, body: wire.Answer) -> None:
    """Send a message to the run's agent or chat, or to `sennit.receive()`."""
    await ctx.find_latest(run_id)
    refuse_addresses(ctx.who.caller, body.value)
    await ctx.rt.send(run_id, body.value, caller=ctx.who.caller, tenant=ctx.tenant)
