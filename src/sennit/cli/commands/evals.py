"""Gives `sennit eval`, which scores a runnable on a file of cases, or compares it with a baseline."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from types import FunctionType, ModuleType
from typing import Annotated, Any, Literal

import typer

from sennit import ops
from sennit.cli import options as opt
from sennit.cli import output, values
from sennit.cli.context import Context
from sennit.cli.options import with_cost_limit
from sennit.cli.output import ExitCode, cost_text, counted, dollars, duration, one_line
from sennit.cli.user_code import is_source, load, lookup
from sennit.core.limits import Limits
from sennit.core.runnable import Runnable
from sennit.core.setting_labels import DEFAULT
from sennit.core.settings import in_this_process
from sennit.errors import UsageError
from sennit.journal.usage import Usage
from sennit.models.llm import LLM
from sennit.models.model import Model
from sennit.models.providers import PROVIDERS
from sennit.ops.evals import Scorer
from sennit.runtime.runtime import Runtime
from sennit.tables import DecimalMark

app = typer.Typer(rich_markup_mode=None)


@app.command("eval")
@with_cost_limit
def evaluate(
    source: opt.Source,
    cases: Annotated[
        str, typer.Argument(metavar="CASES", help="CSV or JSON Lines, with `input` and `expected`.")
    ],
    runnable: opt.RunnableName = None,
    score: Annotated[
        str | None, typer.Option(metavar="FILE:NAME", help="A function of the output and the case.")
    ] = None,
    rule: Annotated[str | None, typer.Option(metavar="TEXT", help="A rule in words, for --judge.")] = None,
    judge: Annotated[
        str | None, typer.Option(metavar="MODEL", help="PROVIDER:MODEL, or a model as FILE:NAME.")
    ] = None,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A setting. May be repeated.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="FILE:NAME", help="Compare with this baseline.")
    ] = None,
    against_set: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Compare with a baseline that has this.")
    ] = None,
    min_score: Annotated[
        float | None, typer.Option(min=0, max=1, metavar="X", help="Exit with 1 below this mean score.")
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="Cases at once.")] = 8,
    live: Annotated[bool, typer.Option("--live", help="Fire `once` effects too, with no stand-ins.")] = False,
    limits: Limits | None = None,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="Of CASES.")] = "utf-8",
    decimal: Annotated[Literal[".", ","] | None, typer.Option(help="The decimal mark of CASES.")] = None,
    store: Annotated[
        str | None, typer.Option("--store", metavar="FILE", help="Start from its settings. It is only read.")
    ] = None,
    json: opt.Json = False,
) -> None:
    """Score a file of cases, or compare two variants.

    The cases run in a store of their own, in memory. Their effects are real, unless the Runtime that is
    named has stand-ins as its deps.
    """
    if (rule is None) != (judge is None) or (score and rule):
        raise UsageError("Score with --score FILE:NAME, or with both --rule TEXT and --judge MODEL.")
    plan = _Plan(cases, encoding, decimal, concurrency, limits, live)
    plan.add(source, runnable, changes or [])
    if against or against_set:
        plan.add(against or source, runnable, against_set or [])
    plan.score_by(score, rule, judge)
    ctx = Context(store or ":memory:", json)
    ctx.exit_after(lambda: _evaluate(ctx, plan, min_score))


@dataclass(frozen=True)
class _Variant:
    """A variant is a runnable to evaluate, with the settings that are changed for it."""

    runnable: Runnable[Any, Any]
    deps: Any
    changes: list[str]
    cases: list[ops.Case]

    @property
    def name(self) -> str:
        return " ".join([self.runnable.name, *(one_line(change, 40) for change in self.changes)])


@dataclass
class _Plan:
    """A plan has an evaluation's code, cases and scorer, which are all loaded before the first case runs."""

    path: str
    encoding: str
    decimal: DecimalMark | None
    concurrency: int
    limits: Limits | None
    live: bool
    variants: list[_Variant] = field(default_factory=list)
    """The first is the one that is evaluated, and the second is its baseline if it has one."""
    score: Scorer | str | None = None
    judge: Model | None = None
    modules: dict[str, ModuleType] = field(default_factory=dict)

    def add(self, source: str, pick: str | None, changes: list[str]) -> None:
        code = load(source, self.modules)
        runnable = code.pick(None if self.variants and len(code.runnables) == 1 else pick)
        cases = ops.read_cases(runnable, self.path, encoding=self.encoding, decimal=self.decimal)
        self.variants.append(_Variant(runnable, code.runtime.deps if code.runtime else None, changes, cases))

    def score_by(self, function: str | None, rule: str | None, judge: str | None) -> None:
        self.score = lookup(function, self.modules, FunctionType) if function else rule
        if function and (not callable(self.score) or isinstance(self.score, Model)):
            raise UsageError(f"{function} is not a function. Name one that takes the output and the case.")
        if judge is not None:
            is_code = judge.partition(":")[0] not in PROVIDERS and is_source(judge, surely=True)
            self.judge = lookup(judge, self.modules, Model) if is_code else LLM(judge)
            if not isinstance(self.judge, Model):
                raise UsageError(f"{judge} is not a model. Name one, or write PROVIDER:MODEL.")


