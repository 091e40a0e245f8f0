"""Compares two runs by route, output and cost, to show what a fork, a replay or new code has changed."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import unified_diff
from typing import Any

from sennit.audit.changes import Change, changes_of
from sennit.audit.differences import Difference, differences
from sennit.core.caller import Caller
from sennit.crew.kinds import TASK
from sennit.graph.records import input_record, merge_order
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry, CallTree
from sennit.journal.paths import CallPath
from sennit.journal.private import HIDDEN
from sennit.journal.records import Record
from sennit.journal.run_ids import run_of_tenant
from sennit.journal.store import Filter, RunRow, Status, Store
from sennit.journal.usage import Usage, add_record
from sennit.runtime.families import usage_with_descendants
from sennit.runtime.queries import RunQueries
from sennit.runtime.runtime import Runtime

_WIDTH = 300


@dataclass(frozen=True)
class Side:
    """A side is one of the two runs that a `Diff` compares."""

    run_id: str
    status: Status
    error: str | None
    route: list[str]
    """The route lists its calls, each after those that enclose it: "node write > agent writer"."""
    cost: Usage
    """This is what it would have cost, had it reused nothing."""
    spent: Usage
    output: Any
    """It is plain data, and None unless the run is done."""
    changes: list[Change]
    """A fork or a replay was told to do these things differently from its source."""


@dataclass(frozen=True)
class Diff:
    """A diff says how run `b` differs from run `a`. `str` gives it as a report."""

    a: Side
    b: Side
    route: list[str]
    """This lists the calls that only `a` made after "- ", and those that only `b` made after "+ "."""
    output: dict[str, tuple[Any, Any]]
    """This has both values of each field that differs. An output that has no fields is under ""."""
    fields: list[Difference]
    """If both runs are done, these are the innermost places at which their outputs differ."""

    @property
    def is_same(self) -> bool:
        """Tell whether the runs have the same route, output, status and error, whatever they cost."""
        ends_alike = (self.a.status, self.a.error) == (self.b.status, self.b.error)
        return ends_alike and not (self.route or self.output)

    def __str__(self) -> str:
        sides = {"-": self.a, "+": self.b}
        lines = [
            f"{sign} {side.run_id}: {side.status}{f' with {side.error}' if side.error else ''}"
            for sign, side in sides.items()
        ]
        if self.b.changes:
            lines += ["Changed:", *(line for change in self.b.changes for line in _change_lines(change))]
        lines += ["Route:", *(f"  {line}" for line in self.route)] if self.route else ["Route: the same"]
        lines += self._output_lines()
        lines.append("Cost:")
        for sign, side in sides.items():
            cost, spent = _bill(side.cost), _bill(side.spent)
            lines.append(f"  {sign} {cost}" + (f" (really spent: {spent})" if spent != cost else ""))
        return "\n".join(lines)

    def _output_lines(self) -> list[str]:
        fields = self.fields
        if (self.a.status == "done") != (self.b.status == "done"):
            fields = [Difference([], self.a.output, self.b.output, "a" if self.a.status == "done" else "b")]
        lines = [] if fields else ["Output: the same"]
        for each in fields:
            lines += [f"Output, {each.place}:" if each.path else "Output:", *_values(each, "  ")]
        if json.dumps(HIDDEN) in json.dumps([self.a.output, self.b.output]):
            lines.append("  (its private parts are not compared)")
        return lines


async def diff(
    rt: Runtime, a: str, b: str, caller: Caller | None = None, *, tenant: str | None = None
) -> Diff:
    """Compare two runs, given by their ids. Fields that the caller may not see count as equal."""
    first, second = await _side(rt, a, caller, tenant), await _side(rt, b, caller, tenant)
    before, after = first.output, second.output
    fields = list(differences(before, after)) if first.status == second.status == "done" else []
    lines = list(unified_diff(first.route, second.route, n=0, lineterm=""))[2:]
    route = [f"{line[0]} {line[1:]}" for line in lines if line[0] != "@"]
    if not (isinstance(before, dict) and isinstance(after, dict)):
        before, after = {"": before}, {"": after}
    output = {
        name: (before.get(name), after.get(name))
        for name in before | after
        if name not in before or name not in after or _differ(before[name], after[name])
    }
    return Diff(first, second, route, output, fields)


def _differ(a: Any, b: Any) -> bool:
    return next(differences(a, b), None) is not None


async def _side(rt: Runtime, run_id: str, caller: Caller | None, tenant: str | None) -> Side:
    queries = RunQueries(rt.store, caller, tenant)
    run = await queries.view(row := await queries.find(run_id))
    records = await rt.store.records(row.id, 0, row.last.seq)
    calls = CallTree.of(records)
    route = list(_route(calls.root, "", run.status == "done"))
    cost = _cost(records)
    cost.add((await _cost_of_children(rt.store, row, records)).amounts())
    error, output = str(run.error) if run.error else None, run.output if run.status == "done" else None
    changes = await changes_of(rt, row, calls, caller)
    return Side(run_id, run.status, error, route, cost, run.usage, output, changes)


def _route(scope: CallEntry, trail: str, is_done: bool) -> Iterator[str]:
    """Yield a label for each call inside `scope`, in an order that does not depend on timing."""
    finished = merge_order(scope) if input_record(scope) else _in_order_begun(scope)
    # What a done run has left unfinished lost a race, and may have got any distance.
    unfinished = () if is_done else (call for call in (scope.children or {}).values() if not call.outcome)
    for call in (*finished, *unfinished):
        record = call.outcome
        kind = call.kind if record else ""
        if kind and kinds.kind_named(kind).is_bookkeeping:
            continue
        label = trail + (f"{kind} {call.name}" if kind not in ("", call.name) else call.name)
        yield label + (" (not finished)" if not record else " (failed)" if record.kind == kinds.ERROR else "")
        if kind != kinds.EFFECT:  # one that is reused asks for no approval
            yield from _route(call, f"{label} > ", is_done)


def _in_order_begun(scope: CallEntry) -> list[CallEntry]:
    """Return the finished calls inside a call that is no graph."""
    calls = sorted(merge_order(scope), key=_place)
    is_chat = scope.find("speaker#1") is not None
    if not is_chat and scope.find("model#1") is None:
        return calls
    # Parallel calls end in any order. An agent's tools go by their place in a reply, and speakers by name.
    numbered = [call for call in calls if _numbers(call)]
    in_order = iter(sorted(numbered, key=lambda call: (_numbers(call), call.path if is_chat else "")))
    return [next(in_order) if _numbers(call) else call for call in calls]


def _numbers(call: CallEntry) -> tuple[int, ...]:
    """Return the numbers in a call's position. One that is found by its arguments has none."""
    assert call.outcome is not None
    return CallPath.parse(call.path).last.numbers if call.outcome.began is None else ()


