"""Gives the route that says how a run is related to others."""

from collections import Counter
from dataclasses import dataclass

from fastapi import APIRouter

from sennit.client import wire
from sennit.journal.run_ids import public_id
from sennit.journal.series import predecessor_of
from sennit.runtime.families import has_children
from sennit.server.context import Authenticated

router = APIRouter(tags=["runs"])


@dataclass
class Family:
    """This is what a run itself does not tell of its relatives. It has its own `parent` and `successor`."""

    predecessor: str | None
    children: dict[wire.Status, int]


@router.get("/runs/{run_id}/family")
async def get_family(ctx: Authenticated, run_id: str) -> Family:
    """Give the run that this one took over from, and for operators the counts of its children by status."""
    row, store = await ctx.find(run_id), ctx.rt.store
    before, own_id = await predecessor_of(store, row), public_id(row.id)
    descendants = (
        await store.descendants(row.tenant, own_id) if ctx.who.is_operator and has_children(row) else []
    )
    counts = Counter(each.status for each in descendants if each.parent == own_id)
    return Family(public_id(before.id) if before else None, counts)
