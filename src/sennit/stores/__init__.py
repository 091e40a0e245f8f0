"""Stores keep the journals. This package has the built-in ones, and all that a store of your own needs.

Yours implements `Store` and passes `sennit.testing.StoreContract`.
"""

import os

from sennit.errors import Conflict, Forbidden, LeaseLost, NotFound, StoreError, UsageError
from sennit.journal.blobs import BlobStore, Chunk, Holder
from sennit.journal.details import (
    CutOffCall,
    Details,
    Family,
    GivenUpChild,
    OriginalRun,
    ReusedFrom,
    VoiceDetails,
)
from sennit.journal.owners import is_or_acts_for
from sennit.journal.records import Record
from sennit.journal.run_ids import public_id
from sennit.journal.search import IndexEntry, Searchable
from sennit.journal.shared import KeyValueStore
from sennit.journal.store import (
    Backlog,
    Batch,
    Copyable,
    Descendant,
    EventRow,
    Filter,
    Grouping,
    Lease,
    LogEntry,
    NewBranch,
    QuestionRow,
    Relay,
    Release,
    Reporting,
    RunRow,
    Signal,
    Status,
    Store,
    Tags,
    Tally,
    ThreadMoved,
    ThreadRow,
    Unavailable,
)
from sennit.stores.address import is_postgres
from sennit.stores.memory.store import MemoryStore
from sennit.stores.sqlite.store import SqliteStore

__all__ = [
    "Backlog",
    "Batch",
    "BlobStore",
    "Chunk",
    "Conflict",
    "Copyable",
    "CutOffCall",
    "Descendant",
    "Details",
    "EventRow",
    "Family",
    "Filter",
    "Forbidden",
    "GivenUpChild",
    "Grouping",
    "Holder",
    "IndexEntry",
    "KeyValueStore",
    "Lease",
    "LeaseLost",
    "LogEntry",
    "MemoryStore",
    "NewBranch",
    "OriginalRun",
    "QuestionRow",
    "Record",
    "Relay",
    "Release",
    "Reporting",
    "ReusedFrom",
    "RunRow",
    "Searchable",
    "Signal",
    "SqliteStore",
    "Status",
    "Store",
    "StoreError",
    "Tags",
    "Tally",
    "ThreadMoved",
    "ThreadRow",
    "Unavailable",
    "VoiceDetails",
    "is_or_acts_for",
    "public_id",
]


def store_at(location: "str | os.PathLike[str] | Store", *, creates: bool = True) -> Store:
    """Return the store at a location, not yet open. Unless it `creates`, a missing store is an error."""
    if not isinstance(location, str | os.PathLike):
        if not hasattr(location, "commit"):
            raise UsageError(f"The store is {location!r:.80}. Give a file's path or ':memory:' first.")
        return location
    if location == ":memory:":
        return MemoryStore()
    path = os.fspath(location)
    if is_postgres(path):
        from sennit.stores.postgres.store import PostgresStore

        return PostgresStore(path, creates=creates)
    if not path or "://" in path:
        kind = f"a {path.split('://')[0]} address" if path else "empty"
        raise UsageError(f"The store is {kind}. Give a SQLite file's path, postgresql://…, or ':memory:'.")
    file = os.path.expanduser(path)
    # Opening a missing or empty file would make a store of it.
    if not creates and (not os.path.exists(file) or (os.path.isfile(file) and not os.path.getsize(file))):
        raise NotFound(f"There is no store at {path}. Name one with --store or SENNIT_STORE.")
    return SqliteStore(path)
