import pytest

from tests.support.world import World


@pytest.fixture
def world():
    return World()


@pytest.fixture(params=["postgres", "temporal"])
def shared_store(request, postgres):
    """As `any_engine`, for the engines that several processes can share."""
    return postgres.new_database(), request.getfixturevalue("temporal").address if request.param == "temporal" else None
