"""Decides which results a fork or a replay takes from the runs that it stems from."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from sennit.core.activity import Attempt
from sennit.core.causes import raised
from sennit.core.fork_policy import ForkPolicy, Reused, StateEdit
from sennit.core.replay import Replay
from sennit.errors import Diverged, InvalidValue
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry, CallTree
from sennit.journal.codec import Codec
from sennit.journal.details import Details
from sennit.journal.edits import marks_for_edit
from sennit.journal.failure import Failure
from sennit.journal.labels import labelled
from sennit.journal.paths import CallPath
from sennit.journal.private import Mark
from sennit.journal.records import Record, dumps
from sennit.journal.run_ids import public_id
from sennit.journal.store import RunRow, Store
from sennit.journal.stored import read_record

ANY_MODEL = "model"
"""In a replay's `replace=`, this name stands for the model of every agent."""
READ_LOG = "recall"
"""A call of this name fixes how much of a thread's log a run has read. A fork reuses it too."""
_OF_THE_WORLD = (kinds.EFFECT, kinds.SPAWN, kinds.EVENT)
"""These calls are reused from any run that the copy stems from, and not only from the nearest."""
_KEPT_DETAILS = frozenset(
    {"private", "model", "by", "state", "variant", "estimated", "input"}
    # However often a result is reused, it must not come to look like real work.
    | {"taken_from", "pretended", "settled", "replaced"}
)


class Found(NamedTuple):
    """This is a call of a run that the copy stems from."""

    run_id: str
    entry: CallEntry
    record: Record
    """This is its outcome, or the intent of an effect that has none."""


