"""Keeps the tokens of the printed link, and of the sessions that it is swapped for.

A session opens the whole store, so it is not kept there, where a backup or another replica would have it too.
It is kept on the server's own machine, as a hash, with the store and the address that it was made for.
"""

import logging
import os
import secrets
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from sennit.errors import StoreError
from sennit.journal.shared import KeyValueStore, Space
from sennit.runtime.api_keys import hash_of

LIFETIME = 7 * 24 * 3600
"""A link or a session works for this many seconds."""
PREFIX = "local_"

_STORE_ID = Space("store id", str)
log = logging.getLogger("sennit.server")


class LocalTokens:
    """This is a set of tokens that expire. With no `scopes`, they end with the process.

    Otherwise each is a file in the user's state folder, and holds for any server with one of its scopes.
    """

    def __init__(self, scopes: Collection[str] = ()) -> None:
        self._scopes = {hash_of(scope) for scope in scopes}
        self._in_memory: dict[str, float] = {}

    def new(self) -> str:
        token = PREFIX + secrets.token_urlsafe(32)
        if not self._scopes or not self._save(token):
            self._in_memory[hash_of(token)] = time.time()
        return token

    def __contains__(self, token: str) -> bool:
        made_at = self._in_memory.get(hash_of(token), 0.0)
        with suppress(OSError, RuntimeError):
            if self._scopes and self._scopes.intersection((file := _file_of(token)).read_text().split()):
                made_at = file.stat().st_mtime
        return time.time() - made_at < LIFETIME

    def remove(self, token: str) -> None:
        if self._in_memory.pop(hash_of(token), None) is None and self._scopes:
            _file_of(token).unlink(missing_ok=True)

    def _save(self, token: str) -> bool:
        """Write a token's file and remove those that have expired. Tell whether that worked."""
        try:
            file = _file_of(token)
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.write_text("\n".join(self._scopes))
        except (OSError, RuntimeError) as error:  # a container may have no home, or one that is read-only
            log.warning("The link's sign-in will end with this process: %s. Set XDG_STATE_HOME.", error)
            return False
        for other in file.parent.iterdir():
            with suppress(OSError):
                if time.time() - other.stat().st_mtime > LIFETIME:
                    other.unlink()
        return True


def _file_of(token: str) -> Path:
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state, "sennit", "sessions", hash_of(token))


async def store_scopes(store: KeyValueStore, location: str, address: str) -> list[str]:
    """Return the scope of this store at this address, or none if the store cannot be given an id.

    The location tells a store from its copies, and the id from another store that has taken its place.
    """
    try:
        id = await _STORE_ID.on(store).update("", lambda known: known or secrets.token_hex(16))
    except StoreError:
        return []
    return [f"{id} {location} {address}"]
