"""Lets one of several runs claim an effect that each might make: one with a `once` key, or one of a fork's.

A claim is taken before the call. It ends as `done`, is dropped if the effect declined, and otherwise stays
as a doubt that whoever comes next must settle. The result is kept apart from the claim, so that erasing it
does not let the effect repeat.
"""

import asyncio
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from typing import Literal
from uuid import uuid4

from sennit.core.scope import Scope
from sennit.core.shared import shared_values
from sennit.journal.shared import Seen, Space


@dataclass(frozen=True)
class ClaimState:
    """This is a claim as it is stored. Format 1 stored no `key` or `since`, and no `run` for a doubt."""

    state: Literal["calling", "doubt", "done"] | None = None
    """It is None if the effect is free to be made."""
    undone: int = 0
    """A saga has undone the effect this many times. Each time it is a new one to its receiver."""
    run: str | None = None
    """This is a hash of the holder's id, since a claim outlives the erasing of its run."""
    lease: tuple[str, int] | None = None
    call: str = ""
    """This is a random name for the holder's call."""
    key: str | None = None
    """This is the idempotency key of that call."""
    since: float | None = None
    """The receiver may first have seen that key at this time."""


@dataclass(frozen=True)
class Outcome:
    """An outcome is what came of a claim that is done."""

    run: str
    """This is the id of the run that made the effect."""
    result: str


ONCE_CLAIMS, ONCE_RESULTS = Space("once", ClaimState), Space("once results", Outcome)
FORK_CLAIMS, FORK_RESULTS = Space("copies", ClaimState), Space("copies results", Outcome)


class _UnderWay(set[str]):
    """These calls of one execution hold a claim."""


class Claim:
    """This is one call's handle on a claim. A change holds only if the claim is as it was last read."""

    def __init__(self, scope: Scope, key: str, *, is_once: bool = True) -> None:
        self.key = key
        self.is_once = is_once
        self.undone = 0
        self._scope = scope
        self._execution = execution = scope.execution
        claims, results = (ONCE_CLAIMS, ONCE_RESULTS) if is_once else (FORK_CLAIMS, FORK_RESULTS)
        self._claims = shared_values(execution, claims, is_real=True, personal=not is_once)
        self._results = shared_values(execution, results, is_real=True, personal=True)
        self._results_space = results.name
        self._seen: Seen[ClaimState] = Seen(key, None, None)
        self._me = sha256(execution.lease.run_id.encode()).hexdigest()[:16]

    @property
    def idempotency_key(self) -> str:
        return sha256(f"{self.key}{self.undone or ''}".encode()).hexdigest()[:32]

    async def exists(self) -> bool:
        await self._peek()
        return self._seen.value is not None

    async def read(self) -> ClaimState | None:
        """Return the claim as it stands once no call is known to be alive under it, or None if it is free."""
        delay = 0.005
        while claim := await self._peek():
            if await self._is_alive(claim):
                await asyncio.sleep(delay := min(delay * 2, 0.25))
            elif claim == await self._peek():  # the holder may have finished between the two reads
                return claim
        return None

    async def _peek(self) -> ClaimState | None:
        self._seen = await self._claims.read(self.key)
        claim = self._seen.value or ClaimState()
        self.undone = claim.undone
        return claim if claim.state else None

    async def is_done(self) -> bool:
        claim = await self._peek()
        return claim is not None and claim.state == "done"

    def is_ours(self, claim: ClaimState) -> bool:
        return claim.run == self._me

    async def outcome(self) -> Outcome | None:
        """Return what came of a done claim, or None if that has been erased."""
        outcome = await self._results.get(self.key)
        if outcome and (files := self._execution.journal.writer.files):
            files.allow_shared(self._results_space, self.key)
        return outcome

    async def take(self, key: str, since: float) -> bool:
        """Claim the effect for a call under this idempotency key, and tell whether that worked."""
        under_way, call = self._execution.locals.of(_UnderWay), uuid4().hex[:12]
        under_way.add(call)
        self._scope.on_close(partial(under_way.discard, call))
        run_id, epoch = self._execution.lease
        return await self._swap(ClaimState("calling", 0, self._me, (run_id, epoch), call, key, since))

    async def finish(self, result: str) -> bool:
        if files := self._execution.journal.writer.files:
            await self._execution.stored(files.save_for_shared(self._results_space, self.key, result))
        await self._results.add(self.key, Outcome(self._execution.run_id, result))
        return await self._swap(ClaimState("done", run=self._me))

    async def leave_in_doubt(self) -> None:
        assert self._seen.value is not None
        await self._swap(replace(self._seen.value, state="doubt", lease=None))

    async def drop(self) -> bool:
        return await self._swap(ClaimState())

    async def free(self, *, was_undone: bool) -> None:
        """Let the effect happen again, since a saga has undone this run's call or found it was never made."""
        claim = await self._peek()
        if claim and claim.run in (None, self._me):
            await self._results.put(self.key, None)
            self.undone += was_undone
            await self.drop()

    async def _swap(self, claim: ClaimState) -> bool:
        new = replace(claim, undone=self.undone) if claim.state or self.undone else None
        if stored := await self._claims.replace(self._seen, new):
            self._seen = stored
        return stored is not None

    async def _is_alive(self, claim: ClaimState) -> bool:
        execution = self._execution
        if claim.state != "calling" or claim.lease is None:
            return False
        if claim.lease == execution.lease or execution.durable is None:
            return claim.call in execution.locals.of(_UnderWay)
        return await execution.stored(execution.is_lease_alive(claim.lease))
