"""Notices calls that are made and not awaited, which Python lets pass with a warning at most."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context
from functools import wraps
from typing import Any, NoReturn, TypeVar, cast

from sennit.errors import UsageError

F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])


def never_true(function: F) -> F:
    """Make the calls of an async function raise if they are tested for truth in place of being awaited.

    A coroutine counts as true, so `if ask(...)` with no `await` would approve everything and ask nobody.
    """

    @wraps(function)
    def call(*args: Any, **options: Any) -> _Call:
        return _Call(function(*args, **options), function.__name__, args)

    return cast(F, call)


class _Call(Coroutine[Any, Any, Any]):
    def __init__(self, coroutine: Coroutine[Any, Any, Any], name: str, args: tuple[Any, ...]) -> None:
        self._coroutine, self.__name__, self._args = coroutine, name, args

    def __await__(self) -> Generator[Any, None, Any]:
        return self._coroutine.__await__()

    def send(self, value: Any) -> Any:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    def __bool__(self) -> NoReturn:
        first = f"{self._args[0]!r:.80}" if self._args else "..."
        raise UsageError(f"`{self.__name__}({first})` is tested, but was not awaited. Put `await` before it.")


class Unawaited:
    """This keeps the calls that some code has made and that have not started, in case nothing awaits them."""

    def __init__(self) -> None:
        self._calls: dict[Coroutine[Any, Any, Any], Any] = {}
        """Each call is kept with its runnable."""
        self._holders: dict[Coroutine[Any, Any, Any], asyncio.Task[Any]] = {}
        self._is_looking = False

    def add(self, coroutine: Coroutine[Any, Any, Any], runnable: Any) -> None:
        self._calls[coroutine] = runnable
        with suppress(RuntimeError):  # in a thread with no loop, where no task can be made for it
            if not self._is_looking:
                # Two turns on, any task that was made for the call has started.
                loop = asyncio.get_running_loop()
                loop.call_soon(loop.call_soon, self._find_holders, context=Context())
                self._is_looking = True

    def _find_holders(self) -> None:
        """Find the task that each call was handed to, as to `throttled(pay(order))`, and is given up with."""
        self._is_looking = False
        self._forget_started()
        unheld = {id(call): call for call in self._calls if call not in self._holders}
        for task in asyncio.all_tasks() if unheld else ():
            frame = getattr(task.get_coro(), "cr_frame", None)
            for value in frame.f_locals.values() if frame else ():
                if id(value) in unheld:
                    self._holders[value] = task

    def _forget_started(self) -> None:
        for call in list(self._calls):
            if inspect.getcoroutinestate(call) != inspect.CORO_CREATED:
                del self._calls[call]
                self._holders.pop(call, None)

    def any(self) -> bool:
        self._forget_started()
        return bool(self._calls)

    def close(self) -> Any:
        """Close them all, and return the runnable of one that was not given up on purpose."""
        self._forget_started()
        dropped = None
        for call, runnable in self._calls.items():
            call.close()
            holder = self._holders.get(call)
            if not (holder and (holder.cancelled() or holder.cancelling())):
                dropped = dropped or runnable
        return dropped
