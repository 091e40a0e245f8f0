"""Gives operators the routes for statistics, charts, settings and breakers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Annotated, Any

from fastapi import APIRouter, Query

from sennit import ops
from sennit.client import wire
from sennit.core.setting_labels import DEFAULT, is_made_from
from sennit.core.settings import Declaration
from sennit.errors import Forbidden, NotFound
from sennit.journal.private import HIDDEN
from sennit.journal.store import Grouping
from sennit.ops.settings import declarations
from sennit.ops.statistics import Bucket, Stats, series
from sennit.server.context import Authenticated, RequestContext

router = APIRouter(tags=["operating"])

Hours = Annotated[float, Query(gt=0.01, le=24 * 366, description="How far back to look.")]


@dataclass
class Series:
    """A series holds the figures behind the console's charts, with the oldest period first."""

    buckets: list[Bucket]


@dataclass
class SettingState:
    """The state of a setting is its declaration, its current variants and the changes so far."""

    name: str
    schema: dict[str, Any]
    default: Any
    variants: Sequence[ops.Variant]
    history: list[ops.Change] = field(default_factory=list)
    chosen_labels: list[str] = field(default_factory=list)
    """These labels of its variants were chosen by a person. The others follow from their values."""


@dataclass
class BreakerState:
    """The state of a breaker says whether it is open, and until when."""

    name: str
    next_probe: datetime | None
    """It is null while the breaker is closed."""


@router.get("/stats")
async def get_stats(ctx: Authenticated, by: Grouping = "runnable", hours: Hours = 24) -> list[Stats]:
    ctx.who.require("operator")
    return await ops.stats(ctx.rt, by, since=timedelta(hours=hours), tenant=ctx.who.tenant)


@router.get("/series")
async def get_series(
    ctx: Authenticated, hours: Hours = 24, buckets: Annotated[int, Query(ge=1, le=200)] = 24
) -> Series:
    """Sum up runs by the time at which they started, without forks and replays."""
    ctx.who.require("operator")
    return Series(await series(ctx.rt, ctx.who.tenant, span=hours * 3600, buckets=buckets))


def _is_open_to(ctx: RequestContext, setting: Declaration) -> bool:
    clearance = ctx.queries.clearance
    return clearance is None or all(not set(labels).isdisjoint(clearance) for labels in setting.labels)


@router.get("/settings")
async def list_settings(ctx: Authenticated) -> list[SettingState]:
    """List the settings as they are for the caller's tenant."""
    ctx.who.require("operator")
    rt, tenant = ctx.rt, ctx.who.tenant
    declared = await declarations(rt)
    return [
        SettingState(
            name,
            declared[name].schema,
            declared[name].default,
            variants,
            await ops.setting_history(rt, name, tenant=tenant),
            [v.label for v in variants if v.label != DEFAULT and not is_made_from(v.label, v.value)],
        )
        if _is_open_to(ctx, declared[name])
        else SettingState(name, {}, HIDDEN, [])
        for name, variants in (await ops.settings(rt, tenant=tenant)).items()
    ]


@router.put("/settings/{name}", status_code=204)
async def change_setting(ctx: Authenticated, name: str, body: wire.Split) -> None:
    """Change a setting for the caller's tenant alone. A single variant sets a plain value."""
    ctx.who.require("operator")
    if (declaration := (await declarations(ctx.rt)).get(name)) is None:
        raise NotFound(f"There is no setting named {name!r:.100}. List the settings.")
    if not _is_open_to(ctx, declaration):
        raise Forbidden(f"The setting {name!r} has private parts. Change it with a role that opens them.")
    variants = [ops.Variant(variant.label or "", variant.value, variant.weight) for variant in body.variants]
    await ops.split_setting(ctx.rt, name, variants, by=ctx.who.id, tenant=ctx.who.tenant)


@router.get("/breakers")
async def list_breakers(ctx: Authenticated) -> list[BreakerState]:
    ctx.who.require("operator")
    return [BreakerState(*breaker) for breaker in (await ops.breakers(ctx.rt)).items()]


@router.post("/breakers/{name}/close", status_code=204)
async def close_breaker(ctx: Authenticated, name: str) -> None:
    """Close a breaker. All tenants share it, so this needs an admin."""
    ctx.who.require("admin")
    await ops.close_breaker(ctx.rt, name)
