"""Decides which fields a graph's input may set: for any caller, and for an end user of a served graph."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic_core import from_json

from sennit.errors import GraphError, InvalidValue
from sennit.extend import Encoded, codec
from sennit.extend.checks import suggest
from sennit.extend.labels import MarkHolder, labelled, marks_on
from sennit.extend.values import Exact
from sennit.graph.schema import StateSchema, capitalised
from sennit.graph.state import State


class FieldsCodec:
    """This is the codec of some of a state's fields, as a dict."""

    def __init__(self, schema: StateSchema) -> None:
        self.schema = schema

    def encode(self, value: Any, place: str) -> Encoded:
        return self.schema.encode(value, place, whole=True)

    def decode(self, json: str, place: str) -> Any:
        if not isinstance(data := from_json(json), dict):
            raise InvalidValue(f"{capitalised(place)} is not a dict of the fields of {self.schema.graph!r}.")
        return self.schema.decode(data, place, whole=True)


class InputCodec(FieldsCodec):
    """This codec takes a dict or a whole state, and keeps only what may be set and was meant to be."""

    def encode(self, value: Any, place: str) -> Encoded:
        return super().encode(self._asked_for(value, place), place)

    def _asked_for(self, value: Any, place: str) -> Mapping[str, Any]:
        schema = self.schema
        value = self._with_fields(value, place)
        given = value if isinstance(value, Mapping) else Exact.fields(value)
        if given is None:
            example = next(iter(schema.missing(()) or schema.fields), "field")
            raise InvalidValue(
                f"{capitalised(place)} is a {type(value).__name__}, but a graph takes the fields "
                f"of its state, as in {{{example!r}: ...}}."
            )
        refuse_lost_attributes(value, place)
        for name in given:
            schema.field(name, place)
        missing = schema.missing(given)
        if lacking := [name for name in missing if name not in schema.kept]:
            raise InvalidValue(f"{capitalised(place)} lacks {lacking[0]!r}, which has no default.")
        # A default that nobody asked for must not overwrite what the thread has kept.
        named = _named(value, given, schema)
        unasked = {*schema.kept, *(() if schema.inputs is None else schema.fields)}.difference(named)
        for name in named:
            if schema.inputs is not None and name not in schema.inputs:
                raise InvalidValue(
                    f"{capitalised(place)} sets {name!r}, which is not among its `inputs`. "
                    f"{suggest(name, schema.inputs)}"
                )
        if schema.has_validators and isinstance(value, Mapping) and not missing:
            given = labelled(schema.validated(given, place), marks_on(given))
        asked = {name: given[name] for name in given if name not in unasked}
        return MarkHolder.pass_on(value, asked)

    def _with_fields(self, value: Any, place: str) -> Any:
        """Turn any other form of input that the class takes into a dict by field name, or a whole state."""
        schema, state_class = self.schema, self.schema.state_class
        value = {} if value is None else value
        if isinstance(value, Mapping):
            value = schema.by_name(value, place)
            if not state_class.computed.isdisjoint(value):  # as in a state's `model_dump()`
                stored = {name: part for name, part in value.items() if name not in state_class.computed}
                value = MarkHolder.pass_on(value, stored)
        # Labels go by key, so they would not follow a value that a validator moves.
        if not state_class.reshapes_input or Exact.fields(value) is not None or marks_on(value):
            return value
        if not isinstance(value, Mapping):
            return schema.instance(value, place)
        others = [key for key in value if key not in schema.fields]
        return (
            schema.instance(value, place)
            if others and all(self._reads(value, key) for key in others)
            else value
        )

    def _reads(self, input: Mapping[str, Any], key: str) -> bool:
        """Tell whether the class makes use of a key that is no field. If not, the key is a mistake."""

        def fields_set(given: Mapping[str, Any]) -> Any:
            try:
                state = self.schema.instance(given, "the input")
            except (InvalidValue, KeyError):
                return None
            values = Exact.fields(state) or {}
            return {name: values[name] for name in getattr(state, "model_fields_set", values)}

        return bool(fields_set(input) != fields_set({k: part for k, part in input.items() if k != key}))


