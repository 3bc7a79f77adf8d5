import pytest

from tests.support.world import World


@pytest.fixture
def database_url(either_database):
    return either_database


@pytest.fixture
def world():
    return World()
