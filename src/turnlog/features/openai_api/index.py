"""The index of chat completions: finds a turn by a key, and records how far its answer has been delivered."""

import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple

from sqlalchemy import bindparam, delete, false, insert, null, select, true, update

from turnlog.core.errors import ResourceNotFound
from turnlog.core.log.events import AssistantMessage, EventErased, UserMessage
from turnlog.core.schemas.threads import FINAL_STATUSES, TurnStatus
from turnlog.core.store import deletion, tables, threads, turns
from turnlog.core.store.sql import Tx, matching, sql_literal, upsert
from turnlog.features.openai_api.tables import keys, requests
from turnlog.util.timestamps import now_ms

MAX_CANDIDATES = 50
EXPIRED_BATCH_SIZE = 200

KeyKind = Literal["idempotency", "request", "prompt", "history", "exchange"]


class Key(NamedTuple):
    """A hash under which a turn is found.

    It covers the `idempotency` key, the whole `request`, the messages that the turn answers (`prompt`), those and its
    answer (`history`), or only the last message and its answer (`exchange`).
    """

    kind: KeyKind
    hash: str


class StoredRequest(NamedTuple):
    turn_id: str
    thread_key: int
    created_us: int
    request_hash: str
    system_hash: str
    files_hash: str
    #: How many messages at the request's end became the turn's message.
    new_messages: int
    #: That of the branch, through the turn's message. An erasure removes it.
    fingerprint: bytes | None
    #: The response to the ended turn was written to an open connection.
    delivered: bool = False
    #: A later request has continued from this turn.
    continued: bool = False
    #: When that response last began its final write.
    sending_ms: int | None = None
    expires_ms: int | None = None


class Found(NamedTuple):
    request: StoredRequest
    thread_id: str
    status: TurnStatus
    parent_turn_id: str | None

    @property
    def is_awaited(self) -> bool:
        """Whether the turn is unfinished, or its client has neither received its answer nor gone on without it."""
        return self.status not in FINAL_STATUSES or not (self.request.delivered or self.request.continued)


_COLUMNS = [requests.c[name] for name in StoredRequest._fields]
_THIS = matching(requests, "turn_id")
_GET = select(*_COLUMNS).where(_THIS)
_FIND = (
    select(*_COLUMNS, tables.threads.c.thread_id, *tables.turns.c["status", "parent_turn_id"])
    .join_from(keys, requests, requests.c.turn_id == keys.c.turn_id)
    .join(tables.turns, tables.turns.c.turn_id == keys.c.turn_id)
    .join(tables.threads, tables.threads.c.thread_key == keys.c.thread_key)
    .where(matching(keys, "key_hash"), tables.threads.c.closed == false())
    .order_by(keys.c.created_us.desc())
    .limit(bindparam("limit"))
)
_ADD = insert(requests).inline()
_ADD_KEY = upsert(keys).on_conflict_do_nothing()
_LOCK = select(requests.c.fingerprint).where(_THIS).with_for_update()
_CONTINUED = update(requests).where(_THIS).values(continued=true())
_SENDING = update(requests).where(_THIS).values(sending_ms=bindparam("now_ms"))
_DELIVERED = update(requests).where(_THIS).values(delivered=true())
_IS_USED = select(tables.call_keys.c.key_hash).where(matching(tables.call_keys, "key_hash"))
_USE = upsert(tables.call_keys).on_conflict_do_nothing()
_EXPIRED = select(requests.c.turn_id).where(requests.c.expires_ms < bindparam("now_ms")).limit(EXPIRED_BATCH_SIZE)
_ERASED_TURN = select(tables.events.c.turn_id).where(
    matching(tables.events, "thread_key", "seq"),
    tables.events.c.type.in_([sql_literal(UserMessage.type), sql_literal(AssistantMessage.type)]),
)
_FORGET_KEYS = delete(keys).where(
    matching(keys, "thread_key"), (keys.c.kind != sql_literal("exchange")) | matching(keys, "turn_id")
)
_FORGET_HASHES = (
    update(requests)
    .where(matching(requests, "thread_key"))
    .values(fingerprint=null(), request_hash="", system_hash="", files_hash="")
)


def find(tx: Tx, key: Key, limit: int = MAX_CANDIDATES) -> list[Found]:
    """Newest first."""
    rows = tx.all(_FIND, key_hash=key.hash, limit=limit)
    return [Found(StoredRequest(*row[: len(_COLUMNS)]), *row[len(_COLUMNS) :]) for row in rows]


def newest(tx: Tx, key: Key) -> Found | None:
    return next(iter(find(tx, key, limit=1)), None)


def get(tx: Tx, turn_id: str | None) -> StoredRequest | None:
    return tx.one_as(StoredRequest, _GET, turn_id=turn_id) if turn_id else None


def next_time_us(earlier: Found | None) -> int:
    """Now, or later than the earlier request if another process's clock is ahead."""
    return max(time.time_ns() // 1000, earlier.request.created_us + 1 if earlier else 0)


def add(tx: Tx, request: StoredRequest, found_by: Iterable[Key], continues: str | None) -> None:
    tx.run(_ADD, **request._asdict())
    add_keys(tx, request, found_by)
    if continues:
        tx.run(_CONTINUED, turn_id=continues)


def add_keys(tx: Tx, request: StoredRequest, found_by: Iterable[Key]) -> None:
    """Adds none if the thread was deleted meanwhile, and after an erasure only those that it keeps."""
    if (row := tx.one(_LOCK, turn_id=request.turn_id)) is None:
        return
    place = {"turn_id": request.turn_id, "thread_key": request.thread_key, "created_us": request.created_us}
    for key in found_by:
        if row[0] is not None or key.kind == "exchange":
            tx.run(_ADD_KEY, **place, key_hash=key.hash, kind=key.kind)
        if key.kind == "idempotency" and request.expires_ms is None:
            tx.run(_USE, key_hash=key.hash)


def was_used(tx: Tx, idempotency_key: Key) -> bool:
    """As for a call from code, the key's hash outlives its thread."""
    return tx.one(_IS_USED, key_hash=idempotency_key.hash) is not None


def mark_sending(tx: Tx, turn_id: str) -> None:
    tx.run(_SENDING, turn_id=turn_id, now_ms=now_ms())


def mark_delivered(tx: Tx, turn_id: str) -> None:
    tx.run(_DELIVERED, turn_id=turn_id)


def expired(tx: Tx) -> list[str]:
    return tx.column(_EXPIRED, now_ms=now_ms())


def close_threads_of(tx: Tx, turn_ids: list[str]) -> list[int]:
    """Close these turns' threads for deletion, and return their keys."""
    closed = []
    for turn_id in sorted(turn_ids):
        with suppress(ResourceNotFound):
            if thread := threads.lock_by_key(tx, turns.get(tx, turn_id).thread_key):
                closed.append(deletion.close_locked(tx, thread))
    return closed


def forget_erased(tx: Tx) -> None:
    """Remove each hash that covers a message which this transaction erased.

    The other turns keep the key of their own exchange. The chat then still continues its thread, and the client's copy
    of the erased text is not stored again.
    """
    for at, event in tx.written:
        if isinstance(event, EventErased) and not at.is_copy:
            thread_key = at.thread.thread_key
            for turn_id in {tx.value(_ERASED_TURN, thread_key=thread_key, seq=seq) for seq in event.seqs} - {None}:
                tx.run(_FORGET_HASHES, thread_key=thread_key)
                tx.run(_FORGET_KEYS, thread_key=thread_key, turn_id=turn_id)
