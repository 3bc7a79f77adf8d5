"""One identity's standing connection to one server, and what the server lists for it.

It connects again by itself, ever more slowly, and at once for a call. The last listing outlasts an outage.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

from turnlog.core.identity.caller import Caller
from turnlog.core.tools.errors import Retryable, ToolError, Unavailable
from turnlog.core.tools.redaction import redact_text, secrets_in
from turnlog.features.mcp_client.errors import SignInNeeded
from turnlog.features.mcp_client.listing import Listing, RemoteHandler, RemoteTool, read_listing
from turnlog.features.mcp_client.server_entry import ServerEntry
from turnlog.util.json_text import one_line

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

    from turnlog.features.mcp_client.sdk.connector import Dialer
    from turnlog.features.mcp_client.sdk.session import Channel

logger = logging.getLogger(__name__)

RELIST_EVERY_S = 3600
BETWEEN_LISTINGS_S = 0.1
FIRST_PAUSE_S = 1.0
MAX_PAUSE_S = 60.0
MAX_ERROR_CHARS = 400
TOKENS_REMEMBERED = 4

LinkState = Literal["connecting", "ready", "down", "needs_sign_in"]


@dataclass(frozen=True, slots=True)
class Standing:
    """What the store says of a user's sign-in to a server."""

    #: New with each sign-in, and the same through renewals. None if there is no grant that can be used.
    grant_id: str | None = None
    #: Why the last sign-in failed, or why its grant cannot be read.
    fault: str | None = None


class Link:
    def __init__(
        self, entry: ServerEntry, user: Caller | None, handler_for: Callable[["Link", RemoteTool], RemoteHandler]
    ) -> None:
        self.entry, self.user = entry, user
        self.state: LinkState = "connecting"
        self.protocol_version: str | None = None
        self.listing = Listing()
        self._handler_for = partial(handler_for, self)
        self._channel: Channel | None = None
        self._tokens: list[str] = []
        self._failure: str | None = None
        self._standing = Standing()
        self._closed = self._requested = self._is_outdated = False
        self._wake = asyncio.Event()
        # Each is set when an attempt to list has ended: the one under way, the next, and the one that callers need.
        self._running = asyncio.Event()
        self._upcoming = self._needed = asyncio.Event()

    @property
    def secrets(self) -> list[str]:
        return [*self.entry.secrets, *self._tokens]

    @property
    def error(self) -> str | None:
        return self._failure if self.state == "down" else self._standing.fault or self._failure

    def refresh(self) -> None:
        """List again, on a new connection if need be."""
        if not self._closed:
            self._requested, self._needed = True, self._upcoming
            self._wake.set()

    def note_standing(self, standing: Standing) -> bool:
        """Whether it connects anew. Another grant may be another account's, which must not inherit the session."""
        was, self._standing = self._standing, standing
        if standing.fault and standing.fault != was.fault:
            logger.warning("MCP server %s: %s", self.entry.name, standing.fault)
        if standing.grant_id == was.grant_id:
            return False
        if self._channel:
            self._channel.is_lost = True
        self.state, self._failure, self._is_outdated = "connecting", None, True
        self.refresh()
        return True

    async def settled(self) -> None:
        """Until the listing that was last asked for has been made, or has failed."""
        await self._needed.wait()

    async def channel(self) -> "Channel":
        """An open connection, with a current listing. Raises a ToolError that means that nothing was sent."""
        if self._channel:
            await self.settled()
        if not self._open_channel():
            if self._needed.is_set():
                self.refresh()
            await self.settled()
        if channel := self._open_channel():
            return channel
        if self.state == "needs_sign_in":
            raise SignInNeeded(self.error)
        raise Retryable(f"The server {self.entry.name} is down, and nothing was sent. {self.error or ''}".strip())

    def close(self) -> None:
        """Calls in flight may finish."""
        self._closed = True
        self._wake.set()
        self._upcoming.set()

    def wake(self) -> None:
        """The connection has ended."""
        self._wake.set()

    def note_token(self, token: str) -> None:
        if token not in self._tokens:
            self._tokens = [token, *self._tokens][:TOKENS_REMEMBERED]

    async def keep(self, dialer: "Dialer", tasks: "TaskGroup") -> None:
        """Runs until `close`."""
        pause_s = FIRST_PAUSE_S
        while not self._closed:
            began_at, given_up = time.monotonic(), asyncio.Event()
            # In a task of its own: a connection that is given up stays open for the calls that it still carries.
            tasks.start_soon(self._connect, dialer, given_up)
            await given_up.wait()
            if time.monotonic() - began_at > MAX_PAUSE_S:
                pause_s = FIRST_PAUSE_S
            await self._rest(pause_s)
            pause_s = min(pause_s * 2, MAX_PAUSE_S)

    async def _connect(self, dialer: "Dialer", given_up: asyncio.Event) -> None:
        def give_up(error: Exception | None) -> None:
            if not given_up.is_set():
                self._note_failure(_as_tool_error(error))
                self._running.set()
                given_up.set()

        self._is_outdated = False
        self._begin_attempt()
        try:
            async with dialer.open(self) as channel:
                try:
                    await self._follow(channel)
                except ToolError as error:
                    give_up(error)
                give_up(None)
                await channel.drained()
        except Exception as error:
            give_up(error)

    async def _follow(self, channel: "Channel") -> None:
        while True:
            tools = await channel.list_tools()
            listing = await asyncio.to_thread(read_listing, self.entry, tools, self._handler_for, self.listing)
            if self._is_outdated:
                return
            self.listing, self._channel, self.protocol_version = listing, channel, channel.protocol_version
            self.state, self._failure = "ready", None
            self._running.set()
            await asyncio.sleep(BETWEEN_LISTINGS_S)
            await self._rest(RELIST_EVERY_S, until=lambda: channel.is_lost)
            if self._closed or channel.is_lost:
                return
            self._begin_attempt()

    def _note_failure(self, error: ToolError) -> None:
        message = one_line(redact_text(str(error), secrets_in(self.secrets)), MAX_ERROR_CHARS)
        self._channel = None
        if self._is_outdated:
            return
        if isinstance(error, SignInNeeded):
            self.state, self.listing = "needs_sign_in", Listing()
        else:
            self.state = "down"
            if message != self._failure and not self._closed:
                logger.warning("MCP server %s is down. %s", self.entry.name, message)
        self._failure = message

    def _open_channel(self) -> "Channel | None":
        return self._channel if self._channel and not self._channel.is_lost else None

    def _begin_attempt(self) -> None:
        self._requested, self._running, self._upcoming = False, self._upcoming, asyncio.Event()

    async def _rest(self, seconds: float, until: Callable[[], bool] = lambda: False) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (self._closed or self._requested or until()):
                    self._wake.clear()
                    await self._wake.wait()


def _as_tool_error(error: Exception | None) -> ToolError:
    if isinstance(error, ToolError):
        return error
    if error:
        logger.error("an MCP connection failed", exc_info=error)
    return Unavailable(f"Its connection failed with {type(error).__name__}." if error else "Its connection ended.")
