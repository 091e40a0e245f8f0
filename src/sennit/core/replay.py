"""Hands results to the code in journal order, live and resumed alike, and notices changed code.

While the code has branches, results go out one at a time, and the event loop settles after each. A recorded
one also waits until every call that had begun before it has been reached again. So branches interleave as
they first did: equal calls find their own records, and a race has the same winner.
"""

import asyncio
import heapq
from collections import deque
from itertools import count

from sennit.core.activity import HOPS, Activity, Attempt, wake
from sennit.errors import Diverged
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry
from sennit.journal.records import Record


class Replay:
    """This knows which recorded calls the code has yet to reach, and whose turn it is to get a result."""

    def __init__(self, activity: Activity) -> None:
        self.delivered = 0
        """This is the number of the last record whose result the code has been given."""
        self.missing = 0
        """This many recorded calls have not been reached."""
        self.commitments: dict[CallEntry, Record] = {}
        """These missing calls hold an effect or an open question. Each comes with that record."""
        self.excused: set[CallEntry] = set()
        """An operator has let these open questions go. One that is reached after all keeps its answer."""
        self.is_under_way = False
        """Recorded results may still be on their way to the code."""
        self._is_settling = False
        self._activity = activity
        self._by_start: list[tuple[int, int, CallEntry]] = []
        """This is a heap of the expected calls that have a record, by when they began."""
        self._recorded: list[tuple[int, int, asyncio.Future[None]]] = []
        """This is a heap of the recorded results that wait for their turn, by `seq`."""
        self._new: deque[asyncio.Future[None]] = deque()
        """These results of new work wait for their turn."""
        self._held: dict[asyncio.Future[None], Attempt] = {}
        self._dead_ends: dict[Attempt, Diverged] = {}
        self._to_be_interrupted: dict[asyncio.Future[None], float] = {}
        self._until_idle: dict[asyncio.Future[None], int] = {}
        self._tie = count()

    def expect(self, call: CallEntry) -> None:
        """Expect the code of `call`, which is about to run again, to reach what is recorded inside it."""
        for entry in call.beneath(finished=False):
            self.missing += not entry.missing
            entry.missing = self.is_under_way = True
            last = entry.outcome or (entry.notes[-1] if entry.notes else None)
            if last and last.began is not None and last.kind != kinds.ABANDONED and entry not in self.excused:
                heapq.heappush(self._by_start, (last.began, next(self._tie), entry))
            # A finished call is skipped whole, so it stands for the effects inside it.
            inside = (entry, *entry.beneath(finished=True)) if entry.outcome else (entry,)
            commitment = next(filter(None, map(CallEntry.commitment, inside)), None)
            if commitment and entry not in self.excused:
                self.commitments[entry] = commitment

    def forget(self, call: CallEntry) -> None:
        """Stop expecting what is recorded inside `call`."""
        for entry in call.beneath(finished=False):
            if entry.missing:
                self.reach(entry)

    def reach(self, entry: CallEntry) -> None:
        entry.missing = False
        self.missing -= 1
        if self.commitments.pop(entry, None) and not self.commitments:
            for held in self._held:
                wake(held)
        if self._recorded:
            self._settle()

    def deliver(self, seq: int) -> None:
        """Note that the code is being given the outcome `seq`."""
        if seq > self.delivered:
            self.delivered = seq

    async def recorded_turn(self, attempt: Attempt, seq: int) -> None:
        """Wait until the recorded result `seq` may be handed back."""
        if self._recorded or self._is_crowded() or self._earlier_call_is_missing(seq):
            turn = self._activity.loop.create_future()
            heapq.heappush(self._recorded, (seq, next(self._tie), turn))
            self._settle()
            await attempt.block(turn)
        else:
            await asyncio.sleep(0)

    async def new_turn(self, attempt: Attempt) -> None:
        """Wait behind earlier results, and behind all the recorded ones that can be handed back."""
        if self._is_crowded():
            self._new.append(turn := self._activity.loop.create_future())
            self._settle()
            await attempt.block(turn)
        else:
            await asyncio.sleep(0)

    async def make_way(self, attempt: Attempt) -> None:
        """Wait before new work, since a branch that lost a race is about to be cancelled again."""
        if self.is_under_way and self._is_crowded():
            await self.new_turn(attempt)

    async def hold_until_matched(self, attempt: Attempt) -> None:
        """Hold a new effect or question until every recorded one has been reached: it may be one of them."""
        while self.commitments:
            held = self._activity.loop.create_future()
            self._held[held] = attempt
            try:
                await attempt.block(held)
            finally:
                del self._held[held]
        await self.make_way(attempt)

    async def hold_until_idle(self, attempt: Attempt, turn: "asyncio.Future[None]", rank: int) -> None:
        """Wait for `turn`. If nothing else can move, the call with the lowest rank goes on without it."""
        self._until_idle[turn] = rank
        try:
            await attempt.wait_for_the_world(turn)
        finally:
            del self._until_idle[turn]

    async def dead_end(self, attempt: Attempt, mismatch: Diverged) -> None:
        """Block for good. That is a mismatch unless the branch is cancelled, as it was in the live run."""
        self._dead_ends[attempt] = mismatch
        try:
            await attempt.block()
        finally:
            del self._dead_ends[attempt]

    async def hold_for_interruption(self, attempt: Attempt, within: float) -> None:
        """Block a call that should be cancelled within so many seconds, until `release_uninterrupted`."""
        loop = self._activity.loop
        self._to_be_interrupted[held := loop.create_future()] = loop.time() + within
        try:
            await attempt.block(held)
        finally:
            del self._to_be_interrupted[held]

    @property
    def is_held_up(self) -> bool:
        """Tell whether a result, effect or question waits for recorded calls that have not been reached."""
        return bool(self._recorded or self.commitments)

    @property
    def interruptions_due(self) -> float | None:
        """Return the time on the loop's clock by which every held call should have been cancelled."""
        return max(self._to_be_interrupted.values(), default=None)

    def release_uninterrupted(self) -> None:
        """Let the calls go on that have waited in vain to be cancelled."""
        for held in self._to_be_interrupted:
            wake(held)

    def next_missing(self) -> Record | None:
        """Return the first record of a call that the live run had begun by now, and this one has not."""
        if not self._earlier_call_is_missing(self.delivered + 1):
            return None
        entry = self._by_start[0][2]
        return entry.notes[0] if entry.notes else entry.outcome

    def pass_over(self) -> bool:
        """Give up on the missing calls that the next result waits for, and tell whether one waited."""
        if not self._recorded:
            if self._until_idle:
                wake(min(self._until_idle, key=self._until_idle.__getitem__))
                self._activity.note_move()
            return bool(self._until_idle)
        while self._earlier_call_is_missing(self._recorded[0][0]):
            heapq.heappop(self._by_start)
        self._settle()
        return True

    def divergence(self) -> Diverged | None:
        """Return the error of an idle run that holds a new call back, or never reached an open question."""
        if self._dead_ends:
            return next(iter(self._dead_ends.values()))
        lost = self._lost()
        if not lost or not (self._held or any(entry.is_open_question for entry in lost)):
            return None
        new = "; ".join(
            f"{attempt.name!r} at {attempt.entry.path}" for attempt in list(self._held.values())[:5]
        )
        return Diverged(
            f"The code no longer reaches what this run recorded: {self.passed_by()}. "
            + (f"Instead it reaches {new}. " if new else "")
            + "Undo the rename (`name=` keeps the old name), or make the arguments repeatable (take them "
            "from steps, `sennit.now()` and `sennit.uuid()`, or give `key=`), then resume. To carry on as "
            "the code is now, resume with `accept_changes`."
        )

    def passed_by(self) -> str:
        """Describe the recorded effects and open questions that the code has not reached."""
        return "; ".join(_describe(self.commitments[entry]) for entry in self._lost()[:5])

    def _lost(self) -> list[CallEntry]:
        # A call that waits for its breaker may yet reach what is inside it.
        paused = {
            entry for attempt in self._activity.timers for entry in attempt.entry.beneath(finished=True)
        }
        return [entry for entry in self.commitments if entry not in paused]

    def _is_crowded(self) -> bool:
        """Tell whether results may race: with one branch and none waiting, there is no order to keep."""
        return self._is_settling or self._activity.user_branches > 0

    def _earlier_call_is_missing(self, seq: int) -> bool:
        while self._by_start and not self._by_start[0][2].missing:
            heapq.heappop(self._by_start)
        return bool(self._by_start) and self._by_start[0][0] < seq

    def _settle(self) -> None:
        """Start handing out turns, with HOPS turns of the event loop before each."""
        if not self._is_settling:
            self._is_settling = True
            self._activity.begin_work()
            self._activity.loop.call_soon(self._hop, HOPS)

    def _hop(self, left: int) -> None:
        loop = self._activity.loop
        if left:
            loop.call_soon(self._hop, left - 1)
        elif turn := self._next_turn():
            wake(turn)
            loop.call_soon(self._hop, HOPS)
        else:
            self._is_settling = False
            self.is_under_way = self.missing > 0
            self._activity.end_work()

    def _next_turn(self) -> "asyncio.Future[None] | None":
        recorded = self._recorded
        while recorded and (recorded[0][2].done() or not self._earlier_call_is_missing(recorded[0][0])):
            if not (turn := heapq.heappop(recorded)[2]).done():
                return turn
        while self._new:
            if not (turn := self._new.popleft()).done():
                return turn
        return None


def _describe(record: Record) -> str:
    if record.kind == kinds.ASKED:
        return f"the question {record.details()['question']} at {record.path}"
    if record.kind == kinds.FILES:
        return f"the change of files by {record.name!r} at {record.path}"
    if record.kind == kinds.SPAWN:
        return f"the child {record.name!r} at {record.path}"
    return f"the effect {record.name!r} at {record.path}"
