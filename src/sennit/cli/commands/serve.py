"""Gives the commands that stay up: a worker, the HTTP server, the console and an MCP server.

The servers need extras, so each is imported only by the command that runs it.
"""

import asyncio
import os
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from sennit.cli import options as opt
from sennit.cli import output
from sennit.cli.context import Context
from sennit.cli.options import with_cost_limit, with_temporal
from sennit.cli.serving import serve_app, serve_reloading
from sennit.cli.user_code import UserCode, load, load_all
from sennit.core.caller import Caller
from sennit.core.limits import Limits
from sennit.errors import UsageError
from sennit.ops.keys import caller_of
from sennit.ops.webhooks import Format, Webhook
from sennit.runtime.temporal import Temporal
from sennit.runtime.warming import warm_up

app = typer.Typer(rich_markup_mode=None)

if TYPE_CHECKING:
    from fastapi import FastAPI

Host = Annotated[str, typer.Option("--host", metavar="ADDRESS", help="Where to listen.")]
Port = Annotated[int, typer.Option("--port", min=0, max=65535, help="0 takes any free port.")]
Browse = Annotated[bool, typer.Option("--open", help="Open the console in a browser.")]


@app.command()
@with_temporal
def worker(
    source: opt.Source,
    drain: Annotated[
        float, typer.Option(min=0, metavar="S", help="How long runs in progress get to finish on stopping.")
    ] = 5,
    max_running: opt.MaxRunning = None,
    max_running_per_tenant: opt.MaxRunningPerTenant = None,
    webhook: opt.Webhook = None,
    webhook_format: opt.WebhookFormat = "json",
    store: opt.Store = None,
    temporal: Temporal | None = None,
    json: opt.Json = False,
) -> None:
    """Stay up and advance runs, until Ctrl-C or SIGTERM."""
    ctx = Context(
        store,
        json,
        load(source),
        creates=True,
        serves=True,
        drain=drain,
        alerts=_webhooks(webhook, webhook_format),
        max_running=max_running,
        max_running_per_tenant=max_running_per_tenant,
        temporal=temporal,
    )

    async def work() -> None:
        if not ctx.is_persistent:
            raise UsageError("No other process can reach a store in memory. Name a file with --store.")
        ctx.print_result(
            {"status": "ready", "store": ctx.path, "runnables": list(ctx.rt.runnables)},
            f"Advancing runs of {', '.join(ctx.rt.runnables)} in {ctx.path or 'its store'}. Ctrl-C stops.",
        )
        await warm_up(ctx.rt)
        await asyncio.Event().wait()

    ctx.exit_after(work)


def _webhooks(url: str | None, format: Format) -> list[Webhook]:
    if url is None:
        if format != "json":
            raise UsageError("--webhook-format goes with --webhook URL.")
        return []
    secret = os.environ.get("SENNIT_WEBHOOK_SECRET") if format in ("json", "feishu") else None
    if format == "json" and not secret:
        raise UsageError("A JSON webhook is signed. Set SENNIT_WEBHOOK_SECRET, or name a --webhook-format.")
    return [Webhook(url, secret=secret, format=format)]


