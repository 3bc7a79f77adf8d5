import json

import pytest

from tests.features.mcp_client.remote import Remote
from tests.features.mcp_client.support import ALLOW_ALL, LegacyServer


@pytest.fixture
def database_url():
    """SQLite only. The tests of grants, which have their own SQL, override this."""


@pytest.fixture
def old(tmp_path):
    return LegacyServer(tmp_path)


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
