"""Compares a trial with two clean ones. What differs even between those is time, chance or a new id."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import count
from typing import Any

from pydantic_core import to_json

from sennit.errors import UsageError
from sennit.journal import kinds
from sennit.journal.call_tree import CallTree
from sennit.journal.records import Record
from sennit.journal.run_ids import public_id
from sennit.runtime.views import Run
from sennit.testing.crashes.trial import Trial

_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?")
_DIGEST = re.compile(r":[^/#]+#\d+")
_UNSTABLE = (
    "Two runs with no crash differ in more than single values: {}. Have `deps` give a fresh world each time, "
    "and let only `sennit.random()` choose a route by chance."
)


class Baseline:
    """A baseline is two trials with no crash, against which each trial with a crash is compared."""

    def __init__(self, first: Trial, second: Trial) -> None:
        self._clean = first
        self._stable_paths = _paths(first) & _paths(second)
        self._first, self._second = self._summary(first), self._summary(second)
        for difference in _differences(self._first, self._second, self._second, ""):
            raise UsageError(_UNSTABLE.format(difference))

    def compare(self, trial: Trial) -> None:
        if self._was_stopped_by_lost_spending(trial):
            return
        summary, report = self._summary(trial), trial.monitor.report
        for part, promise in (("world", "P2"), ("runs", "P7"), ("calls", "P7")):
            for difference in _differences(self._first[part], self._second[part], summary[part], part):
                hint = " Put what changes it in an `@effect`." if part == "world" else ""
                report(promise, f"{difference}.{hint}")
                return
        if not self._clean.monitor.has_branched and list(summary["calls"]) != list(self._first["calls"]):
            report("P7", f"the calls ended in the order {list(summary['calls'])}.")

    def _was_stopped_by_lost_spending(self, trial: Trial) -> bool:
        """Return whether a limit rightly stopped the run earlier, as a cut-off model call is paid for.

        Under a limit that a family shares, a crash may also change which of its runs gets the last of it.
        """
        lost = [sum(run.usage.reserved_tokens for run in each.runs) for each in (trial, self._clean)]
        was_stopped = any(run.error and run.error.type == "LimitReached" for run in trial.runs)
        return was_stopped and (lost[0] > lost[1] or trial.may_have_lost_spending)

    def _summary(self, trial: Trial) -> dict[str, Any]:
        runs: dict[str, Any] = {}
        calls: dict[str, Any] = {}
        for label, run, journal in _labelled(trial, self._stable_paths):
            runs[label] = {
                "status": run.status,
                "error": run.error and run.error.type,
                "output": run.output if run.status == "done" else None,
            }
            prefix = "" if label == "run 0" else f"{label}: "
            for place, record in _outcomes(journal, self._stable_paths):
                value = json.loads(record.value)
                calls[prefix + place] = value["type"] if record.kind == "error" else value
        text = to_json({"world": trial.world, "runs": runs, "calls": calls}, fallback=repr).decode()
        return json.loads(_MOMENT.sub("<time>", text))  # type: ignore[no-any-return]


def _paths(trial: Trial) -> set[str]:
    return {record.path for journal in trial.journals for record in journal}


def _labelled(trial: Trial, stable_paths: Collection[str]) -> Iterator[tuple[str, Run[Any], list[Record]]]:
    """Yield each run under a label that says where it came from, since a crash may change their order."""
    runs = {(run.tenant, run.id): (run, j) for run, j in zip(trial.runs, trial.journals, strict=True)}

    def family(label: str, tenant: str, run_id: str | None) -> Iterator[tuple[str, Run[Any], list[Record]]]:
        for number in count():
            if (found := runs.pop((tenant, run_id or ""), None)) is None:
                return
            run, journal = found
            yield (own := f"{label}, successor {number}" if number else label), run, journal
            for place, record in _outcomes(journal, stable_paths):
                if record.kind == kinds.SPAWN:
                    yield from family(f"{own}, child {place}", tenant, json.loads(record.value))
            run_id = run.successor

    requested = set(map(public_id, trial.write_log.requested))
    for number, run in enumerate(run for run in trial.runs if run.id in requested):
        yield from family(f"run {number}", run.tenant, run.id)


def _outcomes(journal: list[Record], stable_paths: Collection[str]) -> Iterator[tuple[str, Record]]:
    """Yield each call's last outcome. A call whose arguments hold a new id goes by its name and count."""
    seen: Counter[str] = Counter()
    for record in sorted(e.outcome for e in CallTree.of(journal).root.beneath(finished=True) if e.outcome):
        if record.name == "in_doubt":
            continue
        if (place := record.path) not in stable_paths:
            seen[name := _DIGEST.sub("", place)] += 1
            place = f"{name}#{seen[name]}"
        yield place, record


def _differences(first: Any, second: Any, got: Any, place: str) -> Iterator[str]:
    if isinstance(first, dict) and isinstance(got, dict):
        for key in {**first, **got}:
            if key not in got or key not in first:
                yield f"{place} {'lacks' if key in first else 'has an extra'} {key!r}"
            else:
                yield from _differences(first[key], second.get(key), got[key], f"{place}[{key!r}]")
    elif isinstance(first, list) and isinstance(got, list) and len(first) == len(got):
        for index, items in enumerate(zip(first, second, got, strict=True)):
            yield from _differences(*items, f"{place}[{index}]")
    elif first != got and (first == second or type(first) is not type(got) or isinstance(first, list)):
        yield f"{place} is {got!r:.200}, and with no crash it is {first!r:.200}"
