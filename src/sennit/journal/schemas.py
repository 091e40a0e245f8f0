"""Adapts pydantic's schema of a type for storage, where everything must come back and marks must show."""

import operator
import sys
import types
import typing
from collections.abc import Callable
from functools import cache, reduce
from typing import Annotated, Any, NotRequired

import typing_extensions
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaSerializer, SchemaValidator, core_schema, from_json, to_json

from sennit.journal.files import STORED
from sennit.journal.json_schema import FIELD_NAME, GENERATED
from sennit.journal.private import LABELS_KEY, Mark
from sennit.journal.pydantic_internals import build
from sennit.journal.renames import old_name_in
from sennit.journal.schema_marks import NOT_SCHEMAS, SchemaMarks, has_own_serializer, nodes_of, runs_user_code

_CONFIG: Any = {"ser_json_bytes": "base64", "val_json_bytes": "base64", "ser_json_inf_nan": "constants"}
_OPEN = {"any", "function-plain", "tuple"}
"""These schemas take values of classes that they do not name, as a tuple's takes a NamedTuple."""
_NEEDING_NOTES = {"any", "model", "datetime", "time", "function-plain", "is-instance"}
_ENVELOPE = "\0private"
_UNMARKED = ":unmarked"


class Storable:
    """A storable is a type's validator and serializer, adapted for the journal.

    They ignore aliases and exclusions, carry any bytes, and report where the private fields are.
    """

    def __init__(self, annotation: Any) -> None:
        self.adapter: TypeAdapter[Any] = TypeAdapter(_portable(annotation))
        self.adapter.rebuild()
        self.labels: set[str] = set()
        """These label its private fields. A field with none adds the empty label, which nobody holds."""
        self.is_open = False
        """It has places whose values may be private in ways that it cannot tell, such as those typed Any."""
        schema = self.adapter.core_schema
        nodes = list(nodes_of(schema))
        self._marks = SchemaMarks(schema)
        self._marks.check(annotation)
        self.may_need_notes = any(node["type"] in _NEEDING_NOTES for node in nodes)
        """Its values may have unset fields or time zones, which their JSON does not show."""
        self.runs_user_code = any(runs_user_code(node) for node in nodes)
        """A validator or serializer may put a part of a value elsewhere in its JSON."""
        self.has_aliases = any("validation_alias" in node for node in nodes)
        self.has_generated_defaults = any(_is_generated(node) for node in nodes)
        self.validator = build(SchemaValidator, self._adapt(schema, False), _CONFIG)
        marking = self._adapt(schema, True)
        if schema["type"] == "definitions":
            # A shared type may be used both inside a custom serializer and outside it.
            marking["definitions"] += self._adapt(schema["definitions"], False)
        self._serializer = build(SchemaSerializer, marking, _CONFIG)

    @property
    def has_private(self) -> bool:
        return bool(self.labels)

    def dump(self, value: Any) -> tuple[str, list[Mark]]:
        text = self._serializer.to_json(
            value, by_alias=False, round_trip=True, warnings="error", context=STORED
        ).decode()
        marks: list[Mark] = []
        if self.has_private:
            text = to_json(_unwrap(from_json(text), [], marks)).decode()
        return text, marks

    def public_schema(self, has_marks: Callable[[Any], bool]) -> dict[str, Any]:
        """Return the JSON Schema without the defaults that are private, or for which `has_marks` is true."""

        class WithPublicDefaults(GenerateJsonSchema):
            def default_schema(self, schema: Any) -> dict[str, Any]:
                described = super().default_schema(schema)
                is_marked = any(LABELS_KEY in node.get("metadata", {}) for node in nodes_of(schema["schema"]))
                if "default" in described and (is_marked or has_marks(schema.get("default"))):
                    del described["default"]
                return described | {GENERATED: True} if _is_generated(schema) else described

        described = self.adapter.json_schema(schema_generator=WithPublicDefaults)
        if self.has_aliases:
            _add_field_names(described, self.adapter.json_schema(by_alias=False))
        return described

    def _adapt(self, node: Any, marking: bool) -> Any:
        """Return a copy of a schema for storage. With `marking`, private values are put in envelopes."""
        if isinstance(node, list | tuple):
            return type(node)(self._adapt(item, marking) for item in node)
        if not isinstance(node, dict):
            return node
        if not isinstance(node.get("type"), str):  # fields by name, or choices by tag
            return {key: self._adapt(item, marking) for key, item in node.items()}
        marks = self._marks.at(node) if marking else []
        # A serializer of the user's must get the real values, so nothing inside it is put in an envelope.
        inner = marking and not has_own_serializer(node)
        schema = {
            k: v if k in NOT_SCHEMAS else self._adapt(v, inner and k != "keys_schema")
            for k, v in node.items()
        }
        self.is_open |= schema["type"] in _OPEN or hasattr(schema.get("cls"), "__sennit_shown__")
        if schema["type"].endswith("-field") and (was := old_name_in(node)):
            schema["validation_alias"] = was
        schema.pop("serialization_exclude", None)
        schema.pop("serialization_exclude_if", None)
        if schema["type"] in ("model", "dataclass", "typed-dict"):
            schema["config"] = {**schema.get("config", {}), **_CONFIG}
        if schema["type"] == "definition-ref" and not inner:
            schema["schema_ref"] += _UNMARKED
        if "ref" in schema and not marking:
            schema["ref"] += _UNMARKED
        if "serialization" not in schema and (serializer := _serializer_of_parts(schema)):
            schema["serialization"] = serializer
        for labels in marks:
            self.labels.update(labels or [""])
            schema = _enveloped(schema, labels)
        return schema


