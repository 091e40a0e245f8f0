"""Runs teams of language-model agents as graphs, chats, crews or plain code, on one durable runtime."""

from importlib import import_module
from typing import Any

# Each name loads its module on first use, so that `import sennit` does no work. Keep `__init__.pyi` alike.
_MODULES = {
    "agents.agent": "Agent",
    "chat.chat": "Chat",
    "core.answers": "Approval DidNotHappen Happened",
    "core.breakers": "Breaker",
    "core.caller": "Caller",
    "core.children": "Child spawn",
    "core.clock": "Clock Duration",
    "core.deltas": "Delta ReasoningDelta ToolCallStarted",
    "core.deps": "deps",
    "core.effects.decorator": "Effect effect",
    "core.effects.requests": "ApprovalRequest",
    "core.events": "wait_for",
    "core.functions": "Function flow step",
    "core.limits": "Limits",
    "core.questions": "Escalation Question ask",
    "core.recorded_values": "now random record uuid",
    "core.timers": "sleep timeout",
    "core.run_info": "RunInfo current",
    "core.runnable": "Runnable",
    "core.effects.sagas": "saga",
    "core.settings": "Setting",
    "core.succession": "continue_as_new near_step_limit",
    "core.threads": "Turn answer history pending receive withdraw",
    "crew.crew": "Crew",
    "crew.task": "Task",
    "errors": "AlreadyAnswered Diverged LimitReached NotDone SennitError StepFailed",
    "graph.schema": "Keep",
    "graph.graph": "Graph",
    "graph.nodes": "Command Send",
    "graph.shape": "END START",
    "journal.failure": "Failure",
    "journal.labels": "declassify",
    "journal.private": "Private",
    "journal.renames": "Was",
    "journal.usage": "Usage",
    "journal.voice": "ToolProgress",
    "models.base": "Price",
    "models.llm": "LLM",
    "runtime.runtime": "BlockingRuntime Runtime",
    "runtime.temporal": "Temporal",
    "runtime.threads": "ThreadSummary",
    "runtime.transcript.items": "TranscriptItem",
    "runtime.views": "Event Run",
}

__all__ = sorted(name for names in _MODULES.values() for name in names.split())


def __getattr__(name: str) -> Any:
    errors = import_module("sennit.errors")
    for module, names in _MODULES.items():
        if name in names.split():
            globals()[name] = value = getattr(import_module(f"sennit.{module}"), name)
            return value
    if name == "errors":
        return errors
    raise AttributeError(f"sennit has no {name!r}. {errors.suggest(name, __all__)}")


def __dir__() -> list[str]:
    return __all__
