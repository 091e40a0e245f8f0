"""Reaches a provider's model by one string. The heavy libraries load on its first call."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import copy, deepcopy
from datetime import timedelta
from enum import Enum
from functools import cached_property, partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

from sennit.core.breakers import Breaker
from sennit.errors import ContextOverflow, MissingExtra, ModelError, UsageError, missing_extra, suggest
from sennit.models.base import FREE, ModelBase, Price, ReplyStream
from sennit.models.catalog import Catalog, ReplyCaps
from sennit.models.messages import Reply, Request
from sennit.models.model import Model
from sennit.models.providers import OTHER_NAMES, PROVIDERS, Endpoint, Provider, find_endpoint, find_url

if TYPE_CHECKING:
    from pydantic import SecretStr
    from pydantic_ai.models import Model as PydanticAIModel
    from pydantic_ai.native_tools import AbstractNativeTool

    from sennit.models.adapter import Connector, Options

OutputMode = Literal["auto", "native", "tool", "prompted"]

_ATTEMPTS = 3
_THROTTLED_ATTEMPTS = 7
"""The waits between so many add up to more than a minute, which is how long most rate limits last."""
_TIMEOUT, _REASONING_TIMEOUT = 120, 600


class _Default(Enum):
    BY_MODEL = "by model"


_BY_MODEL: Any = _Default.BY_MODEL

# Two threads that import one package with cycles in it can each be handed a half-made module.
_importing = threading.RLock()


class LLM(Model):
    """An LLM is a provider's model, as in `LLM("deepseek:deepseek-flash")`. Making one needs no network.

    In place of a name it takes any of pydantic-ai's model objects. `settings` are pydantic-ai's model
    settings, such as `top_p`, `thinking` and `extra_body`, and `native_tools` are the tools that the provider
    runs itself, such as `WebSearchTool()`. `output_mode` chooses how a typed answer is asked for.
    """

    _is_loaded = False
    _connector: "Connector | None" = None

    def __init__(
        self,
        name: "str | PydanticAIModel[Any]",
        *,
        base_url: str | None = None,
        api_key: "str | SecretStr | None" = None,
        price: Price | None = None,
        max_tokens: int | None = None,
        attempts: int | None = None,
        timeout: float | timedelta | None = _BY_MODEL,
        context_window: int | None = None,
        per_minute: int | None = None,
        concurrency: int | None = None,
        breaker: Breaker | None = None,
        temperature: float | None = None,
        output_mode: OutputMode = "auto",
        settings: Mapping[str, Any] | None = None,
        native_tools: "Sequence[AbstractNativeTool]" = (),
    ) -> None:
        self.price = price
        self._max_tokens = max_tokens
        self.attempts = _ATTEMPTS if attempts is None else attempts
        self._throttled_attempts = _THROTTLED_ATTEMPTS if attempts is None else 0
        self._timeout = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        self._context_window = context_window
        self.per_minute = per_minute
        self.concurrency = concurrency
        self.breaker = breaker
        self._base_url = base_url
        self._api_key = _secret(api_key) if isinstance(api_key, str) else api_key
        self._output_mode = output_mode
        self._native_tools = native_tools
        self._settings = deepcopy(dict(settings or {}))
        if temperature is not None:
            self._settings["temperature"] = temperature
        self._object: PydanticAIModel[Any] | None = None
        self._alternatives: tuple[LLM, ...] = ()
        if isinstance(name, str):
            self.name, self._provider = name, _provider_of(name)
            self.price = price or (FREE if self._provider.dialect == "ollama" else None)
            chosen = base_url, api_key, price, self._settings, context_window, max_tokens, native_tools
            self.spec = None if any(chosen) or output_mode != "auto" else name
            self._check_options()
        else:
            self._use_object(name)

    def __repr__(self) -> str:
        return f"LLM({self.name!r})"

    def __getstate__(self) -> dict[str, Any]:
        # An SDK's client can be neither copied nor pickled, and the next call makes another.
        return vars(self) | {"_connector": None}

    @property
    def max_tokens(self) -> int:
        """Return the cap on one reply: the one that was given, or else one that suits the model."""
        return self._max_tokens or self._caps.usual

    @max_tokens.setter
    def max_tokens(self, tokens: int) -> None:
        self._max_tokens = tokens

    @property
    def context_window(self) -> int | None:
        """Return the window that was given, or else the model's own if it is known."""
        return self._context_window or self._listed_window

    @context_window.setter
    def context_window(self, tokens: int | None) -> None:
        self._context_window = tokens

    @property
    def reports_overflow(self) -> bool:  # type: ignore[override]
        """Tell whether a prompt that seems too long may be left to the provider. A given window is kept."""
        return self._context_window is None

    @property
    def timeout(self) -> float | None:
        """Return the longest silence. A model that reasons may send nothing until it has finished that."""
        if self._timeout is _BY_MODEL:
            return _REASONING_TIMEOUT if self._caps.reasons else _TIMEOUT
        return self._timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self._timeout = seconds

    async def complete(self, request: Request, emit: Callable[[str], None]) -> Reply:
        connector = self._connector
        # The environment may name another address or key than it did for the last call.
        if connector is None or connector.endpoint != self._endpoint():
            connector = self._connector = await asyncio.to_thread(self._connect)
        try:
            bill = partial(self._catalog.bill, price=self.price)
            return await connector.send(request, ReplyStream.of(emit), bill, self.timeout)
        except ModelError as error:
            # A cap that the user did not choose must not fail the call, so the next attempt gets a lower one.
            if not (self._max_tokens or error.retryable or isinstance(error, ContextOverflow)):
                self._caps = self._caps.within(str(error))
                error.retryable = self._caps.highest is not None and self._caps.highest < request.max_tokens
            raise

    def cost(self, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> float | None:
        if self.price:
            return self.price.of(input_tokens, output_tokens, cached_tokens)
        with self._needing_the_extra():
            return self._catalog.cost(input_tokens, output_tokens, cache_read_tokens=cached_tokens)

    def candidates(self) -> Sequence[ModelBase]:
        return self._alternatives or (self,)

    async def _load(self) -> None:
        def load() -> None:
            _ = self._caps, self._listed_window
            with suppress(UsageError, MissingExtra):  # the call itself will report that
                self._connector = self._connector or self._connect()

        await asyncio.to_thread(load)
        self._is_loaded = True

    def _rate_name(self) -> str:
        if self._object is not None:
            url = self._endpoint().url
        else:
            try:
                url = find_url(self.name, self._provider, self._base_url)
            except UsageError:  # the call itself will report that
                url = ""
        # An address may hold a password, so only its hash is stored.
        return f"{self.name} at {sha256(url.encode()).hexdigest()[:8]}"

    def _highest_cost(self, input_tokens: int, output_tokens: int) -> float | None:
        cost = super()._highest_cost(input_tokens, output_tokens)
        if self.price or cost is None:
            return cost
        return max(
            cost, self._catalog.cost(input_tokens, output_tokens, cache_write_tokens=input_tokens) or 0
        )

    def _with_larger_cap(self, reply: Reply) -> Self:
        larger = self.copy()
        larger._caps = self._caps.after(reply)
        return larger

    @cached_property
    def _catalog(self) -> Catalog:
        if self._object is not None:
            return Catalog(self._object.model_name, self._object.system, self._endpoint().url)
        # A provider's own table holds wherever its requests go. Other servers are known only by address.
        is_by_address = self._provider.dialect == "compatible"
        url = find_url(self.name, self._provider, self._base_url) if is_by_address else ""
        return Catalog(self.name.partition(":")[2], self._provider.prices, url)

    @cached_property
    def _listed_window(self) -> int | None:
        if self._object is not None:
            return self._object.context_window
        with suppress(MissingExtra), self._needing_the_extra():  # the call itself will report that
            return self._profile.get("context_window") or self._catalog.context_window()
        return None

    @cached_property
    def _caps(self) -> ReplyCaps:
        with suppress(MissingExtra), self._needing_the_extra():
            return ReplyCaps.of(self._profile, self._settings, is_listed=self._catalog.is_current())
        return ReplyCaps.of({}, self._settings, is_listed=False)

    @cached_property
    def _profile(self) -> Mapping[str, Any]:
        if self._object is not None:
            return self._object.profile
        with _importing:
            from sennit.models.backends import profile_of

            return profile_of(self._provider.dialect, self.name.partition(":")[2])

    @cached_property
    def _options(self) -> "Options":
        from pydantic_ai.native_tools import AbstractNativeTool

        from sennit.models.adapter import Options

        tools = self._native_tools
        if not isinstance(tools, list | tuple) or not all(isinstance(t, AbstractNativeTool) for t in tools):
            raise UsageError(
                f"{self!r}: native_tools={tools!r:.80} must be a list of pydantic-ai's native tools, such as "
                "[WebSearchTool()]. Your own functions go in an Agent's tools=."
            )
        return Options(self._settings, self._output_mode, tools)

    def _endpoint(self) -> Endpoint:
        if self._object is not None:
            from sennit.models.backends import endpoint_of

            return endpoint_of(self._object)
        key = self._api_key.get_secret_value() if self._api_key else None
        return find_endpoint(self.name, self._provider, self._base_url, key)

    def _connect(self) -> "Connector":
        """Prepare for requests. This runs on a thread, because the first import takes seconds."""
        if self._alternatives:
            raise UsageError(
                f"{self!r} makes no request itself. Give it to an Agent, which tries its models."
            )
        endpoint, _ = self._endpoint(), self._caps
        with _importing, self._needing_the_extra():
            from sennit.models.adapter import Connector

            return Connector(endpoint, self._options, self._object)

    @contextmanager
    def _needing_the_extra(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise missing_extra("llm", repr(self)) from error

    def _use_object(self, model: "PydanticAIModel[Any]") -> None:
        """Take the name and the settings from one of pydantic-ai's models."""
        self.name = type(model).__name__
        with self._needing_the_extra():
            from sennit.models.backends import alternatives, endpoint_of
        if self._base_url or self._api_key:
            raise UsageError(f"{self!r}: give base_url= and api_key= to the model object's own provider.")
        if len(models := alternatives(model)) > 1:
            each = tuple(copy(self) for _ in models)
            for llm, inner in zip(each, models, strict=True):
                llm._use_object(inner)
            self._alternatives, self.name = each, " | ".join(llm.name for llm in each)
        else:
            self.name = endpoint_of(models[0]).name
        self._check_options()
        self._object = models[0]
        own: dict[str, Any] = dict(models[0].settings or {})
        self._max_tokens = self._max_tokens or own.get("max_tokens")
        self._settings = own | self._settings

    def _check_options(self) -> None:
        counts = {
            "max_tokens": self._max_tokens,
            "attempts": self.attempts,
            "context_window": self._context_window,
            "per_minute": self.per_minute,
            "concurrency": self.concurrency,
        }
        for option, count in counts.items():
            if count is not None and (not isinstance(count, int) or count < 1):
                raise UsageError(f"{self!r}: {option}={count!r} must be a whole number, 1 or more.")
        timeout = self._timeout
        is_seconds = isinstance(timeout, int | float) and timeout > 0
        if not (is_seconds or timeout is None or timeout is _BY_MODEL):
            raise UsageError(f"{self!r}: timeout={timeout!r} must be seconds above 0, or None.")
        if not isinstance(self.price, Price | None):
            raise UsageError(f"{self!r}: price={self.price!r} must be like Price(input=1.0, output=2.0).")
        if self._output_mode not in (modes := get_args(OutputMode)):
            mode = self._output_mode
            raise UsageError(f"{self!r}: output_mode={mode!r} is unknown. {suggest(mode, modes)}")
        for setting, option in ("max_tokens", "max_tokens"), ("max_retries", "attempts"):
            if setting in self._settings:
                raise UsageError(
                    f"{self!r}: limits cannot count settings[{setting!r}]. Pass {option}= instead."
                )
        if self._base_url:
            find_url(self.name, self._provider, self._base_url)


def _provider_of(name: str) -> Provider:
    provider, _, model = name.partition(":")
    if not provider or not model.strip():
        raise UsageError(
            f"LLM({name!r}) needs a provider and a model, as in 'deepseek:deepseek-flash' or 'ollama:qwen3'."
        )
    if provider not in PROVIDERS:
        hint = suggest(OTHER_NAMES.get(provider.lower(), provider.lower()), PROVIDERS)
        raise UsageError(
            f"LLM({name!r}) names the unknown provider {provider!r}. {hint} Any OpenAI-compatible server is "
            "'openai-chat:MODEL' with base_url=. For other providers, give a model object of pydantic-ai's."
        )
    return PROVIDERS[provider]


def _secret(key: str) -> "SecretStr":
    from pydantic import SecretStr  # a run on plain data never needs to load pydantic

    return SecretStr(key)
