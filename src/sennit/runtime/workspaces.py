"""Reads and compares the files of a run's workspace, as far as a caller may see them."""

import asyncio
from typing import Self

from sennit.core.caller import Caller
from sennit.errors import Forbidden, NotFound, UsageError, WorkspaceError
from sennit.journal.file_history import logged_changes, moves_in, trees_of, version_at
from sennit.journal.run_ids import public_id
from sennit.journal.store import RunRow, Store
from sennit.journal.tree_changes import RESULTS, Change, entry_at, parts_of, visible_to, walk, without_entry
from sennit.journal.tree_diff import HowChanged, file_changes, how_changed, patch_of
from sennit.journal.trees import EMPTY, Entry, Folder
from sennit.runtime import access


class WorkspaceReader:
    """This reads one run's workspace for one caller. `at` and `since` are the numbers of events."""

    def __init__(self, store: Store, row: RunRow, caller: Caller | None) -> None:
        self._store, self._row, self._caller = store, row, caller
        self.trees = trees_of(store, row.tenant)

    @classmethod
    async def find(cls, store: Store, run_id: str, caller: Caller | None, tenant: str | None) -> Self:
        """Find a run whose workspace the caller may read.

        An end user may read that of their own run, unless it began as a folder: that is the operator's.
        """
        row = await access.find_run(store, run_id, caller, tenant=tenant)
        if caller and not caller.is_operator:
            is_own = access.controls(caller, row)
            if not is_own or any(c.before == c.after != EMPTY for c in await logged_changes(store, row, ())):
                what = "began as a folder of the program's" if is_own else "is another caller's"
                raise Forbidden(
                    f"The workspace of run {run_id} {what}, so only an operator may read it. To hand back a "
                    "file, let the run return `await files.file(path)`."
                )
        return cls(store, row, caller)

    async def entries(self, at: int | None) -> dict[str, Entry]:
        """Return each file, link and folder by its path, a folder before what is in it."""
        return await asyncio.to_thread(dict, walk(self.trees, await self._version(at)))

    async def paths(self, at: int | None) -> list[str]:
        return sorted(path for path, entry in (await self.entries(at)).items() if entry.kind != "folder")

    async def file(self, path: str, at: int | None) -> Entry:
        """Return the entry of a file. A link is never followed."""
        return await self._entry(path, at, "file")

    async def folder(self, path: str, at: int | None) -> Folder:
        """Return the entries of one folder, by name."""
        return await asyncio.to_thread(self.trees.folder, (await self._entry(path, at, "folder")).sha256)

    async def _entry(self, path: str, at: int | None, kind: str) -> Entry:
        try:
            entry = await asyncio.to_thread(entry_at, self.trees, await self._version(at), parts_of(path))
        except WorkspaceError as error:
            raise NotFound(str(error)) from None
        if entry is None or entry.kind != kind:
            when = "" if at is None else f" at event {at}"
            found = f" It is a {entry.kind}." if entry else ""
            raise NotFound(
                f"Run {public_id(self._row.id)} has no {kind} {path!r:.200}{when}.{found} Give the path of a "
                f"{kind} from the list of its files."
            )
        return entry

    async def read(self, path: str, at: int | None) -> bytes:
        return await asyncio.to_thread(self.trees.read, await self.file(path, at))

    async def changed(self, since: int | None, at: int | None, other: str | None) -> dict[str, HowChanged]:
        return {change.path: how_changed(change) for change in await self.changes(since, at, other)}

    async def diff(self, since: int | None, at: int | None, other: str | None) -> str:
        return await self.patch(await self.changes(since, at, other))

    async def patch(self, changes: list[Change]) -> str:
        try:
            return await asyncio.to_thread(patch_of, self.trees, changes)
        except WorkspaceError as error:
            raise UsageError(str(error)) from None

    async def changes_by(self, seq: int) -> list[Change]:
        """Return what the call that ended with an event has changed, without what others did meanwhile."""
        self._check_number(seq)
        if not (moves := moves_in(await self._store.records(self._row.id, seq - 1, 1))):
            return []
        (_, before, after), trees = moves[0], self.trees
        return await asyncio.to_thread(
            lambda: file_changes(trees, self._visible(before), self._visible(after))
        )

    async def changes(self, since: int | None, at: int | None, other: str | None) -> list[Change]:
        if other is not None:
            base = await self.find(self._store, other, self._caller, self._row.tenant)
            base.trees = self.trees  # which has the folders that are made as files are hidden
            before = await base._version(since)
        elif since is None and (moves := moves_in(await self._store.records(self._row.id))):
            before = await asyncio.to_thread(self._visible, moves[0].before)
        else:
            before = await self._version(at if since is None else since)
        return await asyncio.to_thread(file_changes, self.trees, before, await self._version(at))

    def _check_number(self, at: int | None) -> None:
        last = self._row.last.seq
        if at is not None and not (type(at) is int and 1 <= at <= last):
            raise UsageError(
                f"Run {public_id(self._row.id)} has events 1 to {last}, and none numbered {at!r:.80}."
            )

    async def _version(self, at: int | None) -> str:
        self._check_number(at)
        version = await version_at(self._store, self._row, self.trees, at)
        return await asyncio.to_thread(self._visible, version or EMPTY)

    def _visible(self, version: str) -> str:
        caller, trees = self._caller, self.trees
        if caller and not caller.is_operator and RESULTS in trees.folder(version):
            version = without_entry(trees, version, [RESULTS])
        return visible_to(trees, version, access.clearance(caller))
