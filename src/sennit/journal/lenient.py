"""Stores whatever a tool returns, where any other call's result is refused unless it would come back equal.

A tool's result is for a model, which reads only JSON, and refusing it would fail a run whose effect has been
made. So a value that its declared type cannot store is stored as plain data, with its private parts marked.
"""

import dataclasses
import inspect
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache, reduce
from operator import getitem
from types import UnionType
from typing import Any, Union, cast, get_args, get_origin

from pydantic_core import from_json, to_jsonable_python

from sennit.errors import InvalidValue
from sennit.journal.annotations import Unresolved, attribute_types
from sennit.journal.codec import MAX_VALUE_CHARS, Encoded, Marked, TypeCodec, codec, shown
from sennit.journal.exact import notes_on, with_notes
from sennit.journal.files import File, ShownFile
from sennit.journal.labels import marks_on, marks_on_holder
from sennit.journal.library_values import (
    MAX_DEPTH,
    collected,
    is_from,
    simplified,
    type_placeholder,
    unused_name,
)
from sennit.journal.parts import ATOMS, is_model, is_root_model, parts_of
from sennit.journal.private import Mark, MisplacedMark, beneath, combined, marks_in_type
from sennit.journal.records import dumps
from sennit.journal.secret_names import SECRET, is_secret_name


class LenientCodec(TypeCodec):
    """A lenient codec stores a value as another codec does if that can, and otherwise as plain data."""

    def __init__(self, strict: TypeCodec) -> None:
        super().__init__(strict.annotation)
        self._strict = strict

    def encode(self, value: Any, place: str) -> Encoded:
        encoded = self._encode(value, place)
        if type(value) in ATOMS or not (paths := _excluded_fields(value)):
            return encoded
        return encoded._replace(
            marks=_with_hidden(Marked(from_json(encoded.json), encoded.marks), paths).marks
        )

    def _encode(self, value: Any, place: str) -> Encoded:
        try:
            return self._strict.encode(value, place)
        except MisplacedMark:
            raise
        except Exception:  # also whatever the value's own `__eq__` or validators raise
            marked = _declared(_Converter().convert(value), value, self.annotation)
        json, marks, notes = dumps(marked.data), marked.marks, notes_on(marked.data)
        if len(json) > MAX_VALUE_CHARS:
            text = marked.data if isinstance(marked.data, str) else json
            keep = MAX_VALUE_CHARS // 16  # an escape takes up to six characters
            json = dumps(
                f"{text[:keep]}\n[{len(text) - 2 * keep:,} characters are left out.]\n{text[-keep:]}"
            )
            marks, notes = _on_the_whole(marks), {}
        return Encoded(json, marks, with_notes(self.decode(json, place), notes))

    def decode(self, json: str, place: str, *, strict: bool | None = None) -> Any:
        try:
            return self._strict.decode(json, place)
        except MisplacedMark:
            raise
        except Exception:
            return from_json(json)


def as_plain_data(value: Any) -> Marked:
    """Return any value as JSON data, with the marks that it and its classes put on it."""
    return _with_hidden(_Converter().convert(value), _excluded_fields(value))


@lru_cache(maxsize=4096)
def _excluded_names(cls: Any) -> list[str]:
    fields = getattr(cls, "__pydantic_fields__", {})
    # A field whose annotation was a forward reference has not taken up the `Field` that is written in it.
    types = attribute_types(cls) if fields else {}
    return [
        name
        for name, field in fields.items()
        if any(getattr(each, "exclude", None) for each in (field, *getattr(types[name], "__metadata__", ())))
    ]


def _excluded_fields(value: Any, holders: tuple[int, ...] = ()) -> list[list[str | int]]:
    """Return the path of each field with `exclude=True`. The journal keeps those, but no model should."""
    if id(value) in holders or len(holders) > MAX_DEPTH:
        return []
    if is_root_model(value):
        return _excluded_fields(value.root, holders)
    cls: Any = type(value)
    paths: list[list[str | int]] = [[name] for name in _excluded_names(cls)]
    for key, part in (parts_of(value) or {}).items():
        if type(part) not in ATOMS:
            step = str(key) if isinstance(value, Mapping) else key
            paths += [[step, *path] for path in _excluded_fields(part, (*holders, id(value)))]
    return paths


def _with_hidden(marked: Marked, paths: list[list[str | int]]) -> Marked:
    """Mark the parts at these paths with no label, so that no agent is cleared for them."""
    marks = list(marked.marks)
    for path in paths:
        with suppress(LookupError, TypeError):  # a serializer has left it out
            reduce(getitem, path, marked.data)
            marks.append((path, []))
    return Marked(marked.data, marks)


