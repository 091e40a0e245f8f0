"""Writes a task's `output_file`, whose name an input must not be able to lead out of its folder."""

import os
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from sennit import Effect
from sennit.crew.inputs import CrewInput
from sennit.errors import InvalidValue

MAX_NAME_BYTES = 255


@dataclass(frozen=True)
class OutputFile:
    """An output file is a path inside `folder`, written as a template with placeholders."""

    folder: Path
    template: str
    creates_folders: bool

    def name_for(self, input: CrewInput) -> str:
        """Return the file's name for one run, or raise InvalidValue if that is not allowed."""
        name = input.fill(self.template)
        self.path_of(name)
        return name

    def path_of(self, name: str) -> Path:
        """Return the path, which must be in the folder that the template names before any placeholder."""
        # Windows' rules apply on every system, since they know both kinds of slash, and drives.
        written = PureWindowsPath(name)
        fixed = self.folder / self.template.partition("{")[0].rpartition("/")[0]
        path = self.folder.joinpath(*written.parts)
        is_plain = not written.anchor and all(map(_is_plain, written.parts))
        if not is_plain or not path.parent.resolve().is_relative_to(fixed.resolve()):
            raise InvalidValue(
                f"The output file {name!r:.80} is not a file inside {fixed}. "
                "Give a short relative path on one line, with no '..'."
            )
        return path

    async def save(self, input: CrewInput, text: str) -> None:
        write: Effect[None] = Effect(self._write, "output_file", fails=OSError)
        await write.apply("output_file", {"name": self.name_for(input), "text": text})

    def _write(self, name: str, text: str, *, idempotency_key: str) -> None:
        """Write the file whole or not at all, so that it is safe to repeat after a crash."""
        path = self.path_of(name)
        if self.creates_folders:
            path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{idempotency_key}.tmp")
        try:
            with draft.open("wb") as file:
                file.write(text.encode())
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _is_plain(part: str) -> bool:
    try:
        fits = len(os.fsencode(part)) <= MAX_NAME_BYTES
    except UnicodeError:
        return False
    is_stream = os.name == "nt" and ":" in part
    return fits and bool(part.strip(". ")) and min(part) >= " " and not is_stream
