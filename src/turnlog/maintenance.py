"""Work on a store that needs no running server. All but a move, a restore and a rewrite is safe beside one."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from turnlog.agent.inspection import requests_of
from turnlog.domain.datafolder import DEFAULT_NAME, DataFolder
from turnlog.domain.errors import ConfigError
from turnlog.domain.jsontext import JsonObject
from turnlog.domain.settings import Config
from turnlog.models.catalog import Models
from turnlog.services.deletion import Deletion
from turnlog.store import schema
from turnlog.store.databases import space
from turnlog.store.databases.folderlock import lock_folder
from turnlog.store.databases.room import Fill
from turnlog.store.rows import ThreadRow
from turnlog.store.store import Store, open_store
from turnlog.toolkits.sandbox.workspaces import Workspaces
from turnlog.tools.vault import KEY_FILE, KEY_VARIABLE

if TYPE_CHECKING:
    from turnlog.services.retention import Pruned
    from turnlog.store.backups.copying import Copied
    from turnlog.store.backups.restoring import Restored


class Site(NamedTuple):
    """Where a server keeps things."""

    config: Config
    folder: DataFolder
    location: schema.Location


def data_folder(config: Config, data: Path | None) -> DataFolder:
    return DataFolder(data.expanduser().absolute() if data else config.resolve(DEFAULT_NAME))


def location_of(folder: DataFolder, url: str | None = None) -> schema.Location:
    return schema.Location(folder.database, url or os.environ.get("TURNLOG_DATABASE_URL") or None)


def site_of(config: Config, data: Path | None) -> Site:
    folder = data_folder(config, data)
    return Site(config, folder, location_of(folder))


async def migrate(site: Site) -> str:
    site.folder.create()
    found = await asyncio.to_thread(schema.prepare, site.location, migrate=True)
    if found >= schema.REVISION:
        return f"The store is up to date, at schema {found}."
    return f"Migrated the store from schema {found} to {schema.REVISION}."


async def probe_store(config: Config, data: Path | None) -> str:
    location = location_of(data_folder(config, data))
    found = await asyncio.to_thread(schema.revision_of, location)
    kind = "PostgreSQL" if location.url else f"SQLite at {location.path}"
    if found >= schema.REVISION:
        return f"{kind}, schema {found}"
    if not config.settings.server.migrate:
        await asyncio.to_thread(schema.prepare, location, migrate=False)
    return f"{kind}, to be {'migrated' if found else 'created'} at the next start"


async def verify(site: Site) -> list[str]:
    from turnlog.store.verify import verify

    async with _existing_store(site) as store:
        return await verify(store)


async def back_up(site: Site, file: Path, *, with_key: bool = False) -> list[str]:
    """Returns the damage that the store, and so the backup, has."""
    from turnlog.store.backups import making

    key_file = site.folder.path / KEY_FILE if with_key else None
    if key_file and not key_file.exists():
        raise ConfigError(str(key_file), f"does not exist: no key was made yet, or it is in {KEY_VARIABLE}")
    return await asyncio.to_thread(making.back_up, site.location, file, key_file)


async def restore(site: Site, file: Path, *, replace: bool = False) -> "Restored":
    from turnlog.store.backups import restoring

    async with lock_folder(site.folder):
        where = site.folder, site.location, site.config.settings
        return await asyncio.to_thread(restoring.restore, file, *where, replace=replace)


async def inspect_turn(site: Site, turn_id: str) -> list[JsonObject]:
    async with _existing_store(site) as store:
        models = Models(site.config, os.environ, offline=True)
        try:
            return await requests_of(store, models, turn_id)
        finally:
            await models.aclose()


async def prune(site: Site, *, dry_run: bool, on_expired: Callable[[ThreadRow], object] | None = None) -> "Pruned":
    from turnlog.services.retention import Retention

    async with _existing_store(site) as store:
        deletion = Deletion(store, Workspaces(site.config, site.folder), forget=lambda _: None)
        return await Retention(store, site.config.settings, deletion, dry_run=dry_run, on_expired=on_expired).prune()


async def rewrite(site: Site) -> tuple[int, int]:
    """The size of the store's files, before and after."""
    async with nullcontext() if site.location.url else lock_folder(site.folder):
        return await asyncio.to_thread(space.rewrite, site.location)


async def fill_of(site: Site) -> Fill | None:
    """None without a limit, or without a store that this release can open as it is."""
    max_bytes = site.config.settings.retention.max_bytes
    if max_bytes is None or await asyncio.to_thread(schema.revision_of, site.location) < schema.REVISION:
        return None
    async with _existing_store(site) as store:
        return Fill(await store.read(space.used_bytes), max_bytes)


async def move_to_postgres(config: Config, data: Path | None, url: str) -> "Copied":
    from turnlog.store.backups import copying

    folder = data_folder(config, data)
    source, target = schema.Location(folder.database), schema.Location(folder.database, url)
    found = await asyncio.to_thread(schema.existing_revision, source)
    if found != schema.REVISION:
        advice = "Use a newer turnlog" if found > schema.REVISION else f"With {target} unset, run: turnlog migrate"
        raise ConfigError(str(source), f"has schema {found}, and this release moves {schema.REVISION}. {advice}")
    async with lock_folder(folder):
        return await asyncio.to_thread(copying.copy_store, source, target, config.settings.limits)


@asynccontextmanager
async def _existing_store(site: Site) -> AsyncIterator[Store]:
    config, _, location = site
    await asyncio.to_thread(schema.existing_revision, location)
    async with open_store(location, config.settings.limits, migrate=False) as store:
        yield store
