"""Gives the command that lists, saves and compares the files of a run's workspace."""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import typer

from sennit.cli import options as opt
from sennit.cli import output
from sennit.cli.context import Context, with_context
from sennit.cli.output import counted
from sennit.cli.saved_files import save_files
from sennit.errors import UsageError
from sennit.journal.tree_changes import path_as_text
from sennit.runtime.workspaces import WorkspaceReader

app = typer.Typer(rich_markup_mode=None)


@app.command()
@with_context(roles=opt.Roles, tenant=opt.TenantOfName)
async def files(
    ctx: Context,
    run_id: opt.RunId,
    at: Annotated[
        int | None, typer.Option(metavar="SEQ", help="Just after this event. Default: now.")
    ] = None,
    to: Annotated[str | None, typer.Option(metavar="DIR", help="Write the files into this folder.")] = None,
    force: Annotated[bool, typer.Option("--force", help="With --to, replace files that differ.")] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Print the changes as a patch for git apply.")] = False,
    since: Annotated[
        int | None, typer.Option(metavar="SEQ", help="With --diff, from this event. Default: the start.")
    ] = None,
    other: Annotated[
        str | None, typer.Option(metavar="RUN", help="With --diff, from this run's files.")
    ] = None,
) -> None:
    """List, save or compare the files of a run's workspace."""
    if to is not None and (diff or not to):
        raise UsageError("--to needs a folder, and does not go with --diff. Give one of the two.")
    if force and to is None:
        raise UsageError("--force is for saving the files. Give --to DIR too.")
    if not diff and (since is not None or other is not None):
        raise UsageError("--since and --other say what to compare with. Give --diff too.")
    reader = await WorkspaceReader.find(ctx.store, run_id, await ctx.inspector(run_id), None)
    if diff:
        await _print_diff(ctx, reader, since, at, other)
    elif to is not None:
        await _save(ctx, reader, at, Path(to).expanduser(), force)
    else:
        await _print_paths(ctx, reader, at)


async def _print_paths(ctx: Context, reader: WorkspaceReader, at: int | None) -> None:
    found = {path: entry for path, entry in (await reader.entries(at)).items() if entry.kind != "folder"}
    for path, entry in sorted(found.items()):
        data = {"path": path_as_text(path), "kind": entry.kind, "size": entry.size, "mode": f"{entry.mode:o}"}
        ctx.print_result(data, path if path.isprintable() else ascii(path))
    if not found:
        output.note("The run has no files. If some are private, --role opens them.")


async def _print_diff(
    ctx: Context, reader: WorkspaceReader, since: int | None, at: int | None, other: str | None
) -> None:
    patch = await reader.diff(since, at, other)
    if ctx.as_json:
        changed = await reader.changed(since, at, other)
        output.json_line(
            {"changes": {path_as_text(path): how for path, how in changed.items()}, "diff": patch}
        )
    elif not patch:
        output.note("No file has changed.")
    elif sys.stdout.isatty():
        output.line(patch.removesuffix("\n"))
    else:  # a patch applies only if every byte is kept
        sys.stdout.buffer.write(patch.encode())
        sys.stdout.buffer.flush()


async def _save(ctx: Context, reader: WorkspaceReader, at: int | None, folder: Path, force: bool) -> None:
    entries = await reader.entries(at)
    saved = await asyncio.to_thread(save_files, reader.trees, entries, folder, overwrite=force)
    for path, reason in saved.left_out.items():
        output.note(f"Left out {path!r}: {reason}.")
    data = {"written": [*map(path_as_text, saved.written)], "left_out": [*map(path_as_text, saved.left_out)]}
    ctx.print_result(data, f"Wrote {counted(len(saved.written), 'file')} to {folder}.")
