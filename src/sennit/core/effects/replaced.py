"""Gives a replacing run and its follow-ups the results of the effects of the runs that were left behind.

An edit takes the thread back, and not the world. So each effect that was made there, and not undone, gives
its result to one equal call. That call's record names the effect, which therefore still counts once when its
run is itself replaced.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from sennit.core.branches import ReplacedRuns, replaced_runs
from sennit.core.effects.sagas import left_open
from sennit.core.scope import Scope
from sennit.core.shared import shared_values
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry
from sennit.journal.paths import UNDO
from sennit.journal.records import Record, dumps
from sennit.journal.run_ids import public_id
from sennit.journal.shared import Space


@dataclass(frozen=True)
class _Taker:
    """A taker is the call that has an effect's result, until its own run is left behind."""

    root: str
    """This is the key of the thread's run that has made the call, itself or in a descendant."""
    address: str


_TAKERS = Space("replaced effects", _Taker)
"""These are shared values, because the calls may be in several runs and in their children."""


@dataclass(eq=False)
class MadeEffect:
    """A made effect is one change to the world, which an earlier call has brought about."""

    address: str
    """This is the id of the run that made it, with the path of the call."""
    entry: CallEntry
    outcome: Record
    inside: list["MadeEffect"] = field(default_factory=list)
    """It has made these effects in turn."""
    is_undone: bool = False

    @property
    def key(self) -> str:
        """Return the idempotency key under which it was made, or else another name for it."""
        intent = self.entry.last_note(kinds.INTENT)
        return intent.details()["key"] if intent else self.outcome.hash.hex()[:32]


class ReplacedEffects:
    """These are the effects of the runs that one run stands in for."""

    def __init__(self, replaced: ReplacedRuns) -> None:
        self._root, self._left_behind = replaced.by, replaced.left_behind
        self._by_address: dict[str, MadeEffect] = {}
        self._by_digest: defaultdict[str, list[MadeEffect]] = defaultdict(list)
        for row, calls in replaced.runs:
            # The cancel of a run that has not ended yet is still to undo these.
            doomed = left_open(calls) if row.status in ("queued", "running", "waiting") else []
            self._add_all(public_id(row.id), calls.root, {member.entry for member in doomed})

    @classmethod
    async def of(cls, scope: Scope) -> "ReplacedEffects | None":
        """Return the effects that a call may take over, or None if its run stands in for no other."""
        if (replaced := await replaced_runs(scope.execution)) is None:
            return None
        return replaced.locals.get(cls) or replaced.locals.add(cls(replaced))

    async def take(
        self, scope: Scope, digests: Collection[str], is_equal: Callable[[CallEntry], bool]
    ) -> MadeEffect | None:
        """Return the equal effect that this call has taken before, or else the first that no other has."""
        alike = dict.fromkeys(made for digest in digests for made in self._by_digest.get(digest, ()))
        for made in (made for made in alike if not made.is_undone and is_equal(made.entry)):
            await scope.execution.replay.hold_until_matched(scope)
            taking = asyncio.ensure_future(self._take(scope, made))
            try:
                if await asyncio.shield(taking):
                    return made
            except asyncio.CancelledError:
                if await taking:  # nobody has had the result, so it is for the next equal call
                    await self._give_back(scope, made)
                raise
        return None

    async def _take(self, scope: Scope, made: MadeEffect) -> bool:
        takers, mine = shared_values(scope.execution, _TAKERS, personal=True), self._taker_for(scope)

        def take_if_free(taker: _Taker | None) -> _Taker:
            if taker is None or taker.root in self._left_behind or _was_cut_short(taker, scope):
                return mine
            return taker

        keys = _keys_of(made, scope)
        if await takers.update(keys[0], take_if_free) != mine:
            return False
        for inner in keys[1:]:
            await takers.update(inner, take_if_free)
        return True

    async def _give_back(self, scope: Scope, made: MadeEffect) -> None:
        takers, mine = shared_values(scope.execution, _TAKERS), self._taker_for(scope)
        for key in _keys_of(made, scope):
            await takers.update(key, lambda taker: None if taker == mine else taker)

    def _taker_for(self, scope: Scope) -> _Taker:
        return _Taker(self._root, f"{scope.execution.run_id}{scope.entry.path}")

    def _add_all(self, run_id: str, call: CallEntry, doomed: Collection[CallEntry]) -> list[MadeEffect]:
        """Note the effects inside a call, and return them."""
        found: list[MadeEffect] = []
        for key, entry in (call.children or {}).items():
            if key == UNDO:
                continue
            made = self._add(run_id, entry)
            inside = self._add_all(run_id, entry, doomed)
            if made:
                made.inside += inside
                if entry in doomed or entry.is_undone:
                    for each in (made, *made.inside):
                        each.is_undone = True
            found += [made, *inside] if made else inside
        return found

    def _add(self, run_id: str, entry: CallEntry) -> MadeEffect | None:
        outcome = entry.outcome
        if outcome is None or outcome.kind != kinds.EFFECT or "same_as" in outcome.details():
            return None
        address = outcome.details().get("taken_from", f"{run_id}{entry.path}")
        if address not in self._by_address:
            self._by_address[address] = made = MadeEffect(address, entry, outcome)
            for digest in set(_digests_of(entry, outcome)):
                self._by_digest[digest].append(made)
        return self._by_address[address]


def _keys_of(made: MadeEffect, scope: Scope) -> list[str]:
    assert scope.execution.durable is not None
    return [dumps([scope.execution.durable.row.tenant, each.address]) for each in (made, *made.inside)]


def _was_cut_short(taker: _Taker, scope: Scope) -> bool:
    """Tell whether a call of this run was cancelled before it handed the result to the code.

    A call in a saga has an intent, and so leaves a doubt that carries the result.
    """
    path = taker.address.removeprefix(scope.execution.run_id)
    if path == taker.address or not path.startswith("/"):
        return False
    entry = scope.execution.journal.calls.find(path)
    return entry.interruption is not None and entry.last_note(kinds.INTENT) is None


def _digests_of(effect: CallEntry, outcome: Record) -> Iterator[str]:
    """Yield the digests of the arguments as they went in, and as they were before an approver's edit."""
    yield outcome.details().get("digest", "")
    if (intent := effect.last_note(kinds.INTENT)) and (requested := intent.details().get("requested")):
        yield requested
