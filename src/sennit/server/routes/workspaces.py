"""Gives operators the routes that list, read and compare the files of a run's workspace."""

import asyncio
from dataclasses import dataclass
from itertools import chain
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query
from starlette.responses import Response, StreamingResponse

from sennit.errors import UsageError
from sennit.journal.tree_changes import Change, path_as_text
from sennit.journal.tree_diff import HowChanged, how_changed
from sennit.runtime.workspaces import WorkspaceReader
from sennit.server.context import Authenticated
from sennit.server.errors import Refusal
from sennit.server.routes.files import BINARY_CONTENT, BYTES, attachment

router = APIRouter(prefix="/runs/{run_id}/workspace", tags=["files"])

EventNumber = Annotated[int | None, Query(ge=1, le=2**31)]


@dataclass
class FolderEntry:
    """An entry is a file, a link or a folder. A folder's `size` is the bytes of all that is under it."""

    name: str
    kind: Literal["file", "folder", "link"]
    size: int


@dataclass
class _Span:
    """A span says which two versions of the files are compared."""

    since: EventNumber = None
    at: EventNumber = None
    other: str | None = None
    by: Annotated[int | None, Query(ge=1, le=2**31, description="Only what this event's call did.")] = None

    async def changes(self, reader: WorkspaceReader) -> list[Change]:
        if self.by is None:
            return await reader.changes(self.since, self.at, self.other)
        if self.since or self.at or self.other:
            raise UsageError(f"`by` is {self.by}, which says all. Give no `since`, `at` or `other` with it.")
        return await reader.changes_by(self.by)


Span = Annotated[_Span, Depends()]


@router.get("")
async def list_workspace(ctx: Authenticated, run_id: str, at: EventNumber = None) -> list[str]:
    """List the paths of the files just after an event, or now."""
    return list(map(path_as_text, await (await _reader(ctx, run_id)).paths(at)))


@router.get("/folder")
async def list_workspace_folder(
    ctx: Authenticated, run_id: str, path: str = "", at: EventNumber = None
) -> list[FolderEntry]:
    """List what is directly in a folder just after an event, or now."""
    entries = await (await _reader(ctx, run_id)).folder(path, at)
    return [FolderEntry(path_as_text(name), entry.kind, entry.size) for name, entry in entries.items()]


@router.get("/file", response_class=StreamingResponse, responses={200: BINARY_CONTENT})
async def download_workspace_file(
    ctx: Authenticated, run_id: str, path: str, at: EventNumber = None
) -> StreamingResponse:
    """Send a file as it was just after an event, or is now. It is always an attachment."""
    reader = await _reader(ctx, run_id)
    chunks = reader.trees.chunks(entry := await reader.file(path, at))
    first = await asyncio.to_thread(next, chunks, b"")  # a failure here can still have its status
    headers = {"Content-Length": str(entry.size), "Content-Disposition": attachment(path)}
    # A model may have written it, so a browser must not run it as a page or a script.
    return StreamingResponse(chain([first], chunks), media_type=BYTES, headers=headers)


@router.get("/changes")
async def list_workspace_changes(ctx: Authenticated, run_id: str, span: Span) -> dict[str, HowChanged]:
    """Say which files differ from those of the run's start, of the event `since`, or of the run `other`."""
    changes = await span.changes(await _reader(ctx, run_id))
    return {path_as_text(change.path): how_changed(change) for change in changes}


@router.get("/diff", response_class=Response, responses={200: BINARY_CONTENT})
async def download_workspace_diff(
    ctx: Authenticated,
    run_id: str,
    span: Span,
    path: Annotated[str | None, Query(description="Only the change of this file.")] = None,
    max_bytes: Annotated[int | None, Query(ge=0, description="Refuse if the files hold more.")] = None,
) -> Response:
    """Send the same changes as a patch for `git apply`."""
    reader = await _reader(ctx, run_id)
    changes = [change for change in await span.changes(reader) if path in (None, path_as_text(change.path))]
    size = sum(entry.size for _, *entries in changes for entry in entries if entry)
    if max_bytes is not None and size > max_bytes:
        why = f"The changed files hold {size:,} bytes, and `max_bytes` is {max_bytes:,}. Raise it."
        raise Refusal(413, "TooLarge", why)
    headers = {"Content-Disposition": attachment(f"{run_id}.patch")}
    return Response(await reader.patch(changes), media_type=BYTES, headers=headers)


async def _reader(ctx: Authenticated, run_id: str) -> WorkspaceReader:
    return WorkspaceReader(ctx.rt.store, await ctx.find_as_operator(run_id), ctx.who.caller)
