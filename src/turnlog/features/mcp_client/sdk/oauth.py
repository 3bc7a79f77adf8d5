"""OAuth for one MCP server: client credentials, or each user's sign-in. The SDK implements the protocol."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import httpx2
from mcp.client.oauth import (
    Challenge,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthStore,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    client_credentials,
)

from turnlog.core.errors import StoreUnavailable
from turnlog.core.identity.caller import Caller
from turnlog.core.tools.credentials import DecryptionFailed
from turnlog.core.tools.resolver import SourceDeps
from turnlog.features.mcp_client.errors import MAX_ERROR_CHARS
from turnlog.features.mcp_client.sdk.errors import as_tool_errors, to_tool_error
from turnlog.features.mcp_client.sdk.token_store import GrantStore, SignInStore
from turnlog.features.mcp_client.server_entry import ServerEntry
from turnlog.features.mcp_client.shared_state import SharedRecord, SignInStatus, SignInTicket, UnknownSignIn
from turnlog.util.json_text import one_line
from turnlog.util.units import DAY_S

SIGN_IN_TIMEOUT_S = 60
CHALLENGE_LIFETIME_S = 7 * DAY_S
FAILURE_LIFETIME_S = 3600


class ServerOAuth:
    def __init__(
        self, entry: ServerEntry, deps: SourceDeps | None, new_client: Callable[[], httpx2.AsyncClient]
    ) -> None:
        """Without `deps` there is no store, so users cannot sign in."""
        self._entry, self._deps, self._new_client = entry, deps, new_client
        self._is_service = entry.auth != "oauth" and entry.settings.client_id is not None
        self._app = self._new_app(GrantStore(deps, entry.name) if deps else InMemoryOAuthStore())

    def auth_for(self, user: Caller | None) -> UserAuth:
        if self._is_service:
            return self._app.auth(self._entry.url, user_id="turnlog")
        assert user
        return self._app.auth(self._entry.url, user_id=user.user_id, account=user.org_id)

    async def sign_in_status(self, user: Caller) -> SignInStatus:
        assert self._deps
        failure = await self._record(user, "failure").get()
        try:
            return SignInStatus(await GrantStore(self._deps, self._entry.name).grant_id(user, self._entry.url), failure)
        except DecryptionFailed as error:
            return SignInStatus(error=f"The user's grant cannot be read. {error}")

    async def save_scope_challenge(self, user: Caller, challenge: Challenge) -> None:
        """Save an insufficient-scope challenge, so that the user's next sign-in requests the missing scopes."""
        # The call must be reported as refused even if this cannot be saved.
        with suppress(StoreUnavailable):
            await self._record(user, "challenge").put(challenge.model_dump(), CHALLENGE_LIFETIME_S)

    async def begin_sign_in(self, ticket: SignInTicket, callback_base: str) -> str:
        saved = await self._record(ticket.user, "challenge").get()
        with as_tool_errors():
            async with asyncio.timeout(SIGN_IN_TIMEOUT_S):
                challenge = Challenge.model_validate(saved) if saved else await self._fetch_challenge()
                redirect_uri = f"{callback_base}/{{issuer_hash}}"
                auth = self._auth_for_sign_in(ticket)
                authorization = await auth.start_authorization(
                    challenge, session_id=ticket.nonce, redirect_uri=redirect_uri
                )
        await self._record(ticket.user, "failure").delete()
        return authorization.url

    async def finish_sign_in(self, ticket: SignInTicket, callback_url: str) -> None:
        """Handle the OAuth callback. A refusal by the provider is saved in the user's sign-in status."""
        try:
            await self._auth_for_sign_in(ticket).finish_authorization(callback_url, session_id=ticket.nonce)
        except OAuthError as error:
            if error.reason in ("unknown_state", "wrong_session"):
                raise UnknownSignIn from None
            failure = one_line(str(to_tool_error(error)), MAX_ERROR_CHARS)
            await self._record(ticket.user, "failure").put(failure, FAILURE_LIFETIME_S)
        else:
            await self._record(ticket.user, "challenge").delete()
        await self._record(ticket.user, "pending_authorization").delete()

    async def find_issuer(self, user: Caller) -> str:
        with as_tool_errors():
            return (await self.auth_for(user).discover()).authorization_server.issuer

    async def _fetch_challenge(self) -> Challenge | None:
        """Send a request without a token. The 401 response may be the only source of the metadata URL and scopes."""
        entry, listing = self._entry, {"jsonrpc": "2.0", "id": 0, "method": "tools/list"}
        method, body = ("GET", None) if entry.transport == "sse" else ("POST", listing)
        headers = {**entry.headers, "accept": "application/json, text/event-stream"}
        async with (
            self._new_client() as client,
            client.stream(method, entry.url, json=body, headers=headers) as response,
        ):
            return Challenge.from_response(response, entry.url)

    def _auth_for_sign_in(self, ticket: SignInTicket) -> UserAuth:
        assert self._deps
        app = self._new_app(SignInStore(self._deps, ticket))
        return app.auth(self._entry.url, user_id=ticket.user.user_id, account=ticket.user.org_id)

    def _record(self, user: Caller, topic: str) -> SharedRecord:
        assert self._deps
        return SharedRecord(self._deps, user, self._entry.name, topic)

    def _new_app(self, store: OAuthStore) -> OAuthApp:
        settings, client = self._entry.settings, None
        if settings.client_id and settings.issuer:
            secret = self._entry.client_secret
            client = RegisteredClient(issuer=settings.issuer, client_id=settings.client_id, client_secret=secret)
        if self._is_service:
            server = ServerSettings(client=client, grant=client_credentials, scopes=settings.scopes or [])
        else:
            server = ServerSettings(client=client, issuer=settings.issuer, scopes=settings.scopes)
        by_url = {self._entry.url: server}
        return OAuthApp("turnlog", store=store, server_settings=by_url, http_client_factory=self._new_client)
