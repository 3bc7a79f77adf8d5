import pytest

from tests.features.mcp_server.clients import NEWEST, OLDER
from tests.support.world import World


@pytest.fixture
def database_url():
    """SQLite, but for the tests of joining, which is where the store matters."""


@pytest.fixture(params=[NEWEST, OLDER])
def mode(request):
    return request.param


@pytest.fixture
def world():
    return World()
