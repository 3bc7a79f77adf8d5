"""One open connection to a server. Every failure comes out as a ToolError that says whether the request was run.

MERGED: Says when a connection's messages end, which the SDK tells only to the requests in flight."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import mcp_types as types
from mcp.client import Client, Transport
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from turnlog.core.tools.errors import OutcomeUnknown, Retryable, Unavailable
from turnlog.features.mcp_client.connection import Link
from turnlog.features.mcp_client.elicitation import Round
from turnlog.features.mcp_client.errors import SessionLost, SignInNeeded
from turnlog.features.mcp_client.open_calls import Ask
from turnlog.features.mcp_client.sdk.elicitation_routing import OpenCalls
from turnlog.features.mcp_client.sdk.errors import as_tool_errors, verdict_on
from turnlog.features.mcp_client.sdk.raw_results import as_sent, keep_as_sent
from turnlog.util.json_text import JsonObject

LISTING_S = 60
MAX_PAGES = 500
MAX_TOOLS = 5000
LISTEN_AGAIN_S = 30
DRAIN_S = 3600


class Channel:
    def __init__(self, link: Link, transport: Transport, mode: str, version: str) -> None:
        self.is_lost = False
        self._link, self._open_calls = link, OpenCalls()
        self.client = Client(
            watched(transport, self._lose),
            mode=mode,
            client_info=types.Implementation(name="turnlog", version=version),
            elicitation_callback=self._open_calls.on_question,
            message_handler=self._on_notice,
            middleware=[keep_as_sent, self._refuse_silence],
            validate_tool_results=False,
            cache=None,
        )

    @property
    def protocol_version(self) -> str | None:
        return self.client.session.protocol_version

    async def list_tools(self) -> list[Any]:
        tools: list[Any] = []
        cursor = None
        with as_tool_errors():
            async with asyncio.timeout(LISTING_S):
                for _ in range(MAX_PAGES):
                    page = await self._page(cursor)
                    tools += page["tools"] if isinstance(page.get("tools"), list) else []
                    if len(tools) > MAX_TOOLS:
                        break
                    if not (cursor := page.get("nextCursor")):
                        return tools
        raise Unavailable(f"It lists more than {MAX_TOOLS} tools or {MAX_PAGES} pages.")

    async def call(
        self, name: str, arguments: JsonObject, round_: Round, user: tuple[str, str], ask: Ask
    ) -> JsonObject:
        if self.is_lost:
            raise Retryable("The connection ended before the call was sent.", after_s=0)
        try:
            with self._open_calls.one_more(user, ask), as_tool_errors():
                return await self._call(name, arguments, round_)
        except asyncio.CancelledError:
            # Perhaps it hangs. If so the listing fails too, and a new connection is made.
            self._link.refresh()
            raise
        except SessionLost:
            self._lose()
            raise
        except (Retryable, OutcomeUnknown, SignInNeeded) as error:
            # A listing shows whether the server is still there. One that is rate-limited is left in peace.
            if getattr(error, "after_s", None) is None:
                self._link.refresh()
            raise

    async def check_session(self) -> None:
        """Raises SessionLost if it has expired. Only the older protocols have sessions, and only over HTTP."""
        if self.protocol_version in MODERN_PROTOCOL_VERSIONS or self._link.entry.transport == "stdio":
            return
        try:
            with as_tool_errors():
                await self.client.session.send_ping()
        except SessionLost:
            self._lose()
            raise

    async def drained(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._open_calls.all_ended(), DRAIN_S)

    async def listen_for_changes(self) -> None:
        """The newest protocol sends notices only to a client that subscribes. Runs until it is cancelled."""
        tools = getattr(self.client.session.server_capabilities, "tools", None)
        while self.protocol_version in MODERN_PROTOCOL_VERSIONS and tools and tools.list_changed and not self.is_lost:
            # A server that will not be listened to is still listed every hour.
            with suppress(Exception):
                await self._listen()
            await asyncio.sleep(LISTEN_AGAIN_S)

    async def _listen(self) -> None:
        async with self.client.listen(tools_list_changed=True) as notices:
            # For what changed before the subscription began, and then for why it ended.
            self._link.refresh()
            with suppress(SubscriptionLost):
                async for _ in notices:
                    self._link.refresh()
            self._link.refresh()

    async def _page(self, cursor: Any) -> JsonObject:
        params = types.PaginatedRequestParams(cursor=str(cursor)) if cursor else None
        try:
            return as_sent(await self.client.session.list_tools(params=params))
        except MCPError as error:
            has_tools = getattr(self.client.session.server_capabilities, "tools", None) is not None
            if has_tools or error.code != types.METHOD_NOT_FOUND:
                raise
            return {}

    async def _call(self, name: str, arguments: JsonObject, round_: Round) -> JsonObject:
        given = round_.responses if round_.wants_responses else {}
        responses: types.InputResponses = {key: types.ElicitResult.model_validate(given[key]) for key in given}
        session, state = self.client.session, round_.request_state
        return as_sent(await session.call_tool(name, arguments, input_responses=responses or None, request_state=state))

    async def _refuse_silence(self, message: Any, call_next: Any) -> Any:
        """A middleware. An old program may ignore the probe for the newest protocol. Over HTTP, that is an outage."""
        try:
            return await call_next(message)
        except (RequestTimeoutError, ConnectionClosedError) as error:
            if message.method == "server/discover" and self._link.entry.transport != "stdio":
                raise verdict_on(error) from None
            raise

    async def _on_notice(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._link.refresh()

    def _lose(self) -> None:
        self.is_lost = True
        self._link.wake()


@asynccontextmanager
async def watched(transport: Transport, on_end: Callable[[], None]) -> AsyncIterator[Any]:
    async with transport as (incoming, outgoing):
        yield _Incoming(incoming, on_end), outgoing


class _Incoming:
    def __init__(self, stream: Any, on_end: Callable[[], None]) -> None:
        self._stream, self._on_end = stream, on_end

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Any:
        return aiter(self._stream)

    async def __aenter__(self) -> "_Incoming":
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._on_end()
        await self._stream.aclose()
