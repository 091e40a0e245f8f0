"""Turns values into JSON and back by their declared types, and refuses any that would come back changed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    ForwardRef,
    NamedTuple,
    Protocol,
    get_args,
    get_origin,
)

from pydantic_core import ValidationError, from_json, to_json

from sennit.errors import InvalidValue, UsageError, advice
from sennit.journal.annotations import own_annotations
from sennit.journal.exact import DECLARE, Tagged, notes_on, other_attributes, with_notes
from sennit.journal.exact import lost_from as lost_from
from sennit.journal.files import STORED, File, ShownFile, stored_form
from sennit.journal.labels import declassify, marks_on, marks_on_holder
from sennit.journal.parts import ATOMS as ATOMS
from sennit.journal.parts import fields_of as fields_of
from sennit.journal.parts import is_root_model, parts_of
from sennit.journal.private import (
    HIDDEN,
    Mark,
    MisplacedMark,
    beneath,
    combined,
    marks_in_type,
    not_covered,
    redact,
)
from sennit.journal.records import dumps
from sennit.nesting import is_nested_deeper

if TYPE_CHECKING:
    from sennit.journal.schemas import Storable

MAX_VALUE_CHARS = 16_000_000
MAX_NESTING = 100


@dataclass(frozen=True, slots=True)
class Marked:
    """Marked data is JSON that has lost its type, with the paths that the type had marked private."""

    data: Any
    marks: list[Mark]

    HIDDEN: ClassVar[str] = HIDDEN
    """This text stands in for a part that a reader may not see."""
    __sennit_keeps_marks__ = True

    @staticmethod
    def of(value: Any, place: str, declared: Any = Any) -> "Marked":
        """Return any value as JSON data for people and models. Unlike an encoded one, it need not come back.

        `place` names the value in an error. Marks on a bare value are known only from its `declared` type.
        """
        return Marked(*shown(value, place, declared))

    def visible_to(self, clearance: Collection[str] | None) -> Any:
        """Return the data without the parts that these labels do not open, or itself if they open all."""
        return redact(self.data, self.marks, clearance)

    def __sennit_shown__(self) -> "Marked":
        return self

    def part(self, key: str | int) -> "Marked":
        """Return one field or item, with the marks that apply to it."""
        return Marked(
            self.data[key], [(path[1:], labels) for path, labels in self.marks if path[:1] in ([], [key])]
        )


class Encoded(NamedTuple):
    """An encoded value is its JSON, the paths of its private parts, and the value as it will come back."""

    json: str
    marks: list[Mark]
    value: Any
    """`json` decodes to this. The live caller gets it, so that it sees what a resumed run will see."""

    @staticmethod
    def json_of(data: Any, place: str) -> str:
        """Return plain data as the JSON to store, or refuse it if that is too long."""
        return check_size(dumps(data), place)

    def checked(self, place: str) -> "Encoded":
        """Return this, or refuse it if its JSON is too long to store."""
        check_size(self.json, place)
        return self


class Codec(Protocol):
    """A codec turns one kind of value into JSON and back."""

    def encode(self, value: Any, place: str) -> Encoded:
        """Encode a value. `place` names it in an error, as in "the result of 'lookup'"."""

    def decode(self, json: str, place: str) -> Any:
        """Return the value whose JSON `encode` gave."""


class TypeCodec:
    """A type codec is the codec of one type annotation."""

    MAX_CHARS: ClassVar[int] = MAX_VALUE_CHARS
    """No stored value has longer JSON than this."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = type(None) if annotation is None else annotation
        # Values of these types are their own JSON, and need no validator.
        self.plain = ATOMS if annotation is Any else {atom for atom in ATOMS if atom is self.annotation}
        # So are lists of them.
        self._items = {atom for atom in ATOMS if annotation == list[atom]}  # type: ignore[valid-type]

    @staticmethod
    def unchecked(annotation: Any) -> "TypeCodec":
        """Return a faster codec for a frozen type of plain, public data, which is sure to come back equal."""
        return OwnCodec(annotation)

    @staticmethod
    def dict_type(name: str, fields: dict[str, Any], *, total: bool = True) -> Any:
        """Make a TypedDict with these fields, whose codec refuses any other key."""
        from sennit.journal.schemas import typed_dict  # It imports pydantic, which plain values do without.

        return typed_dict(name, fields, total=total, closed=True)

    @cached_property
    def storable(self) -> "Storable":
        from pydantic import PydanticUndefinedAnnotation, PydanticUserError

        from sennit.journal.schemas import Storable

        try:
            return Storable(self.annotation)
        except (PydanticUserError, PydanticUndefinedAnnotation) as error:
            raise UsageError(
                f"Values of type {type_name(self.annotation)} cannot be stored: "
                f"{error.message.split('. ')[0]}. "
                "Use a pydantic model, a dataclass or plain data, and pass clients through `deps`."
            ) from None

    @property
    def has_private(self) -> bool:
        """Tell whether the type marks any part of its values `Private`."""
        return not self.plain and self.storable.has_private

    def validate(self, value: Any, place: str, *, is_private: bool = False) -> Any:
        """Return a value as the type's validators leave it. With `is_private`, an error does not quote it."""
        try:
            return self.storable.validator.validate_python(value, by_name=True)
        except ValidationError as error:
            raise self._misfit(error, place, is_private=is_private) from None

    @cached_property
    def schema(self) -> dict[str, Any]:
        return self.storable.adapter.json_schema()

    @cached_property
    def public_schema(self) -> dict[str, Any]:
        """Return the JSON Schema for readers who may hold no label."""
        storable = self.storable
        if storable.has_private or storable.has_aliases or storable.has_generated_defaults:
            return storable.public_schema(_has_marks)
        return self.schema

    def encode(self, value: Any, place: str) -> Encoded:
        try:
            if type(value) in self.plain:
                return Encoded(check_size(to_json(value).decode(), place), marks_on(value), value)
            if self._items and type(value) is list and self._items.issuperset(map(type, value)):
                return Encoded(check_size(to_json(value).decode(), place), marks_on(value), value.copy())
            _check_nesting(value, place)
            carried = marks_on(value)
            # Without its labels, a small number is a plain int again, which is how a union must see it.
            valid = self.storable.validator.validate_python(
                declassify(value) if carried else value, by_name=True
            )
            json, marks = self.storable.dump(valid)
        except InvalidValue:
            raise
        except ValidationError as error:
            raise self._misfit(error, place, is_private=_is_private(value)) from None
        except RecursionError:
            raise InvalidValue(
                f"Cannot store {place}: it holds itself. Refer to the other part by an id."
            ) from None
        except ValueError as error:
            if "surrogate" in str(error):
                raise InvalidValue(
                    f"Cannot store {place}: it holds a lone surrogate, which is not text. {_FIX_ENCODING}"
                ) from None
            # The serializer quotes the value after its reason, and that may be private.
            reason = ascii(str(error).split("[field_name")[0].split("[input_value")[0])[1:-1]
            raise InvalidValue(f"Cannot store {place}: {reason}. {DECLARE}") from None
        decoded = self.decode(check_size(json, place), place)
        if self.storable.may_need_notes:
            decoded = with_notes(decoded, notes_on(valid))
        if lost := lost_from(valid, decoded):
            raise InvalidValue(f"Cannot store {place}: {lost}")
        if isinstance(value, dict) and isinstance(valid, dict) and len(valid) < len(value):
            key = next(key for key in value if key not in valid)
            raise InvalidValue(
                f"Cannot store {place}: {type_name(self.annotation)} has no key {key!r}. Add it."
            )
        if self.storable.is_open or (isinstance(value, tuple) and hasattr(value, "_fields")):
            marks = combined(marks, _placed(_marks_within(value), value, json, self.storable))
        carried = carried and not_covered(carried, marks)
        return Encoded(json, marks + _placed(carried, value, json, self.storable), decoded)

    def decode(self, json: str, place: str, *, strict: bool | None = None) -> Any:
        return self._read(json, place, strict, STORED)

    def parse(self, json: str, place: str) -> Any:
        """Decode JSON that a model or a remote party wrote, which may name no stored file."""
        return self._read(json, place, None, None)

    def _read(self, json: str, place: str, strict: bool | None, context: object) -> Any:
        try:
            if self.plain and type(value := from_json(json)) in self.plain:
                return value
            return self.storable.validator.validate_json(json, strict=strict, by_name=True, context=context)
        except ValidationError as error:
            raise self._misfit(error, place) from None
        except ValueError as error:
            raise InvalidValue(f"Cannot read {place}: it is not JSON ({error}).") from None

    def _misfit(self, error: ValidationError, place: str, *, is_private: bool = False) -> InvalidValue:
        """Return the error for a value that is not of this type. It quotes nothing that may be private."""
        return InvalidValue(
            f"{capitalised(place)} is not a valid {type_name(self.annotation)}: "
            + problems(error, quote=not (is_private or self.storable.has_private))
        )


