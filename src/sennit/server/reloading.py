"""Describes a server that `sennit serve --reload` restarts, to its routes and to the console."""

import secrets
from dataclasses import dataclass, field

from sennit.server.errors import Refusal


@dataclass(frozen=True)
class LoadFailure:
    """This says why the code could not be loaded. For a caller who is no admin, every field is null."""

    message: str | None = None
    file: str | None = None
    line: int | None = None
    source: str | None = None
    """This is the text of that line."""


@dataclass(frozen=True)
class Reload:
    """This is the state of the code that a reloading server has."""

    error: LoadFailure | None = None
    version: str = field(default_factory=lambda: secrets.token_hex(8))
    """This is new after each restart."""


def not_loaded() -> Refusal:
    why = "The server cannot load its code. Try again when that is mended."
    return Refusal(503, "CodeNotLoaded", why, {"Retry-After": "5"})
