"""Defines `Speaker`, which says what a call that speaks to the end user shows of its work."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from sennit.journal.details import VoiceDetails, VoicePart

if TYPE_CHECKING:
    from sennit.journal.voice import ToolProgress


class Speaker:
    """A speaker's model calls and emitted text reach the end user, and so does its result if that is text.

    A subclass reports tool progress too. Each method is asked as a record is written, which then holds it.
    """

    def __init__(self, *, labels: Collection[str] = (), writes_text: bool = True) -> None:
        """A reader needs `labels` for its tool progress. Without `writes_text`, its tokens are not shown."""
        self.labels = frozenset(labels)
        self.writes_text = writes_text

    def of_reply(self, position: str, reply: str | None) -> Sequence["ToolProgress"]:
        """Return the progress that comes with a model's reply, which is JSON, or None if the call failed."""
        return ()

    def of_call(self, position: str) -> Sequence["ToolProgress"]:
        """Return the progress that comes with the end of any other call. With none, it is not shown."""
        return ()

    def of_answer(self) -> Sequence["ToolProgress"]:
        """Return the progress that comes with the end of the speaker's own call."""
        return ()


def voice_details(part: VoicePart, tools: Sequence["ToolProgress"], labels: Collection[str]) -> VoiceDetails:
    """Return what one record of a speaker's stores."""
    details: VoiceDetails = {"part": part}
    if tools:
        details["tools"] = [(each.path, each.tool, each.state) for each in tools]
        if labels:
            details["labels"] = sorted(labels)
    return details
