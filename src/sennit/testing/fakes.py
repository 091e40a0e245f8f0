"""Stands in for what a test cannot have: a real model, real time, and a Runtime's dependencies."""

import asyncio
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

from sennit.core.clock import Clock, Duration, seconds
from sennit.core.deps import provided
from sennit.errors import UsageError
from sennit.models.base import FREE, Price
from sennit.models.messages import Reply, Request
from sennit.models.model import Model
from sennit.models.rules import as_message


class Script(Model):
    """This model gives prepared replies in order: text, typed values, ToolCalls, Replies or exceptions.

    An exception is raised. A call too many fails at once. As a `with` block, it also fails on leaving if a
    reply was not used.
    """

    def __init__(
        self, replies: Iterable[Any], *, name: str = "script", price: Price | None = FREE, attempts: int = 1
    ) -> None:
        self.name = name
        self.price = price
        self.attempts = attempts
        self.requests: list[Request] = []
        self._replies = [replies] if isinstance(replies, str) else list(replies)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None and len(self.requests) != len(self._replies):
            raise AssertionError(
                f"{self.name} has {len(self._replies)} replies, and got {len(self.requests)} calls."
            )

    async def complete(self, request: Request, emit: Callable[[str], None]) -> Reply:
        self.requests.append(request)
        if len(self.requests) > len(self._replies):
            raise UsageError(
                f"{self.name} has {len(self._replies)} replies, and got one more call, which ends with "
                f"{request.messages[-1].content[-200:]!r}. Add a reply."
            )
        scripted = self._replies[len(self.requests) - 1]
        if isinstance(scripted, Exception):
            raise scripted
        reply = scripted if isinstance(scripted, Reply) else Reply(as_message(scripted, "a reply"), self.name)
        for word in re.findall(r"\s*\S+|\s+", reply.message.content):
            emit(word)
        return reply


class FakeClock(Clock):
    """This clock moves only when it is told to. Use it as in `Runtime(..., clock=FakeClock())`.

    It governs `sleep`, `now`, deadlines and `sennit.timeout`. Pauses between attempts are noted in `backoffs`
    and skipped. Leases, and the `timeout=` of steps and models, keep real time.
    """

    is_real = False

    def __init__(self, start: datetime = datetime(2030, 1, 1, tzinfo=UTC)) -> None:
        self.backoffs: list[float] = []
        self._now = start.timestamp()
        self._timers: dict[object, tuple[float, Callable[[], object]]] = {}

    def now(self) -> float:
        return self._now

    def advance(self, duration: Duration) -> None:
        """Move the time forward. Afterwards, `await rt.wait(run.id)` lets a run whose timer is due go on."""
        self._now += seconds(duration, "The duration of `advance`")
        for key, (when, fire) in sorted(self._timers.items(), key=lambda timer: timer[1][0]):
            if when <= self._now:
                self._timers.pop(key, None)
                fire()

    def call_at(self, when: float, callback: Callable[[], None]) -> Callable[[], object]:
        key = object()
        self._timers[key] = when, partial(asyncio.get_running_loop().call_soon_threadsafe, callback)
        self.advance(0)
        return partial(self._timers.pop, key, None)

    async def back_off(self, delay: float) -> None:
        self.backoffs.append(delay)
        await asyncio.sleep(0)


@contextmanager
def provide(deps: Any) -> Iterator[None]:
    """Supply dependencies to the calls inside the block, as `Runtime(deps=...)` does for a run."""
    token = provided.set(deps)
    try:
        yield
    finally:
        provided.reset(token)
