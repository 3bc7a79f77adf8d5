import pytest

from turnlog.adapters.postgres.backend import store_location
from turnlog.core.config.settings import LimitSettings
from turnlog.core.store.store import open_store


@pytest.fixture
def database_url(either_database):
    return either_database


@pytest.fixture
async def store(tmp_path, database_url):
    async with open_store(
        store_location(tmp_path / "turnlog.db", database_url), LimitSettings(), migrate=True
    ) as opened:
        yield opened
