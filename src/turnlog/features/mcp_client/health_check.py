"""The `turnlog doctor` check, which connects to each configured MCP server once.

It needs no store and calls no tool.
"""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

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
        for connection in pool.connections(OWNER).values():
            findings += await _check_connection(connection, connector)
        return findings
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


async def _check_sign_in(entry: ServerEntry, connector: "McpConnector") -> DoctorFinding:
    try:
        issuer = await connector.oauth(entry).find_issuer(OWNER)
        return DoctorFinding("ok", "mcp", f"{entry.name}: each user signs in at {issuer}")
    except ToolError as error:
        return DoctorFinding("FAIL", "mcp", f"{entry.name}: {error}")
