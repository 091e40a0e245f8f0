"""Tells what code may yet call, such as whether a task that has been left running may call an effect.

Nothing short of running it can be sure. This follows the names in its code to the objects that they stand
for, and errs towards yes.
"""

import asyncio
import dis
import gc
import inspect
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import CodeType, CoroutineType, FunctionType, MethodType
from typing import Any

from sennit.journal import kinds

_HOLDERS = (list, tuple, set, frozenset, dict, partial, MethodType)
_ENGINE = ("sennit.core.", "sennit.journal.", "sennit.runtime.", "sennit.stores.", "sennit.models.")
"""Sennit's objects from any other package say what a runnable is made of, such as its nodes or tools."""
_MOST_OBJECTS = 100_000


def effect_ahead_of(task: "asyncio.Task[Any]") -> str | None:
    """Return the name of an effect that the task's code can reach, unless the task is being cancelled."""
    reached = () if task.cancelling() else _reached_by(task)
    return next((str(value.name) for value in reached if _is_effect(value)), None)


def may_make_calls(task: "asyncio.Task[Any]") -> bool:
    """Tell whether the task's code can reach a runnable, or a function such as `ask`."""
    return any(
        _is_runnable(value)
        or (
            isinstance(value, FunctionType)
            and value.__module__.startswith(("sennit.core.", "sennit.extend."))
        )
        for value in _reached_by(task)
    )


def runnables_reached_by(runnable: Any) -> list[Any]:
    """Return a runnable and those that it is made of or that its code names, at any depth."""

    def held_by(value: Any) -> Iterable[Any]:
        return [*_held_by(value), type(value).perform] if _is_runnable(value) else _held_by(value)

    return list(filter(_is_runnable, _walk(runnable, held_by)))


def _reached_by(task: "asyncio.Task[Any]") -> Iterator[Any]:
    return _walk(task.get_coro(), _held_by)


def _walk(start: Any, held_by: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
    found: list[Any] = [start]
    seen = set(map(id, found))
    for value in found:
        yield value
        for inner in held_by(value) if len(found) < _MOST_OBJECTS else ():
            if gc.is_tracked(inner) and id(inner) not in seen:
                seen.add(id(inner))
                found.append(inner)


def _is_effect(value: Any) -> bool:
    return _is_runnable(value) and value.kind == kinds.EFFECT


def _is_runnable(value: Any) -> bool:
    # It goes by name, because Runnable is built on the calls that use this module.
    return any(cls.__module__ == "sennit.core.runnable" for cls in type(value).__mro__)


def _held_by(value: Any) -> Iterable[Any]:
    if isinstance(value, CoroutineType) and (frame := value.cr_frame):
        if _is_the_runtimes(frame.f_globals):  # only the runnable that it is calling matters
            return [value.cr_await, *filter(_is_runnable, frame.f_locals.values())]
        names = _names_in(frame.f_code, after=frame.f_lasti)
        own = [local for name, local in frame.f_locals.items() if name in names]
        return [value.cr_await, *_named_by(names, frame.f_globals, own)]
    if isinstance(value, FunctionType) and not _is_the_runtimes(value.__globals__):
        enclosed = [held for cell in value.__closure__ or () for held in gc.get_referents(cell)]
        return _named_by(_names_in(value.__code__), value.__globals__, enclosed)
    module = type(value).__module__
    is_part_of_a_runnable = module.startswith("sennit.") and not module.startswith(_ENGINE)
    if isinstance(value, _HOLDERS) or is_part_of_a_runnable or _is_runnable(value):
        return gc.get_referents(value)
    return ()


def _is_the_runtimes(module: dict[str, Any]) -> bool:
    return str(module.get("__name__")).startswith(("sennit.", "asyncio."))


def _named_by(names: set[str], module: dict[str, Any], own: list[Any]) -> list[Any]:
    """Return the values that some names stand for, and their attributes of those names, at any depth."""
    values = [*own, *(module[name] for name in names if name in module)]
    seen = set(map(id, values))
    for value in values:
        for name in names if len(values) < _MOST_OBJECTS else ():
            if id(attribute := inspect.getattr_static(value, name, None)) not in seen:
                seen.add(id(attribute))
                values.append(attribute)
    return values


def _names_in(code: CodeType, after: int = 0) -> set[str]:
    """Return the names that the code may still use from an offset on, with those of its inner functions."""
    instructions = list(dis.get_instructions(code))
    for instruction in reversed(instructions):  # a loop goes back to its start
        if instruction.opcode in dis.hasjrel and instruction.offset >= after:
            after = min(after, instruction.argval)
    names: set[str] = set()
    for argument in (each.argval for each in instructions if each.offset >= after):
        if isinstance(argument, CodeType):
            names |= _names_in(argument)
        else:  # from Python 3.13, one instruction may load two names
            names.update(
                name for name in (argument if type(argument) is tuple else [argument]) if type(name) is str
            )
    return names
