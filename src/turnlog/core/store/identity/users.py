"""Stores users: their current rights, offboarding, and the access changes that end their streams in every process.

Offboarding locks the user's row and then their threads. Admission also locks that row before the thread's, so each turn
is either admitted first and then stopped, or refused.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Text, bindparam, delete, false, func, or_, select, true, union, update

from turnlog.core.errors import Offboarded, Problem
from turnlog.core.identity.caller import OWNER, Access, Caller
from turnlog.core.identity.rights import common_rights
from turnlog.core.identity.roles import Roles
from turnlog.core.log.events import InputResolved
from turnlog.core.schemas.users import User, UserOrigin
from turnlog.core.store import audit, tables, threads, turns
from turnlog.core.store.append import append
from turnlog.core.store.extension import StoreExtension
from turnlog.core.store.identity import organisations, user_erasures
from turnlog.core.store.sql import Tx, given, matching, or_not_found, sql_literal, upsert
from turnlog.core.store.tables import facts, recent_messages, tokens, users
from turnlog.util.json_text import decode, encode
from turnlog.util.timestamps import now_ms, rfc3339


class UserRow(NamedTuple):
    org_id: str
    user_id: str
    name: str
    role: str
    origin: UserOrigin
    active: bool = True
    host_rights: bytes | None = None
    identity: str | None = None
    revision: int = 0
    created_ms: int = 0
    email: str | None = None

    def rights(self, roles: Roles) -> frozenset[str]:
        """The user's rights while active."""
        if self.origin == "owner":
            return roles.owner_rights
        if self.origin == "outside":
            return roles.outside_rights(self.user_id)
        if self.host_rights is None:
            return roles.rights_of(self.role)
        return roles.granted(frozenset(decode(self.host_rights)))

    def caller(self, roles: Roles, within: frozenset[str] | None = None) -> Caller:
        rights = self.rights(roles) if self.active else frozenset()
        return Caller(self.user_id, self.org_id, rights if within is None else common_rights(rights, within), self.role)

    def resource(self, roles: Roles) -> User:
        return User(
            user_id=self.user_id,
            org_id=self.org_id,
            name=self.name,
            role=self.role,
            rights=sorted(self.caller(roles).rights),
            active=self.active,
            origin=self.origin,
            email=self.email,
            created_at=rfc3339(self.created_ms),
        )


_NAME, _PART = func.lower(users.c.name), func.lower(bindparam("part", type_=Text))

COLUMNS = [users.c[name] for name in UserRow._fields]
#: A condition: the user's name contains the parameter `part`, in any case. Unlike LIKE, it has no wildcards.
NAME_CONTAINS = or_(sql_literal("") == _PART, func.replace(_NAME, _PART, sql_literal("")) != _NAME)

_THIS = matching(users, "org_id", "user_id")
_GET = select(*COLUMNS).where(_THIS)
_LOCK = _GET.with_for_update()
_LOCK_SHARED = _GET.with_for_update(read=True)
_BY_IDENTITY = select(*COLUMNS).where(matching(users, "org_id", "identity"))
_BY_EMAIL = select(*COLUMNS).where(matching(users, "org_id", "email"))
_ANY_PAGE = (
    select(*COLUMNS)
    .where(matching(users, "org_id"), users.c.user_id > bindparam("after"))
    .order_by(users.c.user_id)
    .limit(bindparam("limit"))
)
# Only a query for the ids alone uses the index that leaves out outside users.
_IDS = _ANY_PAGE.with_only_columns(users.c.user_id).where(users.c.origin != sql_literal("outside")).correlate(None)
_OF_ORG = select(*COLUMNS).where(matching(users, "org_id")).order_by(users.c.user_id)
_PAGE = _OF_ORG.where(users.c.user_id.in_(_IDS))
_OUTSIDE_PAGE = _ANY_PAGE.where(users.c.origin == sql_literal("outside"), NAME_CONTAINS)
_ACTIVE_PAGE = _OF_ORG.where(users.c.user_id.in_(_IDS.where(users.c.active == true())))
_ADD = upsert(users).on_conflict_do_nothing()
_KEYED = (users.c.org_id == bindparam("org")) & (users.c.user_id == bindparam("user"))
_SAVE = update(users).where(_KEYED).values(given("name", "role", "host_rights", "email"))
_ACTIVATE = update(users).where(_THIS).values(active=true())
_DEACTIVATE = update(users).where(_THIS).values(active=false())
_DROP = delete(users).where(_THIS)
_DROP_TOKENS, _DROP_RECENT = (delete(of).where(matching(of, "org_id", "user_id")) for of in (tokens, recent_messages))

