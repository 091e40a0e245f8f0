"""Makes sure that no effect is dropped when the code that made it returns.

An effect that has begun is waited for. One that was never awaited, that a task has yet to reach, or that
still needs its approval, fails the run.
"""

import asyncio
import gc
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from functools import update_wrapper
from types import MethodType
from typing import Any, TypeVar, cast

from sennit.core.activity import Attempt, spin
from sennit.core.awaiting import Unawaited
from sennit.core.reachable import effect_ahead_of
from sennit.core.scope import Scope, current
from sennit.errors import UsageError
from sennit.journal import kinds
from sennit.journal.kinds import RecordKind

F = TypeVar("F", bound=Callable[..., Any])


class _Token:
    pass


_token: ContextVar[_Token] = ContextVar("sennit_token")


class LeftoverTasks:
    """This tells cheaply that a run has left no task behind, since searching all of a loop's tasks is slow.

    A task holds a copy of the context in which it was made, and so keeps the run's token alive.
    """

    _alive: "weakref.ref[_Token] | None" = None

    @contextmanager
    def watch(self) -> Iterator[None]:
        before = _token.set(_Token())
        self._alive = weakref.ref(_token.get())
        try:
            yield
        finally:
            _token.reset(before)

    @property
    def may_exist(self) -> bool:
        return self._alive is not None and self._alive() is not None


def left_in_a_task(effect: str, caller: str) -> UsageError:
    return UsageError(
        f"{caller!r} returned while a task of its own might yet call the effect {effect!r}, which would be "
        "lost. Await the task, or cancel it."
    )


def must_be_awaited(method: F) -> F:
    """Tell the calling code's scope of each call of an async method at once, before anything awaits it."""
    return cast(F, _Watched(method))


class _Watched:
    """It has the method's code, so that libraries such as tenacity still take it for an `async def`."""

    def __init__(self, method: Any) -> None:
        update_wrapper(self, method)
        self.__code__, self.__defaults__, self.__kwdefaults__ = method.__code__, None, method.__kwdefaults__
        self._method = method

    def __get__(self, runnable: Any, owner: type | None = None) -> Any:
        return self if runnable is None else MethodType(self, runnable)

    def __call__(self, runnable: Any, /, *args: Any, **kwargs: Any) -> Any:
        coroutine = self._method(runnable, *args, **kwargs)
        if scope := current.get():
            scope.unawaited = scope.unawaited or Unawaited()
            scope.unawaited.add(coroutine, runnable)
        return coroutine


async def finish_effects(scope: Scope, *, may_have_tasks: bool = False) -> None:
    """Wait for the effects and sagas that a call has begun, and raise if one is unawaited or fails unseen."""
    scope.late_failures = []
    if may_have_tasks:
        await spin()
    await _wait_for_effects(scope)
    for task in scope.late_failures:
        await spin()  # the failure is on its way out of the task
        if task.done() and getattr(task, "_log_traceback", False):  # nobody has seen its exception
            task.result()


async def _wait_for_effects(scope: Scope) -> None:
    while scope.children or scope.open_sagas or (scope.unawaited and scope.unawaited.any()):
        await spin()  # a task that has just been made has not started yet
        if effect := next((inner for inner in scope.descendants() if inner.kind == kinds.EFFECT), None):
            await _see_through(effect, scope)
        elif scope.open_sagas:
            await asyncio.wait(scope.open_sagas)
        elif dropped := scope.unawaited and scope.unawaited.close():
            raise UsageError(
                f"{scope.name!r} made the {dropped.kind} {dropped.name!r} and never awaited it, so it was "
                "not called. Put `await` before it."
            )
        else:
            return


async def _see_through(effect: Scope, maker: Scope) -> None:
    await asyncio.wait([effect.closing(), effect.effect.approval_asked], return_when=asyncio.FIRST_COMPLETED)
    await spin()
    if effect.is_open and effect.effect.approval_asked.done():
        # The code has gone on without it, so an approval could only pay for what nobody wants any more.
        if effect.task and effect.task.cancel():
            await effect.closing()
        raise left_in_a_task(effect.name, maker.name)


def fail_if_it_drops_an_effect(cancelled: Scope) -> None:
    """Fail the run if a call is being cancelled, as its caller returns, with an effect still ahead of it."""
    if cancelled.task and (error := dropped_effect(cancelled, [cancelled.task])):
        cancelled.activity.fail(error)


def too_late(kind: RecordKind, name: str, maker: Attempt | None) -> UsageError | None:
    """Fail the run if a call that comes after `maker` has returned is an effect, or leads to one."""
    task = asyncio.current_task()
    if maker is None or not maker.has_returned or _is_left_by_a_failed_saga(copy_context()):
        return None
    if effect := name if kind == kinds.EFFECT else task and effect_ahead_of(task):
        maker.activity.fail(error := left_in_a_task(effect, maker.name))
        return error
    return None


def _is_left_by_a_failed_saga(context: Context) -> bool:
    from sennit.core.effects import sagas  # on first use, since most runs leave no task behind

    return sagas.is_left_by_a_failed_saga(context)


def dropped_effect(within: Scope, tasks: "Iterable[asyncio.Task[Any]]") -> UsageError | None:
    """Return the error for a task of this run that has outlived its call and has an effect still to make."""
    for task in tasks:
        context = context_of(task)
        if (
            (scope := context.get(current))
            and scope.execution is within.execution
            and not _is_left_by_a_failed_saga(context)
        ):
            # A call of the task's own has returned too, while its result is on its way.
            around = (outer for outer in (scope, *scope.ancestors()) if outer.task is not task)
            maker = next((outer for outer in around if outer.has_returned), None)
            if maker and (name := effect_ahead_of(task)):
                return left_in_a_task(name, maker.name)
    return None


def context_of(task: "asyncio.Task[Any]") -> Context:
    # `Task.get_context` is new in Python 3.12.
    return next((held for held in gc.get_referents(task) if isinstance(held, Context)), Context())
