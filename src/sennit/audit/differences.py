"""Finds where two JSON values differ: the nested fields, and the words of long texts."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, Literal

Piece = tuple[Literal["same", "removed", "added"], str]

_LONG_TEXT = 60
_MOST_PIECES = 1000
"""Matching takes quadratic time, so a longer stretch is matched more coarsely."""
_CJK = "\u3000-\u9fff\uff00-\uffef"
_WORDS = re.compile(rf"[{_CJK}]|[^\W{_CJK}]+\s*|\W\s*")
_SENTENCES = re.compile(r"[^.\n\u3002]+[.\n\u3002]*|[.\n\u3002]+")
_ABSENT: Any = object()


@dataclass(frozen=True)
class Difference:
    """A difference is one innermost place at which two values are not the same."""

    path: list[str | int]
    """These keys and indexes lead to it. A list's item has its index in `b`, unless only `a` has it."""
    a: Any
    b: Any
    only_in: Literal["a", "b"] | None = None
    """This tells a field that the other side lacks from one that is None there."""
    words: list[Piece] | None = None
    """Two long texts are given in pieces too, each of which is the same, removed or added."""

    @property
    def place(self) -> str:
        """Return the path as it is written in code, such as `order.items[2].price`."""
        keys = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path)
        return "".join(keys).removeprefix(".")


def differences(a: Any, b: Any, path: tuple[str | int, ...] = ()) -> Iterator[Difference]:
    """Yield the differences between two values that are plain data."""
    if a is _ABSENT:
        yield Difference([*path], None, b, "b")
    elif b is _ABSENT:
        yield Difference([*path], a, None, "a")
    elif isinstance(a, dict) and isinstance(b, dict):
        for key in a | b:
            yield from differences(a.get(key, _ABSENT), b.get(key, _ABSENT), (*path, key))
    elif isinstance(a, list) and isinstance(b, list):
        for index, first, second in _paired(a, b):
            yield from differences(first, second, (*path, index))
    elif not _is_same(a, b):
        is_long = isinstance(a, str) and isinstance(b, str) and max(len(a), len(b)) > _LONG_TEXT
        yield Difference([*path], a, b, words=_changed_words(a, b) if is_long else None)


def _is_same(a: Any, b: Any) -> bool:
    # To Python, True equals 1, and NaN does not equal itself.
    return (a == b or (a != a and b != b)) and isinstance(a, bool) == isinstance(b, bool)


def _paired(a: list[Any], b: list[Any]) -> Iterator[tuple[int, Any, Any]]:
    """Pair the items of two lists, so that one more item does not make all that follow it differ."""
    spans = [(0, len(a), 0, len(b))]
    if len(a) != len(b) and max(len(a), len(b)) <= _MOST_PIECES:
        first, second = ([json.dumps(item, sort_keys=True) for item in items] for items in (a, b))
        spans = [each[1:] for each in SequenceMatcher(None, first, second).get_opcodes()]
    for start_a, end_a, start_b, end_b in spans:
        for step in range(max(end_a - start_a, end_b - start_b)):
            i, j = start_a + step, start_b + step
            yield j if j < end_b else i, a[i] if i < end_a else _ABSENT, b[j] if j < end_b else _ABSENT


def _count_in_common(a: list[str], b: list[str]) -> int:
    """Count the words with which both lists begin."""
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _changed_words(a: str, b: str) -> list[Piece]:
    """Cut two texts into pieces. Those not added make up `a`, and those not removed make up `b`."""
    old, new = _WORDS.findall(a), _WORDS.findall(b)
    start = _count_in_common(old, new)
    end = _count_in_common(old[start:][::-1], new[start:][::-1])
    head, tail = "".join(old[:start]), "".join(old[len(old) - end :])
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if max(len(old), len(new)) > _MOST_PIECES:
        old, new = _SENTENCES.findall("".join(old)), _SENTENCES.findall("".join(new))
    if max(len(old), len(new)) > _MOST_PIECES:
        old, new = ["".join(old)], ["".join(new)]
    pieces: list[Piece] = [("same", head)]
    for tag, start_a, end_a, start_b, end_b in SequenceMatcher(None, old, new).get_opcodes():
        before, after = "".join(old[start_a:end_a]), "".join(new[start_b:end_b])
        pieces += [("same", before)] if tag == "equal" else [("removed", before), ("added", after)]
    pieces.append(("same", tail))
    return [piece for piece in pieces if piece[1]]
