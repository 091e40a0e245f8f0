"""Records and meters the model requests of another framework, which makes them from any thread or loop.

Each becomes one of Sennit's own model calls, to a stand-in that lets the framework go ahead and then waits
for what it got. So reservations, limits, caps, prompts and privacy are those of any agent.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Future, InvalidStateError
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from functools import partial
from itertools import count, takewhile
from typing import Any

from sennit.agents.output import Output
from sennit.core.accounts import HELD_FOR
from sennit.core.calls import call_at
from sennit.core.scope import Scope, current_scope
from sennit.errors import ModelError, SennitError
from sennit.extend import RecordKind
from sennit.journal.kinds import OWN_AGENT_PREFIX
from sennit.models.base import ModelBase, Price
from sennit.models.call import ModelCall
from sennit.models.messages import Message, Reply, Request
from sennit.models.model import Model

_MESSAGE = RecordKind("message")


class Stopped(SennitError):
    """This is raised in a framework's own code, once the call that wraps it is over."""


class Exchange(Model):
    """An exchange is one model request of the framework's, which Sennit sees as a model.

    The framework waits for `admitted`, asks its own model, reports the outcome, and waits for `recorded`.
    """

    # A request whose end is never reported must not keep others waiting for what it has reserved.
    timeout = HELD_FOR

    def __init__(self, name: str, price: Price | None) -> None:
        self.name, self.price = name, price
        self.admitted: Future[None] = Future()
        self.recorded: Future[None] = Future()
        self._outcome: Future[Reply] = Future()

    async def complete(self, request: Request, emit: Callable[[str], None]) -> Reply:
        _settle(self.admitted)
        return await asyncio.wrap_future(self._outcome)

    def cost(self, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float | None:
        if self.price:
            return self.price.of(input_tokens, output_tokens, cached_tokens)
        with suppress(ImportError, LookupError):
            from genai_prices import Usage, calc_price

            used = Usage(
                input_tokens=input_tokens, output_tokens=output_tokens, cache_read_tokens=cached_tokens
            )
            return float(calc_price(used, self.name).total_price)
        return None

    def answer(self, message: Message, input: int | None, output: int | None, cached: int | None = 0) -> None:
        """Report the model's reply. With no counts, the tokens are estimated."""
        _settle(
            self._outcome, Reply(message, self.name, input or 0, min(cached or 0, input or 0), output or 0)
        )

    def fail(self, error: BaseException) -> None:
        kind = type(error).__name__
        # Only a refusal is free. After anything else, the provider may have done the work.
        is_refusal = any(hasattr(link, "status_code") for link in (error, error.__cause__, error.__context__))
        _settle(self._outcome, ModelError(f"{kind}: {error}", billed=not is_refusal))

    def abandon(self) -> None:
        stopped = Stopped("The call that wraps this framework has ended.")
        self.fail(stopped)
        _settle(self.admitted, stopped)
        _settle(self.recorded, stopped)


class _Observed(ModelCall):
    async def _reuse(self, scope: Scope, model: ModelBase) -> None:
        """Reuse nothing, since even in a replay the framework really asks its model."""


class Recorder:
    """This records the model requests in one attempt at one wrapped call."""

    def __init__(self, name: str, price: Price | None, clearance: frozenset[str]) -> None:
        self.name = name
        self.scope = current_scope("A wrapped framework")
        self._price, self._clearance = price, clearance
        self._context = copy_context()
        self._loop = self.scope.activity.loop
        # What an earlier attempt recorded is never handed back, so each has positions of its own.
        attempt = self.scope.entry.count("intent")
        self._numbers = (f"{attempt}.{number}" for number in count(1))
        self._recorded_results: set[Message] = set()
        self._exchanges: set[Exchange] = set()
        self._tasks: dict[asyncio.Task[None], Exchange | None] = {}
        self._refusal: Future[Exception] = Future()
        self._is_over = False

    async def supervise(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Run the framework's work, and end it from outside when a limit refuses a request.

        The framework itself might swallow the error, or retry after it.
        """
        task, refused = self._loop.create_task(work), asyncio.wrap_future(self._refusal)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        try:
            await asyncio.wait([task, refused], return_when=asyncio.FIRST_COMPLETED)
            if not self._refusal.done():
                return task.result()
            while not task.done() and (in_flight := [t for t, e in self._tasks.items() if _is_sent(e)]):
                await asyncio.wait([task, *in_flight], return_when=asyncio.FIRST_COMPLETED)
            raise self._refusal.result()
        finally:
            task.cancel()
            await self._close()

    def refuse(self, error: Exception) -> None:
        with suppress(InvalidStateError):
            self._refusal.set_result(error)

    def begin(self, speaker: str | None, model: str | None, request: Request) -> Exchange:
        self._exchanges.add(exchange := Exchange(model or "unknown", self._price))
        if self._is_over:
            exchange.abandon()
        elif not self._refusal.done():
            job = partial(self._record, _as_name(speaker) or self.name, exchange, request)
            self._loop.call_soon_threadsafe(self._start, job, exchange)
        return exchange

    @asynccontextmanager
    async def recording(
        self, speaker: str | None, model: str | None, request: Request
    ) -> AsyncIterator[Exchange]:
        """Record the request that the block makes. The block must call the exchange's `answer`."""
        exchange = self.begin(speaker, model, request)
        try:
            await asyncio.wrap_future(exchange.admitted)
            yield exchange
        except BaseException as error:
            exchange.fail(error)
            raise
        await asyncio.wrap_future(exchange.recorded)

    async def note(self, speaker: str, text: str) -> None:
        """Record a message that is no model's reply."""
        if task := self._start(partial(self._record_message, speaker, text), None):
            await asyncio.wait([task])

    def _start(
        self, job: Callable[[], Awaitable[None]], exchange: Exchange | None
    ) -> "asyncio.Task[None] | None":
        async def guarded() -> None:
            try:
                await job()
            except Exception as error:
                self.refuse(error)
            finally:
                del self._tasks[task]

        if self._is_over:
            return None
        task = self._loop.create_task(guarded(), context=self._context.copy())
        self._tasks[task] = exchange
        self.scope.activity.add_branch(task, ours=True)
        return task

    async def _record(self, speaker: str, exchange: Exchange, request: Request) -> None:
        results = list(takewhile(lambda message: message.role == "tool", reversed(request.messages)))
        names = {asked.id: asked.name for message in request.messages for asked in message.calls}
        for result in (result for result in reversed(results) if result not in self._recorded_results):
            self._recorded_results.add(result)
            await self._record_message(names.get(result.call_id, "tool"), result.content)
        labels = self._clearance
        # The framework sees its own failure, and may get over it.
        with suppress(ModelError, TimeoutError):
            observed = _Observed(speaker, exchange, request, labels, is_pinned=True, clearance=labels)
            await observed.at(f"{OWN_AGENT_PREFIX}{next(self._numbers)}")
        _settle(exchange.recorded)
        self._exchanges.discard(exchange)

    async def _record_message(self, speaker: str, text: str) -> None:
        async def said() -> str:
            return text.encode(errors="replace").decode()

        position = f"message#{next(self._numbers)}"
        await call_at(_MESSAGE, _as_name(speaker), position, said, Output(str, self._clearance))

    async def _close(self) -> None:
        self._is_over = True
        for task, exchange in self._tasks.items():
            if not _is_sent(exchange):
                task.cancel()
        for exchange in list(self._exchanges):
            exchange.abandon()
        if self._tasks and not self.scope.activity.unwinding:
            await asyncio.wait(self._tasks)


def _is_sent(exchange: Exchange | None) -> bool:
    return exchange is not None and exchange.admitted.done()


def _settle(future: "Future[Any]", outcome: Any = None) -> None:
    """Give a future its outcome, unless it has one already."""
    with suppress(InvalidStateError):
        future.set_exception(outcome) if isinstance(outcome, Exception) else future.set_result(outcome)


def _as_name(text: str | None) -> str:
    """Put a name on one line, since a crew's role may run over several."""
    return " ".join((text or "").split())[:256]
