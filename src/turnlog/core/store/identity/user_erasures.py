"""Stores the erasures of users that have begun and not finished."""

from typing import NamedTuple

from sqlalchemy import insert, select

from turnlog.core.identity.caller import Caller
from turnlog.core.store.sql import Tx, delete_by, matching
from turnlog.core.store.tables import user_erasures


class UserErasure(NamedTuple):
    org_id: str
    user_id: str
    pseudonym: str

    @property
    def user(self) -> Caller:
        return Caller(self.user_id, self.org_id)


_ALL = select(*user_erasures.c[UserErasure._fields])
_GET = _ALL.where(matching(user_erasures, "org_id", "user_id"))
_LOCK = _ALL.where(matching(user_erasures, *UserErasure._fields)).with_for_update()
_ADD = insert(user_erasures).inline()


def unfinished(tx: Tx) -> list[UserErasure]:
    return [UserErasure(*row) for row in tx.all(_ALL)]


def get(tx: Tx, org_id: str, user_id: str) -> UserErasure | None:
    return tx.one_as(UserErasure, _GET, org_id=org_id, user_id=user_id)


def lock(tx: Tx, erasure: UserErasure) -> bool:
    """False if it has finished."""
    return tx.one(_LOCK, **erasure._asdict()) is not None


def add(tx: Tx, erasure: UserErasure) -> None:
    tx.run(_ADD, **erasure._asdict())


def remove(tx: Tx, erasure: UserErasure) -> None:
    tx.run(delete_by(user_erasures, *UserErasure._fields), **erasure._asdict())
