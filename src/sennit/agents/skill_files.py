"""Reads folders of `SKILL.md`, as the Agent Skills specification (agentskills.io) describes them."""

import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sennit.errors import UsageError
from sennit.extend.checks import missing_extra

SKILL_FILE = "SKILL.md"
_FRONT_MATTER = re.compile(r"\s*(?P<fields>^---[ \t]*\n.*?)^---[ \t]*$", re.S | re.M)
_NAME = re.compile(r"[^\W_]+(-[^\W_]+)*")
_MAX_CHARS = {"name": 64, "description": 1024}


@dataclass(frozen=True)
class Skill:
    """A skill is a folder of instructions and other files, with what its `SKILL.md` says that it is for."""

    name: str
    description: str
    folder: Path
    """It is absolute, and has no link in it."""


def find_skills(paths: Iterable[str | os.PathLike[str]], agent: str) -> list[Skill]:
    """Read the skills at these paths, each of which is a skill's folder or a folder of those."""
    found: dict[str, Skill] = {}
    for path in paths:
        for skill in map(read_skill, _folders_at(path, agent)):
            if (other := found.setdefault(skill.name, skill)) != skill:
                raise UsageError(
                    f"{agent!r} has two skills named {skill.name!r}, in {other.folder} and {skill.folder}. "
                    "Leave one out, or rename it."
                )
    return list(found.values())


def _folders_at(path: str | os.PathLike[str], agent: str) -> list[Path]:
    if not isinstance(path, str | os.PathLike) or not path or not Path(path).expanduser().is_dir():
        raise UsageError(
            f"`skills` of {agent!r} has {path!r:.200}, which is not a folder. "
            f"Give a folder that holds a {SKILL_FILE}, or a folder of such folders."
        )
    top = Path(os.path.abspath(Path(path).expanduser()))
    inner = sorted(each for each in top.iterdir() if each.is_dir() and not each.name.startswith("."))
    if folders := [top] if _is_skill(top) else list(filter(_is_skill, inner)):
        return folders
    raise UsageError(
        f"`skills` of {agent!r} finds no skill in {top}. Put each in {top / 'NAME' / SKILL_FILE}."
    )


def _is_skill(folder: Path) -> bool:
    names = [name for name in os.listdir(folder) if name.casefold() == SKILL_FILE.casefold()]
    if names and SKILL_FILE not in names:  # It would work on macOS, and be missed on Linux.
        raise UsageError(f"The skill {folder / names[0]} must be named {SKILL_FILE}. Rename it.")
    return bool(names)


def read_skill(folder: Path) -> Skill:
    """Read a skill's name and description, or raise a UsageError that names the file."""
    file = folder / SKILL_FILE
    fields = _front_matter(file)
    name, description = (_field(fields, key, file) for key in ("name", "description"))
    name = unicodedata.normalize("NFKC", name)
    if not _NAME.fullmatch(name) or name != name.lower():
        raise UsageError(
            f"The `name` in {file} is {name!r}. Use lowercase letters and digits, with single hyphens "
            "between them, as in 'pdf-forms'."
        )
    if name != unicodedata.normalize("NFKC", folder.name):
        raise UsageError(
            f"The `name` in {file} is {name!r}, but its folder is named {folder.name!r}. Make them the same."
        )
    return Skill(name, " ".join(description.split()), folder.resolve())


def _front_matter(file: Path) -> dict[str, object]:
    try:
        import yaml
    except ImportError as error:
        raise missing_extra("yaml", "`skills=`") from error
    text = _text_of(file)
    if not (found := _FRONT_MATTER.match(text)):
        raise UsageError(
            f"{file} has no front matter. Begin it with a line of `---`, then `name:` and `description:`, "
            "and then another line of `---`."
        )
    try:
        # This loader reads every value as text, so a skill may be named `2024` or `no`.
        fields = yaml.load(text[: found.end("fields")], yaml.BaseLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise UsageError(
            f"{file}{f', line {mark.line + 1},' if mark else ''} is not valid YAML: {problem}. "
            "Use no tabs or no-break spaces, and put quotes around a value that has a colon in it."
        ) from None
    return fields if isinstance(fields, dict) else {}


def _text_of(file: Path) -> str:
    if not file.resolve().is_relative_to(file.parent.resolve()):
        raise UsageError(f"{file} is a link that leads out of its folder. Link the whole folder instead.")
    try:
        return file.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}. Make it a readable file.") from None


def _field(fields: dict[str, object], key: str, file: Path) -> str:
    value = fields.get(key, "")
    if not isinstance(value, str):
        raise UsageError(f"The `{key}` in {file} is {value!r:.80}, which is not text. Put quotes around it.")
    if not (value := value.strip()):
        raise UsageError(f"{file} has no `{key}`. Add a line `{key}: ...` to its front matter.")
    if len(value) > _MAX_CHARS[key]:
        raise UsageError(
            f"The `{key}` in {file} has {len(value):,} characters. Shorten it to {_MAX_CHARS[key]:,}."
        )
    return value
