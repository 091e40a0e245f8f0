"""Makes one attempt at an effect: approves it, settles any doubt, commits the intent, and only then calls."""

import asyncio
from collections.abc import Collection
from contextlib import nullcontext
from functools import partial
from inspect import isawaitable
from typing import Any

from sennit.core.answers import Happened
from sennit.core.arguments import names_a_subject
from sennit.core.breakers import Passage, pass_through
from sennit.core.caller import DEFAULT_TENANT
from sennit.core.causes import is_recorded
from sennit.core.effects.approvals import Approvals
from sennit.core.effects.claims import Claim
from sennit.core.effects.definition import EffectDefinition
from sennit.core.effects.doubts import Doubts, as_approved
from sennit.core.effects.escapes import refuse_if_escaped
from sennit.core.effects.repeats import RepeatGuard
from sennit.core.effects.replaced import ReplacedEffects
from sennit.core.effects.requests import ApprovalRequest
from sennit.core.effects.sagas import is_undoing, join_sagas, open_sagas, stop_if_undone
from sennit.core.effects.verdicts import DoubtQuestions, note_thread
from sennit.core.file_versions import RunFiles
from sennit.core.fork_policy import Reused
from sennit.core.interruptions import wait_to_be_interrupted
from sennit.core.parallel import start_thread, thread_place
from sennit.core.question_texts import Translations, with_chinese
from sennit.core.questions import QuestionSpec
from sennit.core.scope import Scope, earlier_attempts
from sennit.core.step_inputs import attach_input
from sennit.errors import NotDone, Rejected, UsageError
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry
from sennit.journal.codec import codec, shown
from sennit.journal.details import Details
from sennit.journal.digest import digest
from sennit.journal.exact import notes_on
from sennit.journal.paths import UNDO
from sennit.journal.private import Mark, MisplacedMark, beneath
from sennit.journal.records import dumps
from sennit.journal.stored import read_record

KEYED_CALLS = 3
"""An attempt calls an effect that has a key at most this often, if it keeps timing out."""


