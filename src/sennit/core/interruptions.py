"""A call that the run's own code cancelled, as `asyncio.wait_for` does, is cancelled again in a resumed run.

The live run went on without its result. If the call ran again and happened to be quicker, the resumed run
would take another path. So the cancellation is recorded, and the call then waits for it to come again.
"""

import asyncio
from contextlib import suppress

from sennit.core.causes import causes_of, note_origin
from sennit.core.scope import Scope
from sennit.journal import kinds
from sennit.journal.details import CutOffCall, Details

MAX_CUT_OFF = 100


class CutOffCalls(list[CutOffCall]):
    """These calls were under way when the run was cancelled. Many have no record of their own."""


class CancelledCalls:
    """An execution has this once its code has cancelled a call, which may leave no record of its cost."""


async def record_interruption(scope: Scope, cancellation: asyncio.CancelledError) -> None:
    """Note that a call was cancelled, and keep it open until the sagas inside it have been undone."""
    if not scope.activity.unwinding:
        _note(scope, cancellation)
    elif scope.activity.interrupted == "cancel" and scope.entry.outcome is None:
        _note_cut_off(scope)
    while scope.open_sagas and not scope.activity.unwinding:
        with suppress(asyncio.CancelledError):
            await asyncio.wait(scope.open_sagas)


def _note(scope: Scope, cancellation: asyncio.CancelledError) -> None:
    execution, parent = scope.execution, scope.parent
    execution.replay.forget(scope.entry)
    execution.locals.of(CancelledCalls)
    # Nothing depends on a cancellation that only tidies up after an attempt or a run.
    if execution.activity.stopping or parent is None or parent.sealed or not parent.is_open:
        return
    if (record := scope.entry.interruption) is None:
        causes, after = causes_of(cancellation, scope), scope.activity.loop.time() - execution.woke_at
        details: Details = {"call": scope.kind.name, "causes": causes, "after": after}
        if scope.details and "input" in scope.details:
            details["input"] = scope.details["input"]
        record = scope.write(kinds.INTERRUPTED, details=details)
    # Like an error, it is forgotten if it makes its caller fail, so that a retry makes the call again.
    scope.note_failure(record.seq, raised=True)
    note_origin(cancellation, record)


def _note_cut_off(scope: Scope) -> None:
    if len(calls := scope.execution.locals.of(CutOffCalls)) < MAX_CUT_OFF:
        seconds = round(scope.execution.clock.now() - scope.started, 6)
        calls.append(
            CutOffCall(path=scope.entry.path, name=scope.name, call=scope.kind.name, seconds=seconds)
        )
        if scope.details and "input" in scope.details:
            calls[-1]["input"] = scope.details["input"]


async def wait_to_be_interrupted(scope: Scope) -> None:
    """Return only if no cancellation comes, because its cause has been mended or the code has changed."""
    assert scope.interruption is not None
    await scope.execution.replay.hold_for_interruption(scope, scope.interruption.details()["after"])
    for outer in (scope, *scope.ancestors()):
        outer.interruption = outer.entry.interruption = None