class OwnCodec(TypeCodec):
    """This codec is for Sennit's own frozen types, which hold only plain data and need no check."""

    def encode(self, value: Any, place: str) -> Encoded:
        try:
            return Encoded(check_size(self.storable.dump(value)[0], place), [], value)
        except ValueError:  # a field of another type, which is converted or named
            return super().encode(value, place)


_FIX_ENCODING = "Decode its source with the right encoding, or use `text.encode(errors='replace').decode()`."


def codec(annotation: Any) -> TypeCodec:
    """Return the codec of a type annotation."""
    try:
        # The repr tells apart annotations that compare equal, such as `int | float` and `float | int`.
        return _cached_codec(annotation, "" if type(annotation) is type else repr(annotation))
    except TypeError:  # unhashable metadata
        return TypeCodec(annotation)


@lru_cache(maxsize=4096)
def _cached_codec(annotation: Any, _spelling: str) -> TypeCodec:
    return TypeCodec(annotation)


ANY = TypeCodec(Any)


def shown(value: Any, place: str, declared: Any = Any) -> tuple[Any, list[Mark]]:
    """Return a value as JSON data for people and models, with its private paths. It need not come back."""
    _check_nesting(value, place)
    if declared is not Any and codec(declared).has_private:
        # Marks on a bare value or in a TypedDict are known only from the declared type.
        encoded = codec(declared).encode(value, place)
        return from_json(encoded.json), encoded.marks
    return _shown(value, place)


