"""Holds signals from outside a run until a recorded call moves them into the journal."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar

from sennit.core.activity import Activity, Attempt, wake
from sennit.core.writer import Writer
from sennit.journal.store import Signal, Store

T = TypeVar("T")


class Inbox:
    """An inbox has the answers, messages and commands that one execution has read from the store."""

    def __init__(self, store: Store | None, run_id: str, activity: Activity, writer: Writer) -> None:
        self.seen = 0
        self.answers: dict[str, Signal] = {}
        self.messages: list[Signal] = []
        self.cancel: Signal | None = None
        """This cancel has interrupted the execution."""
        self.on_command: Callable[[Signal], None] = lambda _: None
        """It gets cancels and resumes."""
        self._store, self._run_id, self._activity, self.writer = store, run_id, activity, writer
        self._waiting: dict[str, asyncio.Future[None]] = {}
        self._watching: dict[tuple[str, str], set[asyncio.Future[None]]] = {}
        """This has the calls that each notice wakes, by its kind and value."""

    async def refresh(self) -> None:
        for signal in await self._store.inbox(self._run_id, self.seen) if self._store else ():
            # What arrives too late stays unseen, so that the store queues the run again.
            if signal.number <= self.seen or self._activity.unwinding:
                continue
            self.seen = signal.number
            self._activity.note_move()
            if signal.question_id:
                self.answers[signal.question_id] = signal
                if waiting := self._waiting.get(signal.question_id):
                    wake(waiting)
            elif signal.is_notice:
                # It need not be kept, because a call that comes later looks for itself before it waits.
                self.consume(signal)
                self.notify(signal.kind, signal.value)
            elif signal.kind == "message":
                self.messages.append(signal)
            else:
                self.on_command(signal)

    async def wait(self, question: Attempt, question_id: str, until: float | None) -> None:
        """Block a question's call until a signal for it has come, or until a time."""
        self._waiting[question_id] = answered = self._activity.loop.create_future()
        try:
            await question.wait_for_the_world(answered, until)
        finally:
            del self._waiting[question_id]

    def wake_questions(self) -> None:
        """Have the open questions look again for an answer, and at the time."""
        for waiting in self._waiting.values():
            wake(waiting)

    async def wait_for_notice(
        self,
        call: Attempt,
        kind: Literal["published", "ended"],
        value: str,
        look: Callable[[], Awaitable[T | None]],
        until: float | None,
    ) -> T | None:
        """Call `look` now and after each such notice, until it finds something or the time has come."""
        while True:
            # Before looking, so that a notice which comes meanwhile is not missed.
            watching = self._watching.setdefault((kind, value), set())
            watching.add(noticed := self._activity.loop.create_future())
            try:
                is_late = until is not None and self._activity.clock.now() >= until
                if (found := await look()) is not None or is_late:
                    return found
                await call.wait_for_the_world(noticed, until)
            finally:
                watching.remove(noticed)
                if not watching:
                    del self._watching[kind, value]

    def notify(self, kind: str, value: str) -> None:
        """Have the calls that wait for such a notice look again."""
        for watching in self._watching.get((kind, value), ()):
            wake(watching)

    @property
    def awaits_children(self) -> bool:
        return any(kind == "ended" for kind, _ in self._watching)

    def take_messages(self) -> list[Signal]:
        messages, self.messages = self.messages, []
        for message in messages:
            self.consume(message)
        return messages

    def consume(self, signal: Signal) -> None:
        """Drop a signal in the same commit as the next record, which must hold what it said."""
        self.answers.pop(signal.question_id, None)
        self.writer.batch.consumed += (signal.number,)
