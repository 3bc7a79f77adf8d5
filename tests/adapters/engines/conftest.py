import pytest

from tests.support.world import World


@pytest.fixture
def world():
    return World()


@pytest.fixture(params=["postgres", "temporal"])
def shared_store(request, postgres_store):
    """As `any_engine`, for the engines that several processes can share."""
    return postgres_store, request.getfixturevalue("temporal").address if request.param == "temporal" else None
