"""Holds a graph's state at one moment. Merging makes a new one, so a reducer can never be applied twice."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from sennit.errors import GraphError, InvalidValue
from sennit.extend.labels import Mark, MarkHolder, combined, labelled
from sennit.extend.values import Exact, Fold
from sennit.graph.derived import derived_values, with_attributes
from sennit.graph.frozen import ATOMS, ReadOnlyList, freeze, is_inert, read_only_copy, thaw
from sennit.graph.records import REPLACE
from sennit.graph.schema import ADDING, Change, Field, StateSchema

_NO_FIELDS: frozenset[str] = frozenset()


class State:
    """A state holds the value of each field, frozen, and is never changed once it has been made."""

    __slots__ = ("_view", "derived", "folds", "marks", "mutable", "refusal", "schema", "values", "varying")

    def __init__(self, schema: StateSchema, before: "State | None" = None) -> None:
        self.schema = schema
        self.values: dict[str, Any] = before.values.copy() if before else {}
        self.mutable: frozenset[str] = before.mutable if before else _NO_FIELDS
        """These fields hold something which cannot be made read-only, and is copied for each reader."""
        self.folds: dict[str, Fold | None] = before.folds if before else {}
        """Each field has the built-in operation that has so far matched its reducer, or else None."""
        self.marks: list[Mark] = before.marks if before else []
        """These marks are on whole fields whose values cannot hold labels themselves, such as True."""
        self.derived: frozenset[str] = before.derived if before else _NO_FIELDS
        """The class's validators have given these fields a value that no record holds."""
        self.refusal: InvalidValue | None = None
        """This is why the class refuses the state, which fails new work but no recorded node."""
        self.varying: Change | None = None
        """The class would set these values too, but only once they are recorded are they the state's."""
        self._view: Any = None

    def view(self) -> Any:
        """Return the state as a node or a router gets it."""
        if self._view is not None:
            return self._view
        values = self.values
        if self.mutable:
            values = values | {name: read_only_copy(values[name]) for name in self.mutable}
        view = self.schema.view_of(values)
        if self.schema.state_class.makes_attributes:
            with_attributes(view, self.schema, self._plain_values())
        if self.marks:
            MarkHolder.mark(view, self.marks)
        if self.schema.is_dict and not self.mutable:  # nobody can change it, so all its readers share it
            self._view = view
        return view

    def as_object(self) -> Any:
        """Return the state as the graph's result, which its receiver may change."""
        schema, values = self.schema, self._plain_values()
        if schema.is_dict:
            return values
        state = schema.view_of(values)
        return (
            with_attributes(state, schema, Exact.copy(values))
            if schema.state_class.makes_attributes
            else state
        )

    def marked_values(self) -> Change:
        """Return all the fields in a dict that keeps their labels when it is encoded."""
        return MarkHolder.mark(self.values.copy(), self.marks)

    def plain(self, name: str) -> Any:
        """Return a field's value as a copy that may be changed."""
        return (Exact.copy if name in self.mutable else thaw)(self.values[name])

    def merged(self, changes: Sequence[Change], *, is_whole: bool = True) -> "State":
        """Return the state after these changes, in their order. Validators see only one that is whole."""
        after, fields = State(self.schema, self), self.schema.fields
        reduced: dict[str, list[Any]] = {}
        for change in changes:
            has_marks = MarkHolder.has_marks(change)
            for key, value in change.items():
                field = fields.get(key)
                if field and field.reducer:
                    reduced.setdefault(key, []).append(value)
                elif field and type(value) in ATOMS and not (after.mutable or after.marks):
                    after.values[key] = value  # the usual change, with nothing to freeze or to forget
                else:
                    name = key if field else key.removeprefix(REPLACE)
                    reduced.pop(name, None)
                    after._set(name, value)
                    if after.marks:
                        after.marks = [mark for mark in after.marks if mark[0] != [name]]
                if has_marks:
                    held = (labels for path, labels in MarkHolder.marks(change) if path == [key])
                    after.marks = combined(after.marks, [([key.removeprefix(REPLACE)], ls) for ls in held])
        for name, additions in reduced.items():
            after._reduce(fields[name], additions)
        if self.schema.validates_merges and is_whole:
            after._derive(self, {key.removeprefix(REPLACE) for change in changes for key in change})
        return after

    def _derive(self, before: "State", written: set[str]) -> None:
        try:
            derived, self.varying = derived_values(self.schema, self.values, before.values, written)
        except InvalidValue as error:
            self.refusal = error
            return
        for name, value in derived.items():
            self._set(name, value)
            self._note_fold(name, None)
        self.derived = self.derived.union(derived)

    def _plain_values(self) -> Change:
        return {name: self.plain(name) for name in self.values}

    def _set(self, name: str, value: Any) -> None:
        if type(value) in ATOMS and name not in self.mutable:
            self.values[name] = value
        else:
            self.values[name] = frozen = freeze(value)
            self.mutable = self.mutable - {name} if is_inert(frozen) else self.mutable | {name}

    def _reduce(self, field: Field, additions: list[Any]) -> None:
        name = field.name
        fold: Fold | None
        if name not in self.values:
            self._set(name, additions.pop(0))
            self._note_fold(name, None)
        before = self.values[name]
        if field.reducer in ADDING and type(before) is ReadOnlyList:
            fold = "extend"
        else:
            value = self._apply(field, additions)
            fold = _fold_of(before, additions, value)
        if fold in ("extend", "append"):
            # Only the new items need freezing, which keeps a long list cheap.
            items = freeze(list(chain(*additions)) if fold == "extend" else additions)
            self.values[name] = longer = ReadOnlyList(before)
            list.extend(longer, items)
            self.mutable = self.mutable if is_inert(items) else self.mutable | {name}
        else:
            self._set(
                name, value if fold == "update" else self._as_private_as([before, *additions], name, value)
            )
        self._note_fold(name, fold)
        if field.is_constrained:
            field.codec.encode(self.plain(name), f"{name!r} after its reducer")

    def _as_private_as(self, operands: list[Any], name: str, value: Any) -> Any:
        """Give what a reducer made of private values, such as their sum, the labels of them all."""
        held = [
            mark
            for operand in operands
            if MarkHolder.has_marks(operand)
            for mark in MarkHolder.marks(operand)
        ]
        if not (marks := combined([], [([name], labels) for path, labels in held if not path])):
            return value
        change = labelled({name: value}, marks)
        self.marks = combined(self.marks, MarkHolder.marks(change))
        return change[name]

    def _apply(self, field: Field, additions: list[Any]) -> Any:
        assert field.reducer is not None
        # Copies, because a reducer may work in place.
        value = self.plain(field.name)
        for addition in additions:
            try:
                value = field.reducer(value, addition if type(addition) in ATOMS else Exact.copy(addition))
            except Exception as error:
                raise GraphError(
                    f"The reducer of {field.name!r} in {self.schema.graph!r} failed on a "
                    f"{type(addition).__name__} with {type(error).__name__}: {error}"
                ) from error
        return value

    def _note_fold(self, name: str, fold: Fold | None) -> None:
        if self.folds.get(name, "") != fold:
            self.folds = self.folds | {name: None if name in self.folds else fold}


def _fold_of(before: Any, additions: list[Any], after: Any) -> Fold | None:
    """Return the fold that gives what the reducer gave, if there is one."""
    kinds = {type(addition) for addition in additions}
    if type(before) is ReadOnlyList and type(after) is list:
        if kinds == {list} and after == [*before, *chain(*additions)]:
            return "extend"
        return "append" if after == [*before, *additions] else None
    if isinstance(before, dict) and type(after) is dict and kinds == {dict}:
        updated = chain(before.items(), *(addition.items() for addition in additions))
        return "update" if after == dict(updated) else None
    return (
        "concat" if type(before) is str and kinds == {str} and after == before + "".join(additions) else None
    )
