"""Saves a result that is too long for a prompt in the workspace, where the model can read it in parts."""

import json
import re
from functools import partial
from hashlib import sha256
from typing import Any

from sennit.agents.options import AgentOptions
from sennit.agents.skills import SKILL_TOOL
from sennit.agents.tool_results import head_and_tail, room_for
from sennit.errors import WorkspaceError
from sennit.extend import CallKey, RunContext, codec
from sennit.extend.trees import FILES
from sennit.workspace import Workspace

_PREVIEW_CHARS = 4_000
_READERS = ("read_file", SKILL_TOOL)
"""What these tools give is a part of a file already."""


async def shortened(text: str, data: Any, agent: AgentOptions, position: str, results: int) -> str:
    """Return a result's `text` if it fits, or else its start and end, with the path of a file that has all.

    `position` is that of the tool's call, and `results` counts the calls that share the window with it.
    """
    context, length = RunContext.current(), await room_for(text, agent, results)
    if agent.workspace is None:
        return head_and_tail(text, length)
    tool, _, (turn, place) = CallKey.parse(position)
    # It has no "#", so that nothing takes it for one more try at the tool's call.
    own = f"result {turn}.{place}"
    is_past = context.has_recorded(f"model#{turn + 1}") or context.has_recorded(f"summary#{turn + 1}")
    is_wanted = length < len(text) and tool not in _READERS and context.labels <= agent.clearance
    # A resumed run does as it did before, even if a deploy has changed what fits.
    if not context.has_recorded(own) and (is_past or not is_wanted):
        return head_and_tail(text, length)
    save = partial(_save, agent.workspace, agent.clearance, tool, text, is_json=type(data) in (dict, list))
    try:
        path = await context.call(FILES, "save_result", own, save, codec(str))
    except WorkspaceError:  # the workspace is full, which is no reason to lose the tool's result
        return head_and_tail(text, length)
    advice = f"The whole result is in {path}. Read it in parts, or search it."
    return head_and_tail(text, min(length, _PREVIEW_CHARS, len(text) - 1), advice)


async def _save(
    workspace: Workspace, clearance: frozenset[str], tool: str, text: str, *, is_json: bool
) -> str:
    # Reading and searching go by lines.
    content = (json.dumps(json.loads(text), ensure_ascii=False, indent=1) if is_json else text).encode(
        errors="replace"
    )
    # A name from the content is the same in a replay, and never that of another run's or agent's result.
    unique = sha256(repr(sorted(clearance)).encode() + content).hexdigest()[:12]
    name = "{}-{}.{}".format(re.sub(r"[^\w-]", "_", tool)[:40], unique, "json" if is_json else "txt")
    return await workspace.access(clearance).work(str, lambda view: view.save_result(name, content), name)
