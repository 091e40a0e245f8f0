"""Stores what the exports of one thread have in common only once in an archive.

Each export holds its thread's earlier turns and logs. In an archive, a line may have these as a difference
from the line before, under `changes`, so that the archive grows in line with the thread.
"""

import json
from typing import Any

from pydantic import TypeAdapter

from sennit.errors import InvalidValue
from sennit.journal.records import dumps
from sennit.models.prompt_log import cut, difference

_SHARED_PARTS = ("turns", "kept")
_CHANGES = "changes"
_WORTHWHILE = 1000
"""Shared parts with fewer characters than this are written out."""


def _shared_json(data: dict[str, Any]) -> str:
    return dumps([data.get(part) for part in _SHARED_PARTS])


class LinePacker:
    """A line packer turns exports into the lines of one archive, in their order."""

    def __init__(self) -> None:
        self._thread: tuple[str, str | None] | None = None
        self._pieces: list[str] = []

    def line(self, data: dict[str, Any]) -> bytes:
        thread, pieces = (data["run"]["tenant"], data["run"]["thread"]), cut(_shared_json(data))
        if thread == self._thread and thread[1] is not None and sum(map(len, pieces)) > _WORTHWHILE:
            data = data | dict.fromkeys(_SHARED_PARTS) | {_CHANGES: difference(self._pieces, pieces)}
        self._thread, self._pieces = thread, pieces
        return f"{dumps(data)}\n".encode()


class LineUnpacker:
    """A line unpacker turns the parsed lines of one archive back into exports, in their order."""

    def __init__(self, place: str) -> None:
        self._place = place
        self._shared = ""
        """This is the JSON of the last line's shared parts, since a reader may change what it was given."""

    def export(self, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if _CHANGES in data:
            data |= self._changed(data.pop(_CHANGES))
        self._shared = _shared_json(data)
        return data

    def _changed(self, changes: Any) -> dict[str, Any]:
        old = cut(self._shared)
        try:
            steps = TypeAdapter(list[str | tuple[int, int]]).validate_python(changes)
            pieces = (step if isinstance(step, str) else "".join(old[slice(*step)]) for step in steps)
            return dict(zip(_SHARED_PARTS, json.loads("".join(pieces)), strict=True))
        except (ValueError, TypeError):
            raise InvalidValue(
                f"{self._place} is damaged: a line does not fit the one before it. Give the whole archive, "
                "in its order. To take one run out of it, use `audit.exports(path)`."
            ) from None
