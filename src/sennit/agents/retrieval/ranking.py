"""Ranks passages against a query by BM25, the same way whichever index holds them.

A database's own ranking would use the statistics of its whole table, and so of every tenant. Here the index
only picks candidates, and all statistics are those of one collection.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from heapq import nlargest
from math import log

from sennit.agents.retrieval.terms import MAX_QUERY_CHARS, terms_of

CANDIDATES = 200
"""The index picks at least this many entries, which are then scored."""
MAX_MATCHES = 10_000
"""To pick them it reads the matches of the rarest terms, while they add up to no more than this."""
MIN_TERMS = 3
"""This many terms are read beyond that, unless most entries have them. Common words may be rare together."""

_K1, _B = 1.2, 0.75
_REPEATS = {"": 1, "²": 2, "⁴": 4}
"""An entry is a set, so it has a term again with each of these signs if it occurs that many times."""
_FUSION_OFFSET = 2
"""The usual 60 would rank five weak matches of both kinds above the best match of one kind."""


def entry_of(text: str, language: str = "english") -> str:
    """Return what an index holds for a text."""
    counts = Counter(terms_of(text, language))
    repeated = [(term, count) for term, count in counts.items() if count > 1]
    signed = [
        term + sign for term, count in repeated for sign, least in _REPEATS.items() if 1 < least <= count
    ]
    return " ".join([*counts, *signed])


def query_terms(query: str, language: str = "english") -> list[str]:
    """Return the terms that an entry may share with a query, with those that stand for repeats."""
    terms = dict.fromkeys(terms_of(query[:MAX_QUERY_CHARS], language))
    return [term + sign for sign in _REPEATS for term in terms]


class Scorer:
    """A scorer knows how many of a collection's `size` entries have each of the `query_terms`."""

    def __init__(self, counts: Mapping[str, int], size: int) -> None:
        self._counts, self._size = counts, size
        plain = sorted((count, term) for term, count in counts.items() if count and term[-1] not in _REPEATS)
        self._rarities = {term: log((size + 1) / (count + 0.5)) for count, term in plain}

    def weights(self) -> dict[str, int]:
        """Return the terms by which to pick candidates. Their sum is about an average-sized entry's score."""
        weights, matches, before = dict[str, int](), 0, 0.0
        for sign, times in _REPEATS.items():
            gain = times / (times + _K1) - before
            for term, rarity in self._rarities.items():
                count = self._counts[term + sign]
                is_needed = not weights or (not sign and len(weights) < MIN_TERMS and 2 * count <= self._size)
                if count and (is_needed or matches + count <= MAX_MATCHES):
                    weights[term + sign] = 1 + round(1000 * rarity * gain)
                    matches += count
            before += gain
        return weights

    def best(self, entries: Sequence[Collection[str]], limit: int) -> list[int]:
        """Return the numbers of the entries that share a term with the query, best first."""
        average = sum(map(len, entries)) / max(len(entries), 1)
        scores = [self._score(entry, len(entry) / (average or 1)) for entry in entries]
        return nlargest(limit, (n for n, score in enumerate(scores) if score > 0), key=scores.__getitem__)

    def _score(self, entry: Collection[str], length: float) -> float:
        score = 0.0
        for term, rarity in self._rarities.items():
            if term in entry:
                times = max(times for sign, times in _REPEATS.items() if term + sign in entry)
                score += rarity * times / (times + _K1 * (1 - _B + _B * length))
        return score


def best_texts(texts: Sequence[str], query: str, limit: int) -> list[int]:
    """Rank a few texts with no index, and return their numbers."""
    entries = [set(entry_of(text).split()) for text in texts]
    counts = Counter(term for entry in entries for term in entry)
    return Scorer({term: counts[term] for term in query_terms(query)}, len(texts)).best(entries, limit)


def fused(rankings: Iterable[Sequence[int]], limit: int) -> list[int]:
    """Merge rankings by reciprocal rank, which needs no common scale for their scores."""
    scores: dict[int, float] = {}
    for ranking in rankings:
        for rank, number in enumerate(ranking, 1):
            scores[number] = scores.get(number, 0) + 1 / (_FUSION_OFFSET + rank)
    return nlargest(limit, scores, key=scores.__getitem__)
