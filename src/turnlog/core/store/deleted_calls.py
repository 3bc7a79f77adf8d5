"""Records when deleted threads started calls, so that a reader of the log knows which times it has only in part."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sqlalchemy import bindparam, case, false, select

from turnlog.core.errors import StoreDamaged
from turnlog.core.log.events import ThreadForked, ThreadImported, ToolCallFailed, ToolCallStarted
from turnlog.core.store import stored_events
from turnlog.core.store.budget.reservations import day_of
from turnlog.core.store.sql import Row, Tx, matching, sql_literal, upsert
from turnlog.core.store.tables import deleted_calls, events, threads, turns
from turnlog.util.json_text import decode
from turnlog.util.timestamps import now_ms, parse_rfc3339

#: The fence of a thread whose contents are being deleted. Its spans are recorded in the transaction that sets it.
FINAL_FENCE = 2**62
EVENTS_PER_READ = 500

_CALL_TYPES = (ToolCallStarted.type, ToolCallFailed.type)
_TYPES = (*_CALL_TYPES, ThreadForked.type, ThreadImported.type)
_EVENTS = (
    stored_events.FOLLOWING.add_columns(*threads.c["org_id", "user_id", "created_ms"])
    .where(threads.c.thread_key == events.c.thread_key, threads.c.fence < FINAL_FENCE)
    .where(events.c.type.in_([sql_literal(name) for name in _TYPES]))
    .limit(bindparam("limit"))
)
_roots = turns.alias("roots")
_REMAINING_ROOTS = select(turns.c.turn_id, *_roots.c["thread_key", "turn_id"]).where(
    matching(turns, "thread_key"),
    _roots.c.turn_id == turns.c.root_turn_id,
    threads.c.thread_key == _roots.c.thread_key,
    threads.c.closed == false(),
)
_old, _new = deleted_calls.c, upsert(deleted_calls).excluded
_WIDEN = upsert(deleted_calls).on_conflict_do_update(
    index_elements=list(deleted_calls.primary_key),
    set_={
        "from_ms": case((_new.from_ms < _old.from_ms, _new.from_ms), else_=_old.from_ms),
        "until_ms": case((_new.until_ms > _old.until_ms, _new.until_ms), else_=_old.until_ms),
    },
)


class Span(NamedTuple):
    """A row of `deleted_calls`."""

    org_id: str
    from_ms: int
    until_ms: int
    user_id: str = ""
    day: int = 0
    thread_key: int = 0
    turn_id: str = ""


def spans_in(tx: Tx, thread_key: int) -> list[Span]:
    """When a closed thread started its calls, and ran those that failed. Empty once its contents are being deleted."""
    roots = {row[0]: row[1:] for row in tx.all(_REMAINING_ROOTS, thread_key=thread_key)}
    spans: dict[Row, Span] = {}
    key_of_call: dict[str | None, Row] = {}
    for row in _events_of(tx, thread_key):
        _, _, turn_id, kind, *_, org_id, user_id, created_ms = row
        if kind not in _CALL_TYPES:
            spans, key_of_call = {}, {}  # the calls so far were copies
            continue
        try:
            event = decode(stored_events.checked(row).body)
            call_id, from_ms = event["data"]["call_id"], parse_rfc3339(event["time"])
            until_ms = from_ms
        except StoreDamaged:
            call_id, from_ms, until_ms = None, created_ms, now_ms()
        if kind == ToolCallStarted.type or call_id is None:
            key_of_call[call_id] = user_id, day_of(from_ms), *roots.get(turn_id, ())
        if (key := key_of_call.get(call_id)) is None:
            continue  # it failed without starting
        if earlier := spans.get(key):
            from_ms, until_ms = min(from_ms, earlier.from_ms), max(until_ms, earlier.until_ms)
        spans[key] = Span(org_id, from_ms, until_ms, *key)
    return [spans[key] for key in sorted(spans)]


def record(tx: Tx, spans: Iterable[Span]) -> None:
    tx.many(_WIDEN, [span._asdict() for span in spans])


def _events_of(tx: Tx, thread_key: int) -> Iterator[Row]:
    after = 0
    while rows := tx.all(_EVENTS, thread_key=thread_key, after=after, limit=EVENTS_PER_READ):
        yield from rows
        after = rows[-1][1]