class CopyPolicy(ForkPolicy):
    is_copy = True

    def __init__(
        self,
        own: CallTree,
        ancestors: Sequence[tuple[RunRow, CallTree]],
        replay: Replay,
        models: Mapping[str, Any],
        make_model: Callable[[str], Any],
    ) -> None:
        """`ancestors` come nearest first. `models` are those of a replay that this process was given."""
        self._forked = next(note for note in reversed(own.root.notes) if note.kind == kinds.FORKED)
        details, changes = self._forked.details(), json.loads(self._forked.value)
        self.original: RunRow = ancestors[-1][0]
        self._source_id, self.source_calls = public_id(ancestors[0][0].id), ancestors[0][1]
        self.is_replay = "replace" in changes
        self.is_offline = bool(details.get("offline"))
        self.is_isolated = details.get("effects") != "live"
        self._replay, self._models, self._make_model = replay, models, make_model
        self._model_specs: dict[str, Any] = changes.get("models", {})
        self._state_edits = {details.get("graph", ""): changes.get("state")}
        self._replaced = _replacements(changes)
        self._replaced_earlier = [
            _replacements(json.loads(note.value))
            for _, calls in ancestors
            for note in reversed(calls.root.notes)
            if note.kind == kinds.FORKED
        ]
        """These are the replacements of the replays that this run stems from, the nearest first."""
        self._rerun = set(changes.get("rerun", ()))
        self._own = own
        self._paths: set[str] = set(changes.get("paths", ()))
        """These calls are changed one by one. The replay must reach each of them."""
        self._old_names: dict[str, str] = {}
        """The keys are the present names of the calls that have been reached."""
        self._has_changed = False
        """Some call has given another result than it did in the source."""
        self._settings: dict[str, Record] = {}
        self._outcomes: dict[str, Record] = {}
        self._unasked: set[str] = set()
        """These are the paths of the source's effects that needed no approval."""
        self._cancelled: set[str] = set()
        """These are the paths of the calls that a source cancelled before they had a result."""
        self._unused: dict[tuple[str, str, str], list[Found]] = {}
        self._index(own, ancestors)
        # A replay that has left memory must still know what it had changed by then.
        for entry in own.root.beneath(finished=True) if self.is_replay else ():
            if entry.outcome and entry.outcome.kind not in (kinds.ERROR, kinds.KEPT):
                self.see_result(entry.outcome)

    def _index(self, own: CallTree, ancestors: Iterable[tuple[RunRow, CallTree]]) -> None:
        records = list(own.root.records())
        taken = {record.hash for record in records} | _reused_by(records)
        for distance, (row, calls) in enumerate(ancestors):
            for entry in calls.root.beneath(finished=True):
                record = entry.outcome or entry.last_note(kinds.ERROR) or entry.commitment()
                if record is None and entry.last_note(kinds.INTERRUPTED, kinds.PUT_BACK):
                    self._cancelled.add(entry.path)
                if record is None or record.kind == kinds.ASKED:
                    continue
                details = record.details()
                kind = kinds.EFFECT if record.kind == kinds.INTENT else details.get("call", record.kind)
                if not distance:
                    self._outcomes[entry.path] = record
                    if record.kind == kinds.EFFECT and not entry.children:
                        self._unasked.add(entry.path)
                    self._settings |= {record.name: record} if kind == kinds.SETTING else {}
                is_free = record.kind == kinds.INTENT or record.hash not in taken
                if entry.path in self._paths and kind not in _OF_THE_WORLD:
                    continue  # or a later, equal call would get the result that was to be changed
                if is_free and (kind in _OF_THE_WORLD or not distance):
                    identity = _identity(entry.path, record.began, details.get("digest"))
                    self._unused.setdefault((kind, record.name, identity), []).append(
                        Found(public_id(row.id), entry, record)
                    )
            records = list(calls.root.records())
            taken |= {record.hash for record in records} | _reused_by(records)
        for found in self._unused.values():
            found.sort(key=lambda each: each.record.seq)

    async def reuse(self, call: Attempt, codec: Codec, was: str | None) -> Reused | None:
        kind = call.kind
        if was:
            self._old_names[call.name] = was
        if replaced := kind.replacement == "result" and self.replacement(call, codec):
            return replaced
        if self._runs_again(call) or not kind.is_reused or not (self.is_replay or call.name == READ_LOG):
            return None
        found, is_step = self._find(call), kind == kinds.STEP
        if found and is_step and found.entry.children:
            return None  # it directed other calls, so it is entered again
        if found and is_step and self._may_have_new_input(call):
            found = None  # its input was too large to keep a digest of
        try:
            if found:
                return await self._take(call, found, codec)
        except InvalidValue:
            if found and found.record.kind == kinds.ERROR:
                raise
        if is_step:
            await self._refuse_offline(call, "step")
        return None

    async def reuse_answer(self, call: Attempt, codec: Codec, prompt: str) -> Reused | None:
        if not self.is_replay:
            return None
        if replaced := self.replacement(call, codec, prompt):
            return replaced
        if found := self._find(call):
            return await self._take(call, found, codec)
        await self._refuse_offline(call, "answer")
        return None

    async def reuse_outcome(self, call: Attempt, codec: Codec, what: str) -> Reused | None:
        path = call.entry.path
        if call.kind == kinds.EVENT and path in self._cancelled and path not in self._outcomes:
            return None  # it is about to lose its race again, and must not use up a later wait's event
        if found := self._find(call):
            return await self._take(call, found, codec)
        await self._refuse_offline(call, what)
        return None

    async def reuse_record(self, call: Attempt, codec: Codec, record: Record | None) -> Reused | None:
        if record is not None and not self._runs_again(call):
            assert self.source_calls is not None
            return await self._take(
                call, Found(self._source_id, self.source_calls.find(record.path), record), codec
            )
        await self._refuse_offline(call, "call on these files")
        return None

    async def reuse_effect(
        self, call: Attempt, codec: Codec, inherit_doubt: Callable[[CallEntry, Record], None]
    ) -> Reused | None:
        if self._has_fired(call.entry):
            return None
        if found := self._find(call):
            doubt, ending = found.entry.doubt(), found.record.kind
            was_made = found.entry.last_note(kinds.INTENT) or "reused" in found.record.details()
            keeps_failure = ending == kinds.ERROR and was_made and (self.is_isolated or not doubt)
            if ending == kinds.EFFECT or keeps_failure:
                return await self._take(call, found, codec)
            if doubt:
                inherit_doubt(found.entry, doubt)
        await self._refuse_offline(call, "effect")
        return None

    async def reuse_reply(self, call: Attempt, codec: Codec, models: Collection[str]) -> Reused | None:
        if found := self.is_replay and not self._runs_again(call) and self._find(call):
            details = found.record.details()
            is_same = found.record.kind == kinds.MODEL and details.get("model") in models
            if is_same or "replaced" in details or self.is_offline:
                return await self._take(call, found, codec)
        await self._refuse_offline(call, "model call")
        return None

    def replacement(self, call: Attempt, codec: Codec, *names: str) -> Reused | None:
        if call.entry.path in self._rerun:  # a path goes before a name
            return None
        keys = [(call.kind, name) for name in (call.entry.path, *self._names(call), *names)]
        if own := [self._replaced[key] for key in keys if key in self._replaced]:
            return self._replace_with(own[0], call, codec)
        earlier = [given[key] for given in self._replaced_earlier for key in keys if key in given]
        if earlier and (source := self._replaced_in_source(call)):
            call.attach(_as_reused(self._source_id, source))
            return self._replace_with(earlier[0], call, codec)
        return None

    def _replace_with(self, data: Any, call: Attempt, codec: Codec) -> Reused:
        call.attach({"replaced": True})
        value = codec.decode(dumps(data), f"the replacement for {call.name!r}")
        return Reused(labelled(value, self._marks_of_replacement(call, data)))

    def _replaced_in_source(self, call: Attempt) -> Record | None:
        """Return the source's replaced result of a call that would run again, if its input is the same."""
        path, kind = call.entry.path, call.kind
        if kind.is_reused or kind in (*_OF_THE_WORLD, kinds.MODEL, kinds.ANSWER):
            return None  # their results are reused, whether they were replaced or not
        source = None if self._lies_in_rerun(path) else self.outcome_at(path)
        details = source.details() if source else {}
        is_same = details.get("digest", "") == call.digest and not self._may_have_new_input(call)
        return source if "replaced" in details and is_same else None

    def _may_have_new_input(self, call: Attempt) -> bool:
        """Tell whether a call has no digest of its input, and comes after something that has changed."""
        return call.began is None and not call.digest and self._has_changed

    def _lies_in_rerun(self, path: str) -> bool:
        return any(path.startswith(f"{each}/") for each in self._rerun & self._paths)

    def _marks_of_replacement(self, call: Attempt, data: Any) -> list[Mark]:
        """Keep a replacement as private as the source's result. A style does so for a shape of its own."""
        source, kind = self._outcomes.get(call.entry.path), call.kind
        if source is None or source.kind != kind or kind.replacement != "result" or not kind.labels_result:
            return []
        return marks_for_edit(json.loads(source.value), source.details().get("private", ()), data)

    async def replacement_model(self, call: Attempt) -> Any:
        for name in (name for name in (call.entry.path, call.name, ANY_MODEL) if name in self._model_specs):
            if name in self._models or (spec := self._model_specs[name]):
                call.attach({"rerun": True})
                return self._models.get(name) or self._make_model(spec)
            await call.halt(Diverged("This replay's model is an object in another process. Resume it there."))
        return None

    def missed_change(self) -> Diverged | None:
        if not self._paths:
            return None
        calls = {entry.path: entry for entry in self._own.root.beneath(finished=True)}
        missed = [path for path in self._paths if path not in calls or not is_changed(calls[path])]
        if not missed:
            return None
        return Diverged(
            f"The replay ended without changing the call of {CallPath.parse(min(missed)).last.name!r} whose "
            "path it was given. The route or the call's arguments differ from the source's, or the call lies "
            "inside one that was replaced or reused. Replay with one change at a time, or give the name."
        )

    def see_result(self, record: Record) -> None:
        before = self._outcomes.get(record.path)
        self._has_changed |= before is None or before.value != record.value

    def setting(self, name: str) -> Record | None:
        return self._settings.get(name) if self.is_replay else None

    def outcome_at(self, path: str) -> Record | None:
        return self._outcomes.get(path) if self.is_replay else None

    def state_edit(self, path: str) -> StateEdit | None:
        values = self._state_edits.get(path)
        return None if values is None else StateEdit(values, self._forked.seq)

    def repeats_approval(self, effect: CallEntry) -> bool:
        return not (self.is_replay and effect.path in self._unasked)

    def needs_permission(self, effect: CallEntry) -> bool:
        return self.is_isolated and not self._has_fired(effect)

    async def source_has_begun(self, effect: Attempt, store: Store) -> bool:
        newer = await store.records(self.original.id, self.original.last.seq)
        intents = (record for record in newer if record.kind == kinds.INTENT and record.name == effect.name)
        return any(intent.details()["digest"] == effect.digest for intent in intents)

    def _runs_again(self, call: Attempt) -> bool:
        """Tell whether `rerun` has the call's name, its path or that of a call around it, and note so."""
        if not self._rerun:
            return False
        path, kind = call.entry.path, call.kind
        is_named = (kind.is_reused or kind == kinds.FILES) and not self._rerun.isdisjoint(self._names(call))
        if runs_again := is_named or (kind.does_work and self._lies_in_rerun(path)) or path in self._rerun:
            call.attach({"rerun": True})
        return runs_again

    def _has_fired(self, effect: CallEntry) -> bool:
        """Tell whether this run has called the effect itself, and has not just inherited its intent."""
        intent = effect.last_note(kinds.INTENT)
        return intent is not None and intent.seq > self._forked.seq

    def _find(self, call: Attempt) -> Found | None:
        """Take the source's call with the same name and input: that in the same place, or the earliest."""
        path, kind = call.entry.path, call.kind
        identity = _identity(path, call.began, call.digest)
        unused = next(
            filter(None, (self._unused.get((kind, name, identity)) for name in self._names(call))), []
        )
        found = next((each for each in unused[:64] if each.entry.path == path), unused[0] if unused else None)
        if found:
            unused.remove(found)
        return found

    def _names(self, call: Attempt) -> list[str]:
        return [call.name, *filter(None, [self._old_names.get(call.name)])]

    async def _take(self, call: Attempt, found: Found, codec: Codec) -> Reused:
        record, details = found.record, found.record.details()
        # In the source's order, so that a race has the same winner.
        await self._replay.recorded_turn(call, record.seq)
        value = (
            None if record.kind == kinds.ERROR else read_record(codec, record, f"the result at {record.path}")
        )
        call.attach(cast(Details, {name: kept for name, kept in details.items() if name in _KEPT_DETAILS}))
        call.attach(_as_reused(found.run_id, record))
        if record.kind == kinds.ERROR:
            call.final = True
            raise raised(record, Failure.decode(record.value))
        return Reused(value, found.entry)

    async def _refuse_offline(self, call: Attempt, what: str) -> None:
        if self.is_offline:
            await call.halt(
                Diverged(
                    f"The recording has no {what} like {call.name!r} at {call.entry.path}: it is new, "
                    "or its input has changed. Undo the change, or record the run again."
                )
            )


