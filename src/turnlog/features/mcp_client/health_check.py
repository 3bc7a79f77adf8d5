"""Contacts each configured server once, for `turnlog doctor`. It needs no store, and calls no tool."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Literal

from turnlog.core.config.settings import Config
from turnlog.core.identity.caller import OWNER
from turnlog.core.tools.errors import ToolError
from turnlog.features.mcp_client.config_file import read_servers
from turnlog.features.mcp_client.connection import Link
from turnlog.features.mcp_client.connection_pool import ConnectionPool
from turnlog.features.mcp_client.handler import McpHandler
from turnlog.features.mcp_client.open_calls import HeldCalls
from turnlog.features.mcp_client.server_entry import ServerEntry
from turnlog.features.mcp_client.source import load_dialer
from turnlog.util.json_schema_process import SchemaChecker

if TYPE_CHECKING:
    from turnlog.features.mcp_client.sdk.connector import Dialer

Finding = tuple[Literal["ok", "warn", "FAIL"], str]


async def examine_servers(config: Config, environ: Mapping[str, str]) -> list[Finding]:
    configured = read_servers(config, environ)
    findings: list[Finding] = [("FAIL", f"{problem.where}: {problem.message}") for problem in configured.problems]
    if configured.entries:
        findings += await _contact(configured.entries, load_dialer(config, environ, host=None))
    return findings


async def _contact(entries: list[ServerEntry], dialer: "Dialer") -> list[Finding]:
    board = ConnectionPool(entries, partial(McpHandler, SchemaChecker(), HeldCalls(store=None)))
    connected = asyncio.create_task(board.run(dialer))
    try:
        return [finding for link in board.links(OWNER).values() for finding in await _examine(link, dialer)]
    finally:
        board.stop()
        await connected


async def _examine(link: Link, dialer: "Dialer") -> list[Finding]:
    await link.settled()
    name = link.entry.name
    if link.state == "needs_sign_in":
        return [await _examine_sign_in(link.entry, dialer)]
    if link.state != "ready":
        return [("FAIL", f"{name}: {link.error}")]
    warnings: list[Finding] = [("warn", f"{problem.where}: {problem.message}") for problem in link.listing.problems]
    return [("ok", f"{name}: {len(link.listing.specs)} tools, protocol {link.protocol_version}"), *warnings]


async def _examine_sign_in(entry: ServerEntry, dialer: "Dialer") -> Finding:
    try:
        return "ok", f"{entry.name}: each user signs in at {await dialer.oauth(entry).find_issuer(OWNER)}"
    except ToolError as error:
        return "FAIL", f"{entry.name}: {error}"
