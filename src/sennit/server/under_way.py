"""Says which calls a run is at work on, including steps that have recorded nothing yet.

It reads the attempts that this process's worker has in memory anyway, so a step pays nothing for it.
"""

import json
from dataclasses import dataclass
from typing import Any

from sennit.core.activity import Attempt
from sennit.journal import kinds
from sennit.journal.masks import Reader
from sennit.journal.records import dumps
from sennit.journal.store import RunRow
from sennit.runtime.runtime import open_attempts
from sennit.server.context import RequestContext

MAX_CALLS = 20


@dataclass
class CallUnderWay:
    """This is a call that is at work, with no other call open inside it."""

    names: list[str]
    """These are the names of the calls around it, the outermost first, and then its own."""
    kind: str
    seconds: float
    """Its latest attempt began this long ago."""
    waits_to_retry: bool
    """That attempt has failed, and the next one has not begun."""
    input: Any
    """This is the preview of its arguments that its outcome will hold, or null if there is none."""


@dataclass
class UnderWay:
    """This is what a run is doing at the moment."""

    calls: list[CallUnderWay] | None
    """These are the 20 oldest calls. It is null if this server is not executing the run."""
    total: int


def under_way(ctx: RequestContext, row: RunRow) -> UnderWay:
    """Describe a run's calls that are at work. Only an operator may be given their arguments."""
    attempts = open_attempts(ctx.rt, row)
    if attempts is None:
        return UnderWay(None, 0)
    working = [attempt for attempt in attempts if not attempt.children and not attempt.blocked]
    working.sort(key=lambda attempt: attempt.started)
    reader, now = Reader(row, ctx.queries.clearance), ctx.rt.clock.now()
    return UnderWay([_describe(attempt, reader, now) for attempt in working[:MAX_CALLS]], len(working))


def _describe(attempt: Attempt, reader: Reader, now: float) -> CallUnderWay:
    names = [call.name for call in (attempt, *attempt.ancestors()) if call.parent]
    preview = reader.text(dumps(attempt.details.get("input") if attempt.details else None))
    notes = attempt.entry.notes
    waits = attempt.sealed and not attempt.entry.outcome and bool(notes) and notes[-1].kind == kinds.RETRY
    return CallUnderWay(names[::-1], attempt.kind.name, now - attempt.started, waits, json.loads(preview))
