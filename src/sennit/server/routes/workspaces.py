"""Gives operators the routes that list, read and compare the files of a run's workspace."""

import asyncio
from itertools import chain
from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import Response, StreamingResponse

from sennit.journal.tree_changes import path_as_text
from sennit.journal.tree_diff import HowChanged
from sennit.runtime.workspaces import WorkspaceReader
from sennit.server.context import Authenticated
from sennit.server.routes.files import BINARY_CONTENT, BYTES, attachment

router = APIRouter(prefix="/runs/{run_id}/workspace", tags=["files"])

EventNumber = Annotated[int | None, Query(ge=1, le=2**31)]


@router.get("")
async def list_workspace(ctx: Authenticated, run_id: str, at: EventNumber = None) -> list[str]:
    """List the paths of the files just after an event, or now."""
    return list(map(path_as_text, await (await _reader(ctx, run_id)).paths(at)))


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
async def list_workspace_changes(
    ctx: Authenticated,
    run_id: str,
    since: EventNumber = None,
    at: EventNumber = None,
    other: str | None = None,
) -> dict[str, HowChanged]:
    """Say which files differ from those of the run's start, of the event `since`, or of the run `other`."""
    changed = await (await _reader(ctx, run_id)).changed(since, at, other)
    return {path_as_text(path): how for path, how in changed.items()}


@router.get("/diff", response_class=Response, responses={200: BINARY_CONTENT})
async def download_workspace_diff(
    ctx: Authenticated,
    run_id: str,
    since: EventNumber = None,
    at: EventNumber = None,
    other: str | None = None,
) -> Response:
    """Send the same changes as a patch for `git apply`."""
    patch = await (await _reader(ctx, run_id)).diff(since, at, other)
    return Response(patch, media_type=BYTES, headers={"Content-Disposition": attachment(f"{run_id}.patch")})


async def _reader(ctx: Authenticated, run_id: str) -> WorkspaceReader:
    return WorkspaceReader(ctx.rt.store, await ctx.find_as_operator(run_id), ctx.who.caller)
