"""Splits text into index terms, and a query into the words and phrases to match. Case and accents do not count.

Latin, Greek and Cyrillic words and numbers match from their start. Many other scripts have no spaces, or join prefixes
to a word, so those match anywhere, and are indexed as trigrams. Both databases store the terms as they are.
"""

import re
import unicodedata
from itertools import filterfalse
from string import digits

from turnlog.util.patterns import lazy_pattern

MAX_TERM_CHARS = 24

_ACCENTS = lazy_pattern("[\u0300-\u036f]")
_SINGLE_QUOTES = lazy_pattern("[\u2018\u2019]")
_DOUBLE_QUOTES = lazy_pattern("[\u201c-\u201e]")
_LETTER = r"[^\W_\u0590-\U0010ffff]"
_WORD = lazy_pattern(f"{_LETTER}+")
# A number also starts a term within a word, so that "4711" finds "INV4711".
_FROM_NUMBER = lazy_pattern(f"(?<![0-9])(?=[0-9])(?=({_LETTER}{{1,{MAX_TERM_CHARS}}}))")
_OTHER_SCRIPT = lazy_pattern(r"[^\s\x00-\u058f]+")
_PHRASE_OR_WORD = lazy_pattern(r'"([^"]*)"|(\S+)')
# An unclosed quote, a wildcard or a sentence's punctuation, which the text need not have.
_LEADING, _TRAILING = '"*', '"*,.:;!?。、'


def normalize(text: str) -> str:
    if text.isascii():
        return text.lower()
    text = _SINGLE_QUOTES.sub("'", _DOUBLE_QUOTES.sub('"', text))
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()))


def terms_of(text: str) -> set[str]:
    """If a query's word matches the text, each of the word's terms is a prefix of one of the text's."""
    text = normalize(text)
    runs = () if text.isascii() else _OTHER_SCRIPT.findall(text)
    trigrams = {run[start : start + 3] for run in runs for start in range(len(run))}
    words = set(_WORD.findall(text))
    with_digits = " ".join(filterfalse(str.isalpha, words))
    return trigrams.union([word[:MAX_TERM_CHARS] for word in words], _FROM_NUMBER.findall(with_digits))


def words_of(query: str) -> list[str]:
    """The query's distinct words, normalized. A phrase in double quotes counts as one."""
    parts = _PHRASE_OR_WORD.findall(normalize(query))
    words = (phrase.strip() or word.lstrip(_LEADING).rstrip(_TRAILING) or word for phrase, word in parts)
    return list(dict.fromkeys(filter(None, words)))


def pattern_of(word: str) -> re.Pattern[str]:
    """The pattern that finds a word or a phrase in normalized text."""
    first, *rest = (re.escape(part) for part in word.split())
    if _WORD.match(word):
        # A pattern that starts with a literal is found many times faster than one that starts with a lookbehind.
        first += f"(?<!{'[0-9]' if word[0] in digits else _LETTER}{first})"
    return re.compile(r"\s+".join([first, *rest]))
