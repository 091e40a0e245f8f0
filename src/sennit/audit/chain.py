"""Computes the published chain, whose hashes vouch for a run's records but help to guess no hidden value.

A stored hash is computed from the records alone, so whoever holds one can test guesses at a private value.
An audit file and `verify` therefore give the hashes of a second chain, which is worked out on reading and
costs a step nothing. Each of its hashes covers the one before, and:

- the record's fields other than its value and the notes on that, with each digest replaced by its number in
  order of appearance;
- a salted hash of the value;
- a seal, which is a salted hash of the stored hash and so stands for all that is left.

Both salts come from the record's opening, which only the run's secret can make. A whole file has each
record's opening. A redacted file has the seals, and the salts of the values that it shows. So both have the
same hashes, and one last hash vouches for the store and for every export of it.
"""

import hmac
import re
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from sennit.journal.masks import DIGEST, DIGEST_IN_TEXT, QUESTION_ID, without_notes
from sennit.journal.records import HASH_BYTES, Record, following, secret_of
from sennit.journal.shared import Space
from sennit.journal.store import RunRow, Store

LOADED_OPENINGS = Space("openings", list[str])
"""A store that was loaded from a file lacks its runs' secrets, so it keeps their openings here."""


class Proof(NamedTuple):
    """A proof is what a published hash needs beyond the visible fields of its record, in hex."""

    value_hash: str
    seal: str


class PublishedChain:
    """This works out the hashes of one run's records, which must be added in order."""

    def __init__(self) -> None:
        self._last = ""
        self._numbers: dict[str, int] = {}

    def add(self, record: Record, proof: Proof) -> str:
        """Return the record's hash, which is the same whether or not its digests have been masked."""
        path, meta = (self._numbered(text) for text in (record.path, without_notes(record.meta)))
        fields = (record.seq, record.kind, record.name, path, record.at, record.took, record.began, meta)
        self._last = _hash(self._last, *fields, *proof)
        return self._last

    def _numbered(self, text: str) -> str:
        return QUESTION_ID.sub(self._number, DIGEST.sub(self._number, text))

    def _number(self, digest: re.Match[str]) -> str:
        return f"\0{self._numbers.setdefault(digest[0], len(self._numbers))}"


def salt_of(opening: str) -> str:
    """Return the salt of a record's value, which does not give its opening away."""
    return _hash("salt", opening)


def value_hash(value: str, salt: str) -> str:
    """Hash a value in a way that masking its digests does not change."""
    return _hash("value", salt, QUESTION_ID.sub("\0", DIGEST_IN_TEXT.sub("\0", value)))


def proof_of(record: Record, opening: str) -> Proof:
    """Return the proof of a record whose value and stored hash are at hand."""
    seal = _hash("seal", opening, stored_hash(record))
    return Proof(value_hash(record.value, salt_of(opening)), seal)


def stored_hash(record: Record) -> str:
    """Return a record's hash without the secret that may follow it."""
    return record.hash[:HASH_BYTES].hex()


def follows(last: Record | None, record: Record) -> bool:
    """Tell whether a record's stored hash is the one that chains it to `last`."""
    return following(last, *record[1:-1]).hash == record.hash[:HASH_BYTES]


def published_hashes(records: Sequence[Record], openings: Sequence[str]) -> list[str]:
    """Return the published hash of each of a run's records."""
    chain = PublishedChain()
    return [chain.add(r, proof_of(r, opening)) for r, opening in zip(records, openings, strict=True)]


def make_openings(records: Sequence[Record], secret: bytes) -> list[str]:
    """Derive the opening of each record from its run's secret."""
    return [hmac.digest(secret, record.hash[:HASH_BYTES], "sha256")[:HASH_BYTES].hex() for record in records]


async def openings_of(store: Store, row: RunRow, records: Sequence[Record]) -> list[str] | None:
    """Return the opening of each record, or None for a run from format 1, which has only stored hashes."""
    if secret := secret_of(row.first):
        return make_openings(records, secret)
    loaded = await LOADED_OPENINGS.on(store).get(row.id)
    return loaded if loaded and len(loaded) == len(records) else None


def _hash(*parts: object) -> str:
    # JSON and names hold no raw newline, so no two lists of parts give the same text.
    return sha256("\n".join(map(str, parts)).encode(errors="surrogatepass")).digest()[:HASH_BYTES].hex()
