"""Says which version of its workspace a run had at each event.

Each call on a workspace records the versions before and after it. A thread also has a log of the changes,
which is written in the same commits, so that the next run knows where to begin.
"""

import asyncio
import json
from collections.abc import Collection, Iterable
from functools import partial
from typing import NamedTuple

from sennit.journal import kinds
from sennit.journal.branches import Branches
from sennit.journal.records import Record, dumps
from sennit.journal.run_ids import run_of_tenant
from sennit.journal.store import LogEntry, RunRow, Store
from sennit.journal.tree_changes import patched
from sennit.journal.trees import Trees

TOPIC = "workspace"


class Move(NamedTuple):
    """A move is one call on a workspace. One that only reads has the same version before and after."""

    record: Record
    before: str
    after: str


class LoggedChange(NamedTuple):
    """A logged change is an entry of the log. The first one has the first version both before and after."""

    before: str
    after: str
    at: float

    def as_entry(self) -> LogEntry:
        return LogEntry(TOPIC, dumps(self), "[]")


def moves_in(records: Iterable[Record]) -> list[Move]:
    """Return the calls on the workspace among some records, in their order."""
    found = ((record, record.details().get("files")) for record in records if '"files"' in record.meta)
    return sorted(Move(record, *versions) for record, versions in found if versions)


def versions_in(records: Iterable[Record]) -> set[str]:
    """Return each version that some records name."""
    return {version for move in moves_in(records) for version in (move.before, move.after)}


def trees_of(store: Store, tenant: str) -> Trees:
    """Return a reader of a tenant's workspaces."""
    return Trees(partial(store.blobs.read, tenant))


async def logged_changes(store: Store, run: RunRow, without: Collection[str]) -> list[LoggedChange]:
    """Read the log of a run's thread, or its own if it has none, without the changes of some runs."""
    return await logged_changes_on(store, run.tenant, run.thread_key, without)


async def logged_changes_on(
    store: Store, tenant: str, thread_key: str, without: Collection[str]
) -> list[LoggedChange]:
    """Read a log by the name under which it is stored, which serves once its runs have been pruned."""
    entries = await store.kept(tenant, thread_key, TOPIC, None, 0, without)
    return [LoggedChange(*json.loads(entry.value)) for entry in entries]


def latest_version(trees: Trees, log: list[LoggedChange]) -> str:
    """Add up a log. Where an edit has taken changes out of it, the later ones are laid on what is left."""
    version = log[0].before
    for change in log:
        version = patched(trees, version, change.before, change.after)
    return version


async def version_at(store: Store, run: RunRow, trees: Trees, at: int | None = None) -> str | None:
    """Return the version that a run had just after an event, or now. None means that it had no workspace."""
    records = await store.records(run.id)
    at = len(records) if at is None else at
    moves = moves_in(records)
    if made := [move for move in moves if move.record.seq <= at]:
        return made[-1].after
    # While a run waits, the others on its thread may change the files.
    if moves and not any(record.kind == kinds.RESUMED for record in records[at : moves[0].record.seq]):
        return moves[0].before
    if run.forked_from is not None:
        forked = next(record for record in reversed(records) if record.kind == kinds.FORKED)
        source = await run_of_tenant(store, run.tenant, run.forked_from)
        earlier = source and await version_at(store, source, trees, min(at, forked.details()["at"]))
    else:
        earlier = await _version_on_thread(store, run, trees, records[max(at, 1) - 1].at / 1e6)
    return earlier or (moves[0].before if moves else None)


async def _version_on_thread(store: Store, run: RunRow, trees: Trees, moment: float) -> str | None:
    if run.thread is None:
        return None
    branches = await Branches.read(store, run.tenant, run.thread)
    others = await logged_changes(store, run, {run.id, *branches.left_behind(branches.last_with(run.id))})
    earlier = [change for change in others if change.at <= moment]
    return await asyncio.to_thread(latest_version, trees, earlier) if earlier else None
