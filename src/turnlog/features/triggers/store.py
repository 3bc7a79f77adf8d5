"""Stores triggers' deliveries. One transaction records a delivery and admits its turn, so none starts two.

Take locks in this order: the user, the trigger, the run's new thread.
"""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import bindparam, delete, exists, insert, select

from turnlog.core.config.fields import Days
from turnlog.core.log.state import TurnState
from turnlog.core.log.turn_config import UNKNOWN_RUNS
from turnlog.core.store import message_admission, unknown_outcomes
from turnlog.core.store.calls import call_keys
from turnlog.core.store.content import attachments
from turnlog.core.store.extension import ExportQuery, StoreExtension
from turnlog.core.store.identity import users
from turnlog.core.store.pruning import BEFORE, PrunableTable
from turnlog.core.store.row_types import ThreadRow
from turnlog.core.store.sql import Tx, given, matching, sql_literal
from turnlog.core.store.tables import call_keys as used_keys
from turnlog.core.store.tables import turns
from turnlog.core.threads import unattended_runs
from turnlog.core.threads.unattended_runs import PreparedRun
from turnlog.features.triggers.schemas import DeliveryOutcome, TriggerDelivery, TriggerReceipt
from turnlog.features.triggers.tables import deliveries
from turnlog.util.json_text import digest, one_line
from turnlog.util.timestamps import now_ms, rfc3339

NEWEST = 2**63 - 1
#: With more earlier runs of a body, each write and send asks.
MAX_COMPARED_RUNS = 20

_HAS_RUN = deliveries.c.turn_id.is_not(None)
_BY_KEY = matching(deliveries, "key_hash")
_TURN_BY_KEY = select(deliveries.c.turn_id).where(_BY_KEY)
_SAME_BODY = select(deliveries.c.turn_id).where(matching(deliveries, "body_hash"), ~_BY_KEY).limit(bindparam("limit"))
_RUNS_OF_BODY = _SAME_BODY.where(_HAS_RUN)
_DELETE = delete(deliveries).where(_BY_KEY)
_INSERT = (
    insert(deliveries).inline().values(given(*(column.name for column in deliveries.c if column.name != "number")))
)
_SHOWN = (
    "number",
    "delivery_id",
    "event_name",
    "user_id",
    "outcome",
    "reason",
    "possible_repeat",
    "thread_id",
    "turn_id",
)
_HISTORY = (
    select(deliveries.c.received_ms, *deliveries.c[_SHOWN])
    .add_columns(turns.c.status, turns.c.partial_reason, unknown_outcomes.OF_TURN)
    .outerjoin_from(deliveries, turns, turns.c.turn_id == deliveries.c.turn_id)
    .where(matching(deliveries, "trigger_name", "org_id"), deliveries.c.number < bindparam("before"))
    .order_by(deliveries.c.number.desc())
    .limit(bindparam("limit"))
)
_HISTORY_FIELDS = (*_SHOWN, "turn_status", "partial_reason", "unknown_outcomes")
_UNSKIPPED = _HISTORY.where(deliveries.c.outcome != sql_literal("skipped"))
_OF_TURN = select(*deliveries.c["trigger_name", "thread_id"]).where(matching(deliveries, "turn_id"))
_WITH_UNUSED_KEY = select(*deliveries.c["trigger_name", "number"]).where(
    _HAS_RUN, ~exists().where(used_keys.c.key_hash == deliveries.c.key_hash)
)


class DeliveryRow(NamedTuple):
    """What is stored of a delivery, whatever its outcome."""

    trigger_name: str
    org_id: str
    user_id: str
    key_hash: str
    delivery_id: str
    event_name: str
    body_hash: str | None


def earlier_run(tx: Tx, delivery: DeliveryRow) -> TriggerReceipt | None:
    """The run that this delivery has already started, if any."""
    # This is read first. Otherwise a run that commits between the two reads would look like one that was deleted.
    if call_keys.is_used(tx, delivery.key_hash):
        return TriggerReceipt(turn_id=tx.value(_TURN_BY_KEY, key_hash=delivery.key_hash))
    return None


