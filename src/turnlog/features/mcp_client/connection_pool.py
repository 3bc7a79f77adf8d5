"""The pool of MCP connections in one process: one per server, or one per user if the server's credential is personal.

Idle users' connections are closed. An admin's request to refresh a server reaches the pools of all processes.
"""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import anyio

from turnlog.core.identity.caller import OWNER, Caller
from turnlog.core.periodic import run_periodically
from turnlog.core.tools.resolver import SourceDeps
from turnlog.core.tools.spec import ToolSpec
from turnlog.features.mcp_client.connection import ServerConnection
from turnlog.features.mcp_client.listing import RemoteHandler, RemoteTool, ToolListing
from turnlog.features.mcp_client.server_entry import ServerEntry
from turnlog.features.mcp_client.shared_state import SharedRecord

if TYPE_CHECKING:
    from turnlog.features.mcp_client.sdk.connector import McpConnector

MAX_USERS = 500
IDLE_S = 3600
REFRESH_POLL_S = 5.0


@dataclass(slots=True)
class _UserConnections:
    """One user's connections and tools. If no server is personal, all users share one instance."""

    connections: dict[str, ServerConnection] = field(default_factory=dict)
    listings: list[ToolListing] = field(default_factory=list)
    specs: Sequence[ToolSpec] = ()
    used_at: float = 0.0


class ConnectionPool:
    def __init__(
        self, entries: Sequence[ServerEntry], handler_for: Callable[[ServerConnection, RemoteTool], RemoteHandler]
    ) -> None:
        self._entries, self._handler_for = {entry.name: entry for entry in entries}, handler_for
        self._users: OrderedDict[tuple[str, str] | None, _UserConnections] = OrderedDict()
        self._unstarted: asyncio.Queue[ServerConnection | None] = asyncio.Queue()
        self._shared = {entry.name: self._new_connection(entry, None) for entry in entries if not entry.is_personal}

    async def run(self, connector: "McpConnector") -> None:
        """Run until `stop`. On return, every connection is closed and every server process has ended."""
        async with anyio.create_task_group() as tasks:
            while connection := await self._unstarted.get():
                tasks.start_soon(connection.run, connector, tasks)
            tasks.cancel_scope.cancel()

    def stop(self) -> None:
        self._unstarted.put_nowait(None)

    def connections(self, caller: Caller) -> dict[str, ServerConnection]:
        self._detect_oauth_servers()
        own = self._connections_of(caller)
        for name, entry in self._entries.items():
            if entry.is_personal and name not in own.connections:
                own.connections[name] = self._new_connection(entry, caller)
        return {name: self._shared.get(name) or own.connections[name] for name in self._entries}

    def specs(self, caller: Caller) -> Sequence[ToolSpec]:
        """The caller's tools. The same sequence object is returned until a listing changes."""
        listings = [connection.listing for connection in self.connections(caller).values()]
        own = self._connections_of(caller)
        if listings != own.listings:
            own.listings, own.specs = listings, [spec for listing in listings for spec in listing.specs.values()]
        return own.specs

    def oauth_servers(self) -> list[ServerEntry]:
        """The servers that are known so far to require a user's sign-in."""
        self._detect_oauth_servers()
        return [entry for entry in self._entries.values() if entry.auth == "oauth"]

    def connections_to(self, name: str) -> list[ServerConnection]:
        holders = [self._shared, *(own.connections for own in self._users.values())]
        return [connections[name] for connections in holders if name in connections]

    def _detect_oauth_servers(self) -> None:
        """Switch to per-user OAuth for each server that asks for a sign-in, since `mcp.json` has no setting for it.

        A server that has accepted the shared connection before is treated as failing temporarily.
        """
        for name, connection in list(self._shared.items()):
            if connection.state == "needs_sign_in" and not connection.protocol_version:
                self._shared.pop(name).close()
                self._entries[name] = replace(self._entries[name], auth="oauth")

    def _connections_of(self, caller: Caller) -> _UserConnections:
        key = None if len(self._shared) == len(self._entries) else (caller.org_id, caller.user_id)
        own = self._users.setdefault(key, _UserConnections())
        own.used_at = time.monotonic()
        self._users.move_to_end(key)
        while len(self._users) > MAX_USERS or next(iter(self._users.values())).used_at < own.used_at - IDLE_S:
            for connection in self._users.popitem(last=False)[1].connections.values():
                connection.close()
        return own

    def _new_connection(self, entry: ServerEntry, user: Caller | None) -> ServerConnection:
        self._unstarted.put_nowait(connection := ServerConnection(entry, user, self._handler_for))
        return connection


class RefreshBroadcaster:
    """Delivers an admin's request to reload a server's tools to every process that uses the store."""

    def __init__(self, deps: SourceDeps, names: Iterable[str], pool: ConnectionPool) -> None:
        self._pool = pool
        # Stored under the owner, because a server belongs to no single organization. Only the versions matter.
        self._records = {name: SharedRecord(deps, OWNER, name, "refresh") for name in names}
        self._seen: dict[str, bytes | None] = {}

    async def request(self, name: str) -> None:
        self._refresh(name, await self._records[name].put(None, lifetime_s=0))

    async def run(self) -> None:
        await run_periodically(self._poll, REFRESH_POLL_S)

    async def _poll(self) -> None:
        for name, record in self._records.items():
            version = await record.version()
            if self._seen.setdefault(name, version) != version:
                self._refresh(name, version)

    def _refresh(self, name: str, version: bytes | None) -> None:
        self._seen[name] = version
        for connection in self._pool.connections_to(name):
            connection.refresh()
