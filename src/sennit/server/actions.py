"""Starts runs and answers questions for a caller, in the same way for every protocol."""

import asyncio
from collections.abc import Collection, Mapping
from inspect import isawaitable, iscoroutinefunction
from typing import Any

from sennit.agents import AnyInput, Pinned
from sennit.audit.reading import rows
from sennit.client import wire
from sennit.core.caller import DEFAULT_TENANT
from sennit.core.limits import Limits
from sennit.core.runnable import Runnable
from sennit.errors import UsageError
from sennit.graph.records import GRAPH
from sennit.interop.admission import (
    refuse_addresses,
    refuse_forbidden_answer,
    refuse_forged_messages,
    refuse_other_fields,
)
from sennit.journal import kinds
from sennit.journal.codec import codec
from sennit.journal.file_storage import Files
from sennit.journal.records import dumps
from sennit.journal.run_ids import public_id
from sennit.journal.store import Filter, RunRow
from sennit.runtime import access
from sennit.runtime.files import uploads_of, with_uploads
from sennit.server.context import RequestContext
from sennit.server.errors import Refusal

RETRY_WINDOW = 3600
"""A request may be retried for this many seconds. OpenAI's clients make three tries of ten minutes."""


async def start(ctx: RequestContext, body: wire.Start) -> RunRow:
    """Start a run, after the checks that an input from a remote caller needs."""
    ctx.who.require("operator" if body.limits or body.priority or body.context is not None else "user")
    runnable = ctx.service.runnable(body.runnable)
    given = {} if body.input is None and runnable.kind == GRAPH else body.input
    refuse_other_fields(ctx.who.caller, runnable, given)
    tenant = ctx.tenant or DEFAULT_TENANT
    with Files(ctx.rt.store, [uploads_of(tenant, ctx.who.caller)], ctx.rt.clock.now).in_use():
        input = with_uploads(_read_input(runnable, given, body.pinned))
    refuse_addresses(ctx.who.caller, input)
    refuse_forged_messages(ctx.who.caller, input)
    if body.id is None or await access.run_named(ctx.rt.store, body.id, tenant) is None:
        await ctx.service.admit(ctx.who)
    limits = limits_of(body.limits, ctx.service.limits)
    options: dict[str, Any] = {"if_busy": body.if_busy, "priority": body.priority, "tenant": tenant}
    options |= {"replacing": body.replacing, "at": body.at}
    options["context"] = await _context_of(ctx, body.context)
    run = await ctx.rt.start(runnable, input, body.thread, body.id, limits, ctx.who.caller, **options)
    return await ctx.find_in(run.tenant, run.id)


async def _context_of(ctx: RequestContext, given: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """Return the context that the server's own code has for this caller, with an operator's laid over it."""
    source, caller = ctx.service.context_for, ctx.who.caller
    if source is None or caller is None:
        return given
    # A plain function may block, as on a database.
    found = source(caller) if iscoroutinefunction(source) else await asyncio.to_thread(source, caller)
    return {**(await found if isawaitable(found) else found), **(given or {})}


def _read_input(runnable: Runnable[Any, Any], given: Any, pinned: Collection[int] = ()) -> Any:
    """Read a request's JSON as an input. Only `pinned` makes a fact of a part, and never its shape."""
    codec, place = runnable.input_codec, f"the input of {runnable.name!r}"
    if not isinstance(codec, AnyInput):
        return codec.decode(dumps(given), place)
    data = codec.read_files(given, place)
    if not isinstance(data, list):
        return _as_fact(data) if 0 in pinned else data
    return [_as_fact(part) if index in pinned else part for index, part in enumerate(data)]


def _as_fact(part: Any) -> Any:
    return codec(Pinned[Any]).parse(dumps(part), "a part that `pinned` names")


async def answer(ctx: RequestContext, question_id: str, value: Any) -> None:
    """Answer a question, after the checks that a value from a remote caller needs."""
    refuse_addresses(ctx.who.caller, value)
    await refuse_forbidden_answer(ctx.rt, ctx.who.caller, question_id, value)
    await ctx.rt.answer(question_id, value, by=ctx.who.caller or ctx.who.id, by_name=ctx.who.name)


async def settled_view(ctx: RequestContext, row: RunRow, wait: float) -> wire.Run:
    """Return the run as the caller sees it, after up to `wait` seconds for it to end or wait."""
    if wait and row.status not in ("done", "cancelled"):
        row = await ctx.settle(row, wait)
    return await ctx.view(row)


def limits_of(given: wire.Limits | None, defaults: Limits | None) -> Limits | None:
    """Return the default limits with the request's own laid over them."""
    return Limits(**vars(defaults or Limits()) | given.model_dump(exclude_unset=True)) if given else defaults


def schema_of(annotation: Any) -> dict[str, Any]:
    """Return a type's public JSON Schema, or the schema of anything if it has none."""
    try:
        return codec(annotation).public_schema
    except UsageError:
        return {}


async def run_of_first_try(
    ctx: RequestContext, runnable: Runnable[Any, Any], input: Any, thread: str | None
) -> RunRow | None:
    """Return the unfinished run that a retried request has started already, or None if it may start one.

    OpenAI's clients send a request again after a timeout, a broken connection or a 5xx, with no idempotency
    key. They do count their tries in a header, so a retry can be matched with its first run.
    """
    ctx.who.require("user")
    row = await _latest_equal_run(ctx, runnable, input, thread)
    if row is None or row.status not in ("done", "failed", "cancelled"):
        return row
    if not any(record.kind in (kinds.INTENT, kinds.EFFECT) for record in await ctx.rt.store.records(row.id)):
        return None
    # The first try may never have arrived, and this run belong to an earlier request with the same words.
    run_id = public_id(row.id)
    why = (
        f"This is a retry, and run {run_id} has made effects for an equal request. Read its result at "
        f"/v1/runs/{run_id}. To make retries safe, send an Idempotency-Key header."
    )
    raise Refusal(409, "Conflict", why, {"x-should-retry": "false"})


def stored_input(runnable: Runnable[Any, Any], given: Any) -> str:
    """Return the JSON that the first record of a run would have for a request's input."""
    return runnable.input_codec.encode(_read_input(runnable, given), f"the input of {runnable.name!r}").json


async def _latest_equal_run(
    ctx: RequestContext, runnable: Runnable[Any, Any], input: Any, thread: str | None
) -> RunRow | None:
    stored = stored_input(runnable, input)
    tenant, owner = ctx.tenant or DEFAULT_TENANT, access.author(ctx.who.caller)
    where = Filter(tenant, thread, owner, name=runnable.name, since=ctx.rt.clock.now() - RETRY_WINDOW)
    async for row in rows(ctx.rt.store, where):
        if (row.owner, row.thread, row.first.value) == (owner, thread, stored):
            return row
    return None
