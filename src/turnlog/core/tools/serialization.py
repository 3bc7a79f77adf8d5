"""Converts any Python value to plain JSON in one pass, with limits on depth and size."""

import base64
import dataclasses
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import date
from decimal import Decimal
from enum import Enum
from itertools import islice
from types import ModuleType
from typing import Any
from uuid import UUID

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from turnlog.core.tools.file_values import ResultFiles, as_mcp_block, file_in_bytes, file_in_fields, placeholder_for
from turnlog.core.tools.tables import (
    Table,
    as_array,
    as_row,
    as_table,
    distinct_names,
    is_lazy_table,
    is_missing,
    with_column_names,
)
from turnlog.util.file_inspection import File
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
# Common in the cells of a table, so they skip the tests for other types.
_TEXT_TYPES = frozenset({date, Decimal, UUID})


class TooLarge(ValueError):
    def __init__(self) -> None:
        super().__init__(f"it is larger than {MAX_RESULT_BYTES // MIB} MiB")


def as_json(
    value: Any,
    on_text: Callable[[str], str] = clean_text,
    mask: MaskFor | None = None,
    on_bytes: Callable[[bytes], bytes] = bytes,
    files: ResultFiles | None = None,
) -> Any:
    """Convert a value. `on_text` filters each string and key, and `on_bytes` each bytes value. Raises TooLarge.

    With `files`, each file in the value is moved there, and a placeholder takes its place.
    """
    return _Serializer(on_text, mask, on_bytes, MAX_RESULT_BYTES, files).convert(value, ())


