"""Declares the kinds of record that a chat writes, for the chat and for readers of its journal."""

from sennit.extend import RecordKind

CHAT = RecordKind("chat", may_stay_in_memory=True)
PERSON = RecordKind("person", may_stay_in_memory=True)
SPEAKER = RecordKind(
    "speaker",
    does_work=True,
    is_bookkeeping=True,
    is_plain=True,
    measured_as="overhead",
    position_prefixes=("speaker#",),
)
CUT_IN = RecordKind("cut-in", is_reused=True, is_bookkeeping=True)
EFFECTS_TOLD = RecordKind("effects_told", is_bookkeeping=True)
"""It shows a replay that a chat with no thread told its members of a turn's effects."""
