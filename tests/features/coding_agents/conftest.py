import pytest

from tests.features.coding_agents.support import Fake


@pytest.fixture
def fake(tmp_path):
    return Fake(tmp_path)
