"""Takes back one call of an effect for its saga, going by what the journal holds of that call."""

import json
from collections.abc import Iterable
from functools import partial
from typing import Any

from sennit.core.calls import call_at
from sennit.core.effects.attempt import EffectAttempt
from sennit.core.effects.claims import Claim
from sennit.core.effects.definition import EffectDefinition
from sennit.core.effects.doubts import Doubts
from sennit.core.effects.sagas import FREE, open_sagas
from sennit.core.effects.verdicts import DoubtQuestions
from sennit.core.functions import Function
from sennit.core.scope import current_scope
from sennit.errors import UsageError, suggest
from sennit.journal import kinds
from sennit.journal.codec import ANY, codec
from sennit.journal.exact import with_notes
from sennit.journal.labels import labelled
from sennit.journal.paths import UNDO
from sennit.journal.records import Record, dumps


class Undo:
    """This pairs an effect with the function that undoes it."""

    def __init__(self, effect: EffectDefinition[..., Any], function: Function[..., Any]) -> None:
        known = [*(p.name for p in effect.signature.parameters), *effect.signature.all_bound]
        others = [
            p.name for p in function.signature.parameters if p.name not in known and p.default is p.empty
        ]
        if len(others) > 1:
            raise UsageError(
                f"`undo` of {effect.name!r} takes {' and '.join(map(repr, others))}. It gets the effect's "
                f"arguments by their names, and its result as one more. {suggest(others[0], known)}"
            )
        self._effect, self._function = effect, function
        taken = {p.name for p in function.signature.parameters}
        self.recorded_names = taken.intersection(p.name for p in effect.signature.parameters)
        """These are the arguments that it gets from the record of the effect's call."""

    def likeness_to(self, intent: Record) -> int:
        """Rate how likely it is that this effect wrote an intent, though it may have been moved since."""
        is_same_function = intent.details().get("function") == self._effect._place
        names = {p.name for p in self._effect.signature.parameters}
        has_same_parameters = names == json.loads(intent.value).keys()
        return 2 * is_same_function + bool(has_same_parameters)

    async def find_out(self, intent: Record) -> str | None:
        """Return the result of the current call, which is in doubt, if it happened and is ours to undo."""
        scope, details = current_scope("Undoing"), intent.details()
        questions = DoubtQuestions(
            self._effect, scope, lambda: (json.loads(intent.value), details["private"])
        )
        verdict = None
        if claim := await self._claim_of(intent):
            held = await claim.read()
            if held and held.state == "done" and claim.is_ours(held):
                return outcome.result if (outcome := await claim.outcome()) else None
            if held and held.state != "done" and claim.is_once:
                verdict = await questions.about_claim(held.call, details["key"])
        doubts = await scope.execution.stored(Doubts.of(scope.execution))
        # A doubt that an equal call has settled is that call's to account for.
        if (doubt := doubts.get(details["key"])) and doubt.state == "open":
            verdict = await questions.about_doubt(doubts, doubt.key)
        questions.drop_questions()
        return self._effect._pack(verdict.result) if verdict else None

    async def take_back(self, intent: Record, result: str | None) -> None:
        """Undo a call of this effect, from inside that call, and let it happen again. None undoes nothing."""
        scope = current_scope("Undoing")
        doubts = await scope.execution.stored(Doubts.of(scope.execution))
        doubts.close(intent.details()["key"], is_undone=result is not None)
        if result is not None:
            bound = self._effect.signature.all_bound  # what a partial binds is not recorded
            known = [*(p.name for p in self._effect.signature.parameters), *bound]
            wanted = [
                p.name for p in self._function.signature.parameters if p.name in known or p.default is p.empty
            ]
            arguments = bound | self._recorded(intent, set(wanted).intersection(known).difference(bound))
            given = {
                name: arguments[name] if name in known else self._effect._unpack(result) for name in wanted
            }
            token = open_sagas.set(())
            try:
                await self._function.apply(UNDO, given)
            finally:
                open_sagas.reset(token)
        if claim := await self._claim_of(intent):
            # A call that did not happen may be made again in the same place, and then be undone.
            position = FREE if result is not None else f"{FREE}:{intent.seq}"
            free = partial(claim.free, was_undone=result is not None)
            await call_at(kinds.VALUE, FREE, position, free, ANY)

    def _recorded(self, intent: Record, names: Iterable[str]) -> dict[str, Any]:
        """Return some of a call's arguments as they went in."""
        data, details = json.loads(intent.value), intent.details()
        place = f"what {self._effect.name!r} recorded"
        values = {
            name: codec(self._effect.signature.type_of(name)).decode(dumps(data[name]), place)
            for name in names
        }
        marks = [mark for mark in details["private"] if not mark[0] or mark[0][0] in values]
        return labelled(with_notes(values, details.get("exact")), marks)  # type: ignore[no-any-return]

    async def _claim_of(self, intent: Record) -> Claim | None:
        scope = current_scope("Undoing")
        if self._effect.once is None:
            return Claim(scope, key, is_once=False) if (key := intent.details().get("shared")) else None
        names = json.loads(intent.value).keys() & {p.name for p in self._effect.signature.parameters}
        arguments = self._effect._spread(self._recorded(intent, names))
        return await EffectAttempt(self._effect, scope, *arguments).claim()
