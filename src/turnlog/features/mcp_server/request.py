"""The state of one request to `/mcp`: its caller, and its HTTP exchange.

A result counts as delivered only if it was written while the client was still waiting for it.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import Message, Receive, Scope, Send

from turnlog.core.identity.caller import Caller
from turnlog.features.mcp_server.service import TurnGrant
from turnlog.features.mcp_server.settings import McpServeSettings
from turnlog.server.services import Services
from turnlog.util.json_text import JsonObject, encode

# Identifies the result's frame. The other frames are keep-alives and progress, which do not have this key.
_RESULT_KEY = b'"result":'


class HttpExchange:
    """Wraps ASGI's `receive` and `send` for the SDK, to detect delivery and to send requests to the client."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, message: JsonObject) -> None:
        self.scope, self.headers, self.message, self.body = scope, Headers(scope=scope), message, encode(message)
        self.response_headers = {"cache-control": "no-store, no-transform", "x-content-type-options": "nosniff"}
        #: Awaited once the result has gone out.
        self.on_delivery: Callable[[], Awaitable[None]] | None = None
        self._receive, self._send = receive, send
        self._body_was_read = False
        self._streaming, self._abandoned = asyncio.Event(), asyncio.Event()
        self._pending: dict[str, asyncio.Future[JsonObject]] = {}

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        listener = asyncio.create_task(self._wait_for_disconnect())
        try:
            yield
        finally:
            listener.cancel()
        if self._streaming.is_set():  # the SDK does not end the stream of an abandoned request
            await self.send({"type": "http.response.body"})

    async def receive(self) -> Message:
        if not self._body_was_read:
            self._body_was_read = True
            return {"type": "http.request", "body": self.body}
        await self._abandoned.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if is_start := message["type"] == "http.response.start":
            MutableHeaders(scope=message).update(self.response_headers)
        elif not message.get("more_body"):
            self._streaming.clear()
        is_connected = not self._abandoned.is_set()
        await self._send(message)
        if is_start:
            self._streaming.set()
        elif self.on_delivery and is_connected and _RESULT_KEY in message.get("body", b""):
            await self.on_delivery()

    def abandon(self) -> None:
        self._abandoned.set()

    async def ask(self, method: str, params: JsonObject, timeout_s: float) -> JsonObject:
        """Send a request to a legacy client, and await its response. The SDK can do this only in stateful sessions."""
        request_id = secrets.token_hex(16)
        response = self._pending[request_id] = asyncio.Future[JsonObject]()
        request = encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        async with asyncio.timeout(timeout_s):
            await self._streaming.wait()
            frame = b"event: message\ndata: %b\n\n" % request
            await self.send({"type": "http.response.body", "body": frame, "more_body": True})
            return await response

    def resolve_response(self, response: JsonObject) -> None:
        if (awaited := self._pending.pop(str(response.get("id")), None)) and not awaited.done():
            awaited.set_result(response)

    async def _wait_for_disconnect(self) -> None:
        # The body has been read, so the next message is the disconnect.
        await self._receive()
        self.abandon()


class McpRequestContext(NamedTuple):
    """The authenticated caller of one request, and the services that handle it."""

    caller: Caller
    #: Set if the request was authenticated with a turn token.
    grant: TurnGrant | None
    services: Services
    settings: McpServeSettings
    base_url: str

    def input_url(self, input_id: str) -> str:
        return f"{self.base_url}/#/inputs/{input_id}"
