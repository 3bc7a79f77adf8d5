"""Turns any Python value into plain JSON, in one walk that ends."""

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

#: Takes a key, and may give a function that masks the JSON value under it.
MaskFor = Callable[[str], Callable[[Any], Any] | None]

MAX_INT_BITS = 4096
# A shorter secret would be found in counts and ids that have nothing to do with it.
SHORTEST_SECRET_NUMBER = 10**7
MAX_DRAINED = 1_000_000
# A value that holds one list many times over, as YAML's aliases do, is small until it is written out.
MAX_RESULT_BYTES = 256 * MIB
# About what one costs in memory, whatever it holds.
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
    """`on_text` sees each string and key. `on_bytes` sees bytes before they are encoded. Raises TooLarge."""
    return _Walk(on_text, mask, on_bytes, MAX_RESULT_BYTES).walk(value, ())


@dataclasses.dataclass(slots=True)
class _Walk:
    on_text: Callable[[str], str]
    mask: MaskFor | None
    on_bytes: Callable[[bytes], bytes]
    room: int

    def spend(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            raise TooLarge

    def walk(self, value: Any, ancestors: tuple[int, ...]) -> Any:
        if isinstance(value, Enum):
            return self.walk(value.value, ancestors)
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
            # Not Pydantic's own stars, so that a call which writes the mask back is caught.
            return self.under("secret", "***") if self.mask else str(value)
        if id(value) in ancestors:
            return "[circular]"
        if len(ancestors) >= DEFAULT_MAX_DEPTH:
            return "[nested too deeply]"
        inside = (*ancestors, id(value))
        plain = value if type(value) in (dict, list) else _simplify(value)
        if not isinstance(plain, (list, dict)):
            return self.walk(plain, inside)
        self.spend(ITEM_BYTES * len(plain))
        if isinstance(plain, list):
            items = [self.walk(item, inside) for item in plain]
            # A header or a setting, as a pair.
            is_pair = type(value) is tuple and len(items) == 2 and isinstance(items[0], str)
            return [items[0], self.under(items[0], items[1])] if is_pair else items
        named = ((str(self.walk(key, inside)), item) for key, item in plain.items())
        return {key: self.under(key, self.walk(item, inside)) for key, item in named}

    def under(self, key: str, value: Any) -> Any:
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
        # The fallback only notes that the type is unknown to Pydantic, whose own walk would not end on a cycle.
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
    """An object with no text of its own is shown by its public attributes, among which secrets can be found."""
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
