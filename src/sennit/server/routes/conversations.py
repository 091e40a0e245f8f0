"""Gives the routes from which a chat window is drawn."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import Field

from sennit.client import wire
from sennit.server.chat_view import ChatView, ThreadState
from sennit.server.context import Authenticated, Limit, Text
from sennit.server.markdown import MAX_CHARACTERS, Element, elements_of

router = APIRouter(tags=["threads"])


class Markdown(wire.Body):
    text: str = Field(max_length=MAX_CHARACTERS)


@router.get(
    "/threads/{thread:path}/chat",
    response_model=ChatView,
    responses={204: {"description": "The conversation still has the version in `unless`."}},
)
async def get_chat(
    ctx: Authenticated,
    thread: str,
    before: Annotated[str | None, Query(max_length=2048)] = None,
    unless: Text = None,
    limit: Limit = 50,
) -> Any:
    """Read the end of a conversation as its user has it, with how its runs stand and what they ask."""
    state = await ThreadState.read(ctx, thread)
    return Response(status_code=204) if state.version == unless else await state.view(before, limit)


@router.post("/markdown")
async def parse_markdown(ctx: Authenticated, body: Markdown) -> list[Element | str]:
    """Parse the text of a reply that is still being streamed, as a chat's items have theirs."""
    return await asyncio.to_thread(elements_of, body.text)
