"""Gives the commands that copy a run, by a fork or a replay, and compare two runs."""

import json
from dataclasses import asdict
from typing import Annotated, Any

import typer

from sennit import audit
from sennit.cli import options as opt
from sennit.cli import output, report
from sennit.cli.context import Context, operator, with_context
from sennit.cli.output import ExitCode
from sennit.cli.user_code import load
from sennit.errors import UsageError
from sennit.models.llm import LLM

app = typer.Typer(rich_markup_mode=None)

StyleCode = Annotated[
    str | None,
    typer.Option("--code", metavar="FILE:NAME", help="Code that declares record kinds of its own."),
]

Live = Annotated[bool, typer.Option("--live", help="Fire new effects without asking.")]

MaybeSource = Annotated[
    str | None, typer.Argument(metavar="FILE:NAME", help="The code. Without it, a worker runs the copy.")
]


@app.command()
def fork(
    run_id: opt.RunId,
    at: Annotated[int, typer.Option(metavar="SEQ", help="The last event to keep.")],
    source: MaybeSource = None,
    edits: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="FIELD=VALUE", help="Edit the state: JSON or text. May be repeated."),
    ] = None,
    live: Live = False,
    by: opt.By = None,
    role: opt.Roles = None,
    tenant: opt.TenantOfName = None,
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """Start a new run from an event of an old one."""
    state = _pairs(edits, "--set")
    ctx = Context(store, json, load(source) if source else None, roles=role, tenant=tenant)

    async def work() -> ExitCode:
        caller = operator(by, ctx.check_code(await ctx.find(run_id)).tenant)
        copy = await ctx.rt.fork(run_id, at, state, effects="live" if live else "reuse", caller=caller)
        run = await ctx.view(await ctx.find(copy.id, copy.tenant))
        return await report.print_outcome(ctx, run, accepted="Forked.")

    ctx.exit_after(work)


@app.command()
def replay(
    run_id: opt.RunId,
    source: opt.Source,
    replace: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="Of a step, node, agent, setting or question, or one call's path. May be repeated.",
        ),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="[AGENT=]PROVIDER:NAME", help="Another model, for one agent or for all."),
    ] = None,
    rerun: Annotated[
        list[str] | None,
        typer.Option(metavar="STEP", help="Run this step, or the call at this path, again. May be repeated."),
    ] = None,
    live: Live = False,
    by: opt.By = None,
    role: opt.Roles = None,
    tenant: opt.TenantOfName = None,
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """Run an old run again under today's code, and print the diff."""
    changes = _pairs(replace, "--replace")
    changes |= {
        agent or "model": LLM(spec) for agent, _, spec in (each.rpartition("=") for each in model or ())
    }
    ctx = Context(store, json, load(source), roles=role, tenant=tenant)

    async def work() -> ExitCode:
        caller = operator(by, ctx.check_code(await ctx.find(run_id)).tenant)
        copy = await ctx.rt.replay(
            run_id, changes, rerun=rerun or [], effects="live" if live else "reuse", caller=caller
        )
        await _print_diff(ctx, run_id, copy.id)
        run = await ctx.view(await ctx.find(copy.id, copy.tenant))
        if lines := report.failure_advice(ctx, run) if run.error else await report.waiting_lines(ctx, run):
            output.note("\n".join(lines))
        return ExitCode.FAILED if run.status in ("failed", "cancelled") else ExitCode.OK

    ctx.exit_after(work)


@app.command()
@with_context(code=StyleCode, roles=opt.Roles, tenant=opt.TenantOfName)
async def diff(
    ctx: Context,
    run_id: opt.RunId,
    other: Annotated[str, typer.Argument(metavar="OTHER", help="Another run's id.")],
) -> None:
    """Compare the route, output and cost of two runs."""
    await _print_diff(ctx, run_id, other)


async def _print_diff(ctx: Context, a: str, b: str) -> None:
    caller = await ctx.inspector(a)
    if (await ctx.find(b)).tenant != caller.tenant:
        raise UsageError(f"The runs {a} and {b} belong to different tenants. Compare runs of one.")
    found = await audit.diff(ctx.rt, a, b, caller)
    ctx.print_result(asdict(found) | {"is_same": found.is_same}, str(found))


def _pairs(given: list[str] | None, option: str) -> dict[str, Any]:
    """Parse each NAME=VALUE. A value is JSON if it can be read so, and otherwise text."""
    found = {}
    for pair in given or ():
        name, equals, text = pair.partition("=")
        if not name or not equals:
            raise UsageError(f"{option} is {pair!r:.80}. Write NAME=VALUE.")
        try:
            found[name] = json.loads(text)
        except (ValueError, RecursionError) as error:
            if text.lstrip().startswith(("{", "[")):
                fix = "Check its quotes. Text that starts with a bracket goes in double quotes."
                raise UsageError(f"The value for {name!r} is not valid JSON: {error}. {fix}") from None
            found[name] = text
    return found
