"""Keeps the version of a run's workspace in step with its journal.

A call on the workspace takes the run's one lock, works in a thread on the current version, and stores the
blobs that it has made. The version moves only when the call's record is written, and in the same commit. So a
call that fails or is cut off leaves nothing behind, and one that is recorded is never made again.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from sennit.core.activity import wake
from sennit.core.branches import left_before
from sennit.core.execution import Execution
from sennit.core.file_order import SourceMoves
from sennit.core.parallel import start_thread
from sennit.core.scope import Scope
from sennit.errors import NotDone, UsageError
from sennit.journal import kinds
from sennit.journal.blobs import Blob, save_blobs
from sennit.journal.call_tree import CallEntry
from sennit.journal.codec import Codec
from sennit.journal.file_history import LoggedChange, latest_version, logged_changes, moves_in, version_at
from sennit.journal.file_storage import run_holder
from sennit.journal.paths import is_approval
from sennit.journal.tree_changes import patched
from sennit.journal.trees import EMPTY, Trees

T = TypeVar("T")


class FilesAtHand(NamedTuple):
    """This is what a call's work gets. The work runs in a thread."""

    trees: Trees
    version: str
    stop: threading.Event
    """It is set if the call is cancelled. The workspace stays locked until the work has returned."""
    store_paths: tuple[Path, ...]
    """The store is in these files of this machine, which the work must not let out."""
    first: str
    """The run's first call found this version."""


Work = Callable[[FilesAtHand], tuple[T, str]]
"""Work gives its result, and the version after it."""


class FileSource:
    """A file source says how a workspace begins, and keeps its files for the calls that have no Runtime."""

    def __init__(self, name: str, read_first: Callable[[FilesAtHand], str]) -> None:
        """`name` tells it from others, as the path of its folder does. A run can have only one."""
        self.name, self.read_first = name, read_first
        self.trees = Trees(lambda chunks: [None] * len(chunks))
        self.version: str | None = None
        self.first: str | None = None
        self.lock = _Lock()


class _Lock:
    """Calls take this lock in turn. One that waits counts as blocked, and its timeouts stand still."""

    def __init__(self) -> None:
        self._line: deque[tuple[Scope, asyncio.Future[None]]] = deque()

    async def take(self, call: Scope) -> None:
        if self._line and (holder := self._line[0][0]) in (call, *call.ancestors()):
            raise UsageError(
                f"{holder.name!r} has used the workspace itself, so it must return before another call."
            )
        self._line.append((call, turn := call.activity.loop.create_future()))
        call.on_close(partial(self.leave, call))
        if len(self._line) > 1:
            # With no Runtime the holder may be in another run, so this one must not count as idle.
            with call.timeouts_paused():
                await (call.block(turn) if call.execution.durable else turn)

    def leave(self, call: Scope) -> None:
        self._line = deque(waiting for waiting in self._line if waiting[0] is not call)
        if self._line:
            wake(self._line[0][1])


