"""Gives the commands that start, list, steer, resume and cancel runs."""

from typing import Annotated, Literal

import typer

from sennit.cli import batch, output, report, values
from sennit.cli import options as opt
from sennit.cli.context import Context, operator, with_context
from sennit.cli.options import with_limits, with_temporal
from sennit.cli.output import ExitCode, moment
from sennit.cli.paging import paged
from sennit.cli.user_code import load
from sennit.core.caller import DEFAULT_TENANT, check_name
from sennit.core.limits import Limits
from sennit.errors import Conflict, UsageError
from sennit.journal.json_schema import Schema
from sennit.journal.store import RunRow
from sennit.ops.forms import parse
from sennit.runtime.temporal import Temporal

app = typer.Typer(rich_markup_mode=None)

DEFAULT_LIMIT = 50


@app.command()
@with_limits
@with_temporal
def run(
    source: opt.Source,
    input: Annotated[
        str | None, typer.Argument(metavar="INPUT", help="JSON or text; @FILE reads a file, and - stdin.")
    ] = None,
    file: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Give a file as the input, or beside INPUT. Repeat it for more."),
    ] = None,
    runnable: opt.RunnableName = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The same id twice is one run.")
    ] = None,
    thread: opt.Thread = None,
    replacing: Annotated[
        str | None, typer.Option(metavar="RUN", help="Take the thread back to just before this run first.")
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="WHEN", help="Start later: in 30m, 2h or 7d, or at 2040-12-31T09:00."),
    ] = None,
    tenant: opt.Tenant = None,
    priority: Annotated[
        int,
        typer.Option(min=-1000, max=1000, metavar="N", help="Of runs that are due, the highest goes first."),
    ] = 0,
    context: Annotated[
        str | None, typer.Option(metavar="JSON", help="An object for `sennit.current().context`, or @FILE.")
    ] = None,
    each: Annotated[
        str | None, typer.Option(metavar="FILE", help="Run once for each row of a CSV or JSON Lines file.")
    ] = None,
    column: Annotated[
        str | None, typer.Option(metavar="NAME", help="With --each: the column that is the whole input.")
    ] = None,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="Of --each, @FILE or stdin.")] = "utf-8",
    decimal: Annotated[Literal[".", ","] | None, typer.Option(help="With --each: the decimal mark.")] = None,
    concurrency: Annotated[
        int, typer.Option(min=1, max=1000, metavar="N", help="With --each: how many rows run at once.")
    ] = 16,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="With --each: resume the rows that failed before.")
    ] = False,
    new_rows: Annotated[
        bool, typer.Option("--new-rows", help="With --each: rows whose columns have changed are new work.")
    ] = False,
    limits: Limits | None = None,
    role: opt.Roles = None,
    store: opt.Store = None,
    temporal: Temporal | None = None,
    json: opt.Json = False,
) -> None:
    """Run one input, or each row of a file."""
    if each is not None and (input is not None or id is not None or file):
        raise UsageError("--each takes its inputs and ids from the rows. Leave out INPUT, --file and --id.")
    if replacing is not None and (each is not None or thread is None):
        raise UsageError("--replacing puts one run in another's place. Give --thread, and leave out --each.")
    if each is None and (column or decimal or retry_failed or new_rows):
        raise UsageError("--column, --decimal, --new-rows and --retry-failed go with --each FILE.")
    code = load(source)
    given = None if context is None else values.context_of(context, encoding)
    when = values.start_time(at)
    start = batch.Start(code.pick(runnable), thread, tenant, limits, priority, given, replacing, when)
    ctx = Context(store, json, code, roles=role, creates=True, temporal=temporal)
    if each is not None:
        jobs = batch.read_jobs(start, each, column, encoding, decimal)
        ctx.exit_after(lambda: batch.run_each(ctx, start, jobs, concurrency, retry_failed, new_rows))
    if file:
        value = values.input_with_files(start.runnable, input, file, encoding)
    else:
        value = values.input_for(start.runnable, input, encoding)

    async def work() -> ExitCode:
        if id is not None and await ctx.queries(tenant or DEFAULT_TENANT).own(check_name(id, "--id")):
            output.note(
                f"Run {id} exists already, and keeps the input, context and limits that it began with."
            )
        return await report.print_outcome(ctx, await ctx.carry_on(await start(ctx, value, id)))

    ctx.exit_after(work)