class _Converter:
    """A converter turns one value into JSON data, and keeps track of where in that value it is."""

    def __init__(self) -> None:
        self._holders: list[int] = []
        self._objects = 0
        """This many of the holders are objects that were not written to be data, and may hold credentials."""

    def convert(self, value: Any) -> Marked:
        if type(value) in ATOMS:
            return Marked(*shown(value, "a result"))
        if id(value) in self._holders or len(self._holders) > MAX_DEPTH:
            return Marked(type_placeholder(value), [])
        self._holders.append(id(value))
        try:
            marked = self._convert(value)
        except MisplacedMark:
            raise
        except Exception:  # It came from the value's own code, and its message may quote something private.
            return Marked(type_placeholder(value), [])
        finally:
            self._holders.pop()
        own = marks_on_holder(value)
        return Marked(marked.data, combined(marked.marks, own if parts_of(value) else _on_the_whole(own)))

    def _convert(self, value: Any) -> Marked:
        cls: Any = type(value)
        if isinstance(value, File | ShownFile) or hasattr(cls, "__sennit_shown__"):
            with suppress(InvalidValue):
                return Marked(*shown(value, "a result"))
        if (simpler := simplified(value)) is not value:
            return self.convert(simpler)
        if (
            is_model(cls)
            or dataclasses.is_dataclass(cls)
            or (isinstance(value, tuple) and hasattr(cls, "_fields"))
        ):
            return self._record(value)
        if isinstance(value, Mapping):
            return self._mapping(value)
        if isinstance(value, set | frozenset):
            items = sorted(map(self.convert, value), key=lambda item: dumps(item.data))
            return Marked([item.data for item in items], _on_the_whole([m for i in items for m in i.marks]))
        if isinstance(value, list | tuple | deque):
            items = list(map(self.convert, value))
            marks = [mark for index, item in enumerate(items) for mark in beneath(item.marks, index)]
            return Marked([item.data for item in items], marks)
        with suppress(ValueError, TypeError):
            if not isinstance(value, Collection) or isinstance(value, str):
                return Marked(to_jsonable_python(value), [])
        return self._object(value)

    def _mapping(self, value: Mapping[Any, Any], types: Mapping[str, Any] | None = None) -> Marked:
        data: dict[str, Any] = {}
        marks: list[Mark] = []
        for key, part in value.items():
            name = self.convert(key)
            text = unused_name(name.data if isinstance(name.data, str) else dumps(name.data), data)
            item = Marked(SECRET, []) if self._objects and is_secret_name(text) else self.convert(part)
            item = _declared(item, part, types.get(key, Any)) if types else item
            data[text] = item.data
            marks += _on_the_whole(name.marks) + beneath(item.marks, text)
        return Marked(data, marks)

    def _record(self, value: Any) -> Marked:
        """Convert a model, a dataclass or a named tuple by its own serializer, or else field by field."""
        if is_model(cls := cast(Any, type(value))):
            with suppress(InvalidValue):
                marked = Marked(*shown(value, "a result"))
                return Marked(with_notes(marked.data, notes_on(value)), marked.marks)
        fields = cls._asdict(value) if isinstance(value, tuple) else parts_of(value) or {}
        marked = self._fields(value, fields)
        return marked.part("root") if is_root_model(value) else marked

    def _fields(self, value: Any, fields: Mapping[str, Any]) -> Marked:
        types = attribute_types(type(value))
        # An annotation that cannot be resolved may be that of a private field.
        known = {
            name: type_placeholder(part) if isinstance(types.get(name), Unresolved) else part
            for name, part in fields.items()
        }
        return self._mapping(known, types)

    def _object(self, value: Any) -> Marked:
        """Convert an object by its `__str__`, its items or its public attributes, whichever it has first."""
        cls: Any = type(value)
        slots = (name for name, _ in inspect.getmembers_static(cls, inspect.ismemberdescriptor))
        held = getattr(value, "__dict__", {}) | {n: getattr(value, n) for n in slots if hasattr(value, n)}
        public = {name: part for name, part in held.items() if not name.startswith("_")}
        if inspect.isroutine(value) or inspect.ismodule(value) or isinstance(value, type):
            return Marked(type_placeholder(value), [])
        self._objects += 1
        try:
            attributes = self._fields(value, public)
        finally:
            self._objects -= 1
        is_row = "_sa_instance_state" in held or is_from(value, "django")
        if not attributes.marks and not is_row:
            if cls.__str__ is not object.__str__:
                return Marked(str(value), _on_the_whole(marks_on(list(held.values()))))
            if isinstance(value, Collection):
                return self.convert(collected(iter(value)))
        if public:
            return attributes
        if identity := getattr(held.get("_sa_instance_state"), "identity", None):
            return self.convert({"primary_key": identity})
        text = type_placeholder(value) if cls.__repr__ is object.__repr__ else repr(value)
        return Marked(text, _on_the_whole(marks_on(list(held.values()))))


def _on_the_whole(marks: list[Mark]) -> list[Mark]:
    return combined([], [([], labels) for _, labels in marks])


def _declared(marked: Marked, value: Any, declared: Any) -> Marked:
    """Add the marks that a declared type puts on data. If the data does not fit it, they cover the whole."""
    if declared is Any or not (written := _marks_anywhere(declared, set())) or _marks_itself(value, declared):
        return marked
    try:
        by = codec(declared)
        typed = by.encode(by.decode(dumps(marked.data), "a result"), "a result")
        marks = typed.marks if from_json(typed.json) == marked.data else written
    except MisplacedMark:
        raise
    except Exception:
        marks = written
    return Marked(marked.data, combined(marked.marks, marks))


def _marks_itself(value: Any, declared: Any) -> bool:
    """Tell whether a value is of the classes that were declared, and so has had all their marks already."""
    origin, arguments = get_origin(declared), get_args(declared)
    if origin in (Union, UnionType):
        return not marks_in_type(declared) and any(_marks_itself(value, option) for option in arguments)
    if origin in (list, dict) and isinstance(value, origin) and not marks_in_type(declared):
        items = value.values() if isinstance(value, dict) else value
        return all(_marks_itself(item, arguments[-1]) for item in items)
    return (
        isinstance(declared, type) and declared in type(value).__mro__ and not isinstance(value, dict | list)
    )


def _marks_anywhere(annotation: Any, seen: set[type]) -> list[Mark]:
    """Return a mark on the whole for each `Private` in an annotation or in the classes that it names."""
    found: list[Mark] = [([], list(mark.labels)) for mark in marks_in_type(annotation)]
    inner = [*get_args(annotation), *filter(None, [getattr(annotation, "__origin__", None)])]
    if isinstance(annotation, type) and annotation not in seen:
        seen.add(annotation)
        inner += attribute_types(annotation).values()
    return combined(found, [mark for part in inner for mark in _marks_anywhere(part, seen)])