class SuccessorInputCodec(InputCodec):
    """This codec leaves out of a whole state what the thread keeps, which would otherwise be added again."""

    def __init__(self, schema: StateSchema, present: Callable[[], State]) -> None:
        super().__init__(schema)
        self._present = present

    def _asked_for(self, value: Any, place: str) -> Mapping[str, Any]:
        schema, asked = self.schema, super()._asked_for(value, place)
        if isinstance(value, Mapping) and len(value) < len(schema.fields):
            return asked
        present = self._present().values
        same = {name for name in schema.kept if name in asked and asked[name] == present.get(name)}
        for name in sorted(schema.kept.intersection(asked) - same):
            if schema.fields[name].reducer and not isinstance(value, Mapping):
                raise InvalidValue(
                    f"{capitalised(place)} is a state in which the kept field {name!r} has changed, and all "
                    "of it would be added to the thread's. Return that change from an earlier node."
                )
        return MarkHolder.pass_on(asked, {name: asked[name] for name in asked if name not in same})


class StateCodec:
    """This is the codec of a final state whose class has validators.

    They have run on its values already, and a second run might change them again, as one that hashes would.
    """

    def __init__(self, schema: StateSchema) -> None:
        self._schema, self._class_codec = schema, codec(schema.state_class.declared)

    def encode(self, value: Any, place: str) -> Encoded:
        fields = MarkHolder.pass_on(value, Exact.fields(value) or {})
        if not self._schema.is_state(value):  # such as the value that a replay is given
            fields = self._schema.validated(value, place)
        json, marks, values = self._schema.encode(fields, place, whole=True)
        return Encoded(json, marks, self._state_of(values))

    def decode(self, json: str, place: str) -> Any:
        schema, data = self._schema, from_json(json)
        if isinstance(data, dict) and data.keys() == schema.fields.keys():
            with suppress(InvalidValue):
                return self._state_of(schema.decode(data, place, whole=True))
        return self._class_codec.decode(json, place)  # it was stored by another version of the class

    def _state_of(self, values: dict[str, Any]) -> Any:
        state = State(self._schema).merged([self._schema.replacing(values)])
        return state.as_object()


def refuse_lost_attributes(state: Any, place: str) -> None:
    """Raise InvalidValue if a whole state has private attributes, which its fields alone would lose."""
    if Exact.other_attributes(state):
        codec(type(state)).encode(state, place)


def _named(state: Any, values: Mapping[str, Any], schema: StateSchema) -> Iterable[str]:
    """Return the fields that were given on purpose. A dataclass forgets that, so there it goes by value."""
    if not dataclasses.is_dataclass(state):
        return getattr(state, "model_fields_set", values)
    defaults = schema.defaults(values)
    return [name for name in values if name not in defaults or defaults[name] != values[name]]


class UserFields:
    """The user fields of a served graph are those that an end user may set. Get them from `user_fields`.

    They are the graph's `inputs`, or else the fields that have no default and are not Private or Keep.
    """

    def __init__(self, schema: StateSchema) -> None:
        self._schema = schema
        unmarked = [name for name in schema.missing(()) if name not in schema.kept_or_private]
        self.names = unmarked if schema.inputs is None else schema.inputs
        self.guarded = schema.kept_or_private.difference(self.names)
        """These Private and Keep fields are not inputs, so a user cannot set them even at a pause."""

    def check_known(self) -> None:
        """Raise GraphError if nothing in the state's type tells its inputs from its other fields."""
        schema = self._schema
        if schema.is_dict and schema.inputs is None:
            raise GraphError(
                f"The state of {schema.graph!r} is a TypedDict, which does not tell the fields that a user "
                f"may set from the rest. To serve it, name them: Graph({schema.cls.__name__}, inputs=[...])."
            )

    @cached_property
    def type(self) -> Any:
        """Return a TypedDict of these fields."""
        return self._schema.type_of_input(self.names)

    def check_input(self, input: Mapping[str, Any]) -> None:
        """Raise InvalidValue if any other field is set, without telling whether that field exists."""
        schema = self._schema
        for name in schema.state_class.by_name(input):
            if schema.renamed.get(name, name) not in self.names:
                allowed = ", ".join(map(repr, self.names)) or "no field"
                raise InvalidValue(
                    f"The input of {schema.graph!r} sets {name!r:.80}, which is not among its `inputs`. "
                    f"A user may set {allowed}. To allow more, name them in `Graph(..., inputs=[...])`."
                )
