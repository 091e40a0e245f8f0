"""Gives the commands that copy a whole store, and that make a restored one safe to use."""

import asyncio
from typing import Annotated

import typer

from sennit import audit, ops
from sennit.cli import options as opt
from sennit.cli import output
from sennit.cli.context import Context, with_context
from sennit.cli.output import counted
from sennit.stores.address import without_secrets

app = typer.Typer(rich_markup_mode=None)


@app.command()
@with_context()
async def backup(
    ctx: Context, file: Annotated[str, typer.Argument(metavar="FILE", help="A new file.")]
) -> None:
    """Copy a store while it is in use."""
    await audit.backup(ctx.rt, file)
    ctx.print_result({"file": file}, f"Backed up to {file}.")


@app.command()
@with_context()
async def mark_restored(ctx: Context) -> None:
    """Make a restored database's unfinished runs ask before an effect.

    Run it after restoring a dump, and before starting any worker.
    """
    runs = await audit.mark_restored(ctx.rt)
    text = f"Marked {counted(len(runs), 'unfinished run')}. Each will ask a person before it makes an effect."
    ctx.print_result({"runs": runs}, text)


@app.command()
def migrate(
    source: Annotated[str, typer.Argument(metavar="FILE", help="A SQLite store that nothing uses now.")],
    target: Annotated[str, typer.Argument(metavar="URL", help="postgresql://…, with no runs yet.")],
    json: opt.Json = False,
) -> None:
    """Copy a SQLite store into PostgreSQL, waiting runs included."""
    rows = asyncio.run(ops.migrate(source, target))
    if json:
        output.json_line(rows)
    else:
        copied = f"{counted(rows['runs'], 'run')} and {counted(rows['records'], 'record')}"
        output.line(f"Copied {copied} into {without_secrets(target)}.")
    output.note(f"{source} is sealed: keep it as a backup, which can be read but advances no run.")
