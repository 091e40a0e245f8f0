"""Defines the journal's one row type, and the hash that chains each record to the one before."""

import json
import os
from hashlib import sha256
from typing import Any, NamedTuple, TypeVar

from pydantic_core import from_json, to_json

from sennit.journal import kinds
from sennit.journal.details import Details

T = TypeVar("T")

HASH_BYTES = 16


class Record(NamedTuple):
    """A record is one row of a run's journal. It ends a call, or is a note about a call or the run."""

    seq: int
    kind: str
    name: str
    path: str
    """This is the address of its call, which `CallPath` takes apart."""
    at: int
    """This is the time, in microseconds since the epoch."""
    took: int
    """This many microseconds have passed since the call's attempt began."""
    began: int | None
    """The call began after the code had been given this record. It is None if it is found by position."""
    value: str
    """This is the result or the note, as JSON."""
    meta: str
    """This holds the `Details` as a JSON object, or is empty if there are none."""
    hash: bytes
    """This chains it to the record before. In a run's first record, the run's secret follows the hash."""

    def details(self) -> Details:
        return from_json(self.meta) if self.meta else {}

    def call_kind(self) -> str:
        """Return the kind of the call that this record is about, or "" for a note that does not tell."""
        if self.kind in (kinds.ERROR, kinds.RETRY):
            return self.details().get("call", "")
        return kinds.kind_named(self.kind).of_call if self.kind in kinds.NOTES else self.kind

    def details_as(self, shape: type[T]) -> T:
        """Return the details as the TypedDict in which a style has declared the keys that it adds."""
        return self.details()  # type: ignore[return-value]


def following(
    last: Record | None,
    kind: str,
    name: str,
    path: str,
    at: int,
    took: int = 0,
    began: int | None = None,
    value: str = "null",
    meta: str = "",
) -> Record:
    """Make the record that comes after `last`."""
    seq, previous = (last.seq + 1, last.hash[:HASH_BYTES]) if last else (1, b"")
    # JSON and names hold no raw newline, so no two records give the same text.
    text = f"{seq}\n{kind}\n{name}\n{path}\n{at}\n{took}\n{began}\n{value}\n{meta}"
    chained = sha256(previous + text.encode()).digest()[:HASH_BYTES]
    return tuple.__new__(Record, (seq, kind, name, path, at, took, began, value, meta, chained))


def first_record(name: str, at: int, value: str, meta: str) -> Record:
    """Make the record that starts a new run, with a new secret.

    The secret is kept beside the hash and not under it, so a chain can be checked by someone who lacks it.
    """
    record = following(None, "started", name, "", at, value=value, meta=meta)
    return tuple.__new__(Record, (*record[:-1], record.hash + os.urandom(16)))


def secret_of(first: Record) -> bytes:
    """Return the random bytes that make what is derived from a run's private values impossible to guess at.

    They never leave the store. A fork or replay has its source's, and a run from format 1 has none.
    """
    return first.hash[HASH_BYTES:]


def dumps(data: Any) -> str:
    """Return compact JSON. Half an emoji becomes a question mark, so that the text can always be stored."""
    try:
        return to_json(data).decode()
    except ValueError:
        return json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode(errors="replace").decode()
