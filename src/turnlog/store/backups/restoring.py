"""Restores a backup. All is made ready in a folder apart, and one rename or one commit puts it in place."""

import os
import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.dialects import sqlite

from turnlog.domain.datafolder import DataFolder
from turnlog.domain.errors import ConfigError
from turnlog.domain.settings import Settings
from turnlog.store import schema, tables, verify
from turnlog.store.backups import archive, copying, snapshot
from turnlog.store.backups.drafts import draft_folder
from turnlog.store.backups.replaced import Carried, carry_over
from turnlog.store.backups.stopping import stop_unfinished
from turnlog.store.sql import Compiler, Tx
from turnlog.store.verify.damage import cause_of

_SEALED = select(func.count()).where(tables.connections.c.sealed.is_not(None))


@dataclass(slots=True)
class Restored:
    manifest: archive.Manifest
    waiting_turns: int
    #: The connections that take the vault's key to open.
    sealed: int
    #: What `verify` finds in the backup. A store with a flaw is better than none.
    breaches: list[str]
    #: A data folder that holds the store which was there before.
    replaced: Path | None = None
    carried: Carried | None = None


def restore(file: Path, folder: DataFolder, target: schema.Location, settings: Settings, *, replace: bool) -> Restored:
    """The folder must be locked."""
    if not file.is_file():
        raise ConfigError(str(file), "does not exist, or is not a file")
    if (is_taken := _holds_data(target)) and not replace:
        raise ConfigError(str(target), "already holds a store. To put the backup in its place, add --replace")
    try:
        # Beside the database, which may be a link to another disk.
        with draft_folder(folder.path if target.url else target.path.resolve().parent) as path:
            draft = DataFolder(path)
            restored = _make_ready(file, draft, settings)
            _add_keys(draft, folder)
            if is_taken:
                restored.replaced = _keep(target, folder)
                restored.carried = carry_over(DataFolder(restored.replaced).database, draft.database, settings.limits)
            if target.url:
                copying.copy_store(schema.Location(draft.database), target, settings.limits, replace=replace)
            else:
                _put_in_place(draft.database, target.path.resolve())
    except sqlite3.Error as error:
        raise ConfigError(str(folder.path), f"{error}. Nothing was restored") from None
    except OSError as error:
        raise ConfigError(str(error.filename or folder.path), f"{error.strerror}. Nothing was restored") from None
    return restored


def _holds_data(target: schema.Location) -> bool:
    """Raises if a server uses it."""
    if not target.url:
        return any(file.exists() for file in _files_of(target.path.resolve())[:2])
    if schema.revision_of(target) > schema.REVISION:
        raise ConfigError(str(target), "was set up by a newer turnlog. Name an empty database")
    return copying.holds_data(target)


def _make_ready(file: Path, draft: DataFolder, settings: Settings) -> Restored:
    manifest = archive.extract(file, draft.path)
    location = schema.Location(draft.database)
    try:
        if schema.revision_of(location) != manifest.schema_revision:
            raise ConfigError(str(file), "its schema is not that of its manifest")
        schema.prepare(location, migrate=True)
        with closing(sqlite3.connect(draft.database, isolation_level=None)) as connection:
            tx = Tx(connection.execute("BEGIN"), Compiler(sqlite.dialect(paramstyle="named")), settings.limits)
            waiting_turns = stop_unfinished(tx, manifest.made_at, settings)
            restored = Restored(manifest, waiting_turns, tx.value(_SEALED), verify.breaches_in(tx))
            connection.commit()
    except Exception as error:  # damaged data can fail in any way
        cause = error.problems[0][1].partition(". ")[0] if isinstance(error, ConfigError) else cause_of(error)
        raise ConfigError(str(file), f"holds a store that cannot be used ({cause}). Nothing was restored") from None
    return restored


def _add_keys(draft: DataFolder, folder: DataFolder) -> None:
    """After the folder's own, which the replaced store may need."""
    if theirs := draft.read_secret(archive.KEYS):
        keys = dict.fromkeys([*(folder.read_secret(archive.KEYS) or "").split(), *theirs.split()])
        folder.replace_secret(archive.KEYS, "\n".join(keys))


def _keep(target: schema.Location, folder: DataFolder) -> Path:
    """It may be all that tells what happened after the backup."""
    kept = DataFolder(Path(tempfile.mkdtemp(prefix="replaced-", dir=folder.path)))
    try:
        if target.url:
            snapshot.take(target, kept.database)
        else:
            # Byte for byte, since it may be damaged.
            for file, copy in zip(_files_of(target.path.resolve())[:2], _files_of(kept.database), strict=False):
                if file.exists():
                    with shutil.copyfile(file, copy).open("rb") as written:
                        os.fsync(written.fileno())
        archive.sync_folder(kept.path)
        archive.sync_folder(folder.path)
    except BaseException:
        shutil.rmtree(kept.path)
        raise
    return kept.path


def _put_in_place(draft: Path, database: Path) -> None:
    with draft.open("rb") as written:
        os.fsync(written.fileno())
    # The old log must not meet the new file. Emptied into the old one first, it can go at no loss.
    if database.exists():
        with suppress(sqlite3.Error), closing(sqlite3.connect(database)) as old:
            old.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    for file in _files_of(database)[1:]:
        file.unlink(missing_ok=True)
    archive.sync_folder(database.parent)
    draft.replace(database)
    archive.sync_folder(database.parent)


def _files_of(database: Path) -> list[Path]:
    return [Path(f"{database}{suffix}") for suffix in ("", "-wal", "-shm", "-journal")]
