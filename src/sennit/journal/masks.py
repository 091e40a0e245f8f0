"""Hides digests from readers who may lack clearance, since a short value can be guessed from its digest.

Digests of arguments are in the paths of calls, and so also in errors that name a call. A record's details
hold more, such as those of prompts and of the values that an approval showed. Each is replaced by a mask of
the same length. Within a run equal digests get equal masks, so the paths still form the same tree.
"""

import json
import os
import re
from collections.abc import Collection, Mapping
from hashlib import shake_256
from typing import Any

from sennit.journal.details import FOR_OPERATORS, all_marks
from sennit.journal.private import HIDDEN, redact
from sennit.journal.records import Record, dumps, secret_of
from sennit.journal.store import RunRow

# The published chain of an audit file is computed with these patterns, so they are part of its format.
_AFTER_A_NAME = "".join(f'(?<!"{key}":")' for key in ("by", "from", "id", "once", "owner", "run", "thread"))
DIGEST = re.compile(rf'(?<![\w.]){_AFTER_A_NAME}[0-9a-f]{{16,}}(?=["#/:]|$)')
"""This matches in a path or in details. It skips the ids of people, runs and threads, which look alike."""
DIGEST_IN_TEXT = re.compile(r"(?<=:)[0-9a-f]{16}(?=#\d)")
"""This matches in a value, where only a digest inside a quoted path can be told from the user's own data."""
QUESTION_ID = re.compile(r"(?<=\bq_)[0-9a-f]{20}\b")
"""In a run from format 1, the id of a question is a digest of its path."""
_USERS_DATA = frozenset({"input", "context", "cut_off"})

_PROCESS_SECRET = os.urandom(16)
"""This stands in for the secret of a run that has none."""


def without_notes(meta: str, keys: Collection[str] = ("exact", *FOR_OPERATORS)) -> str:
    """Take out of a record's details what a redacted export must not show.

    The `exact` notes may name the keys of a private dict, and the others are only for operators.
    """
    try:
        details = json.loads(meta) if meta else {}
        kept = {key: detail for key, detail in details.items() if key not in keys}
        return meta if len(kept) == len(details) else dumps(kept)
    except (ValueError, AttributeError, TypeError):  # the record has been altered, which its hash will show
        return meta


class Masks:
    """Masks replace one run's digests. Its forks have others, so they cannot be used to try out a guess."""

    def __init__(self, run: RunRow) -> None:
        self._key = (secret_of(run.first) or _PROCESS_SECRET) + f"mask\n{run.id}\n".encode()

    def apply(self, text: str, pattern: re.Pattern[str] = DIGEST) -> str:
        """Return the text with a mask in the place of each digest."""
        return pattern.sub(self._mask, text)

    def _mask(self, digest: re.Match[str]) -> str:
        length = len(digest[0])
        return shake_256(self._key + digest[0].encode()).hexdigest(length)[:length]


class Reader:
    """A reader sees a run's records and paths masked, unless its clearance is None, as trusted code's is."""

    def __init__(self, run: RunRow, clearance: Collection[str] | None) -> None:
        self._masks, self._clearance = Masks(run), clearance

    def path(self, path: str) -> str:
        """Mask the digests in a call's path."""
        return path if self._clearance is None else self._masks.apply(path)

    def text(self, text: str) -> str:
        """Mask the digests of the paths that a text quotes."""
        return text if self._clearance is None else self._masks.apply(text, DIGEST_IN_TEXT)

    def record(self, record: Record) -> Record:
        """Mask a record's digests. Its private fields are left for `event_view` to hide."""
        if self._clearance is None:
            return record
        masks = self._masks
        meta, details = masks.apply(record.meta), record.details()
        if "exact" in details and not self._sees_all(record):
            meta = without_notes(meta, ["exact"])
        # An operator needs an idempotency key to look an effect up at its receiver. It is made with the run's
        # secret or from a `once` value, so it tells nothing to a reader who sees all the arguments. Any other
        # reader must not take a mask for it, and conclude that the receiver never got the call.
        if "key" in details:
            meta = dumps(json.loads(meta) | {"key": details["key"] if self._sees_all(record) else HIDDEN})
        if not _USERS_DATA.isdisjoint(details):
            meta = dumps(self._with_users_data(json.loads(meta), details))
        return record._replace(
            path=masks.apply(record.path), value=masks.apply(record.value, DIGEST_IN_TEXT), meta=meta
        )

    def _with_users_data(self, masked: dict[str, Any], details: Mapping[str, Any]) -> dict[str, Any]:
        """Put back what the user's code gave, where a commit's id or a long number looks like a digest."""
        for key in details.keys() & {"input", "context"}:
            masked[key] = json.loads(self._masks.apply(dumps(details[key]), DIGEST_IN_TEXT))
        for masked_call, call in zip(masked.get("cut_off", ()), details.get("cut_off", ()), strict=True):
            self._with_users_data(masked_call, call)
        return masked

    def _sees_all(self, record: Record) -> bool:
        details = record.details()
        marks = all_marks(details)
        return not marks or redact(value := json.loads(record.value), marks, self._clearance) is value
