"""Adds a graph's fields up from the changes in its journal, as one reader may see them."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from sennit.errors import UsageError
from sennit.graph.rebuilding import RebuiltState, changes_in, fields_in
from sennit.graph.records import GraphDetails, Reducer, merge_order
from sennit.graph.schema import StateSchema, in_this_process
from sennit.graph.state import State
from sennit.journal.call_tree import CallEntry
from sennit.journal.codec import Marked
from sennit.journal.details import Fold, all_marks
from sennit.journal.folds import REPLACE, folded
from sennit.journal.private import HIDDEN, redact
from sennit.journal.records import Record
from sennit.journal.store import LogEntry
from sennit.runtime.views import Clearance

NEEDS_CODE = "[needs the code]"

_FOLDS: dict[tuple[Reducer | None, type], Fold] = {
    ("add", list): "extend",
    ("add", str): "concat",
    ("add", int): "sum",
    ("add", float): "sum",
    ("or", list): "union",  # a set is stored as a list
    ("or", dict): "update",
    ("or", int): "or",
    ("max", str): "max",
    ("max", int): "max",
    ("max", float): "max",
    ("min", str): "min",
    ("min", int): "min",
    ("min", float): "min",
}
"""This gives the fold that does to JSON values of one type what a reducer did in the run."""


def marked(record: Record) -> Marked:
    """Return a record's value as data, with all that is private in it."""
    return Marked(json.loads(record.value), all_marks(record.details()))


