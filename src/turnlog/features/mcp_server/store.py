"""Store transactions that start or join the turn for an MCP request, in a thread of the class `execution`.

Until its result is delivered, the same request joins the turn that it started. That is recorded in the request's first
thread, whose lock serializes concurrent requests.
"""

from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import delete, select

from turnlog.core.errors import ResourceNotFound
from turnlog.core.identity.caller import Caller
from turnlog.core.log.events import UserMessage
from turnlog.core.store import carried_keys, history, stored_events, threads, turns
from turnlog.core.store.calls import call_keys
from turnlog.core.store.carried_keys import JOIN_WITHIN_MS
from turnlog.core.store.identity import users
from turnlog.core.store.row_types import ThreadRow, TurnRow
from turnlog.core.store.sql import Tx, matching, upsert
from turnlog.core.store.tables import admissions, inputs
from turnlog.util.ids import new_id
from turnlog.util.json_text import decode
from turnlog.util.timestamps import now_ms, parse_rfc3339

_UNDELIVERED = select(admissions.c.turn_id).where(matching(admissions, "thread_key", "key"))
_RECORD_UNDELIVERED = upsert(admissions).on_conflict_do_update(
    index_elements=["thread_key", "key"], set_={"turn_id": upsert(admissions).excluded.turn_id}
)
_DELIVERED = delete(admissions).where(matching(admissions, "thread_key", "turn_id"))
_INPUT_STATUSES = select(inputs.c.status).where(matching(inputs, "thread_key", "turn_id")).distinct()
_TURN_OF_INPUT = select(inputs.c.turn_id).where(matching(inputs, "input_id"))


class ExecutionRequest(NamedTuple):
    """A request to run. Identical requests have the same `thread_id` and `opening.key`."""

    caller: Caller
    thread_id: str
    title: str
    opening: UserMessage
    #: A read that has ended runs again instead of being joined, unless it had an input.
    is_read: bool = False


class McpExecution(NamedTuple):
    turn: TurnRow
    first_thread_key: int


def admit(tx: Tx, request: ExecutionRequest, *, per_minute: int | None, is_full: bool = False) -> McpExecution:
    users.lock_active(tx, request.caller)
    first = call_keys.open_thread(tx, request.thread_id, request.title, request.opening)
    turn, key = _undelivered(tx, first, request), request.opening.key
    if turn is None:
        if key and not request.is_read:
            advice = "The same request is refused for a day after the restore."
            carried_keys.refuse_if_carried(tx, request.caller, request.thread_id, key, advice)
        thread = _thread_for(tx, first, request)
        turn = call_keys.start(tx, thread, request.opening, per_minute=per_minute, is_full=is_full)
        tx.run(_RECORD_UNDELIVERED, thread_key=first.thread_key, key=key, request_hash="", turn_id=turn.turn_id)
    return McpExecution(turn, first.thread_key)


def resume(tx: Tx, request: ExecutionRequest, turn_id: str) -> McpExecution:
    """Find the turn that this request started, from its id or a deferred run's id. This never starts a turn."""
    first = threads.lock(tx, request.caller, request.thread_id)
    turn, key = _origin_of(tx, turns.find(tx, request.caller, turn_id))
    if first is None or key != request.opening.key:
        raise ResourceNotFound("turn of this call", turn_id)
    return McpExecution(turn, first.thread_key)


def delivered(tx: Tx, execution: McpExecution) -> None:
    tx.run(_DELIVERED, thread_key=execution.first_thread_key, turn_id=execution.turn.turn_id)


def _origin_of(tx: Tx, turn: TurnRow) -> tuple[TurnRow, str | None]:
    """The original turn and its key. The recursion ends, because a deferred run is always later than its origin."""
    opening = history.event_at(tx, turn.thread_key, turn.first_seq)
    assert isinstance(opening, UserMessage)
    if opening.input_id is None:
        return turn, opening.key
    return _origin_of(tx, turns.get(tx, tx.value(_TURN_OF_INPUT, input_id=opening.input_id) or ""))


def _undelivered(tx: Tx, first: ThreadRow, request: ExecutionRequest) -> TurnRow | None:
    if turn_id := tx.value(_UNDELIVERED, thread_key=first.thread_key, key=request.opening.key):
        with suppress(ResourceNotFound):  # its thread was deleted
            turn = turns.get(tx, turn_id)
            return turn if _can_be_joined(tx, turn, request) else None
    return None


def _can_be_joined(tx: Tx, turn: TurnRow, request: ExecutionRequest) -> bool:
    statuses = {status for (status,) in tx.all(_INPUT_STATUSES, thread_key=turn.thread_key, turn_id=turn.turn_id)}
    if turn.end_seq is None or "pending" in statuses:
        return True
    if request.is_read and not statuses:
        return False
    last_event = decode(stored_events.get(tx, turn.thread_key, turn.tip).body)
    return now_ms() - parse_rfc3339(last_event["time"]) < JOIN_WITHIN_MS


def _thread_for(tx: Tx, first: ThreadRow, request: ExecutionRequest) -> ThreadRow:
    """A call follows its earlier runs, whose unknown outcomes matter. An agent gets a new thread."""
    assert request.opening.command
    if first.head_turn_id and not request.opening.command.direct_call:
        return call_keys.open_thread(tx, f"{request.thread_id}-{new_id('turn')}", request.title, request.opening)
    return first
