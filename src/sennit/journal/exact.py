"""Keeps what JSON leaves out of a value, and checks that nothing else is lost.

Stored JSON stays plain, so that it can be read without the classes. Which fields of a model were never set,
the time zone of a datetime, and where it holds Files, are stored beside it as notes. They are put back after
it has been decoded.
"""

from collections import defaultdict, deque
from collections.abc import Mapping
from datetime import datetime, time, timezone
from typing import Any

from pydantic_core import to_json

from sennit.errors import InvalidValue
from sennit.journal.files import File, ShownFile, from_form
from sennit.journal.parts import ATOMS, cached_names, fields_of, is_model, parts_of, with_parts
from sennit.journal.renames import new_names

Notes = dict[str, Any]
"""A model has `unset`, a File has `file`, and a datetime or time has `zone`, `zone_name` or `fold`. The notes
on a value's parts are under `parts` by their keys, or under `each` if all the items of a list have the same.
"""

_MISSING: Any = object()
_TIMES = (datetime, time)
_SETS = (set, frozenset)


class Tagged(dict[str, Any]):
    """A tagged dict is JSON data that stands for a value of a special type, such as a pinned fact.

    Its class and its `tag` tell it from any other dict with the same keys. The tag is stored as a note, and
    so is that of a dataclass with a `__sennit_tag__`, in case it is read back with no type.
    """

    __sennit_plain__ = dict

    def __init__(self, tag: str, data: Mapping[Any, Any]) -> None:
        super().__init__(data)
        self.tag = tag


def notes_on(value: Any) -> Notes:
    """Return all that must be put back after `value` has been through JSON. For most values it is empty."""
    cls: Any = type(value)
    if cls in ATOMS or (isinstance(value, list) and ATOMS.issuperset(map(type, list.__iter__(value)))):
        return {}
    if cls is tuple and ATOMS.issuperset(map(type, value)):
        return {}
    if cls is ShownFile:
        return {"file": "shown"}
    if (parts := parts_of(value)) is None:
        if isinstance(value, File):
            return {"file": "typed"}
        if isinstance(value, _SETS) and not ATOMS.issuperset(map(type, value)):
            return notes_on(_in_order(value))
        return _time_notes(value) if isinstance(value, _TIMES) else {}
    notes: Notes = {}
    if is_model(cls):
        if unset := parts.keys() - value.__pydantic_fields_set__:
            notes["unset"] = sorted(unset)
    elif tag := value.tag if cls is Tagged else getattr(cls, "__sennit_tag__", None):
        notes["tag"] = tag
    inside = {}
    for key, part in parts.items():
        if type(part) not in ATOMS and (inner := notes_on(part)):
            inside[str(key)] = inner
    if not inside:
        return notes
    if isinstance(value, list) and len(inside) == len(value) == [*inside.values()].count(inside["0"]):
        return {"each": inside["0"]}
    return notes | {"parts": inside}


def _time_notes(value: datetime | time) -> Notes:
    from zoneinfo import ZoneInfo  # on first use, since it is slow to import

    notes: Notes = {"fold": 1} if value.fold else {}
    zone = value.tzinfo
    if isinstance(zone, ZoneInfo) and zone.key:
        notes["zone"] = zone.key
    elif isinstance(zone, timezone) and zone.tzname(None) != timezone(zone.utcoffset(None)).tzname(None):
        notes["zone_name"] = zone.tzname(None)
    return notes


def _in_order(items: set[Any] | frozenset[Any]) -> list[Any]:
    """Sort a set's items in an order that is the same in every process, with or without their notes."""
    return sorted(items, key=lambda item: to_json(item, bytes_mode="hex", fallback=repr))


def with_notes(value: Any, notes: Notes | None) -> Any:
    """Put its notes back into a value that has just been decoded. Those that no longer fit are ignored."""
    if not notes:
        return value
    if "file" in notes and type(value) is dict:  # no type has declared it
        return from_form(value) if notes["file"] == "typed" else ShownFile(value, from_form(value))
    if "tag" in notes and type(value) is dict:
        value = Tagged(notes["tag"], value)
    if isinstance(value, _TIMES):
        return _time_with_notes(value, notes)
    if isinstance(value, _SETS):
        return type(value)(with_notes(_in_order(value), notes))
    cls: Any = type(value)
    renamed = new_names(cls)
    if "unset" in notes and is_model(cls):
        unset = notes["unset"]
        value.__pydantic_fields_set__.difference_update(unset, map(renamed.get, unset))
    if not ("parts" in notes or "each" in notes):
        return value
    each = notes.get("each")
    inside = {renamed.get(key, key): its for key, its in notes.get("parts", {}).items()}
    changed = {}
    for key, part in (parts_of(value) or {}).items():
        if (inner := each or inside.get(str(key))) and (restored := with_notes(part, inner)) is not part:
            changed[key] = restored
    return with_parts(value, changed) if changed else value


