"""The ledger of the amounts that rules add up, and its sums by minute, for each user and each organisation.

A claim holds its organisation's lock on counts, and only a claim merges rows of the sums. A result has no such lock, so
it takes an amount back by inserting a negative row, and waits for nobody. Amounts are added up in Python, because
SQLite's sums are floats or overflow.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from sqlalchemy import (
    BigInteger,
    CompoundSelect,
    Select,
    bindparam,
    delete,
    func,
    insert,
    literal_column,
    select,
    union_all,
    update,
)

from turnlog.core.store.sql import Row, Tx, matching, sql_literal
from turnlog.core.store.tables import amount_sums as sums
from turnlog.core.store.tables import amounts
from turnlog.util.exact_numbers import exact_product, exact_sum
from turnlog.util.units import DAY_S

MINUTE_MS = 60_000
#: Older minutes are in no rolling window, so they share one row.
KEPT_APART_MS = DAY_S * 1000 + 2 * MINUTE_MS

#: The `user_id` of an organisation's own sums.
ALL_USERS = ""

_GROUP = ("org_id", "user_id", "total_key", "tool")
_ADD = insert(amounts).inline()
_REMOVE = delete(amounts).where(matching(amounts, "call_id")).returning(*amounts.c[(*_GROUP, "time_ms", "amount")])
_REASSIGN = (
    update(amounts)
    .where(amounts.c.call_id == bindparam("call"), amounts.c.total_key == bindparam("total"))
    .where(amounts.c.user_id == bindparam("old_id"))
    .values(user_id=bindparam("new_id"))
    .returning(*amounts.c["org_id", "total_key", "tool", "amount"])
)
_ADD_SUM = insert(sums).inline()
_TAKE_SUMS = (
    delete(sums)
    .where(matching(sums, *_GROUP), sums.c.minute_ms.between(bindparam("from_ms"), bindparam("to_ms")))
    .returning(sums.c.minute_ms, sums.c.amount)
)
_ALL_AMOUNTS = select(*amounts.c[(*_GROUP, "amount")], func.count()).group_by(*amounts.c[(*_GROUP, "amount")])
_ALL_SUMS = select(*sums.c[(*_GROUP, "amount")], literal_column("1"))


def add(tx: Tx, *, time_ms: int, amount: str, **columns: Any) -> None:
    tx.run(_ADD, **columns, time_ms=time_ms, amount=amount)
    minute_ms = minute_of(time_ms)
    for group in _groups_of(columns[name] for name in _GROUP):
        _merge(tx, group, minute_ms, minute_ms, (minute_ms, amount))
        _merge(tx, group, 0, minute_ms - KEPT_APART_MS)


def remove(tx: Tx, call_id: str) -> None:
    for *names, time_ms, amount in tx.all(_REMOVE, call_id=call_id):
        for group in _groups_of(names):
            tx.run(_ADD_SUM, **group, minute_ms=minute_of(time_ms), removed_call_id=call_id, amount=f"-{amount}")


def reassign(tx: Tx, keys: list[dict[str, Any]], old_id: str, new_id: str) -> None:
    """Give the amounts with these primary keys to another user id. Neither id may make calls any more.

    No rule reads their windows then, so their sums change in the row of the earliest minutes.
    """
    moved = add_up(
        (row[:3], row[3], 1)
        for key in keys
        for row in tx.all(_REASSIGN, call=key["call_id"], total=key["total_key"], old_id=old_id, new_id=new_id)
    )
    for (org_id, total_key, tool), total in moved.items():
        for user_id, amount in (old_id, f"-{total}"), (new_id, str(total)):
            _merge(tx, {"org_id": org_id, "user_id": user_id, "total_key": total_key, "tool": tool}, 0, 0, (0, amount))


def _groups_of(names: Iterable[str]) -> list[dict[str, str]]:
    """The sums that an amount is in: its user's, and its organisation's."""
    own = dict(zip(_GROUP, names, strict=True))
    return [own, own | {"user_id": ALL_USERS}]


def _merge(tx: Tx, group: dict[str, str], from_ms: int, to_ms: int, *new: Row) -> None:
    """Replace these minutes' rows with one. It gets the latest minute, so a clock that is set back lowers no total."""
    if rows := [*tx.all(_TAKE_SUMS, **group, from_ms=from_ms, to_ms=to_ms), *new]:
        total = exact_sum(Decimal(amount) for _, amount in rows)
        tx.run(_ADD_SUM, **group, minute_ms=max(minute for minute, _ in rows), removed_call_id="", amount=str(total))


def minute_of(time_ms: int) -> int:
    return time_ms - time_ms % MINUTE_MS


def using_sums(first_minute: Select[Any], *, of_user: bool) -> CompoundSelect[Any]:
    """A total: the ledger's rows for the window's first minute, and the sums from `whole_from_ms`."""
    is_owners = matching(sums, "user_id") if of_user else sums.c.user_id == sql_literal(ALL_USERS)
    whole_from, until = (bindparam(name, type_=BigInteger) for name in ("whole_from_ms", "until_ms"))
    return union_all(
        first_minute,
        select(sums.c.tool, sums.c.amount, literal_column("1")).where(
            matching(sums, "org_id", "total_key"), is_owners, sums.c.minute_ms.between(whole_from, until)
        ),
        # A call that runs again is in the sums already.
        select(amounts.c.tool, amounts.c.amount, literal_column("-1")).where(
            amounts.c.call_id == bindparam("own_id"),
            matching(amounts, "total_key"),
            amounts.c.time_ms.between(whole_from, until),
        ),
    )


def add_up(rows: Iterable[Row]) -> dict[Any, Decimal]:
    """The sum for each key. A row is a key, an amount, and how many times that counts."""
    parts = defaultdict(list)
    for key, amount, times in rows:
        parts[key].append(exact_product(Decimal(amount), times))
    return {key: exact_sum(numbers) for key, numbers in parts.items()}


def check_sums(tx: Tx) -> Iterator[str]:
    expected = add_up(
        (tuple(group.values()), *row[4:]) for row in tx.all(_ALL_AMOUNTS) for group in _groups_of(row[:4])
    )
    stored = add_up((row[:4], *row[4:]) for row in tx.all(_ALL_SUMS))
    for key in sorted(expected.keys() | stored.keys()):
        if expected.get(key, 0) != stored.get(key, 0):
            yield f"a sum of the amounts of {key[3]} in {key[0]} is not the ledger's"
