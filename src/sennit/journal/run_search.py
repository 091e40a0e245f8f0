"""Says what a search of runs looks for, and where, so that every store finds the same runs.

A run matches if each word of the search occurs somewhere in the run's words. A store works those out once,
when the run is submitted, since neither database can decode JSON or fold case as Python does.
"""

import json
from collections.abc import Iterator
from typing import Any
from unicodedata import normalize

from sennit.journal.details import all_marks
from sennit.journal.files import has_file_form
from sennit.journal.private import HIDDEN, redact

LONGEST_SEARCH = 256


def words_in(text: str) -> list[str]:
    """Split text at white space into its different words, with case and full-width forms folded."""
    storable = text.encode(errors="replace").decode().replace("\x00", " ").replace("\x01", " ")
    return list(dict.fromkeys(normalize("NFKC", storable).casefold().split()))


def words_of_run(run_id: str, thread: str | None, value: str, meta: str) -> str:
    """Join the words of a run's id, thread and public input. `value` and `meta` are its first record's."""
    try:
        data = json.loads(value, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):  # as when a wrapper around the store has encrypted it
        data = None
    public = redact(data, all_marks(json.loads(meta or "{}")), ())
    return " ".join(words_in(" ".join([run_id, thread or "", *_values_in(public)])))


def _values_in(data: Any) -> Iterator[str]:
    """Yield the values of JSON data without its keys, and of a file only its name."""
    unseen = [data]
    while unseen:
        item = unseen.pop()
        if isinstance(item, dict):
            unseen += [item.get("name")] if has_file_form(item) else item.values()
        elif isinstance(item, list):
            unseen += item
        elif item is not None and item != HIDDEN:
            yield str(item)
