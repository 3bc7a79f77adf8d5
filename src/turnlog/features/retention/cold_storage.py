"""Moves the large events of old turns to cold storage. A thread's `cooled_seq` ensures that each is examined once."""

from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import bindparam, false, func, or_, select, update

from turnlog.core.errors import StoreDamaged
from turnlog.core.store import stored_events
from turnlog.core.store.sql import Tx, given, matching
from turnlog.core.store.tables import events, threads, turns
from turnlog.util.units import KIB

LARGE_BYTES = 2 * KIB
THREADS_PER_BATCH = 200
# The approximate limits of one transaction.
EVENTS_PER_BATCH = 500
BYTES_PER_BATCH = 256 * KIB

_FIRST_HOT_SEQ = (
    select(func.min(turns.c.first_seq))
    .where(turns.c.thread_key == threads.c.thread_key, turns.c.first_seq > threads.c.cooled_seq)
    .where(or_(turns.c.created_ms >= bindparam("before_ms"), turns.c.end_seq.is_(None)))
    .scalar_subquery()
)
_NEXT = (
    select(threads.c.thread_key, threads.c.cooled_seq, func.coalesce(_FIRST_HOT_SEQ - 1, threads.c.tip))
    .where(threads.c.thread_key > bindparam("after"), threads.c.cooled_seq < threads.c.tip)
    .where(threads.c.created_ms < bindparam("before_ms"))
    .order_by(threads.c.thread_key)
    .limit(THREADS_PER_BATCH)
)
_OPEN = matching(threads, "thread_key") & (threads.c.closed == false())
# Skip a locked thread instead of waiting, because this transaction holds other locks.
_TRY_LOCK = select(threads.c.cooled_seq).where(_OPEN).with_for_update(skip_locked=True)
_ADVANCE = update(threads).where(_OPEN).values(given("cooled_seq"))
_SIZE = func.length(events.c.body) + func.coalesce(func.length(events.c.private), 0)
_IN_RANGE = matching(events, "thread_key"), events.c.seq > bindparam("after"), events.c.seq <= bindparam("through")
_SIZES = select(events.c.seq, _SIZE).where(*_IN_RANGE).order_by(events.c.seq).limit(bindparam("limit"))
_COUNT = select(func.count()).where(*_IN_RANGE, _SIZE >= LARGE_BYTES)


class EventRange(NamedTuple):
    thread_key: int
    after: int
    through: int


def due(tx: Tx, after: int, before_ms: int) -> tuple[list[EventRange], int | None]:
    """The next batch's due ranges, and the next cursor. A range ends before a recent or unfinished turn."""
    ranges = [EventRange(*row) for row in tx.all(_NEXT, after=after, before_ms=before_ms)]
    cursor = ranges[-1].thread_key if ranges else None
    return [one for one in ranges if one.after < one.through], cursor


def count(tx: Tx, ranges: list[EventRange]) -> int:
    return sum(tx.value(_COUNT, **event_range._asdict()) for event_range in ranges)


def move_batch(tx: Tx, ranges: list[EventRange]) -> tuple[int, list[EventRange]]:
    """Move a batch of events. Returns their number, and the ranges that remain for another transaction."""
    moved = seen = moved_bytes = 0
    for done, (thread_key, _, through) in enumerate(ranges):
        # Read `cooled_seq` again, because another process may have advanced it.
        if (seq := tx.value(_TRY_LOCK, thread_key=thread_key)) is None:
            continue
        sizes = tx.all(_SIZES, thread_key=thread_key, after=seq, through=through, limit=EVENTS_PER_BATCH - seen)
        for seq, size_bytes in sizes:
            seen += 1
            if size_bytes >= LARGE_BYTES:
                with suppress(StoreDamaged):  # it stays where it is
                    stored_events.move_to_cold_storage(tx, stored_events.get(tx, thread_key, seq))
                    moved, moved_bytes = moved + 1, moved_bytes + size_bytes
            if moved_bytes >= BYTES_PER_BATCH:
                break
        tx.run(_ADVANCE, thread_key=thread_key, cooled_seq=seq)
        if seen == EVENTS_PER_BATCH or moved_bytes >= BYTES_PER_BATCH:
            return moved, ranges[done:]
    return moved, []
