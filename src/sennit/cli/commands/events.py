"""Gives the command that publishes an event to the runs that wait for it."""

from typing import Annotated
from uuid import uuid4

import typer

from sennit.cli import options as opt
from sennit.cli import output, values
from sennit.cli.context import Context, with_context
from sennit.journal.json_schema import Schema
from sennit.ops.forms import parse

app = typer.Typer(rich_markup_mode=None)


@app.command()
@with_context()
async def publish(
    ctx: Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name that `wait_for` was given.")],
    value: Annotated[
        str | None, typer.Argument(metavar="VALUE", help="JSON or text; @FILE reads a file, and - stdin.")
    ] = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The same id twice is one event.")
    ] = None,
    tenant: opt.Tenant = None,
) -> None:
    """Publish an event for the runs that wait for it."""
    data = None if value is None else parse(values.text_of(value, None), Schema({}), "The value")
    id = f"e_{uuid4().hex[:20]}" if id is None else id
    is_new = await ctx.rt.publish(name, data, id, tenant=tenant)
    text = f"Event {id} is published{', with text as its value' if isinstance(data, str) else ''}."
    if not is_new:
        text = f"Event {id} was there already, and keeps its value."
    ctx.print_result({"id": id, "is_new": is_new}, text)
    if is_new:
        output.note(f"A worker will carry on the runs that wait for it: {ctx.command('worker', 'FILE:NAME')}")
