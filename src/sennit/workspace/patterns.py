"""Matches the regular expressions and globs that a model writes, in time that no pattern can blow up."""

import re
from typing import Self

from pydantic_core import SchemaError, SchemaValidator, core_schema

from sennit.errors import WorkspaceError
from sennit.extend.trees import parts_of

_GLOB_PART = re.compile(r"\*\*/|\*\*|\*|\?|\[!?[^\]/]+\]|\{[^{}]*\}|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Pattern:
    """A pattern is a regular expression in the syntax of ripgrep, with no look-around or backreference.

    Python's own engine can take hours over one line, and would stop the whole process meanwhile. Pydantic's
    takes linear time.
    """

    def __init__(self, expression: str) -> None:
        try:
            self._validator = SchemaValidator(core_schema.str_schema(pattern=f"(?m){expression}"))
        except (SchemaError, UnicodeError) as error:
            reason = str(error).strip().splitlines()[-1].removeprefix("error: ")
            raise WorkspaceError(
                f"The pattern {expression!r:.200} is not valid: {reason}. Put a backslash before a special "
                "character to match it as it is."
            ) from None

    @classmethod
    def of_glob(cls, glob: str) -> Self:
        """Match whole paths, with `*`, `?`, `[a-z]`, `{py,md}`, and `**` for any number of folders."""
        return cls(rf"(?s)\A{_translated('/'.join(parts_of(glob)))}\z")

    def is_in(self, text: str) -> bool:
        # A file's name may hold bytes that are no characters.
        return self._validator.isinstance_python(
            text if text.isascii() else text.encode(errors="replace").decode()
        )


def _translated(glob: str) -> str:
    return "".join(map(_translated_part, _GLOB_PART.findall(glob)))


def _translated_part(part: str) -> str:
    if part in _WILDCARDS:
        return _WILDCARDS[part]
    if len(part) == 1:
        return part if part.isalnum() else rf"\x{{{ord(part):x}}}"
    if part.startswith("{"):
        return f"(?:{'|'.join(map(_translated, part[1:-1].split(',')))})"
    return f"[^{part[2:]}" if part.startswith("[!") else part