@app.command()
@with_cost_limit
@with_temporal
def serve(
    sources: Annotated[
        list[str], typer.Argument(metavar="FILE:NAME...", help="Runnables or Runtimes to expose.")
    ],
    store: opt.Store = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name that it is reached by.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="A site whose pages may call it.")
    ] = None,
    jwt_issuer: Annotated[
        str | None, typer.Option(metavar="URL", help="Accept this provider's JWTs.")
    ] = None,
    jwt_audience: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    jwks_url: Annotated[str | None, typer.Option(metavar="URL", help="Where its keys are.")] = None,
    tenant_claim: Annotated[str, typer.Option(metavar="NAME")] = "tenant",
    roles_claim: Annotated[str, typer.Option(metavar="NAME")] = "roles",
    jwt_tenant: Annotated[
        str | None, typer.Option(metavar="NAME", help="The tenant of every JWT, if they name none.")
    ] = None,
    jwt_role: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE", help="A role that every JWT holds. Repeat it for more."),
    ] = None,
    max_body: Annotated[int, typer.Option(min=1, metavar="BYTES")] = 1_000_000,
    max_file: Annotated[int, typer.Option(min=0, metavar="BYTES", help="Of one upload.")] = 1_000_000_000,
    rate: Annotated[
        float, typer.Option(min=0.001, metavar="N", help="Requests a second, for each caller.")
    ] = 1000,
    max_queued: Annotated[
        int, typer.Option(min=1, metavar="N", help="Queued runs, for each tenant.")
    ] = 10_000,
    max_running: opt.MaxRunning = None,
    max_running_per_tenant: opt.MaxRunningPerTenant = None,
    limits: Limits | None = None,
    drain: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="S", help="How long runs get to finish on a stop: 20, or 2 with --reload."
        ),
    ] = None,
    reload: Annotated[
        bool, typer.Option("--reload", help="Restart when a file of the code is saved.")
    ] = False,
    worker: Annotated[bool, typer.Option(help="Advance runs too, or leave that to `sennit worker`.")] = True,
    temporal: Temporal | None = None,
    browse: Browse = False,
    as_json: opt.Json = False,
) -> None:
    """Serve the HTTP API and the console, and advance runs."""
    from sennit.server import Bounds, Jwt, create_app
    from sennit.server.logs import json_logs, log_run

    jwt = None
    if jwt_issuer and jwt_audience and jwks_url:
        provider = (jwt_issuer, jwt_audience, jwks_url, tenant_claim, roles_claim)
        jwt = Jwt(*provider, tenant=jwt_tenant, roles=jwt_role or ())
    elif jwt_issuer or jwt_audience or jwks_url or jwt_tenant or jwt_role:
        raise UsageError("To accept JWTs, give all of --jwt-issuer, --jwt-audience and --jwks-url.")
    if drain is None:
        drain = 2 if reload else 20
    bounds = Bounds(body_bytes=max_body, requests_a_second=rate, queued_runs=max_queued, file_bytes=max_file)
    hosts = [host, *(allow_host or ())]

    def build(store: str | None, code: UserCode | None) -> tuple[Context, "FastAPI"]:
        ctx = Context(
            store,
            as_json,
            code,
            creates=True,
            serves=True,
            advances=worker,
            drain=drain,
            observers=[log_run],
            max_running=max_running,
            max_running_per_tenant=max_running_per_tenant,
            temporal=temporal if code else None,
        )
        if code and not worker and not ctx.is_persistent:
            raise UsageError(
                "With --no-worker, nothing would advance a store in memory. Name one with --store."
            )
        return ctx, create_app(
            ctx.rt, jwt=jwt, hosts=hosts, origins=allow_origin or (), bounds=bounds, limits=limits
        )

    if reload:
        return serve_reloading(build, sources, store, host, port, browse=browse, as_json=as_json)
    ctx, app = build(store, load_all(sources))
    with json_logs():
        return serve_app(app, ctx.path, host, port, browse=browse, as_json=as_json)


@app.command()
def console(
    store: opt.Store = None, port: Port = 8000, browse: Browse = False, as_json: opt.Json = False
) -> None:
    """Open any store in the console, on this machine. It advances no run."""
    from sennit.server import create_app

    ctx = Context(store, as_json)
    serve_app(create_app(ctx.rt), ctx.path, "127.0.0.1", port, browse=browse, as_json=as_json)


@app.command()
@with_cost_limit
@with_temporal
def mcp(
    sources: Annotated[
        list[str], typer.Argument(metavar="FILE:NAME...", help="Runnables or Runtimes to offer.")
    ],
    port: Annotated[
        int | None,
        typer.Option("--port", min=0, max=65535, help="Serve HTTP to holders of a key. 0 is any free port."),
    ] = None,
    limits: Limits | None = None,
    role: opt.Roles = None,
    store: opt.Store = None,
    temporal: Temporal | None = None,
) -> None:
    """Offer runnables as MCP tools, on stdin and stdout or over HTTP."""
    if role and port is not None:
        raise UsageError("With --port, each key has its own roles. Give --role to `sennit keys create`.")
    from sennit.interop.mcp.offer import Offer
    from sennit.interop.mcp.serving import over_http, over_stdio

    streams = _take_streams() if port is None else None
    ctx = Context(store, False, load_all(sources), roles=role, creates=True, serves=True, temporal=temporal)

    async def work() -> None:
        offer = Offer(ctx.rt, limits, lambda question: ctx.command("answer", question, "VALUE"))
        if streams:
            output.note(f"Offering {', '.join(ctx.rt.runnables)} to the MCP client on stdin.")
            await over_stdio(offer, Caller("mcp", roles=ctx.roles), *streams)
        elif ctx.is_persistent:
            await over_http(offer, partial(caller_of, ctx.rt), port or 0, _announce)
        else:
            raise UsageError("--port needs keys, and a store in memory has none. Name one with --store.")

    ctx.exit_after(work)


def _announce(url: str) -> None:
    output.line(f"Serving MCP at {url}")


def _take_streams() -> tuple[int, int]:
    """Take stdin and stdout for MCP before the user's code loads, so that nothing else can touch them."""
    streams = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    output.reserve_stdout()
    return streams