def declared_marks(value: Any) -> list[Mark]:
    """Return the marks that the classes in a value put on it, without the labels that it came with."""
    return _marks_within(declassify(value))


def _shown(value: Any, place: str) -> tuple[Any, list[Mark]]:
    """Return data that is never labelled itself: from here on, only the marks say what is private."""
    if type(value) in ATOMS:
        return (declassify(value), marks) if (marks := marks_on(value)) else (value, [])
    if isinstance(value, File | ShownFile):
        file = value if isinstance(value, File) else value.file
        return ShownFile(stored_form(file), declassify(file)), marks_on(value)
    if hasattr(value, "__sennit_shown__"):
        marked: Marked = value.__sennit_shown__()
        return marked.data, marked.marks
    if _is_untyped(value):
        keyed = isinstance(value, Mapping)
        pairs = ((str(k), v) for k, v in value.items()) if isinstance(value, Mapping) else enumerate(value)
        parts = {key: _shown(item, place) for key, item in pairs}
        marks = [mark for key, (_, inner) in parts.items() for mark in beneath(inner, key)]
        data = {declassify(key): item for key, (item, _) in parts.items()}
        if type(value) is Tagged:
            return Tagged(value.tag, data), combined(marks_on_holder(value), marks)
        return (data if keyed else list(data.values())), combined(marks_on_holder(value), marks)
    try:
        cls = getattr(value, "__sennit_type__", None) or getattr(value, "__sennit_plain__", type(value))
        storable = codec(cls).storable
        json, marks = storable.dump(value)
    except MisplacedMark:
        raise
    except (UsageError, ValueError):
        raise InvalidValue(
            f"Cannot show {place}: it holds a {type(value).__name__} that has no JSON form. "
            "Use a pydantic model, a dataclass or plain data."
        ) from None
    found = combined(_marks_of_parts(value) if storable.is_open else [], marks_on(value))
    return from_json(json), marks + _placed(not_covered(found, marks), value, json, storable)


def _is_untyped(value: Any) -> bool:
    """Tell whether it is a container whose class says nothing about its parts, unlike a NamedTuple's."""
    if not isinstance(value, Mapping | list | tuple | set | frozenset) or hasattr(value, "__sennit_type__"):
        return False
    return not (hasattr(value, "_fields") and _declares_marks(type(value)))


@lru_cache(maxsize=4096)
def _declares_marks(cls: Any) -> bool:
    try:
        return codec(cls).storable.has_private
    except UsageError as error:
        hints = own_annotations(cls).values()
        if isinstance(error, MisplacedMark) or any(
            isinstance(h, ForwardRef) or marks_in_type(h) for h in hints
        ):
            raise
        return False


