"""Stores exceptions as data, so that a caller gets the same failure in the live run and in a resumed one."""

import json
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any
from uuid import UUID

from pydantic_core import PydanticCustomError, ValidationError

from sennit.errors import SennitError, StepFailed
from sennit.journal.codec import ANY, ascii_safe, codec
from sennit.journal.labels import marks_on
from sennit.journal.private import HIDDEN, redact
from sennit.journal.records import dumps
from sennit.journal.scrubbing import Scrubber

_MAX_TEXT = 20_000
# Pydantic quotes the input that it refused, which may be private.
_QUOTED_INPUT = re.compile(r", input_value=.*, input_type=\w+(?=\])")
_SCALARS = {cls.__name__: cls for cls in (bytes, Decimal, datetime, date, timedelta, UUID, type(Path()))}
_CONTAINERS = {cls.__name__: cls for cls in (tuple, set, frozenset)}


@dataclass(frozen=True)
class Failure:
    """A failure is an exception as the journal stores it, without private values."""

    type: str
    message: str
    traceback: str = field(default="", repr=False)
    classes: list[str] = field(default_factory=list, repr=False)
    """These name its class and that class's bases."""
    recipe: dict[str, Any] | None = field(default=None, repr=False)
    """It is rebuilt from these arguments and attributes. It is None if they cannot be stored."""

    def __str__(self) -> str:
        return f"{self.type}: {self.message}"

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """Describe an exception."""
        if (known := getattr(error, "__sennit_failure__", None)) is not None:
            return known  # type: ignore[no-any-return]
        scrub = Scrubber(error)
        text = scrub(_QUOTED_INPUT.sub("", "".join(traceback.format_exception(error))))[-_MAX_TEXT:]
        classes = [_class_name(base) for base in type(error).__mro__ if issubclass(base, Exception)][:-1]
        message = _message(error, scrub)
        return cls(type(error).__name__, message, ascii_safe(text), classes, _recipe(error, scrub))

    @classmethod
    def decode(cls, text: str) -> "Failure":
        """Read a failure from the JSON that `encode` gave."""
        return cls(**json.loads(text))

    def encode(self) -> str:
        """Return the failure as JSON."""
        return dumps(asdict(self))

    def rebuild(self, like: BaseException | None = None) -> Exception:
        """Return the exception in its own type, or else as a StepFailed that the same `except` clauses catch.

        `like` is the original, if it is at hand.
        """
        known = {_class_name(cls): cls for cls in (type(like).__mro__ if like else _loaded_exceptions())}
        classes = [_find(name, known) for name in self.classes or [_class_name(Exception)]]
        error = self._own_type(classes[0]) or self._stand_in(classes)
        if like is None and self.traceback:
            vars(error)["__notes__"] = [f"The original traceback:\n{self.traceback}"]
        vars(error)["__sennit_failure__"] = self
        return error

    def _own_type(self, cls: Any) -> Exception | None:
        if self.recipe is None or cls is None:
            return None
        args, attributes = _unpacked(self.recipe["args"]), _unpacked(self.recipe["attributes"])
        if cls is ValidationError:
            problems: Any = [
                {"type": PydanticCustomError(t, m), "loc": loc, "input": None} for t, m, loc in args[1]
            ]
            return ValidationError.from_exception_data(args[0], problems, hide_input=True)
        if "group" in self.recipe:
            args = [*args, [Failure(**part).rebuild() for part in self.recipe["group"]]]
        # An `__init__` with a signature of its own may reject `args`, or format them a second time.
        for make in (lambda: cls(*args), lambda: _without_init(cls, args)):
            with suppress(Exception):
                error: Exception = make()  # type: ignore[no-untyped-call]
                vars(error).update(attributes)
                if _message(error) == self.message:
                    return error
        return None

    def _stand_in(self, classes: list[Any]) -> Exception:
        for cls in filter(None, classes):
            with suppress(Exception):  # a class that cannot be a base, or whose `__new__` needs arguments
                error = _without_init(_step_failed_and(cls), [str(self)])
                vars(error).update(type=self.type, message=self.message, traceback=self.traceback)
                return error  # type: ignore[no-any-return]
        return StepFailed(self.type, self.message, self.traceback)


