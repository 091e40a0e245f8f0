"""Keeps the blobs of workspaces while runs are removed, and lets go of those that no version needs any more.

A run holds only the blobs that it has added, and builds on those of other runs: the earlier ones on its
thread, their children, and their forks and replays. So before a run is removed, a keeper takes over all that
it holds. A keeper is a shared value, whose holds end with it. Afterwards, a thread's keepers are replaced by
one that holds just what is still needed.

Each step makes a keeper before it drops any, and drops only those that it saw before it began to read. A run
that starts meanwhile builds on a version that is needed anyway, and holds what it adds. So this may be cut
short anywhere, and run twice at once.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple
from uuid import uuid4

from sennit.audit.reading import rows
from sennit.errors import NotFound
from sennit.journal.blobs import HOLD_SECONDS, Holder
from sennit.journal.branches import Branches
from sennit.journal.file_history import TOPIC, LoggedChange, logged_changes_on, versions_in
from sennit.journal.file_storage import run_holder
from sennit.journal.run_ids import public_id, run_of_tenant
from sennit.journal.shared import Space
from sennit.journal.store import Filter, RunRow, Store, Tags, thread_key_of
from sennit.journal.tree_blobs import TreeBlobs
from sennit.journal.tree_changes import patched
from sennit.journal.trees import Folder, Trees

_HOLDS_AT_ONCE = 2000


class _Home(NamedTuple):
    """A home is a thread, or a run that has none. Its runs and their copies share their files."""

    tenant: str
    thread_key: str

    @property
    def run_id(self) -> str | None:
        """Return the id of the run, if it is no thread."""
        return self.thread_key[1:] if self.thread_key.startswith(thread_key_of("", None)) else None


@dataclass(frozen=True)
class _Keeper:
    tenant: str
    thread_key: str
    is_trimmed: bool
    """It holds only what was needed when it was made."""


_KEEPERS = Space("workspace keepers", _Keeper)


async def take_over_workspaces(store: Store, going: list[RunRow], now: float) -> None:
    """Before these runs are removed, let keepers hold what they hold, if other runs may build on it."""
    by_home: defaultdict[_Home, list[RunRow]] = defaultdict(list)
    for row in going:
        for home in _homes_of(row):
            by_home[home].append(row)

    async def take_over(home: _Home, runs: list[RunRow]) -> None:
        if await _is_shared_workspace(store, home, runs):
            keeper = await _new_keeper(store, home, is_trimmed=False)
            held = [await store.blobs.held(run_holder(row)) for row in runs]
            await _hold(store, home, keeper, set[str]().union(*held), now)

    await asyncio.gather(*(take_over(home, runs) for home, runs in by_home.items()))


async def trim_workspaces(store: Store, tenant: str | None, now: float) -> None:
    """Let go of the blobs that only removed runs needed, also those from a removal that was cut short."""
    by_home: defaultdict[_Home, dict[str, _Keeper]] = defaultdict(dict)
    for key, keeper in (await _KEEPERS.on(store).all()).items():
        if tenant in (None, keeper.tenant):
            by_home[_Home(keeper.tenant, keeper.thread_key)][key] = keeper
    for home, keepers in by_home.items():
        if len(keepers) > 1 or not all(keeper.is_trimmed for keeper in keepers.values()):
            await _replace_keepers(store, home, keepers, now)


async def _replace_keepers(store: Store, home: _Home, old: Collection[str], now: float) -> None:
    keepers, new = _KEEPERS.on(store), await _new_keeper(store, home, is_trimmed=True)
    branches = await Branches.read(store, *home)
    try:
        needed = await _needed_blobs(store, home, branches)
    except NotFound:  # a folder is damaged, so there is no telling what is needed
        await keepers.remove(new)
        return
    await _hold(store, home, new, needed, now)
    if (await Branches.read(store, *home)).current == branches.current:  # an edit needs an earlier version
        for key in old if needed else [*old, new]:
            await keepers.remove(key)


def _homes_of(row: RunRow) -> list[_Home]:
    """Return the homes that may need a run's blobs. An edit may take over a replaced child's effects."""
    own = row.source_thread_key or thread_key_of(public_id(row.id), row.thread)
    return [_Home(row.tenant, key) for key in (own, row.root_thread) if key is not None]


async def _is_shared_workspace(store: Store, home: _Home, runs: list[RunRow]) -> bool:
    # A copy that starts from here on takes over the holds of its source, which has ended.
    if home.run_id and not await store.runs(Filter(*home, forks=True, limit=1)):
        return False
    logs = {home.thread_key, *(row.thread_key for row in runs)}
    return any([await store.kept(home.tenant, key, TOPIC, 1) for key in logs])


async def _new_keeper(store: Store, home: _Home, *, is_trimmed: bool) -> str:
    key, tags = uuid4().hex, Tags(home.tenant, thread=home.thread_key)
    await _KEEPERS.on(store, tags).add(key, _Keeper(*home, is_trimmed))
    return key


async def _hold(store: Store, home: _Home, key: str, hashes: set[str], now: float) -> None:
    holder, listed = Holder(home.tenant, "shared", key, _KEEPERS.name), list(hashes)
    for start in range(0, len(listed), _HOLDS_AT_ONCE):
        await store.blobs.hold(holder, listed[start : start + _HOLDS_AT_ONCE], now + HOLD_SECONDS)
    # If its thread has just been erased, these holds would outlive it. Only removing the keeper ends them.
    if await _KEEPERS.on(store).add(key, _Keeper(*home, is_trimmed=False)):
        await _KEEPERS.on(store).remove(key)


async def _needed_blobs(store: Store, home: _Home, branches: Branches) -> set[str]:
    """Return the blobs of each version that a surviving run has had, or that a new run may start from."""
    # The current branch is read before the runs are listed, so a run that comes between is in one of them.
    logs = [await logged_changes_on(store, *home, branches.left_behind())]
    runs = await _runs_at(store, home)
    for branch in {branches.last_with(row.id) for row in runs} - {branches.current}:
        logs.append(await logged_changes_on(store, *home, branches.left_behind(branch)))
    versions = {version for row in runs for version in versions_in(await store.records(row.id))}
    since = min((row.started_at for row in runs), default=float("inf"))
    trees = _WatchedTrees(partial(store.blobs.read, home.tenant))

    def gather() -> set[str]:
        versions.update(*(_versions_since(trees, log, since) for log in logs if log))
        blobs = TreeBlobs(trees)
        blobs.add(versions)
        return blobs.files | trees.opened

    return await asyncio.to_thread(gather)


async def _runs_at(store: Store, home: _Home) -> list[RunRow]:
    filters = [Filter(*home, forks=True)]
    if home.run_id is None:
        filters += [Filter(*home), Filter(home.tenant, root_thread=home.thread_key)]
    found = [row for where in filters async for row in rows(store, where)]
    own = home.run_id and await run_of_tenant(store, home.tenant, home.run_id)
    return [*found, own] if own else found


def _versions_since(trees: Trees, log: list[LoggedChange], since: float) -> set[str]:
    """Add up a log as `latest_version` does, and return the versions that the thread has had since a time."""
    version, found = log[0].before, set[str]()
    for change in log:
        if change.at >= since:
            found |= {version, change.before, change.after}
        version = patched(trees, version, change.before, change.after)
    return found | {version}


class _WatchedTrees(Trees):
    """This notes each folder that is opened. After an edit, adding up a log opens some of old versions."""

    def __init__(self, read: partial[list[bytes | None]]) -> None:
        super().__init__(read)
        self.opened: set[str] = set()

    def folder(self, version: str) -> Folder:
        entries = super().folder(version)
        if entries:
            self.opened.add(version)
        return entries
