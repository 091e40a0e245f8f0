"""Sends one request through pydantic-ai, whose profiles carry each provider's quirks, and reads the reply."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, cast

from pydantic_ai import exceptions as failures
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request, model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.profiles.anthropic import ANTHROPIC_THINKING_BUDGET_MAP
from pydantic_ai.settings import ModelSettings

from sennit.core.scope import current
from sennit.errors import ContextOverflow, ModelError, UsageError, suggest
from sennit.models import ollama, parts
from sennit.models.backends import build_model, unwrapped
from sennit.models.base import ReplyStream
from sennit.models.chat_repairs import ChunkRepairs
from sennit.models.exchange import Exchange
from sennit.models.history import PARTS, self_contained, to_history
from sennit.models.messages import Citation, File, Message, Reply, Request
from sennit.models.output_modes import OutputModes
from sennit.models.prompt_reuse import SentPrompts
from sennit.models.provider_errors import Progress, explain
from sennit.models.providers import OPENAI_URL, Endpoint
from sennit.models.reporter import Reporter

Pricing = Callable[[ai.ModelResponse], float | None]

_UNFINISHED = ("error", "abort", "insufficient_system_resource", "network_error")
_PROVIDER_SETTINGS = ("openai_", "anthropic_", "google_", "zai_", "deepseek_")
_RETRY_IN_THEIR_CLIENT = ("bedrock", "xai", "huggingface")
_ECHOED_DETAILS = ("container_id",)
_LEAST_THINKING, _ROOM_TO_ANSWER = 1024, 4096
_AS_JSON = Message("user", "Now give that answer in the required JSON form.")


@dataclass(frozen=True)
class Options:
    """These are an LLM's choices for its requests."""

    settings: dict[str, Any]
    output_mode: str
    native_tools: Sequence[Any]


class Connector:
    """A connector is what all of an LLM's requests to one endpoint share. Making it imports the SDK."""

    def __init__(self, endpoint: Endpoint, options: Options, model: Model | None = None) -> None:
        """Without one of the user's own as `model`, requests go through Sennit's HTTP client."""
        self.endpoint, self.has_own_client = endpoint, model is None
        if model is None:
            _check_settings(options.settings, endpoint)
            model = build_model(endpoint)
        self.model = model
        self.settings = default_settings(endpoint) | options.settings
        if options.native_tools and (endpoint.dialect == "anthropic" or model.system == "xai"):
            self.settings.setdefault("citations", True)  # these cite some of their tools only if asked to
        # For this setting the library copies the SDK's client, so `build_model` has set it there if it could.
        is_set = self.has_own_client and endpoint.dialect != "gemini"
        if not is_set and model.system not in _RETRY_IN_THEIR_CLIENT:
            self.settings["max_retries"] = 0
        self.modes = OutputModes(model, endpoint, options.output_mode, options.native_tools)

    async def send(
        self, request: Request, stream: ReplyStream, price: Pricing, timeout: float | None
    ) -> Reply:
        """Make a request, and report to `stream` whatever arrives."""
        return await _ProviderRequest(self, timeout).send(request, stream, price)


