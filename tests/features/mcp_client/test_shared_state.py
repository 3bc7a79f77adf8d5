"""Sign-in and refresh across processes, simulated by separate sources or servers on one PostgreSQL."""

import asyncio
from contextlib import AsyncExitStack

import aiohttp
import pytest

from tests.features.mcp_client.support import server_status, sign_in
from tests.support.rig import until
from turnlog.app import read_config
from turnlog.core.config.data_folder import DataFolder
from turnlog.core.errors import Problem
from turnlog.core.identity.caller import OWNER
from turnlog.core.store import connection_credentials
from turnlog.core.store.store import open_store
from turnlog.core.tools.credentials import Vault
from turnlog.core.tools.resolver import SourceDeps
from turnlog.features.mcp_client import connection_pool
from turnlog.features.mcp_client.source import McpSource
from turnlog.server.maintenance import location_of
from turnlog.testing import call, script
from turnlog.util.json_schema_process import SchemaChecker

SHARED_KEY = "k" * 32


class Process:
    def __init__(self, source, store):
        self.source, self.store = source, store

    async def own_tools(self):
        return [spec.name for spec in await self.source.tools(OWNER, {}, None) if "of_" in spec.name]

    async def status(self):
        await self.own_tools()
        return (await self.source.servers(OWNER)).servers[0]

    async def visit_provider(self, query=""):
        url, ticket = await self.source.begin_sign_in(OWNER, "s", "http://127.0.0.1/callback")
        async with aiohttp.request("GET", url + query, allow_redirects=False) as response:
            return ticket, response.headers["location"]


@pytest.fixture
async def process(remote, configure, postgres_store, tmp_path):
    remote.tokens, url = {}, postgres_store
    config = read_config(configure(remote.entry))

    async def make(name, key=SHARED_KEY):
        folder = DataFolder(tmp_path / name)
        opening = open_store(location_of(folder, url), config.settings.limits, migrate=True)
        source, store = McpSource(config, {}), await stack.enter_async_context(opening)
        await stack.enter_async_context(source.running(SourceDeps(store, Vault(folder, key), SchemaChecker())))
        return Process(source, store)

    async with AsyncExitStack() as stack:
        yield make


async def test_any_process_can_finish_a_sign_in_and_sees_its_changes(process):
    one, other = await process("one"), await process("other")
    await other.source.finish_sign_in(*await one.visit_provider())
    assert "access_denied" in (await one.status()).error
    assert "access_denied" in (await one.source.refresh(OWNER, "s")).error

    for account in ("first", "second"):
        ticket, callback = await one.visit_provider(f"&account={account}")
        await other.source.finish_sign_in(ticket, callback)
        assert await one.own_tools() == await other.own_tools() == [f"mcp.s.of_{account}"]
    assert (await one.status()).error is None
    with pytest.raises(Problem, match="sign-in ended"):
        await one.source.finish_sign_in(ticket, callback)

    (grant,) = await other.store.read(connection_credentials.usable_by, OWNER)
    await other.store.write(connection_credentials.change, OWNER, grant.connection_id, "revoked", None)
    assert await one.own_tools() == []
    assert (await one.status()).state == "needs_sign_in"


async def test_a_refresh_reaches_all_processes_and_only_one_uses_the_refresh_token(process, remote, monkeypatch):
    monkeypatch.setattr(connection_pool, "REFRESH_POLL_S", 0.02)
    one, other = await process("one"), await process("other")
    await one.source.finish_sign_in(*await one.visit_provider("&account=anns"))
    assert await one.own_tools() == await other.own_tools() != []

    remote.tools, remote.tokens, remote.renewal_s = [], {}, 0.4
    await one.source.refresh(OWNER, "s")

    async def both_have_listed():
        return [each.tool_count for each in await asyncio.gather(one.status(), other.status())] == [1, 1]

    await until(both_have_listed)
    assert remote.renewals == 1


async def test_processes_with_different_keys_report_an_error(process):
    one, other = await process("one", key=None), await process("other", key=None)
    returned = await one.visit_provider("&account=anns")
    with pytest.raises(Problem, match="set the same TURNLOG_SECRET_KEY"):
        await other.source.finish_sign_in(*returned)
    await one.source.finish_sign_in(*returned)
    assert "set the same TURNLOG_SECRET_KEY" in (await other.status()).error
    assert (await one.status()).state == "ready"


async def test_a_sign_in_starts_on_one_server_and_finishes_on_another(start, configure, remote, postgres_store):
    remote.tokens, url = {}, postgres_store
    runner = await start(configure(remote.entry), database_url=url)
    last = await start(configure(remote.entry), database_url=url)
    first = await start(configure(remote.entry) | {"server": {"public_url": last.url}}, database_url=url)
    await server_status(runner, "needs_sign_in")
    assert await sign_in(first, "s", "&account=anns") == f"{last.url}/#/servers"
    assert (await first.run(script(call("mcp_s_of_anns")))).of("tool_call_completed")
