"""The tool source for the configured MCP servers. It also serves their status and sign-in to the routes.

Construction contacts no server. Startup does not block: the SDK is imported in a background thread.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from turnlog.core.config.settings import Config
from turnlog.core.errors import Problem, ResourceNotFound
from turnlog.core.identity.caller import Caller
from turnlog.core.schemas.tools import SetupProblem, ToolContract
from turnlog.core.tools.credentials import Vault
from turnlog.core.tools.errors import ToolError
from turnlog.core.tools.resolver import SourceDeps
from turnlog.core.tools.spec import ToolSpec
from turnlog.features.mcp_client.config_file import read_servers
from turnlog.features.mcp_client.connection import ServerConnection
from turnlog.features.mcp_client.connection_pool import ConnectionPool, RefreshBroadcaster
from turnlog.features.mcp_client.handler import McpHandler
from turnlog.features.mcp_client.held_calls import HeldCalls
from turnlog.features.mcp_client.listing import tool_options
from turnlog.features.mcp_client.reconcilers import Reconciler
from turnlog.features.mcp_client.schemas import McpServer, McpServerList, status_of
from turnlog.features.mcp_client.settings import McpToolSettings
from turnlog.features.mcp_client.shared_state import SignInStatus, SignInTicket, UnknownSignIn, decrypt_ticket

if TYPE_CHECKING:
    from turnlog.features.mcp_client.sdk.connector import McpConnector

logger = logging.getLogger(__name__)

FIRST_LISTING_WAIT_S = 5
REFRESH_WAIT_S = 30


class McpSource:
    """The tools of the configured MCP servers. Each process has its own connections, and its own copy of a stdio
    server.

    The first turns wait up to 5 seconds for each server's tools. A server that is down keeps its last list, and is
    retried for each call and every minute. Tools are listed again on a change notice, hourly, and on a refresh.

    - If the server is down or refuses the token, a call ends `retryable_upstream`, and nothing ran. It is not sent
      again after the token is renewed.
    - If the server dies, loses the session or answers 5xx during the call, it ends `outcome_unknown`. A read is
      retried.
    - A 429 with a delay is retried, if the timeout allows.
    - An error result ends the call `unavailable`. A write may have acted.

    Results are not checked against an output schema. Images, audio and other blobs become files. Sampling, roots,
    prompts and resources are not used.
    """

    _pool: ConnectionPool
    _refreshes: RefreshBroadcaster
    _vault: Vault
    _connector: "asyncio.Task[McpConnector]"

    def __init__(self, config: Config, environ: Mapping[str, str]) -> None:
        self.configured = read_servers(config, environ)
        #: The servers that are configured and usable, whether or not they are up.
        self.server_names: Collection[str] = frozenset(entry.name for entry in self.configured.entries)
        self.has_reconcilers = False
        self._entries = list(self.configured.entries)
        self._config, self._environ = config, environ
        self._wait_deadlines: WeakKeyDictionary[ServerConnection, float] = WeakKeyDictionary()

    def use_reconcilers(self, reconcilers: Mapping[str, Reconciler]) -> None:
        self.has_reconcilers = bool(reconcilers)
        self._entries = [replace(entry, reconcilers=reconcilers) for entry in self._entries]

    @asynccontextmanager
    async def running(self, deps: SourceDeps) -> AsyncIterator[None]:
        for problem in self.configured.problems:
            logger.warning("%s: %s", problem.where, problem.message)
        held = HeldCalls(deps.store)
        self._pool = ConnectionPool(self._entries, partial(McpHandler, deps.schemas, held))
        self._connector = asyncio.create_task(asyncio.to_thread(load_connector, self._config, self._environ, deps))
        self._vault, self._refreshes = deps.vault, RefreshBroadcaster(deps, self.server_names, self._pool)
        connected = asyncio.create_task(self._keep_connected())
        polling = asyncio.create_task(self._refreshes.run())
        try:
            yield
        finally:
            polling.cancel()
            held.cancel_all()
            self._pool.stop()
            await connected

    async def tools(self, caller: Caller, earlier: Mapping[str, ToolSpec], wanted: str | None) -> Sequence[ToolSpec]:
        await self._await_first_listings(caller)
        if wanted:
            await self._await_tool(caller, wanted)
        return self._pool.specs(caller)

    def problems(self, caller: Caller) -> list[SetupProblem]:
        connections = self._pool.connections(caller).values()
        down = [SetupProblem(where=f"mcp.{one.entry.name}", message=one.error) for one in connections if one.error]
        unusable_tools = [problem for connection in connections for problem in connection.listing.problems]
        return [*self.configured.problems, *down, *unusable_tools]

    def options_of(self, listed: ToolContract) -> Mapping[str, Any] | None:
        for server, settings in self.configured.settings.items():
            if listed.is_remote and listed.name.startswith(prefix := f"mcp.{server}."):
                own = settings.tools.get(listed.name.removeprefix(prefix), McpToolSettings())
                return tool_options(own, listed.effect)
        return None

    async def servers(self, caller: Caller) -> McpServerList:
        connections = (await self._current_connections(caller)).values() if self.server_names else ()
        for connection in connections:
            connection.request_check()
        return McpServerList(servers=[status_of(connection) for connection in connections])

    async def refresh(self, caller: Caller, name: str) -> McpServer:
        """Reload the tools for every identity in every process, and wait a limited time for the caller's listing."""
        self._connection(caller, name)  # raises NotFound
        connection = (await self._current_connections(caller))[name]
        await self._refreshes.request(name)
        await _wait_for_listings([connection], REFRESH_WAIT_S)
        return status_of(self._connection(caller, name))

    async def begin_sign_in(self, caller: Caller, name: str, callback_base: str) -> tuple[str, str]:
        """Return the authorization URL, and the ticket that the browser must present to the callback."""
        # A process that has just started may not know yet that the server requires a sign-in.
        if (connection := self._connection(caller, name)).entry.auth != "oauth" and connection.state == "connecting":
            await _wait_for_listings([connection], FIRST_LISTING_WAIT_S)
        entry, ticket = self._connection(caller, name).entry, SignInTicket(caller, name)
        if entry.auth != "oauth":
            raise Problem(409, "no_sign_in", f"Users do not sign in to the server {name!r}.")
        try:
            url = await (await self._loaded_connector()).oauth(entry).begin_sign_in(ticket, callback_base)
        except ToolError as error:
            raise Problem(424, "sign_in_failed", str(error)) from None
        return url, ticket.encrypt(self._vault)

    async def finish_sign_in(self, encrypted_ticket: str, callback_url: str) -> None:
        """Handle the OAuth callback. A refusal by the provider becomes the server's `error` for this user."""
        ticket = decrypt_ticket(encrypted_ticket, self._vault)
        entry = next((entry for entry in self.configured.entries if entry.name == ticket.server), None)
        if entry is None:
            raise UnknownSignIn
        await (await self._loaded_connector()).oauth(entry).finish_sign_in(ticket, callback_url)

    def _loaded_connector(self) -> "asyncio.Future[McpConnector]":
        """All callers share one load, so a cancelled caller must not cancel it."""
        return asyncio.shield(self._connector)

    async def _keep_connected(self) -> None:
        await self._pool.run(await self._loaded_connector())

    def _connection(self, caller: Caller, name: str) -> ServerConnection:
        if name not in self.server_names:
            raise ResourceNotFound("MCP server", name)
        return self._pool.connections(caller)[name]

    async def _current_connections(self, caller: Caller) -> dict[str, ServerConnection]:
        """Read the sign-in status each time, because the user may have signed in or out through another process."""
        statuses: dict[str, SignInStatus] = {}
        for entry in self._pool.oauth_servers():
            # Invalid settings are reported as the connection's own error.
            with suppress(ToolError):
                statuses[entry.name] = await (await self._loaded_connector()).oauth(entry).sign_in_status(caller)
        connections = self._pool.connections(caller)
        for name, status in statuses.items():
            if connections[name].update_sign_in(status):
                self._wait_deadlines.pop(connections[name], None)
        return connections

    async def _await_first_listings(self, caller: Caller) -> None:
        """Wait for new connections. Each has one deadline, so a slow server delays only the first turns."""
        # Twice, because a shared connection may find that the server requires a per-user one.
        for _ in range(2):
            connections = (await self._current_connections(caller)).values()
            pending = [connection for connection in connections if connection.state == "connecting"]
            if not pending:
                return
            now = time.monotonic()
            until = max(self._wait_deadlines.setdefault(one, now + FIRST_LISTING_WAIT_S) for one in pending)
            await _wait_for_listings(pending, until - now)

    async def _await_tool(self, caller: Caller, wanted: str) -> None:
        for name in self.server_names:
            if wanted.startswith(prefix := f"mcp.{name}."):
                connection = self._connection(caller, name)
                if wanted.removeprefix(prefix) not in connection.listing.specs:
                    if connection.state == "down":
                        connection.refresh()
                    await _wait_for_listings([connection], REFRESH_WAIT_S)


def load_connector(config: Config, environ: Mapping[str, str], deps: SourceDeps | None) -> "McpConnector":
    """Build the connector. This is slow: it imports the SDK and loads the system's certificates."""
    from turnlog.features.mcp_client.sdk.connector import McpConnector

    return McpConnector(config.ca_file, environ, deps)


async def _wait_for_listings(connections: Sequence[ServerConnection], seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            for connection in connections:
                await connection.wait_for_listing()
