"""Gives calls the clients and handles that they need, and that the journal never sees."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from sennit.errors import UsageError

T = TypeVar("T")

provided: ContextVar[Any] = ContextVar("sennit_deps", default=None)


def deps(type: type[T]) -> T:
    """Return the object of this type from `Runtime(deps=...)`, which takes one, a list, or a dict by type."""
    given = provided.get()
    if isinstance(given, Mapping) and type in given:
        return given[type]  # type: ignore[no-any-return]
    for candidate in (given, *(given if isinstance(given, list | tuple) else ())):
        if type in candidate.__class__.__mro__:
            return candidate  # type: ignore[no-any-return]
    raise UsageError(
        f"No {type.__name__} was provided ({'nothing' if given is None else given.__class__.__name__} was). "
        f"Pass `Runtime(..., deps=...)` one, or `{{{type.__name__}: stand_in}}`; in a test with no Runtime, "
        "use `with sennit.testing.provide(...):`."
    )
