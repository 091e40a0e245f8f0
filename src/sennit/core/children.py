"""`spawn` starts a child run, which its parent may wait for without staying in memory.

A child is stored by the same commit as the record of its `spawn`, so there is one child whatever crashes. The
store tells the parent when it has ended.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, TypeVar, cast

from sennit.core.awaiting import never_true
from sennit.core.budgets import DEFAULT_BOUNDS
from sennit.core.calls import call
from sennit.core.child_index import ChildIndex
from sennit.core.effects.family_doubts import family_of
from sennit.core.effects.sagas import is_spawned_in_saga, open_sagas
from sennit.core.execution import Durable
from sennit.core.family_limits import binds_the_run, share_with_a_child
from sennit.core.limits import Limits, bounds_of, check_limits
from sennit.core.new_runs import NewRun
from sennit.core.questions import QuestionSpec
from sennit.core.runnable import Runnable
from sennit.core.scope import Scope, current_scope
from sennit.core.waiting import durable_scope, fails_unless_awaited, refuse_inside_effect
from sennit.errors import ChildCancelled, Diverged, InvalidValue, Rejected, UsageError
from sennit.journal import kinds
from sennit.journal.codec import ANY, Codec, codec, shown
from sennit.journal.details import Details, Family
from sennit.journal.digest import digest
from sennit.journal.failure import Failure
from sennit.journal.file_storage import Files, holders_of
from sennit.journal.folds import final_value
from sennit.journal.paths import key_of
from sennit.journal.records import dumps
from sennit.journal.series import latest_in_series, latest_of, signal_latest
from sennit.journal.store import RunRow, Signal
from sennit.journal.stored import read_value
from sennit.journal.trace_ids import span_id, trace_id

Out = TypeVar("Out")

MAX_GENERATIONS = 16
COPY_POLL = 5.0
"""A fork is not told when a child of its source ends, so it looks at this interval, in seconds."""


@dataclass(frozen=True)
class Child(Generic[Out]):
    """A child is a run that `spawn` has started. Its parent can keep this handle in any state or result."""

    id: str
    name: str

    @never_true
    async def result(self) -> Out:
        """Wait for the child to end, and return its output or raise its error.

        If that error makes this run or a call in it fail, the next attempt resumes the child.
        """
        scope = durable_scope("`child.result`")
        refuse_inside_effect(scope, f"waits for the child {self.name!r}")
        job = scope.execution.worker.runnables.get(self.name)
        output = job.output_codec if job else ANY
        key = f"child:{digest(self.id, 'a child')}"
        return cast(Out, await call(kinds.CHILD, self.name, key, partial(_result, self, output), output))

    @never_true
    async def cancel(self) -> None:
        """Cancel the child with its own children, unless it is done, and wait until it has ended."""
        refuse_inside_effect(durable_scope("`child.cancel`"), f"cancels the child {self.name!r}")
        await call(
            kinds.CANCEL, self.name, f"cancel:{digest(self.id, 'a child')}", partial(_cancel, self), ANY
        )


@fails_unless_awaited
async def spawn(
    job: Runnable[Any, Out], input: Any = None, limits: Limits | None = None, detached: bool = False
) -> Child[Out]:
    """Start `job` as a run of its own, which any worker may take, and return as soon as it is stored.

    The child has this run's tenant, caller and context, and the limits that the user set cover them both.
    It is cancelled with this run, unless it is `detached`.
    """
    scope = durable_scope("`spawn`")
    job = scope.execution.worker.resolve(job)
    check_limits(limits)
    identity = digest(input, job.name)
    start = partial(_start, job, input, limits, detached, identity)
    key = f"spawn:{key_of(job.name)}:{identity}"
    if job.was:
        old = f"spawn:{key_of(job.was)}:{identity}"
        key = old if scope.entry.find(f"{old}#1") else key
    run_id = await call(kinds.SPAWN, job.name, key, start, codec(str), was=job.was)
    return Child(run_id, job.name)


async def _start(
    job: Runnable[Any, Any], input: Any, limits: Limits | None, detached: bool, identity: str
) -> str:
    scope = current_scope("`spawn`")
    execution, row = scope.execution, _durable(scope).row
    if reused := await execution.fork.reuse_outcome(scope, codec(str), "child"):
        return cast(str, reused.value)
    generation = row.first.details().get("family", {}).get("generation", 0) + 1
    if generation > MAX_GENERATIONS:
        raise UsageError(
            f"The child {job.name!r} would be nested more than {MAX_GENERATIONS} runs deep. Give the "
            "recursion an end. To go on and on, use `sennit.continue_as_new`."
        )
    if execution.fork.is_isolated:
        await _ask_to_start(job, input)
    await execution.replay.hold_until_matched(scope)
    new = await NewRun.prepare(scope, job, input)
    family: Family = {
        "generation": generation,
        "root": family_of(row),
        "accounts": await share_with_a_child(scope),
        "span": [f"{trace_id(row):x}", f"{span_id(row, scope.entry.path):x}"],
        "spawned_as": identity,
        "is_detached": bool(detached),
        "is_in_saga": not detached and (bool(open_sagas.get()) or is_spawned_in_saga(execution)),
    }
    # A count that the user has lifted is lifted for the whole family.
    bounds = {name: None for name in DEFAULT_BOUNDS if execution.budget.given.get(name, 0) is None}
    bounds_of_child = bounds | (bounds_of(limits, execution.clock.now()) if limits else {})
    details: Details = {"family": family, "limits": bounds_of_child}
    details["doubts_from"] = ChildIndex.of(execution).follow(job.name, identity, scope)
    original = execution.original or row
    child = new.row(
        execution, details, parent=execution.run_id, root_thread=original.thread or original.root_thread
    )
    _add_to_next_commit(scope, child)
    return child.id


def _add_to_next_commit(scope: Scope, child: RunRow) -> None:
    """Nothing may be awaited after this, so that the call's record goes into the same commit."""
    execution = scope.execution
    for budget in scope.budgets():
        budget.spent.children += 1
    scope.attach({"usage": {"children": 1}})
    ChildIndex.of(execution).ids.add(child.id)
    batch = execution.journal.writer.batch
    batch.submitted += (child,)
    batch.usage = dumps(execution.budget.spent.amounts())
    scope.on_close(execution.worker.look_for_work)


