"""Defines the call whose code is running now, through which that code reaches its run."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import NoReturn, Self

from sennit.core.activity import Attempt
from sennit.core.budgets import Budget, limit_blocks
from sennit.core.execution import Execution
from sennit.core.speakers import Speaker, voice_details
from sennit.errors import UsageError
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry
from sennit.journal.details import Details, VoiceDetails
from sennit.journal.kinds import RecordKind
from sennit.journal.records import Record

current: ContextVar["Scope | None"] = ContextVar("sennit_scope", default=None)
ambient_labels: ContextVar[frozenset[str]] = ContextVar("sennit_labels", default=frozenset())
"""These label the private value that the current calls work on. Readers of their records need them all."""
earlier_attempts: ContextVar[Sequence[tuple[CallEntry, Collection[str]]]] = ContextVar(
    "sennit_earlier_attempts", default=()
)
"""The work in hand was tried before in these calls, as when a crew's reviewer has sent it back.

Each comes with the names of the effects in it that are other functions this time.
"""

if hasattr(os, "register_at_fork"):  # a process that a step forks has none of the run's event loop
    os.register_at_fork(after_in_child=lambda: current.set(None))


class StoppedCalls(list[str]):
    """These name the new calls at which a dry run has stopped."""


class Scope(Attempt):
    """A scope is an attempt with its execution, so that it can write records and spend from the budgets."""

    __slots__ = ("execution", "speaker")

    voices: frozenset[str] | None = None
    """These names may speak to the end user inside this call. With None, the call around it decides."""

    def __init__(
        self,
        execution: Execution,
        parent: Self | None,
        entry: CallEntry,
        kind: RecordKind,
        name: str,
        began: int | None = None,
    ) -> None:
        self.execution = execution
        self.speaker: Speaker | None = None
        """It is set if this call itself speaks to the end user."""
        Attempt.__init__(self, execution.activity, parent, entry, kind, name, began)

    def write(self, kind: RecordKind, value: str = "null", details: Details | None = None) -> Record:
        """Add a record about this call to the next commit."""
        if self.digest:
            details = {**(details or {}), "digest": self.digest}
        if labels := ambient_labels.get():
            details = {**(details or {}), "veil": sorted(labels)}
        may_speak = self.speaker or (self.parent and self.parent.speaker)
        if may_speak and kind.ends_call and (voice := self._voice(kind, value)):
            details = {**(details or {}), "voice": voice}
        journal = self.execution.journal
        return journal.write(self.entry, kind, self.name, value, details, self.started, self.began)

    @property
    def for_speaker(self) -> Speaker | None:
        """Return the speaker that made this call at a position. The calls of its hooks have none."""
        return self.parent.speaker if self.parent and self.began is None else None

    def _voice(self, outcome: RecordKind, value: str) -> VoiceDetails | None:
        """Return what this call's outcome is to the end user, if anything."""
        if self.speaker:
            return voice_details("answer", self.speaker.of_answer(), self.speaker.labels)
        if (speaker := self.for_speaker) is None:
            return None
        position = self.entry.path.rpartition("/")[2]
        if self.kind is kinds.MODEL:
            tools = speaker.of_reply(position, None if outcome is kinds.ERROR else value)
            return voice_details("reply", tools, speaker.labels)
        return voice_details("tool", tools, speaker.labels) if (tools := speaker.of_call(position)) else None

    async def commit(self) -> None:
        """Return once everything that the run has written is stored."""
        if saving := self.execution.journal.writer.commit():
            await saving

    async def stop_if_dry(self) -> None:
        """Block for good in a dry run, which does no new work."""
        while self.execution.is_dry:
            self.execution.locals.of(StoppedCalls).append(self.name)
            await self.block()

    def budgets(self) -> tuple[Budget, ...]:
        """Return the run's budget, and those of the `with Limits` blocks around this call."""
        return (self.execution.budget, *limit_blocks.get())

    async def refuse(self, budget: Budget, limit: str) -> NoReturn:
        """Halt the run at its own limit. That of a `with Limits` block raises, and may be caught."""
        is_the_runs = budget is self.execution.budget
        error = budget.reached(limit, self.name, of_run=is_the_runs)
        if is_the_runs:
            await self.halt(error)
        raise error


def private_to(labels: Collection[str]) -> AbstractContextManager[None]:
    """Hide all that is recorded inside the block from readers who lack one of the labels."""
    return _with_labels(labels) if labels else _NO_CHANGE


_NO_CHANGE = nullcontext()


@contextmanager
def _with_labels(labels: Collection[str]) -> Iterator[None]:
    token = ambient_labels.set(ambient_labels.get().union(labels))
    try:
        yield
    finally:
        ambient_labels.reset(token)


def current_scope(needed_by: str) -> Scope:
    if (scope := current.get()) is None:
        raise UsageError(f"{needed_by} works only inside a run. Call it from a flow, a step or a node.")
    return scope
