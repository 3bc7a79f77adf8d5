"""The `turnlog doctor` check, which connects to each configured MCP server once.

It needs no store and calls no tool.
"""

import asyncio
import fnmatch
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

from turnlog.core.config.loader import suggest
from turnlog.core.config.settings import Config
from turnlog.core.feature import DoctorFinding
from turnlog.core.identity.caller import OWNER
from turnlog.core.tools.errors import ToolError
from turnlog.features.mcp_client.config_file import read_servers
from turnlog.features.mcp_client.connection import ServerConnection
from turnlog.features.mcp_client.connection_pool import ConnectionPool
from turnlog.features.mcp_client.handler import McpHandler
from turnlog.features.mcp_client.held_calls import HeldCalls
from turnlog.features.mcp_client.server_entry import ServerEntry
from turnlog.features.mcp_client.source import load_connector
from turnlog.util.json_schema_process import SchemaChecker

if TYPE_CHECKING:
    from turnlog.features.mcp_client.sdk.connector import McpConnector


async def check_servers(config: Config, environ: Mapping[str, str]) -> list[DoctorFinding]:
    configured = read_servers(config, environ)
    findings = [DoctorFinding("FAIL", "mcp", f"{problem.where}: {problem.message}") for problem in configured.problems]
    if not configured.entries:
        return findings
    connector = load_connector(config, environ, deps=None)
    pool = ConnectionPool(configured.entries, partial(McpHandler, SchemaChecker(), HeldCalls(store=None)))
    connected = asyncio.create_task(pool.run(connector))
    try:
        connections = pool.connections(OWNER).values()
        for connection in connections:
            findings += await _check_connection(connection, connector)
        return [*findings, *_check_rules(config, connections)]
    finally:
        pool.stop()
        await connected


async def _check_connection(connection: ServerConnection, connector: "McpConnector") -> list[DoctorFinding]:
    await connection.wait_for_listing()
    name = connection.entry.name
    if connection.state == "needs_sign_in":
        return [await _check_sign_in(connection.entry, connector)]
    if connection.state != "ready":
        return [DoctorFinding("FAIL", "mcp", f"{name}: {connection.error}")]
    listing = connection.listing
    warnings = [DoctorFinding("warn", "mcp", f"{problem.where}: {problem.message}") for problem in listing.problems]
    summary = f"{name}: {len(listing.specs)} tools, protocol {connection.protocol_version}"
    return [DoctorFinding("ok", "mcp", summary), *warnings]


def _check_rules(config: Config, connections: Collection[ServerConnection]) -> Iterator[DoctorFinding]:
    """Warn of each rule for MCP tools that covers none. A server that has not listed its tools may have any."""
    tools = [spec.name for connection in connections for spec in connection.listing.specs.values()]
    unlisted = [connection.entry.name for connection in connections if connection.state != "ready"]
    for number, rule in enumerate(config.settings.policy, 1):
        prefix, _, rest = rule.tool.partition(".")
        server = rest.partition(".")[0]
        if prefix == "mcp" and not fnmatch.filter(tools, rule.tool) and not fnmatch.filter(unlisted, server):
            where = config.where(f"policy[{number}]")
            yield DoctorFinding("warn", "mcp", f"{where}: no tool matches {rule.tool!r}. {suggest(rule.tool, tools)}")


async def _check_sign_in(entry: ServerEntry, connector: "McpConnector") -> DoctorFinding:
    try:
        issuer = await connector.oauth(entry).find_issuer(OWNER)
        return DoctorFinding("ok", "mcp", f"{entry.name}: each user signs in at {issuer}")
    except ToolError as error:
        return DoctorFinding("FAIL", "mcp", f"{entry.name}: {error}")
