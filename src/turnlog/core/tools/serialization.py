"""Converts any Python value to plain JSON in one pass, with limits on depth and size."""

import base64
import dataclasses
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from enum import Enum
from itertools import islice
from types import ModuleType
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from turnlog.util.json_text import DEFAULT_MAX_DEPTH, clean_text
from turnlog.util.units import MIB

#: Takes a key, and returns a function that masks the JSON value under it, or None.
MaskFor = Callable[[str], Callable[[Any], Any] | None]

MAX_INT_BITS = 4096
# A shorter number would also match unrelated counts and ids.
SHORTEST_SECRET_NUMBER = 10**7
MAX_DRAINED = 1_000_000
# A value that refers to one list many times, as with YAML aliases, is small until it is serialized.
MAX_RESULT_BYTES = 256 * MIB
# The approximate memory cost of one item, apart from its content.
ITEM_BYTES = 16


class TooLarge(ValueError):
    def __init__(self) -> None:
        super().__init__(f"it is larger than {MAX_RESULT_BYTES // MIB} MiB")


def as_json(
    value: Any,
    on_text: Callable[[str], str] = clean_text,
    mask: MaskFor | None = None,
    on_bytes: Callable[[bytes], bytes] = bytes,
) -> Any:
    """Convert a value. `on_text` filters each string and key, and `on_bytes` each bytes value. Raises TooLarge."""
    return _Serializer(on_text, mask, on_bytes, MAX_RESULT_BYTES).convert(value, ())


@dataclasses.dataclass(slots=True)
class _Serializer:
    on_text: Callable[[str], str]
    mask: MaskFor | None
    on_bytes: Callable[[bytes], bytes]
    remaining_bytes: int

    def spend(self, size: int) -> None:
        self.remaining_bytes -= size
        if self.remaining_bytes < 0:
            raise TooLarge

    def convert(self, value: Any, ancestors: tuple[int, ...]) -> Any:
        if isinstance(value, Enum):
            return self.convert(value.value, ancestors)
        if isinstance(value, str):
            self.spend(len(value))
            return self.on_text(str.__str__(value))
        if value is None or isinstance(value, (int, float)):
            scalar = _scalar(value)
            # A key or a PIN may be all digits.
            is_long = self.mask and type(scalar) is int and abs(scalar) >= SHORTEST_SECRET_NUMBER
            return text if is_long and not (text := self.on_text(str(scalar))).lstrip("-").isdecimal() else scalar
        if isinstance(value, (bytes, bytearray, memoryview)):
            self.spend(len(value))
            return self.on_text(_bytes_as_text(self.on_bytes(bytes(value))))
        if isinstance(value, (SecretStr, SecretBytes, Secret)):
            # Use the server's mask, not Pydantic's asterisks, so that a call that writes it back is detected.
            return self.masked("secret", "***") if self.mask else str(value)
        if id(value) in ancestors:
            return "[circular]"
        if len(ancestors) >= DEFAULT_MAX_DEPTH:
            return "[nested too deeply]"
        inside = (*ancestors, id(value))
        plain = value if type(value) in (dict, list) else _simplify(value)
        if not isinstance(plain, (list, dict)):
            return self.convert(plain, inside)
        self.spend(ITEM_BYTES * len(plain))
        if isinstance(plain, list):
            items = [self.convert(item, inside) for item in plain]
            # A header or a setting may be given as a (name, value) tuple.
            is_pair = type(value) is tuple and len(items) == 2 and isinstance(items[0], str)
            return [items[0], self.masked(items[0], items[1])] if is_pair else items
        named = ((str(self.convert(key, inside)), item) for key, item in plain.items())
        return {key: self.masked(key, self.convert(item, inside)) for key, item in named}

    def masked(self, key: str, value: Any) -> Any:
        masker = self.mask and self.mask(key)
        return masker(value) if masker else value


def _scalar(value: int | float | None) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value) if value.bit_length() <= MAX_INT_BITS else f"[an integer of {value.bit_length()} bits]"
    return float(value) if math.isfinite(value) else str(value)


def _simplify(value: Any) -> Any:
    """One step towards JSON: a dict, a list or a scalar."""
    try:
        if isinstance(value, BaseModel):
            return value.model_dump(by_alias=True, warnings=False)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        # Database rows and named tuples keep their names, so that redaction sees them.
        if hasattr(value, "_asdict"):
            return dict(value._asdict())
        if isinstance(value, Mapping) or hasattr(value, "keys"):
            return dict(value)
        if isinstance(value, (set, frozenset)):
            return sorted(value, key=repr)
        if hasattr(value, "tolist"):
            return value.tolist()
        if isinstance(value, Collection):
            if len(value) * ITEM_BYTES > MAX_RESULT_BYTES:
                raise TooLarge
            return list(value)
        if isinstance(value, Iterator):
            return drain(value)
        # The fallback only marks a type that Pydantic does not know. Recursing there would not end on a cycle.
        known = to_jsonable_python(value, fallback=lambda _: None)
        return _attributes_or_text(value) if known is None else known
    except TooLarge:
        raise
    except Exception:
        return f"[a {type(value).__name__} that cannot be shown]"


def drain(items: Iterator[Any]) -> list[Any]:
    drained = list(islice(items, MAX_DRAINED + 1))
    return drained if len(drained) <= MAX_DRAINED else [*drained[:-1], "[more items, which were not read]"]


def _attributes_or_text(value: Any) -> Any:
    """An object without `__str__` becomes its public attributes, so that secrets among them can be masked."""
    has_text = (
        any("__str__" in vars(kind) for kind in type(value).__mro__[:-1])
        or callable(value)
        or isinstance(value, ModuleType)
    )
    attributes = {} if has_text else getattr(value, "__dict__", {})
    return {name: item for name, item in attributes.items() if not name.startswith("_")} or str(value)


def _bytes_as_text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return "base64:" + base64.b64encode(data).decode()
