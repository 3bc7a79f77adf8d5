"""Reads the tables that tools return: pandas, polars, pyarrow and numpy values, and database rows and cursors.

No library is imported here. A value can only be of a library's type if the tool has imported that library.

A table becomes a list with an object for each row: `[{"id": 1, "id (2)": 7, "price.max": 9.5}]`. A repeated name is
numbered, the levels of a `MultiIndex` are joined with dots, and a meaningful index comes first. A frame with no rows is
`{"columns": […], "rows": []}`. `max_items` counts rows.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any


@dataclass(frozen=True, slots=True)
class Table:
    #: Each column's label, with one part for each level of a `MultiIndex`.
    labels: list[tuple[str, ...]]
    #: Functions that read each column's values, so that the size can be checked first.
    columns: list[Callable[[], list[Any]]]
    row_count: int
    #: How many of the first columns label the rows.
    index_levels: int = 0

    @property
    def names(self) -> list[str]:
        return distinct_names(".".join(filter(None, label)) for label in self.labels)


class _CursorRow(tuple[Any, ...]):
    """A cursor's tuple with its column names. It still matches a return annotation such as `list[tuple]`."""

    _fields: Sequence[str]


def distinct_names(names: Iterable[str]) -> list[str]:
    """The names, with repeats numbered: `id`, `id (2)`."""
    listed = list(names)
    if len(taken := set(listed)) == len(listed):
        return listed
    counts: dict[str, int] = {}
    for position, name in enumerate(listed):
        counts[name] = counts.get(name, 0) + 1
        if counts[name] > 1:
            while (numbered := f"{name} ({counts[name]})") in taken:
                counts[name] += 1
            listed[position] = numbered
    return listed


def as_table(value: Any) -> Table | None:
    if _is_a(value, "pandas", "Series"):
        value = value.to_frame("value" if value.name is None else value.name)
    if _is_a(value, "pandas", "DataFrame"):
        return _from_pandas(value)
    if _is_a(value, "polars", "Series"):
        value = value.to_frame(value.name or "value")
    if _is_a(value, "polars", "DataFrame"):
        return Table([(name,) for name in value.columns], _readers(_polars_values, value.get_columns()), value.height)
    if _is_a(value, "pyarrow", "Table", "RecordBatch"):
        return Table([(name,) for name in value.schema.names], _readers(_arrow_values, value.columns), value.num_rows)
    if _is_a(value, "numpy", "ndarray") and value.dtype.names and value.ndim == 1:
        names = value.dtype.names
        columns = _readers(_numpy_values, (value[name] for name in names))
        return Table([(name,) for name in names], columns, len(value))
    return None


def is_lazy_table(value: Any) -> bool:
    """Whether it is a query that has no rows until its `collect` is called."""
    return _is_a(value, "polars", "LazyFrame")


def as_row(value: Any) -> dict[str, Any] | None:
    """A database row or a named tuple by column name. A join may repeat a name."""
    if (names := getattr(value, "_fields", None)) is not None and isinstance(value, Sequence):
        cells: Iterable[Any] = value
    elif _is_a(value, "sqlite3", "Row") or _is_a(value, "asyncpg", "Record"):
        names, cells = value.keys(), value
    elif _is_a(value, "sqlalchemy", "RowMapping"):
        names, cells = value.keys(), value.values()
    elif _is_a(value, "numpy", "void") and value.dtype.names:
        names, cells = value.dtype.names, value
    else:
        return None
    return dict(zip(distinct_names(names), cells, strict=True))


def as_array(value: Any) -> Any:
    """A numpy or pyarrow array as Python values. None for other types."""
    if _is_a(value, "numpy", "ndarray", "datetime64", "timedelta64"):
        return _numpy_values(value)
    if _is_a(value, "pyarrow", "Array", "ChunkedArray"):
        return _arrow_values(value)
    return None


def is_missing(value: Any) -> bool:
    """Whether it is pandas' `NA` or `NaT`, as in the output of `to_dict`."""
    return type(value).__name__ in ("NAType", "NaTType")


def with_column_names(rows: Iterator[Any]) -> Iterator[Any]:
    """The items of an iterator. If it is a database cursor, its plain tuples get the names of its columns."""
    description = getattr(rows, "description", None) if hasattr(rows, "fetchone") else None
    if not description:
        return rows
    row_class = type("Row", (_CursorRow,), {"_fields": [column[0] for column in description]})
    return (row_class(row) if type(row) is tuple else row for row in rows)


def _is_a(value: Any, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)
    # Another thread may still be importing it.
    return library is not None and any(isinstance(value, getattr(library, name, ())) for name in classes)


def _readers(read: Callable[[Any], list[Any]], columns: Iterable[Any]) -> list[Callable[[], list[Any]]]:
    return [partial(read, column) for column in columns]


def _from_pandas(frame: Any) -> Table:
    index = frame.index
    is_row_number = _is_a(index, "pandas", "RangeIndex") and (index.name, index.start, index.step) == (None, 0, 1)
    levels = [] if is_row_number else [index.get_level_values(level) for level in range(index.nlevels)]
    given = [*("index" if level.name is None else level.name for level in levels), *frame.columns]
    labels = [tuple(map(str, label)) if isinstance(label, tuple) else (str(label),) for label in given]
    columns = [*levels, *(column for _, column in frame.items())]
    return Table(labels, _readers(_pandas_values, columns), len(frame), len(levels))


def _pandas_values(column: Any) -> list[Any]:
    values = column.tolist()
    if column.dtype.kind in "mM":
        values = [value.isoformat() if hasattr(value, "isoformat") else value for value in values]
    return [None if is_null else value for value, is_null in zip(values, column.isna().tolist(), strict=True)]


# Python's times end at microseconds, so the functions below turn finer ones into text.


def _polars_values(column: Any) -> list[Any]:
    has_nanoseconds = getattr(column.dtype, "time_unit", None) == "ns"
    return list((column.dt.to_string("iso") if has_nanoseconds else column).to_list())


def _arrow_values(column: Any) -> list[Any]:
    has_nanoseconds = str(column.type).startswith(("timestamp[ns", "time64[ns"))
    return list((column.cast("string") if has_nanoseconds else column).to_pylist())


def _numpy_values(array: Any) -> Any:
    if array.dtype.names:
        return list(array) if array.ndim else array[()]
    return (array.astype(str) if array.dtype.kind in "mM" else array).tolist()
