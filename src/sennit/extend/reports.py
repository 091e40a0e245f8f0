"""Reads what became of a call from the engine's own records, whose kinds and keys no style should know."""

import json
from typing import Literal

from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry
from sennit.journal.codec import Marked
from sennit.journal.details import all_marks
from sennit.journal.failure import Failure
from sennit.journal.paths import UNDO, CallPath, is_approval

EffectState = Literal["done", "undone", "in_doubt", "failed", "waiting", "cancelled"]


class CallReport:
    """A call report answers questions about one recorded call, of this run or of another."""

    __slots__ = ("_entry",)

    def __init__(self, entry: CallEntry) -> None:
        self._entry = entry

    @property
    def name(self) -> str:
        """Return the name of what was called."""
        if record := self._entry.outcome or self._entry.last_note(kinds.INTENT):
            return record.name
        # So far it has only asked a question, so its name is only in its path. A wrapper calls it at "call".
        path = CallPath.parse(self._entry.path)
        return (path.parent if len(path.keys) > 1 and path.keys[-1] == "call" else path).last.name

    def value(self) -> Marked:
        """Return the outcome's value with all its labels, those of a `private` block around it included."""
        outcome = self._entry.outcome
        assert outcome is not None
        return Marked(json.loads(outcome.value), all_marks(outcome.details()))

    def failure(self) -> Failure | None:
        """Return the error with which the call ended, or None if it has not failed."""
        outcome = self._entry.outcome
        return Failure.decode(outcome.value) if outcome and outcome.kind == kinds.ERROR else None

    @property
    def endings(self) -> int:
        """Count how often the call has ended. A resume may make a failed call again."""
        outcome = self._entry.outcome
        return self._entry.count(kinds.ERROR) + bool(outcome and outcome.kind != kinds.ERROR)

    @property
    def has_effect_result(self) -> bool:
        """Tell whether the call is an effect that has given its result."""
        return self._entry.outcome is not None and self._entry.outcome.kind == kinds.EFFECT.name

    @property
    def taken_from(self) -> str | None:
        """Return the address of the effect whose result this call got from a run that was left behind."""
        return self._entry.outcome.details().get("taken_from") if self._entry.outcome else None

    @property
    def may_have_taken_effect(self) -> bool:
        """Tell whether the call, or one inside it, has begun an effect or has a question open."""
        return any(entry.commitment() for entry in (self._entry, *self._entry.beneath(finished=True)))

    def effect_state(self, *, is_cancelled: bool = False) -> EffectState | None:
        """Return how far an effect has got, or None for any other call. `is_cancelled` is said of its run."""
        entry, outcome = self._entry, self._entry.outcome
        if self.has_effect_result:
            return "undone" if entry.is_undone else "done"
        declined = entry.count(kinds.DECLINED)
        # A call that has taken over an earlier one's doubt has a question, and no intent of its own.
        if entry.count(kinds.INTENT) > declined or self._is_asking("in_doubt"):
            return "in_doubt"
        if declined and not outcome and is_cancelled:
            return "cancelled"
        has_failed = outcome is not None and outcome.kind == kinds.ERROR
        if declined or (outcome and has_failed and outcome.details().get("call") == kinds.EFFECT.name):
            return "failed"
        if not outcome and self._approvals():
            return "cancelled" if is_cancelled else "waiting"
        return None

    def keys_without_undo(self) -> list[str]:
        """Return the keys of the calls inside an effect, but for that of its compensation."""
        return [key for key in self._entry.children or () if key != UNDO]

    def approvals_with_edits(self) -> list[CallEntry]:
        """Return the approvals in which a person has changed the call. Their results have `arguments`."""
        answered = (entry for entry in self._approvals() if entry.outcome)
        return [e for e in answered if isinstance(data := e.result().data, dict) and data.get("arguments")]

    def _approvals(self) -> list[CallEntry]:
        return [entry for key, entry in (self._entry.children or {}).items() if is_approval(key)]

    def _is_asking(self, kind: str) -> bool:
        children = (self._entry.children or {}).values()
        return any(not child.outcome and child.notes and child.notes[0].name == kind for child in children)
