"""Asks a person whether an effect happened."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from sennit.core.answers import Happened
from sennit.core.effects.definition import EffectDefinition
from sennit.core.effects.doubts import Doubt, Doubts, as_approved, role_for
from sennit.core.question_texts import Translations, with_chinese
from sennit.core.questions import QuestionSpec, abandon
from sennit.core.scope import Scope
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry
from sennit.journal.private import Mark

UNKNOWN = "was called, and its outcome is not known."
RESTORED = "may have been called after the backup that this store was restored from."
_IN_CHINESE = {UNKNOWN: "已被调用，但结果不明。", RESTORED: "可能在恢复所用的备份之后被调用过。"}
_PREFIX = "doubt:"

_threads: dict["Future[Any]", str] = {}


def note_thread(thread: "Future[Any]", key: str) -> None:
    """Remember the thread of a call, which cannot be cancelled and may go on after its run has given up."""
    _threads[thread] = key
    thread.add_done_callback(_threads.pop)


@dataclass(frozen=True)
class DoubtQuestions:
    """These are the questions about one call of an effect, which are put from inside that call."""

    effect: EffectDefinition[..., Any]
    scope: Scope
    about: Callable[[], tuple[Any, list[Mark]]]
    """This gives the arguments, as they are shown."""
    translations: Translations = field(default_factory=dict)
    """These are the translations of the call's ApprovalRequest, if it had one."""

    async def ask(
        self, position: str, key: str, why: str = UNKNOWN, doubt: Doubt | None = None
    ) -> Happened[Any] | None:
        """Return the result that a person vouches for, or None if they say that it did not happen.

        A `doubt` may be an earlier call's, whose arguments and approvers were not this one's.
        """
        scope = self.scope
        # Nobody can tell while a thread is still at work under the key.
        if alive := [thread for thread, its_key in list(_threads.items()) if its_key == key]:
            await asyncio.gather(*map(asyncio.wrap_future, alive), return_exceptions=True)
        # The calls inside the effect are reached again only if the answer is no.
        scope.execution.replay.forget(scope.entry)
        about, role = (
            (doubt.about, doubt.role)
            if doubt
            else (self.about(), role_for(scope.entry, scope.execution.original))
        )
        about, name = as_approved(scope.entry, *about), self.effect.name
        prompt = f"{name} {why} Did it happen?{self.effect.advice}"
        notes = {
            "labels": self.effect._labels(about[0]),
            "translations": with_chinese(self.translations, prompt, f"{name} {_IN_CHINESE[why]}是否已发生？"),
        }
        subject = {"key": key, "attempt": doubt.attempt if doubt else ""}
        spec = QuestionSpec(
            "in_doubt",
            prompt,
            self.effect._verdict,
            about,
            role,
            digests=subject,
            is_reusable=False,
            notes=notes,
        )
        verdict = await spec.ask_at(position)
        if not isinstance(verdict, Happened):
            return None
        scope.attach({"settled": True})
        return verdict

    async def about_claim(self, call: str, key: str) -> Happened[Any] | None:
        """Ask about the call that holds a claim."""
        return await self.ask(f"{_PREFIX}{call}", key)

    async def about_doubt(self, doubts: Doubts, key: str) -> Happened[Any] | None:
        """Ask about an open doubt, and ask again if another run has repeated the call meanwhile."""
        entry = self.scope.entry
        first = f"{_PREFIX}{entry.count(kinds.INTENT)}"
        for number in count(1):
            doubt = doubts.get(key)
            assert doubt is not None
            position = first if number == 1 else f"{first}.{number}"
            verdict = await self.ask(position, key, doubt=doubt)
            asked = _subject(entry.child(position))
            is_current = asked.get("attempt", doubt.attempt) == doubt.attempt
            if asked.get("key", key) == key and (verdict or is_current):
                return verdict
        raise AssertionError("unreachable")

    def drop_questions(self, *, but_about: str | None = None) -> None:
        """Close the questions about doubts that something else has settled."""
        for position, child in (self.scope.entry.children or {}).items():
            if child.is_open_question and is_doubt(position) and position != f"{_PREFIX}{but_about}":
                abandon(self.scope.execution, child)


def is_doubt(position: str) -> bool:
    return position.startswith(_PREFIX)


def key_asked_about(effect: CallEntry) -> str | None:
    """Return the key of the doubt that this call last put to a person."""
    asked = (child for position, child in reversed((effect.children or {}).items()) if is_doubt(position))
    return next((_subject(child).get("key") for child in asked), None)


def _subject(question: CallEntry) -> dict[str, str]:
    """Return which doubt a question is about. One from format 1 is taken to be about the doubt in hand."""
    asked = question.last_note(kinds.ASKED)
    return asked.details().get("digests", {}) if asked else {}
