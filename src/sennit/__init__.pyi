# What type checkers and editors see of the names that `__init__.py` loads on first use.
from sennit.agents.agent import Agent
from sennit.chat.chat import Chat
from sennit.core.answers import Approval, DidNotHappen, Happened
from sennit.core.breakers import Breaker
from sennit.core.caller import Caller
from sennit.core.children import Child, spawn
from sennit.core.clock import Clock, Duration
from sennit.core.deltas import Delta, ReasoningDelta, ToolCallStarted
from sennit.core.deps import deps
from sennit.core.effects.decorator import Effect, effect
from sennit.core.effects.requests import ApprovalRequest
from sennit.core.effects.sagas import saga
from sennit.core.events import wait_for
from sennit.core.functions import Function, flow, step
from sennit.core.limits import Limits
from sennit.core.questions import Escalation, Question, ask
from sennit.core.recorded_values import now, random, record, uuid
from sennit.core.run_info import RunInfo, current
from sennit.core.runnable import Runnable
from sennit.core.settings import Setting
from sennit.core.succession import continue_as_new, near_step_limit
from sennit.core.threads import Turn, answer, history, pending, receive, withdraw
from sennit.core.timers import sleep, timeout
from sennit.crew.crew import Crew
from sennit.crew.task import Task
from sennit.errors import AlreadyAnswered, Diverged, LimitReached, NotDone, SennitError, StepFailed
from sennit.graph.graph import Graph
from sennit.graph.nodes import Command, Send
from sennit.graph.schema import Keep
from sennit.graph.shape import END, START
from sennit.journal.failure import Failure
from sennit.journal.labels import declassify
from sennit.journal.private import Private
from sennit.journal.renames import Was
from sennit.journal.usage import Usage
from sennit.journal.voice import ToolProgress
from sennit.models.base import Price
from sennit.models.llm import LLM
from sennit.runtime.runtime import BlockingRuntime, Runtime
from sennit.runtime.temporal import Temporal
from sennit.runtime.threads import ThreadSummary
from sennit.runtime.transcript.items import TranscriptItem
from sennit.runtime.views import Event, Run

# fmt: off
__all__ = [
    "END", "LLM", "START", "Agent", "AlreadyAnswered", "Approval", "ApprovalRequest", "BlockingRuntime",
    "Breaker", "Caller", "Chat", "Child", "Clock", "Command", "Crew", "Delta", "DidNotHappen", "Diverged",
    "Duration", "Effect", "Escalation", "Event", "Failure", "Function", "Graph", "Happened", "Keep",
    "LimitReached", "Limits", "NotDone", "Price", "Private", "Question", "ReasoningDelta", "Run", "RunInfo",
    "Runnable", "Runtime", "Send", "SennitError", "Setting", "StepFailed", "Task", "Temporal",
    "ThreadSummary", "ToolCallStarted", "ToolProgress", "TranscriptItem", "Turn", "Usage", "Was", "answer",
    "ask", "continue_as_new", "current", "declassify", "deps", "effect", "flow", "history", "near_step_limit",
    "now", "pending", "random", "receive", "record", "saga", "sleep", "spawn", "step", "timeout", "uuid",
    "wait_for", "withdraw",
]
# fmt: on
