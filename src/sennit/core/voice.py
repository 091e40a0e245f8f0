"""Decides who speaks to a run's end user, who sees nothing of anyone else's work.

The run itself has the voice. A call that has it either speaks, or passes it to calls inside it by their
names. Nothing inside a speaker has it, so an agent that is used as a tool is never heard.
"""

from collections.abc import Collection, Iterable
from typing import Any

from sennit.core.runnable import Runnable
from sennit.core.scope import Scope
from sennit.errors import UsageError
from sennit.journal import kinds

Voice = Runnable[Any, Any] | str | Iterable[Runnable[Any, Any] | str] | None


def voice_names(voice: Voice, owner: str) -> frozenset[str]:
    """Return the names in the `voice=` option of `owner`: an agent, a team or a name, or several of them."""
    if voice is None:
        return frozenset()
    names = set()
    for each in voice if isinstance(voice, Iterable) and not isinstance(voice, str) else [voice]:
        if isinstance(each, Runnable) and each.kind not in (kinds.STEP, kinds.EFFECT):
            names.add(each.name)
        elif isinstance(each, str) and each:
            names.add(each)
        else:
            raise UsageError(
                f"`voice` of {owner!r} holds {each!r:.80}. Give the agent or team that speaks to the "
                "user, or its name."
            )
    return frozenset(names)


def has_voice(scope: Scope, name: str) -> bool:
    """Tell whether the runnable `name`, which works in this call, is the run or was passed the voice."""
    return scope.parent is None or name in _passed_to(scope)


def pass_voice(scope: Scope, name: str, to: Collection[str]) -> None:
    """Let the calls with these names speak inside this one, if the runnable `name` has the voice."""
    if to and has_voice(scope, name):
        scope.voices = _passed_to(scope).union(to)


def _passed_to(scope: Scope) -> frozenset[str]:
    outer = scope
    while outer.parent is not None:
        if (outer := outer.parent).voices is not None:
            return outer.voices
    return frozenset()
