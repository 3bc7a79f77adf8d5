"""Reading an event's stored bytes, from its row or from `cold_events`, and moving them between the two.

Every reader selects `STORED` and passes the row to `checked`, so a damaged event never gets further than this module.
The cold table is looked at only for a row whose body is empty.

MERGED: The checksum of a stored event, and the reporting of content that fails its check."""

import logging
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from sqlalchemy import (
    ColumnElement,
    LargeBinary,
    bindparam,
    case,
    delete,
    exists,
    false,
    func,
    insert,
    literal_column,
    null,
    select,
    update,
)

from turnlog.core.errors import Damaged
from turnlog.core.log.codec import Served
from turnlog.core.store.sql import Row, Tx, given, matching
from turnlog.core.store.tables import cold_events, events, threads, turns
from turnlog.util.units import KIB

# Below this, compression costs a turn more than it saves.
SQUEEZED_FROM_BYTES = KIB


def _wherever(name: str) -> ColumnElement[bytes]:
    is_its = (cold_events.c.thread_key == events.c.thread_key) & (cold_events.c.seq == events.c.seq)
    moved = select(cold_events.c[name]).where(is_its).correlate(events).scalar_subquery()
    is_cold = func.length(events.c.body) == literal_column("0")
    return case((is_cold, func.coalesce(moved, events.c[name], type_=LargeBinary)), else_=events.c[name])


#: The columns that `checked` takes. A row may have others after them.
STORED = (
    *events.c["thread_key", "seq", "turn_id", "type", "overflow_id"],
    _wherever("body"),
    _wherever("private"),
    events.c.checksum,
)

_AT = select(*STORED).where(matching(events, "thread_key", "seq"))
_FILED = (
    select(func.count())
    .where(matching(events, "thread_key"), events.c.seq > bindparam("after"), events.c.seq <= bindparam("through"))
    .where(events.c.turn_id.is_(None) | exists().where(turns.c.turn_id == events.c.turn_id))
    .scalar_subquery()
)
_TIP_AND_FILED = select(threads.c.tip, _FILED).where(matching(threads, "thread_key"), threads.c.closed == false())
_THIS = update(events).where(matching(events, "thread_key", "seq"))
_EMPTY = _THIS.values(private=null(), **given("body"))
_FILL = _THIS.values(given("body", "private", "overflow_id", "checksum"))
_PUT = insert(cold_events).inline()
_DROP = delete(cold_events).where(matching(cold_events, "thread_key", "seq"))


class Stored(NamedTuple):
    """An event that matches its checksum, uncompressed."""

    thread_key: int
    seq: int
    turn_id: str | None
    type: str
    overflow_id: str | None
    body: bytes
    private: bytes | None

    @property
    def served(self) -> Served:
        return Served(self.seq, self.turn_id, self.type, self.body)


def compress(body: bytes) -> bytes:
    """A new event's body as it goes into its row."""
    if len(body) < SQUEEZED_FROM_BYTES:
        return body
    # Tables that fit the body: setting the usual ones up would take longer than the work.
    window_bits = min(len(body).bit_length(), zlib.MAX_WBITS)
    compressor = zlib.compressobj(zlib.Z_BEST_SPEED, zlib.DEFLATED, window_bits, window_bits - 7)
    return compressor.compress(body) + compressor.flush()


def decompress(stored: bytes) -> bytes:
    """Both parts are JSON objects, and no zlib stream begins with a brace."""
    return zlib.decompress(stored) if stored and not stored.startswith(b"{") else stored


def checked(row: Row) -> Stored:
    """The event in a row of `STORED`. Raises Damaged."""
    try:
        event = Stored(row[0], row[1], row[2], row[3], row[4], decompress(row[5]), decompress(row[6]))
        if of_event(*event) == row[7]:
            return event
    except (zlib.error, TypeError, AttributeError):  # in SQLite, damage can change a value's type
        pass
    raise damaged(f"event {row[1]} does not match its checksum", row[0])


def undamaged(rows: Iterable[Row]) -> Iterator[Stored]:
    """For work across threads, which one damaged event must not stop. That event is logged and left out."""
    for row in rows:
        with suppress(Damaged):
            yield checked(row)


def get(tx: Tx, thread_key: int, seq: int) -> Stored:
    """An event that an index names."""
    if row := tx.one(_AT, thread_key=thread_key, seq=seq):
        return checked(row)
    raise damaged(f"event {seq} is missing", thread_key)


def require_none_missing(tx: Tx, thread_key: int, after: int, through: int, found: int) -> None:
    """Raises Damaged if a read of this range, which found so many events, missed one that is lost or misfiled."""
    if found < through - after and (row := tx.one(_TIP_AND_FILED, thread_key=thread_key, after=after, through=through)):
        last, filed = min(through, row[0]), row[1]
        if filed < last - after:
            raise damaged(f"one of the events {after + 1} to {last} is missing", thread_key)


def freeze(tx: Tx, event: Stored) -> None:
    """For an event that is in its row, of a thread that this transaction has locked."""
    place = {"thread_key": event.thread_key, "seq": event.seq}
    tx.run(_PUT, **place, body=zlib.compress(event.body), private=event.private and zlib.compress(event.private))
    tx.run(_EMPTY, **place, body=b"")


def row_of(event: Stored) -> dict[str, object]:
    """An event's columns, with its checksum."""
    return event._asdict() | {"body": compress(event.body), "checksum": of_event(*event)}


def overwrite(tx: Tx, event: Stored) -> None:
    """Put other content in an event's row, and leave no copy of the old."""
    tx.run(_DROP, thread_key=event.thread_key, seq=event.seq)
    tx.run(_FILL, **row_of(event))


logger = logging.getLogger(__name__)


def of_event(
    thread_key: int,
    seq: int,
    turn_id: str | None,
    kind: str,
    overflow_id: str | None,
    body: bytes,
    private: bytes | None,
) -> int:
    """The CRC-32 of an event's place and its two parts, uncompressed, so that cold storage does not change it."""
    place = f"{thread_key} {seq} {turn_id} {kind} {overflow_id} {len(body)}"
    return crc32(private or b"", crc32(body, crc32(place.encode())))


def damaged(what: str, thread_key: int | None = None) -> Damaged:
    """The error to raise. Logs the damage once, however often it is read."""
    _log_once(what if thread_key is None else f"in thread {thread_key}, {what}")
    return Damaged(what)


@lru_cache(maxsize=1000)
def _log_once(what: str) -> None:
    logger.error("the store is damaged: %s. Run: turnlog verify", what)
