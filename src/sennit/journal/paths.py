"""Defines the address of a call in its run.

A path holds the key of each enclosing call and then the call's own, each after a slash. The run itself has
the empty path. A key is either a position that a style chose, such as `draft#2`, or a name with a digest of
the arguments and a count among equal calls, such as `lookup:adf3f9345d07bd6f#1`.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

_KEY = re.compile(r"(.*?)(?::([0-9a-f]{16}))?(?:#(\d+(?:\.\d+)*))?", re.S)
_APPROVAL = "approval:"
UNDO = "undo"
"""A saga records the undoing of an effect under this key, inside the effect's own call."""


def key_of(name: str) -> str:
    """Escape a name so that it can be part of a key, where it must hold no slash."""
    return name.replace("%", "%25").replace("/", "%2F")


def approval_key(number: int) -> str:
    """Return the key of an approval inside its effect. They are numbered from 1, in the order asked."""
    return f"{_APPROVAL}{number}"


def is_approval(key: str) -> bool:
    """Tell whether a key inside an effect is that of one of its approvals."""
    return key.startswith(_APPROVAL)


class CallKey(NamedTuple):
    """A call key holds the parts of one key of a path."""

    name: str
    digest: str
    """It is empty if the call is found by its position."""
    numbers: tuple[int, ...]
    """They follow the `#`, as the turn and the place in the reply do in a tool call's `lookup#2.1`."""

    @staticmethod
    def escape(name: str) -> str:
        """Escape a name so that it can be part of a position, where it must hold no slash."""
        return key_of(name)

    @classmethod
    def parse(cls, key: str) -> "CallKey":
        return _parse_key(key)


@lru_cache(maxsize=1024)  # a position such as `model#1` is in nearly every run
def _parse_key(key: str) -> CallKey:
    found = _KEY.fullmatch(key)
    assert found is not None
    numbers = tuple(map(int, found[3].split("."))) if found[3] else ()
    return CallKey(unquote(found[1]), found[2] or "", numbers)


@dataclass(frozen=True, slots=True)
class CallPath:
    """A call path is a record's `path`, taken apart. `str` gives the text again."""

    keys: tuple[str, ...] = ()

    @classmethod
    def parse(cls, path: str) -> "CallPath":
        return cls(tuple(path.split("/")[1:]))

    def __str__(self) -> str:
        return "".join(f"/{key}" for key in self.keys)

    @property
    def parent(self) -> "CallPath":
        """Return the path of the enclosing call. The run is its own parent."""
        return CallPath(self.keys[:-1])

    @property
    def last(self) -> CallKey:
        """Return the parts of the call's own key, which are empty for the run."""
        return CallKey.parse(self.keys[-1] if self.keys else "")

    @property
    def names(self) -> list[str]:
        """Return the name in each key, the outermost first."""
        return [CallKey.parse(key).name for key in self.keys]

    def is_inside(self, outer: "CallPath") -> bool:
        """Tell whether this call lies inside another, at any depth."""
        return len(self.keys) > len(outer.keys) and self.keys[: len(outer.keys)] == outer.keys
