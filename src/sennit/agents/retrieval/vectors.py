"""Embeds texts, and ranks their vectors against a query's. What is not async here is work for a thread."""

import struct
import unicodedata
from collections.abc import Sequence
from heapq import nlargest
from math import hypot
from operator import mul

from sennit.agents.retrieval.terms import MAX_QUERY_CHARS
from sennit.errors import UsageError
from sennit.models import Embedder

BATCH = 64
"""This many texts are embedded at a time."""


def checked_embedder(embedder: Embedder | None, place: str) -> Embedder | None:
    """Return the `embedder` option of `place`, or refuse it if it is no embedder."""
    if embedder is not None and not (hasattr(embedder, "embed") and hasattr(embedder, "name")):
        raise UsageError(f"`embedder` of {place} is {embedder!r:.80}. Give one such as LocalEmbedder().")
    return embedder


def can_read(embedder: Embedder, query: str) -> bool:
    """Tell whether the embedder understands a query. To an English model, all Chinese or Thai looks alike."""
    if not getattr(embedder, "english_only", False):
        return True
    letters = filter(str.isalpha, set(unicodedata.normalize("NFKC", query)))
    # Greek letters are common as symbols in English.
    return all(unicodedata.name(letter, "").startswith(("LATIN", "GREEK", "MODIFIER")) for letter in letters)


async def embed(embedder: Embedder, texts: Sequence[str]) -> list[bytes]:
    """Return each text's vector as it is stored: of length 1, as little-endian floats."""
    vectors: list[list[float]] = []
    for start in range(0, len(texts), BATCH):
        vectors += await embedder.embed([text[:MAX_QUERY_CHARS] for text in texts[start : start + BATCH]])
    if len(vectors) != len(texts):
        raise UsageError(
            f"{embedder.name!r} gave {len(vectors)} vectors for {len(texts)} texts, not one each."
        )
    return [_packed(vector) for vector in vectors]


def nearest(query: bytes, blocks: Sequence[bytes], count: int, limit: int) -> list[int]:
    """Return the numbers of the vectors that point towards the query's, best first.

    `blocks` hold `count` vectors in all, end to end. They are not joined, so none is ever copied.
    """
    if sum(map(len, blocks)) != count * len(query):
        raise UsageError("The embedder's vectors differ in size from those stored. Give it a new `name`.")
    try:
        import numpy as np
    except ImportError:
        return _nearest_without_numpy(query, blocks, limit)
    if not count:
        return []
    wanted = np.frombuffer(query, "<f4")
    scores = np.concatenate(
        [np.frombuffer(block, "<f4").reshape(-1, len(wanted)) @ wanted for block in blocks]
    )
    least = np.partition(scores, -limit)[-limit] if limit < count else 0
    best = np.flatnonzero((scores >= least) & (scores > 0))
    return list(map(int, best[np.argsort(-scores[best], kind="stable")[:limit]]))


def _nearest_without_numpy(query: bytes, blocks: Sequence[bytes], limit: int) -> list[int]:
    layout = struct.Struct(f"<{len(query) // 4}f")
    wanted = layout.unpack(query)
    scores = [sum(map(mul, wanted, vector)) for block in blocks for vector in layout.iter_unpack(block)]
    return nlargest(limit, (n for n, score in enumerate(scores) if score > 0), key=scores.__getitem__)


def _packed(vector: Sequence[float]) -> bytes:
    length = hypot(*vector) or 1.0
    return struct.pack(f"<{len(vector)}f", *[value / length for value in vector])
