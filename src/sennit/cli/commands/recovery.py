"""Gives the commands for before a deploy and after an outage: `check` and `recover`."""

import asyncio
from collections import Counter
from datetime import datetime
from typing import Annotated, TypedDict

import typer

from sennit import ops
from sennit.cli import options as opt
from sennit.cli import output, report, values
from sennit.cli.context import Context, author
from sennit.cli.output import ExitCode, counted, one_line, tally
from sennit.cli.user_code import load
from sennit.ops.recovery import failed_for, resume_each
from sennit.runtime.views import Run

app = typer.Typer(rich_markup_mode=None)

_AT_ONCE = 16


class _Selection(TypedDict):
    runnable: str | None
    since: datetime | float | None
    tenant: str | None


@app.command()
def check(source: opt.Source, store: opt.Store = None, json: opt.Json = False) -> None:
    """Tell which waiting runs this code would break. It changes nothing."""
    ctx = Context(store, json, load(source), advances=False)

    async def work() -> ExitCode:
        verdicts = await ops.check(ctx.rt)
        for verdict in verdicts:
            if ctx.as_json:
                output.json_line(verdict)
            elif verdict.result != "fine":
                reason = verdict.reason.replace("\n", "\n  ")
                output.line(f"{verdict.run_id} of {verdict.runnable}: {verdict.result}\n  {reason}")
        counts = Counter[str](verdict.result for verdict in verdicts)
        output.note(tally(counts, "waiting or queued run"))
        # A run whose name the code lacks would never be taken up again.
        return ExitCode.FAILED if counts["broken"] or counts["unknown"] else ExitCode.OK

    ctx.exit_after(work)


@app.command()
def recover(
    cause: Annotated[
        str | None,
        typer.Argument(metavar="CAUSE", help="An exception's type or base, or text in its message."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the runs.")] = False,
    runnable: Annotated[str | None, typer.Option(metavar="NAME", help="Only runs of this.")] = None,
    since: opt.Since = None,
    tenant: opt.Tenant = None,
    code: opt.Code = None,
    by: opt.By = None,
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """List why runs have failed, or resume all with one CAUSE."""
    which = _Selection(runnable=runnable, since=values.since(since), tenant=tenant)
    ctx = Context(store, json, load(code) if code else None, advances=cause is not None and not dry_run)
    ctx.exit_after(
        lambda: _list_causes(ctx, which) if cause is None else _resume_all(ctx, cause, which, dry_run, by)
    )


async def _list_causes(ctx: Context, which: _Selection) -> None:
    found = await ops.failure_causes(ctx.rt, **which)
    rows = [
        (c, {"RUNS": f"{c.count:,}", "CAUSE": c.type, "NEWEST": c.run_id, "MESSAGE": one_line(c.message)})
        for c in found
    ]
    ctx.print_rows(rows, "No failed runs.")
    if found:
        output.note(f"Resume those with one cause: {ctx.command('recover', 'CAUSE', with_code=True)}")


async def _resume_all(ctx: Context, cause: str, which: _Selection, dry_run: bool, by: str | None) -> ExitCode:
    rows = await failed_for(ctx.rt, cause, **which)
    if not dry_run:
        rows = await resume_each(ctx.rt, rows, author(by))
    if not rows:
        output.note(f"No run has failed for {cause!r}. List the causes with: {ctx.command('recover')}")
        return ExitCode.OK
    unstarted, counts = iter(rows), Counter[str]()

    async def work() -> None:
        for row in unstarted:
            is_ours = not dry_run and row.name in ctx.rt.runnables
            run = await (ctx.settled(row) if is_ours else ctx.view(await ctx.reread(row)))
            counts[run.status] += 1
            _report(ctx, run)

    await asyncio.gather(*(work() for _ in range(_AT_ONCE if ctx.code and not dry_run else 1)))
    if dry_run:
        output.note(f"{counted(len(rows), 'run')} would be resumed.")
        return ExitCode.OK
    output.note(f"Resumed {tally(counts, 'run')}")
    if counts["queued"]:
        output.note(f"A worker will carry on the queued ones: {ctx.command('worker', 'FILE:NAME')}")
    return ExitCode.FAILED if counts["failed"] else ExitCode.OK


def _report(ctx: Context, run: Run[object]) -> None:
    text = f"{run.id}  {run.name}  {run.status}  {report.outcome_line(run, 100)}".rstrip()
    ctx.print_result(report.run_data(run), text)
