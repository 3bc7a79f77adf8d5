"""The configured servers' tools, for the directory; and their health and sign-in, for the API.

Making the source touches nothing. Starting it waits for nothing: the SDK is imported in a thread meanwhile.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from turnlog.core.config.settings import Config
from turnlog.core.errors import NotFound, Problem
from turnlog.core.identity.caller import Caller
from turnlog.core.schemas.tools import SetupProblem
from turnlog.core.tools.credentials import Vault
from turnlog.core.tools.errors import ToolError
from turnlog.core.tools.resolver import SourceDeps
from turnlog.core.tools.spec import ToolSpec
from turnlog.features.mcp_client.config_file import read_servers
from turnlog.features.mcp_client.connection import Link, Standing
from turnlog.features.mcp_client.connection_pool import ConnectionPool
from turnlog.features.mcp_client.handler import McpHandler
from turnlog.features.mcp_client.open_calls import HeldCalls
from turnlog.features.mcp_client.schemas import McpServer, McpServerList, status_of
from turnlog.features.mcp_client.shared_state import Refreshes, Ticket, UnknownSignIn, open_ticket

if TYPE_CHECKING:
    from turnlog.features.mcp_client.sdk.connector import Dialer

logger = logging.getLogger(__name__)

FIRST_LISTING_WAIT_S = 5
WANTED_WAIT_S = 30


class McpSource:
    _board: ConnectionPool
    _refreshes: Refreshes
    _vault: Vault
    _dialer: "asyncio.Task[Dialer]"

    def __init__(self, config: Config, environ: Mapping[str, str]) -> None:
        self.configured = read_servers(config, environ)
        #: The servers that are configured and usable, whether or not they are up.
        self.server_names: Collection[str] = frozenset(entry.name for entry in self.configured.entries)
        self._config, self._environ = config, environ
        self._waited_for_until: WeakKeyDictionary[Link, float] = WeakKeyDictionary()

    @asynccontextmanager
    async def running(self, host: SourceDeps) -> AsyncIterator[None]:
        for problem in self.configured.problems:
            logger.warning("%s: %s", problem.where, problem.message)
        held = HeldCalls(host.store)
        self._board = ConnectionPool(self.configured.entries, partial(McpHandler, host.schemas, held))
        self._dialer = asyncio.create_task(asyncio.to_thread(load_dialer, self._config, self._environ, host))
        self._vault, self._refreshes = host.vault, Refreshes(host, self.server_names, self._board)
        connected = asyncio.create_task(self._keep_connected())
        following = asyncio.create_task(self._refreshes.follow())
        try:
            yield
        finally:
            following.cancel()
            held.drop_all()
            self._board.stop()
            await connected

    async def tools(self, caller: Caller, earlier: Mapping[str, ToolSpec], wanted: str | None) -> Sequence[ToolSpec]:
        await self._await_first_listings(caller)
        if wanted:
            await self._await_tool(caller, wanted)
        return self._board.specs(caller)

    def problems(self, caller: Caller) -> list[SetupProblem]:
        links = self._board.links(caller).values()
        down = [SetupProblem(where=f"mcp.{link.entry.name}", message=link.error) for link in links if link.error]
        return [*self.configured.problems, *down, *(problem for link in links for problem in link.listing.problems)]

    async def servers(self, caller: Caller) -> McpServerList:
        links = (await self._current_links(caller)).values() if self.server_names else ()
        return McpServerList(servers=[status_of(link) for link in links])

    async def refresh(self, caller: Caller, name: str) -> McpServer:
        """Lists again for every identity in every process, and waits a while for the caller's in this one."""
        self._link(caller, name)
        link = (await self._current_links(caller))[name]
        await self._refreshes.ask(name)
        await _settle([link], WANTED_WAIT_S)
        return status_of(self._link(caller, name))

    async def begin_sign_in(self, caller: Caller, name: str, callback_base: str) -> tuple[str, str]:
        """The page to send the user to, and the ticket that their browser must bring back to any process."""
        # A process that has just started may still have to learn that the server wants a sign-in.
        if (link := self._link(caller, name)).entry.auth != "oauth" and link.state == "connecting":
            await _settle([link], FIRST_LISTING_WAIT_S)
        entry, ticket = self._link(caller, name).entry, Ticket(caller, name)
        if entry.auth != "oauth":
            raise Problem(409, "no_sign_in", f"Users do not sign in to the server {name!r}.")
        try:
            url = await (await self._loaded_dialer()).oauth(entry).begin_sign_in(ticket, callback_base)
        except ToolError as error:
            raise Problem(424, "sign_in_failed", str(error)) from None
        return url, ticket.sealed(self._vault)

    async def finish_sign_in(self, sealed_ticket: str, callback_url: str) -> None:
        """If the provider refuses, that becomes the server's `error` for this user."""
        ticket = open_ticket(sealed_ticket, self._vault)
        entry = next((entry for entry in self.configured.entries if entry.name == ticket.server), None)
        if entry is None:
            raise UnknownSignIn
        await (await self._loaded_dialer()).oauth(entry).finish_sign_in(ticket, callback_url)

    def _loaded_dialer(self) -> "asyncio.Future[Dialer]":
        """All share one load, which a caller who gives up must not cancel."""
        return asyncio.shield(self._dialer)

    async def _keep_connected(self) -> None:
        await self._board.run(await self._loaded_dialer())

    def _link(self, caller: Caller, name: str) -> Link:
        if name not in self.server_names:
            raise NotFound("MCP server", name)
        return self._board.links(caller)[name]

    async def _current_links(self, caller: Caller) -> dict[str, Link]:
        """The user may have signed in or out through another process, so the store is asked each time."""
        standings: dict[str, Standing] = {}
        for entry in self._board.signed_in_to():
            # Settings that cannot be used show as the link's own failure.
            with suppress(ToolError):
                standings[entry.name] = await (await self._loaded_dialer()).oauth(entry).standing(caller)
        links = self._board.links(caller)
        for name, standing in standings.items():
            if links[name].note_standing(standing):
                self._waited_for_until.pop(links[name], None)
        return links

    async def _await_first_listings(self, caller: Caller) -> None:
        """Each link has one spell in which it is waited for, so that a slow server delays only the first turns."""
        # Twice, since a shared link may learn that it has to be a personal one.
        for _ in range(2):
            links = [link for link in (await self._current_links(caller)).values() if link.state == "connecting"]
            if not links:
                return
            now = time.monotonic()
            until = max(self._waited_for_until.setdefault(link, now + FIRST_LISTING_WAIT_S) for link in links)
            await _settle(links, until - now)

    async def _await_tool(self, caller: Caller, wanted: str) -> None:
        for name in self.server_names:
            if wanted.startswith(prefix := f"mcp.{name}."):
                link = self._link(caller, name)
                if wanted.removeprefix(prefix) not in link.listing.specs:
                    if link.state == "down":
                        link.refresh()
                    await _settle([link], WANTED_WAIT_S)


def load_dialer(config: Config, environ: Mapping[str, str], host: SourceDeps | None) -> "Dialer":
    """Slow, since it imports the SDK and loads the system's certificates."""
    from turnlog.features.mcp_client.sdk.connector import Dialer

    ca_file = config.settings.network.ca_file
    return Dialer(config.resolve(ca_file) if ca_file else None, environ, host)


async def _settle(links: Sequence[Link], seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            for link in links:
                await link.settled()
