"""Decides when a run can go no further for now, so that it may end or leave memory.

The run counts its open calls that are working. That count is certain only for the branches that Sennit made:
the user's own tasks and timers are out of its sight, and get some time to show that they are still moving.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from sennit.core.activity import spin
from sennit.core.asyncio_timers import AsyncioTimers, Timer
from sennit.core.scope import Scope

GRACE = 0.1
"""The user's tasks may stay out of sight for this many seconds before the run counts as blocked."""
LONG_GRACE = 1.5
"""It applies when a known branch is between calls or part of the journal has not been reached."""
TIME_FOR_TIMERS = 5.0
"""A run that could leave memory stays this many seconds in all for the code's own asyncio timers."""
SECONDS_PER_RECORD = 0.0002
"""A parent stays in memory for the next child's end a few times as long as it would take to resume."""
SHORTEST_STAY, LONGEST_STAY = 0.02, 5.0


class IdleDetector:
    """This watches one execution's activity, and nudges a resumed run that could still move."""

    def __init__(self, root: Scope) -> None:
        self._root, self._execution, self._activity = root, root.execution, root.activity
        self._loop = root.activity.loop
        self._time_for_timers = TIME_FOR_TIMERS

    async def wait(self) -> None:
        """Return once the run has ended, is interrupted, or has nothing left to do but wait."""
        execution = self._execution
        while not self._activity.interrupted:
            idle_since = self._loop.time()
            if self._activity.busy:
                await self._activity.until_poked()
            elif self._activity.stopping and not self._root.children:
                return
            elif not await self._stays_still():
                continue
            elif self._activity.stopping or self._activity.handing_over:
                return
            elif await self._replay_moves_it() or await self._asyncio_timers_move_it(idle_since):
                continue
            elif execution.durable and not execution.is_dry and (timer := self._next_timer(_is_users)):
                self._activity.stop(timer.would_be_lost())
            elif mismatch := execution.replay.divergence():
                self._activity.stop(mismatch)
            elif execution.durable:
                if not await self._children_move_it():
                    return
            else:
                await self._activity.until_poked()

    async def _stays_still(self) -> bool:
        moves = self._activity.moves
        await spin()
        if self._activity.has_had_user_branches and self._is_unmoved_since(moves):
            in_calls = {scope.task for scope in (self._root, *self._root.descendants())}
            await self._wait_for_a_move(
                LONG_GRACE if self._execution.replay.missing or self._activity.branches - in_calls else GRACE
            )
        return self._activity.moves == moves and not self._activity.busy

    async def _replay_moves_it(self) -> bool:
        """Give a resumed run the time to do what the live one did, and then stop expecting it."""
        replay, moves, now = self._execution.replay, self._activity.moves, self._loop.time()
        if replay.is_held_up and await self._timers_move_it(
            now + TIME_FOR_TIMERS, lambda timer: timer.is_sleep
        ):
            return True
        if replay.pass_over():
            return True
        if (due := replay.interruptions_due) is None:
            return False
        if AsyncioTimers.of(self._execution).are_visible:
            await self._timers_move_it(due + GRACE, lambda _: True)
        else:
            await self._wait_for_a_move(due + GRACE - now)
        if self._is_unmoved_since(moves):
            replay.release_uninterrupted()
        return True

    async def _children_move_it(self) -> bool:
        """Keep a large parent while its children end one soon after another, or each would cost a resume."""
        execution, moves = self._execution, self._activity.moves
        stay = min(
            SECONDS_PER_RECORD * (execution.journal.last.seq if execution.journal.last else 0), LONGEST_STAY
        )
        if stay >= SHORTEST_STAY and execution.worker.has_places_to_spare and execution.inbox.awaits_children:
            await self._wait_for_a_move(stay)
        return self._activity.moves != moves

    async def _asyncio_timers_move_it(self, idle_since: float) -> bool:
        has_moved = await self._timers_move_it(idle_since + self._time_for_timers, _is_users)
        # The time is used up, or a heartbeat would keep the run in memory for good.
        self._time_for_timers -= self._loop.time() - idle_since
        return has_moved

    async def _timers_move_it(self, last_moment: float, counts: Callable[[Timer], bool]) -> bool:
        moves = self._activity.moves
        while (
            self._is_unmoved_since(moves)
            and (timer := self._next_timer(counts))
            and timer.when <= last_moment
        ):
            await self._wait_for_a_move(timer.when - self._loop.time())
            await spin()
        return not self._is_unmoved_since(moves)

    def _next_timer(self, counts: Callable[[Timer], bool]) -> Timer | None:
        return next(filter(counts, AsyncioTimers.of(self._execution).pending()), None)

    async def _wait_for_a_move(self, seconds: float) -> None:
        moves = self._activity.moves
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._is_unmoved_since(moves):
                    await self._activity.until_poked()

    def _is_unmoved_since(self, moves: int) -> bool:
        return (
            self._activity.moves == moves and not self._activity.interrupted and not self._activity.stopping
        )


def _is_users(timer: Timer) -> bool:
    return not timer.is_sennits
