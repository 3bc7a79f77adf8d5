"""What one process notes about a user and a server, for all others to read. Sealed, since some hold secrets.

MERGED: Carries an admin's "list this server's tools again" to every process on the store.

MERGED: Ties a sign-in to the browser that began it. Sealed, so that any process can tell whose it is."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from secrets import token_urlsafe
from typing import Any

from turnlog.core.errors import Problem
from turnlog.core.identity.caller import OWNER, Caller
from turnlog.core.periodic import repeat
from turnlog.core.store.calls import connections
from turnlog.core.tools.credentials import FORMAT, DecryptionFailed, Vault
from turnlog.core.tools.resolver import SourceDeps
from turnlog.features.mcp_client.connection_pool import ConnectionPool
from turnlog.util.ids import now_ms
from turnlog.util.json_text import digest


class Memo:
    """There is one for each user, server and topic, so they never pile up. One that cannot be opened is absent."""

    def __init__(self, host: SourceDeps, user: Caller, server: str, topic: str) -> None:
        self._store, self._vault, self._user = host.store, host.vault, user
        self._id = f"memo_{digest([user.org_id, user.user_id, server, topic])}"

    async def get(self) -> Any:
        return self.value_of(await self.version())

    async def put(self, value: Any, lifetime_s: float) -> bytes:
        """Gives the new version."""
        version = self._seal(value, lifetime_s)
        await self._store.write(connections.put_memo, self._user, self._id, version)
        return version

    async def delete(self) -> None:
        await self._store.write(connections.put_memo, self._user, self._id, None)

    async def version(self) -> bytes | None:
        """Differs after every write."""
        return await self._store.read(connections.read_memo, self._user, self._id)

    def value_of(self, version: bytes | None) -> Any:
        try:
            value, until_ms = self._vault.open(version, self._id) if version else (None, 0)
        except DecryptionFailed:
            return None
        return value if now_ms() < until_ms else None

    async def swap(self, version: bytes | None, value: Any, lifetime_s: float) -> bool:
        """Unless it has been written since that version. None deletes it."""
        new = None if value is None else self._seal(value, lifetime_s)
        return await self._store.write(connections.swap_memo, self._user, self._id, version, new)

    def _seal(self, value: Any, lifetime_s: float) -> bytes:
        return self._vault.seal([value, now_ms() + lifetime_s * 1000], self._id)


LOOK_EVERY_S = 5.0


class Refreshes:
    def __init__(self, host: SourceDeps, names: Iterable[str], board: ConnectionPool) -> None:
        self._board = board
        # The owner's, as a server is no one organisation's. Only their versions matter.
        self._memos = {name: Memo(host, OWNER, name, "refresh") for name in names}
        self._seen: dict[str, bytes | None] = {}

    async def ask(self, name: str) -> None:
        self._refresh(name, await self._memos[name].put(None, lifetime_s=0))

    async def follow(self) -> None:
        await repeat(self._look_for_refreshes, LOOK_EVERY_S)

    async def _look_for_refreshes(self) -> None:
        for name, memo in self._memos.items():
            version = await memo.version()
            if self._seen.setdefault(name, version) != version:
                self._refresh(name, version)

    def _refresh(self, name: str, version: bytes | None) -> None:
        self._seen[name] = version
        for link in self._board.every_link_to(name):
            link.refresh()


TICKET_LIFETIME_S = 1200

_PURPOSE = "mcp sign-in"


class UnknownSignIn(Problem):
    def __init__(self) -> None:
        super().__init__(400, "unknown_sign_in", "This sign-in is over, or began in another browser. Start it again.")


@dataclass(frozen=True, slots=True)
class Ticket:
    """It needs no expiry: it is of use only with the pending sign-in in the store, which has one."""

    user: Caller
    server: str
    nonce: str = field(default_factory=token_urlsafe)

    def sealed(self, vault: Vault) -> str:
        return vault.seal([self.user.user_id, self.user.org_id, self.server, self.nonce], _PURPOSE).hex()


def open_ticket(sealed: str, vault: Vault) -> Ticket:
    if not sealed.startswith(FORMAT.hex()):
        raise UnknownSignIn
    try:
        user_id, org_id, server, nonce = vault.open(bytes.fromhex(sealed), _PURPOSE)
    except ValueError:
        raise UnknownSignIn from None
    except DecryptionFailed as error:
        raise Problem(400, "key_not_shared", f"This sign-in's cookie cannot be read. {error}") from None
    return Ticket(Caller(user_id, org_id), server, nonce)