def _is_generated(node: Any) -> bool:
    return "default_factory" in node and not isinstance(node["default_factory"], type)


def _add_field_names(by_alias: dict[str, Any], by_name: dict[str, Any]) -> None:
    """Note the name of each aliased field, which is what the stored JSON of an instance has."""
    for (alias, field), (name, named) in zip(
        by_alias.get("properties", {}).items(), by_name.get("properties", {}).items(), strict=False
    ):
        if alias != name:
            field[FIELD_NAME] = name
            if "title" in named:  # one that is made from an alias reads badly, as "Orderid" does
                field["title"] = named["title"]
    for title, definition in by_alias.get("$defs", {}).items():
        _add_field_names(definition, by_name["$defs"][title])


def _serializer_of_parts(schema: Any) -> Any:
    """Return a serializer for a schema whose parts older pydantic would write without their own schemas.

    Their marks would be lost. This concerns a NamedTuple before 2.14, and a model's extra fields in 2.12.
    """
    if schema["type"] == "call" and hasattr(schema["function"], "_fields"):
        items = [argument["schema"] for argument in schema["arguments_schema"]["arguments_schema"]]
        return core_schema.wrap_serializer_function_ser_schema(
            _by_schema, schema=core_schema.tuple_schema(items)
        )
    if "extras_schema" in schema:
        return core_schema.wrap_serializer_function_ser_schema(_by_schema)
    return None


def _by_schema(value: Any, handler: Any) -> Any:
    return handler(value)


def _enveloped(schema: Any, labels: list[str]) -> Any:
    serializer = core_schema.wrap_serializer_function_ser_schema(
        lambda value, handler: {_ENVELOPE: labels, "value": handler(value)}, schema=schema
    )
    return core_schema.any_schema(serialization=serializer, ref=schema.pop("ref", None))


def _unwrap(data: Any, path: list[str | int], marks: list[Mark]) -> Any:
    """Take private values out of their envelopes, and add the path of each to `marks`."""
    if isinstance(data, list):
        return [_unwrap(item, [*path, i], marks) for i, item in enumerate(data)]
    if not isinstance(data, dict):
        return data
    if data.keys() == {_ENVELOPE, "value"}:
        marks.append((path, data[_ENVELOPE]))
        return _unwrap(data["value"], path, marks)
    return {key: _unwrap(item, [*path, key], marks) for key, item in data.items()}


def _portable(annotation: Any) -> Any:
    """Swap in the TypedDict of `typing_extensions`, the only one that pydantic reads before Python 3.12."""
    if sys.version_info >= (3, 12):
        return annotation
    if typing.is_typeddict(annotation):
        return _backported(annotation)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return Annotated[_portable(arguments[0]), *arguments[1:]]
    portable = tuple(map(_portable, arguments))
    if all(map(operator.is_, portable, arguments)):
        return annotation
    if origin is types.UnionType:
        return reduce(operator.or_, portable)
    return origin[portable if len(portable) > 1 else portable[0]]


@cache
def _backported(cls: Any) -> Any:
    hints = typing.get_type_hints(cls, include_extras=True)
    optional = {key: NotRequired[hint] for key, hint in hints.items() if key in cls.__optional_keys__}
    return typed_dict(cls.__name__, hints | optional)


def typed_dict(
    name: str, fields: dict[str, Any], *, total: bool = True, closed: bool = False, extra_items: Any = None
) -> Any:
    """Make a TypedDict. An unknown key is dropped, unless it is `closed` or has a type for `extra_items`."""
    make: Any = typing_extensions.TypedDict
    options = {"extra_items": _portable(extra_items)} if extra_items else {}
    cls = make(name, {key: _portable(hint) for key, hint in fields.items()}, total=total, **options)
    cls.__pydantic_config__ = {"extra": "allow" if extra_items else "forbid" if closed else "ignore"}
    return cls
