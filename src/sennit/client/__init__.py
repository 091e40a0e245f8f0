"""The Python client lets another process use the runs of a Sennit server."""

from sennit.client.client import Client
from sennit.client.connection import ServerError
from sennit.client.wire import (
    Delta,
    Event,
    Failure,
    Limits,
    Question,
    ReasoningDelta,
    Run,
    RunSummary,
    ThreadSummary,
    ToolCallStarted,
    ToolProgress,
    TranscriptItem,
    Usage,
)

__all__ = [
    "Client",
    "Delta",
    "Event",
    "Failure",
    "Limits",
    "Question",
    "ReasoningDelta",
    "Run",
    "RunSummary",
    "ServerError",
    "ThreadSummary",
    "ToolCallStarted",
    "ToolProgress",
    "TranscriptItem",
    "Usage",
]
