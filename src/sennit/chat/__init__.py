"""Gives group chats, whose members speak in turn until a condition stops them."""

from sennit.chat.chat import Chat, SpeakerRule
from sennit.chat.members import Member, Person
from sennit.chat.messages import ChatMessage, ChatResult, Ledger, Post, Step
from sennit.chat.planner import Planner
from sennit.chat.stops import Gives, MaxTurns, Progress, Says, Stalled, Stop, When

__all__ = [
    "Chat",
    "ChatMessage",
    "ChatResult",
    "Gives",
    "Ledger",
    "MaxTurns",
    "Member",
    "Person",
    "Planner",
    "Post",
    "Progress",
    "Says",
    "SpeakerRule",
    "Stalled",
    "Step",
    "Stop",
    "When",
]
