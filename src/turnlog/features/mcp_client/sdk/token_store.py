"""Keeps each user's grant for one server as a sealed connection.

The SDK takes a lock inside the stored grant before it spends a refresh token. As `compare_and_set` is atomic in the
database, one process renews, and the others wait for its result.

MERGED: The SDK's store for one user's sign-in. All of it is in the database, so another process can finish it."""

from typing import NamedTuple

from mcp.client.oauth import AuthContext, InMemoryOAuthStore, StoredTokens, StoreKey

from turnlog.core.identity.caller import Caller
from turnlog.core.schemas.tools import ConnectionState
from turnlog.core.store.calls import connections
from turnlog.core.store.calls.connections import ConnectionRow
from turnlog.core.tools.credentials import DecryptionFailed
from turnlog.core.tools.resolver import SourceDeps
from turnlog.features.mcp_client.shared_state import TICKET_LIFETIME_S, Memo, Ticket
from turnlog.util.ids import now_ms
from turnlog.util.json_text import digest


class _Grant(NamedTuple):
    value: str | None = None
    grant_id: str = ""


class Grants:
    """The SDK's store. In its keys, `account` is the user's organisation."""

    def __init__(self, host: SourceDeps, server: str, new_grant_id: str | None = None) -> None:
        self._store, self._vault, self._server = host.store, host.vault, server
        self._new_grant_id = new_grant_id
        # Tokens from client credentials, which each process can get for itself.
        self._passing = InMemoryOAuthStore()

    async def grant_id(self, user: Caller, url: str) -> str | None:
        """Of the grant that can be used. Raises Unsealable."""
        context = AuthContext(server_url=url, user_id=user.user_id, account=user.org_id)
        row = await self._find(StoreKey(kind="tokens", context=context))
        return self._open(row).grant_id if row and row.state == "connected" else None

    async def get(self, key: StoreKey, /) -> str | None:
        if key.kind != "tokens":
            return await self._passing.get(key)
        return self._open_or_replace(await self._find(key)).value

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        if key.kind != "tokens":
            return await self._passing.compare_and_set(key, expected, value, ttl)
        old = await self._find(key)
        if (grant := self._open_or_replace(old)).value != expected:
            return False
        new = self._row(key, value, self._new_grant_id or grant.grant_id)
        return await self._store.write(connections.swap, _owner(key), old, new)

    async def _find(self, key: StoreKey) -> ConnectionRow | None:
        return await self._store.read(connections.look_up, _owner(key), self._connection_id(key))

    def _connection_id(self, key: StoreKey) -> str:
        """The key holds the server's address, so a grant does not follow the name to another one."""
        return f"conn_{digest([self._server, str(key)])}"

    def _row(self, key: StoreKey, value: str | None, grant_id: str) -> ConnectionRow:
        owner, connection_id = _owner(key), self._connection_id(key)
        is_usable = value and StoredTokens.model_validate_json(value).status.state == "authorized"
        state: ConnectionState = "connected" if is_usable else "needs_sign_in"
        return ConnectionRow(
            connection_id=connection_id,
            org_id=owner.org_id,
            user_id=owner.user_id,
            provider=f"mcp.{self._server}",
            label=self._server,
            state=state,
            # A grant names the address that renews it. The API stores no list, so nobody can put in one of their own.
            sealed=self._vault.seal([value, grant_id], connection_id) if value else None,
            updated_ms=now_ms(),
        )

    def _open(self, row: ConnectionRow | None) -> _Grant:
        credential = self._vault.open(row.sealed, row.connection_id) if row and row.sealed else None
        return _Grant(*credential) if isinstance(credential, list) else _Grant()

    def _open_or_replace(self, row: ConnectionRow | None) -> _Grant:
        """A grant whose key is lost must not stand in the way of a new sign-in."""
        try:
            return self._open(row)
        except DecryptionFailed:
            return _Grant()


def _owner(key: StoreKey) -> Caller:
    assert key.context and key.context.account
    return Caller(key.context.user_id, key.context.account)


class SignInStore:
    """Keeps the newest value of each kind, so a user's new sign-in to a server replaces one that they left."""

    def __init__(self, host: SourceDeps, ticket: Ticket) -> None:
        self._host, self._ticket = host, ticket
        self._grants = Grants(host, ticket.server, new_grant_id=digest(ticket.nonce))

    async def get(self, key: StoreKey, /) -> str | None:
        if key.kind == "tokens":
            return await self._grants.get(key)
        return _value_for(key, await self._memo(key).get())

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        if key.kind == "tokens":
            return await self._grants.compare_and_set(key, expected, value, ttl)
        memo = self._memo(key)
        version = await memo.version()
        if _value_for(key, memo.value_of(version)) != expected:
            return False
        return await memo.swap(version, None if value is None else {str(key): value}, ttl or TICKET_LIFETIME_S)

    def _memo(self, key: StoreKey) -> Memo:
        return Memo(self._host, self._ticket.user, self._ticket.server, key.kind)


def _value_for(key: StoreKey, noted: dict[str, str] | None) -> str | None:
    return noted.get(str(key)) if noted else None
