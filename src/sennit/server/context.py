"""Gives each route its context: the server's shared state, the caller, and runs as that caller sees them."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import Depends, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import TypeAdapter, ValidationError

from sennit.client import wire
from sennit.core.caller import DEFAULT_TENANT, Caller
from sennit.core.deltas import LiveItem
from sennit.core.limits import Limits
from sennit.core.questions import Question
from sennit.core.runnable import Runnable
from sennit.errors import NotFound, suggest
from sennit.journal.records import dumps
from sennit.journal.run_ids import public_id
from sennit.journal.series import latest_of
from sennit.journal.store import RunRow
from sennit.journal.usage import Usage
from sennit.runtime import access
from sennit.runtime.families import usage_with_descendants
from sennit.runtime.queries import RunQueries
from sennit.runtime.runtime import Runtime, is_at_work, wait_for_row, wait_for_series
from sennit.runtime.views import Event, event_view
from sennit.server.auth import Authenticator, Principal
from sennit.server.errors import Refusal
from sennit.server.logs import LOG_FIELDS
from sennit.server.middleware import Bounds
from sennit.server.reloading import Reload, not_loaded

_COUNT_TTL = 0.5
_CURSOR = TypeAdapter(tuple[str, str])

ContextSource = Callable[[Caller], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]


@dataclass
class Service:
    """The service is the state that all of a server's requests share."""

    rt: Runtime
    exposed: Mapping[str, Runnable[Any, Any]]
    authenticator: Authenticator
    bounds: Bounds
    limits: Limits | None
    """These limits apply to each run that is started here."""
    context_for: ContextSource | None = None
    closing: asyncio.Event = field(default_factory=asyncio.Event)
    reload: Reload | None = None
    """This is set if the server restarts when its code is saved."""
    _queued: dict[str, tuple[float, int]] = field(default_factory=dict)

    def runnable(self, name: str) -> Runnable[Any, Any]:
        if self.reload and self.reload.error:
            raise not_loaded()
        if name not in self.exposed:
            raise NotFound(f"This server has no runnable named {name!r:.100}. {suggest(name, self.exposed)}")
        return self.exposed[name]

    async def admit(self, who: Principal) -> None:
        """Count one more queued run. The store is asked twice a second, and when the queue seems full."""
        tenant, most = who.tenant or DEFAULT_TENANT, self.bounds.queued_runs
        counted_at, queued = self._queued.get(tenant, (0.0, 0))
        if queued >= most or time.monotonic() - counted_at > _COUNT_TTL:
            counted_at, queued = time.monotonic(), (await self.rt.store.backlog(tenant)).queued
        if queued >= most:
            why = f"This tenant has {queued:,} runs queued, which is the limit. Try again when some have run."
            raise Refusal(429, "QueueFull", why, {"Retry-After": "5"})
        self._queued[tenant] = counted_at, queued + 1


