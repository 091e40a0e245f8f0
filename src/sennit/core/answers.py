"""Defines the answers that Sennit's own questions take, and checks any answer against its question."""

import json
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal, InvalidOperation
from functools import lru_cache, partial
from itertools import pairwise
from typing import Annotated, Any, Generic, Literal, NotRequired, TypeVar, Union
from uuid import UUID

from sennit.errors import InvalidValue
from sennit.journal.codec import TypeCodec, check_attributes, check_size, shown
from sennit.journal.exact import notes_on
from sennit.journal.json_schema import FIELD_NAME, Option, Schema
from sennit.journal.parts import parts_of
from sennit.journal.private import HIDDEN
from sennit.journal.records import dumps
from sennit.journal.store import QuestionRow
from sennit.journal.stored import packed

T = TypeVar("T")


@dataclass(frozen=True)
class Happened(Generic[T]):
    """This answers an `in_doubt` question: the effect took place, and this is its result."""

    __pydantic_config__ = {"validate_default": True}  # noqa: RUF012

    result: T = None  # type: ignore[assignment]
    happened: Literal[True] = True


@dataclass(frozen=True)
class DidNotHappen:
    """This answers an `in_doubt` question: the effect did not take place, so call it again."""

    happened: Literal[False] = False


@dataclass(frozen=True)
class Approval(Generic[T]):
    """This answers an `approval` question when True or False is not enough."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012

    approved: bool
    reason: str = ""
    arguments: T | None = None
    """This is a dict of the arguments to change before the effect runs."""


MOST_REMEMBERED = 4096

_asked_here: OrderedDict[str, TypeCodec] = OrderedDict()
"""These are the types of the latest questions of this process, by id. Two types may share one schema."""


def remember_type(question_id: str, answer: TypeCodec) -> None:
    """Let this process check an answer with the question's own type, and so with its validators."""
    _asked_here[question_id] = answer
    if len(_asked_here) > MOST_REMEMBERED:
        _asked_here.popitem(last=False)


def codec_of_question(question_id: str, schema: dict[str, Any]) -> TypeCodec:
    """Return the type of a question if this process has it, and otherwise go by the schema.

    Either way, the run checks the answer again.
    """
    known = _asked_here.get(question_id)
    # After a deploy that changes the type, a person still answers the schema that they were shown.
    return known if known and known.public_schema == schema else codec_of_schema(schema)


def codec_of_schema(schema: dict[str, Any]) -> TypeCodec:
    """Return a codec that checks what a JSON Schema says. It lacks the validators of the type behind it."""
    return _from_schema(dumps(schema))


def fitting(value: Any, expected: TypeCodec, place: str) -> str:
    """Return a value as it is stored, or raise InvalidValue if it does not fit the type."""
    answer = check_size(dumps(shown(value, place)[0]), place)
    expected.decode(answer, place, strict=True)
    check_attributes(value, place)
    return packed(answer, {"exact": notes} if (notes := notes_on(value)) else {})


def fitting_answer(value: Any, question: QuestionRow, place: str) -> str:
    """Return an answer as it is stored, if it fits its question and the bounds of any ApprovalRequest."""
    asked = json.loads(question.asked)
    schema = asked.get("request", asked)["schema"]
    if asked["kind"] == "ask" and asked["private"]:  # an approver sees everything
        _refuse_stand_ins(shown(value, place)[0], place)
    if "request" in asked and isinstance(data := shown(value, place)[0], dict) and data.get("arguments"):
        edits = _without_untouched(data["arguments"], asked["about"], Schema(schema).fields["arguments"])
        if edits != data["arguments"]:
            value = data | {"arguments": edits or None}
    return fitting(value, codec_of_question(question.id, schema), place)


def _refuse_stand_ins(data: Any, place: str, path: tuple[str, ...] = ()) -> None:
    """Refuse an answer that sends back what was shown in place of a private part, and would overwrite it."""
    if path and data == HIDDEN:
        raise InvalidValue(
            f"{'.'.join(path)} in {place} is {HIDDEN}, which only stands for a value that you may not see. "
            f"Leave out {path[0]}, or have someone who sees all of it make this edit."
        )
    for key, part in (parts_of(data) or {}).items():
        _refuse_stand_ins(part, place, (*path, str(key)))