def start_run(
    tx: Tx, delivery: DeliveryRow, run: PreparedRun, file: attachments.NewFile | None, per_minute: int | None
) -> TriggerReceipt:
    assert run.opening.command
    users.lock_active(tx, caller := run.opening.command.caller)
    tx.lock("trigger", delivery.trigger_name)
    if earlier := earlier_run(tx, delivery):
        return earlier
    message_admission.count_message(tx, caller, per_minute)
    if file:
        attachments.put(tx, file)
    title = one_line(f"{delivery.trigger_name} {delivery.event_name}", message_admission.TITLE_CHARS)
    repeats = _count_run_of_body(tx, delivery)
    is_repeat = bool(repeats or tx.one(_SAME_BODY, **delivery._asdict(), limit=1))
    command = run.opening.command.model_copy(update={"repeats": repeats})
    turn_id = unattended_runs.start(
        tx, run._replace(opening=run.opening.model_copy(update={"command": command})), title
    )
    call_keys.use(tx, delivery.key_hash)
    _put(tx, delivery, outcome="started", thread_id=run.thread_id, turn_id=turn_id, possible_repeat=is_repeat)
    return TriggerReceipt(turn_id=turn_id)


def _count_run_of_body(tx: Tx, delivery: DeliveryRow) -> tuple[str, ...]:
    """Count one more run of the delivery's body, and return the turns of the earlier ones.

    The runs are numbered in `call_keys`, so their count outlives the history and a restore.
    """
    if delivery.body_hash is None:
        return ()

    def is_free(number: int) -> bool:
        return not call_keys.is_used(tx, digest([delivery.body_hash, number]))

    count = 0 if is_free(0) else bisect_left(range(2**31), True, key=is_free)
    call_keys.use(tx, digest([delivery.body_hash, count]))
    known = tx.column(_RUNS_OF_BODY, **delivery._asdict(), limit=MAX_COMPARED_RUNS) if count else []
    return tuple(known) if len(known) == count else (UNKNOWN_RUNS,)


def record_no_run(tx: Tx, delivery: DeliveryRow, outcome: DeliveryOutcome, reason: str) -> TriggerReceipt | None:
    """Record a skip or a failure. If a concurrent repeat has started a run, return that instead."""
    tx.lock("trigger", delivery.trigger_name)
    if not (earlier := earlier_run(tx, delivery)):
        _put(tx, delivery, outcome=outcome, reason=reason)
    return earlier


def _put(tx: Tx, delivery: DeliveryRow, **outcome: str | bool) -> None:
    tx.run(_DELETE, key_hash=delivery.key_hash)
    row = {"reason": None, "thread_id": None, "turn_id": None, "possible_repeat": False} | delivery._asdict() | outcome
    tx.run(_INSERT, **row, received_ms=now_ms())


def history(
    tx: Tx, trigger_name: str, org_id: str, limit: int, before: int = NEWEST, *, with_skipped: bool
) -> list[TriggerDelivery]:
    """A page of the trigger's deliveries, newest first."""
    statement = _HISTORY if with_skipped else _UNSKIPPED
    return [
        TriggerDelivery(received_at=rfc3339(received_ms), **dict(zip(_HISTORY_FIELDS, row, strict=True)))
        for received_ms, *row in tx.all(statement, trigger_name=trigger_name, org_id=org_id, before=before, limit=limit)
    ]


def build_store_extension(keep_days: Days) -> StoreExtension:
    has_turn = exists().where(turns.c.turn_id == deliveries.c.turn_id)
    exported = "trigger_name delivery_id event_name received_ms outcome reason possible_repeat thread_id turn_id"
    return StoreExtension(
        ledgers=[deliveries],
        exports={"deliveries": ExportQuery((deliveries.c.number,), exported)},
        prunable=[(PrunableTable(deliveries, deliveries.c.received_ms < BEFORE, ~has_turn), keep_days)],
        checks={"the triggers": _check_keys},
        check_turn=_check_run,
    )


def _check_keys(tx: Tx) -> Iterator[str]:
    for name, number in tx.all(_WITH_UNUSED_KEY):
        yield f"trigger {name}: delivery {number} started a run, and its key is not marked as used"


def _check_run(tx: Tx, thread: ThreadRow, turn: TurnState) -> Iterator[str]:
    """Check that a run has a delivery. Steps, deferred runs, follow-ups and forks also name a trigger."""
    command = turn.command
    is_derived = command.root or turn.opening.input_id or command.schedule_id
    is_run = command.trigger and thread.thread_class == "execution" and not is_derived
    if is_run and tx.one(_OF_TURN, turn_id=turn.turn_id) != (command.trigger, thread.thread_id):
        yield f"turn {turn.turn_id}: no delivery to the trigger {command.trigger} started it"
