"""Holds what the clients of other programs share: their error, HTTP settings and the hiding of secrets."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from sennit.errors import SennitError
from sennit.models.certificates import certificates


class RemoteError(SennitError):
    """A remote agent or an MCP server gave no usable reply. It may have acted on the request all the same."""


def http_options(url: str, headers: Mapping[str, str]) -> dict[str, Any]:
    """Return the options for an `httpx2.AsyncClient` that calls this URL."""
    return {
        # A small compressed reply could be of any size.
        "headers": {**headers, "Accept-Encoding": "identity"},
        "verify": certificates(),
        # A proxy named in the environment cannot reach this machine's loopback.
        "trust_env": urlsplit(url).hostname not in ("localhost", "127.0.0.1", "::1"),
    }


def masked(data: Any, secrets: Sequence[str], mask: str) -> Any:
    """Mask the secrets in text or JSON data from the other side, which may quote what it was sent."""
    if isinstance(data, dict):
        return {masked(key, secrets, mask): masked(part, secrets, mask) for key, part in data.items()}
    if isinstance(data, list):
        return [masked(item, secrets, mask) for item in data]
    for secret in secrets if isinstance(data, str) else ():
        data = data.replace(secret, mask)
    return data