class RunFiles:
    """These are the lock and the current version of one execution's workspace."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution
        self._source: FileSource | None = None
        self._version: str | None = None
        self._first: str | None = None
        self._lock = _Lock()
        source = execution.fork.source_calls if execution.fork.is_replay else None
        self._replayed = SourceMoves(source) if source else None

    @classmethod
    def of(cls, execution: Execution) -> Self:
        return execution.locals.get(cls) or execution.locals.add(cls(execution))

    async def work_on(self, call: Scope, source: FileSource, work: Work[T], codec: Codec | None) -> T:
        """Do a call's work on the current version. With a `codec`, a replay may reuse its source's result."""
        if (self._source or source).name != source.name:
            raise UsageError(
                f"This run uses the workspaces {source.name} and {(self._source or source).name}, and "
                "can have only one. Share one Workspace, or give the other to a child with `sennit.spawn`."
            )
        self._source = source
        self._execution.budget.allow_for_workspace()
        return await self._in_turn(call, partial(self._reuse_or_do, call, work, codec))

    async def bring_changes(self, call: Scope, effect: CallEntry) -> None:
        """Make the changes of an effect whose result this call has taken over from another run."""
        if not (moves := moves_in(effect.records())):
            return

        def apply(files: FilesAtHand) -> tuple[None, str]:
            version = files.version
            for move in moves:
                version = patched(files.trees, version, move.before, move.after)
            return None, version

        await self._in_turn(call, partial(self._do, apply), first=moves[0].before)
        if self._replayed:
            self._replayed.pass_turn([move for move in moves if move in self._replayed.all])

    async def _in_turn(
        self, call: Scope, act: Callable[[str], Awaitable[tuple[T, str]]], first: str | None = None
    ) -> T:
        await call.stop_if_dry()
        await self._execution.replay.hold_until_matched(call)
        twin = None
        if self._replayed:
            await self._replayed.wait_for_turn(call)
            twin = self._replayed.twin_of(call)
        lock = self._lock if self._execution.durable or self._source is None else self._source.lock
        await lock.take(call)
        try:
            if self._replayed and twin:
                self._replayed.pass_turn([twin])
            before = found = await self.version() or await self._begin(first)
            if self._replayed and twin and len(set(others := self._replayed.changed_before(twin))) > 1:
                _, before = await self._do(lambda files: (None, patched(files.trees, found, *others)), found)
                self._move(before)
            self._first = self._first or self._first_version(before)
            _refuse_if_not_as_approved(call, before)
            call.attach({"files": [before, before]})
            result, after = await act(before)
        except BaseException:
            lock.leave(call)
            raise

        def finish() -> None:
            call.attach({"files": [before, after]})
            self._move(after)
            lock.leave(call)

        call.before_result = finish
        return result

    def _first_version(self, current: str) -> str:
        if self._execution.durable is None and self._source:
            self._source.first = self._source.first or current
            return self._source.first
        moves = moves_in(self._execution.journal.calls.root.records())
        return moves[0].before if moves else current

    async def _reuse_or_do(
        self, call: Scope, work: Work[T], codec: Codec | None, version: str
    ) -> tuple[T, str]:
        fork = self._execution.fork
        if self._replayed and codec:
            equal = self._replayed.equal_to(call, version)
            if reused := await fork.reuse_record(call, codec, equal.record if equal else None):
                assert equal is not None
                return reused.value, equal.after
        return await self._do(work, version)

    async def version(self) -> str | None:
        """Return the current version, or None if neither the run nor its thread has had a workspace."""
        execution = self._execution
        if execution.durable is None:
            return self._source.version if self._source else None
        if self._version is None:
            found = await execution.stored(self._read_version())
            self._version = self._version or found
        return self._version

    async def _read_version(self) -> str | None:
        """A run that wakes goes on from its thread's version, which a follow-up may have moved."""
        assert self._execution.durable is not None
        store, row, _ = self._execution.durable
        trees = self._trees()
        if log := await logged_changes(store, row, await left_before(self._execution)):
            version: str | None = await asyncio.to_thread(latest_version, trees, log)
        elif self._replayed and self._replayed.all:
            version = self._replayed.all[0].before
        else:
            version = await version_at(store, row, trees) if self._execution.fork.is_copy else None
        await asyncio.to_thread(trees.save)
        return version

    async def _begin(self, first: str | None) -> str:
        if first is None:
            source = self._source
            assert source is not None
            _, first = await self._do(lambda files: (None, source.read_first(files)), EMPTY)
        self._move(first)
        return first

    def _move(self, version: str) -> None:
        """Make a version the current one, with the next commit. A copy has a log of its own."""
        execution = self._execution
        if execution.durable is None:
            assert self._source is not None
            self._source.version = version
        elif version != self._version:
            change = LoggedChange(self._version or version, version, execution.clock.now())
            execution.journal.writer.batch.kept += (change.as_entry(),)
            self._version = version

    async def _do(self, work: Work[T], version: str) -> tuple[T, str]:
        path = getattr(self._execution.durable.store, "path", None) if self._execution.durable else None
        files = FilesAtHand(
            self._trees(), version, threading.Event(), (path,) if path else (), self._first or version
        )

        def work_and_save() -> tuple[T, str]:
            outcome = work(files)
            files.trees.save()
            return outcome

        thread = asyncio.wrap_future(start_thread(work_and_save))
        try:
            # `shield` would log a cancelled command's error, with its output, from Python 3.14 on.
            await asyncio.wait([thread])
            return await self._execution.stored(thread)
        except asyncio.CancelledError:
            files.stop.set()
            while not thread.done():  # a command must be dead before the next one may begin
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([thread])
            thread.exception()
            raise

    def _trees(self) -> Trees:
        execution = self._execution
        if execution.durable is None:
            assert self._source is not None
            return self._source.trees
        store, row, _ = execution.durable

        def save(blobs: Mapping[str, Blob]) -> None:
            saving = save_blobs(store.blobs, run_holder(row), blobs, execution.clock.now())
            asyncio.run_coroutine_threadsafe(saving, execution.activity.loop).result()

        return Trees(partial(store.blobs.read, row.tenant), save)


async def version_to_approve(effect: Scope) -> dict[str, Any]:
    """Return the digest that binds an approval to the run's files, if the run has used a workspace."""
    execution = effect.execution
    if execution.durable is None:
        return {}
    # An effect that has begun under its last approval may have changed the files itself.
    if effect.entry.last_note(kinds.INTENT):
        return {_APPROVED: approved} if (approved := _last_approved(effect.entry)) else {}
    if execution.locals.get(RunFiles) is None and not moves_in(execution.journal.calls.root.records()):
        return {}
    version = await RunFiles.of(execution).version()
    return {_APPROVED: version} if version else {}


_APPROVED = "$files"


def _refuse_if_not_as_approved(call: Scope, version: str) -> None:
    """Refuse an approved effect's first use of the files if another branch has changed them since."""
    effect = next((outer for outer in (call, *call.ancestors()) if outer.kind == kinds.EFFECT), None)
    if (
        effect
        and _last_approved(effect.entry) not in (None, version)
        and not moves_in(effect.entry.records())
    ):
        raise NotDone(f"The files have changed since {effect.name!r} was approved, so it did not use them.")


def _last_approved(effect: CallEntry) -> str | None:
    approvals = [entry for key, entry in (effect.children or {}).items() if is_approval(key)]
    asked = approvals[-1].last_note(kinds.ASKED) if approvals else None
    return asked.details().get("digests", {}).get(_APPROVED) if asked else None
