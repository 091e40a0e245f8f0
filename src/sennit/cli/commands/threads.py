"""Gives the commands that list, name, delete and print conversations."""

from dataclasses import asdict
from functools import partial
from typing import Annotated

import typer

from sennit.cli import options as opt
from sennit.cli import output
from sennit.cli.context import Context, with_context
from sennit.cli.paging import paged
from sennit.core.caller import DEFAULT_TENANT, Caller
from sennit.errors import UsageError
from sennit.runtime.threads import ThreadSummary
from sennit.runtime.transcript.items import TranscriptItem
from sennit.runtime.transcript.pages import read_transcript

app = typer.Typer(rich_markup_mode=None)
threads = typer.Typer(rich_markup_mode=None)
app.add_typer(threads, name="threads")

TABLE_ROWS = 50

ThreadId = Annotated[str, typer.Argument(metavar="THREAD", help="A thread's id.")]
User = Annotated[str | None, typer.Option("--user", metavar="ID", help="Only what this user sees.")]


@threads.callback(invoke_without_command=True)
def list_threads(
    command: typer.Context,
    user: User = None,
    tenant: opt.Tenant = None,
    limit: opt.Limit = None,
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """List conversations, set a title, or delete one."""
    if command.invoked_subcommand:
        if (user, tenant, limit, store, json) != (None, None, None, None, False):
            raise UsageError(f"Put the options after `{command.invoked_subcommand}`.")
        return
    ctx = Context(store, json, tenant=tenant)
    most = limit or (None if json else TABLE_ROWS)

    async def read(last: ThreadSummary | None, size: int) -> list[ThreadSummary]:
        return await ctx.rt.threads(after=last, limit=size, caller=_caller(ctx, user), tenant=tenant)

    async def work() -> None:
        found = [thread async for thread in paged(read, most and most + 1)]
        shown = found[:most]
        ctx.print_rows([(asdict(thread), _cells(thread)) for thread in shown], "No threads.")
        if len(shown) < len(found) and not json:
            output.note(f"These are the latest {len(shown)}. Ask for more with --limit.")

    ctx.exit_after(work)


@threads.command()
@with_context(tenant=opt.TenantOfName)
async def title(
    ctx: Context,
    thread: ThreadId,
    text: Annotated[str, typer.Argument(metavar="TITLE", help='"" removes it.')],
) -> None:
    """Set a thread's title."""
    changed = await ctx.rt.set_title(thread, text or None, tenant=ctx.tenant)
    ctx.print_result(asdict(changed), f"Thread {thread} has {f'the title {text!r}' if text else 'no title'}.")


@threads.command()
@with_context(tenant=opt.TenantOfName)
async def delete(ctx: Context, thread: ThreadId) -> None:
    """Hide a thread from its user for good. `sennit erase` removes its data."""
    await ctx.rt.delete_thread(thread, tenant=ctx.tenant)
    ctx.print_result({"deleted": thread}, f"Thread {thread} is hidden from its user.")


@app.command()
@with_context(roles=opt.Roles, tenant=opt.TenantOfName)
async def transcript(ctx: Context, thread: ThreadId, user: User = None, limit: opt.Limit = None) -> None:
    """Print what was said on a thread."""
    read = partial(
        read_transcript, ctx.store, thread, caller=_caller(ctx, user), tenant=ctx.tenant, roles=ctx.roles
    )
    is_empty = True
    async for item in paged(read, limit):
        is_empty = False
        ctx.print_result(asdict(item), _lines(item))
    if is_empty:
        output.note("Nothing was said on this thread, or its runs have been pruned.")


def _caller(ctx: Context, user: str | None) -> Caller | None:
    return None if user is None else Caller(user, ctx.tenant or DEFAULT_TENANT, ctx.roles)


def _cells(thread: ThreadSummary) -> dict[str, str]:
    return {
        "THREAD": thread.id,
        "TENANT": thread.tenant,
        "USER": thread.owner or "",
        "STATUS": f"{thread.status}, deleted" if thread.deleted else thread.status,
        "UPDATED": output.moment(thread.updated_at),
        "TITLE": thread.title or "",
    }


def _lines(item: TranscriptItem) -> str:
    """Indent a text's further lines, so that none can pass for another item."""
    who = f"{item.role} ({item.name})" if item.name else item.role
    return f"{output.moment(item.at)}  {who}: " + "\n    ".join(item.text.splitlines())
