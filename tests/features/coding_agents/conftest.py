import pytest

from tests.features.coding_agents.support import FakeCli


@pytest.fixture
def fake(tmp_path):
    return FakeCli(tmp_path)
