"""Gives the route that publishes an event to the runs that wait for it."""

from uuid import uuid4

from fastapi import APIRouter

from sennit.client import wire
from sennit.server.context import Authenticated

router = APIRouter(tags=["events"])


@router.post("/events")
async def publish_event(ctx: Authenticated, body: wire.Publish) -> wire.Published:
    """Store an event for the `wait_for` of the tenant's runs. The same `id` twice is one event."""
    ctx.who.require("operator")
    id = f"e_{uuid4().hex[:20]}" if body.id is None else body.id
    is_new = await ctx.rt.publish(body.name, body.value, id, caller=ctx.who.caller, tenant=ctx.tenant)
    return wire.Published(id=id, is_new=is_new)
