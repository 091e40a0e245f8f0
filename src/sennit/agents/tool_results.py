"""Turns a tool's result into the text and files of a message, of a size that a model can read."""

import math
from typing import Any

from sennit.agents.options import AgentOptions
from sennit.errors import InvalidValue
from sennit.extend import CallEntry, Marked
from sennit.extend.values import Exact, ShownFile, dumps
from sennit.models import File, Message, Model, check_fits_prompt, estimate_tokens, prompt_room

MAX_FILES = 20
"""Providers refuse a request with many more images than this."""
_MAX_TOKENS_PER_CHAR = 2


def recorded_result(entry: CallEntry) -> Marked:
    """Return a call's result as it was recorded, with its files. The record knows what is private in it."""
    assert entry.outcome is not None
    result = entry.result()
    if isinstance(result.data, dict | list) and (notes := entry.outcome.details().get("exact")):
        return Marked(Exact.with_notes(result.data, notes), result.marks)
    return result


def text_and_files(data: Any) -> tuple[str, tuple[File, ...]]:
    """Return JSON data as text, and the files that were in it, for each of which the text has a note."""
    if type(data) is str:
        return data if data.isascii() else data.encode(errors="replace").decode(), ()
    files: list[File] = []

    def readable(part: Any) -> Any:
        if isinstance(part, File | ShownFile):
            return _attach(part if isinstance(part, File) else part.file, files)
        if isinstance(part, dict):
            return {key: readable(item) for key, item in part.items()}
        if isinstance(part, list):
            return list(map(readable, part))
        if isinstance(part, float) and not math.isfinite(part):  # JSON has no such numbers
            return None if math.isnan(part) else "Infinity" if part > 0 else "-Infinity"
        return part

    shown = readable(data)
    return shown if isinstance(shown, str) else dumps(shown), tuple(files)


def _attach(file: File, files: list[File]) -> str:
    """Add a file to those that are sent if it can be, and return the text that stands in its place."""
    about = ", ".join(filter(None, (file.name, file.media_type)))
    try:
        check_fits_prompt(file)
    except InvalidValue:
        return f"[A file of {file.size:,} bytes is too large to show: {about}]"
    if len(files) == MAX_FILES:
        return f"[A file is left out, since only {MAX_FILES} are shown: {about}]"
    files.append(file)
    return f"[File {len(files)}: {about}]"


async def capped(text: str, agent: AgentOptions, results: int) -> str:
    """Shorten a result to `max_result_chars`, and to its share of the window among a reply's `results`."""
    return head_and_tail(text, await room_for(text, agent, results))


async def room_for(text: str, agent: AgentOptions, results: int) -> int:
    """Return how many characters of a result `capped` keeps."""
    length = min(len(text), agent.max_result_chars)
    if length > 200 and isinstance(agent.model, Model):
        # The other half is for the instructions, the tools and what has been said.
        room = await prompt_room(agent.model.candidates()[0]) / 2 / results
        while length > 200 and length * _MAX_TOKENS_PER_CHAR > room:
            size = estimate_tokens([Message("tool", head_and_tail(text, length))])
            if size <= room:
                break
            length = max(200, int(length * room / size) - 1)
    return length


def head_and_tail(text: str, length: int, advice: str = "Ask for less to see them.") -> str:
    """Keep `length` characters of a text: its start, and its end, where totals and errors usually are."""
    if len(text) <= length:
        return text
    tail = length // 3
    gap = f"[{len(text) - length:,} characters are left out here. {advice}]"
    return f"{text[: length - tail]}\n{gap}\n{text[len(text) - tail :]}"
