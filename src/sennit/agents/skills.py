"""Shows a model the names and descriptions of its skills, and gives it a tool that reads the rest."""

import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from sennit import Function
from sennit.agents.skill_files import SKILL_FILE, Skill
from sennit.agents.tools import Tool
from sennit.errors import NotFound
from sennit.extend.checks import suggest
from sennit.models import File

SKILL_TOOL = "read_skill"
_MOUNT = "/skills"
_PART_CHARS = 16_000
_MAX_FILE_BYTES = 20_000_000
_MAX_LISTED = 50
_SHOWN_AS_FILES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")


class Skills:
    """These are an agent's skills. If they `are_mounted`, its commands see each folder under /skills."""

    def __init__(self, skills: Sequence[Skill], *, are_mounted: bool) -> None:
        self._skills = {skill.name: skill for skill in skills}
        self._are_mounted = are_mounted

    @property
    def mounts(self) -> dict[str, Path]:
        """Return each skill's folder, by where a command sees it."""
        if not self._are_mounted:
            return {}
        return {f"{_MOUNT}/{name}": skill.folder for name, skill in self._skills.items()}

    @property
    def instructions(self) -> str:
        lines = "\n".join(f"- {skill.name}: {skill.description}" for skill in self._skills.values())
        return (
            f"You have these skills. When a task fits one, read it with {SKILL_TOOL} first, and follow it. "
            f"Read it again if its text is no longer in view.\n{lines}"
        )

    def tool(self) -> Tool:
        return Tool(Function("step", self._read, SKILL_TOOL))

    def _read(
        self,
        name: str,
        path: str = SKILL_FILE,
        start: Annotated[int, Field(ge=0)] = 0,
        length: Annotated[int, Field(ge=1, le=_PART_CHARS)] = _PART_CHARS,
    ) -> Any:
        """Read a skill's instructions, or another of its files.

        Args:
            name: The skill's name.
            path: A path from the skill's folder, such as references/forms.md.
            start: How many characters to skip.
            length: The most characters to read.
        """
        if (skill := self._skills.get(name)) is None:
            raise NotFound(f"There is no skill named {name!r:.80}. {suggest(name, list(self._skills))}")
        file = _file_in(skill, path.removeprefix(f"{_MOUNT}/{name}/"))
        if (size := file.stat().st_size) > _MAX_FILE_BYTES:
            return f"{path} has {size:,} bytes, which is too large to show. {self._place_of(skill)}"
        if file.suffix.lower() in _SHOWN_AS_FILES:
            return File.read(file)
        try:
            text = file.read_text(encoding="utf-8-sig")
        except UnicodeError:
            return f"{path} is not UTF-8 text, so it cannot be shown. {self._place_of(skill)}"
        parts = [text[start : start + length] or f"[The file has {len(text):,} characters.]"]
        if (end := start + length) < len(text):
            parts.append(f"[{len(text) - end:,} characters follow. Read on with start={end}.]")
        if path == SKILL_FILE and not start and (others := _listing(skill)):
            parts.append(f"[The skill's other files: {others}. {self._place_of(skill)}]")
        return "\n".join(parts)

    def _place_of(self, skill: Skill) -> str:
        if self._are_mounted:
            return f"Shell commands find the skill's files, read-only, in {_MOUNT}/{skill.name}."
        return "No shell has the skill's folder, so its scripts cannot be run from there."


def _file_in(skill: Skill, path: str) -> Path:
    """Return the file at a path, unless the path or a link on the way leads out of the skill's folder."""
    file = _resolved(skill, path)
    if file is None:
        raise NotFound(
            f"The skill {skill.name!r} has no file {path!r:.200} inside its folder. "
            f"Give one of these: {', '.join(filter(None, (SKILL_FILE, _listing(skill))))}."
        )
    return file


def _resolved(skill: Skill, path: str) -> Path | None:
    try:
        file = (skill.folder / path).resolve()
        return file if file.is_relative_to(skill.folder) and file.is_file() else None
    except (OSError, ValueError, RuntimeError):  # a name that is too long or invalid, or a loop of links
        return None


def _listing(skill: Skill) -> str:
    paths = list(islice(_other_files(skill), _MAX_LISTED + 1))
    return ", ".join([*paths[:_MAX_LISTED], "and more"] if len(paths) > _MAX_LISTED else paths)


def _other_files(skill: Skill) -> Iterator[str]:
    for folder, inner, names in os.walk(skill.folder):
        inner[:] = sorted(name for name in inner if not name.startswith((".", "__pycache__")))
        for name in sorted(names):
            path = Path(folder, name).relative_to(skill.folder).as_posix()
            if path != SKILL_FILE and not name.startswith(".") and _resolved(skill, path):
                yield path
