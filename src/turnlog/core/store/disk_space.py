"""Measures the store's size, probes whether it can be written, and returns free space to the file system."""

import os
import sqlite3
from collections.abc import Iterator

from sqlalchemy import Table, false, update
from sqlalchemy.exc import DBAPIError

from turnlog.core.store import schema
from turnlog.core.store.content import artifacts
from turnlog.core.store.sql import Tx
from turnlog.core.store.tables import facts, metadata
from turnlog.util.errors import ConfigError
from turnlog.util.units import KIB

INCREMENTAL = 2  # the value of `PRAGMA auto_vacuum`
SHRINK_BATCH_PAGES = 256
SAMPLED_PAGES = 1000
ROW_HEADER_BYTES = 28

_PAGES = "SELECT name, pg_relation_size(name) / current_setting('block_size')::int FROM unnest(%s::text[]) AS name"

# More than an admission writes, since a full disk often still has room for a smaller write.
PROBE_BYTES = 256 * KIB
NO_THREAD = -1
_CHANGE_NOTHING = update(facts).where(false()).values(value=facts.c.value)


def used_bytes(tx: Tx) -> int:
    """The size of the live data. It falls as soon as a deletion commits, even if the files do not shrink."""
    if _is_sqlite(tx):
        return (_pragma(tx, "page_count") - _pragma(tx, "freelist_count")) * _pragma(tx, "page_size")
    # PostgreSQL's own figures count deleted rows until a table is rewritten, so a full store would stay full.
    pages = dict(tx.cursor.execute(_PAGES, [[table.name for table in metadata.sorted_tables]]).fetchall())
    return sum(_row_bytes(tx, table, pages[table.name]) for table in metadata.sorted_tables if pages[table.name])


def free_bytes(tx: Tx) -> int:
    """The unused space in SQLite's file. Always 0 for PostgreSQL, which does not report it."""
    return _pragma(tx, "freelist_count") * _pragma(tx, "page_size") if _is_sqlite(tx) else 0


def can_shrink(tx: Tx) -> bool:
    return _is_sqlite(tx) and _pragma(tx, "auto_vacuum") == INCREMENTAL


def shrink(tx: Tx) -> int:
    """Release a batch of free pages and return their size. SQLite's file shrinks at its next checkpoint."""
    pages = min(SHRINK_BATCH_PAGES, _pragma(tx, "freelist_count"))
    # Each step of this statement frees one page, and Python's driver may take only the first.
    for _ in range(pages):
        tx.cursor.execute("PRAGMA incremental_vacuum(1)").fetchall()
    return pages * _pragma(tx, "page_size")


def vacuum(location: schema.Location) -> tuple[int, int]:
    """Compact every table and index into new files. Returns the size in bytes before and after."""
    with schema.connect(location) as connection:
        run = connection.execution_options(isolation_level="AUTOCOMMIT").exec_driver_sql
        if location.url:
            size = " + ".join(f"pg_total_relation_size('{table.name}')" for table in metadata.sorted_tables)
        else:
            size = "page_count * page_size FROM pragma_page_count, pragma_page_size"
        before = run(f"SELECT {size}").scalar_one()
        try:
            for statement in _vacuum_statements(location):
                run(statement)
        except DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]
            raise ConfigError(str(location), f"could not be rewritten: {cause}. Nothing is lost") from None
        return before, run(f"SELECT {size}").scalar_one()


def _vacuum_statements(location: schema.Location) -> Iterator[str]:
    if location.url:
        # While this waits for a table's lock, it blocks every later query on that table.
        yield "SET lock_timeout = '5s'"
        yield from (f"VACUUM (FULL, ANALYZE) {table.name}" for table in metadata.sorted_tables)
    else:
        yield from (schema.ENABLE_AUTO_VACUUM, "VACUUM")


def _row_bytes(tx: Tx, table: Table, pages: int) -> int:
    """The stored, compressed size of a table's rows. A large table is sampled, at the same pages each time."""
    percent = min(100, 100 * SAMPLED_PAGES / pages)
    size = " + ".join(f'coalesce(pg_column_size("{column.name}"), 0)' for column in table.columns)
    sample = f"{table.name} TABLESAMPLE SYSTEM ({percent:f}) REPEATABLE (0)"
    (total,) = tx.cursor.execute(f"SELECT sum({ROW_HEADER_BYTES} + {size}) FROM {sample}").fetchone()
    return int((total or 0) * 100 / percent)


def _is_sqlite(tx: Tx) -> bool:
    return isinstance(tx.cursor, sqlite3.Cursor)


def _pragma(tx: Tx, name: str) -> int:
    value: int = tx.cursor.execute(f"PRAGMA {name}").fetchone()[0]
    return value


def probe_write_access(tx: Tx) -> None:
    """Check for write access, without a sync."""
    tx.run(_CHANGE_NOTHING)


def probe_free_space(tx: Tx) -> None:
    """Check for write access and free space. Leaves nothing stored."""
    artifacts.put(tx, NO_THREAD, artifacts.Deflated("probe", os.urandom(PROBE_BYTES)))
    artifacts.remove(tx, NO_THREAD, "probe")
