"""Lets a replay call its workspace in its source's order, and reuse the calls that find the same files."""

import asyncio
from bisect import bisect_left

from sennit.core.activity import wake
from sennit.core.scope import Scope
from sennit.journal.call_tree import CallTree
from sennit.journal.file_history import Move, moves_in


class SourceMoves:
    """These are the calls that the source of a replay made on its workspace."""

    def __init__(self, source: CallTree) -> None:
        self.all = moves_in(source.root.records())
        self._by_path = {move.record.path: place for place, move in enumerate(self.all)}
        self._by_call: dict[tuple[str, str | None, str], Move] = {}
        for move in reversed(self.all):
            self._by_call[move.record.name, move.record.details().get("digest"), move.before] = move
        self._next = 0
        """The calls before this place have had their turn, or have been given up on."""
        self._waiting: dict[int, asyncio.Future[None]] = {}

    async def wait_for_turn(self, call: Scope) -> None:
        """Wait until the calls that came before this one in the source have come, or never will."""
        if (place := self._by_path.get(call.entry.path, 0)) > self._next:
            self._waiting[place] = turn = call.activity.loop.create_future()
            try:
                await call.execution.replay.hold_until_idle(call, turn, place)
            finally:
                del self._waiting[place]

    def pass_turn(self, moves: list[Move]) -> None:
        """Let the call go on that came after these in the source."""
        if moves:
            self._next = max(self._next, bisect_left(self.all, moves[-1]) + 1)
        for place, turn in self._waiting.items():
            if place <= self._next:
                wake(turn)

    def twin_of(self, call: Scope) -> Move | None:
        """Return the source's call at the same path."""
        place = self._by_path.get(call.entry.path)
        return None if place is None else self.all[place]

    def changed_before(self, move: Move) -> tuple[str, str]:
        """Return what other runs of the thread changed just before a call, while the source was waiting."""
        place = bisect_left(self.all, move)
        return self.all[place - 1].after if place else move.before, move.before

    def equal_to(self, call: Scope, version: str) -> Move | None:
        """Return a call with the same arguments that found the same version, at best the call's twin."""
        twin, wanted = self.twin_of(call), (call.name, call.digest, version)
        if twin and (twin.record.name, twin.record.details().get("digest"), twin.before) == wanted:
            return twin
        return self._by_call.get(wanted)
