"""Tells every process that somebody's access has changed, so that it can end their streams.

One number counts all such changes. A process with open streams reads that, and looks further only when it has moved.
"""

from collections.abc import Collection

from sqlalchemy import select, update

from turnlog.core.identity.caller import Access
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.tables import facts, tokens, users

_COUNTER = facts.c.name == "access_changes"
_COUNT = select(facts.c.value).where(_COUNTER)
_ADD_ONE = update(facts).where(_COUNTER).values(value=facts.c.value + 1)
_REVISE = update(users).where(matching(users, "org_id", "user_id")).values(revision=users.c.revision + 1)
_REVISION = select(users.c.revision).where(matching(users, "org_id", "user_id"))
_TOKEN = select(tokens.c.token_id).where(matching(tokens, "token_id"))


def changed(tx: Tx, org_id: str, user_id: str) -> None:
    """End all of this user's open streams. It takes a lock that all changes share, so call it last."""
    tx.run(_REVISE, org_id=org_id, user_id=user_id)
    announce(tx)


def announce(tx: Tx) -> None:
    """Enough by itself when a token or a user has been removed."""
    tx.run(_ADD_ONE)


def count(tx: Tx) -> int:
    changes: int = tx.value(_COUNT)
    return changes


def revisions(tx: Tx, accesses: Collection[Access]) -> dict[Access, int | None]:
    """Each user's revision, or None where the user or the token is gone."""
    return {
        access: tx.value(_REVISION, org_id=access.caller.org_id, user_id=access.caller.user_id)
        if access.token_id is None or tx.value(_TOKEN, token_id=access.token_id)
        else None
        for access in accesses
    }
