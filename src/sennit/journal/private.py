"""Hides private fields. A mark on a type becomes paths in a record, and those paths are redacted."""

import re
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any, get_args

from sennit.errors import UsageError
from sennit.journal.annotations import Unresolved
from sennit.journal.parts import is_root_model, parts_of, with_parts
from sennit.journal.renames import new_names

HIDDEN = "[private]"
LABELS_KEY = "sennit_private"

Mark = tuple[list[str | int], list[str]]
"""A mark is a path into a value, and the labels of which a reader must hold one."""


class MisplacedMark(UsageError):
    """A `Private` mark is written where it cannot hide anything."""


class Private:
    """`Annotated[str, Private("finance")]` hides a field from readers who hold none of the labels."""

    def __init__(self, *labels: str) -> None:
        if not all(isinstance(label, str) for label in labels):
            raise UsageError(
                f"`Private` is given {labels!r:.80}. Give labels as text: Private('hr', 'legal')."
            )
        self.labels = labels

    def __set_name__(self, owner: type, name: str) -> None:
        raise misplaced_default(self, f"{owner.__name__}.{name}")

    def __repr__(self) -> str:
        return f"Private({', '.join(map(repr, self.labels))})"

    def __get_pydantic_core_schema__(self, source: Any, handler: Any = None) -> Any:
        from pydantic_core import core_schema

        if handler is None:  # called on the class
            raise MisplacedMark("`Private` is missing its labels. Write Annotated[str, Private('finance')].")
        if source is self:
            raise MisplacedMark(f"{self!r} is used as a type. Write Annotated[str, {self!r}].")
        # A wrapper, because the inner schema may be shared with public uses of the same type.
        return core_schema.no_info_after_validator_function(
            lambda value: value, handler(source), metadata={LABELS_KEY: list(self.labels)}
        )


def misplaced_default(mark: Private, place: str) -> MisplacedMark:
    """Return the error for a mark that was written as a default value, where it would hide nothing."""
    return MisplacedMark(
        f"{mark!r} is a default value of {place}, where it hides nothing. "
        f"Put it in the type, as in `name: Annotated[str, {mark!r}]`."
    )


def marks_in_type(annotation: Any, aliases: tuple[Any, ...] = ()) -> list[Private]:
    """Return the marks that are written in an annotation itself, and not inside a class that it names."""
    if isinstance(annotation, Private):
        return [annotation]
    if isinstance(annotation, Unresolved):
        return [Private()] if _names_a_mark(annotation) else []  # Its labels are unknown, so none opens it.
    if type(annotation).__name__ == "TypeAliasType" and annotation not in aliases:  # it may name itself
        with suppress(NameError):  # it may name a type that only the type checker imports
            return marks_in_type(annotation.__value__, (*aliases, annotation))
    return [mark for argument in get_args(annotation) for mark in marks_in_type(argument, aliases)]


def _names_a_mark(annotation: Unresolved) -> bool:
    """Tell whether an annotation's text has `Private` in it, by that name or by an alias of its module's."""
    known = getattr(sys.modules.get(annotation.module), "__dict__", {})
    return any(
        name == "Private" or known.get(name) is Private or marks_in_type(known.get(name))
        for name in re.findall(r"\w+", annotation.text)
    )


def marks_for(labels: Iterable[str]) -> list[Mark]:
    """Return the marks of text that may hold anything which `labels` open: a reader needs them all."""
    return [([], [label]) for label in sorted(labels)]


def beneath(marks: Iterable[Mark], *prefix: str | int) -> list[Mark]:
    """Return the marks of a value that has been placed at `prefix` inside another."""
    return [([*prefix, *path], labels) for path, labels in marks]


def not_covered(marks: Iterable[Mark], by: Iterable[Mark]) -> list[Mark]:
    """Return those of `marks` that hide something from a reader whom the marks in `by` would let see it."""
    known: dict[tuple[str | int, ...], list[set[str]]] = {}
    for path, labels in by:
        known.setdefault(tuple(path), []).append(set(labels))
    missing = []
    for path, labels in marks:
        above = (known.get(tuple(path[:length]), ()) for length in range(len(path) + 1))
        if not any(other.issubset(labels) for others in above for other in others):
            missing.append((path, labels))
            known.setdefault(tuple(path), []).append(set(labels))
    return missing


def combined(marks: list[Mark], more: Iterable[Mark]) -> list[Mark]:
    """Return both lists of marks, without those of the second that add nothing."""
    return marks + not_covered(more, marks) if more else marks


def redact(value: Any, marks: Iterable[Mark], clearance: Collection[str] | None) -> Any:
    """Return `value`, typed or plain, without what `clearance` does not open. None opens everything."""
    if clearance is None:
        return value
    closed = [path for path, labels in marks if not any(label in clearance for label in labels)]
    return _hide(value, closed) if closed else value


def _hide(value: Any, paths: list[list[str | int]]) -> Any:
    if not all(paths):
        return HIDDEN
    if is_root_model(value):
        return with_parts(value, {"root": _hide(value.root, paths)})
    cls: Any = type(value)
    inside: dict[Any, list[list[str | int]]] = {}
    for first, *rest in paths:
        inside.setdefault(new_names(cls).get(str(first), first), []).append(rest)
    parts = parts_of(value)
    if parts is None or not inside.keys() <= parts.keys():
        # The paths do not fit this shape (a set, or keys that are not text), so nothing of it is shown.
        return HIDDEN
    return with_parts(value, {key: _hide(parts[key], rest) for key, rest in inside.items()})
