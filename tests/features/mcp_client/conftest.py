import json

import pytest

from tests.features.mcp_client.remote import Remote
from tests.features.mcp_client.support import ALLOW_ALL, OldServer


@pytest.fixture
def database_url():
    """Only grants touch the store in a way of their own, and their tests override this."""


@pytest.fixture
def old(tmp_path):
    return OldServer(tmp_path)


@pytest.fixture
async def remote():
    await (server := Remote()).start()
    yield server
    await server.stop()


@pytest.fixture
def configure(tmp_path):
    """The configuration for one server named `s`, and any others."""

    def make(entry, settings=None, policy=ALLOW_ALL, others=None):
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"s": entry} | (others or {})}))
        return {
            "tools": {"mcp": str(tmp_path / "mcp.json")},
            "mcp": {"servers": {"s": settings or {}}},
            "policy": policy,
        }

    return make
