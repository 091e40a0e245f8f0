"""A new style of orchestration is built on this package. Graphs, agents, chats and crews use nothing else.

A style is a `Runnable`. Its `perform` gets the `RunContext`, through which it makes recorded calls, asks
people, and keeps data on the thread. The modules `values`, `labels` and `checks` are for a style that stores
its own kinds of value, handles private ones, or checks its users' options.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sennit.core.fork_policy import Reused, StateEdit
from sennit.core.rates.rate import Rate
from sennit.core.retry import RetryPolicy
from sennit.core.snapshots import NeedsWholeJournal, Snapshot
from sennit.core.speakers import Speaker
from sennit.extend.context import RunContext, SentMessage
from sennit.extend.fork import Fork
from sennit.journal.call_tree import CallEntry
from sennit.journal.codec import Codec, Encoded, Marked, TypeCodec, codec
from sennit.journal.kinds import RecordKind
from sennit.journal.paths import CallKey, CallPath
from sennit.journal.records import Record

if TYPE_CHECKING:
    from sennit.core.thread_logs import LogEntries, ThreadCache, ThreadLog
    from sennit.extend.reports import CallReport, EffectState
    from sennit.extend.search import StoreIndex
    from sennit.extend.team import Contribution, Participant
    from sennit.extend.thread import OtherRun, Thread
    from sennit.journal.search import IndexEntry
    from sennit.journal.shared import Seen, SharedValues, Space
    from sennit.journal.voice import ToolProgress
else:
    # Only some styles need these, so each loads its module on first use.
    _MODULES = {
        "CallReport": "extend.reports",
        "Contribution": "extend.team",
        "EffectState": "extend.reports",
        "IndexEntry": "journal.search",
        "LogEntries": "core.thread_logs",
        "OtherRun": "extend.thread",
        "Participant": "extend.team",
        "Seen": "journal.shared",
        "SharedValues": "journal.shared",
        "Space": "journal.shared",
        "StoreIndex": "extend.search",
        "Thread": "extend.thread",
        "ThreadCache": "core.thread_logs",
        "ThreadLog": "core.thread_logs",
        "ToolProgress": "journal.voice",
    }

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"sennit.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "CallEntry",
    "CallKey",
    "CallPath",
    "CallReport",
    "Codec",
    "Contribution",
    "EffectState",
    "Encoded",
    "Fork",
    "IndexEntry",
    "LogEntries",
    "Marked",
    "NeedsWholeJournal",
    "OtherRun",
    "Participant",
    "Rate",
    "Record",
    "RecordKind",
    "RetryPolicy",
    "Reused",
    "RunContext",
    "Seen",
    "SentMessage",
    "SharedValues",
    "Snapshot",
    "Space",
    "Speaker",
    "StateEdit",
    "StoreIndex",
    "Thread",
    "ThreadCache",
    "ThreadLog",
    "ToolProgress",
    "TypeCodec",
    "codec",
]
