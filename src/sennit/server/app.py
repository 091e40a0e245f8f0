"""Builds the ASGI application from the routes, the middleware and the console's files."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import PlainTextResponse, RedirectResponse
from starlette.staticfiles import StaticFiles

from sennit.core.caller import Caller
from sennit.core.limits import Limits
from sennit.core.runnable import Runnable
from sennit.errors import UsageError
from sennit.interop.admission import check_servable
from sennit.runtime.runtime import Runtime
from sennit.server.auth import Authenticator, Jwt
from sennit.server.context import Authenticated, Service
from sennit.server.errors import DOCUMENTED, handle_errors
from sennit.server.logs import RequestLog
from sennit.server.middleware import LOOPBACK, Bounds, RequestChecks
from sennit.server.routes import (
    access,
    chat,
    conversations,
    events,
    families,
    files,
    inspection,
    operating,
    protocols,
    questions,
    runs,
    threads,
    workspaces,
)
from sennit.telemetry import Metrics

# FastAPI builds a router's validators again each time it is included, so all apps share one inclusion.
_API = APIRouter(generate_unique_id_function=lambda route: route.name)
for _module in (
    runs,
    threads,
    conversations,
    questions,
    events,
    families,
    files,
    workspaces,
    inspection,
    operating,
    chat,
    protocols,
    access,
):
    _API.include_router(_module.router, prefix="/v1", responses=DOCUMENTED)


def create_app(
    rt: Runtime,
    expose: Iterable[Runnable[Any, Any] | str] | None = None,
    *,
    jwt: Jwt | None = None,
    hosts: Collection[str] = (),
    origins: Collection[str] = (),
    bounds: Bounds | None = None,
    limits: Limits | None = None,
    context: Callable[[Caller], Mapping[str, Any] | Awaitable[Mapping[str, Any]]] | None = None,
) -> FastAPI:
    """Return the API and console for a Runtime. All its runnables are exposed unless `expose` names some.

    It answers to loopback and to `hosts`, and to its own pages and those of `origins`. `limits` are those of
    each run, and `context` is a function that gives each run its context, from the caller who starts it.
    Served alone, it opens and closes the Runtime; if you mount it, do that in your own lifespan.
    """

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with AsyncExitStack() as opened:
            if not rt.is_open:
                await opened.enter_async_context(rt)
            yield

    if context is not None and not callable(context):
        raise UsageError(
            f"`context` is a {type(context).__name__}. Give a function of the caller, as in "
            "context=lambda caller: {'plan': plan_of(caller.id)}."
        )
    bounds = bounds or Bounds()
    exposed = [rt.runnables.resolve(wanted) for wanted in (list(rt.runnables) if expose is None else expose)]
    for runnable in exposed:
        check_servable(runnable)
    authenticator = Authenticator(rt, jwt, bounds.requests_a_second)
    app = FastAPI(
        title="Sennit",
        version=version("sennit"),
        lifespan=lifespan,
        # Those pages load scripts from elsewhere, and FastAPI's own logs would quote requests.
        docs_url=None,
        redoc_url=None,
        telemetry={"auto_configure": False, "logs": False, "operation_spans": False},
        generate_unique_id_function=_API.generate_unique_id_function,
    )
    app.state.service = Service(
        rt, {runnable.name: runnable for runnable in exposed}, authenticator, bounds, limits, context
    )
    app.router.routes.extend(_API.routes)

    @app.get("/healthz", tags=["access"])
    async def health() -> dict[str, str]:
        """Fail if the store cannot be read, or this server's worker cannot commit. No key is needed."""
        await rt.check_health()
        return {"status": "ok"}

    rt.observers.append(metrics := Metrics())

    @app.get("/metrics", tags=["operating"], response_class=PlainTextResponse, responses=DOCUMENTED)
    async def get_metrics(ctx: Authenticated) -> str:
        """Give the metrics of all tenants together, for Prometheus."""
        ctx.who.require("admin")
        return await metrics.read(rt)

    app.add_route("/", lambda _: RedirectResponse("console/"), include_in_schema=False)
    app.mount("/console", StaticFiles(directory=Path(__file__).with_name("console"), html=True))
    handle_errors(app)
    app.add_middleware(
        RequestChecks, hosts=(*LOOPBACK, *hosts), origins=origins, bounds=bounds, authenticator=authenticator
    )
    app.add_middleware(RequestLog)
    if origins:
        app.add_middleware(
            CORSMiddleware, allow_origins=list(origins), allow_methods=["*"], allow_headers=["*"]
        )
    return app
