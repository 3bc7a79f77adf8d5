import pytest

from tests.features.notifications.receiver import SECRET, Receiver
from tests.support.world import World


@pytest.fixture
async def receiver(monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    async with Receiver() as listening:
        yield listening


@pytest.fixture
def world():
    return World()
