"""Helpers for the local files of a backup or restore: temporary folders, syncing, and direct access to SQLite."""

import fcntl
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy.dialects import sqlite

from turnlog.core.config.settings import LimitSettings
from turnlog.core.store import schema
from turnlog.core.store.search import full_text
from turnlog.core.store.sql import Compiler, Tx

PREFIX = ".turnlog-draft-"


def open_read_only(database: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{database.absolute().as_uri()}?mode=ro", uri=True, isolation_level=None))


def sqlite_tx(cursor: sqlite3.Cursor, limits: LimitSettings) -> Tx:
    """Wrap a plain cursor, so that the store's queries can run on a file that no server has open."""
    return Tx(cursor, Compiler(sqlite.dialect()), limits)


def table_names(connection: sqlite3.Connection) -> list[str]:
    """The tables whose rows are copied between databases. Each has its own version and its own full-text index."""
    rows = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'turnlog_*'")
    return [name for (name,) in rows if not name.startswith((schema.VERSION_TABLE, full_text.SQLITE_TABLE))]


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """Create a temporary folder, after deleting any that no process has locked.

    One that a killed process left holds a whole store, which no erasure would reach.
    """
    for other in parent.glob(f"{PREFIX}*"):
        with suppress(OSError), _opened(other) as descriptor:  # it is in use, or another user's
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(other)
    with tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent) as name, _opened(Path(name)) as descriptor:
        with suppress(OSError):  # some network disks cannot lock folders, so nothing is cleaned up there
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield Path(name)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
