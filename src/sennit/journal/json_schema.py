"""Answers questions about a JSON Schema, such as which types and fields it allows.

References and unions are followed here and nowhere else. A reference is looked up only in the schema's own
`$defs`, so nothing is ever fetched.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

FIELD_NAME = "x-name"
"""A property that goes by an alias has its field's own name under this keyword. A value may use either."""
GENERATED = "x-generated"
"""A property has this keyword if its default is made anew for each value, as an id or a time is."""


class Schema:
    """A schema is a list of options, of which a value must fit one. No option is a reference or a union."""

    def __init__(self, schema: Any, definitions: Mapping[str, Any] | None = None) -> None:
        self._definitions = schema.get("$defs", {}) if definitions is None else definitions
        self.options = list(_options(schema, self._definitions))
        self.types = {name for option in self.options for name in _listed(option.keywords.get("type", "any"))}
        """These are JSON's names for the types allowed. It holds "any" if an option names no type."""

    def allows(self, *types: str) -> bool:
        """Tell whether a value of one of these types may fit."""
        return not self.types.isdisjoint(("any", *types))

    def values_of(self, keyword: str) -> list[Any]:
        """Return all that the options give for a keyword such as `enum` or `format`."""
        return [value for option in self.options for value in _listed(option.keywords.get(keyword, []))]

    @cached_property
    def fields(self) -> dict[str, "Schema"]:
        """Return the schema of each field that any option has."""
        found = (pair for option in self.options for pair in option.keywords.get("properties", {}).items())
        return {name: Schema(schema, self._definitions) for name, schema in found}

    @property
    def required(self) -> list[str]:
        """Return the fields that every option with fields needs."""
        objects = [option.keywords for option in self.options if "properties" in option.keywords]
        return [name for name in self.fields if all(name in each.get("required", ()) for each in objects)]


class Option(NamedTuple):
    """An option is one alternative of a schema."""

    keywords: dict[str, Any]
    unused: Mapping[str, Any]
    """These are the definitions that were not followed on the way here."""
    tag: str = ""
    """In a tagged union, this field tells the options apart."""

    def part(self, schema: Any) -> Schema:
        """Return the schema of a field or an item. Where a type holds itself, that part allows anything."""
        return Schema(schema, self.unused)


def _options(schema: Any, unused: Mapping[str, Any], tag: str = "") -> Iterator[Option]:
    if not isinstance(schema, dict):
        yield Option({}, unused)
    elif "$ref" in schema:
        others = dict(unused)  # without the one in use, so that a recursive type ends
        yield from _options(others.pop(schema["$ref"].rsplit("/")[-1], None), others, tag)
    elif branches := schema.get("anyOf") or schema.get("oneOf"):
        for branch in branches:
            yield from _options(branch, unused, schema.get("discriminator", {}).get("propertyName", ""))
    elif len(schema.get("allOf", ())) == 1:  # how older schemas give a reference a description
        yield from _options(schema["allOf"][0], unused, tag)
    else:
        yield Option(schema, unused, tag)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
