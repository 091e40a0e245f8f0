"""Takes a graph's state type apart by field, so that a change stores and checks only the fields it names."""

import inspect
import operator
from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, NotRequired, TypeVar, Union, get_args, get_origin
from weakref import WeakValueDictionary

from pydantic_core import to_json

from sennit import Private, Was
from sennit.errors import GraphError, InvalidValue
from sennit.extend import Encoded, TypeCodec, codec
from sennit.extend.checks import Signature, suggest
from sennit.extend.labels import Mark, MarkHolder, beneath, combined, label_set, labelled, marks_on, quotable
from sennit.extend.values import Exact
from sennit.graph.frozen import ReadOnlyDict, thaw
from sennit.graph.records import REPLACE, Reducer
from sennit.graph.state_class import DeclaredField, Default, StateClass, annotated

ADDING = (operator.add, operator.iadd, operator.concat)

Change = dict[str, Any]
"""A change has values by field. A reducer gets one under `field`, and one under `=field` replaces it."""

_REDUCERS: dict[Any, Reducer] = {
    **dict.fromkeys(ADDING, "add"),
    operator.or_: "or",
    operator.ior: "or",
    max: "max",
    min: "min",
}

in_this_process: "WeakValueDictionary[tuple[str, ...], StateSchema]" = WeakValueDictionary()
"""The schemas are listed by graph name and fields, so that a reader of a run can use the user's reducers."""


class Keep:
    """`Annotated[list[str], operator.add, Keep]` carries a field to the next run on the same thread."""


class Field:
    """A field is one part of a graph's state, with the type, reducer, default and marks it declares."""

    def __init__(self, declared: DeclaredField) -> None:
        hint = declared.hint
        self._bare, *extras = get_args(hint) if get_origin(hint) is Annotated else (hint,)
        reducers = [extra for extra in extras if callable(extra) and not isinstance(extra, type)]
        keeps = [extra for extra in extras if extra is Keep or isinstance(extra, Keep)]
        old_names = [extra for extra in extras if isinstance(extra, Was)]
        self._extras = [extra for extra in extras if extra not in (*reducers, *keeps, *old_names)]
        self.was = [old.name for old in old_names]
        self.name = declared.name
        self.keep = bool(keeps)
        self.reducer: Callable[[Any, Any], Any] | None = reducers[-1] if reducers else None
        self.annotation = annotated(self._bare, self._extras)
        self.codec = codec(self.annotation)
        self.is_text = self._bare is str
        self.is_constrained = any(not isinstance(extra, Private) for extra in self._extras)
        self.default = declared.default or self._empty()

    @cached_property
    def marks(self) -> list[Mark]:
        """Return the marks that make the whole field private."""
        return [([], list(extra.labels)) for extra in self._extras if isinstance(extra, Private)]

    @cached_property
    def labels(self) -> frozenset[str]:
        """Return the labels of those marks. A mark with no label counts as the empty one."""
        return frozenset(label for _, labels in self.marks for label in labels or [""])

    def _empty(self) -> Default | None:
        """Return the default of a field with a reducer, if its type has an empty value to add to."""
        cls = get_origin(self._bare) or self._bare
        cls = list if cls is Sequence else cls
        starts_empty = (list, dict, set, str, int, float) if self.reducer in ADDING else (list, dict, set)
        return (lambda _: cls()) if self.reducer and cls in starts_empty else None

    @cached_property
    def change_codec(self) -> TypeCodec:
        """Return the codec of a node's value for this field, which a reducer may take as another type."""
        if self.reducer is None:
            return self.codec
        takes = self._bare
        if inspect.isfunction(self.reducer):
            signature = Signature(self.reducer, f"the reducer of {self.name}")
            current, change, *_ = *(signature.type_of(p.name) for p in signature.parameters), Any, Any
            if change is Any:
                item = get_args(takes) if get_origin(takes) in (list, set) else ()
                takes = Union[takes, *item, None]
            elif change != current and not isinstance(change, TypeVar):
                takes = change
        return codec(annotated(takes, [extra for extra in self._extras if isinstance(extra, Private)]))

    def takes(self, change: Any) -> bool:
        """Tell whether a value is of the type that the field's reducer takes."""
        try:
            self.change_codec.encode(change, self.name)
        except InvalidValue:
            return False
        return True


