"""Gives the routes for signing in and out, for a tenant's keys, and for the state of a reload."""

from dataclasses import replace

from fastapi import APIRouter, Request

from sennit.client import wire
from sennit.core.caller import DEFAULT_TENANT
from sennit.ops import keys
from sennit.ops.keys import Key, create_key, revoke_key
from sennit.server.context import Authenticated, Service
from sennit.server.reloading import LoadFailure, Reload

router = APIRouter(tags=["access"])


class Token(wire.Body):
    """A token is that of the printed link, or of the session that it was swapped for."""

    token: str


class Created(wire.Body):
    """A new key comes with its secret, which is shown only this once."""

    secret: str
    key: Key


@router.post("/session")
async def redeem_link(request: Request, body: Token) -> Token:
    """Swap the token of the printed link, once, for that of a session, which lasts seven days."""
    service: Service = request.app.state.service
    return Token(token=service.authenticator.redeem(body.token))


@router.delete("/session", status_code=204)
async def end_session(ctx: Authenticated) -> None:
    """End the session that this request is made with. A key or a JWT is left as it is."""
    if ctx.who.caller is None:
        ctx.service.authenticator.sessions.remove(ctx.who.token)


@router.get("/reload")
async def get_reload(ctx: Authenticated) -> Reload | None:
    """Tell which code a server with `--reload` has, and whether it failed to load. Any other gives null."""
    reload, caller = ctx.service.reload, ctx.who.caller
    if reload and reload.error and caller and "admin" not in caller.roles:
        return replace(reload, error=LoadFailure())
    return reload


@router.get("/me")
async def get_me(ctx: Authenticated) -> wire.Me:
    caller = ctx.who.caller
    return wire.Me(id=ctx.who.id, tenant=ctx.who.tenant, roles=sorted(caller.roles) if caller else ["admin"])


@router.get("/keys")
async def list_keys(ctx: Authenticated) -> list[Key]:
    ctx.who.require("admin")
    return await keys.list_keys(ctx.rt, ctx.who.tenant)


@router.post("/keys")
async def new_key(ctx: Authenticated, body: wire.NewKey) -> Created:
    """Create a key in the admin's own tenant."""
    ctx.who.require("admin")
    secret, key = await create_key(
        ctx.rt, tenant=ctx.who.tenant or DEFAULT_TENANT, roles=body.roles, user=body.user
    )
    return Created(secret=secret, key=key)


@router.delete("/keys/{key_id}", status_code=204)
async def delete_key(ctx: Authenticated, key_id: str) -> None:
    ctx.who.require("admin")
    await revoke_key(ctx.rt, key_id, ctx.who.tenant)
