import pytest

from tests.support.world import World


@pytest.fixture
def world():
    return World()


@pytest.fixture
async def rig(start, world):
    """With no rules: `look` runs, and `mail` and `put` ask."""
    return await start(tools=world.tools())
