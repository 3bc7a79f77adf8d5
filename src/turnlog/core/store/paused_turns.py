"""Wakes the turns whose pause is over, or whose job is overdue. Any number of processes may do so at once."""

from sqlalchemy import bindparam, select

from turnlog.core.log.events import TurnResumed
from turnlog.core.store import threads
from turnlog.core.store.append import append
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.store import Store
from turnlog.core.store.tables import turns
from turnlog.util.ids import now_ms

AT_ONCE = 500

_IS_DUE = turns.c.wake_ms <= bindparam("now_ms")
_DUE = select(turns.c.thread_key, turns.c.turn_id).where(_IS_DUE).order_by(turns.c.wake_ms).limit(AT_ONCE)
_STILL_DUE = select(turns.c.turn_id).where(matching(turns, "turn_id"), _IS_DUE)


async def resume_due(store: Store) -> None:
    for thread_key, turn_id in await store.read(lambda tx: tx.all(_DUE, now_ms=now_ms())):
        await store.write(resume, thread_key, turn_id, now_ms())


def resume(tx: Tx, thread_key: int, turn_id: str, due_by_ms: int) -> None:
    thread = threads.lock_by_key(tx, thread_key)
    if thread and tx.one(_STILL_DUE, turn_id=turn_id, now_ms=due_by_ms):
        append(tx, thread, turn_id, [TurnResumed()])
        tx.wakeups.append(thread_key)
