"""Tells a model what became of the effects inside a call, so that it does not make one of them twice."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from sennit.agents.kinds import PASSED_ON
from sennit.agents.options import AgentOptions
from sennit.agents.prompts import as_text
from sennit.extend import CallEntry, CallKey, CallReport, EffectState, Marked, OtherRun, RunContext
from sennit.extend.labels import Mark, beneath, marks_for

_WORDING: dict[EffectState, str] = {
    "done": "was carried out",
    "undone": "was carried out, and then undone",
    "in_doubt": "is in doubt: it was called and may have taken effect, but its outcome is not known",
    "failed": "failed or was rejected, and did not take effect",
    "waiting": "has not been run: it is waiting for approval. Calling it again would request a second one",
    "cancelled": "was cancelled before it was run",
}


@dataclass(frozen=True)
class EffectReport:
    """An effect report is what is known of one effect. It is plain data, so that it can be stored."""

    address: str
    """This is the run's id and the call's path. A later report with the same address replaces this one."""
    name: str
    state: EffectState
    values: Any
    """This dict has the effect's `arguments` if a model wrote them, and its `result` if it has one."""
    marks: list[Mark]
    """These are the private paths of `values`."""

    @staticmethod
    def of_call(run_id: str, call: CallEntry, keys: Iterable[str] | None = None) -> list["EffectReport"]:
        """Report on every effect inside `call`, or only on those at and inside its children with `keys`."""
        return list(_reports(run_id, call, keys, frozenset(), is_cancelled=False))

    @staticmethod
    def of_run(run: OtherRun, keys: Iterable[str] | None = None) -> list["EffectReport"]:
        """Report on the effects of another run of the thread. `keys` is as for `of_call`."""
        return list(_reports(run.id, run.root, keys, frozenset(), is_cancelled=run.status == "cancelled"))

    @property
    def was_called(self) -> bool:
        """Tell whether the effect has reached the world, or may have."""
        return self.state in ("done", "undone", "in_doubt")

    def without_values(self) -> "EffectReport":
        """Return the report for a reader who may know only what became of the effect."""
        return replace(self, values={}, marks=[])


def reports_on(runs: Iterable[OtherRun]) -> list[EffectReport]:
    """Report on each effect of these runs once, even if a replacing run has taken it over from another."""
    return list({report.address: report for run in runs for report in EffectReport.of_run(run)}.values())


async def replaced_effects(run_id: str) -> list[EffectReport]:
    """Report on what the runs that this one has replaced did to the world, which has not gone back."""
    runs = await RunContext.current().thread.replaced_by(run_id)
    return [report for report in reports_on(runs) if report.was_called]


def reports_as_data(reports: Sequence[EffectReport]) -> Marked:
    """Return reports as JSON data that can be recorded."""
    return Marked(list(map(asdict, reports)), [mark for report in reports for mark in report.marks])


def describe_effects(reports: Sequence[EffectReport], reader: AgentOptions) -> str:
    """Write one line for each effect. Values are cut to fit `max_result_chars`, but no effect is left out."""
    lines, room = [], reader.max_result_chars // max(len(reports), 1)
    for report in reports:
        line = f"- {report.name} {_WORDING[report.state]}."
        if report.values and not reader.filters_tool_results:
            values = as_text(Marked(report.values, report.marks), reader.clearance)
            line += f" {values}" if len(values) <= room else f" {values[:room]} [Cut off.]"
        lines.append(line)
    return "\n".join(lines)


def tool_position(key: str) -> tuple[int, int] | None:
    """Return the turn and the place in the model's reply of the tool call that has this key."""
    name, _, numbers = CallKey.parse(key)
    # A third number counts the tries of a call that a hook repeats.
    return (numbers[0], numbers[1]) if len(numbers) in (2, 3) and name != "model" else None


def _reports(
    run_id: str, call: CallEntry, keys: Iterable[str] | None, labels: frozenset[str], *, is_cancelled: bool
) -> Iterator[EffectReport]:
    children = call.children or {}
    for key in children if keys is None else keys:
        entry, (arguments, reply_labels) = children[key], _as_requested(call, key)
        # What a cleared agent asks for may spell out anything that it has read.
        inner_labels, inner = labels | reply_labels, CallReport(entry)
        if state := inner.effect_state(is_cancelled=is_cancelled):
            values = _values_of(inner, arguments)
            marks = [*values.marks, *marks_for(inner_labels)]
            address = inner.taken_from or f"{run_id}{entry.path}"
            yield EffectReport(address, inner.name, state, values.data, marks)
        elif entry.outcome and entry.outcome.kind == PASSED_ON.name:
            unread = inner.value()
            values = unread.part("values")
            marks = [*values.marks, *marks_for(inner_labels)]
            yield EffectReport(f"{run_id}{entry.path}", inner.name, unread.data["state"], values.data, marks)
        inside = inner.keys_without_undo() if state else None
        yield from _reports(run_id, entry, inside, inner_labels, is_cancelled=is_cancelled)


def _as_requested(call: CallEntry, key: str) -> tuple[Any, frozenset[str]]:
    """Return the arguments that a model wrote for the tool call at `key`, and the labels of its reply."""
    turn, place = tool_position(key) or (0, 0)
    model = call.find(f"model#{turn}")
    if model is None or model.outcome is None or model.outcome.kind != "model":
        return None, frozenset()
    reply = CallReport(model).value()
    calls = reply.data["message"].get("calls", ())
    arguments = calls[place - 1].get("arguments", "") if place <= len(calls) else ""
    with suppress(ValueError):
        arguments = json.loads(arguments)
    return arguments, frozenset(label for _, labels in reply.marks for label in labels)


def _values_of(effect: CallReport, arguments: Any) -> Marked:
    """Gather an effect's values. Arguments that code passed are left out, as they may be private."""
    parts = {"arguments": Marked(arguments, [])} if arguments else {}
    for approval in effect.approvals_with_edits() if arguments else ():
        parts["arguments changed by a person"] = CallReport(approval).value().part("arguments")
    if effect.has_effect_result:
        parts["result"] = effect.value()
    marks = [mark for name, part in parts.items() for mark in beneath(part.marks, name)]
    return Marked({name: part.data for name, part in parts.items()}, marks)
