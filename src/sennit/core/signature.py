"""Reads what a user's function declares: its parameters, their types, and whether it is async."""

import functools
import inspect
import sys
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cached_property, partial
from types import SimpleNamespace
from typing import Any

from sennit.core.arguments import names_a_subject
from sennit.errors import UsageError, advice
from sennit.journal.declared import labelled_arguments, marks_plain_values, refuse_marks_as_defaults
from sennit.journal.digest import digest

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_PLACEHOLDER = getattr(functools, "Placeholder", object())
"""From Python 3.14, this leaves one of a partial's positional arguments open."""
_DEFERRED: dict[str, Any] = {}
"""These options keep `inspect.signature` from evaluating annotations that name a class defined later."""
if sys.version_info >= (3, 14):
    from annotationlib import Format

    _DEFERRED = {"annotation_format": Format.FORWARDREF}


class Signature:
    """A signature holds the parameters and types of a function, as its callers see them."""

    def __init__(self, function: Callable[..., Any], name: str, supplied: str = "") -> None:
        """Read a function. `supplied` names a parameter that Sennit fills in, and so hides from callers."""
        if not callable(function):
            raise UsageError(
                f"{name!r} is given {function!r:.80}, which is not a function or a runnable."
                + advice(function)
            )
        if hasattr(function, "__sennit_model__"):
            raise UsageError(
                f"The model {function.name} is given in place of a function. Give an Agent that has it, "  # type: ignore[attr-defined]
                "or a function that awaits it."
            )
        self.name = name
        inner, args, keywords = without_partials(function)
        # A decorator may stand between the caller and a partial.
        behind = inspect.unwrap(inner, stop=lambda wrapper: isinstance(wrapper, partial))
        behind, first, hidden = without_partials(behind) if isinstance(behind, partial) else (inner, (), {})
        self.bound = hidden | keywords
        """These are the arguments that a `partial` binds by name, which are not among `parameters`."""
        self.target: Any = inner if inspect.isroutine(inner) or isinstance(inner, type) else inner.__call__
        """This is the function or class that a partial or a callable object stands for."""
        self.is_async = inspect.iscoroutinefunction(self.target)
        self._annotated = self.target if behind is inner else behind
        try:
            # A new partial, since one that went through `update_wrapper` claims to bind nothing.
            whole = inner if inner is function else partial(inner, *args, **keywords)
            declared = inspect.signature(whole, **_DEFERRED)
        except ValueError as error:
            raise UsageError(
                f"The parameters of {name!r} cannot be read: {error}. Call it from a function of your own."
            ) from None
        refuse_marks_as_defaults(declared, name)
        everything = inspect.signature(behind, **_DEFERRED).parameters if args or behind is not inner else {}
        self.taken = {*self.bound, *(everything.keys() - declared.parameters.keys())}
        """These are the names of all that a `partial` binds, by position too."""
        by_position = dict(zip(everything, _joined(first, args), strict=False))
        self.all_bound = without_placeholders(by_position) | self.bound
        self.takes_supplied = supplied in declared.parameters
        self.visible = declared.replace(
            parameters=[p for n, p in declared.parameters.items() if n != supplied]
        )
        self.parameters = [
            p for n, p in self.visible.parameters.items() if p.kind not in _VARIADIC and n not in self.bound
        ]
        self.positional_names = [p.name for p in self.parameters if p.kind is not p.KEYWORD_ONLY]
        self.args_name, self.kwargs_name = (
            next((n for n, p in declared.parameters.items() if p.kind is kind), None) for kind in _VARIADIC
        )
        """These are the names of its `*args` and its `**kwargs`, if it has them."""
        if "<locals>" in getattr(self.target, "__qualname__", ""):
            # Quoted annotations may name classes of the enclosing function, which are in reach only now.
            with suppress(NameError):
                self.hints = self._resolve(user_locals())

    @cached_property
    def hints(self) -> dict[str, Any]:
        """Return the types of the parameters and of the result, by name."""
        try:
            return self._resolve(None)
        except NameError as error:
            raise _unresolved(self.name, error) from None

    def _resolve(self, local_names: dict[str, Any] | None) -> dict[str, Any]:
        target = self._annotated
        if isinstance(target, type):
            has_fields = is_dataclass(target) or hasattr(target, "_fields") or hasattr(target, "model_fields")
            target = target if has_fields else target.__init__  # type: ignore[misc]
        try:
            hints = typing.get_type_hints(target, localns=local_names, include_extras=True)
        except NameError:
            if isinstance(target, type):
                raise
            # The type of a client that a partial binds is often imported only for the type checker.
            declared = inspect.signature(target, **_DEFERRED)
            written = {
                n: p.annotation
                for n, p in declared.parameters.items()
                if n in self.visible.parameters and n not in self.bound
            } | {"return": declared.return_annotation}
            wanted = SimpleNamespace(
                __annotations__={n: a for n, a in written.items() if a is not declared.empty}
            )
            names = getattr(inspect.unwrap(target), "__globals__", {})
            hints = typing.get_type_hints(wanted, names, local_names, include_extras=True)
        return hints | {"return": Any} if isinstance(self.target, type) else hints

    @cached_property
    def subject(self) -> str:
        """Return a digest of whom or what a `partial` binds its calls to, or "" if it binds no such value."""
        values = {name: value for name, value in self.all_bound.items() if names_a_subject(name, value)}
        return digest(values, self.name, by_value=True) if values else ""

    @cached_property
    def private_types(self) -> dict[str, Any]:
        """Return the types of the parameters whose annotations mark values that have no class to do it."""
        types = {p.name: self.type_of(p.name) for p in self.parameters}
        return {name: hint for name, hint in types.items() if marks_plain_values(hint)}

    def spread(self, arguments: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Turn arguments by name into a call's, passing by position as many as there can be.

        The items for `*args` are a list under that name, and those for `**kwargs` are among the others.
        """
        kwargs = dict(arguments)
        rest = kwargs.pop(self.args_name, ()) if self.args_name else ()
        args = []
        for name in self.positional_names:
            if name in kwargs:
                args.append(kwargs.pop(name))
                continue
            skipped = self.visible.parameters[name]
            is_needed = rest or any(p.kind is p.POSITIONAL_ONLY and p.name in kwargs for p in self.parameters)
            if not is_needed or skipped.default is skipped.empty:
                break
            args.append(skipped.default)
        return (*args, *rest), kwargs

    def by_name(self, bound: Mapping[str, Any]) -> dict[str, Any]:
        """Turn the arguments that `inspect.Signature.bind` gives into the form that `spread` takes."""
        named = {name: value for name, value in bound.items() if name != self.kwargs_name}
        return {**named, **bound.get(self.kwargs_name or "", {})}

    def labelled(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Give text and dicts among the arguments the labels that their parameters declare."""
        types = self.private_types
        return labelled_arguments(self.visible, types, args, kwargs) if types else (args, kwargs)

    def type_of(self, name: str) -> Any:
        """Return the type of a parameter or of "return", which is Any if none is declared."""
        return self.hints.get(name, Any)

    @staticmethod
    def name_of(function: Any) -> str:
        """Return the name of a function, a partial or a callable object."""
        return name_of(function)

    @staticmethod
    def parameter_names(function: Callable[..., Any]) -> list[str]:
        """Return the names of a function's parameters, even if its annotations cannot be resolved."""
        return list(inspect.signature(function, **_DEFERRED).parameters)

    @staticmethod
    def of_class(cls: type, name: str) -> dict[str, Any]:
        """Return the annotations of a class that a user has just given to `name`, even a local one."""
        return type_hints(cls, name, user_locals())


def without_partials(function: Any) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """Return the callable inside any partials, and the arguments that they bind."""
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = {}
    while isinstance(function, partial):
        function, args, kwargs = function.func, _joined(function.args, args), function.keywords | kwargs
    return function, args, kwargs


def without_placeholders(bound: Mapping[str, Any]) -> dict[str, Any]:
    """Return a partial's arguments without those that it leaves open."""
    return {name: value for name, value in bound.items() if value is not _PLACEHOLDER}


def _joined(inner: tuple[Any, ...], outer: tuple[Any, ...]) -> tuple[Any, ...]:
    """Join the positional arguments of nested partials. The outer ones first fill what is left open."""
    rest = iter(outer)
    return (*[next(rest, each) if each is _PLACEHOLDER else each for each in inner], *rest)


def type_hints(target: Any, name: str, local_names: dict[str, Any] | None = None) -> dict[str, Any]:
    """Return the annotations of a function or class. `name` is for the error if one cannot be resolved."""
    try:
        return typing.get_type_hints(target, localns=local_names, include_extras=True)
    except NameError as error:
        raise _unresolved(name, error) from None


def _unresolved(name: str, error: NameError) -> UsageError:
    return UsageError(
        f"An annotation of {name!r} cannot be resolved: {error}. Import or define it at module level, "
        f"before {name!r} is used, and not under `if TYPE_CHECKING:`."
    )


def user_locals() -> dict[str, Any]:
    """Return the local names of the nearest caller outside Sennit."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("sennit."):
        frame = frame.f_back
    return dict(frame.f_locals)


def name_of(function: Any) -> str:
    """Return the name of a function, a partial or a callable object."""
    function = getattr(function, "func", function)
    return getattr(function, "__name__", None) or type(function).__name__
