import pytest

from tests.features.oidc.mock import Mock


@pytest.fixture
async def provider():
    async with Mock().running() as mock:
        yield mock