_USERS_THREADS = select(tables.threads.c.thread_key).where(matching(tables.threads, "org_id", "user_id"))
_PENDING = tables.inputs.c.status == "pending"
# One statement, and so one snapshot: an input that is being approved shows as pending, or else as its deferred run.
_BUSY_THREADS = union(
    select(tables.turns.c.thread_key).where(
        tables.turns.c.end_seq.is_(None), tables.turns.c.thread_key.in_(_USERS_THREADS)
    ),
    select(tables.inputs.c.thread_key).where(_PENDING, matching(tables.inputs, "org_id", "user_id")),
)
_DEFERRED = (
    select(*tables.inputs.c["input_id", "call_id", "tool"])
    .where(matching(tables.inputs, "thread_key"), _PENDING, tables.inputs.c.deferred == true())
    .order_by(tables.inputs.c.seq)
)

_ACCESS_CHANGES = facts.c.name == "access_changes"
_COUNT = select(facts.c.value).where(_ACCESS_CHANGES)
_COUNT_ACCESS_CHANGE = update(facts).where(_ACCESS_CHANGES).values(value=facts.c.value + 1)
_REVISE = update(users).where(_THIS).values(revision=users.c.revision + 1)
_REVISION = select(users.c.revision).where(_THIS)
_TOKEN_EXISTS = select(tokens.c.token_id).where(matching(tokens, "token_id"))


def get(tx: Tx, org_id: str, user_id: str) -> UserRow | None:
    return tx.one_as(UserRow, _GET, org_id=org_id, user_id=user_id)


def find(tx: Tx, org_id: str, user_id: str, *, lock: bool = False) -> UserRow:
    return UserRow(*or_not_found(tx.one(_LOCK if lock else _GET, org_id=org_id, user_id=user_id), "user", user_id))


def by_identity(tx: Tx, org_id: str, identity: str) -> UserRow | None:
    return tx.one_as(UserRow, _BY_IDENTITY, org_id=org_id, identity=identity)


def by_email(tx: Tx, org_id: str, email: str) -> UserRow | None:
    return tx.one_as(UserRow, _BY_EMAIL, org_id=org_id, email=email)


def lock_email(tx: Tx, org_id: str, email: str) -> UserRow | None:
    """The user who has the address. Nobody else can take it until the commit."""
    tx.lock("email", org_id, email)
    return by_email(tx, org_id, email)


def outside_page(tx: Tx, org_id: str, after: str, limit: int, address: str) -> list[UserRow]:
    """The outside users whose address contains `address`."""
    return [UserRow(*row) for row in tx.all(_OUTSIDE_PAGE, org_id=org_id, after=after, limit=limit, part=address)]


def page(tx: Tx, org_id: str, after: str, limit: int, *, only_active: bool = False) -> list[UserRow]:
    """The users who have accounts."""
    rows = tx.all(_ACTIVE_PAGE if only_active else _PAGE, org_id=org_id, after=after, limit=limit)
    return [UserRow(*row) for row in rows]


def with_current_rights(tx: Tx, roles: Roles, admitted: Caller) -> Caller:
    """The caller in their current role, with the rights that they were admitted with and still have."""
    if admitted.user_id == OWNER.user_id:
        has_all = admitted.rights <= roles.owner_rights
        return admitted if has_all else replace(admitted, rights=common_rights(admitted.rights, roles.owner_rights))
    user = get(tx, admitted.org_id, admitted.user_id)
    return user.caller(roles, admitted.rights) if user else replace(admitted, rights=frozenset())


def lock_active(tx: Tx, caller: Caller) -> None:
    """Refuse an offboarded user, and block this user's offboarding until the commit."""
    if caller.user_id != OWNER.user_id:
        row = tx.one(_LOCK_SHARED, org_id=caller.org_id, user_id=caller.user_id)
        if row is None or not UserRow(*row).active:
            raise Offboarded


def add(tx: Tx, user: UserRow, by: Caller | None = None) -> None:
    """Create the user, unless they exist. Without `by`, the audit entry names the user as the actor."""
    organisations.ensure(tx, user.org_id)
    values = user._asdict() | {"created_ms": now_ms()}
    if tx.run(_ADD, **values):
        _audit(tx, by, user, "user.created", role=user.role, origin=user.origin)
        if user.origin != "outside":
            tx.changed_users.add((user.org_id, user.user_id))