@dataclasses.dataclass(slots=True)
class _Serializer:
    on_text: Callable[[str], str]
    mask: MaskFor | None
    on_bytes: Callable[[bytes], bytes]
    remaining_bytes: int
    files: ResultFiles | None

    def spend(self, size: int) -> None:
        self.remaining_bytes -= size
        if self.remaining_bytes < 0:
            raise TooLarge

    def convert(self, value: Any, ancestors: tuple[int, ...]) -> Any:
        kind = type(value)
        if kind is str:
            self.spend(len(value))
            return self.on_text(value)
        if kind is dict or kind is list:
            return self.nested(value, ancestors)
        if isinstance(value, Enum):
            return self.convert(value.value, ancestors)
        if isinstance(value, str):
            return self.convert(str.__str__(value), ancestors)
        if value is None or isinstance(value, (int, float)):
            scalar = _scalar(value)
            # A key or a PIN may be all digits.
            is_long = self.mask and type(scalar) is int and abs(scalar) >= SHORTEST_SECRET_NUMBER
            return text if is_long and not (text := self.on_text(str(scalar))).lstrip("-").isdecimal() else scalar
        if isinstance(value, (bytes, bytearray, memoryview)):
            return self.binary(bytes(value), is_whole_result=not ancestors)
        if isinstance(value, (SecretStr, SecretBytes, Secret)):
            # Use the server's mask, not Pydantic's asterisks, so that a call that writes it back is detected.
            return self.masked("secret", "***") if self.mask else str(value)
        if kind in _TEXT_TYPES:
            return self.convert(to_jsonable_python(value), ancestors)
        return self.nested(value, ancestors)

    def nested(self, value: Any, ancestors: tuple[int, ...]) -> Any:
        """Convert a value that may hold others."""
        if id(value) in ancestors:
            return "[circular]"
        if len(ancestors) >= DEFAULT_MAX_DEPTH:
            return "[nested too deeply]"
        inside = (*ancestors, id(value))
        plain = value if type(value) in (dict, list) else _simplify(value)
        if self.files is not None and isinstance(plain, dict) and (file := file_in_fields(plain)):
            return self.placeholder(self.files, file)
        if isinstance(plain, Table):
            return self.rows(plain, inside)
        if not isinstance(plain, (list, dict)):
            return self.convert(plain, inside)
        self.spend(ITEM_BYTES * len(plain))
        if isinstance(plain, list):
            # A header or a setting may be given as a (name, value) tuple.
            if type(value) is tuple and len(plain) == 2:
                name = self.convert(plain[0], inside)
                return [name, self.field(name if isinstance(name, str) else "", plain[1], inside)]
            return [self.convert(item, inside) for item in plain]
        # Different keys can have the same text, such as 1 and "1".
        keys = [str(self.convert(key, inside)) for key in plain]
        named = zip(distinct_names(keys), keys, plain.values(), strict=True)
        return {name: self.field(key, item, inside) for name, key, item in named}

    def field(self, key: str, value: Any, ancestors: tuple[int, ...]) -> Any:
        if not (masker := self.mask and self.mask(key)):
            return self.convert(value, ancestors)
        return self.secret(value, [masker], ancestors)

    def secret(self, value: Any, maskers: Iterable[Callable[[Any], Any]], ancestors: tuple[int, ...]) -> Any:
        # Binary data under a name such as `private_key` is a secret, and must not become a file.
        files, self.files = self.files, ResultFiles() if self.files else None
        masked = self.convert(value, ancestors)
        self.files = files
        for masker in maskers:
            masked = masker(masked)
        return masked

    def binary(self, data: bytes, *, is_whole_result: bool) -> str:
        if self.files is not None and (file := file_in_bytes(data, is_whole_result=is_whole_result)):
            return self.placeholder(self.files, file)
        self.spend(len(data))
        return self.on_text(_bytes_as_text(self.on_bytes(data)))

    def placeholder(self, files: ResultFiles, file: File) -> str:
        # The name is masked first, since it may be cut inside a secret.
        return self.on_text(placeholder_for(files.add(File(self.on_text(file.name), file.content, file.media_type))))

    def rows(self, table: Table, ancestors: tuple[int, ...]) -> Any:
        """An object for each row. A cell is masked by each part of its column's label and of its row's."""
        names = distinct_names(map(self.on_text, table.names))
        if not table.row_count:
            return {"columns": names, "rows": []}
        self.spend(table.row_count * sum(ITEM_BYTES + len(name) for name in names))
        columns: list[list[Any]] = []
        row_maskers: dict[int, list[Callable[[Any], Any]]] = {}
        for label, cells in zip(table.labels, _read(table), strict=True):
            is_index, maskers = len(columns) < table.index_levels, self.maskers(label)
            column = []
            for row, cell in enumerate(cells):
                own = maskers if is_index or row not in row_maskers else maskers + row_maskers[row]
                column.append(self.secret(cell, own, ancestors) if own else self.convert(cell, ancestors))
                if is_index and (found := self.maskers(column[-1:])):
                    row_maskers.setdefault(row, []).extend(found)
            columns.append(column)
        return [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]

    def maskers(self, labels: Iterable[Any]) -> list[Callable[[Any], Any]]:
        return [masker for label in labels if self.mask and isinstance(label, str) and (masker := self.mask(label))]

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
    """One step towards JSON: a dict, a list, a table or a scalar."""
    try:
        value = as_mcp_block(value)
        if isinstance(value, BaseModel):
            return value.model_dump(by_alias=True, warnings=False)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        # Tables, database rows and named tuples keep their names, so that redaction sees them.
        for read in (as_table, as_row, as_array):
            if (plain := read(value)) is not None:
                return plain
        # Before mappings, since a query's result has `keys` too.
        if isinstance(value, Iterator):
            return drain(value)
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
        return None if is_missing(value) else _known_or_described(value)
    except TooLarge:
        raise
    except Exception:
        return f"[a {type(value).__name__} that cannot be shown]"


def _read(table: Table) -> Iterator[list[Any]]:
    for read_column in table.columns:
        try:
            yield read_column()
        except Exception as error:
            yield [f"[a value that cannot be shown: {type(error).__name__}]"] * table.row_count


def drain(items: Iterator[Any]) -> list[Any]:
    drained = list(islice(with_column_names(items), MAX_DRAINED + 1))
    return drained if len(drained) <= MAX_DRAINED else [*drained[:-1], "[more items, which were not read]"]


def _known_or_described(value: Any) -> Any:
    if is_lazy_table(value):
        return "[a LazyFrame, which has no rows until the tool calls collect()]"
    # The fallback only marks a type that Pydantic does not know. Recursing there would not end on a cycle.
    known = to_jsonable_python(value, fallback=lambda _: None)
    return _attributes_or_text(value) if known is None else known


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
