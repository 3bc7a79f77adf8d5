"""Money set aside for calls in flight, and how a caller's limits stand. The ledger settles each reservation."""

from collections.abc import Collection
from typing import Any, Literal, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, bindparam, cast, delete, func, insert, select

from turnlog.core.log.events import ModelCallFailed
from turnlog.core.models.messages import Usage
from turnlog.core.schemas.threads import ErrorInfo
from turnlog.core.store.sql import Tx, matching, word
from turnlog.core.store.tables import charges, daily_spend, jobs, reservations
from turnlog.util.ids import now_ms
from turnlog.util.units import DAY_S

Scope = Literal["turn", "turn_tokens", "user", "org"]
Purpose = Literal["reply", "summary"]

CUT_OFF = ErrorInfo(code="interrupted", message="The server stopped while the model was being asked.")


def _total(amount: ColumnElement[Any], *where: ColumnElement[bool]) -> ColumnElement[int]:
    return select(cast(func.coalesce(func.sum(amount), 0), BigInteger)).where(*where).scalar_subquery()


def _reserved(amount: ColumnElement[Any], *scope: str) -> ColumnElement[int]:
    # A turn has one call in flight that costs money, so a reservation of its own can only be a stale one.
    others = reservations.c.turn_id != bindparam("turn_id")
    return _total(amount, matching(reservations, *scope), others, reservations.c.expires_ms > bindparam("now_ms"))


def _held(*scope: str) -> ColumnElement[int]:
    """A job may run for hours, so nobody waits for it: the most that it can cost counts as spent until it reports."""
    return _total(jobs.c.max_nano_usd, matching(jobs, *scope), jobs.c.held_until_ms > bindparam("now_ms"))


_OF_TURN = matching(charges, "root_turn_id")
_UNPRICED = _OF_TURN & charges.c.cost_nano_usd.is_(None)
# Both sums in one statement: between two, a call could settle and be missed by both.
_STANDING = {
    "turn": select(
        _total(charges.c.cost_nano_usd, _OF_TURN) + _held("root_turn_id"),
        _reserved(reservations.c.nano_usd, "root_turn_id"),
    ),
    "turn_tokens": select(
        _total(charges.c.input_tokens + charges.c.output_tokens, _UNPRICED),
        _reserved(reservations.c.unpriced_tokens, "root_turn_id"),
    ),
    "user": select(
        _total(daily_spend.c.cost_nano_usd, matching(daily_spend, "org_id", "day", "user_id"))
        + _held("org_id", "user_id"),
        _reserved(reservations.c.nano_usd, "org_id", "user_id"),
    ),
    "org": select(
        _total(daily_spend.c.cost_nano_usd, matching(daily_spend, "org_id", "day")) + _held("org_id"),
        _reserved(reservations.c.nano_usd, "org_id"),
    ),
}
_INSERT = insert(reservations).inline()
_RELEASE = delete(reservations).where(matching(reservations, "turn_id"))
_HELD_BY = select(reservations.c.charge_id).where(matching(reservations, "turn_id"))
_FOR_TOOL = select(reservations.c.nano_usd).where(
    matching(reservations, "turn_id"), reservations.c.kind == word("tool")
)
_OPEN_TRIES = select(*reservations.c["charge_id", "name", "purpose", "input_tokens", "input_nano_usd"]).where(
    matching(reservations, "turn_id"), reservations.c.kind == word("model")
)


class Payer(NamedTuple):
    org_id: str
    user_id: str
    turn_id: str
    root_turn_id: str


class Reservation(NamedTuple):
    charge_id: str
    kind: Literal["model", "tool"]
    name: str
    purpose: Purpose | None = None
    nano_usd: int = 0
    unpriced_tokens: int = 0
    #: What is charged if the process dies in the call.
    input_tokens: int = 0
    input_nano_usd: int | None = None
    #: By then its turn has run out of time, so it holds nobody up even if no process ever comes back for it.
    expires_ms: int = 0


class Standing(NamedTuple):
    spent: int
    reserved: int


def day_of(time_ms: int) -> int:
    return time_ms // (DAY_S * 1000)


def standing(tx: Tx, payer: Payer, scope: Scope) -> Standing:
    time_ms = now_ms()
    (row,) = tx.all(_STANDING[scope], **payer._asdict(), day=day_of(time_ms), now_ms=time_ms)
    return Standing(*row)


def held_for_tool(tx: Tx, turn_id: str) -> int:
    return tx.value(_FOR_TOOL, turn_id=turn_id) or 0


def lock(tx: Tx, payer: Payer, scopes: Collection[Scope]) -> None:
    """Those who reserve against one limit take turns, so that two cannot both get the last of it."""
    # The widest limit covers the others: a turn and its steps have one user.
    names = [payer.org_id, payer.user_id, payer.root_turn_id][: 1 if "org" in scopes else 2 if "user" in scopes else 3]
    tx.lock("budget", *names)


def put(tx: Tx, payer: Payer, reservation: Reservation) -> None:
    release(tx, payer.turn_id)
    tx.run(_INSERT, **payer._asdict(), **reservation._asdict())


def is_held_by(tx: Tx, turn_id: str) -> bool:
    return tx.one(_HELD_BY, turn_id=turn_id) is not None


def release(tx: Tx, turn_id: str) -> int:
    """How many there were."""
    return tx.run(_RELEASE, turn_id=turn_id)


def cut_off(tx: Tx, turn_id: str) -> list[ModelCallFailed]:
    """The event that settles a try whose runner is gone. Its input was most likely billed; its output is not known."""
    return [
        ModelCallFailed(
            message_id=message_id,
            model=name,
            for_summary=purpose == "summary",
            error=CUT_OFF,
            usage=Usage(tokens, cost_nano_usd=cost, unpriced_tokens=tokens * (cost is None), estimated=True),
        )
        for message_id, name, purpose, tokens, cost in tx.all(_OPEN_TRIES, turn_id=turn_id)
    ]
