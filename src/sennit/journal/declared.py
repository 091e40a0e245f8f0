"""Labels plain values, such as text or a TypedDict's dict, as a function's annotations declare."""

import inspect
from collections.abc import Mapping
from enum import Enum
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from sennit.errors import InvalidValue, UsageError
from sennit.journal.annotations import attribute_types
from sennit.journal.codec import codec
from sennit.journal.labels import labelled
from sennit.journal.private import MisplacedMark, Private, marks_for, marks_in_type, misplaced_default


def refuse_marks_as_defaults(signature: inspect.Signature, name: str) -> None:
    """Raise if a parameter has `Private` as its default, where it would hide nothing."""
    for parameter in signature.parameters.values():
        if isinstance(parameter.default, Private):
            raise misplaced_default(parameter.default, f"the parameter {parameter.name!r} of {name!r}")


def marks_plain_values(annotation: Any) -> bool:
    """Tell whether the annotation may mark a value whose own class does not."""
    is_typed_dict = hasattr(get_origin(annotation) or annotation, "__required_keys__")
    return (
        is_typed_dict or bool(marks_in_type(annotation)) or any(map(marks_plain_values, get_args(annotation)))
    )


def with_declared_labels(value: Any, annotation: Any) -> Any:
    """Return `value` with the labels that `annotation` declares for it."""
    by = codec(annotation)
    try:
        if not by.storable.has_private:
            return value
    except (UsageError, NameError) as error:
        fields = attribute_types(annotation).values() if isinstance(annotation, type) else ()
        if isinstance(error, MisplacedMark) or any(map(marks_in_type, [annotation, *fields])):
            raise
        return value  # it has no JSON form, as when it holds a client
    try:
        return labelled(value, by.encode(value, "an argument").marks)
    except InvalidValue:  # Arguments are not validated, so nothing tells which part of this one is private.
        return labelled(value, marks_for(by.storable.labels))


def labelled_arguments(
    signature: inspect.Signature, types: Mapping[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return the arguments of a call, with the labels that `types` declare for some of them."""
    bound = signature.bind(*args, **kwargs)
    for name in types.keys() & bound.arguments.keys():
        bound.arguments[name] = with_declared_labels(bound.arguments[name], types[name])
    return bound.args, bound.kwargs


def bare_flag_error(annotation: Any, name: str) -> MisplacedMark | None:
    """Return the error for a result that is private as a whole, but cannot keep its labels in code.

    Python has only one True, one False and one of each enum member, which public values share.
    """
    if get_origin(annotation) is not Annotated:
        options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else ()
        return next(filter(None, (bare_flag_error(option, name) for option in options)), None)
    bare, *extras = get_args(annotation)
    kinds = [kind for kind in (bare, *get_args(bare)) if isinstance(kind, type)]
    if not any(isinstance(e, Private) for e in extras) or not any(issubclass(k, bool | Enum) for k in kinds):
        return None
    return MisplacedMark(
        f"{name!r} returns a Private bool or enum member by itself, which would lose its labels in the code "
        "that awaits it. Return a model, a dataclass or a TypedDict that has it as a Private field."
    )
