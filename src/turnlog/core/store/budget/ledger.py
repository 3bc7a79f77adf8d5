"""Writes the ledger of charges.

A charge replaces its call's reservation, in the transaction of the call's last event.
"""

from collections import Counter
from typing import Any

from sqlalchemy import Insert, bindparam, delete, select, update

from turnlog.core.identity.caller import Caller
from turnlog.core.log.cli_events import CliStopped
from turnlog.core.log.events import (
    CallResult,
    EventData,
    ModelCall,
    ModelCallFailed,
    ToolCallFailed,
    ToolCallUnconfirmed,
    ToolCallWaiting,
    TurnCompleted,
    TurnEnd,
    TurnWaiting,
)
from turnlog.core.log.state import Charge, charge_of
from turnlog.core.store.budget import daily_usage
from turnlog.core.store.budget.reservations import day_of, release
from turnlog.core.store.row_types import EventPosition, ThreadRow
from turnlog.core.store.sql import Tx, matching, upsert
from turnlog.core.store.tables import charges, daily_spend, reservations, turns

_DROP = delete(reservations).where(matching(reservations, "turn_id", "charge_id"))
_ROOT = select(turns.c.root_turn_id).where(matching(turns, "turn_id"))
_INSERT = upsert(charges).on_conflict_do_nothing()
_FROM_RESERVATION = ("root_turn_id", "kind", "name", "purpose")
_RESERVED_CHARGE = select(
    *(
        reservations.c[one.name] if one.name in _FROM_RESERVATION else bindparam(one.name, type_=one.type)
        for one in charges.c
    )
).where(matching(reservations, "turn_id", "charge_id"))
_INSERT_IF_RESERVED = upsert(charges).from_select(charges.c.keys(), _RESERVED_CHARGE).on_conflict_do_nothing()
_ADD = upsert(daily_spend)
_ADD = _ADD.on_conflict_do_update(
    index_elements=["org_id", "day", "user_id"],
    set_={"cost_nano_usd": daily_spend.c.cost_nano_usd + _ADD.excluded.cost_nano_usd},
)
_DROP_EMPTY_DAY = delete(daily_spend).where(
    matching(daily_spend, "org_id", "day", "user_id"), daily_spend.c.cost_nano_usd == 0
)
_RETURNED = [column.name for column in (*charges.c, *daily_usage.RETURNED)]
_REASSIGN = (
    update(charges)
    .where(charges.c.root_turn_id == bindparam("root"), charges.c.charge_id == bindparam("charge"))
    .where(charges.c.user_id == bindparam("old_id"))
    .values(user_id=bindparam("new_id"))
    .returning(charges, *daily_usage.RETURNED)
)


def index_event(tx: Tx, at: EventPosition, event: EventData) -> None:
    if at.is_copy or at.turn_id is None:
        return
    if isinstance(event, ModelCall):
        if charge := charge_of(event):
            _insert(tx, _INSERT_IF_RESERVED, at.thread, at.time_ms, charge, turn_id=at.turn_id, outcome=_outcome(event))
        tx.queue(_DROP, turn_id=at.turn_id, charge_id=event.message_id)
    elif isinstance(event, (CallResult, ToolCallWaiting, ToolCallUnconfirmed)):
        tx.queue(_DROP, turn_id=at.turn_id, charge_id=event.call_id)
        _charge(tx, at, event, "tool", event.tool, None)
    elif isinstance(event, CliStopped):
        _charge(tx, at, event, "model", event.model, "reply")
    elif isinstance(event, TurnWaiting) or (isinstance(event, TurnEnd) and _is_cut_short(event)):
        release(tx, at.turn_id)


def _is_cut_short(end: TurnEnd) -> bool:
    """Such a turn may hold a reservation for an attempt that it never made, after a commit that only seemed to fail."""
    return not isinstance(end, TurnCompleted) or end.partial_reason is not None


def _charge(tx: Tx, at: EventPosition, event: EventData, kind: str, name: str, purpose: str | None) -> None:
    if charge := charge_of(event):
        root = tx.value(_ROOT, turn_id=at.turn_id) or at.turn_id or ""
        record(tx, at.thread, at.time_ms, root, charge, kind=kind, name=name, purpose=purpose, outcome=_outcome(event))


def _outcome(event: EventData) -> str:
    if isinstance(event, CliStopped) and event.reason == "lost":
        return event.reason
    if isinstance(event, (ModelCallFailed, ToolCallFailed)):
        return event.error.code
    return "cancelled" if getattr(event, "interrupted", False) else "ok"


def record(
    tx: Tx, payer: Caller | ThreadRow, time_ms: int, root_turn_id: str, charge: Charge, **about: str | None
) -> None:
    _insert(tx, _INSERT, payer, time_ms, charge, root_turn_id=root_turn_id, **about)


def reassign(tx: Tx, keys: list[dict[str, Any]], old_id: str, new_id: str) -> None:
    """Give the charges with these primary keys to another user id, along with their shares of the sums."""
    moved = [
        dict(zip(_RETURNED, row, strict=True))
        for key in keys
        for row in tx.all(_REASSIGN, root=key["root_turn_id"], charge=key["charge_id"], old_id=old_id, new_id=new_id)
    ]
    before = [charge | {"user_id": old_id, "sum_user_id": old_id} for charge in moved]
    _change_sums(tx, [(charge, -1) for charge in before] + [(charge, 1) for charge in moved])


def subtract_from_sums(tx: Tx, deleted: list[dict[str, Any]]) -> None:
    """Each deleted charge has its columns, and the values of `daily_usage.RETURNED`."""
    _change_sums(tx, [(charge, -1) for charge in deleted])


def _change_sums(tx: Tx, signed: list[tuple[dict[str, Any], int]]) -> None:
    spent: Counter[tuple[str, int, str]] = Counter()
    for charge, sign in signed:
        spent[charge["org_id"], day_of(charge["time_ms"]), charge["user_id"]] += sign * (charge["cost_nano_usd"] or 0)
    days = [dict(zip(daily_spend.c.keys(), (*key, spent[key]), strict=True)) for key in sorted(spent)]
    tx.many(_ADD, days)
    tx.many(_DROP_EMPTY_DAY, days)
    daily_usage.change(tx, signed)


def _insert(
    tx: Tx, statement: Insert, payer: Caller | ThreadRow, time_ms: int, charge: Charge, **about: str | None
) -> None:
    usage, owner = charge.usage, {"org_id": payer.org_id, "user_id": payer.user_id}
    row = {
        "charge_id": charge.charge_id,
        "time_ms": time_ms,
        "input_tokens": usage.input_tokens,
        "cached_tokens": usage.cached_tokens,
        "output_tokens": usage.output_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
        "cost_nano_usd": usage.cost_nano_usd,
        "estimated": usage.estimated,
        "summed": False,
        **owner,
        **about,
    }
    if not usage.cost_nano_usd:
        tx.queue(statement, **row)
    elif tx.run(statement, **row):
        tx.queue(_ADD, **owner, day=day_of(time_ms), cost_nano_usd=usage.cost_nano_usd)
