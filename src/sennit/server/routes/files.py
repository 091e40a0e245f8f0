"""Uploads and downloads files as streams, so that the server holds none of them in memory."""

import asyncio
import re
from collections.abc import Iterator
from itertools import chain
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request
from starlette.requests import ClientDisconnect
from starlette.responses import StreamingResponse

from sennit.core.caller import DEFAULT_TENANT
from sennit.journal.blobs import CHUNK_BYTES
from sennit.journal.files import LocalContent, file_of
from sennit.runtime import files
from sennit.server.context import Authenticated
from sennit.server.errors import Refusal
from sennit.server.middleware import BODY_SECONDS

router = APIRouter(tags=["files"])

BYTES = "application/octet-stream"
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,127}/[\w.+-]{1,127}", re.ASCII)
BINARY_CONTENT = {"content": {BYTES: {"schema": {"type": "string", "format": "binary"}}}}


@router.post("/files", openapi_extra={"requestBody": BINARY_CONTENT})
async def upload_file(
    ctx: Authenticated, request: Request, name: Annotated[str, Query(max_length=255)] = ""
) -> dict[str, Any]:
    """Store the body as a file of its `Content-Type`, and return a reference to put in an input or an answer.

    Only this caller can use the reference. If no run takes the file within a day, it expires.
    """
    ctx.who.require("user")
    media_type = request.headers.get("content-type", BYTES).partition(";")[0].strip().lower()
    if not _MEDIA_TYPE.fullmatch(media_type) or media_type == "multipart/form-data":
        why = f"The Content-Type is {media_type!r:.100}. Send the file itself as the body, with its own type."
        raise Refusal(422, "InvalidValue", why)
    file = file_of(await _receive(request, ctx.service.bounds.file_bytes), media_type, name)
    holder = files.uploads_of(ctx.tenant or DEFAULT_TENANT, ctx.who.caller)
    return await files.upload(ctx.rt.store, file, holder, ctx.rt.clock.now())


@router.get("/files/limit")
async def get_file_limit(ctx: Authenticated) -> dict[str, int]:
    """Give the most `bytes` that one upload may have."""
    return {"bytes": ctx.service.bounds.file_bytes}


async def _receive(request: Request, limit: int) -> LocalContent:
    close = {"Connection": "close"}  # or the rest of the body would still have to be read
    too_large = Refusal(
        413, "TooLarge", f"The file has more than {limit:,} bytes. Send a smaller one.", close
    )
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and (len(declared) > 18 or int(declared) > limit):
        raise too_large
    content, unwritten, pieces = LocalContent(), bytearray(), request.stream()
    try:
        # Each chunk must arrive in time, so that a trickle cannot hold a connection for ever.
        async with asyncio.timeout(BODY_SECONDS) as deadline:
            async for piece in pieces:
                unwritten += piece
                if content.size + len(unwritten) > limit:
                    raise too_large
                if len(unwritten) >= CHUNK_BYTES:
                    await asyncio.to_thread(content.append, bytes(unwritten))
                    unwritten.clear()
                    deadline.reschedule(asyncio.get_running_loop().time() + BODY_SECONDS)
    except (TimeoutError, ClientDisconnect):
        raise Refusal(408, "TooSlow", "The file has stopped arriving. Send it again.", close) from None
    content.append(bytes(unwritten))
    return content


@router.get(
    "/runs/{run_id}/files/{sha256}", response_class=StreamingResponse, responses={200: BINARY_CONTENT}
)
async def download_file(ctx: Authenticated, run_id: str, sha256: str) -> StreamingResponse:
    """Send a file that is in a part of the run which the caller may see. It is always an attachment."""
    row = await ctx.queries.find(run_id)
    ctx.log_fields.setdefault("run", run_id)
    file = await files.download(ctx.rt.store, row, sha256, ctx.who.caller)
    chunks: Iterator[bytes] = file.chunks()
    first = await asyncio.to_thread(next, chunks, b"")  # a failure here can still have its status
    headers = {"Content-Length": str(file.size), "Content-Disposition": attachment(file.name)}
    # Never the file's own type, which its uploader chose: a browser must not run it as a page or a script.
    return StreamingResponse(chain([first], chunks), media_type=BYTES, headers=headers)


def attachment(name: str) -> str:
    """Return a `Content-Disposition` whose file name has no folder, leading dot or unprintable letter."""
    last_part = re.split(r"[/\\]", name)[-1]
    safe = "".join(letter for letter in last_part if letter.isprintable()).strip(". ")[-100:] or "file"
    plain = re.sub(r"[^\w. -]", "_", safe, flags=re.ASCII)
    return f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(safe, safe='')}"
