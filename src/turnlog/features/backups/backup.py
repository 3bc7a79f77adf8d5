"""Creates a backup from a snapshot of the store, while the server keeps writing.

The file appears whole or not at all.
"""

import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from turnlog.core.config.data_folder import sync_folder
from turnlog.core.config.settings import LimitSettings
from turnlog.core.store import schema, tables, verify
from turnlog.core.store.extension import StoreExtension
from turnlog.features.backups import archive
from turnlog.features.backups.local_files import draft_folder, open_read_only, sqlite_tx, table_names
from turnlog.util.errors import ConfigError
from turnlog.util.timestamps import now_ms, rfc3339

_SEQUENCE = "pg_get_serial_sequence(%s, 'thread_key') AS name"
_LAST_KEY = f"SELECT coalesce(pg_sequence_last_value(name), 0) FROM {_SEQUENCE}"
# A role that cannot read the sequence must assume that there were later threads, which were deleted.
_LAST_KEY_IF_READABLE = (
    "SELECT CASE WHEN has_sequence_privilege(name, 'SELECT, USAGE') THEN coalesce(pg_sequence_last_value(name), 0) "
    f"ELSE {2**62} END FROM {_SEQUENCE}"
)


def back_up(
    source: schema.Location, file: Path, key_file: Path | None, extensions: Sequence[StoreExtension]
) -> list[str]:
    """Write a backup and return the damage found in it. A damaged backup is still saved, as it is better than none."""
    revision = schema.existing_revision(source)
    if revision > schema.REVISION:
        raise ConfigError(str(source), f"has schema {revision}, so only a newer turnlog can back all of it up")
    kind = "postgresql" if source.url else "sqlite"
    manifest = archive.Manifest(schema_revision=revision, made_at=rfc3339(now_ms()), made_from=kind)
    try:
        _require_absent(file)
        with draft_folder(file.parent) as folder:
            files = [folder / archive.DATABASE]
            copy_snapshot(source, files[0])
            damage = _damage_in(files[0], extensions) if revision == schema.REVISION else []
            if key_file:
                files.append(shutil.copyfile(key_file, folder / archive.KEYS))
            archive.write(draft := folder / "draft", manifest, files)
            _require_absent(file)
            draft.rename(file)
        sync_folder(file.parent)
    except OSError as error:
        raise ConfigError(str(file), f"cannot be written: {error.strerror}") from None
    return damage


def _damage_in(database: Path, extensions: Sequence[StoreExtension]) -> list[str]:
    with closing(sqlite3.connect(database)) as connection:
        return verify.damage_in(sqlite_tx(connection.cursor(), LimitSettings()), extensions)


def _require_absent(file: Path) -> None:
    if file.exists() or file.is_symlink():
        raise ConfigError(str(file), "exists already, and a backup overwrites nothing. Name a new file")


def copy_snapshot(source: schema.Location, target: Path) -> None:
    """Copy a consistent snapshot to a new SQLite file. The copy has the source's schema, which may be an older one."""
    try:
        if source.url:
            copy_from_postgres(source, source.url, schema.Location(target))
        else:
            with open_read_only(source.path) as connection:
                connection.execute("VACUUM INTO ?", [str(target)])
    except sqlite3.Error as error:
        raise ConfigError(str(source), f"cannot be copied to {target}: {error}") from None


def copy_from_postgres(source: schema.Location, url: str, target: schema.Location, *, to_read: bool = False) -> None:
    """For a copy that is only to be read, a role that can only select from tables is enough."""
    import psycopg

    from turnlog.adapters.postgres import database as postgres

    try:
        with postgres.connect(url) as origin:
            origin.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            ((revision,),) = origin.execute(f"SELECT version_num FROM {schema.VERSION_TABLE}").fetchall()
            schema.create_at(target, revision)
            with closing(target.open_sqlite()) as copy, copy:
                copy.execute("BEGIN")
                for table in table_names(copy):
                    names = [f'"{column[1]}"' for column in copy.execute(f"PRAGMA table_info({table})")]
                    columns, marks = ", ".join(names), ", ".join("?" * len(names))
                    copy.execute(f"DELETE FROM {table}")
                    # A stream that is left half read keeps its connection locked.
                    stream: Any = origin.cursor().stream(f"SELECT {columns} FROM {table}", binary=True)
                    with closing(stream) as rows:
                        copy.executemany(f"INSERT INTO {table} ({columns}) VALUES ({marks})", rows)
                # The ledgers still name the keys of deleted threads.
                threads = tables.threads.name
                last = _LAST_KEY_IF_READABLE if to_read else _LAST_KEY
                ((last_key,),) = origin.execute(last, [threads]).fetchall()
                copy.execute("DELETE FROM sqlite_sequence WHERE name = ?", [threads])
                copy.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", [threads, last_key])
    except psycopg.Error as error:
        raise ConfigError(str(source), f"cannot be copied: {postgres.first_line(error)}") from None
