"""Opens connections, by the newest protocol first. An older one is tried only on a sign that the server is older."""

import math
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from turnlog.core.tools.errors import Unavailable
from turnlog.core.tools.resolver import SourceDeps
from turnlog.features.mcp_client.connection import Link
from turnlog.features.mcp_client.sdk.errors import as_tool_errors, root_of
from turnlog.features.mcp_client.sdk.http import MAX_MESSAGE_BYTES, new_client
from turnlog.features.mcp_client.sdk.http_auth import Guard
from turnlog.features.mcp_client.sdk.oauth import ServerOAuth
from turnlog.features.mcp_client.sdk.session import Channel
from turnlog.features.mcp_client.sdk.stdio import stdio_transport
from turnlog.features.mcp_client.server_entry import ServerEntry, Transport
from turnlog.util.network import ssl_context

# Long enough for npx or uvx to fetch the server first.
CONNECT_S = 120
CLOSE_S = 10


class Dialer:
    def __init__(self, ca_file: Path | None, environ: Mapping[str, str], host: SourceDeps | None) -> None:
        self._new_client = partial(new_client, ssl_context(ca_file), environ)
        self._host, self._version = host, version("turnlog")
        self._oauth: dict[str, ServerOAuth] = {}

    def oauth(self, entry: ServerEntry) -> ServerOAuth:
        if entry.name not in self._oauth:
            try:
                self._oauth[entry.name] = ServerOAuth(entry, self._host, self._new_client)
            except ValueError as error:
                raise Unavailable(f"Its OAuth settings cannot be used: {error}") from None
        return self._oauth[entry.name]

    @asynccontextmanager
    async def open(self, link: Link) -> AsyncIterator[Channel]:
        """Raises a ToolError."""
        with as_tool_errors(), anyio.fail_after(CONNECT_S) as limit:
            async with AsyncExitStack() as stack:
                channel = await self._negotiate(link, stack)
                limit.deadline = math.inf
                async with anyio.create_task_group() as listening:
                    listening.start_soon(channel.listen_for_changes)
                    yield channel
                    listening.cancel_scope.cancel()
                limit.deadline = anyio.current_time() + CLOSE_S

    async def _negotiate(self, link: Link, stack: AsyncExitStack) -> Channel:
        failures: list[BaseException] = []
        for transport, mode in _ways_in(link.entry):
            channel = Channel(link, self._transport(link, transport), mode, self._version)
            try:
                await stack.enter_async_context(channel.client)
            except Exception as error:
                failures.append(root_of(error))
                if not _may_be_older(transport, failures[-1]):
                    break
            else:
                return channel
        if isinstance(failures[0], ConnectionClosedError) and link.entry.transport == "stdio":
            raise Unavailable("Its program ended before it answered. Its standard error is in the server's log.")
        if isinstance(failures[0], OSError):
            raise Unavailable(f"Its program could not be started: {failures[0].strerror}.")
        raise failures[0]

    @asynccontextmanager
    async def _transport(self, link: Link, transport: Transport) -> AsyncIterator[Any]:
        entry = link.entry
        async with AsyncExitStack() as stack:
            if transport == "stdio":
                opening = stdio_transport(entry)
            elif transport == "sse":
                opening = sse_client(
                    entry.url,
                    httpx_client_factory=lambda headers=None, timeout=None, auth=None: self._client_for(link),
                    max_sse_event_size=MAX_MESSAGE_BYTES,
                )
            else:
                opening = streamable_http_client(
                    entry.url,
                    http_client=await stack.enter_async_context(self._client_for(link)),
                    max_sse_event_size=MAX_MESSAGE_BYTES,
                    keep_open_on_network_error=True,
                )
            yield await stack.enter_async_context(opening)

    def _client_for(self, link: Link) -> httpx2.AsyncClient:
        entry, headers = link.entry, dict(link.entry.headers)
        if entry.auth == "identity":
            assert link.user
            headers[entry.settings.user_header] = quote(link.user.user_id, safe="@+|:")
            headers[entry.settings.org_header] = quote(link.user.org_id, safe="@+|:")
        uses_oauth = entry.auth == "oauth" or entry.settings.client_id
        return self._new_client(headers, Guard(link, self.oauth(entry) if uses_oauth else None))


def _ways_in(entry: ServerEntry) -> list[tuple[Transport, str]]:
    mode = entry.settings.protocol
    if entry.transport == "http":
        return [("http", mode), ("sse", "legacy")]
    if entry.transport == "stdio" and mode == "auto":
        # Some older programs exit on a first message that they do not know. Once could be a crash; twice is a sign.
        return [("stdio", "auto"), ("stdio", "auto"), ("stdio", "legacy")]
    return [(entry.transport, "legacy")]


def _may_be_older(transport: Transport, failure: BaseException) -> bool:
    # Refused credentials, rate limits and outages are all raised as something else.
    return isinstance(failure, ConnectionClosedError) if transport == "stdio" else type(failure) is MCPError
