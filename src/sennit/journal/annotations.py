"""Reads the annotations of a class that may name a type which does not exist at run time.

Such a type is often imported only for the type checker. `get_type_hints` then fails for the whole class, and
from Python 3.14 so does reading `__annotations__`. The other fields must not lose their types or their marks.
"""

import inspect
import sys
from contextlib import suppress
from typing import Any, ForwardRef, NamedTuple, get_args, get_type_hints


class Unresolved(NamedTuple):
    """This stands for an annotation that cannot be evaluated."""

    text: str
    module: str


def own_annotations(cls: Any) -> dict[str, Any]:
    """Return the annotations in a class's own body, with a forward reference for each unknown name."""
    if not isinstance(cls, type):
        return {}
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(cls)


def attribute_types(cls: type) -> dict[str, Any]:
    """Return the type of each field or annotated attribute of a class, or else an `Unresolved`."""
    if not isinstance(fields := getattr(cls, "__pydantic_fields__", None), dict):
        return _annotated_types(cls)
    # A model that has been used only inside another keeps the forward references that it was defined with.
    types = {name: field.rebuild_annotation() for name, field in fields.items()}
    stale = [name for name, hint in types.items() if _has_forward_reference(hint)]
    written = _annotated_types(cls) if stale else {}
    return types | {name: written[name] for name in stale if name in written}


def _has_forward_reference(hint: Any) -> bool:
    return isinstance(hint, ForwardRef) or any(map(_has_forward_reference, get_args(hint)))


def _annotated_types(cls: type) -> dict[str, Any]:
    with suppress(Exception):  # An annotation is code, which may raise anything.
        return get_type_hints(cls, include_extras=True)
    return {
        name: _resolved(written, base)
        for base in reversed(cls.__mro__)
        for name, written in own_annotations(base).items()
    }


def _resolved(written: Any, owner: type) -> Any:
    alone = type(owner.__name__, (), {"__annotations__": {"it": written}, "__module__": owner.__module__})
    try:
        return get_type_hints(alone, include_extras=True)["it"]
    except Exception:
        return Unresolved(str(written), owner.__module__)
