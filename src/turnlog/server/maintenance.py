"""Operations on a store that need no running server: migrate, probe, verify and inspect.

Each is safe to run while a server uses the store.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from turnlog.adapters.models import create_models
from turnlog.adapters.postgres.backend import store_location
from turnlog.core.config.data_folder import DEFAULT_NAME, DataFolder
from turnlog.core.config.settings import Config
from turnlog.core.feature import FeatureSet
from turnlog.core.runner.inspection import rebuild_requests
from turnlog.core.store import schema
from turnlog.core.store.extension import StoreExtension
from turnlog.core.store.store import Store, open_store
from turnlog.util.json_text import JsonObject


class Installation(NamedTuple):
    """A server's configuration, and the location of its files and database."""

    config: Config
    folder: DataFolder
    location: schema.Location
    features: FeatureSet

    @property
    def extensions(self) -> tuple[StoreExtension, ...]:
        return self.features.store_extensions(self.config, self.folder)


def data_folder(config: Config, data: Path | None) -> DataFolder:
    return DataFolder(data.expanduser().absolute() if data else config.resolve(DEFAULT_NAME))


def location_of(folder: DataFolder, url: str | None = None) -> schema.Location:
    return store_location(folder.database, url or os.environ.get(schema.URL_VARIABLE))


def installation_of(config: Config, data: Path | None, features: FeatureSet, url: str | None = None) -> Installation:
    folder = data_folder(config, data)
    return Installation(config, folder, location_of(folder, url), features)


async def migrate(installation: Installation) -> str:
    installation.folder.create()
    found = await asyncio.to_thread(schema.prepare, installation.location, migrate=True)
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


async def verify(installation: Installation) -> list[str]:
    from turnlog.core.store.verify import verify

    async with existing_store(installation) as store:
        return await verify(store)


async def inspect_turn(installation: Installation, turn_id: str) -> list[JsonObject]:
    async with existing_store(installation) as store:
        models = create_models(installation.config, os.environ, offline=True)
        try:
            return await rebuild_requests(store, models, turn_id)
        finally:
            await models.aclose()


@asynccontextmanager
async def existing_store(installation: Installation) -> AsyncIterator[Store]:
    config, location = installation.config, installation.location
    await asyncio.to_thread(schema.existing_revision, location)
    async with open_store(location, config.settings.limits, installation.extensions, migrate=False) as store:
        yield store