class EffectAttempt:
    """This is the body of an effect's recorded call."""

    def __init__(
        self,
        effect: EffectDefinition[..., Any],
        scope: Scope,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        *,
        undo_takes: Collection[str] | None = None,
    ) -> None:
        self._undo_takes = undo_takes
        """If the effect has an `undo`, these are the arguments that it takes."""
        self.effect, self.scope, self.args, self.kwargs = effect, scope, args, kwargs
        self.keyed = effect.signature.takes_supplied
        self._guard: RepeatGuard
        self._requested = ""
        """This is the digest of the arguments by their values, before any edit by an approver."""
        self._calls = 0
        self._translations: Translations = {}
        """These come from the call's ApprovalRequest, and serve any later question about the call."""

    async def make(self) -> Any:
        try:
            return await self._make()
        finally:
            if not self.scope.entry.last_note(kinds.INTENT):  # which would have the arguments
                attach_input(self.effect.signature, self.args, self.kwargs, self.effect._key)

    async def _make(self) -> Any:
        effect, scope = self.effect, self.scope
        effect._bind(self.args, self.kwargs)
        if scope.execution.durable is None and (effect.once or effect.approve):
            refuse_if_escaped(effect.name)
        scope.effect.is_keyed = self.keyed
        if self._is_undoable() and not scope.entry.notes:
            self._check_undo_arguments()
        join_sagas(scope)
        if scope.interruption:  # before it reads any verdict that its saga has had since
            await wait_to_be_interrupted(scope)
        await stop_if_undone(scope)
        if effect.changes_only_files:
            return await self._change_files()
        self._requested, given = self._digest(by_value=True), self._digest()
        if done := self._done_in_earlier_attempt(given) or await self._done_in_replaced_run(given):
            return done.result
        once = await self.claim()
        if effect.approve and not await self._is_past_approving(once):
            await self._get_approvals(Approvals(scope, effect))
            once, scope.digest = await self.claim(), self._digest()
        else:
            scope.digest = given
        self._guard = guard = await RepeatGuard.of(
            DoubtQuestions(effect, scope, self._shown, self._translations), self._requested, once
        )
        known = await self._result_from_source(once)
        while known is None:  # again after each timeout, which leaves a doubt
            if self.keyed and self._calls == KEYED_CALLS:
                raise TimeoutError(
                    f"{effect.name!r} passed its timeout of {effect.timeout:g} s {self._calls} times."
                )
            passage = await pass_through(effect.breaker, scope, waits=True)
            known = await self._clear_the_way() or await self._fire(guard.claim, passage)
        if guard.settle(known.result):
            self._leave_to_its_saga()
        scope.execution.replay.forget(scope.entry)
        return known.result

    async def _change_files(self) -> Any:
        """Call the function once it is approved. The files move with its record, so it needs no intent."""
        approvals, requested = Approvals(self.scope, self.effect), (self.args, self.kwargs)
        while True:
            self.args, self.kwargs = requested
            asked = approvals.count
            await self._get_approvals(approvals)
            try:
                return await self._run_function("", asyncio.timeout(None))
            except NotDone:  # another branch has changed the files since the approval
                if approvals.count == asked:  # the rule asks nobody, so another round would change nothing
                    raise

    async def _clear_the_way(self) -> Happened[Any] | None:
        try:
            return await self._guard.clear_the_way()
        except asyncio.CancelledError:
            if self._guard.has_taken_over:
                self._leave_to_its_saga()
            raise

    def _leave_to_its_saga(self) -> None:
        """Record an intent for a call that this one has taken over, which its saga must now undo."""
        if self._is_undoable() and not self.scope.entry.last_note(kinds.INTENT):
            self._write_intent(self._guard.key, self._guard.claim)

    def _digest(self, *, by_value: bool = False) -> str:
        return digest(self.effect._identity(self.args, self.kwargs), self.effect.name, by_value=by_value)

    async def _is_past_approving(self, claim: Claim | None) -> bool:
        """Tell whether the effect is done already, and neither this run nor its source has asked about it."""
        entry, fork = self.scope.entry, self.scope.execution.fork
        if claim is None or entry.children or fork.repeats_approval(entry):
            return False
        return await claim.is_done()

    def _done_in_earlier_attempt(self, given: str) -> Happened[Any] | None:
        """Find an equal effect in work that failed or was sent back, so that it is not made again.

        Each effect that was made gives its result to one call. A further equal call is meant as a new effect.
        """
        if not (attempts := [each for each, but in earlier_attempts.get() if self.effect.name not in but]):
            return None
        earlier = dict.fromkeys(entry for each in attempts for entry in (each, *each.beneath(finished=True)))
        equal = [e.outcome for e in earlier if e.outcome and self._is_equal(e, given) and not e.find(UNDO)]
        calls = self.scope.execution.journal.calls.root.beneath(finished=True) if equal else ()
        taken = {e.outcome.details().get("same_as") for e in calls if e.outcome and e not in earlier}
        for record in equal:
            if (original := record.details().get("same_as", record.seq)) not in taken:
                self.scope.attach({"same_as": original})
                return Happened(read_record(self.effect.output_codec, record, "an earlier result"))
        return None

    async def _done_in_replaced_run(self, given: str) -> Happened[Any] | None:
        """Take over an equal effect of a run that this one has replaced, which needs no second approval."""
        effect, scope, execution = self.effect, self.scope, self.scope.execution
        if execution.fork.is_copy:
            return await self._taken_over_by_source(given)
        # A `once` key has a claim that says all this, and an undo belongs to the call that it takes back.
        if effect.once or scope.entry.children or scope.entry.last_note(kinds.INTENT):
            return None
        if (replaced := await ReplacedEffects.of(scope)) is None or is_undoing(scope.entry):
            return None
        doubts = await execution.stored(Doubts.of(execution))
        made = await replaced.take(scope, (given, self._requested), partial(self._is_equal, given=given))
        if made is None:
            return None
        result = read_record(effect.output_codec, made.outcome, "the result of a replaced run's effect")
        doubts.hand_over_result(made.entry)
        scope.digest = given
        scope.attach({"taken_from": made.address})
        await RunFiles.of(execution).bring_changes(scope, made.entry)
        if self._is_undoable():
            self._write_intent(made.key)
        return Happened(result)

    async def _taken_over_by_source(self, given: str) -> Happened[Any] | None:
        """In a replay of a replacing run, reuse a result for which the source has no approval to reuse."""
        scope, fork = self.scope, self.scope.execution.fork
        details = record.details() if (record := fork.outcome_at(scope.entry.path)) else {}
        if "taken_from" not in details or details.get("digest") != given:
            return None
        scope.digest = given
        reused = await fork.reuse_effect(scope, self.effect.output_codec, lambda *_: None)
        return await self._with_its_file_changes(reused) if reused else None

    async def _with_its_file_changes(self, reused: Reused) -> Happened[Any]:
        if reused.entry is not None:
            await RunFiles.of(self.scope.execution).bring_changes(self.scope, reused.entry)
        return Happened(reused.value)

    def _is_equal(self, entry: CallEntry, given: str) -> bool:
        """Tell whether a call made this effect with these arguments, or asked for that before an edit."""
        record, intent = entry.outcome, entry.last_note(kinds.INTENT)
        if (
            not record
            or record.kind != kinds.EFFECT
            or record.name not in (self.effect.name, self.effect.was)
        ):
            return False
        made_with = record.details().get("digest")
        requested = intent.details().get("requested", made_with) if intent else made_with
        subject = intent.details().get("subject") if intent else None
        is_same_subject = (
            subject in (None, self.effect.signature.subject) or not self.effect.signature.subject
        )
        return is_same_subject and (made_with == given or requested == self._requested)

    async def claim(self) -> Claim | None:
        """Return a handle on the effect's `once` key, if it has one. Nothing is taken yet."""
        effect, execution = self.effect, self.scope.execution
        if effect.once is None:
            return None
        seen = execution.worker.seen_once
        if (mine := effect._named_after) and (other := seen.setdefault(effect.name, mine)) != mine:
            raise UsageError(
                f"{other} and {mine} are both effects named {effect.name!r}, so they would share their "
                "`once` keys. Give one of them another `name=`."
            )
        tenant = execution.durable.row.tenant if execution.durable else DEFAULT_TENANT
        key = digest(effect.once(*self.args, **self.kwargs), effect.name)
        old = Claim(self.scope, dumps([tenant, effect.was, key])) if effect.was else None
        return old if old and await old.exists() else Claim(self.scope, dumps([tenant, effect.name, key]))

    async def _get_approvals(self, approvals: Approvals) -> None:
        """Ask until the arguments, with any edits, have the approval that the rule wants for them."""
        effect = self.effect
        approver: object = None
        while True:
            said = effect.approve(*self.args, **self.kwargs) if callable(effect.approve) else effect.approve
            said = await said if isawaitable(said) else said
            request, to = (said, said.to or True) if isinstance(said, ApprovalRequest) else (None, said)
            # A question that was put stands, even if the rule has been relaxed since.
            if (not to or to == approver) and not approvals.next_was_asked:
                return
            if request:
                self._translations = request.translations
            asked = {name: value for name, value in self._bound().items() if not self._is_withheld(name)}
            edits = await approvals.get(asked, self._shown(), None if to is True else to or None, request)
            if not edits:
                return
            given = effect.signature.by_name(effect._bind(self.args, self.kwargs))
            self.args, self.kwargs = effect._spread({**given, **edits})
            approver = to

    async def _result_from_source(self, once: Claim | None) -> Happened[Any] | None:
        """Take the result that a fork's source got. A fork fires nothing unless it is told to."""
        effect, scope, fork = self.effect, self.scope, self.scope.execution.fork
        if reused := await fork.reuse_effect(scope, effect.output_codec, self._guard.inherit):
            return await self._with_its_file_changes(reused)
        if not fork.needs_permission(scope.entry) or (once and await once.is_done()):
            return None
        prompt = f"This run is a copy, and its source has no result for {effect.name}. Call it for real?"
        answer = codec(bool | Happened[effect.output_codec.annotation])  # type: ignore[name-defined]
        chinese = f"此运行是副本，原运行中没有 {effect.name} 的结果。是否真实执行？"
        about = as_approved(scope.entry, *self._shown())
        translations = with_chinese(self._translations, prompt, chinese)
        notes = {"labels": effect._labels(about[0]), "translations": translations}
        question = QuestionSpec("approval", prompt, answer, about, is_reusable=False, notes=notes)
        verdict: bool | Happened[Any] = await question.ask_at("for-real")
        if verdict is False:
            raise Rejected(f"{effect.name!r} was not to be called from a copy of a run")
        if verdict is True:
            return None
        scope.attach({"pretended": True})
        return verdict

    async def _fire(self, claim: Claim | None, passage: Passage) -> Happened[Any] | None:
        """Call the function. None means that it timed out, or that a copy of the run had come first."""
        effect, scope, guard = self.effect, self.scope, self._guard
        await scope.stop_if_dry()
        limit, calls_before = asyncio.timeout(None), self._calls
        has_intent = is_inside = False
        try:
            if claim and not claim.is_once and await self._source_has_begun():
                await guard.give_claim_back()
                await scope.hand_over()  # so that the source's journal is read again
            async with nullcontext() if effect.signature.is_async else thread_place():
                scope.effect.delays_cancel = bool(open_sagas.get()) or is_undoing(scope.entry)
                self._write_intent(guard.key, guard.claim)
                has_intent = True
                await scope.commit()
                if await guard.is_claimed_by_a_copy():
                    scope.write(kinds.DECLINED)
                    return None
                self._calls, is_inside = self._calls + 1, True
                async with limit:
                    result = await self._run_function(guard.key, limit)
                is_inside = False
            if claim:
                await claim.finish(effect._pack(result))
        except BaseException as error:
            had_begun = self._calls > calls_before
            has_declined = is_inside and not limit.expired() and self.declines(error)
            scope.final |= has_declined
            # A call that is cut off while its intent is being committed is known not to have begun.
            if has_declined or (has_intent and not had_begun):
                scope.write(kinds.DECLINED)
            await (guard.failed() if had_begun and not has_declined else guard.declined())
            if isinstance(error, Exception):
                await passage.report(None if has_declined else error)
            if isinstance(error, TimeoutError) and limit.expired():
                return None
            raise
        await passage.report(None)
        return Happened(result)

    async def _source_has_begun(self) -> bool:
        execution = self.scope.execution
        assert execution.durable is not None
        return await execution.stored(execution.fork.source_has_begun(self.scope, execution.durable.store))

    def declines(self, error: BaseException) -> bool:
        """Tell whether an error says that the effect did not happen.

        NotDone does not if it is an inner call's, or if an effect inside this one has been made.
        """
        if isinstance(error, NotDone) and not isinstance(error, self.effect.fails):
            inside = self.scope.entry.beneath(finished=True)
            return not is_recorded(error) and not any(entry.commitment() for entry in inside)
        return isinstance(error, self.effect.fails)

    def _write_intent(self, key: str, claim: Claim | None = None) -> None:
        arguments, marks = self._shown(for_undo=self._is_undoable())
        details: Details = {"key": key, "private": marks}
        if subject := self.effect.signature.subject:
            details["subject"] = subject
        if claim:
            details.update({"claims": True} if claim.is_once else {"shared": claim.key})
        if self._requested != self.scope.digest:
            details["requested"] = self._requested
        if self._is_undoable():
            details["sagas"] = [saga.entry.path for saga in open_sagas.get()]
            details["function"] = self.effect._place
            details["exact"] = notes_on(self._bound())
        self.scope.write(kinds.INTENT, dumps(arguments), details)

    def _is_undoable(self) -> bool:
        return self._undo_takes is not None and bool(open_sagas.get())

    def _check_undo_arguments(self) -> None:
        """Refuse a call that could not be undone, since its undo may run in another process."""
        given = self._bound()
        for name in self._undo_takes or ():
            try:
                shown(given[name], name, self.effect.signature.type_of(name))
            except MisplacedMark:
                raise
            except UsageError:
                raise UsageError(
                    f"`undo` of {self.effect.name!r} takes {name!r}, a {type(given[name]).__name__} that "
                    "cannot be recorded. Get it from `deps`, or bind it first, as in "
                    f"`effect(undo=...)(partial(function, {name}=...))`."
                ) from None

    async def _run_function(self, key: str, limit: asyncio.Timeout) -> Any:
        effect = self.effect
        args, kwargs = effect.signature.labelled(*effect._own_arguments(self.args, self.kwargs))
        work = partial(effect.function, *args, **kwargs, **{effect._supplied: key} if self.keyed else {})
        # A thread cannot be stopped. With no key to make a second call safe, its outcome is worth the wait.
        if effect.timeout is not None and (effect.signature.is_async or self.keyed):
            limit.reschedule(self.scope.activity.loop.time() + effect.timeout)
        if effect.signature.is_async:
            return await work()
        note_thread(thread := start_thread(work), key)
        result = await asyncio.wrap_future(thread)
        return await result if isawaitable(result) else result

    def _bound(self) -> dict[str, Any]:
        """Return the arguments by name, defaults too."""
        given = self.effect._bind(self.args, self.kwargs)
        return {p.name: given.get(p.name, p.default) for p in self.effect.signature.parameters} | given

    def _is_withheld(self, name: str) -> bool:
        """Tell whether an argument is a client, a credential or the like that a `partial` binds."""
        return name in self.effect._fixed and not names_a_subject(name, self.effect._fixed[name])

    def _shown(self, *, for_undo: bool = False) -> tuple[dict[str, Any], list[Mark]]:
        """Return the arguments for the journal, and for whoever is asked about them."""
        data, marks = {}, []
        for name, value in self._bound().items():
            if self._is_withheld(name) and not for_undo:
                data[name] = f"<{type(value).__name__}>"
                continue
            try:
                data[name], inner = shown(value, name, self.effect.signature.type_of(name))
            except MisplacedMark:
                raise
            except UsageError:  # a client, passed with `key=`
                data[name], inner = f"<{type(value).__name__}>", []
            marks += beneath(inner, name)
        return data, marks
