"""`Fork` tells a style what it may have to do differently in a fork or a replay."""

from sennit.core.fork_policy import Reused, StateEdit
from sennit.core.scope import Scope
from sennit.journal.codec import ANY, Codec
from sennit.journal.records import Record


class Fork:
    """This tells how one call differs from its source's in a fork or replay. Most styles need none of it."""

    __slots__ = ("_policy", "_scope")

    def __init__(self, scope: Scope) -> None:
        self._scope, self._policy = scope, scope.execution.fork

    @property
    def is_copy(self) -> bool:
        """Tell whether the run is a fork or a replay."""
        return self._policy.is_copy

    @property
    def is_replay(self) -> bool:
        return self._policy.is_replay

    @property
    def is_offline(self) -> bool:
        """Tell whether the run is a replay that fails if it comes to any new work."""
        return self._policy.is_offline

    def outcome(self, position: str) -> Record | None:
        """Return how the call at this position ended in the source of a replay."""
        return self._policy.outcome_at(f"{self._scope.entry.path}/{position}")

    def replacement(self, codec: Codec = ANY) -> Reused | None:
        """Return the value that a replay's `replace=` gave for this call, whose kind is "by_style"."""
        return self._policy.replacement(self._scope, codec)

    def state_edit(self) -> StateEdit | None:
        """Return the fork's `state=`, if it is for this call. The style must apply it in a recorded call."""
        return self._policy.state_edit(self._scope.entry.path)
