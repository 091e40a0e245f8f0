"""Sorts what a provider's SDK raises into throttles, overflows, outages and refusals.

Most providers say that a prompt is too long only in the words of their message, so those are matched here.
"""

import re
from dataclasses import dataclass

from pydantic_ai import exceptions as failures

from sennit.errors import ContextOverflow, ModelError
from sennit.models.providers import Endpoint

_FIXES = {401: "Check the key, or pass api_key=.", 404: "Check the model's name and base_url."}

_TOO_LONG = re.compile(
    r"prompt (is )?too long|input (is )?too long|prompt exceeds max length|range of input length"
    r"|exceed\w* [\w' ]{0,30}context[ _](window|length|size|limit)|context[ _](window|length|size)"
    r"[ _](has been |is )?exceed|max(imum)? (context|prompt|model) length|greater than the context length"
    r"|exceeded model token limit|exceed the configured limit|request too large"
    r"|max_tokens must be at least 1|greater than max_model_len|exceeds the maximum number of tokens"
    r"|prompt ?超长",
    re.IGNORECASE,
)
# Each of these is one provider's way to give the numbers. The first match of each name counts.
_NUMBERS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<prompt>\d+) tokens > (?P<window>\d+)",  # Anthropic
        r"context limit: (?P<prompt>\d+) \+ \d+ > (?P<window>\d+)",  # Anthropic, counting the reply's cap
        r"token count \((?P<prompt>\d+)\)",  # Gemini
        r"tokens allowed \(?(?P<window>\d+)",
        r"\((?P<prompt>\d+) tokens\) exceeds the available context size \((?P<window>\d+)",  # llama.cpp
        r"(?:context|prompt|model) length (?:is only|is|of) \(?(?P<window>\d+)",  # OpenAI, DeepSeek, vLLM
        r"max_model_len=(?:max_total_tokens=)?(?P<window>\d+)",  # vLLM, if the cap alone is too large
        r"configured limit of (?P<window>\d+)",
        r"(?P<prompt>\d+) (?:in the messages|in your prompt|of text input|input tokens)",
        r"(?:resulted in|request contains) (?P<prompt>\d+)",
        r"input length should be \[1, ?(?P<window>\d+)\]",  # Qwen
        r"model token limit: (?P<window>\d+)",  # Kimi
        r"\(TPM\): Limit (?P<window>\d+)",  # one request is more than the account may send in a minute
    )
]
_NO_FILES = re.compile(
    r"(image|vision|multi-?modal|file)[\w `'/-]{0,40}(not |un|only )supported"
    r"|not support[\w ]{0,20}(image|file)"
    r"|unknown variant `(image_url|file)`|not a multi-?modal model|unsupported content\[\]\.type",
    re.IGNORECASE,
)


@dataclass
class Progress:
    """This is how far a request got, which decides whose failure it was and whether it may be charged."""

    tried: bool = False
    accepted: bool = False
    redirected: bool = False
    unanswered: bool = False
    """The request went out and nothing came back."""
    has_output: bool = False


def explain(error: Exception, endpoint: Endpoint, progress: Progress) -> ModelError:
    """Return the error to raise for a failed request. It holds no secret."""
    said, fix, retryable, status = str(error) or type(error).__name__, "", True, 0
    if progress.redirected:
        what, fix, retryable = "answered with a redirect", "Pass the final address as base_url=.", False
    elif isinstance(error, failures.ModelHTTPError):
        status = error.status_code
        what, said, fix = f"answered {status}", _as_text(error.body or ""), _FIXES.get(status, "")
        retryable = (status in (408, 409, 429) or status >= 500) and not _refuses_files(error)
    elif not progress.tried or isinstance(error, failures.ModelRequestRejectedError | failures.UserError):
        what, retryable = "cannot take this request", False
    elif progress.accepted:
        what = "sent a broken reply"
    else:
        what, fix = "gave no answer", "Check the address, and that the server is up."
    if _is_out_of_credit(error, endpoint, said):
        # It often comes as a 429, but no wait will fix it.
        fix, retryable = "Check the account's balance and quota.", False
    # Hide first and shorten after: half a key would no longer be recognised.
    shown = endpoint.without_secrets(said)[:1000].rstrip(".")
    place = f"{endpoint.name} at {endpoint.host}" if endpoint.host else endpoint.name
    message = f"{place} {what}{': ' if shown else ''}{shown}. {fix}".rstrip()
    if status == 413 or isinstance(error, failures.ModelContextWindowExceededError) or _TOO_LONG.search(said):
        return _overflow(message, said)
    is_busy = isinstance(error, failures.ModelRateLimitError | failures.ModelUnavailableError)
    throttled = retryable and (is_busy or status in (429, 503, 529))
    return ModelError(
        message,
        retryable=retryable,
        retry_after=getattr(error, "retry_after", None),
        billed=progress.has_output if throttled else progress.accepted or progress.unanswered,
        throttled=throttled,
    )


def _as_text(body: object) -> str:
    """Write an error's body as its reason, and then its other fields in brackets.

    Printed as a dict, it could be taken for an object with a private `message`, and lose its reason.
    """
    if isinstance(body, list):
        return ", ".join(map(_as_text, body))
    if not isinstance(body, dict):
        return str(body)
    fields = {name: _as_text(value) for name, value in body.items() if value is not None}
    reason = fields.pop("message", "") or fields.pop("error", "")
    others = "; ".join(f"{name}: {text}" for name, text in fields.items())
    return f"{reason} ({others})".lstrip() if others else reason


def _refuses_files(error: Exception) -> bool:
    """Tell whether a server has said that its model reads only text. llama.cpp says so with a 500."""
    return isinstance(error, failures.ModelHTTPError) and bool(_NO_FILES.search(str(error.body)))


def _is_out_of_credit(error: Exception, endpoint: Endpoint, said: str) -> bool:
    if not isinstance(error, failures.ModelQuotaExceededError):
        return False
    # Qwen gives OpenAI's code for an empty account to its limit on tokens a minute.
    is_qwen = endpoint.dialect == "qwen" or endpoint.host.endswith(".aliyuncs.com") or "#token-limit" in said
    is_for_longer = re.search(r"(free|hour|week|month) allocated quota", said, re.IGNORECASE)
    return not (is_qwen and getattr(error, "status_code", 429) == 429) or bool(is_for_longer)


def _overflow(message: str, said: str) -> ContextOverflow:
    numbers: dict[str, int] = {}
    for pattern in _NUMBERS:
        if found := pattern.search(said):
            numbers = {name: int(number) for name, number in found.groupdict().items()} | numbers
    return ContextOverflow(message, window=numbers.get("window"), prompt_tokens=numbers.get("prompt"))