def _place(call: CallEntry) -> tuple[float, str]:
    """Return a call's sort key. Calls that began together go by name, and so do a crew's tasks."""
    assert call.outcome is not None
    if call.outcome.kind == TASK:
        return 0, call.path
    return call.outcome.seq if call.outcome.began is None else call.outcome.began + 0.5, call.path


def _cost(records: list[Record]) -> Usage:
    cost = Usage()
    for record in records:
        add_record(cost, record)
        if reused := record.details().get("reused"):
            was_asked = record.kind == kinds.MODEL and "replaced" not in record.details()
            cost.add({**reused["usage"], "steps": 0, "model_calls": int(was_asked)})
    return cost


async def _cost_of_children(store: Store, run: RunRow, records: list[Record]) -> Usage:
    """Add up the children that a run has spawned or reused, as far as the store has them."""
    cost = Usage()
    for child_id in {json.loads(record.value) for record in records if record.kind == kinds.SPAWN}:
        successors = await store.runs(Filter(run.tenant, continues=child_id))
        for child in filter(None, [await run_of_tenant(store, run.tenant, child_id), *successors]):
            cost.add((await usage_with_descendants(store, child)).amounts())
    return cost


def _bill(usage: Usage) -> str:
    unpriced = f" and {usage.unpriced_calls:,} unpriced" if usage.unpriced_calls else ""
    cost = f"{'at least ' if usage.reserved_tokens else ''}${usage.cost:.6f}{unpriced}"
    if not usage.cost and (unpriced or usage.reserved_tokens):
        cost = "no price" if unpriced else "cost not known"
    return f"model calls {usage.model_calls:,}, tokens {usage.tokens:,}, {cost}"


def _change_lines(change: Change) -> list[str]:
    """Return the lines of a report about one change."""
    where = "(not reached)" if change.path is None else f"at {change.path}"
    lines = [f"  {change.action} {change.name} {where}"]
    for each in change.fields:
        lines += [*([f"    {each.place}:"] if each.path else []), *_values(each, "    ")]
    return lines


def _values(difference: Difference, indent: str) -> list[str]:
    """Return a line for each side that has a value."""
    texts = zip("ab", "-+", _excerpts(difference.a, difference.b), strict=True)
    return [f"{indent}{sign} {text}" for side, sign, text in texts if difference.only_in in (None, side)]


def _excerpts(a: Any, b: Any) -> list[str]:
    """Return both values as JSON. Long ones are shown from just before their first difference."""
    texts = [json.dumps(value, ensure_ascii=False) for value in (a, b)]
    same = next((i for i, (x, y) in enumerate(zip(*texts, strict=False)) if x != y), min(map(len, texts)))
    start = same - 60 if same > _WIDTH - 60 else 0
    return [
        f"{'...' if start else ''}{text[start : start + _WIDTH]}{'...' if len(text) > start + _WIDTH else ''}"
        for text in texts
    ]
