"""Tells from a stored record whether it belongs to whoever was speaking to the run's end user.

The speaker is decided while the run's code is at hand (`core/voice.py`), and is noted in its records. So
streams, transcripts and late readers agree, and none of them needs the code or any other record.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from sennit.journal import kinds
from sennit.journal.details import VoiceDetails
from sennit.journal.paths import CallPath
from sennit.journal.records import Record


@dataclass(frozen=True, slots=True)
class ToolProgress:
    """Tool progress says that a speaker's tool call has started or ended, and nothing of its values."""

    path: str
    """This is the path of the tool's call, and so is the same at its start and at its end."""
    tool: str
    state: Literal["started", "ended"]


def voice_of(record: Record) -> VoiceDetails | None:
    """Return what a record is to the end user, or None if it is not a speaker's."""
    if '"voice"' in record.meta and (voice := record.details().get("voice")):
        return voice
    # Format 1 noted no speakers. Its only one was an agent that is the run itself.
    if record.kind == kinds.MODEL and record.path.startswith("/model#"):
        return {"part": "reply"} if len(CallPath.parse(record.path).keys) == 1 else None
    return None


def tool_progress(voice: VoiceDetails, clearance: Collection[str] | None) -> tuple[ToolProgress, ...]:
    """Return the tool calls that start or end with a speaker's record, if `clearance` opens them."""
    if clearance is not None and not set(voice.get("labels", ())) <= set(clearance):
        return ()
    return tuple(ToolProgress(*each) for each in voice.get("tools", ()))
