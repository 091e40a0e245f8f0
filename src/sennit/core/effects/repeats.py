"""Decides whether an effect may be called now, and under which key, from what is known of equal calls.

That knowledge is in two places. The thread's doubts hold what its runs have left unsettled. A claim holds
what unrelated runs have done: all of a tenant's for a `once` key, and otherwise a run's forks and replays.
"""

import asyncio
from functools import partial
from hashlib import sha256
from typing import Any, Self

from sennit.core.activity import Attempt
from sennit.core.answers import Happened
from sennit.core.effects.claims import Claim, ClaimState
from sennit.core.effects.doubts import KEY_LIFETIME, Doubt, Doubts
from sennit.core.effects.fork_claims import shared_claim
from sennit.core.effects.restores import restore_mark
from sennit.core.effects.verdicts import RESTORED, DoubtQuestions, key_asked_about
from sennit.core.rates.turns import end_turn, take_turn
from sennit.errors import Final
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry
from sennit.journal.records import Record


class RepeatGuard:
    """This keeps one call of an effect from repeating an equal one that has happened or may have."""

    def __init__(self, questions: DoubtQuestions, requested: str, once: Claim | None, doubts: Doubts) -> None:
        self.key = ""
        """This is the idempotency key of the next call."""
        self.claim = once
        self._questions, self._requested, self._doubts = questions, requested, doubts
        self._effect, self._scope = questions.effect, questions.scope
        self._holds_claim = self._claim_was_in_doubt = self._has_taken_over = self._has_called = False
        self._subject = self._effect.name, self._scope.digest
        doubts.calling[self._subject].add(self._scope)
        self._scope.on_close(self._on_close)

    @classmethod
    async def of(cls, questions: DoubtQuestions, requested: str, once: Claim | None) -> Self:
        execution = questions.scope.execution
        return cls(questions, requested, once, await execution.stored(Doubts.of(execution)))

    def inherit(self, entry: CallEntry, intent: Record) -> None:
        """Take over a doubt of the run that this one is a copy of."""
        if not self._is_once:
            self._doubts.begin(entry)
            self._scope.effect.doubt = intent.details()["key"]

    async def clear_the_way(self) -> Happened[Any] | None:
        """Return the result if the effect has happened already. Otherwise it may be called under `key`."""
        if self._scope.turn:  # that of a call which has timed out
            await end_turn(self._scope)
        known = None if self._is_once else await self._settle_doubt()
        if self.claim and not known:
            return await self._take(self.claim)
        self._questions.drop_questions()
        return known or await self._last_checks()

    async def is_claimed_by_a_copy(self) -> bool:
        """Look for a claim once the intent is committed, as `fork_claims` explains."""
        return self.claim is None and await shared_claim(self._scope, self.key) is not None

    def settle(self, result: Any) -> bool:
        """End the call's doubt, if it had one. Returns whether the result may be that of an earlier call."""
        if self._doubts.get(self.key):
            self._doubts.settle(self.key, self._effect._pack(result))
            return True
        return self._has_taken_over

    async def failed(self) -> None:
        """Leave a doubt, because the call has raised, timed out or been cut off."""
        self._doubts.begin(self._scope.entry)
        self._claim_was_in_doubt = self._has_called = True
        await self.give_claim_back()

    async def declined(self) -> None:
        """Note that this call did not happen. The doubt of an earlier one under its key stays."""
        if self._holds_claim:
            await self._scope.commit()
        await self.give_claim_back()

    async def give_claim_back(self) -> None:
        if self.claim and self._holds_claim and self._scope.activity.interrupted != "lost":
            self._holds_claim = False
            await (self.claim.leave_in_doubt() if self._claim_was_in_doubt else self.claim.drop())

    @property
    def has_taken_over(self) -> bool:
        """Tell whether an earlier call's effect has become this one's to account for."""
        return self._has_taken_over

    @property
    def _is_once(self) -> bool:
        return self._effect.once is not None

    def _on_close(self) -> None:
        """Leave a doubt if the call has given no result, even if its function had returned."""
        self._doubts.begin(self._scope.entry)
        self._doubts.calling[self._subject].discard(self._scope)

    async def _settle_doubt(self) -> Happened[Any] | None:
        scope = self._scope
        doubt = await self._find_doubt()
        self.key = doubt.key if doubt else self._own_key()
        if doubt or scope.entry.last_note(kinds.INTENT) or scope.execution.fork.is_copy:
            self.claim = await shared_claim(scope, self.key)
        if doubt is None or (self.claim and await self.claim.is_done()):
            return None
        if doubt.result is not None and (doubt.state == "happened" or self._is_recent(doubt.since)):
            return Happened(self._effect._unpack(doubt.result))
        if self._may_repeat(doubt):
            return None
        if (verdict := await self._questions.about_doubt(self._doubts, doubt.key)) is None:
            self._doubts.close(doubt.key)
        return verdict

    async def _find_doubt(self) -> Doubt | None:
        """Return the call's own doubt, or else an equal call's.

        Each doubt is settled by one call, so that as many effects are made as results are given. While
        another branch is at it, this one waits, and is then a new call.
        """
        scope, names = self._scope, (self._effect.name, self._effect.was)
        await scope.execution.stored(self._doubts.read_those_of_children((scope.digest, self._requested)))
        for key in _keys_of(scope):
            if (own := self._doubts.get(key)) and own.state != "closed":
                return own
        await self._let_cancelled_calls_end()
        subject = self._effect.signature.subject
        find_equal = partial(self._doubts.equal_to, names, scope.digest, self._requested, subject)
        if find_equal() and not scope.entry.children:
            # A resumed branch may be on its way to its own doubt.
            await scope.execution.replay.hold_until_matched(scope)
        while equal := find_equal():
            # One with no digest is on its way here.
            digests = {"", scope.digest, *(doubt.digest for doubt in equal)}
            alike = {
                each
                for each in (scope.activity.root or scope).descendants()
                if each.digest in digests and each.kind == kinds.EFFECT
            }
            taken = {key: other for other in alike - {scope, *scope.ancestors()} for key in _keys_of(other)}
            if free := next((doubt for doubt in equal if doubt.key not in taken), None):
                scope.effect.doubt = free.key
                if await self._doubts.hold(free):
                    return self._doubts.get(free.key)
                scope.effect.doubt = None
            else:
                await scope.block(taken[equal[0].key].closing())
        return None

    async def _let_cancelled_calls_end(self) -> None:
        """Wait for equal calls whose tasks have been cancelled, since each is about to become a doubt."""
        scope, calling = self._scope, self._doubts.calling[self._subject]
        for other in [other for other in calling if other.task and other.task.cancelling()]:
            if other.is_open and other.task is not scope.task:
                await scope.block(other.closing())

    def _may_repeat(self, doubt: Doubt) -> bool:
        """Tell whether calling again with the same key is sure to be recognised as a repeat."""
        is_same_call = doubt.digest == self._scope.digest and doubt.place in (None, self._scope.entry.path)
        return is_same_call and self._key_holds(doubt.since)

    def _key_holds(self, since: float) -> bool:
        return self._effect.signature.takes_supplied and self._is_recent(since)

    def _is_recent(self, since: float) -> bool:
        return self._scope.execution.clock.now() - since <= KEY_LIFETIME

    def _own_key(self) -> str:
        """Return a key that no earlier call has used. A fork makes the one that its source would."""
        scope, execution = self._scope, self._scope.execution
        first_run = execution.original.id if execution.original else execution.lease.run_id
        key = _hash(
            execution.secret, f"{first_run}\n{execution.started_at}\n{scope.entry.path}\n{scope.digest}"
        )
        while self._doubts.get(key):
            key = _hash(execution.secret, key)
        return key

    async def _take(self, claim: Claim) -> Happened[Any] | None:
        """Take the claim, or learn the result of whoever had it first."""
        own_key = self.key
        while True:
            held = await claim.read()
            self.key = claim.idempotency_key if claim.is_once or claim.undone else own_key
            self._questions.drop_questions(but_about=held.call if held else None)
            if held and held.state == "done":
                return await self._result_of(claim)
            known, stands = None, held is not None
            # What a copy's own calls have left is in its doubts, and has been dealt with.
            if held and (claim.is_once or not claim.is_ours(held)) and not self._may_repeat_claim(held):
                known, stands = await self._questions.about_claim(held.call, self.key), False
            since = self._since(held) if held and stands else self._scope.execution.clock.now()
            if known := known or await self._last_checks():
                await self._take_over(claim, known)
                continue
            self._claim_was_in_doubt = stands
            if await self._take_or_give_back(claim, since):
                return None
            await end_turn(self._scope)

    async def _take_over(self, claim: Claim, known: Happened[Any]) -> None:
        """Finish another call's claim. Even a cancelled call must learn whether the effect is now its own."""
        finishing = asyncio.ensure_future(claim.finish(self._effect._pack(known.result)))
        try:
            self._has_taken_over = await asyncio.shield(finishing)
        except asyncio.CancelledError:
            self._has_taken_over = await finishing
            raise

    async def _take_or_give_back(self, claim: Claim, since: float) -> bool:
        """Take the claim, and give it back on a cancellation, since no call would ever settle it."""
        taking = asyncio.ensure_future(claim.take(self.key, since))
        try:
            self._holds_claim = await asyncio.shield(taking)
        except asyncio.CancelledError:
            self._holds_claim = await taking
            await self.give_claim_back()
            raise
        return self._holds_claim

    def _may_repeat_claim(self, claim: ClaimState) -> bool:
        return claim.key in (None, self.key) and self._key_holds(self._since(claim))

    def _since(self, claim: ClaimState) -> float:
        """Return when the claim's key was first used. Another call's claim from format 1 counts as old."""
        intents = (note.at / 1e6 for note in self._scope.entry.notes if note.kind == kinds.INTENT)
        return claim.since or next(intents, 0.0)

    async def _result_of(self, claim: Claim) -> Happened[Any]:
        if outcome := await claim.outcome():
            self._scope.attach({"once": outcome.run})
            # An original run takes over the effect that its own fork or replay has made.
            self._has_taken_over |= not claim.is_once and not self._scope.execution.fork.is_copy
            return Happened(self._effect._unpack(outcome.result))
        if self._effect.output_codec.annotation is type(None):
            return Happened(None)
        raise Final(
            f"{self._effect.name!r} has happened already for this `once` key, so it was not called again. "
            "Its result has been erased."
        )

    async def _last_checks(self) -> Happened[Any] | None:
        """Nothing that this store knows of stands in the way, but the store, a rate or the worker may."""
        scope, execution = self._scope, self._scope.execution
        was_restored = await restore_mark(execution) is not None
        if was_restored and (known := await self._questions.ask("restored", self.key, RESTORED)):
            self._has_taken_over = True
            return known
        if not scope.entry.last_note(kinds.INTENT):
            await execution.replay.hold_until_matched(scope)
        # The turn comes before the claim and the intent, so a crash during the wait leaves no doubt.
        if self._effect.rate:
            # A run that left memory would forget how often this attempt has timed out.
            await take_turn(self._effect.rate, scope, may_leave=not self._has_called)
        # To hold back an effect inside another would leave the outer one half done.
        if not execution.activity.begins_effects and all(
            outer.kind != kinds.EFFECT for outer in scope.ancestors()
        ):
            await scope.hand_over()
        return None


def _keys_of(effect: Attempt) -> list[str]:
    """Return the keys that a call has taken over, has asked a person about, and has been made under."""
    intent = effect.entry.last_note(kinds.INTENT)
    keys = effect.effect.doubt, key_asked_about(effect.entry), intent and intent.details()["key"]
    return [key for key in keys if key]


def _hash(secret: bytes, text: str) -> str:
    return sha256(secret + text.encode()).hexdigest()[:32]
