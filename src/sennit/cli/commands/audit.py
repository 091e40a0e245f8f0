"""Gives the commands that export and verify runs, save their files, and remove them for good."""

import asyncio
import json
import os
from typing import Annotated

import typer

from sennit import audit
from sennit.cli import options as opt
from sennit.cli import output, values
from sennit.cli.context import Context, Inspector, with_context
from sennit.cli.output import ExitCode, counted
from sennit.core.caller import DEFAULT_TENANT
from sennit.errors import UsageError

app = typer.Typer(rich_markup_mode=None)


@app.command()
@with_context(roles=opt.Roles, tenant=opt.TenantOfName)
async def export(
    ctx: Context,
    run_id: opt.RunId,
    path: Annotated[str | None, typer.Argument(metavar="FILE", help="A new file. Default: stdout.")] = None,
) -> None:
    """Write a run as a JSON audit file."""
    data = await audit.export(ctx.rt, run_id, await ctx.inspector(run_id))
    last_hash = data["run"]["records"][-1]["hash"]
    if path is None:
        output.json_line(data)
    else:
        try:
            with open(os.path.expanduser(path), "x", encoding="utf-8") as file:
                file.write(f"{json.dumps(data, ensure_ascii=False, indent=1)}\n")
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}. Name a new file.") from None
        if ctx.as_json:
            output.json_line({"file": path, "redacted": data["redacted"], "last_hash": last_hash})
    output.note(f"Exported run {run_id}. Its last hash is {last_hash}.")
    if data["redacted"]:
        output.note(
            "It is redacted, so it cannot be replayed or wholly verified. --role opens private fields."
        )


@app.command()
@with_context(roles=opt.Roles, tenant=opt.TenantOfName)
async def download(
    ctx: Context,
    run_id: opt.RunId,
    sha256: Annotated[str, typer.Argument(metavar="HASH", help="The `$file` of a file in the run.")],
    path: Annotated[str, typer.Argument(metavar="FILE", help="A new file.")],
) -> None:
    """Save one of a run's files."""
    if os.path.lexists(target := os.path.expanduser(path)):
        raise UsageError(f"{path} exists already, and was left as it is. Name a new file.")
    file = await ctx.rt.download(run_id, sha256, caller=await ctx.inspector(run_id))
    try:
        await asyncio.to_thread(file.save, target)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Check its folder and disk.") from None
    ctx.print_result({"file": path, "size": file.size}, f"Saved {file.size:,} bytes as {path}.")


@app.command()
def verify(
    what: Annotated[
        str | None,
        typer.Argument(metavar="RUN|FILE", help="A run, audit file or archive. Default: all runs."),
    ] = None,
    last_hash: Annotated[
        str | None, typer.Option(metavar="HASH", help="From an earlier check; it must still be in the chain.")
    ] = None,
    tenant: opt.TenantOfName = None,
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """Check the hash chain, and name the first altered record."""
    if what is not None and (os.path.exists(os.path.expanduser(what)) or what.endswith((".json", ".gz"))):
        ctx, file, run_id = Context(":memory:", json), what, None
    else:
        ctx, file, run_id = Context(store, json, tenant=tenant), None, what

    async def work() -> ExitCode:
        if run_id is not None:
            await ctx.find(run_id)
        found = await audit.verify(file or ctx.rt, run_id, last_hash=last_hash, tenant=ctx.tenant)
        for result in found:
            if ctx.as_json:
                output.json_line(result)
            elif result.problem:
                output.line(f"{result.run_id}: ALTERED. {result.problem}")
            else:
                hidden = (
                    f", of which {len(result.unchecked):,} redacted and not checked"
                    if result.unchecked
                    else ""
                )
                verdict = "partly verified" if hidden else "intact"
                records = counted(result.records, "record")
                output.line(f"{result.run_id}: {verdict}, {records}{hidden}. Last hash {result.last_hash}")
        altered = sum(bool(result.problem) for result in found)
        if len(found) != 1:
            output.note(f"Checked {counted(len(found), 'run')}: {altered:,} altered.")
        return ExitCode.FAILED if altered else ExitCode.OK

    ctx.exit_after(work)


@app.command()
@with_context()
async def prune(
    ctx: Context,
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Since a run ended: 90d, 12h, 30m or 10s.")],
    archive: Annotated[str | None, typer.Option(metavar="FOLDER", help="Write the runs there first.")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Failed runs too.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    tenant: opt.Tenant = None,
) -> None:
    """Archive and remove runs that ended long ago."""
    age = values.age(older_than)
    if archive == "":
        raise UsageError("--archive is empty. Name a folder, or leave it out to keep no archive.")
    caller = None if tenant is None else Inspector("operator", tenant)
    pruned = await audit.prune(ctx.rt, age, archive=archive, failed=failed, dry_run=dry_run, caller=caller)
    if ctx.as_json:
        output.json_line(pruned)
    else:
        for name in pruned.runs if dry_run else pruned.files:
            output.line(str(name))
    spared = f" Spared {len(pruned.spared):,} that unfinished runs need." if pruned.spared else ""
    output.note(f"{'Would remove' if dry_run else 'Removed'} {counted(len(pruned.runs), 'run')}.{spared}")


@app.command()
@with_context()
async def erase(
    ctx: Context,
    thread: Annotated[str | None, typer.Argument(metavar="THREAD", help="A thread's id.")] = None,
    user: Annotated[str | None, typer.Option("--user", metavar="ID", help="Erase this user instead.")] = None,
    tenant: opt.Tenant = None,
) -> None:
    """Remove one thread, or one user, wholly and for good."""
    tenant = DEFAULT_TENANT if tenant is None else tenant
    operator = Inspector("operator", tenant)
    if thread is not None and user is None:
        kind, name, runs = "thread", thread, await audit.erase(ctx.rt, thread, caller=operator)
    elif user is not None and thread is None:
        kind, name, runs = "user", user, await audit.erase_user(ctx.rt, user, caller=operator)
    else:
        raise UsageError("Say what to erase: give either a thread's id, or --user with a user's id.")
    text = f"Erased the {kind} {name!r} of the tenant {tenant!r}: {counted(len(runs), 'run')}."
    ctx.print_result({kind: name, "tenant": tenant, "runs": runs}, text)
    if not runs:
        output.note("It had no runs. If you expected some, check its id and --tenant.")
