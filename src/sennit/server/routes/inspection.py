"""Gives operators the routes that inspect, compare, fork and replay runs."""

from typing import Annotated, Any

from fastapi import APIRouter, Query

from sennit import audit
from sennit.client import wire
from sennit.journal.codec import shown
from sennit.journal.records import dumps
from sennit.server.actions import settled_view
from sennit.server.context import Authenticated, Seq, Wait
from sennit.server.raw import RawEvent, raw_event
from sennit.server.under_way import UnderWay, under_way

router = APIRouter(prefix="/runs/{run_id}", tags=["looking back"])


@router.get("/state")
async def get_state(
    ctx: Authenticated, run_id: str, at: Annotated[int | None, Query(ge=1, le=2**31)] = None
) -> list[audit.Scope]:
    """List the scopes that are open at an event, or at the last one."""
    await ctx.find_as_operator(run_id)
    return await audit.state(ctx.rt, run_id, at, ctx.who.caller, tenant=ctx.tenant)


@router.get("/visit")
async def get_visit(ctx: Authenticated, run_id: str, path: str) -> audit.Visit:
    """Give the state that the node at a path read, the item of its Send, and the state that it left."""
    await ctx.find_as_operator(run_id)
    return await audit.visit(ctx.rt, run_id, path, ctx.who.caller, tenant=ctx.tenant)


@router.get("/visit/raw")
async def get_raw_visit(ctx: Authenticated, run_id: str, path: str) -> dict[str, str]:
    """Give what the node at a path was called with as JSON text, under `item` or else under `state`."""
    visit = await get_visit(ctx, run_id, path)
    return {"item": dumps(visit.item)} if visit.is_sent else {"state": dumps(visit.state)}


@router.get("/raw")
async def get_raw_event(ctx: Authenticated, run_id: str, seq: Seq) -> RawEvent:
    """Give an event's value as the JSON text that is stored."""
    return await raw_event(ctx, await ctx.find_as_operator(run_id), seq)


@router.get("/under_way")
async def get_under_way(ctx: Authenticated, run_id: str) -> UnderWay:
    """List the calls that are at work now, if this server is executing the run."""
    return under_way(ctx, await ctx.find_as_operator(run_id))


@router.get("/writes")
async def list_writes(ctx: Authenticated, run_id: str, field: str) -> list[audit.Write]:
    """List who changed a graph's field, when, and from what."""
    await ctx.find_as_operator(run_id)
    return await audit.writes(ctx.rt, run_id, field, ctx.who.caller, tenant=ctx.tenant)


@router.get("/prompt")
async def get_prompt(ctx: Authenticated, run_id: str, seq: Seq) -> dict[str, Any]:
    """Give what the model was sent for a `model` or `reserved` event, with each message's source."""
    await ctx.find_as_operator(run_id)
    request = await ctx.rt.prompt(run_id, seq, caller=ctx.who.caller, tenant=ctx.tenant)
    return shown(request, "a prompt")[0]  # type: ignore[no-any-return]


@router.get("/diff")
async def get_diff(ctx: Authenticated, run_id: str, other: str) -> audit.Diff:
    """Say how another run differs from this one in route, output and cost."""
    await ctx.find_as_operator(run_id)
    await ctx.find_as_operator(other)
    return await audit.diff(ctx.rt, run_id, other, ctx.who.caller, tenant=ctx.tenant)


@router.post("/fork")
async def fork_run(ctx: Authenticated, run_id: str, body: wire.Fork, wait: Wait = 0) -> wire.Run:
    """Start a new run from one of this run's events."""
    await ctx.find_as_operator(run_id)
    await ctx.service.admit(ctx.who)
    fork = await ctx.rt.fork(run_id, **dict(body), wait=False, caller=ctx.who.caller, tenant=ctx.tenant)
    return await settled_view(ctx, await ctx.find_in(fork.tenant, fork.id), wait)


@router.post("/replay")
async def replay_run(ctx: Authenticated, run_id: str, body: wire.Replay, wait: Wait = 0) -> wire.Run:
    """Replay a run under today's code. A model is replaced through a Setting that chooses it."""
    await ctx.find_as_operator(run_id)
    await ctx.service.admit(ctx.who)
    replay = await ctx.rt.replay(run_id, **dict(body), wait=False, caller=ctx.who.caller, tenant=ctx.tenant)
    return await settled_view(ctx, await ctx.find_in(replay.tenant, replay.id), wait)
