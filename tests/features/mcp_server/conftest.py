import pytest

from tests.features.mcp_server.clients import NEWEST, OLDER
from tests.support.world import World


@pytest.fixture
def database_url():
    """SQLite only. The tests of joining, which depend on the store, override this."""


@pytest.fixture(params=[NEWEST, OLDER])
def mode(request):
    return request.param


@pytest.fixture
def world():
    return World()
