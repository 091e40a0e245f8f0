"""Finds the turn that a client has edited or wants regenerated, for protocols that only send a history."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from sennit.audit.reading import rows
from sennit.core.caller import DEFAULT_TENANT, check_name
from sennit.core.runnable import Runnable
from sennit.errors import InvalidValue, UsageError
from sennit.journal.branches import left_behind
from sennit.journal.store import Filter, RunRow
from sennit.runtime import access
from sennit.server import conversation
from sennit.server.actions import stored_input
from sennit.server.context import RequestContext


class OwnTurns(NamedTuple):
    """These are the runs of one runnable that the caller has started on a thread, oldest first."""

    current: list[RunRow]
    left_behind: list[RunRow]

    @classmethod
    async def read(cls, ctx: RequestContext, runnable: Runnable[Any, Any], thread: str) -> Self:
        store, tenant, owner = ctx.rt.store, ctx.tenant or DEFAULT_TENANT, access.author(ctx.who.caller)
        where, names = Filter(tenant, check_name(thread, "A thread")), (runnable.name, runnable.was)
        own = [row async for row in rows(store, where) if row.owner == owner and row.name in names][::-1]
        own = [row for row in own if row.continues is None]  # a successor's input is no message
        left = await left_behind(store, tenant, thread)
        return cls([row for row in own if row.id not in left], [row for row in own if row.id in left])


def is_under_way(row: RunRow) -> bool:
    """Tell whether a run's reply is still to come, so that the same message again is no call for another."""
    return row.status in ("queued", "running", "waiting")


class DroppedTurn(NamedTuple):
    """A dropped turn is the first one of a thread that a client's history leaves out before its message."""

    row: RunRow
    is_same_message: bool


async def dropped_turn(
    ctx: RequestContext, runnable: Runnable[Any, Any], thread: str, said: Sequence[str | list[Any]]
) -> DroppedTurn | None:
    """Compare a user's messages, which have no ids, with the inputs of the thread's runs.

    A history counts as changed only if it has the thread's first turns and not its last. So a client may
    also send its latest few messages, or the new one alone.
    """
    *earlier, last = said
    turns = (await OwnTurns.read(ctx, runnable, thread)).current if earlier else []

    def is_input_of(row: RunRow, content: str | list[Any]) -> bool:
        try:
            return row.first.value == stored_input(runnable, conversation.input_of(ctx, runnable, content))
        except (InvalidValue, UsageError):
            return False

    if len(turns) <= len(earlier) or not all(map(is_input_of, turns, earlier)):
        return None
    if all(map(is_input_of, turns[-len(earlier) :], earlier)):
        return None
    return DroppedTurn(row := turns[len(earlier)], is_input_of(row, last))