class StateSchema:
    """A state schema is a graph's state class, which stores and checks changes field by field."""

    def __init__(self, cls: Any, graph: str, inputs: Collection[str] | None = None) -> None:
        self.state_class = state_class = StateClass(cls, graph)
        self.cls, self.is_dict, self.graph = state_class.cls, state_class.is_dict, graph
        self.fields = {declared.name: Field(declared) for declared in state_class.fields}
        self.not_arguments = frozenset(each.name for each in state_class.fields if not each.is_argument)
        self.inputs = (
            None
            if inputs is None
            else [self.field(name, "`inputs`").name for name in sorted(label_set(inputs))]
        )
        self.kept = frozenset(name for name, field in self.fields.items() if field.keep)
        self._keys = {
            key: to_json(key).decode() + ":" for name in self.fields for key in (name, REPLACE + name)
        }
        self.renamed = {old: name for name, field in self.fields.items() for old in field.was}
        in_this_process[graph, *self.fields] = self
        self.has_validators = state_class.validates_whole or bool(state_class.validated_fields)
        self.validates_merges = (
            state_class.validates_whole
            or any(
                field.reducer for name, field in self.fields.items() if name in state_class.validated_fields
            )
            or bool(self.has_validators and self.kept.intersection(self.missing(())))
        )
        """A change that is valid by itself may still lead to a state that the class changes or refuses."""

    @cached_property
    def kept_or_private(self) -> frozenset[str]:
        """Return the fields that are Keep, or hold anything Private."""
        return self.kept | {name for name, field in self.fields.items() if field.codec.has_private}

    @cached_property
    def partial_type(self) -> Any:
        """Return a TypedDict that may have any of the fields."""
        types = {name: field.annotation for name, field in self.fields.items()}
        return TypeCodec.dict_type(self.cls.__name__, types, total=False)

    @cached_property
    def input_type(self) -> Any:
        """Return a TypedDict of the graph's `inputs`."""
        return self.type_of_input(self.inputs or ())

    def type_of_input(self, names: Collection[str]) -> Any:
        """Return a TypedDict of these fields, which requires those that no default or thread can supply."""
        required = self.missing(self.kept)
        types = {name: self._with_label(name) for name in self.fields if name in names}
        fields = {name: hint if name in required else NotRequired[hint] for name, hint in types.items()}
        input_type = TypeCodec.dict_type(self.cls.__name__, fields)
        # A form for the input shows the labels of the state's fields, so it needs their translations.
        extra = getattr(self.cls, "model_config", {}).get("json_schema_extra")
        if isinstance(extra, dict) and "translations" in extra:
            input_type.__pydantic_config__["json_schema_extra"] = {"translations": extra["translations"]}
        return input_type

    def _with_label(self, name: str) -> Any:
        """Return a field's type with its title and description, which pydantic keeps apart from the type."""
        annotation, info = self.fields[name].annotation, getattr(self.cls, "model_fields", {}).get(name)
        if info is None or not (info.title or info.description):
            return annotation
        import pydantic  # A state that is no model does without it.

        return Annotated[annotation, pydantic.Field(title=info.title, description=info.description)]

    @cached_property
    def view_of(self) -> Callable[[dict[str, Any]], Any]:
        """Return what makes the state that nodes get, from values that are valid already."""
        cls, schema = self.cls, self
        if self.is_dict:
            # A dict forgets its type, and with it which of its fields are private.
            marked = {"__slots__": (), "__sennit_type__": property(lambda _: schema.partial_type)}
            return type(cls.__name__, (ReadOnlyDict,), marked)
        return self.state_class.construct

    def is_state(self, value: Any) -> bool:
        """Tell whether a value is a whole state, as nodes get it."""
        return type(value) is (self.view_of if self.is_dict else self.cls)

    def field(self, name: Any, place: str) -> Field:
        """Return the field of this name, or raise GraphError about `place`."""
        if (field := self.fields.get(name)) is None:
            raise GraphError(
                f"{capitalised(place)} names {quotable(name)!r:.80}, which is not a field of "
                f"{self.cls.__name__}. {suggest(quotable(name), self.fields)}"
            )
        return field

    def missing(self, given: Iterable[str]) -> list[str]:
        """Return the required fields that are not given. A TypedDict may lack any until it is written."""
        required = [] if self.is_dict else [name for name, field in self.fields.items() if not field.default]
        return [name for name in required if name not in given and name not in self.not_arguments]

    def defaults(self, input: Mapping[str, Any]) -> Change:
        """Return each field's default, if it has one. A factory may read the input and earlier defaults."""
        defaults: Change = {}
        for name, field in self.fields.items():
            if field.default:
                defaults[name] = field.default(ChainMap(dict(input), defaults))
        return defaults

    def by_name(self, values: Mapping[str, Any], place: str) -> Mapping[str, Any]:
        """Return the values with their fields' names in place of aliases."""
        if (named := self.state_class.by_name(values)) is not values and MarkHolder.has_marks(values):
            alias = min(self.state_class.alias_keys.intersection(values), key=str)
            raise InvalidValue(
                f"{capitalised(place)} is private, and would lose its labels under the alias {alias!r}. "
                "Use the field's name."
            )
        return named

    def instance(self, values: Any, place: str) -> Any:
        """Return what the class makes of the values, with all of its validators."""
        given = thaw(dict(values)) if isinstance(values, Mapping) else values
        return codec(self.state_class.declared).validate(given, place, is_private=bool(marks_on(values)))

    def validated(self, values: Mapping[str, Any], place: str) -> dict[str, Any]:
        """Return the values as the class's own validators leave them."""
        # The class would ignore a value for a field that is not one of its arguments.
        assigned = {name: values[name] for name in self.not_arguments if name in values}
        return (Exact.fields(self.instance(values, place)) or {}) | assigned

    def replacing(self, values: Mapping[str, Any]) -> Change:
        """Return the change that sets these fields, whether or not they have a reducer."""
        return {REPLACE + name if self.reducers.get(name) else name: values[name] for name in values}

    def encode(self, change: Mapping[str, Any], place: str, *, whole: bool = False) -> Encoded:
        """Encode a change. With `whole`, each value is its field's, and not one for the reducer."""
        return Encoded(*self.encode_parts(change, place, whole))

    def encode_parts(
        self, change: Mapping[str, Any], place: str, whole: bool
    ) -> tuple[str, list[Mark], Change]:
        """Return what `encode` does as a plain tuple, since that is faster for every node's change."""
        if self.state_class.alias_keys:
            change = self.by_name(change, place)
        parts, values = [], {}
        marks: list[Mark] = []
        for key, value in change.items():
            field = None if whole else self.fields.get(key)
            by = field.change_codec if field else self._codec(key, place, whole)
            if type(value) is int and int in by.plain and not MarkHolder.has_marks(value):
                json, values[key] = str(value), value
            else:
                json, inner, values[key] = by.encode(value, f"{key.removeprefix(REPLACE)!r} in {place}")
                marks += beneath(inner, key) if inner else ()
            parts.append(self._keys[key] + json)
        if MarkHolder.has_marks(change):  # the whole dict is private, or a field that cannot be so by itself
            held = MarkHolder.marks(change)
            marks = combined(marks, [(path or [key], ls) for path, ls in held for key in path or change])
        return f"{{{','.join(parts)}}}", marks, labelled(values, marks) if marks else values

    def decode(self, data: Mapping[str, Any], place: str, *, whole: bool = False) -> Change:
        """Return a change from its JSON data, with the fields under their present names."""
        change = {}
        for key, value in self.state_class.by_name(data).items():
            key = self.present_key(key) if self.renamed else key
            try:
                by = self._codec(key, place, whole)
            except GraphError as error:
                raise InvalidValue(str(error)) from None
            plain = type(value) in by.plain
            change[key] = value if plain else by.decode(to_json(value).decode(), f"{key!r} in {place}")
        return change

    def restored(self, change: Change, marks: Iterable[Mark], notes: dict[str, Any] | None) -> Change:
        """Give a decoded change the labels and notes that were stored under its keys of that time."""
        if notes:
            parts = {self.present_key(key): inner for key, inner in notes["parts"].items()}
            change = Exact.with_notes(change, {"parts": parts})
        present = [([self.present_key(str(path[0])), *path[1:]], labels) for path, labels in marks]
        return labelled(change, [(path, labels) for path, labels in present if path[0] in change])

    def present_key(self, key: str) -> str:
        """Return a stored key with its field's present name."""
        stored = key.removeprefix(REPLACE)
        return key.removesuffix(stored) + self.renamed.get(stored, stored)

    @cached_property
    def reducers(self) -> dict[str, Reducer | None]:
        """Return each field's reducer as it is recorded for readers without the code."""
        return {
            name: _REDUCERS.get(field.reducer, "own") if field.reducer else None
            for name, field in self.fields.items()
        }

    @cached_property
    def fingerprint(self) -> list[list[Any]]:
        """Return all that must be unchanged for a snapshot of the fields to hold."""
        return [
            [name, f.keep, f.reducer and Signature.name_of(f.reducer), f.was]
            for name, f in self.fields.items()
        ]

    def _codec(self, key: str, place: str, whole: bool) -> TypeCodec:
        if field := self.fields.get(key):
            return field.codec if whole else field.change_codec
        return self.field(key[1:] if key in self._keys else key, place).codec


def capitalised(place: str) -> str:
    """Make the first letter a capital. `str.capitalize` would lower the case of the names that follow."""
    return place[:1].upper() + place[1:]
