"""Asking a person before an effect."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sennit.core.answers import Approval
from sennit.core.file_versions import version_to_approve
from sennit.core.questions import Escalation, QuestionSpec, is_as_shown
from sennit.core.scope import Scope
from sennit.errors import Expired, InvalidValue, Rejected, UsageError
from sennit.journal import kinds
from sennit.journal.codec import TypeCodec
from sennit.journal.digest import digest
from sennit.journal.paths import approval_key
from sennit.journal.private import Mark


class Approvals:
    """The approvals of one call of an effect, in the order in which they are asked for."""

    def __init__(self, scope: Scope, answer: TypeCodec) -> None:
        self._scope = scope
        self._answer = answer
        self._asked = 0

    @property
    def count(self) -> int:
        return self._asked

    @property
    def next_was_asked(self) -> bool:
        return approval_key(self._asked + 1) in (self._scope.entry.children or ())

    async def get(
        self, arguments: Mapping[str, Any], about: tuple[Any, list[Mark]], to: str | Escalation | None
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
        while True:
            shown = digests | await version_to_approve(self._scope)
            spec = QuestionSpec("approval", f"Approve {name}?", self._answer, about, to, digests=shown)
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
            if is_same and is_as_shown(json.loads(asked.value)["about"], about[0]):
                break
        approval = Approval(given) if isinstance(given, bool) else given
        if not approval.approved:
            raise Rejected(f"{name!r} was not approved{approval.reason and ': ' + approval.reason}")
        return approval.arguments or {}
