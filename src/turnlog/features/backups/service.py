"""The entry points for backup, restore and the move to PostgreSQL. They need no server."""

import asyncio
from pathlib import Path

from turnlog.adapters.postgres.backend import store_location
from turnlog.core.config.data_folder import lock_folder
from turnlog.core.store import schema
from turnlog.core.tools.credentials import KEY_FILE, KEY_VARIABLE
from turnlog.features.backups import backup, copy_to_postgres
from turnlog.features.backups.copy_to_postgres import CopyResult
from turnlog.features.backups.restore import RestoreResult, restore_file
from turnlog.server.maintenance import Installation
from turnlog.util.errors import ConfigError


async def back_up(installation: Installation, file: Path, *, with_key: bool = False) -> list[str]:
    """Write a backup. Returns the damage found in the store, which the backup has too."""
    key_file = installation.folder.path / KEY_FILE if with_key else None
    if key_file and not key_file.exists():
        raise ConfigError(str(key_file), f"does not exist: no key was made yet, or it is in {KEY_VARIABLE}")
    return await asyncio.to_thread(backup.back_up, installation.location, file, key_file, installation.extensions)


async def restore(installation: Installation, file: Path, *, replace: bool = False) -> RestoreResult:
    """Restore a backup, holding the data folder's lock."""
    async with lock_folder(installation.folder):
        return await asyncio.to_thread(restore_file, file, installation, replace=replace)


async def move_to_postgres(installation: Installation, url: str) -> CopyResult:
    """Copy the data folder's SQLite store to the empty database at `url`."""
    folder, limits = installation.folder, installation.config.settings.limits
    source, target = schema.Location(folder.database), store_location(folder.database, url)
    found = await asyncio.to_thread(schema.existing_revision, source)
    if found != schema.REVISION:
        advice = "Use a newer turnlog" if found > schema.REVISION else f"With {target} unset, run: turnlog migrate"
        raise ConfigError(str(source), f"has schema {found}, and this release moves {schema.REVISION}. {advice}")
    async with lock_folder(folder):
        return await asyncio.to_thread(copy_to_postgres.copy_store, source, target, limits, installation.extensions)