def _marks_within(value: Any) -> list[Mark]:
    """Return the marks that a value's own classes put on it, whatever type was declared."""
    if type(value) in ATOMS:
        return []
    if _is_untyped(value) or _only_wraps(type(value)):
        return _marks_of_parts(value)
    return _shown(value, "a value")[1] if parts_of(value) is not None else []


def _only_wraps(cls: Any) -> bool:
    """Tell whether it is a generic dataclass with no marks. Its bare class may fail to write its parts."""
    is_generic = hasattr(cls, "__dataclass_fields__") and bool(getattr(cls, "__parameters__", ()))
    return is_generic and not hasattr(cls, "__sennit_shown__") and not _declares_marks(cls)


def _marks_of_parts(value: Any) -> list[Mark]:
    if is_root_model(value):
        return _marks_within(value.root)
    if isinstance(value, set | frozenset):
        return [([], labels) for item in value for _, labels in _marks_within(item)]
    return [
        mark
        for key, part in (parts_of(value) or {}).items()
        if type(part) not in ATOMS
        for mark in beneath(_marks_within(part), str(key) if isinstance(value, Mapping) else key)
    ]


def _placed(marks: list[Mark], value: Any, json: str, storable: "Storable") -> list[Mark]:
    """Carry the marks that were found on `value` over to its JSON, where user code may have moved things.

    So each one stays where it is only if that part of the JSON is still the same, and else marks the whole.
    """
    if not marks or not storable.runs_user_code:
        return marks
    data = from_json(json)
    return combined([], [(path if _is_at(path, value, data) else [], labels) for path, labels in marks])


def _is_at(path: list[str | int], value: Any, data: Any) -> bool:
    try:
        for key in path:
            value, data = (parts_of(value.root if is_root_model(value) else value) or {})[key], data[key]
        return bool(_shown(value, "a value")[0] == data) if path else True
    except (LookupError, TypeError, InvalidValue):
        return False


def check_attributes(value: Any, place: str) -> None:
    """Refuse a value with private attributes that would be lost, where its type is not at hand."""
    if other_attributes(value):
        codec(type(value)).encode(value, place)
    for part in (parts_of(value) or {}).values():
        if type(part) not in ATOMS:
            check_attributes(part, place)


def _is_private(value: Any) -> bool:
    """Tell whether a value that was refused may have private parts, whatever type was declared."""
    try:
        return bool(marks_on(value) or _marks_within(value))
    except (InvalidValue, RecursionError):
        return True


def _has_marks(default: Any) -> bool:
    try:
        return bool(shown(default, "a default")[1])
    except InvalidValue:
        return False


def problems(error: ValidationError, *, quote: bool) -> str:
    """Describe the first few problems of a validation error, with the values that failed if `quote`."""
    found = []
    for problem in error.errors(include_url=False)[:5]:
        where = ".".join(map(str, problem["loc"]))
        got = f" (got {ascii_safe(repr(problem['input']))[:80]})" if quote else ""
        found.append(
            f"{where}{': ' if where else ''}{problem['msg']}{'' if problem['type'] == 'missing' else got}"
        )
    return "; ".join(found) + "." + advice(error.errors()[0]["input"])


def capitalised(place: str) -> str:
    """Make the first letter a capital. `str.capitalize` would lower the case of the names that follow."""
    return place[:1].upper() + place[1:]


def ascii_safe(text: str) -> str:
    """Escape the lone surrogates in a text, so that it can be printed and stored."""
    return text.encode(errors="backslashreplace").decode()


def type_name(annotation: Any) -> str:
    """Return a type's name as a user would write it."""
    if get_origin(annotation) is Annotated:
        annotation = get_args(annotation)[0]
    if isinstance(annotation, type):
        return annotation.__name__
    # The second module is that of the types which are made from a schema.
    return repr(annotation).replace("typing.", "").replace("sennit.journal.schemas.", "")


def check_size(json: str, place: str) -> str:
    """Return the JSON, or refuse it if it is too long to store."""
    if len(json) > MAX_VALUE_CHARS:
        raise InvalidValue(
            f"Cannot store {place}: its JSON has {len(json):,} characters, and the limit is "
            f"{MAX_VALUE_CHARS:,}. Put large data in a `File`, or keep it elsewhere and pass its address."
        )
    return json


def _check_nesting(value: Any, place: str) -> None:
    if is_nested_deeper(value, MAX_NESTING):
        raise InvalidValue(f"Cannot store {place}: it is nested more than {MAX_NESTING} deep. Flatten it.")