@app.command()
@with_context(roles=opt.Roles)
async def runs(
    ctx: Context,
    status: Annotated[
        Literal["queued", "running", "waiting", "done", "failed", "cancelled"] | None,
        typer.Option(help="Only runs in this state."),
    ] = None,
    thread: opt.Thread = None,
    parent: Annotated[str | None, typer.Option(metavar="RUN", help="Only this run's children.")] = None,
    search: Annotated[
        str | None,
        typer.Option(metavar="WORDS", help="Only runs with all these in their id, thread or input."),
    ] = None,
    tenant: opt.Tenant = None,
    limit: opt.Limit = None,
) -> None:
    """List runs, newest first."""
    of_parent = None if parent is None else await ctx.find(parent, tenant)

    async def read(last: RunRow | None, most: int) -> list[RunRow]:
        return await ctx.queries(tenant).runs(
            status, thread, text=search, parent=of_parent, after=last, limit=most
        )

    if ctx.as_json:
        async for row in paged(read, limit):
            output.json_line(report.run_data(await ctx.view(row)))
        return
    limit = limit or DEFAULT_LIMIT
    rows = [row async for row in paged(read, limit + 1)]  # one more tells whether there are others
    table = [
        {
            "RUN": run.id,
            "NAME": run.name,
            "STATUS": run.status,
            "TENANT": "" if run.tenant == DEFAULT_TENANT else run.tenant,
            "THREAD": run.thread or "",
            "PARENT": "" if parent else run.parent or "",
            "STARTED": moment(run.created_at),
            "SPENT": ", ".join(report.spending(run.usage)),
            "RESULT": report.outcome_line(run, 50),
        }
        for run in [await ctx.view(row) for row in rows[:limit]]
    ]
    if not table:
        output.note("No runs.")
        return
    header = [name for name in table[0] if any(cells[name] for cells in table)]
    output.table(header, [[cells[name] for name in header] for cells in table])
    if len(rows) > limit:
        output.note(f"These are the newest {limit}. Ask for more with --limit.")


@app.command()
@with_context(tenant=opt.TenantOfName)
async def send(
    ctx: Context,
    run_id: opt.RunId,
    message: Annotated[
        str, typer.Argument(metavar="MESSAGE", help="JSON or text; @FILE reads a file, and - stdin.")
    ],
    by: opt.By = None,
) -> None:
    """Send a message to a run's agent or chat, or to `receive()`."""
    row = await ctx.find_latest(run_id)
    value = parse(values.text_of(message, None), Schema({}), "The message")
    await ctx.rt.send(run_id, value, caller=operator(by, row.tenant))
    ctx.print_result({"id": run_id, "sent": value}, f"The message is in the inbox of run {run_id}.")


@app.command()
@with_limits
def resume(
    run_id: opt.RunId,
    source: Annotated[str | None, typer.Argument(metavar="FILE:NAME", help="The same as --code.")] = None,
    code: opt.Code = None,
    accept_changes: Annotated[
        bool, typer.Option("--accept-changes", help="Give up what the changed code no longer reaches.")
    ] = False,
    limits: Limits | None = None,
    by: opt.By = None,
    role: opt.Roles = None,
    tenant: opt.TenantOfName = None,
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """Queue a failed run again, or raise its limits."""
    if source and code:
        raise UsageError(f"The code is given twice, as {source!r} and {code!r}. Leave one out.")
    source = code or source
    ctx = Context(store, json, load(source) if source else None, roles=role, tenant=tenant)

    async def work() -> ExitCode:
        row = ctx.check_code(await ctx.find_latest(run_id))
        await ctx.rt.resume(run_id, limits, accept_changes=accept_changes, caller=operator(by, row.tenant))
        return await report.print_outcome(ctx, await ctx.carry_on(row), accepted="Resumed.")

    ctx.exit_after(work)


@app.command()
@with_context(roles=opt.Roles, tenant=opt.TenantOfName)
async def cancel(ctx: Context, run_id: opt.RunId, by: opt.By = None) -> None:
    """End a run for good, and close its questions."""
    row = await ctx.find_latest(run_id)
    await ctx.rt.cancel(run_id, caller=operator(by, row.tenant))
    run = await ctx.view(await ctx.latest(row))
    if run.status == "done":
        raise Conflict(f"Run {run_id} is done already, so it cannot be cancelled.")
    if ctx.as_json:
        output.json_line(report.run_data(run))
    elif run.status == "cancelled":
        output.line("\n".join([f"Run {run_id} is cancelled.", *report.doubt_lines(run)]))
    elif run.status == "waiting" and run.questions:
        why = f"Run {run_id} is not cancelled yet: it needs an answer before it can undo its effects."
        output.line("\n".join([why, *await report.waiting_lines(ctx, run)]))
    else:
        output.line(f"Run {run_id} is {run.status}. The worker that has it, or takes it next, will stop it.")
