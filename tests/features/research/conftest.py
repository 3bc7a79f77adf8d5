import pytest

from tests.features.research.vendors import ENVIRONMENT, serve_vendors


@pytest.fixture
def database_url():
    """No SQL is particular to these tools."""


@pytest.fixture
async def vendors(monkeypatch, _clear_environment):
    for variable, key in ENVIRONMENT.items():
        monkeypatch.setenv(variable, key)
    async with serve_vendors() as served:
        yield served
