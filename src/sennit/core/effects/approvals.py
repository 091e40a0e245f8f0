"""Asks a person before an effect."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sennit.core.answers import Approval
from sennit.core.effects.definition import EffectDefinition
from sennit.core.effects.requests import ApprovalRequest, Editable
from sennit.core.file_versions import version_to_approve
from sennit.core.question_texts import checked_translations, with_chinese
from sennit.core.questions import Escalation, QuestionSpec, is_as_shown
from sennit.core.scope import Scope
from sennit.errors import Expired, InvalidValue, Rejected, UsageError, suggest
from sennit.journal import kinds
from sennit.journal.codec import TypeCodec
from sennit.journal.digest import digest
from sennit.journal.edits import edit_of
from sennit.journal.labels import marks_on
from sennit.journal.paths import approval_key
from sennit.journal.private import Mark, beneath
from sennit.journal.stored import unpacked


@dataclass(frozen=True, kw_only=True)
class _RequestSpec(QuestionSpec):
    """This approval has an ApprovalRequest. Its answer may edit a field, and the record has the argument."""

    request: ApprovalRequest
    editable: Editable
    all_marks: list[Mark]
    """These are the marks of all the arguments, the hidden ones too."""

    def _answer_type(self, *, is_bounded: bool) -> TypeCodec:
        edits = self.editable.annotation(is_bounded=is_bounded) if self.editable.bounds else None
        return TypeCodec(bool | Approval[edits])  # type: ignore[valid-type]

    def content(self) -> tuple[dict[str, Any], list[Mark]]:
        asked, marks = super().content()
        words = {name: text for name in ("prompt", "reason") if (text := getattr(self.request, name))}
        asked["schema"] = self._answer_type(is_bounded=False).public_schema
        asked["request"] = words | {"schema": self._answer_type(is_bounded=True).public_schema}
        # The wording and the bounds may be made from any argument, so a reader must be cleared for them all.
        needed = {tuple(labels) for _, labels in (*marks, *self.all_marks, *marks_on(words))}
        return asked, marks + beneath((([], list(labels)) for labels in sorted(needed)), "request")

    def read_answer(self, text: str, place: str) -> Any:
        given = unpacked(self._answer_type(is_bounded=True), text, place)
        if isinstance(given, bool):
            return given
        whole = Approval(given.approved, given.reason, self.editable.applied(given.arguments or {}) or None)
        self.answer.encode(whole, place)  # this runs the validators of a model in which a field has changed
        return whole


def _as_edits(arguments: Mapping[str, Any], answer: Any) -> Any:
    """Give each edited argument the labels and the untouched parts of the one that it replaces."""
    if isinstance(answer, bool) or not answer.arguments:
        return answer
    edits = {name: edit_of(arguments.get(name), edited) for name, edited in answer.arguments.items()}
    return replace(answer, arguments=edits)


class Approvals:
    """These are the approvals of one call of an effect, in the order in which they are asked for."""

    def __init__(self, scope: Scope, effect: EffectDefinition[..., Any]) -> None:
        self._scope = scope
        self._effect = effect
        self._asked = 0

    @property
    def count(self) -> int:
        return self._asked

    @property
    def next_was_asked(self) -> bool:
        return approval_key(self._asked + 1) in (self._scope.entry.children or ())

    async def get(
        self,
        arguments: Mapping[str, Any],
        about: tuple[Any, list[Mark]],
        to: str | Escalation | None,
        request: ApprovalRequest | None,
    ) -> Mapping[str, Any]:
        """Return the arguments that the person changed. If what was shown has changed, ask again."""
        name, digests = self._scope.name, {}
        for parameter, value in arguments.items():
            with suppress(InvalidValue):  # a client, passed with `key=`
                digests[parameter] = digest(value, name)
        for outer in self._scope.ancestors():
            if outer.kind == kinds.EFFECT and not outer.effect.is_keyed:
                raise UsageError(
                    f"The effect {outer.name!r} calls {name!r}, which needs an approval, but an effect "
                    f"cannot pause half done. Make {outer.name!r} a `@flow`."
                )
        spec = replace(self._spec(arguments, about, to, request), adjust=partial(_as_edits, arguments))
        while True:
            spec = replace(spec, digests=digests | await version_to_approve(self._scope))
            self._asked += 1
            position = approval_key(self._asked)
            try:
                with self._scope.effect.being_approved():
                    given = await spec.ask_at(position)
            except Expired:
                raise Rejected(f"{name!r} was not approved in time") from None
            if (asked := self._scope.entry.child(position).last_note(kinds.ASKED)) is None:
                break  # a replay has reused its source's answer
            # The digests cover secrets, which are not shown. What is shown covers the fields' defaults.
            was = asked.details()["digests"]
            present = digests | await version_to_approve(self._scope)
            is_same = all(was.get(parameter, now) == now for parameter, now in present.items())
            if is_same and is_as_shown(json.loads(asked.value)["about"], spec.about[0]):
                break
        approval = Approval(given) if isinstance(given, bool) else given
        if not approval.approved:
            raise Rejected(f"{name!r} was not approved{approval.reason and ': ' + approval.reason}")
        return approval.arguments or {}

    def _spec(
        self,
        arguments: Mapping[str, Any],
        about: tuple[Any, list[Mark]],
        to: str | Escalation | None,
        request: ApprovalRequest | None,
    ) -> QuestionSpec:
        effect, name, (data, marks) = self._effect, self._scope.name, about
        # The journal knows the question by this prompt, so that a request's wording can change freely.
        prompt, rule = f"Approve {name}?", "conditional" if callable(effect.approve) else "always"
        given = checked_translations(request.translations if request else None, repr(name))
        translations = with_chinese(given, prompt, f"是否批准 {name}？")
        notes = {"effect": name, "rule": rule, "labels": effect._labels(data), "translations": translations}
        if request is None:
            return QuestionSpec("approval", prompt, effect._approval, about, to, notes=notes)
        for hidden in request.hidden:
            if hidden not in data:
                raise UsageError(f"{name!r} has no argument {hidden!r} to hide. {suggest(hidden, data)}")
        visible = {key: value for key, value in data.items() if key not in request.hidden}
        types = effect._argument_types
        parts = {key: arguments.get(key) for key in types if key not in request.hidden}
        return _RequestSpec(
            "approval",
            prompt,
            effect._edited_approval,
            (visible, [(path, labels) for path, labels in marks if path[0] in visible]),
            to,
            notes=notes,
            request=request,
            editable=Editable(parts, types.__getitem__, request._bounds, f"The approval of {name!r}"),
            all_marks=marks,
        )
