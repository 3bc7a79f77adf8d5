"""Writes TOML, which the standard library only reads. Whatever a string holds, the text is printable."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_ESCAPES = {'"': r"\"", "\\": r"\\", "\n": r"\n", "\t": r"\t"}


def as_toml(table: Mapping[str, Any]) -> str:
    """For tables of strings, numbers, booleans, lists of those, and further tables."""
    return "\n".join(_sections((), table))


def _sections(path: tuple[str, ...], table: Mapping[str, Any]) -> Iterator[str]:
    inner = {key: value for key, value in table.items() if isinstance(value, Mapping)}
    lines = [f"{_key(key)} = {_value(value)}\n" for key, value in table.items() if key not in inner]
    # The headers of its inner tables are enough to make a table.
    if lines or not inner:
        yield (f"[{'.'.join(map(_key, path))}]\n" if path else "") + "".join(lines)
    for key, value in inner.items():
        yield from _sections((*path, key), value)


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _value(value: object) -> str:
    if isinstance(value, str):
        return f'"{"".join(map(_escaped, value))}"'
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return str(value).lower()


def _escaped(char: str) -> str:
    return _ESCAPES.get(char) or (char if char.isprintable() else rf"\U{ord(char):08X}")