def _time_with_notes(value: datetime | time, notes: Notes) -> datetime | time:
    from zoneinfo import ZoneInfo

    zone = value.tzinfo
    if "zone" in notes:
        try:
            zone = ZoneInfo(notes["zone"])
        except (KeyError, ValueError):
            raise InvalidValue(
                f"A stored time is in the zone {notes['zone']!r:.80}, which this machine does not know. "
                "Install the `tzdata` package."
            ) from None
    elif "zone_name" in notes and (offset := value.utcoffset()) is not None:
        zone = timezone(offset, notes["zone_name"])
    return value.replace(tzinfo=zone, fold=notes.get("fold", 0))


DECLARE = "Declare its exact type (a pydantic model, a dataclass, `datetime`...), or make it plain JSON."


def lost_from(before: Any, after: Any, path: tuple[Any, ...] = ()) -> str | None:
    """Say where and how `after` differs, with the fix, or return None if nothing was lost.

    A tuple may come back as a list, and a read-only container as plain. So may an int as the float that was
    declared: neither dataclasses nor defaults are converted when made.
    """
    cls: Any = type(before)
    if cls is not type(after):
        cls = getattr(cls, "__sennit_plain__", cls)
        if cls is not type(after) and (cls, type(after)) not in ((tuple, list), (int, float)):
            return f"a {cls.__name__}{_at(path)} would come back as a {type(after).__name__}. {DECLARE}"
    if cls not in ATOMS:
        if cls is list and _are_same_atoms(before, after):
            return None
        if cls is not list and (lost := _lost_beside_parts(before, after, path)):
            return lost
        ours, theirs = parts_of(before), parts_of(after)
        if ours is not None and theirs is not None and ours.keys() == theirs.keys():
            for key, item in ours.items():
                other = theirs[key]
                if item is other or (type(item) is type(other) and type(item) in ATOMS and item == other):
                    continue
                if lost := lost_from(item, other, (*path, key)):
                    return lost
            return None
    if before == after or before != before:  # NaN differs from itself
        return None
    return f"the {cls.__name__}{_at(path)} would come back changed. {DECLARE}"


def _are_same_atoms(before: list[Any], after: list[Any]) -> bool:
    types = [*map(type, list.__iter__(before))]
    return ATOMS.issuperset(types) and types == [*map(type, after)] and before == after


def _lost_beside_parts(before: Any, after: Any, path: tuple[Any, ...]) -> str | None:
    """Describe a loss that `==` and a comparison of the parts would both overlook."""
    cls: Any = type(before)
    if (cls is dict and ATOMS.issuperset(map(type, before))) or (
        is_model(cls) and not before.__pydantic_private__
    ):
        return None
    if isinstance(before, _TIMES):
        zone = before.tzinfo
        if zone is not None and zone.utcoffset(None) is None and zone != after.tzinfo:
            return (
                f"the {type(before).__name__}{_at(path)} would lose its time zone's rules, such as daylight "
                "saving. Give it a `zoneinfo.ZoneInfo` by name, or convert it to UTC."
            )
    elif isinstance(before, deque) and before.maxlen != after.maxlen:
        return f"the deque{_at(path)} would lose its `maxlen`. Use a list."
    elif isinstance(before, defaultdict) and before.default_factory != after.default_factory:
        return f"the defaultdict{_at(path)} would lose its default. Use a dict."
    elif isinstance(before, Mapping | set | frozenset):
        returned = {} if ATOMS.issuperset(map(type, before)) else {key: key for key in after}
        losses = (
            (lost_from(key, returned[key], path) for key in before if key in returned) if returned else ()
        )
        return next(filter(None, losses), None)
    elif not isinstance(before, list | tuple) and (name := _lost_attribute(before, after)):
        return (
            f"the attribute {name!r} of the {type(before).__name__}{_at(path)} is not a field, and would be "
            "lost. Make it a field (marked `Private`, if it is secret), or pass clients through `deps`."
        )
    return None


def _lost_attribute(before: Any, after: Any) -> str | None:
    """Name an attribute that is not a field, and that decoding does not make again."""
    theirs = other_attributes(after)
    for name, value in other_attributes(before).items():
        other = theirs.get(name, _MISSING)
        # Something like a lock, which the class makes for each instance, equals only itself.
        is_remade = type(value) is type(other) and _is_equal_only_to_itself(type(value))
        try:
            if not is_remade and value != other:
                return name
        except (TypeError, ValueError):  # an array, whose comparison is neither true nor false
            if type(value) is not type(other):
                return name
    return None


def _is_equal_only_to_itself(cls: Any) -> bool:
    return cls.__eq__ is object.__eq__ and cls is not type(None)


def other_attributes(value: Any) -> dict[str, Any]:
    """Return the private attributes of a model, or those of a dataclass that are not fields."""
    cls: Any = type(value)
    if is_model(cls):
        return value.__pydantic_private__ or {}
    if not hasattr(cls, "__dataclass_fields__"):
        return {}
    names = getattr(value, "__dict__", {}).keys() - (fields_of(value) or ())
    names = names and names.difference(cached_names(value))
    return {name: vars(value)[name] for name in sorted(names) if not name.startswith("__")}


def _at(path: tuple[Any, ...]) -> str:
    return f" at {''.join(f'[{key!r}]' for key in path)}" if path else ""
