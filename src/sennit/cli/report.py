"""Describes runs and questions, in words and as JSON, each with the command that moves it on."""

import json
from dataclasses import asdict
from typing import Any

from sennit.cli import output
from sennit.cli.context import Context
from sennit.cli.options import LIMIT_NAMES
from sennit.cli.output import ExitCode, cost_text, counted, moment, one_line
from sennit.cli.values import ways_to_answer
from sennit.cli.waits import children_lines, wait_lines
from sennit.core.caller import DEFAULT_TENANT
from sennit.core.questions import Question
from sennit.errors import LimitReached
from sennit.journal.usage import Usage
from sennit.runtime.views import Run


def run_data(run: Run[Any]) -> dict[str, Any]:
    error = run.error
    return {
        **{name: getattr(run, name) for name in ("id", "name", "status", "thread", "tenant", "input")},
        "output": run.output if run.status == "done" else None,
        "error": error and {"type": error.type, "message": error.message, "traceback": error.traceback},
        "questions": [asdict(question) for question in run.questions],
        "in_doubt": [vars(intent) for intent in run.in_doubt],
        "usage": asdict(run.usage) | {"tokens": run.usage.tokens},
        **{
            name: getattr(run, name)
            for name in ("created_at", "updated_at", "wakes_at", "parent", "successor")
        },
    }


async def print_outcome(ctx: Context, run: Run[Any], accepted: str = "") -> ExitCode:
    """Print where a run stands after a command that started or moved it."""
    left = run.status in ("queued", "running")
    if left:
        output.note(f"{accepted} Run {run.id} is {run.status}, and a worker will carry it on.".strip())
        output.note(f"Start one with: {ctx.command('worker', 'FILE:NAME')}")
    else:
        spent = ", ".join([counted(run.usage.steps, "step"), *spending(run.usage)])
        output.note(f"{accepted} Run {run.id}: {run.status} ({spent}).".strip())
    if ctx.as_json:
        output.json_line(run_data(run))
    elif run.successor:
        output.note(outcome_line(run, None))
    elif run.status == "done":
        is_text = isinstance(run.output, str)
        output.line(run.output if is_text else json.dumps(run.output, ensure_ascii=False, indent=2))
    elif run.error:
        output.note("\n".join([str(run.error), *failure_advice(ctx, run)]))
    elif run.status == "waiting":
        output.line("\n".join(await waiting_lines(ctx, run)))
    elif run.in_doubt:
        output.note("\n".join(doubt_lines(run)))
    if run.status in ("done", "failed") and run.usage.children:
        for line in await children_lines(ctx, await ctx.find(run.id, run.tenant)):
            output.note(line)
    if not ctx.is_persistent and run.status == "waiting":
        output.note("The store is in memory, so the run ends here. Name a file with --store to keep it.")
    return ExitCode.FAILED if run.status in ("failed", "cancelled") else ExitCode.OK


def failure_advice(ctx: Context, run: Run[Any]) -> list[str]:
    assert run.error is not None
    if not ctx.is_persistent:
        return [run.error.traceback]
    error = run.error.rebuild()
    limit = error.run_limit if isinstance(error, LimitReached) else None
    raising = [f"--max-{limit.replace('_', '-')}", "N"] if limit and limit in LIMIT_NAMES else []
    return [
        f"Look into it: {ctx.command('show', run.id, '--traceback', tenant=run.tenant)}",
        f"Try it again: {ctx.command('resume', run.id, *raising, with_code=True, tenant=run.tenant)}",
    ]


def doubt_lines(run: Run[Any]) -> list[str]:
    return [
        f"In doubt: {one_line(intent.name, None)} may or may not have happened. Check its receiver. "
        f"It was called with {one_line(intent.value)}"
        for intent in run.in_doubt
    ]


async def waiting_lines(ctx: Context, run: Run[Any], width: int | None = 500) -> list[str]:
    """Describe all that a run waits for, with the first questions of its children."""
    questions, waits = run.questions, []
    if run.status == "waiting":
        row = await ctx.find(run.id, run.tenant)
        questions, waits = await ctx.queries().to_answer_in_family(row), await wait_lines(ctx, row, run)
    return [line for question in questions for line in question_lines(ctx, question, width)] + waits


_RULES: dict[str | None, str] = {
    "always": "Every call of this effect needs approval.",
    "conditional": "The effect's approval rule has picked out this call.",
}


def question_lines(ctx: Context, question: Question, width: int | None) -> list[str]:
    facts = [question.kind, f"run {question.run_id}"]
    facts += [f"tenant {question.tenant}"] if question.tenant != DEFAULT_TENANT else []
    facts += [f"for {question.to}"] if question.to else []
    facts += [f"since {moment(question.asked_at)}"] if question.asked_at else []
    facts += [f"until {moment(question.expires_at)}"] if question.expires_at else []
    lines = [f"{question.id} ({', '.join(facts)})", f"  {one_line(question.prompt, None)}"]
    why = question.reason or _RULES.get(question.rule)
    told = {"why": why, "caller": question.caller, "thread": question.thread, "message": question.message}
    lines += [f"  {name}: {one_line(text, width)}" for name, text in told.items() if text]
    if question.about is not None:
        lines.append(f"  about: {_about(question.about, width)}")
        if width and len(one_line(question.about, None)) > width:
            lines.append(f"  That is cut short. See it whole with: {ctx.command('questions', '--full')}")
    if question.problem:
        lines.append(f"  The last answer was turned down: {one_line(question.problem, None)}")
    ways = ways_to_answer(question) if ctx.is_persistent else []
    return lines + [f"  {ctx.command('answer', question.id, *words, with_code=True)}" for words in ways]


def _about(about: Any, width: int | None) -> str:
    """Format what a question is about. Shown whole, its lines are marked so that none passes for a hint."""
    if width:
        return one_line(about, width)
    text = about if isinstance(about, str) else json.dumps(about, ensure_ascii=False, indent=2)
    return output.safe(text).replace("\n", "\n    | ")


def outcome_line(run: Run[Any], width: int | None) -> str:
    """Sum a run up in one line: its output, its error or its first question."""
    if run.successor:
        return f"Continued as {run.successor}."
    if run.status == "done":
        return one_line(run.output, width)
    return one_line(str(run.error or (run.questions[0].prompt if run.questions else "")), width)


def spending(usage: Usage) -> list[str]:
    if not (usage.tokens or usage.cost):
        return [cost_text(usage)] if usage.reserved_tokens else []
    return [counted(usage.tokens, "token"), cost_text(usage)]
