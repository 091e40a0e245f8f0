"""`continue_as_new`: a loop that lasts for months sheds its journal by becoming a new run."""

from typing import Any, NamedTuple, NoReturn

from sennit.core.awaiting import never_true
from sennit.core.calls import call
from sennit.core.effects.sagas import open_sagas
from sennit.core.new_runs import NewRun
from sennit.core.scope import current_scope
from sennit.core.waiting import durable_scope, refuse_inside_effect
from sennit.errors import UsageError
from sennit.journal import kinds
from sennit.journal.codec import ANY, Codec


class SuccessorInput(NamedTuple):
    """A run that has one encodes its successor's input with this codec, and not with its runnable's."""

    codec: Codec


@never_true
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
        runnable = execution.worker.runnables[execution.durable.row.name]
        own = execution.locals.get(SuccessorInput)
        execution.locals.add(await NewRun.prepare(scope, runnable, input, own.codec if own else None))
        await scope.halt()

    await call(kinds.VALUE, "continue_as_new", "continue_as_new", stop, ANY)
    raise AssertionError("unreachable")


@never_true
async def near_step_limit() -> bool:
    """Tell whether the run has taken four fifths of its steps, so that it is time to `continue_as_new`."""

    async def look() -> bool:
        budget = current_scope("`near_step_limit`").execution.budget
        return budget.spent.steps >= budget.many_steps

    return bool(await call(kinds.VALUE, "near_step_limit", "near_step_limit", look, ANY))
