"""Finds the calls that the keys of a replay's `replace=` and `rerun=` stand for.

A name stands for every call of that name, and a path for one call.
"""

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sennit.core import settings
from sennit.errors import UsageError, suggest
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry, CallTree
from sennit.journal.kinds import RecordKind, kind_named
from sennit.journal.masks import Reader
from sennit.journal.run_ids import public_id
from sennit.journal.store import RunRow

_FIRST_CHOICES = (kinds.SETTING, kinds.STEP, kinds.EFFECT, kinds.ANSWER, "agent", kinds.FLOW)
"""In `replace=`, a name that several kinds of call have means the first of these, if it can."""
_RERUN_BY_NAME = (kinds.STEP, kinds.FILES)


class Target(NamedTuple):
    """A target is what one key stands for."""

    kind: str
    key: str
    """The replay knows the calls by this name, prompt or unmasked path."""
    calls: list[CallEntry]
    """These are the source's calls. A setting that it never read has none."""
    is_path: bool = False


class ReplayTargets:
    """These are the calls of a replay's source, by each key that a caller with this clearance may give."""

    def __init__(self, source: RunRow, calls: CallTree, clearance: Collection[str] | None) -> None:
        self._run_id = public_id(source.id)
        entries = list(calls.root.beneath(finished=True))
        self._by_name = _by_name(entries)
        # Only trusted code may give an unmasked path, or a reader could try out guesses at a private value.
        masked = Reader(source, ()).path
        self._by_path = {masked(entry.path): entry for entry in entries}
        if clearance is None:
            self._by_path |= {entry.path: entry for entry in entries}

    def to_replace(self, key: str) -> Target:
        """Return the calls whose result is to be replaced, or raise UsageError."""
        if target := self._at_path(key):
            if target.kind != kinds.MODEL and not (target.kind and _replaceable([target.kind])):
                raise UsageError(
                    f"The call at {key} of run {self._run_id} has no result that can be replaced. Give the "
                    "path of a step, effect, node, agent, model call or question that has a record."
                )
            return target
        if kind := _replaceable(self._by_name.get(key, {})):
            return self._by_name[key][kind]
        raise self._unknown(key)

    def for_model(self, key: str) -> Target:
        """Return the model calls that are to ask another model, or raise UsageError."""
        target = self._at_path(key) or self._by_name.get(key, {}).get(kinds.MODEL)
        if target is None or target.kind != kinds.MODEL:
            raise self._unknown(key)
        return target

    def to_rerun(self, key: str) -> Target:
        """Return the calls that are to run again, or raise UsageError."""
        if target := self._at_path(key):
            [call] = target.calls
            inside = (call, *call.beneath(finished=True))
            if target.kind == kinds.EFFECT or not any(kind_named(each.kind).does_work for each in inside):
                raise UsageError(
                    f"The call at {key} of run {self._run_id} has no work that can safely be done again. "
                    "Give the path of a step or a model call, or of a call that has some inside it."
                )
            return target
        steps = {name: its[k] for name, its in self._by_name.items() for k in _RERUN_BY_NAME if k in its}
        if key not in steps:
            raise UsageError(f"Run {self._run_id} has no step {key!r} to run again. {suggest(key, steps)}")
        return steps[key]

    def _at_path(self, key: str) -> Target | None:
        """Return the call at this path, or None if the key is no path. A prompt may begin with a slash."""
        if call := self._by_path.get(key):
            return Target(call.kind, call.path, [call], is_path=True)
        if key.startswith("/") and key not in self._by_name:
            raise UsageError(
                f"Run {self._run_id} has no call at {key!r:.200}. Give the `path` of one of its own events."
            )
        return None

    def _unknown(self, key: str) -> UsageError:
        usable = (name for name, its in self._by_name.items() if _replaceable(its))
        hint = suggest(key, (name for name in usable if name != key and not name.startswith("q_")))
        return UsageError(f"Run {self._run_id} has no call named {key!r} that this can replace. {hint}")


def in_replacement_order(candidates: Iterable[RecordKind]) -> list[RecordKind]:
    """Return the kinds that `replace=` can replace by name. A name that several have means the first."""

    def rank(kind: RecordKind) -> tuple[int, bool, bool]:
        # A node's action goes before the node itself.
        first = _FIRST_CHOICES.index(kind) if kind in _FIRST_CHOICES else len(_FIRST_CHOICES)
        return first, kind.replacement != "result", kind.is_bookkeeping

    return sorted((kind for kind in candidates if kind.replacement != "refused"), key=rank)


def _replaceable(names: Collection[str]) -> str | None:
    """Choose among the kinds of call that have one name, or return None if none can be replaced."""
    stored_as = {kind_named(name): name for name in names}  # which differs if this process lacks the style
    return next((stored_as[kind] for kind in in_replacement_order(stored_as)), None)


def _by_name(entries: list[CallEntry]) -> dict[str, dict[str, Target]]:
    """Return the target of each name, prompt and question id, for each kind of call that has it."""
    names: dict[str, dict[str, Target]] = {}
    questions: list[tuple[str, str, CallEntry]] = []

    def calls_of(name: str, kind: str) -> list[CallEntry]:
        return names.setdefault(name, {}).setdefault(kind, Target(kind, name, [])).calls

    for name in settings.in_this_process:
        calls_of(name, kinds.SETTING)
    for entry in entries:
        if record := entry.outcome or entry.last_note(kinds.INTENT, kinds.ERROR):
            calls_of(record.name, record.call_kind() or record.kind).append(entry)
        for asked in (note for note in entry.notes if note.kind == kinds.ASKED):
            prompt = json.loads(asked.value)["prompt"]
            if entry not in (calls := calls_of(prompt, kinds.ANSWER))[-1:]:
                calls.append(entry)
            questions.append((asked.details()["question"], prompt, entry))
    for question_id, prompt, entry in questions:
        # By its wording where that is unique, so that it holds even if what is asked about changes.
        key = entry.path if len(names[prompt][kinds.ANSWER].calls) > 1 else prompt
        names[question_id] = {kinds.ANSWER: Target(kinds.ANSWER, key, [entry])}
    return names
