"""Tells from a front end's history whether its last message is new, edited, regenerated or only sent again.

The id of a message's run has up to three parts, joined by dots. They stand for the message with its content,
for its id alone, which an edit may keep, and for the `runId` that has asked for another reply to it.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from ag_ui import core as ui

from sennit.core.caller import DEFAULT_TENANT
from sennit.core.runnable import Runnable
from sennit.errors import Conflict, SennitError, UsageError
from sennit.journal.run_ids import public_id
from sennit.journal.shared import Space
from sennit.journal.store import RunRow, Tags
from sennit.runtime import access
from sennit.server import conversation
from sennit.server.agui.content import content_of
from sennit.server.context import RequestContext
from sennit.server.edits import OwnTurns, is_under_way
from sennit.server.errors import Refusal

REMEMBERED = 7 * 86_400
"""For at least this many seconds, a request that is sent again is known by its `runId`."""


@dataclass(frozen=True)
class Meaning:
    """A request means the run with this id. If that is new, it may replace another."""

    id: str
    replacing: str | None = None


_MEANINGS = Space("agui requests", Meaning)


class MessageRuns:
    """This finds the runs of the messages in one request."""

    def __init__(self, ctx: RequestContext, runnable: Runnable[Any, Any], given: ui.RunAgentInput) -> None:
        self._ctx, self._runnable, self._given = ctx, runnable, given
        self._tenant = ctx.tenant or DEFAULT_TENANT

    def is_run_of(self, row: RunRow, message: ui.Message) -> bool:
        return _parts(row)[0] == self._name_of(message)

    @asynccontextmanager
    async def meaning(self, asked: Sequence[ui.Message], replacing: str | None) -> AsyncIterator[Meaning]:
        """Yield what the last of the user's messages means. The block starts that run.

        It is decided once for each `runId`, since a retry would look like a regenerate once the run is done.
        """
        ctx, given = self._ctx, self._given
        owner, expires_at = access.author(ctx.who.caller), ctx.rt.clock.now() + REMEMBERED
        meanings = _MEANINGS.on(ctx.rt.store, Tags(self._tenant, owner, given.thread_id, expires_at))
        key = f"{self._name_of(asked[-1])}.{_short_hash(given.run_id)}"
        is_new = await meanings.get(key) is None and await meanings.add(
            key, await self._decide(asked, replacing)
        )
        try:
            yield await meanings.get(key) or await self._decide(asked, replacing)
        except (SennitError, Refusal):
            if is_new:
                await meanings.remove(key)
            raise

    async def _decide(self, asked: Sequence[ui.Message], replacing: str | None) -> Meaning:
        ctx, given, said = self._ctx, self._given, asked[-1]
        first = f"{self._name_of(said)}.{_short_hash(said.id)}"
        another = f"{first}.{_short_hash(given.run_id)}"
        # Asked before the list is read, so that both halves of a double click choose the same id.
        id = another if await access.run_named(ctx.rt.store, first, self._tenant) else first
        if replacing is not None:
            return Meaning(id, replacing)
        turns = await OwnTurns.read(ctx, self._runnable, given.thread_id)
        if same := next((row for row in reversed(turns.current) if self.is_run_of(row, said)), None):
            # A front end that regenerates has dropped the reply. One that has kept it wants to see the rest.
            if is_under_way(same) or given.messages[-1] is not said:
                return Meaning(public_id(same.id))
            return Meaning(another, public_id(same.id))
        edited = self._with_the_id_of(said, turns) or (self._after(asked[-2], turns) if asked[1:] else None)
        return Meaning(id, edited and public_id(edited.id))

    def _with_the_id_of(self, said: ui.Message, turns: OwnTurns) -> RunRow | None:
        id = [_short_hash(said.id)]
        return next((row for row in reversed(turns.current) if _parts(row)[1:2] == id), None)

    def _after(self, previous: ui.Message, turns: OwnTurns) -> RunRow | None:
        """Find the run of the message that came after this one, and that the front end has dropped."""
        name = None
        with suppress(UsageError):  # it was refused, and so has no run
            name = self._name_of(previous)
        places = [place for place, row in enumerate(turns.current) if _parts(row)[0] == name]
        if places:
            # A run of `forwardedProps.input` has an id of one part, as each had in format 1.
            least = min(len(_parts(turns.current[places[-1]])), 2)
            later = (row for row in turns.current[places[-1] + 1 :] if row.id.startswith("agui-"))
            return next((row for row in later if len(_parts(row)) >= least), None)
        if any(_parts(row)[0] == name for row in turns.left_behind):
            raise Conflict(
                f"The message {previous.id!r:.100} was left behind by an edit, so the thread cannot go on "
                "from it. Send the thread's present history, or begin a new thread."
            )
        return None

    def _name_of(self, message: ui.Message) -> str:
        known_by = self._runnable.name, self._given.thread_id, message.id, content_of(message)
        return conversation.run_id_for(self._ctx, "agui", *known_by)


def _parts(row: RunRow) -> list[str]:
    return public_id(row.id).split(".")


def _short_hash(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]
