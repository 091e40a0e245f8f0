"""Defines what a model is: one method that makes a request. Retries, limits and records are in `call`."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from sennit.core.breakers import Breaker
from sennit.core.rates.rate import Rate
from sennit.errors import UsageError
from sennit.models.messages import Reply, Request


@dataclass(frozen=True)
class Price:
    """A price is in US dollars per million tokens.

    Input that is read from a cache costs `cached`, and input that is written to one `cache_write`. Each is
    the same as `input` unless it is given.
    """

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None

    def of(
        self, input_tokens: int, output_tokens: int, cached_tokens: int = 0, cache_write_tokens: int = 0
    ) -> float:
        """Return the cost of one request, where `input_tokens` includes the cache's reads and writes."""
        cost = (input_tokens - cached_tokens - cache_write_tokens) * self.input + output_tokens * self.output
        cost += cached_tokens * (self.input if self.cached is None else self.cached)
        cost += cache_write_tokens * (self.input if self.cache_write is None else self.cache_write)
        return cost / 1e6


FREE = Price(0, 0)


@dataclass
class Pause:
    """A pause holds a process's calls to one model back until a time that the provider has asked for."""

    until: float = 0.0


class ReplyStream:
    """A model's `complete` gets one of these as `emit`, and calls it with each piece of the reply's text.

    Whatever it is told shows that the request is alive, so the model's `timeout` starts again.
    """

    def __init__(self, text: Callable[[str], object]) -> None:
        self._text = text

    @staticmethod
    def of(emit: Callable[[str], object]) -> "ReplyStream":
        """Return `emit` as a stream. A plain function gets only the text."""
        return emit if isinstance(emit, ReplyStream) else ReplyStream(emit)

    def __call__(self, text: str) -> None:
        self._text(text)

    def reasoning(self, text: str) -> None:
        """Pass on a piece of the model's reasoning."""

    def tool_call(self, name: str, id: str = "") -> None:
        """Say that the model has begun to write a call of this tool."""

    def keep_alive(self) -> None:
        """Say that something else has arrived, such as part of a call's arguments."""


class ModelBase(ABC):
    """This is all that a recorded call needs of a model. Users subclass `Model`, which can be awaited too."""

    name: str
    price: Price | None = None
    max_tokens: int = 4096
    """This caps one reply, and is also what a call reserves against the run's limits."""
    attempts: int = 1
    timeout: float | None = None
    """A request fails if nothing arrives for this many seconds."""
    context_window: int | None = None
    """A prompt that would not fit in this many tokens is trimmed."""
    reports_overflow: bool = False
    """Its provider refuses a prompt that is too long, so one that only seems so is still sent."""
    per_minute: float | None = None
    concurrency: int | None = None
    breaker: Breaker | None = None
    spec: str | None = None
    """If it is set, `LLM(spec)` makes the same model in another process."""

    _is_loaded: bool = True
    _throttled_attempts: int = 0
    """While its provider is throttled or overloaded, a call may make this many attempts, if that is more."""

    @cached_property
    def _pause(self) -> Pause:
        return Pause()

    @cached_property
    def _rate(self) -> Rate | None:
        if not (self.per_minute or self.concurrency):
            return None
        return Rate(f"model {self._rate_name()}", self.per_minute or None, self.concurrency or None)

    def _rate_name(self) -> str:
        """Return what another process knows this model by, so that both count their requests together."""
        return self.name

    @abstractmethod
    async def complete(self, request: Request, emit: Callable[[str], None]) -> Reply:
        """Make one request, passing the reply's text to `emit` as it arrives. A failure is a ModelError."""

    def cost(self, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float | None:
        """Return a request's cost in US dollars, or None if the price is not known."""
        return self.price.of(input_tokens, output_tokens, cached_tokens) if self.price else None

    async def _load(self) -> None:
        """Do slow preparations away from the event loop. It is called while `_is_loaded` is false."""
        self._is_loaded = True

    def _highest_cost(self, input_tokens: int, output_tokens: int) -> float | None:
        """Return the most that so many tokens can cost, which is when all input is written to a cache."""
        if self.price and (self.price.cache_write or 0) > self.price.input:
            return self.price.of(input_tokens, output_tokens, 0, input_tokens)
        return self.cost(input_tokens, output_tokens)

    def _with_larger_cap(self, reply: Reply) -> Self:
        """Return the model to ask again for a reply that was cut off, or this one if no cap is larger."""
        return self

    def copy(self, *, per_minute: float | None = None) -> Self:
        """Return a copy whose options can be changed. It shares this model's rate, or has a lower one."""
        model = copy.copy(self)
        model._pause, model._rate = self._pause, self._rate
        if per_minute and per_minute < (self.per_minute or math.inf):
            name = f"model {self._rate_name()}, {per_minute:g} a minute"
            model.per_minute, model._rate = per_minute, Rate(name, per_minute, self.concurrency)
        return model

    def candidates(self) -> Sequence["ModelBase"]:
        """Return the models to try, in order."""
        return (self,)


def check_model(model: object, user: str) -> ModelBase:
    """Return the model, or raise an error that names `user` if it is something else."""
    if not isinstance(model, ModelBase):
        fix = "LLM('provider:model') or Rules(function)"
        if isinstance(model, str):
            fix = f"LLM({model!r})" if ":" in model else f"LLM('provider:{model}'), with its provider's name"
        raise UsageError(f"{user} is given {model!r:.80}, which is not a model. Write {fix}.")
    return model
