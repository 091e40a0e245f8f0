"""Adds a state's changes up as JSON data, so that a reader needs none of the user's code.

A change is a JSON object of fields. The value under `field` is folded into that field, and one under `=field`
replaces it. A run's output can be stored as a `Recipe` for doing this, so that no value is stored twice.
"""

import json
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

from sennit.journal.branches import Branches
from sennit.journal.details import Fold, Recipe
from sennit.journal.private import Mark
from sennit.journal.records import dumps
from sennit.journal.store import RunRow, Store, joined
from sennit.journal.warm import WarmKey, WarmValues, Witness

REPLACE = "="
"""A change's key starts with this if its value replaces the field, whatever the field's fold."""

_LONG_LOG = 32
_BYTES_PER_CHARACTER = 10
"""Parsed JSON takes up to about this much memory."""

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


class _Changes:
    """These are a state's changes by field, since the last one that replaced the field's value."""

    def __init__(self, recipe: Recipe) -> None:
        self.values: dict[str, list[Any]] = {}
        self.replaced: set[str] = set()
        self._renamed, self._folds = recipe.get("renamed", {}), recipe["folds"]

    def add(self, changes: Iterable[dict[str, Any]]) -> None:
        for change in changes:
            for key, value in change.items():
                stored = key.removeprefix(REPLACE)
                if (name := self._renamed.get(stored, stored)) not in self._folds:
                    continue
                if key != stored or self._folds[name] == "replace":
                    self.values[name] = [value]
                    self.replaced.add(name)
                else:
                    self.values.setdefault(name, []).append(value)

    def follow(self, earlier: dict[str, list[Any]]) -> dict[str, list[Any]]:
        """Return each field's earlier values with these after them, in new lists."""
        return earlier | {
            name: [*(() if name in self.replaced else earlier.get(name, ())), *its]
            for name, its in self.values.items()
        }


class _KeptChanges(NamedTuple):
    """These are the changes in the first `length` entries of a thread's log."""

    changes: _Changes
    length: int
    size: int
    witness: Witness


async def final_value(store: Store, run: RunRow, warm: WarmValues | None = None) -> tuple[str, list[Mark]]:
    """Return a done run's output as JSON, with its private paths. `warm` saves reading a long log again."""
    details = run.last.details()
    marks = details.get("private", [])
    if not (recipe := details.get("derived")):
        return run.last.value, marks
    state: dict[str, Any] = json.loads(run.last.value)
    folds, records = recipe["folds"], await store.records(run.id)
    values = {name: [state[name]] for name in folds if name in state}
    own = _Changes(recipe)
    for seq in recipe["sources"]:
        own.add(json.loads(records[seq - 1].value)["changes"])
    if recipe["kept"]:
        values = (await _kept_changes(store, run, recipe, warm)).follow(values)
    values = own.follow(values)
    return json.dumps(state | {name: folded(folds[name], its) for name, its in values.items()}), marks


async def _kept_changes(store: Store, run: RunRow, recipe: Recipe, warm: WarmValues | None) -> _Changes:
    """Return the changes that a run got from its thread. Use them before anything is awaited."""
    thread, topic, length, branch = recipe["thread"], recipe["topic"], recipe["kept"], recipe.get("branch", 0)
    key = WarmKey(run.tenant, thread, (topic, branch, dumps([recipe["folds"], recipe.get("renamed")])))
    known: _KeptChanges | None = warm.take(key) if warm else None
    if not (known and known.length <= length and await known.witness.is_in(store)):
        known = None
    changes, skip, size = known[:3] if known else (_Changes(recipe), 0, 0)
    left = (await Branches.read(store, run.tenant, thread)).left_behind(branch) if branch else ()
    kept = await store.kept(run.tenant, thread, topic, length - skip, skip, left)
    changes.add(chain.from_iterable(json.loads(text := joined(kept))))
    if warm and length > _LONG_LOG and run.forked_from is None:
        size += _BYTES_PER_CHARACTER * len(text)
        warm.put(key, _KeptChanges(changes, skip + len(kept), size, Witness(run.id, run.last)), size)
    return changes
