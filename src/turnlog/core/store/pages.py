"""Reads pages of events in their served form."""

from typing import Any, NamedTuple

from sqlalchemy import bindparam, false, select

from turnlog.core.errors import StoreDamaged
from turnlog.core.log.codec import ServedEvent
from turnlog.core.log.events import END_TYPES
from turnlog.core.store import stored_events
from turnlog.core.store.content import artifacts
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.tables import events, threads
from turnlog.util.json_text import JsonObject, decode

MAX_PAGE_BYTES = 8 * 1024 * 1024
END_OF_LOG = 2**62

_TIP = select(threads.c.tip).where(matching(threads, "thread_key"), threads.c.closed == false())
_BETWEEN = (
    select(*stored_events.STORED)
    .where(matching(events, "thread_key"))
    .where(events.c.seq > bindparam("after"), events.c.seq < bindparam("before"))
    .limit(bindparam("limit"))
)
_FORWARD = _BETWEEN.order_by(events.c.seq)
_BACKWARD = _BETWEEN.order_by(events.c.seq.desc())
_FORWARD_IN_TURN = _FORWARD.where(matching(events, "turn_id"))

UNTRUNCATED_PAGE_EVENTS = 200
_NEXT_EVENTS = stored_events.FOLLOWING.limit(UNTRUNCATED_PAGE_EVENTS)


class ServedPage(NamedTuple):
    """Events in ascending order. `has_more` is in the direction of the read: forward from `after`, or else backward."""

    events: list[ServedEvent]
    has_more: bool
    tip: int


def read(
    tx: Tx, thread_key: int, *, after: int | None, before: int | None = None, limit: int, turn_id: str | None = None
) -> ServedPage | None:
    """One page, limited by count and by size. None if the thread is deleted."""
    tip = tx.value(_TIP, thread_key=thread_key)
    if tip is None:
        return None
    bounds: dict[str, Any] = {"after": after or 0, "before": END_OF_LOG if before is None else before}
    statement = _BACKWARD if after is None else _FORWARD_IN_TURN if turn_id else _FORWARD
    tx.run(statement, thread_key=thread_key, turn_id=turn_id, limit=limit + 1, **bounds)

    found: list[ServedEvent] = []
    size, has_more = 0, False
    for row in tx.cursor:
        if has_more := len(found) == limit or size >= MAX_PAGE_BYTES:
            break
        found.append(stored_events.checked(row).served)
        size += len(found[-1].body)
    first, last = bounds["after"], min(tip, bounds["before"] - 1)
    if after is None and has_more:
        first = found[-1].seq - 1
    elif found and (has_more or (turn_id and found[-1].type in END_TYPES)):
        last = found[-1].seq
    stored_events.require_none_missing(tx, thread_key, first, last, len(found))
    return ServedPage(found[::-1] if after is None else found, has_more, tip)


def read_untruncated(tx: Tx, thread_key: int, after: int) -> list[JsonObject]:
    """The public parts of the next events, with truncated content restored.

    A page ends before a damaged event. Raises StoreDamaged if that is the first one.
    """
    found: list[JsonObject] = []
    size_bytes = 0
    for seq, row in enumerate(tx.all(_NEXT_EVENTS, thread_key=thread_key, after=after), after + 1):
        try:
            if row[1] != seq:
                raise stored_events.damaged(f"event {seq} is missing", thread_key)
            event = stored_events.checked(row)
            uncut = artifacts.overflow_of(tx, thread_key, event.overflow_id) if event.overflow_id else b""
        except StoreDamaged:
            if found:
                break
            raise
        found.append(decode(event.body) | ({"data": decode(uncut)} if uncut else {}))
        size_bytes += len(uncut or event.body)
        if size_bytes >= MAX_PAGE_BYTES:
            break
    if not found:
        stored_events.require_none_missing(tx, thread_key, after, after + 1, 0)
    return found