class _ProviderRequest:
    """This is one request to a provider."""

    def __init__(self, connector: Connector, timeout: float | None) -> None:
        self._endpoint, self._model, self._modes = connector.endpoint, connector.model, connector.modes
        self._settings, self._has_own_client = connector.settings, connector.has_own_client
        self._timeout = timeout
        scope, can_reuse = current.get(), connector.has_own_client and connector.endpoint.uses_chat
        self._sent_prompts = (
            scope.execution.locals.of(SentPrompts, connector) if scope and can_reuse else None
        )
        self._progress = Progress()
        self._repairs = ChunkRepairs()

    async def send(self, request: Request, stream: ReplyStream, price: Pricing) -> Reply:
        paused = self._paused_reply(request)
        if paused == "prose":
            # With no tools on offer, the server can hold the model to the schema.
            request = replace(request, messages=(*request.messages, _AS_JSON), tools=())
        parameters = self._modes.parameters(request)
        await ollama.check_whole(self._endpoint, request)
        reporter = Reporter(stream, request, parameters, self._endpoint, self._model, self._progress)
        async with nullcontext() if self._has_own_client else self._model:
            try:
                response = await self._ask(request, parameters, reporter)
            except ModelError:
                raise
            except Exception as error:  # The SDKs trust a reply's shape, so a wrong one can raise anything.
                if reporter.listeners_error:
                    raise reporter.listeners_error from None
                failure = self._explain(error)
            else:
                reply = self._reply(response, request, parameters, goes_on=paused == "turn")
                await ollama.check_whole(self._endpoint, request, reply)
                if parameters.output_tools and reply.text and reply.finish != "paused":
                    stream(reply.text)
                return replace(reply, cost=price(response))
        # Raised out here so that it is not chained to the SDK's error, which holds the request and its key.
        raise failure

    def _paused_reply(self, request: Request) -> str | None:
        """Return why the prompt ends in an unfinished reply: "turn" or "prose". None means it does not."""
        last = request.messages[-1:]
        return parts.kept_with(last[0], self._endpoint.name).get("paused") if last else None

    async def _ask(
        self, request: Request, parameters: ModelRequestParameters, reporter: Reporter
    ) -> ai.ModelResponse:
        messages = parts.with_unique_ids(request.messages)
        exchange = self._exchange(messages, reporter)
        try:
            return await self._ask_once(request, messages, parameters, reporter, exchange)
        except Exception:
            if not (exchange.short_prompt and exchange.short_prompt.has_missed):
                raise
        return await self._ask_once(
            request, messages, parameters, reporter, self._exchange(messages, reporter)
        )

    async def _ask_once(
        self,
        request: Request,
        messages: Sequence[Message],
        parameters: ModelRequestParameters,
        reporter: Reporter,
        exchange: Exchange,
    ) -> ai.ModelResponse:
        endpoint, model = self._endpoint, self._model
        history = to_history(
            exchange.short_prompt.messages if exchange.short_prompt else messages, endpoint, model
        )
        if endpoint.uses_responses and not self._settings["openai_store"]:
            history = [self_contained(message) for message in history]
        options: dict[str, Any] = {
            "model_settings": self._settings_for(request),
            "model_request_parameters": parameters,
            "instrument": False,
        }
        if not _streams(model):
            response = await model_request(model, history, **options)
            for index, part in enumerate(response.parts):
                reporter.report(ai.PartStartEvent(index=index, part=part))
            return response
        async with exchange.as_current(), model_request_stream(model, history, **options) as arriving:
            self._progress.tried = self._progress.accepted = True
            async for event in arriving:
                reporter.report(event)
            return arriving.get()

    def _exchange(self, messages: Sequence[Message], reporter: Reporter) -> Exchange:
        short_prompt = self._sent_prompts.shorten(messages) if self._sent_prompts else None
        return Exchange(
            self._timeout,
            self._endpoint.query,
            self._progress,
            reporter.shortcut,
            self._repairs,
            on_data=reporter.stream.keep_alive,
            to_echo=parts.gateway_fields(
                short_prompt.messages if short_prompt else messages, self._endpoint.name
            ),
            marks_cache=self._endpoint.is_claude_by_gateway and bool(self._settings.get("cache", True)),
            short_prompt=short_prompt,
        )

    def _settings_for(self, request: Request) -> ModelSettings:
        settings = {**deepcopy(self._settings), "max_tokens": request.max_tokens}
        if not request.tools:
            settings.pop("parallel_tool_calls", None)
            settings.pop("tool_choice", None)
        profile = self._model.profile
        if self._endpoint.dialect == "anthropic" and not profile.get("anthropic_supports_adaptive_thinking"):
            _fit_thinking_budget(settings, request.max_tokens)
        if self._endpoint.dialect == "qwen" and "thinking" in settings:
            # pydantic-ai would drop the setting, since Qwen has a switch of its own.
            switch = {"enable_thinking": bool(settings.pop("thinking"))}
            settings["extra_body"] = switch | (settings.get("extra_body") or {})
        return cast(ModelSettings, settings)

    def _reply(
        self, response: ai.ModelResponse, request: Request, parameters: ModelRequestParameters, goes_on: bool
    ) -> Reply:
        """Read a response. If it `goes_on` from the prompt's last message, the reply holds both."""
        name, details, usage = self._endpoint.name, response.provider_details or {}, response.usage
        reason = self._finish_reason(response)
        said = list(response.parts)
        if goes_on:
            said = [*PARTS.validate_python(list(parts.from_message(request.messages[-1], name))), *said]
        found = PARTS.dump_python([part for part in said if part.part_kind != "file"], mode="json")
        if parameters.output_tools:
            found = _answer_as_text(found, parameters.output_tools[0].name)
        paused = "turn" if response.state == "suspended" else None
        if reason == "stop" and parameters.output_tools and self._is_prose_answer(response, request):
            paused = "prose"
        kept = {
            "paused": paused,
            "details": {key: details[key] for key in _ECHOED_DETAILS if key in details},
            "gateway": self._repairs.gateway_fields,
        }
        message = parts.to_message(found, name, request, kept)
        if response.files:
            message = replace(message, files=tuple(File(f.media_type, f.data) for f in response.files))
        if reason == "content_filter":
            message = replace(message, content=message.content or details.get("refusal", ""))
        elif request.output is not None and not message.calls and not paused:
            message = replace(message, content=parts.unfenced(message.content))
        finishes: dict[str | None, Any] = {"length": "length", "content_filter": "refused"}
        return Reply(
            message,
            name,
            input_tokens=usage.input_tokens,
            cached_tokens=usage.cache_read_tokens,
            output_tokens=usage.output_tokens,
            finish="paused" if paused else finishes.get(reason, "stop"),
            cache_write_tokens=usage.cache_write_tokens,
            citations=tuple(dict.fromkeys(_citations(said))),
        )

    def _finish_reason(self, response: ai.ModelResponse) -> str | None:
        """Return why the model stopped, or raise an error if its reply is not whole."""
        name, own_word = self._endpoint.name, (response.provider_details or {}).get("finish_reason")
        reason = response.finish_reason or own_word
        if own_word == "model_context_window_exceeded":
            overflow = ContextOverflow(f"{name} filled its context window before its reply was complete.")
            overflow.billed = True
            raise overflow
        # Models of other kinds, such as those for tests, need not give a reason.
        is_cut = reason is None and self._endpoint.dialect != "other"
        is_left_running = response.state == "suspended" and own_word != "pause_turn"
        if is_cut or is_left_running or reason in _UNFINISHED or own_word in _UNFINISHED:
            why = own_word or "the stream was cut off"
            raise ModelError(
                f"{name} stopped before its reply was complete: {why}.", retryable=True, billed=True
            )
        return reason

    def _is_prose_answer(self, response: ai.ModelResponse, request: Request) -> bool:
        """Tell whether the model has answered from its tools' results, but not in the form it was asked for.

        Prose before any result may only announce a call. Put into the form, it would be an invented answer.
        """
        text = (response.text or "").strip()
        return (
            bool(text and "{" not in text and not response.tool_calls)
            and request.messages[-1].role == "tool"
            and self._modes.is_native_without_tools(request.output or {})
        )

    def _explain(self, error: Exception) -> ModelError:
        progress = self._progress
        if not self._has_own_client and isinstance(error, failures.ModelAPIError):
            progress.tried, progress.unanswered = True, getattr(error, "phase", None) == "read"
        return explain(error, self._endpoint, progress)


