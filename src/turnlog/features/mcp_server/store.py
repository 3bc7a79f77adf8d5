"""Admitting work that is no chat, such as a call over MCP, to a thread of the class `execution`.

Until its result has been delivered, the same request joins the turn that it started. The note of that is kept in the
request's first thread, whose lock puts racing requests in order.
"""

from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import delete, select

from turnlog.core.errors import NotFound, Problem, StoreFull
from turnlog.core.identity.caller import Caller
from turnlog.core.log.events import UserMessage
from turnlog.core.store import carried_keys, event_bytes, history, profiles, threads, turns
from turnlog.core.store.append import append
from turnlog.core.store.carried_keys import JOIN_WITHIN_MS
from turnlog.core.store.identity import message_rate, users
from turnlog.core.store.rows import ThreadRow, TurnRow
from turnlog.core.store.sql import Tx, matching, upsert
from turnlog.core.store.tables import admissions, inputs
from turnlog.util.ids import new_id, now_ms, parse_rfc3339
from turnlog.util.json_text import decode

_UNDELIVERED = select(admissions.c.turn_id).where(matching(admissions, "thread_key", "key"))
_NOTE = upsert(admissions).on_conflict_do_update(
    index_elements=["thread_key", "key"], set_={"turn_id": upsert(admissions).excluded.turn_id}
)
_DELIVERED = delete(admissions).where(matching(admissions, "thread_key", "turn_id"))
_INPUT_STATUSES = select(inputs.c.status).where(matching(inputs, "thread_key", "turn_id")).distinct()
_ASKED_IN = select(inputs.c.turn_id).where(matching(inputs, "input_id"))


@dataclass(frozen=True, slots=True)
class Intent:
    """A request. The same one has the same `thread_id` and the same `opening.key`."""

    caller: Caller
    thread_id: str
    title: str
    opening: UserMessage
    #: Once it has ended it is made anew, unless a person was asked about it.
    is_read: bool = False


@dataclass(frozen=True, slots=True)
class Execution:
    turn: TurnRow
    noted_in_thread_key: int


def admit(tx: Tx, intent: Intent, *, per_minute: int | None, is_full: bool = False) -> Execution:
    users.hold_active(tx, intent.caller)
    first = _open_thread(tx, intent, intent.thread_id)
    turn = _undelivered(tx, first, intent)
    if turn is None:
        if intent.opening.key and not intent.is_read:
            advice = "The same request is refused for a day after the restore."
            carried_keys.refuse(tx, intent.caller, intent.thread_id, intent.opening.key, advice)
        # A call with a root is part of a turn that was accepted, and must be able to finish.
        if is_full and not (intent.opening.command and intent.opening.command.root):
            raise StoreFull
        message_rate.spend_message(tx, intent.caller, per_minute)
        turn = _start(tx, first, intent)
        tx.run(_NOTE, thread_key=first.thread_key, key=intent.opening.key, request_hash="", turn_id=turn.turn_id)
    return Execution(turn, first.thread_key)


def resume(tx: Tx, intent: Intent, turn_id: str) -> Execution:
    """The turn that this very request started, given that one or a follow-up of it. It never starts one."""
    first = threads.lock(tx, intent.caller, intent.thread_id)
    turn, key = _origin_of(tx, turns.find(tx, intent.caller, turn_id))
    if first is None or key != intent.opening.key:
        raise NotFound("turn of this call", turn_id)
    return Execution(turn, first.thread_key)


def delivered(tx: Tx, execution: Execution) -> None:
    tx.run(_DELIVERED, thread_key=execution.noted_in_thread_key, turn_id=execution.turn.turn_id)


def _origin_of(tx: Tx, turn: TurnRow) -> tuple[TurnRow, str | None]:
    """With its key. A follow-up comes after the turn that it follows up on, so this ends."""
    opening = history.event_at(tx, turn.thread_key, turn.first_seq)
    assert isinstance(opening, UserMessage)
    if opening.input_id is None:
        return turn, opening.key
    return _origin_of(tx, turns.get(tx, tx.value(_ASKED_IN, input_id=opening.input_id) or ""))


def _open_thread(tx: Tx, intent: Intent, thread_id: str) -> ThreadRow:
    threads.create(tx, intent.caller, thread_id, intent.title, "execution")
    thread = threads.lock(tx, intent.caller, thread_id)
    if thread is None or thread.closed or thread.thread_class != "execution":
        raise Problem(409, "thread_exists", f"The thread {thread_id} is a chat, or is being deleted.")
    return thread


def _undelivered(tx: Tx, first: ThreadRow, intent: Intent) -> TurnRow | None:
    if turn_id := tx.value(_UNDELIVERED, thread_key=first.thread_key, key=intent.opening.key):
        with suppress(NotFound):  # its thread was deleted
            turn = turns.get(tx, turn_id)
            return turn if _can_be_joined(tx, turn, intent) else None
    return None


def _can_be_joined(tx: Tx, turn: TurnRow, intent: Intent) -> bool:
    statuses = {status for (status,) in tx.all(_INPUT_STATUSES, thread_key=turn.thread_key, turn_id=turn.turn_id)}
    if turn.end_seq is None or "pending" in statuses:
        return True
    if intent.is_read and not statuses:
        return False
    last_event = decode(event_bytes.get(tx, turn.thread_key, turn.tip).body)
    return now_ms() - parse_rfc3339(last_event["time"]) < JOIN_WITHIN_MS


def _start(tx: Tx, first: ThreadRow, intent: Intent) -> TurnRow:
    """A call follows its earlier runs, whose unknown outcomes bear on it. An agent starts with no history."""
    assert intent.opening.command
    thread, turn_id = first, new_id("turn")
    if first.head_turn_id and not intent.opening.command.direct_call:
        thread = _open_thread(tx, intent, f"{intent.thread_id}-{turn_id}")
    profiles.keep(tx, thread, intent.opening.profile)
    append(tx, thread, turn_id, [intent.opening.model_copy(update={"parent_turn_id": thread.head_turn_id})])
    tx.wakeups.append(thread.thread_key)
    return turns.get(tx, turn_id)
