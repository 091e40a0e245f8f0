"""Gives the commands that make, list and revoke the API keys of `serve` and `mcp`."""

from typing import Annotated

import typer

from sennit import ops
from sennit.cli import options as opt
from sennit.cli.context import Context, with_context
from sennit.ops.keys import id_of

app = typer.Typer(rich_markup_mode=None)
keys = typer.Typer(help="Make, list and revoke API keys.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(keys, name="keys")


@keys.command()
def create(
    store: opt.Store = None,
    tenant: Annotated[str, typer.Option("--tenant", metavar="ID")] = "default",
    role: Annotated[
        list[str] | None,
        typer.Option(
            "--role", metavar="ROLE", help="user (default), operator, admin or a label. May be repeated."
        ),
    ] = None,
    user: Annotated[
        str | None, typer.Option(metavar="ID", help="Keys with the same user see the same runs.")
    ] = None,
    json: opt.Json = False,
) -> None:
    """Print a new key. It is not shown again."""
    roles = [name.strip() for given in role or ["user"] for name in given.split(",")]
    ctx = Context(store, json, creates=True)

    async def work() -> None:
        secret, key = await ops.create_key(ctx.rt, tenant=tenant, roles=roles, user=user)
        ctx.print_result({"key": secret, **vars(key)}, secret)

    ctx.exit_after(work)


@keys.command("list")
@with_context()
async def list_keys(ctx: Context, tenant: opt.Tenant = None) -> None:
    """List the keys, without their secrets."""
    for key in await ops.list_keys(ctx.rt, tenant):
        ctx.print_result(key, f"{key.id}  tenant {key.tenant}  user {key.user}  roles {', '.join(key.roles)}")


@keys.command()
@with_context()
async def revoke(
    ctx: Context, key: Annotated[str, typer.Argument(metavar="KEY", help="Its id, or the key itself.")]
) -> None:
    """Revoke a key at once, in every process."""
    await ops.revoke_key(ctx.rt, key_id := id_of(key))
    ctx.print_result({"revoked": key_id}, f"Revoked {key_id}.")
