"""Gives agents: a model, its instructions and its tools, with guards, hooks, memory and knowledge.

A style gives an agent a turn with `Agent.respond`, and shows it values with `as_text` and `as_messages`.
"""

from sennit.agents.agent import Agent
from sennit.agents.conversation import unfinished_effects
from sennit.agents.effects import EffectReport
from sennit.agents.guards import Fixed, Guard, Judgement, banned_words, cites
from sennit.agents.plugins import Hook, Source, SourceReader
from sennit.agents.prompts import AnyInput, Pinned, as_data, as_messages, as_text
from sennit.agents.retrieval.documents import Passage
from sennit.agents.retrieval.knowledge import Knowledge
from sennit.agents.retrieval.memory import Memory, Note
from sennit.agents.sandbox import MontySandbox, Sandbox, code_tool
from sennit.agents.text import has_line, words_of
from sennit.agents.tools import Tool, ToolSet
from sennit.agents.turns import Handoff, TurnObserver
from sennit.workspace import Workspace

__all__ = [
    "Agent",
    "AnyInput",
    "EffectReport",
    "Fixed",
    "Guard",
    "Handoff",
    "Hook",
    "Judgement",
    "Knowledge",
    "Memory",
    "MontySandbox",
    "Note",
    "Passage",
    "Pinned",
    "Sandbox",
    "Source",
    "SourceReader",
    "Tool",
    "ToolSet",
    "TurnObserver",
    "Workspace",
    "as_data",
    "as_messages",
    "as_text",
    "banned_words",
    "cites",
    "code_tool",
    "has_line",
    "unfinished_effects",
    "words_of",
]
