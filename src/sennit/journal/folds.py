"""Adds a state's changes up as JSON data, so that a reader needs none of the user's code.

A change is a JSON object of fields. The value under `field` is folded into that field, and one under `=field`
replaces it. A run's output can be stored as a `Recipe` for doing this, so that no value is stored twice.
"""

import json
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import Any

from sennit.journal.branches import LogView
from sennit.journal.details import Fold, Recipe
from sennit.journal.private import Mark
from sennit.journal.records import dumps
from sennit.journal.store import RunRow, Store, joined

REPLACE = "="
"""A change's key starts with this if its value replaces the field, whatever the field's fold."""

_FOLDS: dict[Fold, Callable[[Sequence[Any]], Any]] = {
    "replace": lambda values: values[-1],
    "extend": lambda values: list(chain(*values)),
    "append": lambda values: [*values[0], *values[1:]],
    "concat": "".join,
    "update": lambda values: {key: item for value in values for key, item in value.items()},
    "union": lambda values: list({dumps(item): item for item in chain(*values)}.values()),
    # From Python 3.12, `sum` rounds floats differently from the additions that the run made.
    "sum": lambda values: reduce(operator.add, values),
    "or": lambda values: reduce(operator.or_, values),
    "max": max,
    "min": min,
}


def folded(fold: Fold, values: Sequence[Any]) -> Any:
    """Return what a field holds after it was set to the first of `values` and changed by the others."""
    return _FOLDS[fold](values)


async def final_value(store: Store, run: RunRow) -> tuple[str, list[Mark]]:
    """Return a done run's output as JSON, with its private paths."""
    details = run.last.details()
    marks = details.get("private", [])
    if not (recipe := details.get("derived")):
        return run.last.value, marks
    state: dict[str, Any] = json.loads(run.last.value)
    renamed, folds = recipe.get("renamed", {}), recipe["folds"]
    values = {name: [state[name]] for name in folds if name in state}
    for change in await _changes(store, run, recipe):
        for key, value in change.items():
            stored = key.removeprefix(REPLACE)
            if (name := renamed.get(stored, stored)) not in folds:
                continue
            if key != stored or folds[name] == "replace":
                values[name] = [value]
            else:
                values.setdefault(name, []).append(value)
    return json.dumps(state | {name: folded(folds[name], its) for name, its in values.items()}), marks


async def _changes(store: Store, run: RunRow, recipe: Recipe) -> Iterator[dict[str, Any]]:
    kept = []
    if recipe["kept"]:
        view = LogView(recipe["kept"], recipe.get("branch", 0))
        kept = await view.entries(store, run.tenant, recipe["thread"], recipe["topic"])
    records = await store.records(run.id)
    recorded = (json.loads(records[seq - 1].value)["changes"] for seq in recipe["sources"])
    return chain.from_iterable(chain(json.loads(joined(kept)), recorded))
