"""With `continue_as_new`, a loop that lasts for months sheds its journal by becoming a new run."""

import asyncio
from typing import Any, NamedTuple, NoReturn

from sennit.core.awaiting import never_true
from sennit.core.calls import call
from sennit.core.effects.sagas import open_sagas
from sennit.core.new_runs import NewRun
from sennit.core.scope import Scope, current_scope
from sennit.core.waiting import durable_scope, fails_unless_awaited, refuse_inside_effect
from sennit.errors import UsageError
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry
from sennit.journal.codec import ANY, Codec

EFFECT_POLL = 0.1
"""At this interval, in seconds, `continue_as_new` looks whether an effect has begun to wait for a person."""


class SuccessorInput(NamedTuple):
    """A run that has one encodes its successor's input with this codec, and not with its runnable's."""

    codec: Codec


@fails_unless_awaited
async def continue_as_new(input: Any = None) -> NoReturn:
    """End the run, and start the same runnable again with this input and an empty journal.

    Calls in flight finish first. The successor keeps the thread, the caller, unread messages and events, and
    what is left of the limits that the user set.
    """
    refuse_inside_effect(durable_scope("`continue_as_new`"), "continues as a new run")
    if open_sagas.get():
        raise UsageError(
            "`continue_as_new` is inside a `saga`, which could then not be undone. Leave the block first."
        )

    async def stop() -> None:
        scope = current_scope("`continue_as_new`")
        execution = scope.execution
        assert execution.durable is not None
        await execution.replay.hold_until_matched(scope)
        await scope.stop_if_dry()
        await _let_effects_finish(scope)
        runnable = execution.worker.runnables[execution.durable.row.name]
        own = execution.locals.get(SuccessorInput)
        execution.locals.add(await NewRun.prepare(scope, runnable, input, own.codec if own else None))
        await scope.halt()

    await call(kinds.VALUE, "continue_as_new", "continue_as_new", stop, ANY)
    raise AssertionError("unreachable")


async def _let_effects_finish(scope: Scope) -> None:
    """Wait for the effects of other branches, which a stop would drop if they await a turn or a retry."""
    assert scope.activity.root is not None
    for effect in [each for each in scope.activity.root.descendants() if each.kind == kinds.EFFECT]:
        closed = effect.closing() if effect.is_open else None
        while closed and not closed.done() and not scope.activity.stopping and not _asks(effect.entry):
            await asyncio.wait([closed], timeout=EFFECT_POLL)


def _asks(effect: CallEntry) -> bool:
    return any(inner.is_open_question for inner in effect.beneath(finished=False))


@never_true
async def near_step_limit() -> bool:
    """Tell whether the run has taken four fifths of its steps, so that it is time to `continue_as_new`."""

    async def look() -> bool:
        budget = current_scope("`near_step_limit`").execution.budget
        return budget.spent.steps >= budget.many_steps

    return bool(await call(kinds.VALUE, "near_step_limit", "near_step_limit", look, ANY))
