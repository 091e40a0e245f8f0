"""Lists the providers that an LLM can name, and finds each one's address and key."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from sennit.errors import UsageError


@dataclass(frozen=True)
class Provider:
    """A provider is a service with models, and the environment variables that configure it."""

    dialect: str
    """This names its protocol and quirks, which a mainland endpoint shares with the international one."""
    url: str
    url_variable: str = ""
    key_variables: tuple[str, ...] = ()
    needs_key: bool = True
    prices: str = ""
    """This is its id in genai-prices, if it has one."""


OPENAI_URL = "https://api.openai.com/v1"
_QWEN_KEYS = ("DASHSCOPE_API_KEY", "ALIBABA_API_KEY")
_KIMI_KEYS = ("MOONSHOT_API_KEY", "MOONSHOTAI_API_KEY")

PROVIDERS = {
    "openai": Provider("responses", OPENAI_URL, "OPENAI_BASE_URL", ("OPENAI_API_KEY",), prices="openai"),
    "openai-chat": Provider("compatible", OPENAI_URL, "OPENAI_BASE_URL", ("OPENAI_API_KEY",)),
    "azure": Provider("azure", "", "AZURE_OPENAI_ENDPOINT", ("AZURE_OPENAI_API_KEY",), prices="azure"),
    "anthropic": Provider(
        "anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
        prices="anthropic",
    ),
    "gemini": Provider(
        "gemini",
        "https://generativelanguage.googleapis.com",
        "GOOGLE_GEMINI_BASE_URL",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        prices="google",
    ),
    "deepseek": Provider(
        "deepseek", "https://api.deepseek.com", "", ("DEEPSEEK_API_KEY",), prices="deepseek"
    ),
    "qwen": Provider("qwen", "https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "", _QWEN_KEYS),
    "qwen-cn": Provider("qwen", "https://dashscope.aliyuncs.com/compatible-mode/v1", "", _QWEN_KEYS),
    "kimi": Provider("kimi", "https://api.moonshot.ai/v1", "", _KIMI_KEYS, prices="moonshotai"),
    "kimi-cn": Provider("kimi", "https://api.moonshot.cn/v1", "", _KIMI_KEYS, prices="moonshotai"),
    "glm": Provider("glm", "https://api.z.ai/api/paas/v4", "", ("ZAI_API_KEY",), prices="zai"),
    "glm-cn": Provider(
        "glm",
        "https://open.bigmodel.cn/api/paas/v4",
        "",
        ("ZHIPUAI_API_KEY", "ZAI_API_KEY"),
        prices="zhipuai",
    ),
    "ollama": Provider(
        "ollama", "http://localhost:11434/v1", "OLLAMA_BASE_URL", ("OLLAMA_API_KEY",), needs_key=False
    ),
    "vllm": Provider("vllm", "http://localhost:8000/v1", "VLLM_BASE_URL", ("VLLM_API_KEY",), needs_key=False),
}

OTHER_NAMES = {
    "google": "gemini",
    "claude": "anthropic",
    "alibaba": "qwen",
    "dashscope": "qwen-cn",
    "moonshot": "kimi",
    "moonshotai": "kimi",
    "zai": "glm",
    "zhipu": "glm-cn",
}
"""Other libraries use these names. They are only suggested, so that each provider has one name."""


def provider_name(name: str) -> str | None:
    """Return what `LLM` calls the provider that another library calls `name`, or None if it has none."""
    name = OTHER_NAMES.get(name, name)
    return name if name in PROVIDERS else None


@dataclass(frozen=True)
class Endpoint:
    """An endpoint is everything that one call needs to reach its model."""

    name: str
    dialect: str
    url: str = field(repr=False)
    key: str = field(repr=False)
    query: str = field(default="", repr=False)
    """This is the address's query. It is kept apart from `url`, since the SDKs would add a path after it."""
    takes_openai_variables: bool = False
    """If it is set, the server may be sent the headers that OpenAI's SDK finds in the environment."""

    @property
    def model(self) -> str:
        return self.name.partition(":")[2]

    @property
    def host(self) -> str:
        """Return the part of the address that is safe to show."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def uses_responses(self) -> bool:
        """Tell whether the protocol is OpenAI's Responses API."""
        return self.dialect in ("responses", "azure-responses")

    @property
    def uses_chat(self) -> bool:
        """Tell whether the protocol is OpenAI's chat completions."""
        return not self.uses_responses and self.dialect not in ("anthropic", "gemini", "other")

    @property
    def is_openai(self) -> bool:
        """Tell whether OpenAI's own service answers, rather than a server that only speaks its protocol."""
        is_by_gateway = self.dialect == "responses" and bool(re.match(r"gpt-\d|o\d", self.model))
        return self.dialect.startswith("azure") or self.url == OPENAI_URL or is_by_gateway

    @property
    def is_claude_by_gateway(self) -> bool:
        """Tell whether the model is Claude, behind a server that speaks chat completions."""
        return self.dialect == "compatible" and bool(re.search(r"(^|[/.])claude-", self.model))

    @property
    def is_ollama_cloud(self) -> bool:
        """Tell whether an Ollama model runs on Ollama's servers."""
        return self.host == "ollama.com" or self.model.endswith(("-cloud", ":cloud"))

    def without_secrets(self, text: str) -> str:
        """Hide the key, and the address's password and query, wherever a text repeats them."""
        for secret in filter(None, (self.query, self.key, urlsplit(self.url).password)):
            # Local servers take any word as a key, and blanking "x" everywhere would garble the text.
            if len(secret) >= 6:
                text = text.replace(secret, "[hidden]")
        return text


