"""Handles an AG-UI request, which starts a run, answers its questions, or asks to see it again."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from typing import Any

from ag_ui import core as ui
from ag_ui.encoder import EventEncoder
from pydantic import ValidationError
from starlette.responses import Response

from sennit.client import wire
from sennit.core.answers import codec_of_question, fitting
from sennit.core.caller import check_name
from sennit.core.questions import Question
from sennit.core.runnable import Runnable
from sennit.errors import AlreadyAnswered, InvalidValue, NotFound, UsageError
from sennit.journal import kinds
from sennit.journal.codec import problems
from sennit.journal.run_ids import public_id
from sennit.journal.store import RunRow
from sennit.server import conversation
from sennit.server.actions import answer, start
from sennit.server.agui.content import content_of
from sennit.server.agui.edits import MessageRuns
from sennit.server.agui.events import EventTranslator, error_event
from sennit.server.context import RequestContext
from sennit.server.streams import event_stream


async def serve(ctx: RequestContext, runnable: Runnable[Any, Any], body: dict[str, Any]) -> Response:
    """Act on a RunAgentInput, and stream the events of its run."""
    try:
        given = ui.RunAgentInput.model_validate(body)
    except ValidationError as error:
        raise InvalidValue(f"The body is not a RunAgentInput: {problems(error, quote=False)}") from None
    translator = await (_resume if given.resume else _start)(ctx, runnable, given)
    encode = EventEncoder().encode

    async def frames() -> AsyncGenerator[str, None]:
        async for event in translator.events():
            yield encode(event)

    return event_stream(
        ctx, frames(), encode(error_event(conversation.unfinished(public_id(translator.row.id))))
    )


async def _start(
    ctx: RequestContext, runnable: Runnable[Any, Any], given: ui.RunAgentInput
) -> EventTranslator:
    """Start a run from the user's last message alone. The history only tells what that replaces."""
    props = given.forwarded_props if isinstance(given.forwarded_props, dict) else {}
    begin = partial(wire.Start.model_construct, runnable=runnable.name, thread=given.thread_id)
    if (replacing := props.get("replacing")) is not None:
        check_name(replacing, "`forwardedProps.replacing`")
    if "input" in props:
        input = props["input"]
        id = conversation.run_id_for(ctx, "agui", runnable.name, given.thread_id, given.run_id, input)
        row = await start(ctx, begin(input=input, id=id, replacing=replacing))
        return EventTranslator(ctx, runnable, row, given, given.messages)
    places = [index for index, message in enumerate(given.messages) if message.role == "user"]
    if not places:
        raise UsageError("There is no message from the user. Send one, or give `forwardedProps.input`.")
    asked = [given.messages[index] for index in places]
    input = conversation.input_of(ctx, runnable, content_of(asked[-1]))
    ctx.who.require("user")
    async with MessageRuns(ctx, runnable, given).meaning(asked, replacing) as meant:
        row = await start(ctx, begin(input=input, id=meant.id, replacing=meant.replacing))
    return EventTranslator(ctx, runnable, row, given, given.messages[: places[-1] + 1])


async def _resume(
    ctx: RequestContext, runnable: Runnable[Any, Any], given: ui.RunAgentInput
) -> EventTranslator:
    entries = given.resume or []
    found = [await _question(ctx, runnable, given, entry) for entry in entries]
    row = found[0][1]
    if any(other.id != row.id for _, other in found):
        raise UsageError("`resume` answers the questions of several runs. Send a request for each.")
    answers = [
        (asked, e.payload) for (asked, _), e in zip(found, entries, strict=True) if e.status == "resolved"
    ]
    for asked, value in answers:  # all before any, so that the request can be corrected and sent again
        fitting(value, codec_of_question(asked.id, asked.schema), f"the answer to {asked.id}")
    for asked, value in answers:
        await answer(ctx, asked.id, value)
    for (asked, _), entry in zip(found, entries, strict=True):
        if entry.status == "cancelled":
            await _abandon(ctx, row, asked)
    last = given.messages[-1] if given.messages else None
    if (
        not answers
        and last
        and last.role == "user"
        and not MessageRuns(ctx, runnable, given).is_run_of(row, last)
    ):
        return await _start(ctx, runnable, given)  # the user has said something else instead
    return EventTranslator(
        ctx, runnable, row, given, given.messages, seen=await _shown_until(ctx, row, found)
    )


async def _question(
    ctx: RequestContext, runnable: Runnable[Any, Any], given: ui.RunAgentInput, entry: ui.ResumeEntry
) -> tuple[Question, RunRow]:
    asked = await ctx.rt.question(entry.interrupt_id, caller=ctx.who.caller)
    # The front end knows only the run on its thread.
    row = await ctx.queries.top_of_family(asked.run_id, asked.tenant)
    if row is None or row.thread != given.thread_id or row.name not in (runnable.name, runnable.was):
        raise NotFound(f"Question {asked.id} is not of {runnable.name!r} on this thread. Check `threadId`.")
    return asked, row


async def _abandon(ctx: RequestContext, row: RunRow, asked: Question) -> None:
    """Refuse a cancelled approval. For any other open question, cancel the run, which cannot go on."""
    if asked.kind == "approval":
        with suppress(AlreadyAnswered):
            await answer(ctx, asked.id, False)
    elif any(still.id == asked.id for still in await ctx.queries.to_answer_in_family(row)):
        await ctx.cancel(row)


async def _shown_until(ctx: RequestContext, row: RunRow, found: list[tuple[Question, RunRow]]) -> int:
    """Return the `seq` at which the front end got these questions. The run may have moved on since."""
    ids, seen, is_asked = {asked.id for asked, _ in found}, 0, False
    if any(asked.run_id != public_id(row.id) for asked, _ in found):  # a child's is not in this journal
        return row.last.seq
    for record in await ctx.rt.store.records(row.id, 0, row.last.seq):
        if record.kind == kinds.ASKED and record.details()["question"] in ids:
            seen, is_asked = record.seq, True
        elif record.kind == kinds.WAITING and is_asked:
            seen, is_asked = record.seq, False
    return seen
