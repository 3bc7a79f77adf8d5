"""The queue of notifications. Any process may take from it, and a conditional write gives each row to one at a time."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, delete, insert, select, update

from turnlog.core.store.sql import Tx, given, matching
from turnlog.features.notifications.tables import outbox
from turnlog.util.ids import new_id, now_ms


class Delivery(NamedTuple):
    webhook_id: str
    body: bytes
    #: The number of attempts that have started. It also tells one lease from the next.
    tries: int


_DUE_BY = matching(outbox, "address") & (outbox.c.due_ms <= bindparam("by_ms"))
_ADD = insert(outbox).inline()
_DUE = select(*outbox.c[Delivery._fields]).where(_DUE_BY).order_by(outbox.c.due_ms).limit(bindparam("limit"))
_UNCHANGED = matching(outbox, "webhook_id") & (outbox.c.tries == bindparam("known_tries"))
_POSTPONE = update(outbox).where(_UNCHANGED).values(given("due_ms"))
_CLAIM = _POSTPONE.where(outbox.c.due_ms <= bindparam("by_ms")).values(tries=outbox.c.tries + 1)
_REMOVE = delete(outbox).where(matching(outbox, "webhook_id"))
_GIVE_UP = delete(outbox).where(_UNCHANGED)
_OVERDUE_ADDRESSES = select(outbox.c.address).where(outbox.c.due_ms <= bindparam("by_ms")).distinct()
_DROP = delete(outbox).where(_DUE_BY)
_IS_LATER = outbox.c.due_ms > bindparam("than_ms")
_ANY_LATER = select(outbox.c.webhook_id).where(_IS_LATER).limit(1)
_BRING_FORWARD = update(outbox).where(_IS_LATER).values(given("due_ms"))


def add(tx: Tx, address: str, thread_key: int, body: bytes) -> None:
    tx.run(_ADD, webhook_id=new_id("msg"), address=address, thread_key=thread_key, body=body, tries=0, due_ms=now_ms())


def due(tx: Tx, address: str, limit: int) -> list[Delivery]:
    return [Delivery(*row) for row in tx.all(_DUE, address=address, by_ms=now_ms(), limit=limit)]


def claim(tx: Tx, seen: Sequence[Delivery], for_s: float) -> list[Delivery]:
    """Lease the rows that no other process has taken since the read. Sorting gives all processes one lock order."""
    times = {"by_ms": now_ms(), "due_ms": _in(for_s)}
    won = [one for one in sorted(seen) if tx.run(_CLAIM, **_as_known(one), **times)]
    return [one._replace(tries=one.tries + 1) for one in won]


def postpone(tx: Tx, claimed: Delivery, wait_s: float) -> None:
    tx.run(_POSTPONE, **_as_known(claimed), due_ms=_in(wait_s))


def give_up(tx: Tx, claimed: Delivery) -> bool:
    """Delete the row. False if another process now has the lease, or the row was deleted with its thread."""
    return bool(tx.run(_GIVE_UP, **_as_known(claimed)))


def remove(tx: Tx, delivered: Delivery) -> None:
    tx.run(_REMOVE, webhook_id=delivered.webhook_id)


def overdue_addresses(tx: Tx, by_s: float, *, besides: Collection[str]) -> list[str]:
    return [address for (address,) in tx.all(_OVERDUE_ADDRESSES, by_ms=_in(-by_s)) if address not in besides]


def drop_overdue(tx: Tx, address: str, by_s: float) -> int:
    return tx.run(_DROP, address=address, by_ms=_in(-by_s))


def has_later_than(tx: Tx, seconds: float) -> bool:
    return tx.one(_ANY_LATER, than_ms=_in(seconds)) is not None


def bring_forward(tx: Tx, later_than_s: float) -> None:
    tx.run(_BRING_FORWARD, than_ms=_in(later_than_s), due_ms=now_ms())


def _as_known(delivery: Delivery) -> dict[str, object]:
    return {"webhook_id": delivery.webhook_id, "known_tries": delivery.tries}


def _in(seconds: float) -> int:
    return now_ms() + round(seconds * 1000)
