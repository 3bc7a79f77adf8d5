"""Finds a whole value in a text.

A match that lends trust is strict, so that a look-alike gets none. A match that takes trust away is loose, so that
another spelling does not hide a value. A part of a longer word, number, address or URL is no match.

`ann@x.com` is not in `jo.ann@x.com`. Spacing is ignored, and so is case outside URLs and paths. The number 1200 matches
`$1,200.00`. In untrusted content and in earlier arguments, a value is also found behind JSON, HTML and URL escapes and
hidden characters.
"""

import html
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import unquote

from turnlog.util.exact_numbers import DecimalText, decimal_of
from turnlog.util.json_text import parse
from turnlog.util.patterns import lazy_pattern

MAX_TEXT_CHARS = 2_000_000
# A shorter value is too often part of another by chance.
MIN_FRAGMENT_CHARS = 8
MAX_SHORT_CHARS = 3

# No value contains this, so none matches across two fields.
_SEPARATOR = "\0"
# Thai, Lao, Burmese, Khmer, Japanese, Chinese and Korean put no space between a value and the next word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_LETTER = rf"(?:[^\W{_UNSPACED}]|[\u0300-\u036f])"
_CONTINUES = lazy_pattern(rf"[-.+@/\\%~]{{0,3}}{_LETTER}|(?<=\d)(?::\d|,\d{{2,3}}(?!\d))")
_URL_CONTINUES = lazy_pattern(rf"/?[?#&=:;]{_LETTER}")
_PRECEDES = lazy_pattern(rf"{_LETTER}[-.+@/\\%~']{{0,3}}\Z")
_INSIDE_NUMBER = lazy_pattern(r"(?<=[-\u2212.])\d|(?<=\d:)\d|(?<=\d,)\d{2,3}(?!\d)")
_ZERO_FRACTION = lazy_pattern(r"(?:\.00?)?")
_ZEROS = lazy_pattern(r"0*")
_HIDDEN = lazy_pattern("[\x01-\x08\x0e-\x1b\x7f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff\U000e0000-\U000e007f]")
_WORD = lazy_pattern(r"[^\W_]+")
_IN_MAILBOX = rf"(?:{_LETTER}|[-.+'])"
#: A mail address, a URL, and a word with a long number, such as an account's or a phone's.
_ADDRESSES = (
    lazy_pattern(rf"(?<!{_IN_MAILBOX}){_IN_MAILBOX}++@(?:{_LETTER}|[-.])++"),
    lazy_pattern(r"""(?i:https?://|www\.)[^\s\0<>"'`()\[\]\\|\u3000-\u303f\uff01-\uff1f]++"""),
    lazy_pattern(r"(?<![0-9A-Za-z])(?=[0-9A-Za-z]*[0-9]{9})[0-9A-Za-z]++"),
)
_JSON_ESCAPES = lazy_pattern(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')


class Value:
    """One string or number of a call's arguments."""

    def __init__(self, scalar: str | int | float) -> None:
        self.text = _as_text(scalar).replace(_SEPARATOR, "\ufffd")
        self.is_number = isinstance(scalar, (int, float, DecimalText))
        # Case matters in a URL or a path: another case may be someone else's page.
        self.is_case_sensitive = "/" in self.text
        self.loose = _loose_form(self.text)
        strict = _strict_form(self.text)
        self.strict = strict if self.is_case_sensitive else strict.lower()
        self._grouped = f"{Decimal(self.text):,f}" if self.is_number and "E" not in self.text else None

    def addresses(self) -> list["Value"]:
        """The addresses inside a longer text, as in a list of recipients or a message's body."""
        return [Value(one) for one in dict.fromkeys(_addresses_in(_HIDDEN.sub("", self.text))) if one != self.text]

    def is_whole_in(self, text: str, spelling: str) -> bool:
        if self._grouped and self._grouped != spelling and self._occurs(text, self._grouped):
            return True
        return spelling in text and self._occurs(text, spelling)

    def _occurs(self, text: str, spelling: str) -> bool:
        for start in _starts_of(spelling, text):
            end = start + len(spelling)
            if self.is_number and (zeros := (_ZEROS if "." in spelling else _ZERO_FRACTION).match(text, end)):
                end = zeros.end()
            is_part = (
                _CONTINUES.match(text, end)
                or _PRECEDES.search(text, max(0, start - 4), start)
                or _INSIDE_NUMBER.match(text, start)
                or (self.is_case_sensitive and _URL_CONTINUES.match(text, end))
            )
            if not is_part:
                return True
        return False


class Text:
    """The keys, strings and numbers of a JSON value, to search. Each form is made on first use."""

    def __init__(self, content: Any, *, decodes: bool = True) -> None:
        """With `decodes`, a loose match also finds a value that is escaped as in JSON, HTML or a URL."""
        joined = content if isinstance(content, str) else _SEPARATOR.join(map(_as_text, scalars_in(content)))
        self._text = without_last_word(joined[:MAX_TEXT_CHARS]) if len(joined) > MAX_TEXT_CHARS else joined
        self._decodes = decodes

    def __len__(self) -> int:
        return len(self._text)

    def has(self, value: Value) -> bool:
        """A strict match. It ignores only spacing, Unicode composition and, outside URLs and paths, case."""
        return value.is_whole_in(self._strict if value.is_case_sensitive else self._lower, value.strict)

    def resembles(self, value: Value) -> bool:
        """A loose match. It also ignores case everywhere, hidden characters, compatibility forms and escapes."""
        return value.is_whole_in(self._loose, value.loose)

    def could_yield(self, value: Value) -> bool:
        """Whether a tool could have taken the value from this text, as it takes a host from a URL."""
        is_long = not value.is_number and len(value.loose) >= MIN_FRAGMENT_CHARS
        return value.loose in self._loose if is_long else self.resembles(value)

    def has_pieces_of(self, value: Value) -> bool:
        """Whether a tool could have joined the value from this text, as an address from a name and a domain."""
        if len(value.loose) < MIN_FRAGMENT_CHARS or not (pieces := _WORD.findall(value.loose)):
            return False
        is_inside = not value.is_number and "".join(pieces) in self._words.replace(" ", "")
        return is_inside or all(f" {piece} " in self._words for piece in pieces)

    @cached_property
    def addresses(self) -> frozenset[str]:
        """The addresses in the text, in their loose form."""
        return frozenset(_addresses_in(self._loose))

    @cached_property
    def _words(self) -> str:
        return f" {' '.join(_WORD.findall(self._loose))} "

    @cached_property
    def _strict(self) -> str:
        return _strict_form(self._text)

    @cached_property
    def _lower(self) -> str:
        return _strict_form(self._text).lower()

    @cached_property
    def _loose(self) -> str:
        text = self._text
        if self._decodes and (decoded := unquote(html.unescape(_JSON_ESCAPES.sub(_unescaped, text)))) != text:
            text += _SEPARATOR + decoded
        return _loose_form(text)


def scalars_in(content: Any) -> Iterator[str | int | float]:
    """The keys, strings and numbers of a JSON value."""
    if isinstance(content, dict):
        yield from content
        content = list(content.values())
    if isinstance(content, (list, tuple)):
        for item in content:
            yield from scalars_in(item)
    elif content is not None and not isinstance(content, bool):
        yield content


def parsed_if_json(content: Any) -> Any:
    """Many tools return their JSON as text."""
    if isinstance(content, str) and content.startswith(("{", "[")):
        with suppress(ValueError):
            return parse(content, exact=True)
    return content


def without_last_word(start: str) -> str:
    """The start of a text, without the part of a value that the cut may have left."""
    return start[: max(0, *map(start.rfind, (" ", "\n", _SEPARATOR)))]


def _addresses_in(text: str) -> Iterator[str]:
    return (found.strip(".,;:!?'*-") for pattern in _ADDRESSES for found in pattern.findall(text))


def _starts_of(spelling: str, text: str) -> Iterator[int]:
    if 0 < len(spelling) <= MAX_SHORT_CHARS:
        yield from (match.start() for match in _outside_words(spelling).finditer(text))
        return
    start = -1
    while spelling and (start := text.find(spelling, start + 1)) >= 0:
        yield start


@lru_cache(1024)
def _outside_words(spelling: str) -> re.Pattern[str]:
    """A short value, such as 1, is inside most words and numbers. A pattern passes over those faster than a loop."""
    literal = re.escape(spelling)
    return re.compile(f"{literal}(?<![0-9a-z]{literal})(?![1-9a-z])")


def _as_text(scalar: str | int | float) -> str:
    if isinstance(scalar, str):
        return scalar
    number = decimal_of(scalar) if isinstance(scalar, float) else Decimal(scalar)
    if abs(number.adjusted()) > 400:  # written out, it could fill the memory
        return str(number)
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _strict_form(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _loose_form(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", _HIDDEN.sub("", text)).casefold().split())


def _unescaped(escapes: re.Match[str]) -> str:
    with suppress(ValueError):
        return str(parse(f'"{escapes[0]}"'))
    return escapes[0]