def is_changed(call: CallEntry) -> bool:
    """Tell whether a replay has replaced this call or was told to run it again."""
    details = call.outcome.details() if call.outcome else {}
    return ("replaced" in details and "reused" not in details) or "rerun" in details


def _replacements(changes: Mapping[str, Any]) -> dict[tuple[str, str], Any]:
    """Return a replay's replacements, by the kind of call and its path or name."""
    return {(kind, key): value for kind, key, value in changes.get("replace", ())}


def _as_reused(run_id: str, record: Record) -> Details:
    """Return the details that say where a reused result is from, and what it had cost."""
    details = record.details()
    usage = details.get("usage") or (details["reused"]["usage"] if "reused" in details else {})
    saved = {name: amount for name, amount in usage.items() if not name.startswith("reserved")}
    return {"reused": {"run": run_id, "seq": record.seq, "hash": record.hash.hex(), "usage": saved}}


def _identity(path: str, began: int | None, digest: str | None) -> str:
    """Return what a call is matched by: the digest of its input, or with none its position."""
    if digest or began is None:
        return digest or path
    key = CallPath.parse(path).last
    return key.digest or key.name


def _reused_by(records: Iterable[Record]) -> set[bytes]:
    found = (record.details().get("reused") for record in records)
    return {bytes.fromhex(reused["hash"]) for reused in found if reused}
