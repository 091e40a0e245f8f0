"""Turns a text into the terms by which it is searched, in any script. This is work for a thread."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache, partial
from itertools import chain, pairwise

from sennit.errors import UsageError
from sennit.extend.checks import suggest

VERSION = 1
"""Raise this whenever a text would get other terms, so that stored indexes are built again."""
MAX_QUERY_CHARS = 10_000
MAX_WORD_CHARS = 64

# `\w` leaves out the vowel signs and accents that combine with a letter.
_MARKS = "".join(mark for mark in map(chr, range(0x300, 0x2000)) if unicodedata.category(mark)[0] == "M")
_HAN = "\u3005\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_HANGUL = "\uac00-\ud7a3"
# These are Japanese kana, Thai, Lao, Burmese and Khmer. Korean has spaces, but its particles are attached.
_PAIRED = f"{_HAN}{_HANGUL}\u3040-\u30ff\u0e01-\u0e4e\u0e80-\u0ecd\u1000-\u103f\u1780-\u17d3"
_WORD = re.compile(rf"(?:(?=[\w{_MARKS}])[{_PAIRED}])+|(?:[^\W_{_PAIRED}]+[{_MARKS}]*)+")
_ASCII_WORD = re.compile("[a-z0-9]+")
_IS_PAIRED = re.compile(f"[{_PAIRED}]").match
_CHARACTER = re.compile(f".[{_MARKS}]*")
_WORD_BY_ITSELF = re.compile(f"[{_HAN}]|^[{_HANGUL}]")

# Soft hyphens and joiners are invisible. Arabic and Hebrew are written with or without their vowels.
_IGNORED = re.compile(
    "[\u00ad\u200b-\u200d\u2060\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u0652\u0670]"
)
_ACCENTS = re.compile("[\u0300-\u036f]")
_PLAIN_LETTERS = str.maketrans(dict(zip("øłđðıёأإآ", "olddiеااا", strict=True)) | {"æ": "ae", "œ": "oe"})
# In these scripts "and", "the", "in" and the like are joined to the front of the next word.
_PREFIXES = {
    "ARABIC": re.compile("[وف]?(?:[بك]?ال|لل|[بكل])?").fullmatch,
    "HEBREW": re.compile("ו?(?:כ?ש)?[בכלמ]?ה?").fullmatch,
}
_STEMMERS = {
    "CYRILLIC": ("russian", "ukrainian", "serbian"),
    "ARABIC": ("arabic", "persian"),
    "DEVANAGARI": ("hindi", "nepali"),
    "GREEK": ("greek",),
    "ARMENIAN": ("armenian",),
    "TAMIL": ("tamil",),
}
"""These languages are written in each script. The first is assumed unless `language` names another."""
_COMMON = (
    "a about am an and any are as at be been but by can could did do does for from had has have he her "
    "him his how i if in is it its me my of on or our please s she should so t that the their them there "
    "these they this to was we were what when where which who why will with would you your "
    "的 了 是 在 我 你 您 他 她 它 们 吗 呢 吧 啊 和 与 或 也 都 就 "
    "这 那 有 个 什 么 怎 请 可 以 要 不 一 什么 怎么 可以"
)
_STOP = frozenset(_COMMON.split())


def checked_language(language: str, place: str) -> str:
    """Return the `language` option of `place`, or refuse it if there is no stemmer for it."""
    if language != "english":
        import snowballstemmer

        if language not in (known := snowballstemmer.algorithms()):
            hint = suggest(str(language), known)
            raise UsageError(f"`language` of {place} is {language!r}, which has no stemmer. {hint}")
    return language


def terms_of(text: str, language: str) -> list[str]:
    """Return a text's terms, each as often as it occurs. Case, accents and endings make no difference."""
    stems = _cached_stems(language)
    if text.isascii():
        return list(chain.from_iterable(map(stems, _ASCII_WORD.findall(text.lower()))))
    words = _WORD.findall(_IGNORED.sub("", unicodedata.normalize("NFKC", text).casefold()))
    return [term for word in words for term in (_pairs(word) if _IS_PAIRED(word) else stems(word))]


@cache
def _cached_stems(language: str) -> Callable[[str], tuple[str, ...]]:
    return lru_cache(maxsize=200_000)(partial(_stems, language))


def _stems(language: str, word: str) -> tuple[str, ...]:
    """Return the stem of a word, and the stems of what it would be if its first letters were particles."""
    if word in _STOP:
        return ()
    word = word[:MAX_WORD_CHARS].translate(_PLAIN_LETTERS)
    script = unicodedata.name(word[0], "").partition(" ")[0]
    if script in ("LATIN", "GREEK", "DIGIT"):
        word = _ACCENTS.sub("", unicodedata.normalize("NFD", word))
    forms = [word]
    if is_prefix := _PREFIXES.get(script):
        forms += [word[start:] for start in range(1, min(5, len(word) - 2)) if is_prefix(word[:start])]
    if script != "LATIN":
        if script not in _STEMMERS:
            return tuple(forms)
        language = language if language in _STEMMERS[script] else _STEMMERS[script][0]
    import snowballstemmer

    stemmer = snowballstemmer.stemmer(language)  # it has state, so threads cannot share one
    return tuple(dict.fromkeys(stemmer.stemWord(form).lower() or form for form in forms))


def _pairs(run: str) -> list[str]:
    """Return each pair of neighbouring characters, and those characters that may be a word by themselves."""
    characters = _CHARACTER.findall(run)
    pairs = [first + second for first, second in pairwise(characters)]
    found = [*pairs, *_WORD_BY_ITSELF.findall(run)] if pairs else characters
    return [term[:MAX_WORD_CHARS] for term in found if term not in _STOP]
