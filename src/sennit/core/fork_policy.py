"""Defines what a run does differently if it is a fork or a replay of another.

The engine asks a run's policy at each point where a copy may differ. This one, for an ordinary run, changes
nothing. `forks.CopyPolicy` has the answers for a copy.
"""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from sennit.core.activity import Attempt
from sennit.errors import Diverged
from sennit.journal.call_tree import CallEntry, CallTree
from sennit.journal.codec import Codec
from sennit.journal.records import Record
from sennit.journal.store import RunRow, Store


class Reused(NamedTuple):
    """A reused value takes the place of a call's work. The wrapper tells a None from no value."""

    value: Any
    entry: CallEntry | None = None
    """This is the source's call, if the value is its result."""


class StateEdit(NamedTuple):
    """A state edit is the `state=` of a fork."""

    values: dict[str, Any]
    """These are the new values as JSON data, by field."""
    forked_at: int
    """The records up to this number are inherited from the source."""


class ForkPolicy:
    original: RunRow | None = None
    """This is the first source of a copy, whose thread and user it reads."""
    source_calls: CallTree | None = None
    """These are the calls of the run that a copy was made from."""
    is_copy = False
    """A copy keeps nothing on its source's thread, and claims each effect before it fires it."""
    is_replay = False
    is_offline = False
    is_isolated = False
    """Other runs must not see what it writes."""

    async def reuse(self, call: Attempt, codec: Codec, was: str | None) -> Reused | None:
        """Return what takes the place of a call's work, if that can be told before the work begins."""
        return None

    async def reuse_answer(self, call: Attempt, codec: Codec, prompt: str) -> Reused | None:
        """Return the answer to a question that need not be asked."""
        return None

    async def reuse_outcome(self, call: Attempt, codec: Codec, what: str) -> Reused | None:
        """Return what the world gave the source for an equal call: a child, its result or an event."""
        return None

    async def reuse_record(self, call: Attempt, codec: Codec, record: Record | None) -> Reused | None:
        """Return the outcome of a call on the workspace, which the caller has sought in `source_calls`."""
        return None

    async def reuse_effect(
        self, call: Attempt, codec: Codec, inherit_doubt: Callable[[CallEntry, Record], None]
    ) -> Reused | None:
        """Return the result that the source got for an equal effect, or pass on the source's doubt."""
        return None

    async def reuse_reply(self, call: Attempt, codec: Codec, models: Collection[str]) -> Reused | None:
        """Return the reply that the source got for the same prompt from one of these models."""
        return None

    def replacement(self, call: Attempt, codec: Codec, *names: str) -> Reused | None:
        """Return the value that a replay was given for this call, by its path, name or one of `names`."""
        return None

    async def replacement_model(self, call: Attempt) -> Any:
        """Return the model that a replay was given for this call, or None."""
        return None

    def missed_change(self) -> Diverged | None:
        """Return the error of a replay that has ended without changing a call whose path it was given."""
        return None

    def see_result(self, record: Record) -> None:
        """Take note of a result that has just been written."""

    def setting(self, name: str) -> Record | None:
        """Return the record of the value that a setting had in the source of a replay."""
        return None

    def outcome_at(self, path: str) -> Record | None:
        """Return how the call at this path ended in the source of a replay."""
        return None

    def state_edit(self, path: str) -> StateEdit | None:
        """Return the fork's edit, if it is for the state of the call at this path."""
        return None

    def repeats_approval(self, effect: CallEntry) -> bool:
        """Tell whether an approval is due even if the effect is done, because the source may have had one."""
        return False

    def needs_permission(self, effect: CallEntry) -> bool:
        """Tell whether a person must agree before the effect is really called."""
        return False

    async def source_has_begun(self, effect: Attempt, store: Store) -> bool:
        """Tell whether the first source has begun an equal effect since this run read its journal."""
        return False


NOT_A_FORK = ForkPolicy()
