"""Gives the commands for circuit breakers and spending caps, which hold calls back across runs."""

from typing import Annotated, Any, Literal

import typer

from sennit import ops
from sennit.cli import options as opt
from sennit.cli import output
from sennit.cli.context import Context, with_context
from sennit.cli.output import counted, dollars, moment
from sennit.core.caller import DEFAULT_TENANT
from sennit.errors import UsageError

app = typer.Typer(rich_markup_mode=None)
breakers = typer.Typer(help="List and close circuit breakers.", rich_markup_mode=None)
app.add_typer(breakers, name="breakers")

caps = typer.Typer(help="Set and show spending caps.", rich_markup_mode=None)
app.add_typer(caps, name="caps")


@breakers.command("list")
@with_context()
async def list_breakers(ctx: Context) -> None:
    """Print each breaker that has seen a failure."""
    rows = [
        (
            {"name": name, "open": bool(probe), "next_probe": probe},
            {"BREAKER": name, "STATE": f"open, with a probe from {moment(probe)}" if probe else "closed"},
        )
        for name, probe in (await ops.breakers(ctx.rt)).items()
    ]
    ctx.print_rows(rows, "No breaker has seen a failure.")


@breakers.command("close")
@with_context()
async def close_breaker(ctx: Context, name: opt.Name) -> None:
    """Let calls through again."""
    await ops.close_breaker(ctx.rt, output.safe(name))
    text = f"{name} is closed. Runs that wait for it go on at the time of its next probe."
    ctx.print_result({"name": name, "open": False, "next_probe": None}, text)


@caps.command("set")
@with_context()
async def set_cap(
    ctx: Context,
    per: Annotated[Literal["day", "thread"], typer.Argument(metavar="day|thread", help="A day is UTC's.")],
    cost: Annotated[float | None, typer.Option(min=0, metavar="USD", help="The cap on cost.")] = None,
    tokens: Annotated[int | None, typer.Option(min=0, metavar="N", help="The cap on tokens.")] = None,
    none: Annotated[bool, typer.Option("--none", help="Remove the cap.")] = False,
    tenant: opt.Tenant = None,
) -> None:
    """Cap what each tenant spends in a day, or each thread."""
    if none == (cost is not None or tokens is not None):
        raise UsageError("Give --cost, --tokens or both, or else --none to remove the cap.")
    await ops.set_cap(ctx.rt, per, cost=cost, tokens=tokens, tenant=tenant)
    cap = {name: bound for name, bound in (("cost", cost), ("tokens", tokens)) if bound is not None}
    text = f"The cap per {per} for {tenant or 'every tenant'} is {_amounts(cap) or 'removed'}."
    ctx.print_result({"per": per, "tenant": tenant, "cap": cap}, text)


@caps.command("show")
@with_context()
async def show_caps(ctx: Context, tenant: opt.Tenant = None, thread: opt.Thread = None) -> None:
    """Print a tenant's caps, and what has been spent against them."""
    rows, tenant = [], tenant or DEFAULT_TENANT
    for per, which in (("day", None), ("thread", thread or "")):
        account = await ops.spending(ctx.rt, tenant, which)
        # Spending is counted only under a cap, and a thread's only if one is named.
        cap, spent = account["cap"], account["spent"] if account["cap"] and which != "" else None
        cells = {"PER": per, "CAP": _amounts(cap) or "none", "SPENT": _amounts(spent or {})}
        rows.append(({"per": per, "tenant": tenant, "cap": cap, "spent": spent}, cells))
    ctx.print_rows(rows, "")


def _amounts(amounts: dict[str, Any]) -> str:
    return " and ".join(dollars(n) if name == "cost" else counted(n, "token") for name, n in amounts.items())
