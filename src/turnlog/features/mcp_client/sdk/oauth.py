"""One server's OAuth: the tokens of its client credentials, or its users' sign-ins. The SDK does the protocol."""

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
from turnlog.features.mcp_client.connection import MAX_ERROR_CHARS, Standing
from turnlog.features.mcp_client.sdk.errors import as_tool_errors, verdict_on
from turnlog.features.mcp_client.sdk.token_store import Grants, SignInStore
from turnlog.features.mcp_client.server_entry import ServerEntry
from turnlog.features.mcp_client.shared_state import Memo, Ticket, UnknownSignIn
from turnlog.util.json_text import one_line
from turnlog.util.units import DAY_S

SIGN_IN_STEP_S = 60
WANTED_SCOPES_KEPT_S = 7 * DAY_S
FAILURE_SHOWN_S = 3600


class ServerOAuth:
    def __init__(
        self, entry: ServerEntry, host: SourceDeps | None, new_client: Callable[[], httpx2.AsyncClient]
    ) -> None:
        """With no host there is no store, and nobody can sign in."""
        self._entry, self._host, self._new_client = entry, host, new_client
        self._is_service = entry.auth != "oauth" and entry.settings.client_id is not None
        self._app = self._app_on(Grants(host, entry.name) if host else InMemoryOAuthStore())

    def auth_for(self, user: Caller | None) -> UserAuth:
        if self._is_service:
            return self._app.auth(self._entry.url, user_id="turnlog")
        assert user
        return self._app.auth(self._entry.url, user_id=user.user_id, account=user.org_id)

    async def standing(self, user: Caller) -> Standing:
        assert self._host
        failure = await self._memo(user, "failure").get()
        try:
            return Standing(await Grants(self._host, self._entry.name).grant_id(user, self._entry.url), failure)
        except DecryptionFailed as error:
            return Standing(fault=f"The user's grant cannot be read. {error}")

    async def ask_for_more(self, user: Caller, challenge: Challenge) -> None:
        """The user's next sign-in asks for the scopes that the server missed."""
        # The call was refused whether or not this is noted, and must end as refused.
        with suppress(StoreUnavailable):
            await self._memo(user, "challenge").put(challenge.model_dump(), WANTED_SCOPES_KEPT_S)

    async def begin_sign_in(self, ticket: Ticket, callback_base: str) -> str:
        wanted = await self._memo(ticket.user, "challenge").get()
        with as_tool_errors():
            async with asyncio.timeout(SIGN_IN_STEP_S):
                challenge = Challenge.model_validate(wanted) if wanted else await self._challenge()
                redirect_uri = f"{callback_base}/{{issuer_hash}}"
                auth = self._signing_in(ticket)
                begun = await auth.start_authorization(challenge, session_id=ticket.nonce, redirect_uri=redirect_uri)
        await self._memo(ticket.user, "failure").delete()
        return begun.url

    async def finish_sign_in(self, ticket: Ticket, callback_url: str) -> None:
        """If the provider refuses, that becomes part of the user's standing."""
        try:
            await self._signing_in(ticket).finish_authorization(callback_url, session_id=ticket.nonce)
        except OAuthError as error:
            if error.reason in ("unknown_state", "wrong_session"):
                raise UnknownSignIn from None
            failure = one_line(str(verdict_on(error)), MAX_ERROR_CHARS)
            await self._memo(ticket.user, "failure").put(failure, FAILURE_SHOWN_S)
        else:
            await self._memo(ticket.user, "challenge").delete()
        await self._memo(ticket.user, "pending_authorization").delete()

    async def find_issuer(self, user: Caller) -> str:
        with as_tool_errors():
            return (await self.auth_for(user).discover()).authorization_server.issuer

    async def _challenge(self) -> Challenge | None:
        """A server's refusal may be the only place where it names its metadata and scopes."""
        entry, listing = self._entry, {"jsonrpc": "2.0", "id": 0, "method": "tools/list"}
        method, body = ("GET", None) if entry.transport == "sse" else ("POST", listing)
        headers = {**entry.headers, "accept": "application/json, text/event-stream"}
        async with (
            self._new_client() as client,
            client.stream(method, entry.url, json=body, headers=headers) as refusal,
        ):
            return Challenge.from_response(refusal, entry.url)

    def _signing_in(self, ticket: Ticket) -> UserAuth:
        assert self._host
        app = self._app_on(SignInStore(self._host, ticket))
        return app.auth(self._entry.url, user_id=ticket.user.user_id, account=ticket.user.org_id)

    def _memo(self, user: Caller, topic: str) -> Memo:
        assert self._host
        return Memo(self._host, user, self._entry.name, topic)

    def _app_on(self, store: OAuthStore) -> OAuthApp:
        settings = {self._entry.url: self._settings()}
        return OAuthApp("turnlog", store=store, server_settings=settings, http_client_factory=self._new_client)

    def _settings(self) -> ServerSettings:
        given, client = self._entry.settings, None
        if given.client_id and given.issuer:
            secret = self._entry.client_secret
            client = RegisteredClient(issuer=given.issuer, client_id=given.client_id, client_secret=secret)
        if self._is_service:
            return ServerSettings(client=client, grant=client_credentials, scopes=given.scopes or [])
        return ServerSettings(client=client, issuer=given.issuer, scopes=given.scopes)
