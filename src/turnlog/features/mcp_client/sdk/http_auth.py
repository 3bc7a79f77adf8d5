"""Authenticates each HTTP request to an MCP server, and converts error statuses to ToolErrors.

A `tools/call` is sent once, even if a token is refreshed. A user's request is never sent without their OAuth grant.
"""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

import httpx2
from mcp.client.oauth import Challenge

from turnlog.core.tools.errors import Denied, OutcomeUnknown, Retryable, ToolError
from turnlog.features.mcp_client.errors import SessionLost, SignInRequired
from turnlog.features.mcp_client.sdk.errors import HttpRequestFailed
from turnlog.features.mcp_client.sdk.oauth import ServerOAuth
from turnlog.features.mcp_client.sdk.session import SessionOwner
from turnlog.util.json_text import decode

MAX_SENDS = 4

_NO_SESSION = re.compile(
    rb"(no valid|invalid|unknown|missing|expired)[ \w]{0,12} session|not initiali[sz]ed"
    rb"|session( id)?[ \w'-]{0,45} (not found|expired|terminated|invalid|unknown)",
    re.IGNORECASE,
)


class McpHttpAuth(httpx2.Auth):
    def __init__(self, owner: SessionOwner, oauth: ServerOAuth | None) -> None:
        self._owner, self._entry, self._oauth = owner, owner.entry, oauth
        self._tokens = oauth.auth_for(owner.user) if oauth else httpx2.Auth()

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        async with aclosing(self._tokens.async_auth_flow(request)) as flow:
            outgoing = await anext(flow)
            for _ in range(MAX_SENDS):
                self._check_token(outgoing)
                response = yield outgoing
                await self._remember_challenge(response)
                try:
                    outgoing = await flow.asend(response)
                except StopAsyncIteration:
                    break
                if request.content and decode(request.content).get("method") == "tools/call":
                    raise HttpRequestFailed(Retryable("The server refused a token, which is now renewed. Nothing ran."))
        if tool_error := await self._error_for(response):
            raise HttpRequestFailed(tool_error)

    def _check_token(self, request: httpx2.Request) -> None:
        token = request.headers.get("authorization", "").partition(" ")[2]
        if token:
            self._owner.add_secret_token(token)
        elif self._entry.auth == "oauth":
            raise HttpRequestFailed(SignInRequired("The user has to sign in to this server."))

    async def _remember_challenge(self, response: httpx2.Response) -> None:
        challenge = Challenge.from_response(response, self._entry.url)
        if challenge and challenge.insufficient_scope and self._oauth and self._owner.user:
            await self._oauth.save_scope_challenge(self._owner.user, challenge)

    async def _error_for(self, response: httpx2.Response) -> ToolError | None:
        status = response.status_code
        if status == 401 and self._may_sign_in(response):
            return SignInRequired("The user has to sign in to this server.")
        if status == 401:
            return Retryable("The server refused the configured credential (HTTP 401). An operator has to fix it.")
        if status in (403, 407):
            return Denied(f"The server refused access (HTTP {status}).")
        if status == 429:
            delay = response.headers.get("retry-after", "")
            return Retryable("The server is rate-limited.", after_s=int(delay[:9]) if delay.isdecimal() else None)
        if status == 408 or status >= 500:
            return OutcomeUnknown(f"The server answered HTTP {status}.")
        if status in (400, 404) and "mcp-session-id" in response.request.headers:
            body = await response.aread()
            # The protocol specifies 404 for an unknown session, but many servers answer 400.
            if _NO_SESSION.search(body) or (status == 404 and b'"jsonrpc"' not in body):
                return SessionLost("The server has forgotten the session.")
            if status == 404:
                return OutcomeUnknown("The server answered HTTP 404, with an error of its own.")
        # The SDK would stop writing, and leave the request waiting.
        if status >= 400 and response.request.method == "POST" and self._is_sse(response.request):
            return SessionLost(f"The server refused the message (HTTP {status}).")
        return None

    def _may_sign_in(self, response: httpx2.Response) -> bool:
        """Whether to offer a sign-in. It never replaces a credential that the operator configured."""
        is_bare = self._entry.auth in ("none", "headers") and not self._entry.secrets
        return is_bare and "bearer" in response.headers.get("www-authenticate", "").lower()

    def _is_sse(self, request: httpx2.Request) -> bool:
        return "text/event-stream" not in request.headers.get("accept", "")
