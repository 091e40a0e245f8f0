"""Compares two versions of a workspace, as a list of paths or as a patch that `git apply` takes."""

import base64
import hashlib
import os
import stat
import string
import zlib
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import takewhile
from typing import Any, Literal

from sennit.errors import WorkspaceError
from sennit.journal.tree_changes import CACHES, RESULTS, Change, changes
from sennit.journal.trees import Entry, Trees

HowChanged = Literal["added", "changed", "removed"]

MAX_DIFF_BYTES = 128_000_000
"""This is the most that the changed files of one patch may hold, before and after together."""

_MAX_MATCHED_LINES = 20_000
"""Matching takes quadratic time, so a longer stretch that differs is replaced whole."""
_BINARY_LINE_BYTES = 52
_LENGTH_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def file_changes(trees: Trees, before: str, after: str) -> list[Change]:
    """Return the files and links that differ. This leaves out folders, `.git`, caches and tool results."""
    found = (
        Change(path, _unless_folder(was), _unless_folder(now))
        for path, was, now in changes(trees, before, after)
        if _is_compared(path)
    )
    return [change for change in found if _as_git_sees(change.before) != _as_git_sees(change.after)]


def how_changed(change: Change) -> HowChanged:
    return "added" if change.before is None else "removed" if change.after is None else "changed"


def patch_of(trees: Trees, changed: list[Change]) -> str:
    """Return a unified diff in git's format. A file that is not UTF-8 text goes in as a binary patch."""
    size = sum(entry.size for _, *entries in changed for entry in entries if entry)
    if size > MAX_DIFF_BYTES:
        raise WorkspaceError(
            f"The changed files hold {size:,} bytes, and a diff takes at most {MAX_DIFF_BYTES:,}. "
            "Read the files themselves."
        )
    lines: list[str] = []
    for path, was, now in changed:
        # Git has no patch that turns a file into a link.
        steps = [(was, None), (None, now)] if was and now and was.kind != now.kind else [(was, now)]
        for step in steps:
            lines += _file_patch(trees, Change(path, *step))
    return "".join(lines)


def _is_compared(path: str) -> bool:
    # The user's folder often has its own caches, and git refuses a whole patch that adds a file which exists.
    is_cache = not CACHES.isdisjoint(path.split("/"))
    return not (is_cache or ".git" in path.lower().split("/") or path.startswith(f"{RESULTS}/"))


def _unless_folder(entry: Entry | None) -> Entry | None:
    return None if entry is None or entry.kind == "folder" else entry


def _as_git_sees(entry: Entry | None) -> tuple[str, str] | None:
    return (_git_mode(entry), entry.sha256) if entry else None


def _git_mode(entry: Entry) -> str:
    return "120000" if entry.kind == "link" else "100755" if entry.mode & stat.S_IXUSR else "100644"


def _file_patch(trees: Trees, change: Change) -> Iterator[str]:
    path, was, now = change
    old_name, new_name = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    yield f"diff --git {old_name} {new_name}\n"
    yield from _mode_lines(was and _git_mode(was), now and _git_mode(now))
    old, new = (trees.read(entry) if entry else b"" for entry in (was, now))
    if old == new:
        return
    old_lines, new_lines = _text_lines(old), _text_lines(new)
    if old_lines is None or new_lines is None:
        yield f"index {_git_hash(old) if was else '0' * 40}..{_git_hash(new) if now else '0' * 40}\n"
        yield from ("GIT binary patch\n", *_literal(new), *_literal(old))
        return
    end = "\t\n" if " " in path else "\n"  # `patch` would take a space for the end of the name
    yield f"--- {old_name}{end}" if was else "--- /dev/null\n"
    yield f"+++ {new_name}{end}" if now else "+++ /dev/null\n"
    yield from _hunks(old_lines, new_lines)


def _mode_lines(old: str | None, new: str | None) -> list[str]:
    if old is None:
        return [f"new file mode {new}\n"]
    if new is None:
        return [f"deleted file mode {old}\n"]
    return [] if old == new else [f"old mode {old}\n", f"new mode {new}\n"]


def _quoted(name: str) -> str:
    """Quote a name as git does, if it holds a character that cannot stand in a header as it is."""

    def escaped(letter: str) -> str:
        is_plain = letter.isprintable() and letter not in '"\\'
        return letter if is_plain else "".join(f"\\{byte:03o}" for byte in os.fsencode(letter))

    text = "".join(map(escaped, name))
    return name if text == name and not name.endswith(" ") else f'"{text}"'


def _text_lines(data: bytes) -> list[str] | None:
    """Split text at newlines alone, and keep them. Return None for what is not text."""
    try:
        *lines, rest = data.decode().split("\n")
    except UnicodeDecodeError:
        return None
    return None if b"\0" in data else [f"{line}\n" for line in lines] + ([rest] if rest else [])


def _hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for group in _LineMatcher(old, new).get_grouped_opcodes():
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        yield f"@@ -{_range(old_start, old_end)} +{_range(new_start, new_end)} @@\n"
        for tag, old_from, old_to, new_from, new_to in group:
            yield from _marked(" " if tag == "equal" else "-", old[old_from:old_to])
            yield from _marked("+", [] if tag == "equal" else new[new_from:new_to])


def _range(start: int, end: int) -> str:
    return f"{start + 1}" if end - start == 1 else f"{start + (end > start)},{end - start}"


def _marked(sign: str, lines: list[str]) -> Iterator[str]:
    for line in lines:
        yield sign + (line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")


class _LineMatcher(SequenceMatcher[str]):
    """This matches only the lines between the start and the end that two files have in common."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        self._head = head = _count_equal(old, new)
        self._tail = tail = _count_equal(old[head:][::-1], new[head:][::-1])
        self._old, self._new = old[head : len(old) - tail], new[head : len(new) - tail]
        super().__init__(None, self._old, self._new)

    def get_opcodes(self) -> list[Any]:
        head, tail = self._head, self._tail
        old_end, new_end = head + len(self._old), head + len(self._new)
        middle: list[Any] = [("replace", head, old_end, head, new_end)]
        if max(len(self._old), len(self._new)) <= _MAX_MATCHED_LINES:
            middle = [(tag, *(head + n for n in bounds)) for tag, *bounds in super().get_opcodes()]
        return [
            ("equal", 0, head, 0, head),
            *middle,
            ("equal", old_end, old_end + tail, new_end, new_end + tail),
        ]


def _count_equal(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old, new)))


def _git_hash(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def _literal(data: bytes) -> Iterator[str]:
    yield f"literal {len(data)}\n"
    packed = zlib.compress(data)
    for start in range(0, len(packed), _BINARY_LINE_BYTES):
        piece = packed[start : start + _BINARY_LINE_BYTES]
        yield f"{_LENGTH_LETTERS[len(piece) - 1]}{base64.b85encode(piece, pad=True).decode()}\n"
    yield "\n"