def find_url(name: str, provider: Provider, given: str | None) -> str:
    """Return the checked address: the given one, or else the environment's, or else the provider's."""
    address = (given or os.environ.get(provider.url_variable) or provider.url).strip()
    if not address:
        raise UsageError(f"LLM({name!r}) has no address. Set {provider.url_variable}, or pass base_url=.")
    option = "base_url" if given else provider.url_variable
    url, mark, query = address.partition("?")
    url = url.rstrip("/")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(
            f"LLM({name!r}): {option} is not a web address. Write it like 'http://localhost:8000/v1'."
        )
    if not parts.path:
        # These providers show their users the bare host.
        url += {"azure": "/openai/v1", "ollama": "/v1", "vllm": "/v1"}.get(provider.dialect, "")
    if provider.dialect == "azure" and not url.endswith("/v1"):
        raise UsageError(
            f"LLM({name!r}): {option} has a path that is not Azure's v1 API. "
            "Give only the resource's address, like 'https://NAME.openai.azure.com'."
        )
    if provider.dialect == "anthropic":
        url = url.removesuffix("/v1")  # its SDK adds the version itself
    return url + mark + query


def find_endpoint(name: str, provider: Provider, base_url: str | None, api_key: str | None) -> Endpoint:
    """Return the address and the key for a call, as the options and the environment give them now."""
    url, _, query = find_url(name, provider, base_url).partition("?")
    own_server = provider.dialect == "compatible" and url != OPENAI_URL
    # OpenAI's key must not go to an unrelated server only because it happens to be in the environment.
    variables = () if own_server and base_url else provider.key_variables
    key = (api_key or next(filter(None, map(os.environ.get, variables)), "")).strip()
    if not key and provider.needs_key and not own_server:
        raise UsageError(f"LLM({name!r}) has no key. Set {variables[0]}, or pass api_key=.")
    if not (key.isascii() and key.isprintable()):
        raise UsageError(
            f"LLM({name!r}): the key holds a line break or a non-ASCII character. Copy it again."
        )
    # From GPT-5.4 on, chat completions refuse tools together with reasoning.
    needs_responses = provider.dialect == "azure" and re.match(r"azure:gpt-(5\.[4-9]|[6-9])", name)
    dialect = "azure-responses" if needs_responses else provider.dialect
    return Endpoint(name, dialect, url, key, query, takes_openai_variables="OPENAI_API_KEY" in variables)
