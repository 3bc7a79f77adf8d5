"""Usage reports from the ledger of charges. An unknown cost stays null, and such calls are counted separately."""

from datetime import date, timedelta
from typing import Any, get_args

from sqlalchemy import ColumnElement, Select, bindparam, func, literal_column, select

from turnlog.core.schemas.usage import Grouping, UsageRow
from turnlog.core.store.sql import Row, Tx, matching, sql_literal
from turnlog.core.store.tables import charges, daily_spend
from turnlog.util.units import DAY_S, usd

DAY_MS = DAY_S * 1000
FIRST_DAY = date(1970, 1, 1)

_KEYS: dict[Grouping, ColumnElement[Any]] = {
    "day": charges.c.time_ms.op("/")(literal_column(str(DAY_MS))),
    "user": charges.c.user_id,
    "model": charges.c.name,
    "tool": charges.c.name,
}
# An attempt that the provider refused used nothing, so it does not count as unpriced.
_REFUSED = (
    (charges.c.kind == sql_literal("model")) & (charges.c.outcome != sql_literal("ok")) & (charges.c.input_tokens == 0)
)
_SUMS = {
    "calls": func.count(),
    "input_tokens": func.sum(charges.c.input_tokens),
    "cached_tokens": func.sum(charges.c.cached_tokens),
    "output_tokens": func.sum(charges.c.output_tokens),
    "reasoning_tokens": func.sum(charges.c.reasoning_tokens),
    "unpriced_calls": func.count().filter(charges.c.cost_nano_usd.is_(None), ~_REFUSED),
    "estimated_calls": func.count().filter(charges.c.estimated),
}


def _grouped(by: Grouping) -> Select[*tuple[Any, ...]]:
    query = (
        select(_KEYS[by], func.sum(charges.c.cost_nano_usd), *_SUMS.values())
        .where(matching(charges, "org_id"))
        .where(charges.c.time_ms >= bindparam("from_ms"), charges.c.time_ms < bindparam("to_ms"))
        .group_by(_KEYS[by])
    )
    return query.where(charges.c.kind == sql_literal(by)) if by in ("model", "tool") else query


_OF_ORG = {by: _grouped(by) for by in get_args(Grouping)}
_OF_USER = {by: query.where(matching(charges, "user_id")) for by, query in _OF_ORG.items()}
_ORG_SPENT = select(func.sum(daily_spend.c.cost_nano_usd)).where(matching(daily_spend, "org_id", "day"))
_USER_SPENT = _ORG_SPENT.where(matching(daily_spend, "user_id"))


def usage(
    tx: Tx, org_id: str, user_id: str | None, by: Grouping, since: date, until: date
) -> tuple[list[UsageRow], UsageRow]:
    """The rows and their total. Days are in date order, and other groupings have the highest cost first."""
    span = {"from_ms": _number_of(since) * DAY_MS, "to_ms": (_number_of(until) + 1) * DAY_MS}
    groups = tx.all((_OF_ORG if user_id is None else _OF_USER)[by], org_id=org_id, user_id=user_id, **span)
    if by == "day":
        rows = [_row(str(FIRST_DAY + timedelta(group[0])), [group]) for group in sorted(groups)]
    else:
        rows = [_row(group[0], [group]) for group in sorted(groups, key=lambda group: (-(group[1] or 0), group[0]))]
    return rows, _row("total", groups)


def spent_nano_usd(tx: Tx, org_id: str, user_id: str | None, day: date) -> int:
    query = _ORG_SPENT if user_id is None else _USER_SPENT
    return int(tx.value(query, org_id=org_id, user_id=user_id, day=_number_of(day)) or 0)


def _number_of(day: date) -> int:
    return (day - FIRST_DAY).days


def _row(key: str, groups: list[Row]) -> UsageRow:
    # PostgreSQL's sums are decimals.
    costs = [int(group[1]) for group in groups if group[1] is not None]
    sums = {name: sum(int(group[column]) for group in groups) for column, name in enumerate(_SUMS, 2)}
    return UsageRow(key=key, cost_usd=usd(sum(costs) if costs else None), **sums)
