"""Gives the routes that list and answer questions, and tell what became of them."""

from typing import Any

from fastapi import APIRouter

from sennit.client import wire
from sennit.errors import NotFound
from sennit.journal.store import QuestionRow, RunRow
from sennit.runtime import access
from sennit.server.actions import answer
from sennit.server.context import Authenticated, Limit, RequestContext, Text, page, question
from sennit.server.outcomes import outcome_of

router = APIRouter(tags=["questions"])


@router.get("/questions", response_model=wire.Page[wire.Question])
async def list_questions(
    ctx: Authenticated, thread: Text = None, to: Text = None, after: Text = None, limit: Limit = 100
) -> Any:
    """List open questions, oldest first. A caller who is no operator gets only those put to them."""
    found = await ctx.queries.questions(thread, to, after=after, limit=limit)
    if not found and after is not None and not await ctx.queries.has_question(after):
        raise NotFound(f"There is no question {after!r:.100}. Start again from the first page.")
    return page([question(asked) for asked in found], limit, found[-1].id if found else None)


@router.get("/outcomes")
async def list_answered(ctx: Authenticated, limit: Limit = 20) -> list[wire.QuestionWithOutcome]:
    """List the questions that were answered last. A caller who is no operator gets only those put to them."""
    return [await _with_outcome(ctx, *found) for found in await ctx.queries.answered(limit=limit)]


@router.get("/runs/{run_id}/outcomes")
async def list_answered_of_run(
    ctx: Authenticated, run_id: str, limit: Limit = 100
) -> list[wire.QuestionWithOutcome]:
    """List a run's answered questions, the latest answer first."""
    answered = await ctx.queries.answered(await ctx.find(run_id), limit=limit)
    return [await _with_outcome(ctx, *found) for found in answered]


@router.get("/questions/{question_id}")
async def get_question(ctx: Authenticated, question_id: str) -> wire.QuestionWithOutcome:
    """Read a question, open or closed. Its `outcome` and `answer` say who answered it, when and how."""
    found = await access.find_question(ctx.rt.store, question_id, ctx.who.caller, to_read=True)
    return await _with_outcome(ctx, *found)


@router.post("/questions/{question_id}/answer")
async def answer_question(
    ctx: Authenticated, question_id: str, body: wire.Answer
) -> wire.QuestionWithOutcome:
    """Answer a question, and reply once the value is stored. A second answer gets 409."""
    await answer(ctx, question_id, body.value)
    return await get_question(ctx, question_id)


async def _with_outcome(ctx: RequestContext, row: QuestionRow, run: RunRow) -> wire.QuestionWithOutcome:
    asked = await ctx.queries.question_view(row, run)
    outcome, given = await outcome_of(ctx.rt.store, row, run, ctx.who.caller)
    return wire.QuestionWithOutcome(**vars(asked), outcome=outcome, answer=given)
