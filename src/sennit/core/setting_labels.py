"""Makes labels for the values of settings, so that people can tell any two of them apart."""

import json
from typing import Any

from sennit.journal.digest import digest

DEFAULT = "default"
"""This is the label of the value that the code gives."""

_LONGEST, _HEAD, _TAIL = 40, 20, 18


def label_for(data: Any, *, is_always_text: bool = False) -> str:
    """Return a short label for JSON data, which no other value has.

    Text goes without quotes unless it could be taken for another value. In a setting that `is_always_text`,
    the text "7" cannot be taken for a number. A long value keeps both its ends, and gets a hash of the whole.
    """
    is_bare = isinstance(data, str) and _needs_no_quotes(data) and (is_always_text or not _is_json(data))
    text = data if is_bare else json.dumps(data, ensure_ascii=False, sort_keys=True)
    if len(text) <= _LONGEST and text.isprintable():
        return text
    printable = "".join(c if c.isprintable() else " " for c in (data if isinstance(data, str) else text))
    return f"{_ends_of(' '.join(printable.split()))}~{digest(data, 'a label')[:8]}"


def is_made_from(label: str, data: Any) -> bool:
    """Tell whether `label_for` has made a label from this value, or else a person has chosen it."""
    return label in (label_for(data), label_for(data, is_always_text=True))


def _ends_of(line: str) -> str:
    """Leave out the middle of a long line, and cut between words where there are any."""
    if len(line) <= _HEAD + _TAIL:
        return line
    head, tail = line[:_HEAD], line[-_TAIL:]
    return f"{head.rpartition(' ')[0] or head}…{tail.partition(' ')[2] or tail}"


def _needs_no_quotes(text: str) -> bool:
    return text not in ("", DEFAULT) and text == " ".join(text.split()) and not text.startswith('"')


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
