"""Refuses a fork's edit or a replay's replacement that does not fit its type, before a copy is made.

The journal holds no types, so they come from the runnables that the run's code can reach. Where this process
lacks the code, or cannot tell which runnable made a call, the copy checks the value when it gets there.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

from sennit.core import settings
from sennit.core.answers import codec_of_question
from sennit.core.reachable import runnables_reached_by
from sennit.core.runnable import Runnable
from sennit.errors import InvalidValue
from sennit.journal import kinds
from sennit.journal.call_tree import CallEntry, CallTree
from sennit.journal.codec import Codec
from sennit.journal.paths import CallPath
from sennit.journal.records import Record, dumps
from sennit.models.replacements import REPLACED_REPLIES
from sennit.runtime.replay_targets import Target


class CopyChecks:
    """These are the checks of the values for one copy. `root` is the source's runnable, if it is at hand."""

    def __init__(self, root: Runnable[Any, Any] | None) -> None:
        self._root = root

    def check_edit(self, owner: CallEntry, values: Mapping[str, Any]) -> None:
        """Raise InvalidValue unless the values fit the state that this call has."""
        _pass_any(partial(each.check_state_edit, values, owner) for each in self._with_state_of(owner))

    def check_replacement(self, calls: CallTree, target: Target, data: Any) -> None:
        """Raise InvalidValue unless the JSON data can stand for the result of the target's calls."""
        if target.kind == kinds.SETTING:
            name = target.calls[0].name if target.calls else target.key
            if setting := settings.in_this_process.get(name):
                settings.codec_of(setting).decode(dumps(data), f"the replacement for {name!r}")
            return
        if not target.calls:
            return
        call = target.calls[0]
        if kinds.kind_named(target.kind).replacement == "by_style" and target.kind != kinds.ANSWER:
            owners = self._with_state_of(calls.find(str(CallPath.parse(call.path).parent)))
            _pass_any(partial(each.check_replacement, call.name, data) for each in owners)
        else:
            place = f"the replacement for {call.name!r}"
            _pass_any(partial(codec.decode, dumps(data), place) for codec in self._codecs_of(call))

    def _codecs_of(self, call: CallEntry) -> list[Codec]:
        if call.kind == kinds.MODEL:
            return [REPLACED_REPLIES]
        if asked := call.kind == kinds.ANSWER and call.last_note(kinds.ASKED):
            return [codec_of_question(asked.details()["question"], json.loads(asked.value)["schema"])]
        codecs = [each.output_codec for each in self._named(call.name) if each.kind == call.kind]
        # A style may store a runnable's result by a codec of its own, which the source's result gives away.
        return [codec for codec in codecs if _can_read(codec, call.outcome)]

    def _with_state_of(self, call: CallEntry) -> list[Runnable[Any, Any]]:
        start = state_declared_in(call)
        named = self._named(start.name) if start else []
        return [each for each in named if type(each).check_state_edit is not Runnable.check_state_edit]

    def _named(self, name: str) -> list[Runnable[Any, Any]]:
        return [each for each in self._runnables if name in (each.name, each.was)]

    @cached_property
    def _runnables(self) -> list[Runnable[Any, Any]]:
        return runnables_reached_by(self._root) if self._root else []


def state_declared_in(call: CallEntry) -> Record | None:
    """Return the record that declares the fields of a call's state, if it has one."""
    outcomes = (child.outcome for child in (call.children or {}).values() if child.outcome)
    return next((each for each in outcomes if each.kind != kinds.ERROR and "fields" in each.details()), None)


def _can_read(codec: Codec, outcome: Record | None) -> bool:
    try:
        if outcome and outcome.kind != kinds.ERROR:
            codec.decode(outcome.value, "the source's result")
    except InvalidValue:
        return False
    return True


def _pass_any(checks: Iterable[Callable[[], object]]) -> None:
    """Raise the first error only if every check fails, since several runnables may have one name."""
    errors = []
    for check in checks:
        try:
            check()
        except InvalidValue as error:
            errors.append(error)
        else:
            return
    if errors:
        raise errors[0]
