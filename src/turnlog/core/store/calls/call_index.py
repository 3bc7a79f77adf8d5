"""Keeps the tables of claims, inputs and counts true to the log, in each event's own transaction."""

from typing import Any

from sqlalchemy import delete, false, func, insert, select, update

from turnlog.core.log.events import (
    CallResult,
    EventData,
    InputRequested,
    InputResolved,
    OutcomeRecorded,
    ThreadForked,
    ToolCallStarted,
    TurnRestored,
    UserMessage,
)
from turnlog.core.log.state import effect_state
from turnlog.core.log.turn_config import Root
from turnlog.core.schemas.tools import STATUS_AFTER
from turnlog.core.store import restored
from turnlog.core.store.rows import EventPosition
from turnlog.core.store.sql import Tx, given, matching
from turnlog.core.store.tables import claims, counts, inputs
from turnlog.util.ids import parse_rfc3339

_CLAIM = insert(claims).inline()
_LAST_ORDINAL = select(func.max(claims.c.ordinal)).where(matching(claims, "root_thread_key"))
_THIS_CLAIM = update(claims).where(matching(claims, "thread_key", "call_id"))
_SETTLE = _THIS_CLAIM.values(given("state", "result_seq"))
_RECORD = _THIS_CLAIM.values(given("state", "recorded_seq"))
_COUNT = insert(counts).inline()
_UNCOUNT = delete(counts).where(matching(counts, "call_id"))
_ASK = (
    insert(inputs)
    .inline()
    .values(given("input_id", "thread_key", "turn_id", "call_id", "seq", "tool", "identity"))
    .values(given("kind", "deferred", "held", "approver", "needs_another", "org_id", "user_id"))
    .values(status="pending", remember=false(), **given("created_ms", "expires_ms"))
)
_RESOLVE = update(inputs).where(matching(inputs, "input_id")).values(given("status", "resolved_seq", "remember"))
_FOLLOW_UP = update(inputs).where(matching(inputs, "input_id")).values(given("follow_up_turn_id"))


def note(tx: Tx, at: EventPosition, event: EventData) -> None:
    match event:
        case ToolCallStarted():
            _start(tx, at, event)
        case CallResult():
            _settle(tx, at, event)
        case OutcomeRecorded():
            # A person's word gives no count back, or a limit would hold only for those who tell the truth.
            state = "done" if event.happened else "not_done"
            tx.run(_RECORD, thread_key=at.thread.thread_key, call_id=event.call_id, state=state, recorded_seq=at.seq)
        case InputRequested():
            _ask(tx, at, event)
        case TurnRestored():
            restored.ask(tx, at, event)
        case InputResolved():
            status = STATUS_AFTER[event.decision]
            tx.run(_RESOLVE, input_id=event.input_id, status=status, resolved_seq=at.seq, remember=event.remember)
        case ThreadForked():
            for left in event.left_behind:
                root = Root(thread_key=at.thread.thread_key, turn_id=left.turn_id)
                _claim(tx, at, root, **left.model_dump(), identity=event.identities[left.call_id])
        case UserMessage() if event.input_id:
            tx.run(_FOLLOW_UP, input_id=event.input_id, follow_up_turn_id=at.turn_id)


def _start(tx: Tx, at: EventPosition, event: ToolCallStarted) -> None:
    if event.effect == "read" and not event.counted:
        return
    root = event.root or Root(thread_key=at.thread.thread_key, turn_id=at.turn_id or "")
    call = {"call_id": event.call_id, "tool": event.tool, "effect": event.effect}
    if event.effect != "read":
        known_by = {"identity": event.identity, "connection_id": event.connection_id, "key": event.key or event.call_id}
        _claim(tx, at, root, turn_id=at.turn_id, state="started", **call, **known_by)
    if not at.is_copy:
        owner = {"org_id": at.thread.org_id, "user_id": at.thread.user_id}
        tx.run(_COUNT, **call, **owner, **root.model_dump(), time_ms=at.time_ms)


def _claim(tx: Tx, at: EventPosition, root: Root, **columns: Any) -> None:
    place = {"thread_key": at.thread.thread_key, "seq": at.seq, "root_thread_key": root.thread_key}
    ordinal = (tx.value(_LAST_ORDINAL, root_thread_key=root.thread_key) or 0) + 1
    blank = {"effect": "", "key": "", "connection_id": None, "result_seq": None, "recorded_seq": None}
    tx.run(_CLAIM, **blank | columns | place, root_turn_id=root.turn_id, ordinal=ordinal)


def _settle(tx: Tx, at: EventPosition, result: CallResult) -> None:
    state = effect_state(result)
    tx.run(_SETTLE, thread_key=at.thread.thread_key, call_id=result.call_id, state=state, result_seq=at.seq)
    if state == "not_done" and not at.is_copy:
        tx.run(_UNCOUNT, call_id=result.call_id)


def _ask(tx: Tx, at: EventPosition, event: InputRequested) -> None:
    tx.run(
        _ASK,
        input_id=event.input_id,
        org_id=at.thread.org_id,
        user_id=at.thread.user_id,
        thread_key=at.thread.thread_key,
        turn_id=at.turn_id,
        call_id=event.call_id,
        seq=at.seq,
        tool=event.tool,
        identity=event.terms.subject,
        kind=event.kind,
        deferred=event.deferred,
        held=event.held,
        approver=event.terms.approver,
        needs_another=event.terms.needs_another,
        created_ms=at.time_ms,
        expires_ms=parse_rfc3339(event.expires_at),
    )