async def _ask_to_start(job: Runnable[Any, Any], input: Any) -> None:
    prompt = f"This run is a copy, and its source has no such child. Start {job.name} for real?"
    about = shown(input, f"the input of {job.name!r}")
    chinese = f"此运行是副本，原运行中没有这个子运行。是否真实发起 {job.name}？"
    notes = {"translations": {"zh": {prompt: chinese}}}
    question = QuestionSpec("approval", prompt, codec(bool), about, is_reusable=False, notes=notes)
    if not await question.ask_at("for-real"):
        raise Rejected(f"{job.name!r} was not to be started from a copy of a run")


async def _result(child: Child[Any], output: Codec) -> Any:
    scope = current_scope("`child.result`")
    execution, store = scope.execution, _durable(scope).store
    scope.attach({"input": {"child": child.id}})
    if reused := await execution.fork.reuse_outcome(scope, output, "child's result"):
        return reused.value
    row = await _until_ended(scope, child)
    reported = scope.entry.last_note(kinds.ERROR)
    is_stale = reported and reported.details().get("child", {}).get("seq") == row.last.seq
    if is_stale and row.status == "failed" and row.parent == execution.run_id:
        await _signal(scope, row, "resume")
        row = await _until_ended(scope, child)
    if row.status != "done":
        raise await _error_of(scope, child, row)
    if marks := (details := row.last.details()).get("private"):
        scope.attach({"private": marks})
    text, _ = await execution.stored(final_value(store, row))
    try:
        with Files(store, holders_of(row), execution.clock.now).in_use():
            return read_value(output, text, details, f"the output of the child {child.id}")
    except InvalidValue as error:
        await scope.halt(
            Diverged(f"{error} Put the old type back, or give a new field a default, then resume.")
        )


async def _error_of(scope: Scope, child: Child[Any], row: RunRow) -> Exception:
    if row.status == "cancelled":
        # This run's own cancel may be the reason, and then its code must not handle that as a failure.
        await scope.execution.stored(scope.execution.inbox.refresh())
        if scope.execution.inbox.cancel:
            await scope.halt()
        error: Exception = ChildCancelled(f"The child {child.id} of {child.name!r} was cancelled.")
    elif binds_the_run(scope.execution, error := Failure.decode(row.last.value).rebuild()):
        await scope.halt(error)  # as at any limit of the run, which its code cannot catch
    ChildIndex.of(scope.execution).give_up(scope, row)
    return error


async def _cancel(child: Child[Any]) -> None:
    scope = current_scope("`child.cancel`")
    scope.attach({"input": {"child": child.id}})
    if await scope.execution.fork.reuse_outcome(scope, ANY, "cancel"):
        return  # an export does not have the child
    row = await _read(scope, child)
    if row.parent == scope.execution.run_id:  # a copy leaves its source's children alone
        await _signal(scope, row, "cancel")
        # One that fails while it undoes its sagas needs a person, whom this does not wait for.
        row = await _until_ended(scope, child)
        if row.status != "done":
            ChildIndex.of(scope.execution).give_up(scope, row)


async def _signal(scope: Scope, child: RunRow, kind: Literal["cancel", "resume"]) -> None:
    execution = scope.execution
    await scope.stop_if_dry()
    await execution.stored(signal_latest(_durable(scope).store, child, Signal(kind, by=execution.run_id)))
    execution.worker.look_for_work(is_signal=True)


async def _until_ended(scope: Scope, child: Child[Any]) -> RunRow:
    """Return the child's row once it is done, failed or cancelled."""
    execution = scope.execution

    async def look() -> RunRow | None:
        if await execution.stored(ChildIndex.of(execution).is_known_to_be_unfinished(child.id)):
            return None
        row = await _read(scope, child)
        return row if row.ended_at is not None else None

    while True:
        until = execution.clock.now() + COPY_POLL if execution.fork.is_copy else None
        if row := await execution.inbox.wait_for_notice(scope, "ended", child.id, look, until):
            return row


async def _read(scope: Scope, child: Child[Any]) -> RunRow:
    """Return the row of a child, or of its latest successor."""
    execution, (store, own, _) = scope.execution, _durable(scope)
    row = await execution.stored(store.run(child.id))
    row = await execution.stored(
        latest_of(store, row) if row else latest_in_series(store, own.tenant, child.id)
    )
    if row is None:
        await scope.halt(Diverged(f"The child {child.id} of {child.name!r} is no longer in the store."))
    if row.tenant != own.tenant or not (
        row.parent == execution.run_id or (row.parent and execution.fork.is_copy)
    ):
        raise UsageError(
            f"Run {child.id} is not a child of this run, and only the run that spawned a child can await or "
            "cancel it. To tell any other run, publish an event."
        )
    return row


def _durable(scope: Scope) -> Durable:
    assert scope.execution.durable is not None
    return scope.execution.durable
