"""Stands between the SDK and each HTTP request to a server.

A call goes out once, whatever is renewed. A user's request never goes out without their grant. A refusal or an
outage fails the request as what it is.
"""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

import httpx2
from mcp.client.oauth import Challenge

from turnlog.core.tools.errors import Denied, OutcomeUnknown, Retryable, ToolError
from turnlog.features.mcp_client.connection import Link
from turnlog.features.mcp_client.errors import SessionLost, SignInNeeded
from turnlog.features.mcp_client.sdk.errors import RequestFailed
from turnlog.features.mcp_client.sdk.oauth import ServerOAuth
from turnlog.util.json_text import decode

MAX_SENDS = 4

_NO_SESSION = re.compile(
    rb"(no valid|invalid|unknown|missing|expired)[ \w]{0,12} session|not initiali[sz]ed"
    rb"|session( id)?[ \w'-]{0,45} (not found|expired|terminated|invalid|unknown)",
    re.IGNORECASE,
)


class Guard(httpx2.Auth):
    def __init__(self, link: Link, oauth: ServerOAuth | None) -> None:
        self._link, self._entry, self._oauth = link, link.entry, oauth
        self._tokens = oauth.auth_for(link.user) if oauth else httpx2.Auth()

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
                    raise RequestFailed(Retryable("The server refused a token, which is now renewed. Nothing ran."))
        if verdict := await self._verdict_on(response):
            raise RequestFailed(verdict)

    def _check_token(self, request: httpx2.Request) -> None:
        token = request.headers.get("authorization", "").partition(" ")[2]
        if token:
            self._link.note_token(token)
        elif self._entry.auth == "oauth":
            raise RequestFailed(SignInNeeded("The user has to sign in to this server."))

    async def _remember_challenge(self, response: httpx2.Response) -> None:
        challenge = Challenge.from_response(response, self._entry.url)
        if challenge and challenge.insufficient_scope and self._oauth and self._link.user:
            await self._oauth.ask_for_more(self._link.user, challenge)

    async def _verdict_on(self, response: httpx2.Response) -> ToolError | None:
        status = response.status_code
        if status == 401 and self._may_sign_in(response):
            return SignInNeeded("The user has to sign in to this server.")
        if status == 401:
            return Retryable("The server refused the configured credential (HTTP 401). An operator has to mend it.")
        if status in (403, 407):
            return Denied(f"The server refused access (HTTP {status}).")
        if status == 429:
            delay = response.headers.get("retry-after", "")
            return Retryable("The server is rate-limited.", after_s=int(delay[:9]) if delay.isdecimal() else None)
        if status == 408 or status >= 500:
            return OutcomeUnknown(f"The server answered HTTP {status}.")
        if status in (400, 404) and "mcp-session-id" in response.request.headers:
            said = await response.aread()
            # Many servers say this with a 400, where the protocol has a 404.
            if _NO_SESSION.search(said) or (status == 404 and b'"jsonrpc"' not in said):
                return SessionLost("The server has forgotten the session.")
            if status == 404:
                return OutcomeUnknown("The server answered HTTP 404, with an error of its own.")
        # The SDK would stop writing, and leave the request waiting.
        if status >= 400 and response.request.method == "POST" and self._is_sse(response.request):
            return SessionLost(f"The server refused the message (HTTP {status}).")
        return None

    def _may_sign_in(self, response: httpx2.Response) -> bool:
        """Never in place of a credential that the operator gave."""
        is_bare = self._entry.auth in ("none", "headers") and not self._entry.secrets
        return is_bare and "bearer" in response.headers.get("www-authenticate", "").lower()

    def _is_sse(self, request: httpx2.Request) -> bool:
        return "text/event-stream" not in request.headers.get("accept", "")
