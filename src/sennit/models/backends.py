"""Builds pydantic-ai's model for an endpoint, and reads from its profile what the model can do."""

import re
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_core import to_json

from sennit.errors import UsageError
from sennit.models.certificates import certificates
from sennit.models.http_client import Client
from sennit.models.providers import Endpoint

# By dialect, pydantic-ai's provider and model. Each SDK takes a second to import, so only one is loaded.
_CLASSES = {
    "responses": ("openai.OpenAIProvider", "openai.OpenAIResponsesModel"),
    "compatible": ("openai.OpenAIProvider", "openai.OpenAIChatModel"),
    "azure": ("azure.AzureProvider", "openai.OpenAIChatModel"),
    "azure-responses": ("azure.AzureProvider", "openai.OpenAIResponsesModel"),
    "anthropic": ("anthropic.AnthropicProvider", "anthropic.AnthropicModel"),
    "gemini": ("google.GoogleProvider", "google.GoogleModel"),
    "deepseek": ("deepseek.DeepSeekProvider", "deepseek.DeepSeekChatModel"),
    "qwen": ("alibaba.AlibabaProvider", "openai.OpenAIChatModel"),
    "kimi": ("moonshotai.MoonshotAIProvider", "openai.OpenAIChatModel"),
    "glm": ("zai.ZaiProvider", "zai.ZaiModel"),
    "ollama": ("ollama.OllamaProvider", "ollama.OllamaModel"),
    "vllm": ("vllm.VLLMProvider", "openai.OpenAIChatModel"),
}
_Rewrite = Callable[[ModelRequestParameters], ModelRequestParameters]
_MOST_TOOL_SETS = 16
_PROMPT = ("input", "tools")
_FIXED_BY_KIMI = ("temperature", "top_p", "presence_penalty", "frequency_penalty")
"""Kimi's thinking models refuse any value of these but their own."""

# A model object's dialect goes by its class, and for chat completions by its provider too.
_DIALECTS = {
    "OpenAIResponsesModel": "responses",
    "AnthropicModel": "anthropic",
    "GoogleModel": "gemini",
    "OpenAIChatModel": "compatible",
}
_CHAT_DIALECTS = {"alibaba": "qwen", "moonshotai": "kimi", "zai": "glm"}
_CHAT_DIALECTS |= {name: name for name in ("azure", "deepseek", "ollama", "vllm")}


def build_model(endpoint: Endpoint) -> Model:
    """Return a model that any call on any event loop can use, inside an Exchange."""
    certificates()  # the first request would load them on the event loop
    provider_class, model_class = _CLASSES[endpoint.dialect]
    address = {"azure_endpoint" if endpoint.dialect.startswith("azure") else "base_url": endpoint.url}
    # Given no key at all, the SDK would send the one in OPENAI_API_KEY.
    provider = _load("providers", provider_class)(
        api_key=endpoint.key or "none", http_client=Client(), **address
    )
    client = provider.client
    if (endpoint.uses_chat or endpoint.uses_responses) and not endpoint.takes_openai_variables:
        # OPENAI_CUSTOM_HEADERS may hold a key, and the SDK has no option to keep it from other providers.
        client.organization, client.project, client._custom_headers = None, None, {}
    # The SDKs import their resources on first touch, which should not happen on the event loop.
    if endpoint.dialect == "anthropic":
        client.max_retries, _ = 0, client.beta.messages
    elif endpoint.uses_responses:
        client.max_retries = 0
        client.responses.create = _with_prompt_as_it_is(client.responses.create)
    elif endpoint.uses_chat:
        from sennit.models.chat_completions import ChatCompletions

        client.chat.completions.create = ChatCompletions(client).create
    model: Model = _load("models", model_class)(endpoint.model, provider=provider, profile=_quirks(endpoint))
    model.customize_request_parameters = _remembering(model.customize_request_parameters)  # type: ignore[method-assign,assignment]
    return model


def _remembering(rewrite: _Rewrite) -> _Rewrite:
    """Rewrite the schemas of a set of tools once. The library would do it for every request."""
    latest: list[tuple[bytes, ModelRequestParameters, ModelRequestParameters]] = []

    def remembered(parameters: ModelRequestParameters) -> ModelRequestParameters:
        nonlocal latest
        schemas = _schemas_as_json(parameters)
        for known_schemas, known, rewritten in latest:
            if known_schemas == schemas and known == parameters:
                return rewritten
        rewritten = rewrite(parameters)
        # Threads share the list, so it is replaced and never changed.
        latest = [(schemas, parameters, rewritten), *latest][:_MOST_TOOL_SETS]
        return rewritten

    return remembered


