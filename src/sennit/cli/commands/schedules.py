"""Gives the commands that add, list and remove cron schedules."""

from typing import Annotated

import typer

from sennit import ops
from sennit.cli import options as opt
from sennit.cli import output, values
from sennit.cli.context import Context, with_context
from sennit.cli.output import moment
from sennit.cli.user_code import load
from sennit.core.caller import DEFAULT_TENANT

app = typer.Typer(rich_markup_mode=None)
schedules = typer.Typer(help="Add, list and remove cron schedules.", rich_markup_mode=None)
app.add_typer(schedules, name="schedules")


@schedules.command("add")
def add_schedule(
    name: opt.Name,
    cron: Annotated[str, typer.Argument(metavar="CRON", help="Such as '0 9 * * MON'.")],
    source: opt.Source,
    input: Annotated[str | None, typer.Argument(metavar="INPUT", help="JSON, text or @FILE.")] = None,
    runnable: opt.RunnableName = None,
    zone: Annotated[str, typer.Option(metavar="NAME", help="Such as Asia/Shanghai.")] = "UTC",
    thread: opt.Thread = None,
    tenant: opt.Tenant = None,
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """Add or replace a schedule. Any worker fires its ticks."""
    code = load(source)
    ctx = Context(store, json, code, advances=False)

    async def work() -> None:
        value = values.input_for(chosen := code.pick(runnable), input, None)
        added = await ops.schedule(
            ctx.rt, name, cron, chosen, value, zone=zone, thread=thread, tenant=tenant or DEFAULT_TENANT
        )
        output.note(f"It needs a worker: {ctx.command('worker', source)}")
        ctx.print_result(added, f"{name} next starts {added.runnable} at {_next(added)}.")

    ctx.exit_after(work)


@schedules.command("list")
@with_context(tenant=opt.Tenant)
async def list_schedules(ctx: Context) -> None:
    """Print each schedule with its next tick."""
    found = await ops.schedules(ctx.rt, tenant=ctx.tenant)
    has_tenants = any(s.tenant != DEFAULT_TENANT for s in found)
    rows = []
    for s in found:
        cells = {"SCHEDULE": s.name, "CRON": s.cron, "ZONE": s.zone, "RUNS": s.runnable, "NEXT": _next(s)}
        rows.append((s, cells | ({"TENANT": s.tenant} if has_tenants else {})))
    ctx.print_rows(rows, "No schedules.")


@schedules.command("remove")
@with_context(tenant=opt.TenantOfName)
async def remove_schedule(ctx: Context, name: opt.Name) -> None:
    """Remove a schedule. The runs that it has started go on."""
    await ops.unschedule(ctx.rt, output.safe(name), tenant=ctx.tenant)
    ctx.print_result({"name": name, "removed": True}, f"The schedule {name} is removed.")


def _next(schedule: ops.Schedule) -> str:
    """Format the next tick in local time, and name the zone, as that may not be the schedule's."""
    return f"{moment(schedule.next)} {schedule.next.astimezone():%Z}"
