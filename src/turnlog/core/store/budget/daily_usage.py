"""Sums the charges by day, user and name, so that a usage report does not read each one.

This happens in the background, and costs a turn no lock. A report adds the charges that are not summed yet.
"""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Select,
    bindparam,
    case,
    cast,
    delete,
    false,
    func,
    literal_column,
    select,
    true,
    tuple_,
    update,
)

from turnlog.core.store.sql import Row, Tx, matching, sql_literal, upsert
from turnlog.core.store.tables import charges, daily_usage
from turnlog.util.units import DAY_S

DAY_MS = DAY_S * 1000
BATCH_CHARGES = 500

KEY = daily_usage.primary_key.columns.keys()
AMOUNTS = [name for name in daily_usage.c.keys() if name not in KEY]  # noqa: SIM118
IS_UNSUMMED = charges.c.summed == false()


def _one_if(condition: ColumnElement[bool]) -> ColumnElement[int]:
    return case((condition, literal_column("1")), else_=literal_column("0"))


# In a RETURNING clause, SQLite 3.40 gets IS NULL wrong.
_IS_PRICED = func.coalesce(charges.c.cost_nano_usd, literal_column("-1")) != literal_column("-1")
# An attempt that the provider refused used nothing, so it does not count as unpriced.
_REFUSED = (
    (charges.c.kind == sql_literal("model")) & (charges.c.outcome != sql_literal("ok")) & (charges.c.input_tokens == 0)
)
#: What one charge adds to each column of the sums, and the key of its row there.
OF_CHARGE: dict[str, ColumnElement[Any]] = {
    **charges.c,
    "day": charges.c.time_ms.op("/")(literal_column(str(DAY_MS))),
    "calls": literal_column("1"),
    "priced_calls": _one_if(_IS_PRICED),
    "unpriced_calls": _one_if(~_IS_PRICED & ~_REFUSED),
    "estimated_calls": _one_if(charges.c.estimated),
    "cost_nano_usd": func.coalesce(charges.c.cost_nano_usd, literal_column("0")),
}

#: The same, for a statement that changes or deletes charges to return.
RETURNED = [OF_CHARGE[name].label(f"sum_{name}") for name in (*KEY, *AMOUNTS)]

_UNSUMMED = select(*charges.primary_key).where(IS_UNSUMMED).order_by(*charges.c["org_id", "time_ms"])
_ANY_UNSUMMED = _UNSUMMED.limit(1)
_TAKE = (
    update(charges)
    .where(tuple_(*charges.primary_key).in_(_UNSUMMED.limit(bindparam("limit")).with_for_update(skip_locked=True)))
    .values(summed=true())
    .returning(*RETURNED)
)
_ADD = upsert(daily_usage)
_ADD = _ADD.on_conflict_do_update(
    index_elements=KEY, set_={name: daily_usage.c[name] + _ADD.excluded[name] for name in AMOUNTS}
)
_DROP_EMPTY = delete(daily_usage).where(matching(daily_usage, *KEY), daily_usage.c.calls == 0)
_SUMMED: Select[*tuple[Any, ...]] = (
    select(*(OF_CHARGE[name] for name in KEY), *(cast(func.sum(OF_CHARGE[name]), BigInteger) for name in AMOUNTS))
    .where(charges.c.summed == true())
    .group_by(*(OF_CHARGE[name] for name in KEY))
)
_DIFFERING = (_SUMMED.except_(select(daily_usage)), select(daily_usage).except_(_SUMMED))


def has_unsummed(tx: Tx) -> bool:
    return tx.one(_ANY_UNSUMMED) is not None


def add_batch(tx: Tx) -> bool:
    """Add some charges to the sums, and return whether the batch was full."""
    taken = tx.all(_TAKE, limit=BATCH_CHARGES)
    tx.many(_ADD, _totals([(row, 1) for row in taken]))
    return len(taken) == BATCH_CHARGES


def change(tx: Tx, signed: list[tuple[dict[str, Any], int]]) -> None:
    """Add each summed charge to the sums once more, or with the sign -1, take it out."""
    totals = _totals([(tuple(one[part.name] for part in RETURNED), sign) for one, sign in signed if one["summed"]])
    tx.many(_ADD, totals)
    tx.many(_DROP_EMPTY, totals)


def _totals(signed: list[tuple[Row, int]]) -> list[dict[str, Any]]:
    """Sorted, so that concurrent transactions lock their rows in one order."""
    groups: dict[Row, list[Row]] = {}
    for row, sign in signed:
        groups.setdefault(row[: len(KEY)], []).append(tuple(sign * amount for amount in row[len(KEY) :]))
    totals = ((*key, *(sum(column) for column in zip(*groups[key], strict=True))) for key in sorted(groups))
    return [dict(zip((*KEY, *AMOUNTS), total, strict=True)) for total in totals]


def check_sums(tx: Tx) -> Iterator[str]:
    for org, day, user in sorted({row[:3] for differing in _DIFFERING for row in tx.all(differing)}):
        yield f"the usage of {user} in {org} for day {day} is not the ledger's"