def _schemas_as_json(parameters: ModelRequestParameters) -> bytes:
    """Write a request's schemas out, since `==` overlooks the order of fields and takes True for 1."""
    tools = [tool.parameters_json_schema for tool in (*parameters.function_tools, *parameters.output_tools)]
    return to_json([tools, parameters.output_object], serialize_unknown=True)


def _with_prompt_as_it_is(create: Callable[..., Any]) -> Callable[..., Any]:
    """Send a prompt as extra JSON. OpenAI's SDK would walk all of it by its types, and change nothing."""

    def send(**arguments: Any) -> Any:
        prompt = {name: arguments[name] for name in _PROMPT if isinstance(arguments.get(name), list)}
        extra = prompt | (arguments.get("extra_body") or {})
        return create(**arguments | {name: [] for name in prompt} | {"extra_body": extra})

    return send


def profile_of(dialect: str, model: str) -> Mapping[str, Any]:
    """Return what pydantic-ai knows of a model by its name. This needs neither an address nor a key."""
    provider_class, model_class = _CLASSES[dialect]
    _load("models", model_class)  # the first request then has nothing left to import
    return _load("providers", provider_class).model_profile(model) or {}


def endpoint_of(model: object) -> Endpoint:
    """Describe one of pydantic-ai's model objects, or raise an error if it is something else."""
    if not isinstance(model, Model):
        raise UsageError(
            f"LLM is given a {type(model).__name__}. Give a name such as 'deepseek:deepseek-flash', "
            "or one of pydantic-ai's model objects."
        )
    inner = unwrapped(model)
    classes = [kind.__name__ for kind in type(inner).__mro__]
    dialect = next((_DIALECTS[name] for name in classes if name in _DIALECTS), "other")
    if dialect == "compatible":
        dialect = _CHAT_DIALECTS.get(model.system, dialect)
    key = getattr(getattr(inner, "client", None), "api_key", None)
    url = (inner.base_url or "").rstrip("/")
    return Endpoint(f"{model.system}:{model.model_name}", dialect, url, key if isinstance(key, str) else "")


def unwrapped(model: Model) -> Model:
    """Return the model that makes the requests, inside any that only wrap it."""
    while isinstance(model, WrapperModel):
        model = model.wrapped
    return model


def alternatives(model: Model) -> list[Model]:
    """Return the models that a FallbackModel would try, so that each request can be counted by itself."""
    if isinstance(model, FallbackModel):
        return [each for inner in model.models for each in alternatives(inner)]
    return [model]


def _load(package: str, name: str) -> Any:
    module, _, attribute = name.partition(".")
    return getattr(import_module(f"pydantic_ai.{package}.{module}"), attribute)


def _quirks(endpoint: Endpoint) -> dict[str, Any] | None:
    """Return what to change in pydantic-ai's profile of a chat completions server."""
    if not endpoint.uses_chat:
        return None
    profile: dict[str, Any] = {
        "openai_chat_streaming_requires_finish_reason": True,
        # Some servers repeat the running total in every chunk.
        "openai_chat_streaming_repeats_usage_totals": True,
    }
    if endpoint.is_openai:
        return profile
    # Many servers silently ignore max_completion_tokens; OpenAI's reasoning models accept nothing else.
    profile["openai_chat_supports_max_completion_tokens"] = bool(re.match(r"o\d|gpt-[5-9]", endpoint.model))
    # Many chat templates allow only one system message.
    profile["openai_chat_supports_multiple_system_messages"] = False
    if endpoint.dialect in ("compatible", "ollama"):
        # Such a server enforces the schema without showing it to the model.
        profile["native_output_requires_schema_in_instructions"] = True
    if endpoint.dialect == "kimi":
        # While it thinks, Kimi wants reasoning beside every call, even one that another model has made.
        profile["openai_chat_thinking_requires_field_on_tool_calls"] = True
        if profile_of("kimi", endpoint.model).get("supports_thinking"):
            profile["openai_unsupported_model_settings"] = _FIXED_BY_KIMI
    if endpoint.dialect == "ollama" and endpoint.is_ollama_cloud:
        # Ollama's hosted models accept a schema and do not enforce it.
        profile["supports_json_schema_output"] = False
    return profile
