"""Gives the commands that list and answer the questions that runs wait for."""

from dataclasses import asdict
from typing import Annotated

import typer

from sennit.cli import options as opt
from sennit.cli import output, report, values
from sennit.cli.context import Context, operator, with_context
from sennit.cli.output import ExitCode
from sennit.cli.paging import paged
from sennit.cli.user_code import is_source, load
from sennit.core.questions import Question, read_question
from sennit.errors import NotFound, UsageError
from sennit.runtime import access

app = typer.Typer(rich_markup_mode=None)


@app.command()
@with_context(roles=opt.Roles)
async def questions(
    ctx: Context,
    to: Annotated[str | None, typer.Option(metavar="ROLE", help="Only those put to this role.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Do not cut a long `about` short.")] = False,
    thread: opt.Thread = None,
    tenant: opt.Tenant = None,
    limit: opt.Limit = None,
) -> None:
    """List open questions, oldest first."""

    async def read(last: Question | None, most: int) -> list[Question]:
        return await ctx.queries(tenant).questions(thread, to, after=last.id if last else None, limit=most)

    is_empty = True
    async for question in paged(read, limit):
        is_empty = False
        if ctx.as_json:
            output.json_line(asdict(question))
        else:
            output.line("\n".join(report.question_lines(ctx, question, None if full else 500)) + "\n")
    if is_empty:
        output.note("No open questions.")


@app.command()
def answer(
    question_id: Annotated[str, typer.Argument(metavar="QUESTION", help="A question's id.")],
    value: Annotated[
        str, typer.Argument(metavar="VALUE", help="JSON, text, yes, no, happened or did-not-happen.")
    ],
    more: Annotated[
        list[str] | None,
        typer.Argument(metavar="RESULT FILE:NAME", help="The result after `happened`, and the code."),
    ] = None,
    code: opt.Code = None,
    by: opt.By = None,
    role: opt.Roles = None,
    store: opt.Store = None,
    json: opt.Json = False,
) -> None:
    """Answer a question. Given the code, carry its run on."""
    more = list(more or ())
    if more and code is None and is_source(more[-1], surely=value == "happened" and len(more) == 1):
        code = more.pop()
    if value == "happened" and more:
        value += f" {more.pop(0)}"
    if more:
        raise UsageError(f"{more[0]!r} is an argument too many. Put quotes round an answer with spaces.")
    ctx = Context(store, json, load(code) if code else None, roles=role)

    async def work() -> ExitCode:
        if (asked := await ctx.store.question(output.safe(question_id))) is None:
            hint = f"List the open ones with: {ctx.command('questions')}"
            raise NotFound(f"There is no question {question_id!r:.100}. {hint}")
        row = ctx.check_code(await access.row_at(ctx.store, asked.run_id))
        # A closed question is refused as such, whatever the answer.
        parsed = values.answer_for(read_question(asked, ()), value) if asked.state == "open" else None
        await ctx.rt.answer(question_id, parsed, by=operator(by, row.tenant).id)
        run = await ctx.carry_on(row)
        exit_code = await report.print_outcome(ctx, run, accepted="Answer accepted.")
        return (
            ExitCode.MISTAKE if any(question.id == question_id for question in run.questions) else exit_code
        )

    ctx.exit_after(work)
