"""Makes runnables of agents that are served elsewhere over A2A."""

import os

from sennit.errors import missing_extra

# The SDK reads this once. Its spans would carry the other side's messages.
os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")

try:
    from sennit.interop.a2a.agent import RemoteAgent
    from sennit.interop.a2a.link import Refused, RemoteFailed, Unreachable
    from sennit.interop.remote import RemoteError
except ImportError as error:
    raise missing_extra("a2a", "A2A") from error

__all__ = ["Refused", "RemoteAgent", "RemoteError", "RemoteFailed", "Unreachable"]
