"""Carries out a caller's changes to runs: it checks the right to each, stores it, and wakes the worker."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sennit.core.answers import fitting_answer
from sennit.core.caller import Caller, check_name, label_set
from sennit.core.clock import Clock, Moment, moment
from sennit.core.limits import Limits, bounds_of, check_limits
from sennit.core.run_info import details_of_start
from sennit.core.runnable import Runnable
from sennit.errors import AlreadyAnswered, Conflict, UsageError, check_choice
from sennit.journal.blobs import copy_holds
from sennit.journal.codec import check_size, shown
from sennit.journal.exact import notes_on
from sennit.journal.file_storage import Files, InlineFiles, holders_of, run_holder
from sennit.journal.private import redact
from sennit.journal.records import dumps
from sennit.journal.run_ids import new_run_id, public_id
from sennit.journal.sent import message_for
from sennit.journal.series import signal_latest
from sennit.journal.store import Filter, RunRow, Signal, Store, ThreadMoved
from sennit.runtime import access
from sennit.runtime.copy_checks import CopyChecks
from sennit.runtime.ending import cancel_descendants, cancel_idle
from sennit.runtime.families import may_have_children
from sennit.runtime.files import uploads_of, with_uploads
from sennit.runtime.forks import Effects, ForkBuilder
from sennit.runtime.notifications import Observer, notify_observers
from sennit.runtime.replacing import cancel_replaced_children, plan_branch
from sennit.runtime.services import BackgroundServices
from sennit.runtime.submission import new_run
from sennit.runtime.threads import Threads

IfBusy = Literal["queue", "reject", "cancel"]


@dataclass
class RunCommands:
    """These are the changes that one caller may make. Each returns once it is stored.

    The methods of `Runtime` with the same names explain the arguments.
    """

    _store: Store
    _clock: Clock
    _services: BackgroundServices
    _observers: Sequence[Observer]
    _caller: Caller | None
    _tenant: str | None

    async def start(
        self,
        target: Runnable[Any, Any],
        input: Any,
        thread: str | None,
        id: str | None,
        limits: Limits | None,
        if_busy: IfBusy,
        priority: int,
        context: Mapping[str, Any] | None,
        replacing: str | None,
        at: Moment | None,
    ) -> RunRow:
        """Queue a new run and return its row, or return the run that has this id already."""
        caller, now = self._caller, self._clock.now()
        check_choice(if_busy, "`if_busy`", IfBusy)
        run_id = new_run_id() if id is None else check_name(id, "A run's id")
        thread = None if thread is None else check_name(thread, "A thread")
        replacing = None if replacing is None else check_name(replacing, "`replacing`")
        with Files(self._store, (), self._clock.now).in_use() as files:
            encoded = target.input_codec.encode(input, f"the input of {target.name!r}")
        if not isinstance(priority, int) or isinstance(priority, bool) or abs(priority) > 1000:
            raise UsageError(f"`priority` is {priority!r}. Give a whole number from -1000 to 1000.")
        check_limits(limits)
        tenant = access.tenant_to_write(caller, self._tenant)
        begins_at = now if at is None else max(moment(at, now, "`at`"), now)
        bounds = bounds_of(limits, begins_at) if limits else None
        details = details_of_start(caller, context) | ({"replacing": replacing} if replacing else {})
        if begins_at > now:
            details["not_before"] = begins_at
        key = run_id if id is None else await access.key_for(self._store, tenant, run_id)
        new = new_run(
            key,
            target.name,
            encoded.json,
            encoded.marks,
            tenant,
            now,
            thread=thread,
            owner=access.author(caller),
            limits=bounds,
            priority=priority,
            exact=notes_on(encoded.value),
            more=details,
        )._replace(wake_at=details.get("not_before"))
        if_own = thread is not None and caller is not None and not caller.is_operator
        if files.unsaved and await self._store.run(key) is None:
            await files.save(run_holder(new))
        terms = {"if_idle": if_busy == "reject", "if_own": if_own, "id_is_chosen": id is not None}
        row = await self._submit(new, replacing, terms)
        await self._check_is_same_job(row, new, target)
        if if_busy == "cancel" and row.status == "queued":
            await self._cancel_ahead_of(row)
        self._services.poke()
        return row

    async def answer(self, question_id: str, value: Any, author: str | None, name: str | None) -> None:
        """Close an open question with a value that fits its schema."""
        question, run = await access.find_question(self._store, question_id, self._caller)
        late = question.expires_at is not None and question.expires_at <= self._clock.now()
        if question.state == "open" and not late:
            with self._files_for(run).in_use() as files:
                answer = fitting_answer(with_uploads(value), question, f"the answer to {question_id}")
            await files.save(run_holder(run))
            signal = Signal("answered", question_id, answer, author, at=self._clock.now(), by_name=name)
            if await self._signal(run, signal):
                return
            question, _ = await access.find_question(self._store, question_id, None)
        state = "expired" if question.state == "open" else question.state
        raise AlreadyAnswered(f"Question {question_id} is {state} already, so this answer was not taken.")

    async def resume(self, run_id: str, limits: Limits | None, accept_changes: bool) -> RunRow:
        """Leave a resume in the run's inbox, and return the row as it was before."""
        row = await self._find_to_change(run_id)
        if accept_changes or limits:
            access.require_operator(self._caller, "change a run's limits or accept changed code")
        began_at = row.first.details().get("not_before", row.first.at / 1e6)
        bounds = bounds_of(limits, began_at) if limits else {}
        command = dumps({"limits": bounds, "accept_changes": accept_changes})
        if not await self._signal(row, Signal("resume", value=command, by=access.author(self._caller))):
            raise Conflict(f"Run {run_id} has ended, so it cannot be resumed. Start a new run.")
        return row

    async def cancel(self, run_id: str) -> RunRow:
        """End an idle run, or ask its worker to, and return the row as it was before."""
        await self._cancel(row := await self._find_to_change(run_id))
        return row

    async def delete_thread(self, thread: str) -> None:
        """Hide a thread from its user, and cancel its runs that wait for that user."""
        await Threads(self._store, self._caller, self._tenant).delete(thread, self._cancel)

    async def send(self, run_id: str, message: Any) -> None:
        """Leave a message in the run's inbox, without its private fields."""
        row = await self._find_to_change(run_id)
        with InlineFiles(self._store, [uploads_of(row.tenant, self._caller)], self._clock.now).in_use():
            value = check_size(dumps(redact(*shown(with_uploads(message), "the message"), ())), "the message")
        if not await self._signal(
            row, message_for(row, value, access.author(self._caller), self._clock.now())
        ):
            raise Conflict(f"Run {run_id} has ended, so the message was not taken. Start a new run with it.")

    async def fork(
        self, run_id: str, at: int, state: Mapping[str, Any] | None, effects: Effects, id: str | None
    ) -> RunRow:
        """Queue a fork, and return its row."""
        source, builder = await self._begin_fork(run_id, effects)
        with self._files_for(source).in_use() as files:
            await builder.fork(at, with_uploads(state), self._checks_for(source), self._store)
        return await self._submit_fork(source, builder, files, id)

    async def replay(
        self,
        run_id: str,
        replace: Mapping[str, Any],
        rerun: Collection[str],
        effects: Effects,
        offline: bool,
        id: str | None,
    ) -> RunRow:
        """Queue a replay, and return its row."""
        source, builder = await self._begin_fork(run_id, effects, offline=offline)
        checks, clearance = self._checks_for(source), access.clearance(self._caller)
        with self._files_for(source).in_use() as files:
            builder.replay(with_uploads(replace), label_set(rerun), checks, clearance)
        return await self._submit_fork(source, builder, files, id)

    async def _submit(self, new: RunRow, replacing: str | None, terms: dict[str, Any]) -> RunRow:
        """Store a run. If it replaces another, the same transaction takes the thread back."""
        if replacing is None:
            return await self._store.submit(new, **terms)
        if replacing == public_id(new.id):
            raise UsageError(f"`id` and `replacing` are both {replacing!r}. Give the new run its own id.")
        while (row := await self._store.run(new.id)) is None:
            plan = await plan_branch(self._store, new, replacing, self._caller)
            try:
                row = await self._store.submit(new, branch=plan.branch, **terms)
            except ThreadMoved:
                continue
            # Workers would see to all this after a crash, but most can end without waiting for one.
            if row.first == new.first:
                for left in plan.unfinished:
                    await self._end_if_idle(left)
                await cancel_replaced_children(self._store, row, self._clock.now())
            break
        return row

    async def _check_is_same_job(self, stored: RunRow, new: RunRow, target: Runnable[Any, Any]) -> None:
        """Refuse a start whose id belongs to an earlier run that this caller cannot have meant."""
        run_id, caller = public_id(new.id), self._caller
        if stored.name not in (target.name, target.was) or not access.controls(caller, stored):
            raise Conflict(f"The id {run_id!r} belongs to a run of something else. Choose another.")
        if stored.first.hash != new.first.hash and await access.is_deleted_for(self._store, caller, stored):
            raise Conflict(f"The id {run_id!r} belongs to a run on a deleted thread. Choose another.")

    async def _find_to_change(self, run_id: str) -> RunRow:
        return await access.find_latest(self._store, run_id, self._caller, self._tenant)

    async def _begin_fork(self, run_id: str, effects: Effects, **details: Any) -> tuple[RunRow, ForkBuilder]:
        row = await access.find_run(self._store, run_id, self._caller, tenant=self._tenant)
        access.require_operator(self._caller, "fork or replay a run")
        check_choice(effects, "`effects`", Effects)
        details |= {"effects": effects, "by": access.author(self._caller)}
        return row, ForkBuilder(row, await self._store.records(row.id), self._clock.now(), details)

    def _checks_for(self, source: RunRow) -> CopyChecks:
        return CopyChecks(self._services.state.runnables.get(source.name))

    async def _submit_fork(
        self, source: RunRow, builder: ForkBuilder, files: Files, id: str | None
    ) -> RunRow:
        """Store a copy, or return the one that an equal request with this `id` has made."""
        if id is None:
            return await self._store_fork(source, builder, files, builder.copy_id(None), id_is_chosen=False)
        copy_id = builder.copy_id(check_name(id, "A copy's `id`"))
        key = await access.key_for(self._store, source.tenant, check_name(copy_id, "A copy's whole id"))
        row = await self._store.run(key)
        row = row or await self._store_fork(source, builder, files, key, id_is_chosen=True)
        stored = await self._store.records(key, len(builder.records) - 1, 1)
        if not builder.is_same_copy(stored[0] if stored else None):
            raise Conflict(f"The copy {copy_id} was made with other changes. Give this one another `id`.")
        return row

    async def _store_fork(
        self, source: RunRow, builder: ForkBuilder, files: Files, key: str, *, id_is_chosen: bool
    ) -> RunRow:
        row, state, worker = builder.row(key), self._services.state, self._services.worker
        if builder.models:
            state.models[row.id] = builder.models
        await files.save(run_holder(row))
        await copy_holds(self._store.blobs, run_holder(source), run_holder(row), self._clock.now())
        await self._store.submit(row, records=builder.records, id_is_chosen=id_is_chosen)
        if builder.models and worker and row.name in state.runnables:  # no other process has the models
            await worker.take([row.id])
        self._services.poke()
        return row

    def _files_for(self, run: RunRow) -> Files:
        """Return the storage for what a caller gives to a run. Trusted code may also name the run's files."""
        holders = [uploads_of(run.tenant, self._caller), *(() if self._caller else holders_of(run))]
        return Files(self._store, holders, self._clock.now)

    async def _signal(self, row: RunRow, signal: Signal) -> bool:
        taken = await signal_latest(self._store, row, signal)
        self._services.poke(is_signal=True)
        return taken

    async def _cancel_ahead_of(self, row: RunRow) -> None:
        """Cancel the caller's earlier runs on the stored run's thread, which a repeated start may misname."""
        if row.thread is None:
            return
        for status in ("queued", "running"):
            where = Filter(row.tenant, row.thread, status=status, after=row.id)
            for earlier in await self._store.runs(where):
                if access.controls(self._caller, earlier):
                    await self._cancel(earlier)

    async def _cancel(self, row: RunRow) -> None:
        await self._end_if_idle(row)
        await self._signal(row, Signal("cancel", by=access.author(self._caller)))

    async def _end_if_idle(self, row: RunRow) -> None:
        by = access.author(self._caller)
        if may_have_children(row):
            # The signal comes first, so that a worker finishes the job if this process dies half way.
            await signal_latest(self._store, row, Signal("cancel", by=by))
            await cancel_descendants(self._store, row, by, self._clock.now())
            row = await access.row_at(self._store, row.id)
        if record := await cancel_idle(self._store, row, by, self._clock.now()):
            notify_observers(self._observers, row, [record])
            self._services.notifier.released(row.id)
