"""Keeps what a person's edit did not mean to change: the parts left alone, and what is private.

An edit comes back as plain JSON, which has lost every label, and cannot tell 1.0 from 1 or name a time zone.
"""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from sennit.journal.labels import labelled, marks_on
from sennit.journal.parts import is_root_model, parts_of, with_parts
from sennit.journal.private import Mark, beneath, combined

T = TypeVar("T")


def edit_of(original: Any, edited: T) -> T:
    """Return an edited value with the original's own parts where they are equal, and with its labels."""
    merged: T = _with_untouched(original, edited)
    return labelled(merged, marks_for_edit(original, marks_on(original), edited))


def marks_for_edit(original: Any, marks: Iterable[Mark], edited: Any) -> list[Mark]:
    """Return the marks that keep an edited value as private as the original, which has `marks`."""
    found: list[Mark] = []
    for mark in marks:
        found = combined(found, _carried_over(original, mark, edited))
    return found


def _with_untouched(original: Any, edited: Any) -> Any:
    old, new = parts_of(original), parts_of(edited)
    if old is None or new is None:
        return original if _is_untouched(original, edited) else edited
    if not isinstance(original, type(edited)):
        return edited
    kept = with_parts(edited, {key: _with_untouched(old[key], new[key]) for key in new if key in old})
    # A browser puts the keys that look like numbers first.
    return {key: kept[key] for key in old} if type(kept) is dict and old.keys() == new.keys() else kept


def _is_untouched(original: Any, edited: Any) -> bool:
    """Tell whether an edit left a scalar alone. A Decimal's digits and a time's offset count as changes."""
    if type(edited) in (int, float):
        return not isinstance(original, bool) and original == edited
    # Comparing arrays gives an array, which has no truth value.
    return (original == edited) is True and str(original) == str(edited)


def _carried_over(original: Any, mark: Mark, edited: Any) -> list[Mark]:
    """Find a private part in the edited value. If it is not there as it was, any new part may be it."""
    path, labels = mark
    old, new = _parts_by_path(original), _parts_by_path(edited)
    if not path or old is None or new is None or path[0] not in old:
        return [] if edited is None else [([], labels)]
    key, part = path[0], old[path[0]]
    if isinstance(key, int):  # the items of a list may have moved
        places = [index for index, item in new.items() if item == part]
        places = places or [index for index, item in new.items() if item not in old.values()]
    else:
        places = [key] if key in new else [name for name in new if name not in old]
    inner = (path[1:], labels)
    return [each for place in places for each in beneath(_carried_over(part, inner, new[place]), place)]


def _parts_by_path(value: Any) -> Mapping[Any, Any] | None:
    """Return a value's parts by the keys that the path of a mark has for them."""
    if is_root_model(value):
        return _parts_by_path(value.root)
    return {str(key): part for key, part in value.items()} if isinstance(value, Mapping) else parts_of(value)
