"""Makes a backup. Its file appears whole, or not at all."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from sqlalchemy.dialects import sqlite

from turnlog.domain.errors import ConfigError
from turnlog.domain.ids import now_ms, rfc3339
from turnlog.domain.settings import Limits
from turnlog.store import schema, verify
from turnlog.store.backups import archive, snapshot
from turnlog.store.backups.drafts import draft_folder
from turnlog.store.sql import Compiler, Tx


def back_up(source: schema.Location, file: Path, key_file: Path | None) -> list[str]:
    """Returns the damage that was found in the copy. It is saved all the same, since it is better than none."""
    revision = schema.existing_revision(source)
    if revision > schema.REVISION:
        raise ConfigError(str(source), f"has schema {revision}, so only a newer turnlog can back all of it up")
    kind = "postgresql" if source.url else "sqlite"
    manifest = archive.Manifest(schema_revision=revision, made_at=rfc3339(now_ms()), made_from=kind)
    try:
        _require_free(file)
        with draft_folder(file.parent) as folder:
            files = [folder / archive.DATABASE]
            snapshot.take(source, files[0])
            damage = _damage_in(files[0]) if revision == schema.REVISION else []
            if key_file:
                files.append(shutil.copyfile(key_file, folder / archive.KEYS))
            archive.write(draft := folder / "draft", manifest, files)
            _require_free(file)
            draft.rename(file)
        archive.sync_folder(file.parent)
    except OSError as error:
        raise ConfigError(str(file), f"cannot be written: {error.strerror}") from None
    return damage


def _damage_in(database: Path) -> list[str]:
    with closing(sqlite3.connect(database)) as connection:
        return verify.damage_in(Tx(connection.cursor(), Compiler(sqlite.dialect(paramstyle="named")), Limits()))


def _require_free(file: Path) -> None:
    if file.exists() or file.is_symlink():
        raise ConfigError(str(file), "exists already, and a backup overwrites nothing. Name a new file")
