"""Gives a call's arguments a short, canonical name, by which a resumed run finds the call again."""

import dataclasses
from collections.abc import Iterator, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from hashlib import sha256
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic_core import to_jsonable_python

from sennit.errors import InvalidValue, advice
from sennit.journal.files import File
from sennit.journal.parts import ATOMS, fields_of
from sennit.journal.renames import new_names


def digest(value: Any, name: str, *, by_value: bool = False) -> str:
    """Hash a value in the same way in every process. `name` is the call's, for errors.

    With `by_value`, numbers that are equal give one digest, as 5, 5.0 and Decimal("5.00") do.
    """
    try:
        return sha256(_canonical(value, name, by_value).encode(errors="surrogatepass")).hexdigest()[:16]
    except RecursionError:
        raise InvalidValue(
            f"An argument of {name!r} holds itself, or is nested too deep. Pass `key=`."
        ) from None


def _canonical(value: Any, name: str, by_value: bool) -> str:
    if by_value and isinstance(value, float | Decimal):
        return ascii(int(number) if (number := float(value)).is_integer() else number)
    if type(value) in ATOMS:
        # `ascii`, because what `repr` escapes depends on the Unicode version.
        return ascii(value)
    if type(value) in (tuple, list) and not by_value and ATOMS.issuperset(map(type, value)):
        return f"[{','.join(map(ascii, value))}]"  # most calls' arguments, for which this is quicker
    if isinstance(value, Enum):
        return _canonical(value.value, name, by_value)
    if isinstance(value, Mapping):
        pairs = (
            f"{_canonical(key, name, by_value)}:{_canonical(item, name, by_value)}"
            for key, item in value.items()
        )
        return f"{{{','.join(sorted(pairs))}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(_canonical(item, name, by_value) for item in value)}]"
    if isinstance(value, set | frozenset):
        return f"<{','.join(sorted(_canonical(item, name, by_value) for item in value))}>"
    if isinstance(value, bytes | bytearray):
        return f"bytes:{sha256(value).hexdigest()}"
    if isinstance(value, File):
        # This is what its fields gave in format 1, and it needs none of the bytes.
        data = f"'data':bytes:{value.sha256}," if value.size else ""
        url = f",'url':{value.url!a}" if value.url else ""
        return f"{{{data}'media_type':{value.media_type!a}{url}}}"
    if (fields := fields_of(value)) is not None:
        # Leaving defaults out means that a new field does not change the digests of paused runs.
        cls: Any = type(value)
        defaults, was = _defaults(cls), _old_names(cls)
        return _canonical(
            {was.get(k, k): v for k, v in fields.items() if k not in defaults or defaults[k] != v},
            name,
            by_value,
        )
    if hasattr(value, "get_secret_value"):
        return _canonical(value.get_secret_value(), name, by_value)
    if isinstance(value, date | time | timedelta | Decimal | UUID | PurePath):
        return ascii(str(value))
    if not isinstance(value, Iterator):
        try:
            return _canonical(to_jsonable_python(value), name, by_value)
        except ValueError:
            pass
    fix = " Pass a list instead of an iterator, pass clients through `deps`, or give `key=`."
    raise InvalidValue(
        f"An argument of {name!r} is a {type(value).__name__}, by which a resumed run could not recognise "
        f"the call.{advice(value) or fix}"
    )


@cache
def _old_names(cls: Any) -> dict[str, str]:
    return {new: old for old, new in new_names(cls).items()}


def _defaults(cls: Any) -> dict[str, Any]:
    if (declared := getattr(cls, "__pydantic_fields__", None)) is None:
        declared = {f.name: f for f in dataclasses.fields(cls)}
    defaults = {}
    for name, field in declared.items():
        made = field.default_factory
        takes_data = getattr(field, "default_factory_takes_validated_data", False)
        defaults[name] = made() if callable(made) and not takes_data and _is_pure(made) else field.default
    return defaults


def _is_pure(factory: Any) -> bool:
    """Tell whether it is a class or only builds a literal. Calling any other could advance a counter."""
    code = getattr(factory, "__code__", None)
    return isinstance(factory, type) or (code is not None and not code.co_names and not code.co_freevars)