async def _evaluate(ctx: Context, plan: _Plan, least: float | None) -> ExitCode:
    settings = [await _settings(ctx, variant.changes) for variant in plan.variants]
    output.note("The cases run in memory. Their effects are real, unless the deps are stand-ins.")
    results = []
    for variant, its_settings in zip(plan.variants, settings, strict=True):
        result = await ops.evaluate(
            variant.runnable,
            variant.cases,
            score=plan.score,
            judge=plan.judge,
            settings=its_settings,
            deps=variant.deps,
            limits=plan.limits,
            concurrency=plan.concurrency,
            live=plan.live,
        )
        results.append(result)
    names = [variant.name for variant in plan.variants]
    problems = dict.fromkeys(c.reason for result in results for c in result.cases if c.status == "invalid")
    for problem in problems:
        output.note(problem)
    (_print_json if ctx.as_json else _print_text)(names, results)
    if is_low := least is not None and not (results[0].score or 0) >= least:
        output.note(f"The score of {names[0]}, {results[0].score or 0:g}, is below {least:g}.")
    is_unscored = any(case.status == "unscored" for result in results for case in result.cases)
    return ExitCode.FAILED if is_low or problems or is_unscored else ExitCode.OK


async def _settings(ctx: Context, changes: list[str]) -> dict[str, Any]:
    """Return the given settings, together with those that were changed in the store if one is named."""
    given = {}
    for change in changes:
        name, equals, text = change.partition("=")
        if not equals:
            raise UsageError(f"{change!r:.80} is not a setting and its value. Write it like threshold=0.75.")
        given[name] = await values.setting_value(ctx.store, name, text)
    for name, variants in (await ops.settings(ctx.rt)).items():
        if name in in_this_process and name not in given and variants[0].label != DEFAULT:
            if len(variants) > 1:
                raise UsageError(f"The store splits {name!r}. Choose its value, as in --set {name}=VALUE.")
            given[name] = variants[0].value
    async with Runtime(":memory:", worker=False) as trial:  # so that a baseline's mistake costs nothing
        for name, value in given.items():
            await ops.set_setting(trial, name, value)
    return given


def _print_json(names: list[str], results: list[ops.Evaluation]) -> None:
    variants = [
        {
            "name": name,
            "score": r.score,
            "p50": r.p50,
            "p95": r.p95,
            **_spent(r),
            "cases": [*map(_case, r.cases)],
        }
        for name, r in zip(names, results, strict=True)
    ]
    data: dict[str, Any] = variants[0] | {"baseline": None, "difference": None}
    if len(results) > 1:
        gain = results[0].against(results[1])
        places = {side: [c.case.place for c in getattr(gain, side)] for side in ("better", "worse")}
        data |= {"baseline": variants[1], "difference": vars(gain) | places}
    output.json_line(data)


def _case(scored: ops.Scored) -> dict[str, Any]:
    facts = {name: getattr(scored, name) for name in ("status", "score", "reason", "output", "seconds")}
    return {"place": scored.case.place, "expected": scored.case.expected, **facts, **_spent(scored)}


def _spent(of: ops.Scored | ops.Evaluation) -> dict[str, Any]:
    usages = {"usage": of.usage or Usage(), "judge_usage": of.judge_usage or Usage()}
    return {name: asdict(usage) | {"tokens": usage.tokens} for name, usage in usages.items()}


def _print_text(names: list[str], results: list[ops.Evaluation]) -> None:
    for scored in results[0].cases:
        if scored.score is not None and scored.score < 1:
            output.line(f"{scored.case.place}: {_shortfall(scored)}")
    header = ["VARIANT", "SCORE", "CASES", "P50", "P95", "TOKENS", "COST", "JUDGE'S COST"]
    width = len(header) - (not any(result.judge_usage.model_calls for result in results))
    rows = [_row(name, result)[:width] for name, result in zip(names, results, strict=True)]
    output.table(header[:width], rows)
    if len(results) > 1:
        gain = results[0].against(results[1])
        score = "-" if gain.score is None else f"{gain.score:+.3f}"
        cost = f"{'-' if gain.cost < 0 else '+'}{dollars(abs(gain.cost))}"
        if any(result.usage.unpriced_calls or result.usage.reserved_tokens for result in results[:2]):
            cost = "not known"
        p50 = "-" if gain.p50 is None else f"{'-' if gain.p50 < 0 else '+'}{duration(abs(gain.p50))}"
        output.line(f"Against {names[1]}: score {score}, cost {cost}, p50 {p50}.")
        output.line(f"Better on {counted(len(gain.better), 'case')}, and worse on {len(gain.worse)}.")
        for scored in gain.worse:
            output.line(f"Worse: {scored.case.place}")


def _shortfall(scored: ops.Scored) -> str:
    if scored.status != "done":
        return f"{scored.status}. {one_line(scored.reason, 200)}"
    expected = "" if scored.case.expected is None else f", expected {one_line(scored.case.expected)}"
    return (
        f"scored {scored.score:g}. Got {one_line(scored.output)}{expected}. {one_line(scored.reason)}".strip()
    )


def _row(name: str, result: ops.Evaluation) -> list[str]:
    counts = Counter(
        "done with no expected value" if (c.status, c.score) == ("done", None) else c.status
        for c in result.cases
    )
    return [
        name,
        "-" if result.score is None else f"{result.score:.3f}",
        ", ".join(f"{count:,} {status}" for status, count in counts.most_common()),
        *(duration(result.p50), duration(result.p95), f"{result.usage.tokens:,}"),
        *(cost_text(result.usage), cost_text(result.judge_usage)),
    ]