@dataclass(frozen=True)
class RequestContext:
    """This is the context of one request, whose caller has been authenticated."""

    service: Service
    who: Principal
    log_fields: dict[str, Any]
    """These fields go into the request's line in the log."""
    named_tenant: str | None = None

    @property
    def tenant(self) -> str | None:
        """Return the caller's tenant, or for the holder of the local link the one that the request names."""
        return self.who.tenant or self.named_tenant

    @property
    def rt(self) -> Runtime:
        return self.service.rt

    @property
    def queries(self) -> RunQueries:
        """Return the reads that this caller may make."""
        return RunQueries(self.rt.store, self.who.caller, self.tenant)

    async def find(self, run_id: str) -> RunRow:
        """Find a run that the caller controls. Over HTTP, being asked opens only the question."""
        return self._found(await self.queries.own(run_id), run_id)

    async def find_latest(self, run_id: str) -> RunRow:
        """Find the run that a change goes to, which is the latest of its series."""
        return self._found(await self.queries.own_latest(run_id), run_id)

    def _found(self, row: RunRow | None, run_id: str) -> RunRow:
        if row is None:
            raise NotFound(f"There is no run {run_id!r:.100}. List the runs to find its id.")
        self.log_fields.setdefault("run", run_id)
        return row

    async def find_in(self, tenant: str, run_id: str) -> RunRow:
        """Find a run whose tenant is known, even if the request names none."""
        return await replace(self, named_tenant=tenant).find(run_id)

    async def reread(self, row: RunRow) -> RunRow:
        return await access.row_at(self.rt.store, row.id)

    def stream(
        self, row: RunRow, after: int = 0, *, through_waits: bool = False
    ) -> AsyncIterator[Event | LiveItem]:
        """Follow a run without its private values. What else a caller may not see, each route leaves out."""
        return self.rt.stream(
            public_id(row.id), after, through_waits=through_waits, caller=self.who.caller, tenant=row.tenant
        )

    async def cancel(self, row: RunRow) -> None:
        await self.rt.cancel(public_id(row.id), caller=self.who.caller, tenant=row.tenant)

    def cursor(self, row: RunRow) -> str:
        """Mark the end of a page. In a list of all tenants' runs, an id alone may not tell which is meant."""
        return public_id(row.id) if self.tenant else dumps([row.tenant, public_id(row.id)])

    async def find_cursor(self, cursor: str) -> RunRow:
        """Find the run that a page ended with, from a `cursor` or from the run's id."""
        with suppress(ValidationError):
            if self.tenant is None:
                return await self.find_in(*_CURSOR.validate_json(cursor))
        return await self.find(cursor)

    async def settle(self, row: RunRow, seconds: float | None = None) -> RunRow:
        """Return the run once it ends or waits, or else after `seconds`, or when shutdown begins."""
        return await self._within(wait_for_row(self.rt, row), seconds, 0) or await self.reread(row)

    async def settle_series(self, row: RunRow, seconds: float | None = None, *, grace: float = 0) -> RunRow:
        """Wait as `settle` does, through the run's successors, and for `grace` seconds into a shutdown."""
        return await self._within(wait_for_series(self.rt, row), seconds, grace) or await self.latest(row)

    async def after_stream(self, row: RunRow) -> RunRow:
        """Read a run whose stream has ended. If it has continued as new, wait for its successors."""
        row = await self.reread(row)
        return row if row.successor is None else await self.settle_series(row)

    async def latest(self, row: RunRow) -> RunRow:
        """Read a run again, or the latest of its successors."""
        return await latest_of(self.rt.store, await self.reread(row))

    async def _within(
        self, waiting: Coroutine[Any, Any, RunRow], seconds: float | None, grace: float
    ) -> RunRow | None:
        async def closed() -> None:
            await self.service.closing.wait()
            await asyncio.sleep(grace)

        settled = asyncio.create_task(waiting)
        endings = (settled, asyncio.create_task(closed()))
        try:
            await asyncio.wait(endings, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            return settled.result() if settled.done() else None
        finally:
            for task in endings:
                task.cancel()

    async def find_as_operator(self, run_id: str) -> RunRow:
        """Find a run, and require the operator's role. Another tenant's is not found, whatever the role."""
        row = await self.find(run_id)
        self.who.require("operator")
        return row

    async def summary(self, row: RunRow, usage: Usage | None = None) -> dict[str, Any]:
        """Return the fields that a list shows of a run, and its input. Give its `usage` if that is known."""
        input = event_view(row.first, self.queries.clearance).value
        return {
            "id": public_id(row.id),
            "runnable": row.name,
            "status": row.status,
            "thread": row.thread,
            "tenant": row.tenant,
            "input": input,
            "usage": asdict(usage or await usage_with_descendants(self.rt.store, row)),
            "preview": (input if isinstance(input, str) else "" if input is None else dumps(input))[:200],
            "created_at": datetime.fromtimestamp(row.started_at, UTC),
            "updated_at": datetime.fromtimestamp(row.last.at / 1e6, UTC),
            "parent": row.parent,
            "forked_from": row.forked_from,
            "successor": row.successor,
        }

    async def view(self, row: RunRow) -> wire.Run:
        """Return a run for the wire. A user gets only their own questions, and no error's message."""
        run = await self.queries.view(row)
        questions = run.questions
        if questions and not self.who.is_operator:
            questions = await self.queries.to_answer(row)
        error = None
        if failure := run.error:
            error = wire.Failure(type=failure.type, message="The run failed. An operator can see why.")
            if self.who.is_operator:
                error = wire.Failure(type=failure.type, message=failure.message, traceback=failure.traceback)
        output = run.output if row.status == "done" else None
        shown = [question(asked) for asked in questions]
        in_doubt = [
            wire.Event(**vars(intent))
            if self.who.is_operator
            else wire.Event(seq=intent.seq, kind=intent.kind, at=intent.at, name=intent.name)
            for intent in run.in_doubt
        ]
        return wire.Run(
            **await self.summary(row, run.usage),
            output=output,
            error=error,
            questions=shown,
            wakes_at=run.wakes_at,
            at_work=await is_at_work(self.rt, row),
            in_doubt=in_doubt,
        )


def question(asked: Question) -> wire.Question:
    return wire.Question(**vars(asked))


def page(items: list[Any], limit: int, last: str | None) -> dict[str, Any]:
    """Return a page of a list. Only a full page has a cursor to the next."""
    return {"items": items, "next": last if len(items) == limit else None}


async def _identify(
    request: Request,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
    tenant: Annotated[
        str | None,
        Query(min_length=1, max_length=256, description="For the local link: whose run an id means."),
    ] = None,
) -> RequestContext:
    service: Service = request.app.state.service
    who = await service.authenticator.identify(bearer.credentials if bearer else None)
    log_fields = request.scope[LOG_FIELDS]
    log_fields.update(tenant=who.tenant, caller=who.id)
    service.authenticator.count_request(who)
    return RequestContext(service, who, log_fields, access.tenant_in_scope(who.caller, tenant))


Authenticated = Annotated[RequestContext, Depends(_identify)]
"""A route with a parameter of this type needs a key or a token."""

Limit = Annotated[int, Query(ge=1, le=1000)]
Seq = Annotated[int, Query(ge=0, le=2**31)]
Text = Annotated[str | None, Query(max_length=256)]
Wait = Annotated[float, Query(ge=0, le=300, description="Seconds to wait until the run ends or waits.")]
