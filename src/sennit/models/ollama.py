"""Notices that Ollama has cut a prompt to fit its window, which it does without saying so.

Its window is a setting of the server, and may be a small part of the model's. Only its own API tells it, and
only for a model that is loaded, so it is asked both before a long prompt is sent and after the reply.
"""

from contextlib import suppress

import httpx2

from sennit.errors import ContextOverflow
from sennit.models.connections import client_for
from sennit.models.messages import Reply, Request
from sennit.models.providers import Endpoint
from sennit.models.tokens import estimate_tokens

_SMALLEST_DEFAULT_WINDOW = 2048
_SECONDS_TO_ASK = 5


async def check_whole(endpoint: Endpoint, request: Request, reply: Reply | None = None) -> None:
    """Raise ContextOverflow if the endpoint is an Ollama that may read only a part of the prompt."""
    if endpoint.dialect != "ollama" or endpoint.is_ollama_cloud:
        return
    size = estimate_tokens(request)
    if size <= _SMALLEST_DEFAULT_WINDOW or not (window := await _window(endpoint)) or size <= window:
        return
    # Ollama drops whole messages first, which leaves no trace. It cuts a lone one to the window or to half.
    is_lone = sum(message.role != "system" for message in request.messages) == 1
    if is_lone and (reply is None or 0.55 * window < reply.input_tokens < 0.99 * window):
        return
    overflow = ContextOverflow(
        f"{endpoint.name} at {endpoint.host} reads {window:,} tokens and drops the rest, and the prompt has "
        f"about {size:,}. Start Ollama with a larger OLLAMA_CONTEXT_LENGTH.",
        window=window,
        prompt_tokens=size,
    )
    overflow.billed = reply is not None
    raise overflow


async def _window(endpoint: Endpoint) -> int | None:
    """Return the window with which the model is loaded. An old server, or a proxy, may not tell it."""
    names = endpoint.model.lower(), f"{endpoint.model.lower()}:latest"
    headers = {"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}
    with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError, AttributeError):
        url = httpx2.URL(f"{endpoint.url.removesuffix('/v1')}/api/ps?{endpoint.query}".removesuffix("?"))
        answer = await (await client_for(url)).get(url, headers=headers, timeout=_SECONDS_TO_ASK)
        for loaded in answer.json()["models"]:
            if loaded["name"].lower() in names:
                return int(loaded["context_length"])
    return None