def without_reason(error: Exception, name: str) -> Exception:
    """Return the error to raise in place of a call's own, for code that lacks the labels to read that.

    It has the same type, but its message only says where the reason is.
    """
    if (failure := getattr(error, "__sennit_failure__", None)) is None:
        return error  # it was never recorded, so its reason is nowhere else
    message = f"{name!r} failed. Its reason may be private, and is in the run's journal."
    recipe = {"args": [message], "attributes": {}}
    is_simple = not isinstance(error, ValidationError | ExceptionGroup)
    hidden = replace(failure, message=message, traceback="", recipe=recipe if is_simple else None)
    rebuilt: Exception = hidden.rebuild(error)
    BaseException.__setattr__(rebuilt, "__cause__", error)  # by which a resume finds the call to make again
    return rebuilt


@cache
def _step_failed_and(cls: type) -> type:
    plain = {name: getattr(Exception, name) for name in ("__str__", "__repr__", "__setattr__")}
    return type("StepFailed", (StepFailed, cls), plain | {"__module__": __name__})


def _message(error: BaseException, scrub: Callable[[str], str] = str) -> str:
    return ascii_safe(scrub(_QUOTED_INPUT.sub("", str(error))))[:_MAX_TEXT]


def _recipe(error: BaseException, scrub: Scrubber) -> dict[str, Any] | None:
    attributes = {name: value for name, value in vars(error).items() if not name.startswith("__")}
    recipe: dict[str, Any] = {}
    args: Any = error.args
    if isinstance(error, ValidationError):
        args = [
            error.title,
            [[problem["type"], problem["msg"], problem["loc"]] for problem in error.errors()],
        ]
    elif isinstance(error, ExceptionGroup):
        args, recipe["group"] = [error.message], [asdict(Failure.of(e)) for e in error.exceptions]
    else:
        with suppress(Exception):  # only this has all the arguments of an OSError, such as its file name
            args = error.__reduce__()[1]
    try:
        recipe |= {"args": _packed(list(args), scrub), "attributes": _packed(attributes, scrub)}
        return ANY.encode(recipe, "an exception").value  # type: ignore[no-any-return]
    except (SennitError, RecursionError):
        return None


def _packed(value: Any, scrub: Scrubber) -> Any:
    """Return an exception's argument as JSON data. No type is declared, so common types are named in it."""
    value = redact(value, marks_on(value), ())
    cls: Any = type(value)
    if cls is str:
        return scrub(value)
    if cls in _SCALARS.values():
        return {"$type": cls.__name__, "json": codec(cls).encode(value, "an exception").json}
    if cls in _CONTAINERS.values():
        return {"$type": cls.__name__, "items": _packed(list(value), scrub)}
    if cls is dict:
        return {key: HIDDEN if scrub.hides(key) else _packed(item, scrub) for key, item in value.items()}
    return [_packed(item, scrub) for item in value] if cls is list else value


def _unpacked(data: Any) -> Any:
    if not isinstance(data, dict):
        return list(map(_unpacked, data)) if isinstance(data, list) else data
    if data.keys() == {"$type", "json"}:
        return codec(_SCALARS.get(data["$type"], Path)).decode(data["json"], "an exception")
    if data.keys() == {"$type", "items"}:
        return _CONTAINERS[data["$type"]](_unpacked(data["items"]))
    return {key: _unpacked(item) for key, item in data.items()}


def _without_init(cls: Any, args: list[Any]) -> Any:
    error = cls.__new__(cls, *args)
    BaseException.__setattr__(error, "args", tuple(args))
    return error


def _class_name(cls: type) -> str:
    """Name a class with its module. A script goes by its file's name, as in a worker that imports it."""
    module = cls.__module__
    if module == "__main__":
        module = Path(getattr(sys.modules[module], "__file__", module)).stem
    return f"{module}:{cls.__qualname__}"


def _find(name: str, known: dict[str, type]) -> type | None:
    """Find a class by name. Its file may be imported from a package in one process, and alone in another."""
    alike = (cls for key, cls in known.items() if f".{key}".endswith(f".{name}") or name.endswith(f".{key}"))
    return known.get(name) or next(alike, None)


def _loaded_exceptions() -> list[type]:
    """Return the exception classes that exist already, since stored data must never cause an import."""
    found: list[type] = [Exception]
    for cls in found:
        found += type.__subclasses__(cls)
    return found
