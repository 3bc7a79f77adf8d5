"""The limit on each user's messages. It is counted in the admission's own transaction, so it holds across processes."""

from sqlalchemy import bindparam, delete, insert, select

from turnlog.core.errors import RateLimited
from turnlog.core.identity.caller import Caller
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.tables import recent_messages as recent
from turnlog.util.ids import now_ms

MINUTE_MS = 60_000

_THEIRS = matching(recent, "org_id", "user_id")
# What lies in the future was counted by a clock that has since been set back.
_DROP_OLD = delete(recent).where(_THEIRS, ~recent.c.time_ms.between(bindparam("from_ms"), bindparam("to_ms")))
_NTH_NEWEST = select(recent.c.time_ms).where(_THEIRS).order_by(recent.c.time_ms.desc()).limit(1).offset(bindparam("n"))
_ADD = insert(recent).inline()


def spend_message(tx: Tx, caller: Caller, per_minute: int | None) -> None:
    if per_minute is None:
        return
    user = {"org_id": caller.org_id, "user_id": caller.user_id}
    tx.lock("messages", *user.values())
    now = now_ms()
    tx.run(_DROP_OLD, **user, from_ms=now - MINUTE_MS + 1, to_ms=now + MINUTE_MS)
    if (next_to_lapse_ms := tx.value(_NTH_NEWEST, **user, n=per_minute - 1)) is not None:
        raise RateLimited("messages", per_minute, (next_to_lapse_ms + MINUTE_MS - now) / 1000)
    tx.run(_ADD, **user, time_ms=now)