def save(tx: Tx, old: UserRow, new: UserRow, by: Caller | None = None) -> None:
    """Store a new name, email, role or rights. `old` must have been read under its lock."""
    if new.email != old.email:
        if new.email and (holder := lock_email(tx, old.org_id, new.email)):
            raise Problem(409, "email_taken", f"{holder.name} ({holder.user_id}) has this email address.")
        _audit(tx, by, old, "user.email_changed" if new.email else "user.email_removed")
        tx.changed_users.add((old.org_id, old.user_id))
    values = {name: getattr(new, name) for name in ("name", "role", "host_rights", "email")}
    tx.run(_SAVE, org=old.org_id, user=old.user_id, **values)
    if new.role != old.role:
        _audit(tx, by, old, "user.role_changed", role=new.role, was=old.role)
    if new.host_rights and new.host_rights != old.host_rights:
        _audit(tx, by, old, "user.rights_changed", rights=decode(new.host_rights))
    if (new.role, new.host_rights) != (old.role, old.host_rights):
        revise_access(tx, old.org_id, old.user_id)


def offboard(tx: Tx, by: Caller, org_id: str, user_id: str, extensions: Sequence[StoreExtension]) -> None:
    """Remove the user's tokens and sessions, stop all their work and end their streams. It can be repeated."""
    user = find(tx, org_id, user_id, lock=True)
    tx.run(_DEACTIVATE, org_id=org_id, user_id=user_id)
    tx.run(_DROP_TOKENS, org_id=org_id, user_id=user_id)
    for extension in extensions:
        if extension.on_offboard:
            extension.on_offboard(tx, org_id, user_id)
    for (thread_key,) in sorted(tx.all(_BUSY_THREADS, org_id=org_id, user_id=user_id)):
        _stop_work(tx, thread_key)
    if user.active:
        _audit(tx, by, user, "user.offboarded")
    revise_access(tx, org_id, user_id)


def reinstate(tx: Tx, by: Caller, user: UserRow) -> None:
    if user_erasures.get(tx, user.org_id, user.user_id):
        raise Problem(409, "user_being_erased", "The user is being erased, and cannot be reinstated.")
    tx.run(_ACTIVATE, org_id=user.org_id, user_id=user.user_id)
    _audit(tx, by, user, "user.reinstated")
    tx.changed_users.add((user.org_id, user.user_id))


def remove(tx: Tx, org_id: str, user_id: str) -> None:
    """Delete the user's row, tokens and sessions.

    Offboard them first. The owner's row has no personal data, and stays.
    """
    for statement in (_DROP_TOKENS, _DROP_RECENT, *([] if user_id == OWNER.user_id else [_DROP])):
        tx.run(statement, org_id=org_id, user_id=user_id)
    announce_access_change(tx)


def encode_rights(rights: frozenset[str]) -> bytes:
    """The stored form of a set of rights. Equal sets give equal bytes."""
    return encode(sorted(rights))


def _stop_work(tx: Tx, thread_key: int) -> None:
    if (thread := threads.lock_by_key(tx, thread_key)) is None:
        return
    for turn in turns.unfinished(tx, thread_key):
        turns.stop(tx, thread, turn, "offboarded")
    for input_id, call_id, tool in tx.all(_DEFERRED, thread_key=thread_key):
        append(tx, thread, None, [InputResolved(input_id=input_id, call_id=call_id, tool=tool, decision="cancel")])


def _audit(tx: Tx, by: Caller | None, user: UserRow, action: str, **detail: object) -> None:
    audit.record_in(tx, user.org_id, by or Caller(user.user_id, user.org_id), action, user_id=user.user_id, **detail)


def revise_access(tx: Tx, org_id: str, user_id: str) -> None:
    """End all of this user's open streams. It takes a lock that all access changes share, so call it last."""
    tx.run(_REVISE, org_id=org_id, user_id=user_id)
    tx.changed_users.add((org_id, user_id))
    announce_access_change(tx)


def announce_access_change(tx: Tx) -> None:
    """Count an access change. That alone is enough when a token or user was removed."""
    tx.run(_COUNT_ACCESS_CHANGE)


def access_change_count(tx: Tx) -> int:
    """The number of access changes so far. A process with open streams checks revisions only when this changes."""
    changes: int = tx.value(_COUNT)
    return changes


def access_revisions(tx: Tx, accesses: Collection[Access]) -> dict[Access, int | None]:
    """Each user's revision, or None where the user or the token is gone."""
    return {
        access: tx.value(_REVISION, org_id=access.caller.org_id, user_id=access.caller.user_id)
        if access.token_id is None or tx.value(_TOKEN_EXISTS, token_id=access.token_id)
        else None
        for access in accesses
    }
