"""Reads in threads on SQLite."""

import pytest

from turnlog.core.config.settings import LimitSettings
from turnlog.core.errors import StoreUnavailable
from turnlog.core.store.sqlite import SqliteDatabase

PAGE_BYTES = 4096


async def test_they_reuse_a_connection_but_not_its_cached_pages(tmp_path):
    database = SqliteDatabase(path := tmp_path / "notes.db", LimitSettings(), lambda tx: None)
    await database.write(lambda tx: tx.cursor.execute("CREATE TABLE notes AS SELECT 'a'"))
    await database.scrub()

    def read(tx):
        return tx.cursor.connection, tx.cursor.execute("SELECT * FROM notes").fetchall()

    assert await database.read(read, in_thread=True) == await database.read(read, in_thread=True)
    with path.open("r+b") as file:
        file.seek(PAGE_BYTES)
        file.write(b"\xff" * PAGE_BYTES)
    with pytest.raises(StoreUnavailable, match="damaged"):
        await database.read(read, in_thread=True)
    await database.close()