def _without_untouched(edits: Any, as_shown: Any, editable: Schema) -> Any:
    """Drop what may not be edited and is as it was shown, so that a client may send back the whole value."""
    if not (isinstance(edits, dict) and isinstance(as_shown, dict)) or editable.allows("any"):
        return edits
    if not editable.fields and editable.allows("object"):  # a dict that may be edited as a whole
        return edits
    return {
        name: _without_untouched(edit, as_shown.get(name), editable.fields[name])
        if name in editable.fields
        else edit
        for name, edit in edits.items()
        if name in editable.fields or name not in as_shown or edit != as_shown[name]
    }


@lru_cache(maxsize=256)
def _from_schema(text: str) -> TypeCodec:
    # Pydantic does this check because it also does the run's. A validator of JSON Schema disagrees with it
    # on such values as 1.0 for an integer and 0.3 for a multiple of 0.1.
    return TypeCodec(annotation_of(Schema(json.loads(text))))


_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool, "null": None}
_FORMATS = {"date-time": datetime, "date": date, "time": time, "duration": timedelta, "uuid": UUID}
_BOUNDS = {
    "minimum": "ge",
    "maximum": "le",
    "exclusiveMinimum": "gt",
    "exclusiveMaximum": "lt",
    "minLength": "min_length",
    "maxLength": "max_length",
    "multipleOf": "multiple_of",
    "minItems": "min_length",
    "maxItems": "max_length",
}


def annotation_of(schema: Schema) -> Any:
    """Return the type that a schema written by pydantic describes. The run checks what that leaves out."""
    from pydantic import AfterValidator

    types = [_annotation_of_option(option) for option in schema.options]
    # A Decimal is described as a number or text, and only the number is given the bounds.
    for place, (number, text) in enumerate(pairwise(option.keywords for option in schema.options), 1):
        bounds = {_BOUNDS[key]: Decimal(str(bound)) for key, bound in number.items() if key in _BOUNDS}
        if bounds and (number.get("type"), text.get("type")) == ("number", "string"):
            types[place] = Annotated[types[place], AfterValidator(partial(_within, bounds))]
    return Union[tuple(types)]  # noqa: UP007


def _within(bounds: dict[str, Any], text: Any) -> Any:
    """Refuse text that spells a number which is out of bounds."""
    from pydantic_core import SchemaValidator, core_schema

    with suppress(InvalidOperation, TypeError):
        SchemaValidator(core_schema.decimal_schema(**bounds)).validate_python(Decimal(text))
    return text


def _annotation_of_field(option: Option, name: str) -> Any:
    from pydantic import AliasChoices, Field

    field = option.keywords["properties"][name]
    annotation = annotation_of(option.part(field))
    if isinstance(field, dict) and FIELD_NAME in field:
        return Annotated[annotation, Field(validation_alias=AliasChoices(name, field[FIELD_NAME]))]
    return annotation


def _annotation_of_option(option: Option) -> Any:
    from pydantic import Field

    from sennit.journal.schemas import typed_dict

    keywords = option.keywords
    if "const" in keywords or "enum" in keywords:
        return Literal[tuple(keywords.get("enum") or [keywords["const"]])]
    base: Any = _FORMATS.get(keywords.get("format", "")) or _SCALARS.get(keywords.get("type", ""), Any)
    if keywords.get("type") == "array":
        base = list[annotation_of(option.part(keywords.get("items")))]  # type: ignore[misc]
    elif "properties" in keywords:
        fields = {name: _annotation_of_field(option, name) for name in keywords["properties"]}
        required = {*keywords.get("required", ()), option.tag}
        fields = {name: t if name in required else NotRequired[t] for name, t in fields.items()}
        is_closed = keywords.get("additionalProperties") is False
        base = typed_dict(keywords.get("title", "object"), fields, closed=is_closed)
    elif keywords.get("type") == "object":
        base = dict[str, annotation_of(option.part(keywords.get("additionalProperties")))]  # type: ignore[misc]
    bounds = {name: keywords[keyword] for keyword, name in _BOUNDS.items() if keyword in keywords}
    return Annotated[base, Field(**bounds)] if bounds else base
