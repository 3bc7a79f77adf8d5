"""Reading all that one user stored, a bounded page at a time."""

from typing import Any, get_args

from sqlalchemy import Boolean, Column, ColumnElement, LargeBinary, Select, Text, bindparam, false, select, tuple_

from turnlog.domain.caller import Caller
from turnlog.domain.errors import Damaged
from turnlog.domain.governance import ConnectionState
from turnlog.domain.ids import rfc3339
from turnlog.domain.jsontext import JsonObject, decode
from turnlog.store import checksums, cold, pages, tables
from turnlog.store.content import artifacts, attachments
from turnlog.store.sql import Tx, matching, word
from turnlog.store.threads import owned_by

ROWS_AT_ONCE = 500
EVENTS_AT_ONCE = 200

Cursor = tuple[Any, ...]


class Listing:
    """Some columns of a user's rows, as JSON. Times become RFC 3339."""

    def __init__(self, order: tuple[Column[Any], ...], shown: str, *where: ColumnElement[bool]) -> None:
        self.table = order[0].table
        self.start: Cursor = tuple("" if isinstance(column.type, Text) else -1 for column in order)
        self._shown = [self.table.c[name] for name in shown.split()]
        after = (bindparam(f"after_{n}", type_=column.type) for n, column in enumerate(order))
        self._page: Select[Any] = (
            select(*self._shown, *(column.label(f"key_{n}") for n, column in enumerate(order)))
            .where(*where or [matching(self.table, "org_id", "user_id")], tuple_(*order) > tuple_(*after))
            .order_by(*order)
            .limit(ROWS_AT_ONCE)
        )

    def page(self, tx: Tx, user: Caller, after: Cursor, /, **scope: Any) -> tuple[list[JsonObject], Cursor]:
        cursor = {f"after_{n}": value for n, value in enumerate(after)}
        rows = tx.all(self._page, **owned_by(user), **cursor, **scope)
        found = [dict(map(_field, self._shown, row)) for row in rows]
        return found, rows[-1][len(self._shown) :] if rows else after


def _field(column: Column[Any], value: Any) -> tuple[str, Any]:
    if column.name.endswith("_ms"):
        name = column.name.removesuffix("_ms")
        return name if name == "time" else f"{name}_at", value and rfc3339(value)
    if value is not None and isinstance(column.type, LargeBinary):
        return column.name, decode(value)
    return column.name, bool(value) if isinstance(column.type, Boolean) else value


THREADS = Listing(
    (tables.threads.c.thread_key,),
    "thread_key thread_id thread_class title metadata profile tip created_ms updated_ms",
    matching(tables.threads, "org_id", "user_id"),
    tables.threads.c.closed == false(),
)
ATTACHMENTS = Listing((tables.attachments.c.attachment_id,), "attachment_id name media_type size")
#: Takes a `thread_key`.
SHARES = Listing(
    (tables.shares.c.created_ms, tables.shares.c.reader_id),
    "reader_id created_ms",
    matching(tables.shares, "thread_key"),
)
#: Each is a file of the archive.
RECORDS = {
    "jobs": Listing((tables.jobs.c.job_id,), "job_id provider vendor_id state tool turn_id created_ms"),
    "memories": Listing((tables.memories.c.memory_id,), "memory_id kind text created_ms"),
    "connections": Listing(
        (tables.connections.c.connection_id,),
        "connection_id provider label state updated_ms",
        matching(tables.connections, "org_id", "user_id"),
        tables.connections.c.state.in_([word(state) for state in get_args(ConnectionState)]),
    ),
    "tokens": Listing((tables.tokens.c.token_id,), "token_id kind name scopes created_ms expires_ms"),
    "skill_revisions": Listing(tuple(tables.skill_revisions.c["name", "revision"]), "name revision created_ms"),
    "charges": Listing(
        tuple(tables.charges.c["time_ms", "root_turn_id", "charge_id"]),
        "time_ms root_turn_id charge_id kind name purpose outcome input_tokens cached_tokens output_tokens "
        "reasoning_tokens cost_nano_usd estimated",
    ),
    "counts": Listing(tuple(tables.counts.c["time_ms", "call_id"]), "time_ms turn_id call_id tool effect"),
    "schedules": Listing((tables.schedules.c.schedule_id,), "schedule_id definition rights status next_ms created_ms"),
    "firings": Listing(
        tuple(tables.firings.c["schedule_id", "number"]),
        "schedule_id number due_ms fired_ms outcome reason count thread_id turn_id",
    ),
    "audit": Listing((tables.audit.c.entry_id,), "entry_id time_ms action detail"),
}

_NEXT_EVENTS = (
    select(*cold.STORED)
    .where(matching(tables.events, "thread_key"), tables.events.c.seq > bindparam("after"))
    .order_by(tables.events.c.seq)
    .limit(EVENTS_AT_ONCE)
)


def whole_events(tx: Tx, thread_key: int, after: int) -> list[JsonObject]:
    """The next events' public parts, with what was cut to fit them put back.

    A page ends before a damaged event. Raises Damaged if that is the very next one.
    """
    found: list[JsonObject] = []
    size_bytes = 0
    for seq, row in enumerate(tx.all(_NEXT_EVENTS, thread_key=thread_key, after=after), after + 1):
        try:
            if row[1] != seq:
                raise checksums.damaged(f"event {seq} is missing", thread_key)
            event = cold.checked(row)
            uncut = artifacts.overflow_of(tx, thread_key, event.overflow_id) if event.overflow_id else b""
        except Damaged:
            if found:
                break
            raise
        found.append(decode(event.body) | ({"data": decode(uncut)} if uncut else {}))
        size_bytes += len(uncut or event.body)
        if size_bytes >= pages.MAX_PAGE_BYTES:
            break
    if not found:
        cold.require_none_missing(tx, thread_key, after, after + 1, 0)
    return found


def file(tx: Tx, attachment_id: str) -> bytes:
    return attachments.content_of(tx, attachment_id)