def default_settings(endpoint: Endpoint) -> dict[str, Any]:
    """Turn prompt caching on, and ask OpenAI not to store responses. Other servers may refuse the fields."""
    settings: dict[str, Any] = {}
    if endpoint.uses_responses or endpoint.url == OPENAI_URL:
        settings["openai_store"] = False
    is_own_server = endpoint.dialect == "compatible" and endpoint.name.startswith(("openai:", "openai-chat:"))
    if endpoint.is_openai or not is_own_server:
        settings["cache"] = True
    return settings


def _check_settings(settings: dict[str, Any], endpoint: Endpoint) -> None:
    """Refuse a setting that pydantic-ai does not know, and would silently drop."""
    known = ModelSettings.__annotations__
    for name in settings:
        if name not in known and not name.startswith(_PROVIDER_SETTINGS):
            raise UsageError(
                f"LLM({endpoint.name!r}): the setting {name!r} is unknown. {suggest(name, known)} "
                "A field of the provider's own goes in settings['extra_body']."
            )


def _fit_thinking_budget(settings: dict[str, Any], cap: int) -> None:
    """Lower Claude's budget to leave room for the answer, so that a higher level never gets less."""
    own = settings.get("anthropic_thinking") or {}
    wanted = (
        own.get("budget_tokens")
        if own
        else ANTHROPIC_THINKING_BUDGET_MAP.get(settings.get("thinking", False))
    )
    most = max(cap - min(_ROOM_TO_ANSWER, cap // 2), _LEAST_THINKING)
    if not wanted or (wanted < cap and (own or wanted <= most)):
        return
    settings.pop("thinking", None)
    enabled = {"type": "enabled", "display": "summarized", **own, "budget_tokens": most}
    settings["anthropic_thinking"] = enabled if most < cap else {"type": "disabled"}


def _streams(model: Model) -> bool:
    model = unwrapped(model)
    if isinstance(model, FunctionModel):
        return model.stream_function is not None
    return type(model).request_stream is not Model.request_stream


def _citations(said: Sequence[ai.ModelResponsePart]) -> Iterator[Citation]:
    for part in said:
        for citation in (part.citations or ()) if isinstance(part, ai.TextPart) else ():
            for source in citation.sources:
                yield Citation(getattr(source, "url", ""), source.title or "", "\n".join(source.excerpts))


def _answer_as_text(found: list[parts.Part], output_tool: str) -> list[parts.Part]:
    answers = [part for part in found if part.get("tool_name") == output_tool]
    others = [part for part in found if part.get("tool_name") != output_tool]
    # An answer given beside other calls was written without their results.
    if not answers or any(part["part_kind"] == "tool-call" for part in others):
        return others
    work = [part for part in others if part["part_kind"] != "text"]
    return [*work, {"part_kind": "text", "content": parts.arguments_of(answers[0]) or "{}"}]
