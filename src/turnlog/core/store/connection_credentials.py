"""Stores connections and their credentials. Credentials arrive and leave encrypted, so this module cannot read them.

The table also holds memos: state that processes share about a connection, such as a sign-in in progress. Memos are
never listed as connections.
"""

from typing import NamedTuple

from sqlalchemy import bindparam, delete, insert, select, update

from turnlog.core.identity.caller import Caller
from turnlog.core.schemas.tools import Connection, ConnectionState
from turnlog.core.store import audit
from turnlog.core.store.identity import users
from turnlog.core.store.sql import Tx, given, insert_or_update, matching, or_not_found, sql_literal
from turnlog.core.store.tables import connections
from turnlog.core.store.threads import owned_by
from turnlog.util.timestamps import now_ms, rfc3339


class ConnectionRow(NamedTuple):
    connection_id: str
    org_id: str
    user_id: str | None
    provider: str
    label: str
    state: ConnectionState
    sealed: bytes | None
    updated_ms: int

    def resource(self) -> Connection:
        return Connection(
            connection_id=self.connection_id,
            provider=self.provider,
            label=self.label,
            owner="user" if self.user_id else "org",
            state=self.state,
            updated_at=rfc3339(self.updated_ms),
        )


_MEMO = "memo"
_SELECT = select(*(connections.c[name] for name in ConnectionRow._fields)).where(
    connections.c.state != sql_literal(_MEMO)
)
_THIS = matching(connections, "connection_id")
_USABLE = _SELECT.where(
    matching(connections, "org_id"), matching(connections, "user_id") | connections.c.user_id.is_(None)
).order_by(connections.c.connection_id)
_FIND = _USABLE.where(_THIS)
_WITH_CREDENTIAL = _SELECT.where(connections.c.sealed.is_not(None))
_INSERT = insert(connections).inline()
_CHANGE = update(connections).where(_THIS).values(given("state", "sealed", "updated_ms"))
# Only if the credential is still the one that was read: its owner may have replaced it since.
_CHANGE_IF_SAME = _CHANGE.where(connections.c.sealed == bindparam("was_sealed"))
_DELETE = delete(connections).where(_THIS)
_READ_MEMO = select(connections.c.sealed).where(_THIS, matching(connections, "org_id", "user_id"))
_PUT_MEMO = insert_or_update(connections, "sealed", "updated_ms")


def usable_by(tx: Tx, caller: Caller) -> list[ConnectionRow]:
    """The caller's own connections, and the organisation's."""
    return [ConnectionRow(*row) for row in tx.all(_USABLE, **owned_by(caller))]


def find(tx: Tx, caller: Caller, connection_id: str) -> ConnectionRow:
    return or_not_found(look_up(tx, caller, connection_id), "connection", connection_id)


def look_up(tx: Tx, caller: Caller, connection_id: str) -> ConnectionRow | None:
    return tx.one_as(ConnectionRow, _FIND, **owned_by(caller), connection_id=connection_id)


def swap(tx: Tx, caller: Caller, read: ConnectionRow | None, new: ConnectionRow) -> bool:
    """Store `new`, unless the connection has changed since it was read. A renewal is not audited."""
    # A conditional write cannot order two processes while there is no credential yet.
    tx.lock("connection", new.connection_id)
    if look_up(tx, caller, new.connection_id) != read:
        return False
    if read is None:
        add(tx, caller, new)
        return True
    changes = {"connection_id": new.connection_id, "state": new.state, "sealed": new.sealed, "updated_ms": now_ms()}
    changed = tx.run(_CHANGE_IF_SAME, was_sealed=read.sealed, **changes) if read.sealed else tx.run(_CHANGE, **changes)
    if changed and new.state != read.state:
        _audit(tx, caller, f"connection.{new.state}", new)
    return bool(changed)


def add(tx: Tx, caller: Caller, connection: ConnectionRow) -> None:
    if connection.user_id:
        users.lock_active(tx, caller)
    tx.run(_INSERT, **connection._asdict())
    _audit(tx, caller, "connection.added", connection)


def change(tx: Tx, caller: Caller, connection_id: str, state: ConnectionState, sealed: bytes | None) -> ConnectionRow:
    _audit(tx, caller, f"connection.{state}", find(tx, caller, connection_id))
    tx.run(_CHANGE, connection_id=connection_id, state=state, sealed=sealed, updated_ms=now_ms())
    return find(tx, caller, connection_id)


def remove(tx: Tx, caller: Caller, connection_id: str) -> None:
    _audit(tx, caller, "connection.removed", find(tx, caller, connection_id))
    tx.run(_DELETE, connection_id=connection_id)


def mark_refused(tx: Tx, caller: Caller, used: ConnectionRow, state: ConnectionState) -> None:
    """Delete a credential that its provider refused, unless it has been replaced since."""
    changes = {"state": state, "sealed": None, "updated_ms": now_ms()}
    if tx.run(_CHANGE_IF_SAME, connection_id=used.connection_id, was_sealed=used.sealed, **changes):
        _audit(tx, caller, f"connection.{state}", used)


def all_with_credentials(tx: Tx) -> list[ConnectionRow]:
    """Every organisation's connections that have a credential, for key rotation."""
    return [ConnectionRow(*row) for row in tx.all(_WITH_CREDENTIAL)]


def replace_ciphertext(tx: Tx, read: ConnectionRow, sealed: bytes) -> None:
    changes = {"state": read.state, "sealed": sealed, "updated_ms": read.updated_ms}
    tx.run(_CHANGE_IF_SAME, connection_id=read.connection_id, was_sealed=read.sealed, **changes)


def read_memo(tx: Tx, caller: Caller, memo_id: str) -> bytes | None:
    sealed: bytes | None = tx.value(_READ_MEMO, **owned_by(caller), connection_id=memo_id)
    return sealed


def put_memo(tx: Tx, caller: Caller, memo_id: str, sealed: bytes | None) -> None:
    """Store a memo, or delete it if `sealed` is None."""
    if sealed is None:
        tx.run(_DELETE, connection_id=memo_id)
    else:
        row = {"provider": "", "label": "", "state": _MEMO, "sealed": sealed, "updated_ms": now_ms()}
        tx.run(_PUT_MEMO, **owned_by(caller), connection_id=memo_id, **row)


def swap_memo(tx: Tx, caller: Caller, memo_id: str, read: bytes | None, sealed: bytes | None) -> bool:
    tx.lock("connection", memo_id)
    if is_same := read_memo(tx, caller, memo_id) == read:
        put_memo(tx, caller, memo_id, sealed)
    return is_same


def _audit(tx: Tx, caller: Caller, action: str, connection: ConnectionRow) -> None:
    audit.record(tx, caller, action, connection_id=connection.connection_id, provider=connection.provider)
