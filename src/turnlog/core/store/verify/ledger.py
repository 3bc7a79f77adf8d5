"""Checks the ledger against the log, and its sums against its rows."""

from collections.abc import Iterator

from sqlalchemy import BigInteger, cast, func, literal_column, select

from turnlog.core.log.events import EventData
from turnlog.core.log.state import TurnState, charge_of
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.tables import charges, daily_spend, reservations, turns
from turnlog.util.units import DAY_S

_AMOUNTS = ("input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens", "cost_nano_usd", "estimated")
_CHARGE = select(*charges.c[_AMOUNTS]).where(matching(charges, "root_turn_id", "charge_id"))
_DAY = charges.c.time_ms // literal_column(str(DAY_S * 1000), BigInteger)
_SUMS = (
    select(charges.c.org_id, _DAY, charges.c.user_id, cast(func.sum(charges.c.cost_nano_usd), BigInteger))
    .where(charges.c.cost_nano_usd > 0)
    .group_by(charges.c.org_id, _DAY, charges.c.user_id)
)
_TOTALS = select(daily_spend)
_DIFFERING = (_SUMS.except_(_TOTALS), _TOTALS.except_(_SUMS))
_LEAKED = select(reservations.c.turn_id).where(
    ~select(turns).where(turns.c.turn_id == reservations.c.turn_id, turns.c.end_seq.is_(None)).exists()
)


def check_event(tx: Tx, turn: TurnState, event: EventData) -> Iterator[str]:
    if (charge := charge_of(event)) and charge.in_ledger:
        root_turn_id = turn.command.root.turn_id if turn.command.root else turn.turn_id
        expected = tuple(getattr(charge.usage, name) for name in _AMOUNTS)
        if tx.one(_CHARGE, root_turn_id=root_turn_id, charge_id=charge.charge_id) != expected:
            yield f"turn {turn.turn_id}: the ledger does not have {charge.charge_id} as the log does"


def check_totals(tx: Tx) -> Iterator[str]:
    yield from (f"turn {turn_id} has ended, and still has money reserved" for (turn_id,) in tx.all(_LEAKED))
    for org, day, user in sorted({row[:3] for differing in _DIFFERING for row in tx.all(differing)}):
        yield f"the total of {user} in {org} for day {day} is not the ledger's"
