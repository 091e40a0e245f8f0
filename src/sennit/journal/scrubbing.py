"""Takes private fields out of the text of an error, into which a model may have been printed.

By the time an error is raised, the model is only text, such as `Account(id=7, flag='fraud')`. So the names
that stand before values in that text are compared with the fields of the classes that this process has.
"""

import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from sennit.errors import LimitReached, SennitError
from sennit.journal.annotations import attribute_types, own_annotations
from sennit.journal.codec import shown
from sennit.journal.labels import is_labelled
from sennit.journal.parts import ATOMS
from sennit.journal.private import HIDDEN, marks_in_type

# A name as `repr` prints a field, or as a dict or JSON prints a key. An outer `repr` may have escaped quotes.
_KEY = re.compile(r"""\b(\w+)=(?=[-\w"'\\(\[{<])|(\\*["'])(\w+)\2: ?""")
_QUOTE = re.compile(r"""\\*["']""")
_OPENERS, _CLOSERS = "([{<", ")]}>"
_HAS_FIELDS = ("__dataclass_fields__", "__pydantic_fields__", "__required_keys__", "_field_defaults")
"""A dataclass, a pydantic model, a TypedDict and a NamedTuple each have one of these attributes."""
_MIN_TEXT = 4
"""Shorter private text is not searched for by itself, as it would match parts of other words."""


class Scrubber:
    """A scrubber finds what is private in the messages of an error and its causes, and hides it in text."""

    def __init__(self, error: BaseException) -> None:
        self._names: set[str] = set()
        self._texts: set[str] = set()
        for link in _chain(error):
            if isinstance(link, LimitReached):  # its "cost=0.5" is a limit, and never a printed field
                continue
            message = "".join(traceback.format_exception_only(link))
            self._names |= _private_names_in(message)
            if not isinstance(link, SennitError):
                self._texts.update(text for text in _private_texts(link) if text in message)

    def hides(self, key: Any) -> bool:
        """Tell whether `key` names a private field of a class that is printed in the error."""
        return key in self._names

    def __call__(self, text: str) -> str:
        for private in sorted(self._texts, key=len, reverse=True):
            text = text.replace(private, HIDDEN)
        pieces, position = [], 0
        while self._names and (key := _KEY.search(text, position)):
            pieces.append(text[position : key.end()])
            position = key.end()
            if (key[1] or key[3]) in self._names:
                pieces.append(HIDDEN)
                position = _end_of_value(text, position)
        return "".join(pieces) + text[position:]


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    for link in chain:
        behind = (*getattr(link, "exceptions", ()), link.__cause__, link.__context__)
        chain += [e for e in behind if isinstance(e, BaseException) and not any(e is c for c in chain)]
    return chain


def _private_texts(error: BaseException) -> Iterator[str]:
    """Yield the private text in the raising code's variables, as a custom `__str__` prints no names."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    own = [frame for frame in frames if not frame.f_globals.get("__name__", "").startswith("sennit.")]
    for value in (*error.args, *(value for frame in own for value in list(frame.f_locals.values()))):
        cls: Any = type(value)
        if is_labelled(value) or (cls not in ATOMS and _private_fields(cls)):
            with suppress(Exception):  # a half-made object must not hide the error that is being reported
                data, marks = shown(value, "a value")
                for path, _ in marks:
                    part = data
                    for key in path:
                        part = part[key]
                    yield from _texts_in(part)


def _texts_in(data: Any) -> Iterator[str]:
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _texts_in(item)
    elif isinstance(data, str) and len(data) >= _MIN_TEXT:
        yield from (data, repr(data)[1:-1])


def _private_names_in(message: str) -> set[str]:
    """Return the private fields of the classes that seem to be printed in `message`."""
    keys = {key[1] or key[3] for key in _KEY.finditer(message)}
    names: set[str] = set()
    classes: list[Any] = _classes_with_fields() if keys else []
    for cls in classes:
        fields = _printed_fields(cls)
        # Where its name is not printed, a class is known by its first field, which survives a cut.
        if not keys.isdisjoint(fields) and (fields[0] in keys or f"{cls.__name__}(" in message):
            names |= keys & _private_fields(cls)
    return names


def _classes_with_fields() -> list[type]:
    """Search all the classes that exist now, since nothing gives notice when a dataclass is defined."""
    found: list[type] = []
    level: list[type] = [object]
    subclasses: Callable[[type], list[type]] = type.__subclasses__
    while level := [sub for cls in level for sub in subclasses(cls) if sub.__base__ is cls]:
        found += level
    return [
        cls
        for cls in found
        if "__dataclass_fields__" in (own := cls.__dict__)
        or "__pydantic_fields__" in own
        or "__required_keys__" in own
        or "_field_defaults" in own
    ]


@lru_cache(maxsize=16384)
def _printed_fields(cls: Any) -> list[str]:
    """Return the fields that `repr` prints of a model, a dataclass, a NamedTuple or a TypedDict."""
    own = vars(cls)
    if isinstance(fields := own.get("__pydantic_fields__") or own.get("__dataclass_fields__"), dict):
        return [name for name, field in fields.items() if field.repr]
    return list(_of_any_class(own_annotations, cls))


@lru_cache(maxsize=4096)
def _private_fields(cls: Any) -> frozenset[str]:
    hints = _of_any_class(attribute_types, cls) if any(hasattr(cls, name) for name in _HAS_FIELDS) else {}
    return frozenset(name for name, hint in hints.items() if marks_in_type(hint))


def _of_any_class(read: Callable[[type], dict[str, Any]], cls: type) -> dict[str, Any]:
    """Read annotations. Any library's class may be here, and must not hide the error that is reported."""
    try:
        return read(cls)
    except Exception:
        return {}


def _end_of_value(text: str, position: int) -> int:
    """Find the end of the printed value at `position`. One that was cut off ends with the text."""
    depth = 0
    while position < len(text):
        char = text[position]
        if quote := _QUOTE.match(text, position):
            position = _end_of_string(text, quote.end(), quote[0])
            if not depth:
                return position
            continue
        if not depth and (char in _CLOSERS or char == "," or char.isspace()):
            break
        depth += (char in _OPENERS) - (char in _CLOSERS)
        position += 1
    return position


def _end_of_string(text: str, position: int, opening: str) -> int:
    """Find a string's closing quote. Each `repr` doubles backslashes, so an inner quote has more of them."""
    for quote in _QUOTE.finditer(text, position):
        if quote[0][-1] == opening[-1] and (len(quote[0]) - len(opening)) % (2 * len(opening)) == 0:
            return quote.end()
    return len(text)
