"""Redaction: masks secrets by the name of their key, and by their value if that is known.

These become `[redacted]` in results, and in the arguments that events, approvals and exports show:

- A `SecretStr`, a `Secret[T]`, or an argument with `"format": "password"`.
- Text, or a number of four or more digits, under keys such as `password`, `api_key` or `access_token`. Under ambiguous
  keys such as `token`, ordinary words stay. Flags, rates and page cursors always stay.
- The values of the call's masked arguments, the user's credentials and the server's keys, wherever they appear. An
  encoded or partial copy is not found.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote

from turnlog.core.tools.serialization import as_json
from turnlog.util.json_text import clean_text
from turnlog.util.patterns import lazy_pattern

MASK = "[redacted]"

# A short part of a credential, such as a port or a region, would also match unrelated text.
MIN_SECRET_CHARS = 4
MIN_PART_CHARS = 8

# These patterns match a key's name after it is split into lower-case words. A value under one of the following keys is
# always a credential.
_CREDENTIAL_KEY = lazy_pattern(
    r"""(?:^|_)(?:
        (?:api|access|secret|private|signing|encryption|license)_?keys?
        | (?:client|app)?secret | passwords? | passwd | passphrase
        | (?:access|refresh|auth|id|api|session|bearer)_?token
    )$""",
    re.VERBOSE,
)
# These keys also have ordinary meanings, as in `token: "BTC"` or `authorization: "approved"`.
_AMBIGUOUS_KEY = lazy_pattern(
    r"(?:^|_)(?:(?:client|app)?secrets|credentials?|cookies?|(?P<rarely>authorization|token))$"
)
# Flags, rates, and the pagination cursors that a model must send back.
_ORDINARY_KEY = lazy_pattern(
    r"""^(?:has|is|needs|requires|uses)_ | (?:^|_)per_\w+$
    | (?:^|_)(?:
        page|paging|pagination|cursor|next|prev|previous|forward|backward|resume|resumption|continuation|continue
        | sync|delta|skip|scroll|idempotency|after|before|offset|marker|bookmark|position|watermark
    )_token$""",
    re.VERBOSE,
)
# A word, a phrase, a small count, a ticker symbol or pair, a contract's public address, or a tokeniser's marker.
_ORDINARY_TEXT = lazy_pattern(
    r"""[A-Z]?[a-z]{2,10} | (?!(?i:bearer|basic|token)\ )[^\W\d_]{1,14}(?:[,.]?\ [^\W\d_]{1,14})+\.?
    | \d?[a-z]{0,3}[A-Z]{2,10}(?:\.e)? | [A-Z]{1,3}\d{1,2} | [A-Z]{2,5}(?:/[A-Z]{2,5}|-USD[A-Z]?)
    | 0x[0-9a-fA-F]{40} | \d{1,3} | </?\|?[a-z_]{1,16}\|?> | \[[A-Z]{3,4}\]""",
    re.VERBOSE,
)
SMALLEST_PIN = 1000


@dataclass(frozen=True, slots=True)
class KeyMask:
    """Masks the credentials in the JSON value under a key. It keeps the value's shape, its flags and its counts."""

    #: Whether every string counts as a credential: directly under the key, and inside an object under it.
    any_text: bool
    any_text_in_object: bool
    #: Whether a number there may be a PIN.
    digits: bool = False

    def __call__(self, value: Any) -> Any:
        if isinstance(value, dict):
            inside = KeyMask(self.any_text_in_object, self.any_text_in_object)
            # The keys may be secrets themselves, as in a table of users by API key.
            has_secret_keys = self.any_text_in_object and any(re.fullmatch(r"(?=.*\d)\S{16,}", key) for key in value)
            return MASK if has_secret_keys else {key: inside(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        if isinstance(value, str):
            return MASK if value and (self.any_text or not _ORDINARY_TEXT.fullmatch(value)) else value
        return MASK if self.digits and type(value) is int and value >= SMALLEST_PIN else value


def redact(value: Any, secrets: Sequence[str] = ()) -> Any:
    """Any value as JSON, with credentials masked under keys such as `api_key`, and `secrets` masked everywhere."""
    return as_json(value, partial(redact_text, secrets=secrets), mask_for, partial(redact_bytes, secrets=secrets))


def redact_text(text: str, secrets: Sequence[str] = ()) -> str:
    text = clean_text(text)
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text


def redact_bytes(data: bytes, secrets: Sequence[str]) -> bytes:
    for secret in secrets:
        data = data.replace(secret.encode(errors="replace"), MASK.encode())
    return data


def mask_for(key: str) -> Callable[[Any], Any] | None:
    """The function that masks the value under this key, or None if the key does not indicate a credential."""
    return _mask_for(key[-100:])


def secrets_in(credentials: Iterable[Any]) -> tuple[str, ...]:
    """The strings to mask for these credentials, including their JSON and URL encodings, longest first."""
    parts = {part for credential in credentials for part in _parts_of(credential, MIN_SECRET_CHARS)}
    forms = {form for part in parts for form in (part, json.dumps(part)[1:-1], repr(part)[1:-1], quote(part, safe=""))}
    return longest_first(forms)


def longest_first(secrets: Iterable[str]) -> tuple[str, ...]:
    """Sort secrets for masking. If one inside another were masked first, the rest of the longer one would show."""
    return tuple(sorted(sorted(secrets), key=len, reverse=True))


def secret_parts(credential: Any) -> list[Any]:
    """The secret strings of a credential. In an object, only secret keys count: a user or host name is not secret."""
    return list(_secret_parts(credential, is_secret=True))


def _secret_parts(value: Any, is_secret: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _secret_parts(item, bool(mask_for(key)))
    elif isinstance(value, list):
        for item in value:
            yield from _secret_parts(item, is_secret)
    elif is_secret and isinstance(value, str) and len(value) >= MIN_PART_CHARS:
        yield value


def _parts_of(value: Any, min_chars: int) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _parts_of(item, MIN_SECRET_CHARS if mask_for(key) else MIN_PART_CHARS)
    elif isinstance(value, list):
        for item in value:
            yield from _parts_of(item, min_chars)
    elif isinstance(value, str) and len(value.strip()) >= min_chars:
        yield value.strip()


@lru_cache(maxsize=4096)
def _mask_for(key: str) -> KeyMask | None:
    key = re.sub(r" \(\d+\)$", "", key)  # a table's repeated column
    words = re.sub(r"[^a-z0-9]+", "_", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", key).lower()).strip("_")
    if _ORDINARY_KEY.search(words):
        return None
    if _CREDENTIAL_KEY.search(words):
        return KeyMask(any_text=True, any_text_in_object=True, digits=not words.endswith("s"))
    ambiguous = _AMBIGUOUS_KEY.search(words)
    return ambiguous and KeyMask(any_text=False, any_text_in_object=not ambiguous["rarely"])
