"""Stores bearer tokens and sessions. Only a hash of each secret is kept, and revoking one deletes its row."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from sqlalchemy import bindparam, delete, insert, or_, select, update

from turnlog.core.errors import Problem, ResourceNotFound
from turnlog.core.identity.caller import Caller
from turnlog.core.schemas.users import Token
from turnlog.core.store import audit
from turnlog.core.store.identity.users import COLUMNS as USER_COLUMNS
from turnlog.core.store.identity.users import UserRow, announce_access_change
from turnlog.core.store.sql import Tx, given, matching
from turnlog.core.store.tables import tokens, users
from turnlog.util.json_text import decode
from turnlog.util.timestamps import now_ms, rfc3339

MAX_PER_USER = 100

Kind = Literal["token", "session"]


class TokenRow(NamedTuple):
    token_id: str
    secret_hash: str
    org_id: str
    user_id: str
    kind: Kind
    name: str
    scopes: bytes | None
    #: The same user's token that created it, directly or through a session. Revoking the parent revokes it too.
    parent_id: str | None
    created_ms: int
    expires_ms: int | None
    ceiling_ms: int | None

    @property
    def scope_set(self) -> frozenset[str] | None:
        return None if self.scopes is None else frozenset(decode(self.scopes))

    def resource(self) -> Token:
        return Token(
            token_id=self.token_id,
            user_id=self.user_id,
            name=self.name,
            scopes=None if self.scopes is None else decode(self.scopes),
            created_at=rfc3339(self.created_ms),
            expires_at=None if self.expires_ms is None else rfc3339(self.expires_ms),
        )


_COLUMNS = [tokens.c[name] for name in TokenRow._fields]
_EXPIRED = tokens.c.expires_ms <= bindparam("now_ms")
_VALID = select(*_COLUMNS).where(or_(tokens.c.expires_ms.is_(None), ~_EXPIRED))
_BY_HASH = (
    _VALID.add_columns(*USER_COLUMNS)
    .join_from(tokens, users, (tokens.c.org_id == users.c.org_id) & (tokens.c.user_id == users.c.user_id))
    .where(matching(tokens, "secret_hash", "kind"))
)
_GET = _VALID.where(matching(tokens, "token_id"))
_OF_USER = _VALID.where(matching(tokens, "org_id", "user_id", "kind")).order_by(tokens.c.token_id)
_ADD = insert(tokens).inline()
_DROP_OF_USER = delete(tokens).where(matching(tokens, "org_id", "user_id"))
_DROP_EXPIRED = _DROP_OF_USER.where(_EXPIRED)
_DROP = _DROP_OF_USER.where(matching(tokens, "token_id"))
_ALL_OF_USER = select(*_COLUMNS).where(matching(tokens, "org_id", "user_id")).order_by(tokens.c.token_id)
_SET_PARENT = update(tokens).where(tokens.c.token_id == bindparam("id")).values(given("parent_id", "secret_hash"))


def by_hash(tx: Tx, kind: Kind, secret_hash: str) -> tuple[TokenRow, UserRow] | None:
    row = tx.one(_BY_HASH, kind=kind, secret_hash=secret_hash, now_ms=now_ms())
    return (TokenRow(*row[: len(_COLUMNS)]), UserRow(*row[len(_COLUMNS) :])) if row else None


def get(tx: Tx, token_id: str) -> TokenRow | None:
    return tx.one_as(TokenRow, _GET, token_id=token_id, now_ms=now_ms())


def find(tx: Tx, org_id: str, token_id: str) -> TokenRow:
    token = get(tx, token_id)
    if token is None or (token.org_id, token.kind) != (org_id, "token"):
        raise ResourceNotFound("token", token_id)
    return token


def of_user(tx: Tx, org_id: str, user_id: str, kind: Kind = "token") -> list[TokenRow]:
    """Oldest first."""
    return [TokenRow(*row) for row in tx.all(_OF_USER, org_id=org_id, user_id=user_id, kind=kind, now_ms=now_ms())]


def add(tx: Tx, by: Caller, token: TokenRow) -> None:
    """Store a token or session. The user's row must be locked.

    At the limit, a new token is refused and a new session replaces the oldest.
    """
    tx.run(_DROP_EXPIRED, org_id=token.org_id, user_id=token.user_id, now_ms=now_ms())
    if len(held := of_user(tx, token.org_id, token.user_id, token.kind)) >= MAX_PER_USER:
        if token.kind == "token":
            raise Problem(409, "too_many_tokens", f"A user has at most {MAX_PER_USER} tokens. Revoke one first.")
        remove(tx, by, held[0])
    tx.run(_ADD, **token._asdict())
    if token.kind == "session":
        audit.record(tx, by, "session.started", how=token.name, token_id=token.parent_id)
    else:
        named = token.resource().model_dump(include={"token_id", "user_id", "scopes", "expires_at"})
        audit.record_in(tx, token.org_id, by, "token.created", **named)


def set_parent(tx: Tx, token_id: str, parent_id: str, secret_hash: str) -> None:
    tx.run(_SET_PARENT, id=token_id, parent_id=parent_id, secret_hash=secret_hash)


def with_descendants(roots: Collection[TokenRow], among: Collection[TokenRow]) -> list[TokenRow]:
    """Parents come before their children."""
    found = list(roots)
    for parent in found:
        found.extend(token for token in among if token.parent_id == parent.token_id)
    return found


def remove(tx: Tx, by: Caller, token: TokenRow) -> None:
    """Revoke it, with every token and session that descends from it. For a token, the user's row must be locked."""
    user = {"org_id": token.org_id, "user_id": token.user_id}
    held = [TokenRow(*row) for row in tx.all(_ALL_OF_USER, **user)]
    removed = [one for one in with_descendants([token], held) if tx.run(_DROP, **user, token_id=one.token_id)]
    for one in removed:
        if one.kind == "token":
            audit.record_in(tx, one.org_id, by, "token.revoked", token_id=one.token_id, user_id=one.user_id)
        elif one is token:
            audit.record(tx, by, "session.ended")
    if removed:
        announce_access_change(tx)