class Fields:
    """This is the state of one graph, as a reader with this clearance may see it."""

    def __init__(self, graph: CallEntry, start: Record, kept: list[LogEntry], clearance: Clearance) -> None:
        details = start.details_as(GraphDetails)
        self.reducers = details["fields"]
        self._graph, self._kept, self._clearance = graph, kept, clearance
        self._labels = details.get("labels", {})
        self._text_fields = details.get("text_fields", [])
        schema = in_this_process.get((start.name, *self.reducers))
        self._schema = schema if schema and schema.reducers == self.reducers else None
        defaults = marked(start).part("defaults")
        self.parts = {name: [self._labelled(name, defaults.part(name))] for name in defaults.data}
        """Each field has the value that it was last set to, and what has gone to its reducer since."""
        self._derived = _derived_in(graph)
        self._rebuilt: RebuiltState | None = None
        """It has the values that validators work out, as long as this process's class can read the run."""
        if self._schema and self._schema.validates_merges:
            with suppress(UsageError):
                self._rebuilt = RebuiltState(self._schema, defaults)

    def changes(
        self, calls: Iterable[CallEntry] | None = None
    ) -> Iterator[tuple[CallEntry | None, str, Marked]]:
        """Yield each change in the order of merging: its call (None if it was kept), key and value.

        With `calls`, the changes of the graph's other calls are left out.
        """
        for kept in self._kept:
            for key, value in fields_in(Marked(json.loads(kept.value), json.loads(kept.marks))):
                key = self._schema.present_key(key) if self._schema else key
                if key.removeprefix(REPLACE) in (self._schema.kept if self._schema else self.reducers):
                    yield None, key, self._labelled(key, value)
        yield from self.changes_of(merge_order(self._graph) if calls is None else calls)

    def changes_of(self, calls: Iterable[CallEntry]) -> Iterator[tuple[CallEntry, str, Marked]]:
        """Yield only the changes that these calls hold."""
        for call, key, value in changes_in(calls, _result_of):
            yield call, key, self._labelled(key, value)

    def values(self) -> dict[str, Any]:
        """Return the present value of each field that has one."""
        derived = self._derived_values()
        known = self.parts.keys() | self._derived | derived.keys()
        return {name: self._value(name, derived) for name in {**self.reducers, **self.parts} if name in known}

    def reducer(self, key: str) -> Reducer | None:
        """Return the reducer that the value under a change's key goes to, or None if it sets the field."""
        # A field that the code gained in the middle of the run may have any reducer.
        return None if key.startswith(REPLACE) else self.reducers.get(key, "own")

    def apply(self, call: CallEntry | None, key: str, value: Marked) -> None:
        """Merge one of the `changes`."""
        try:
            if self._rebuilt:
                self._rebuilt.add(call, key, value)
        except Exception:  # the types have changed since, or a validator works only inside a run
            self._rebuilt = None
        if self.reducer(key):
            self.parts.setdefault(key, []).append(value)
        else:
            self.parts[key.removeprefix(REPLACE)] = [value]

    def shown(self, value: Marked) -> Any:
        """Return the data without the parts that the reader may not see."""
        return redact(value.data, value.marks, self._clearance)

    def value(self, name: str) -> Any:
        """Return a field's present value, by the graph's own code if this process has that."""
        return self._value(name, self._derived_values())

    def _derived_values(self) -> dict[str, Marked]:
        """Return the fields that validators have a part in, as far as this process can work them out."""
        if self._rebuilt:
            with suppress(Exception):  # as in `apply`
                state = self._rebuilt.state()
                names = (state.derived | self._derived) & state.values.keys()
                return {name: self._labelled(name, _field_of(state, name)) for name in names}
        return {}

    def _value(self, name: str, derived: dict[str, Marked]) -> Any:
        parts = self.parts.get(name, [])
        shown = [self.shown(part) for part in parts]
        is_derived = name in derived or name in self._derived
        if len(parts) == 1 and not is_derived:
            return shown[0]
        if any(redact(None, [mark for mark in p.marks if not mark[0]], self._clearance) for p in parts):
            return HIDDEN
        whole = derived.get(name)
        if self._schema and name in self.reducers and not is_derived:
            with suppress(UsageError):  # its types have changed since
                whole = _reduced(self._schema, name, parts)
        # The user's code may have moved a private part to where nothing marks it.
        hides = any(seen is not part.data for seen, part in zip(shown, parts, strict=True))
        if whole and (not hides or self.shown(whole) is not whole.data):
            return self.shown(whole)
        return NEEDS_CODE if is_derived else self._without_the_code(name, shown)

    def _without_the_code(self, name: str, values: list[Any]) -> Any:
        json_type = _json_type(values)
        # Decimals, durations and times are stored as text too, and do not add up or compare as text does.
        # Format 1 has no `text_fields`, but only real text can be empty, as a sum of text is at first.
        if json_type is str and name not in self._text_fields and "" not in values:
            return NEEDS_CODE
        fold = _FOLDS.get((self.reducer(name), json_type))
        return folded(fold, values) if fold else NEEDS_CODE

    def _labelled(self, key: str, value: Marked) -> Marked:
        """Add the labels of a value's field. What was kept before its field became private is private too."""
        labels = self._labels.get(key.removeprefix(REPLACE))
        return Marked(value.data, [*value.marks, ([], labels)]) if labels else value


def _result_of(call: CallEntry) -> Marked:
    assert call.outcome is not None
    return marked(call.outcome)


def _derived_in(graph: CallEntry) -> set[str]:
    """Return the fields that the class's validators are known to have worked out at some point."""
    records = (call.outcome for call in (graph.children or {}).values() if call.outcome)
    return {name for record in records for name in record.details_as(GraphDetails).get("derived_fields", ())}


def _reduced(schema: StateSchema, name: str, parts: list[Marked]) -> Marked:
    """Put a field's changes through its real reducer."""
    first, *rest = parts
    changes = [{REPLACE + name: first.data}, *({name: part.data} for part in rest)]
    state = State(schema).merged([schema.decode(change, "the journal") for change in changes], is_whole=False)
    return _field_of(state, name)


def _field_of(state: State, name: str) -> Marked:
    text, marks, _ = state.schema.encode({name: state.plain(name)}, "the state", whole=True)
    return Marked(json.loads(text), marks).part(name)


def _json_type(values: list[Any]) -> type:
    """Return the type that all the values have, or `object` if they have none in common."""
    types = {int if type(value) is bool else type(value) for value in values}
    return types.pop() if len(types) == 1 else float if types == {int, float} else object
