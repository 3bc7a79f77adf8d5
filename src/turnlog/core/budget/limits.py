"""What a call asks of the budget.

MERGED: What a call may have, given how each of its limits stands. No I/O.

MERGED: The events that tell a turn of its limit."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import ceil
from typing import NamedTuple

from turnlog.core.log.events import TurnLimited
from turnlog.core.models.messages import Quote
from turnlog.core.store.budget.reservations import Reservation, Scope
from turnlog.util.units import in_dollars

NOTHING, ONE = Fraction(0), Fraction(1)


class Need(NamedTuple):
    """It wants `wanted` units and can do with `least`. With no `quote`, the units are tokens that have no price."""

    about: Reservation
    quote: Quote | None
    wanted: int
    least: int
    #: It may use what is kept for the answer.
    is_answer: bool = False
    #: It would rather hear that money is running low than be granted.
    warns: bool = False

    @classmethod
    def of_tool(cls, call_id: str, tool: str, most_nano_usd: int, least_nano_usd: int, *, is_answer: bool) -> "Need":
        about = Reservation(charge_id=call_id, kind="tool", name=tool)
        return cls(about=about, quote=Quote(0, ONE), wanted=most_nano_usd, least=least_nano_usd, is_answer=is_answer)

    def takes_of(self, scope: Scope) -> tuple[int, Fraction]:
        """The fixed part, and the part for each unit."""
        if scope == "turn_tokens":
            return self.about.input_tokens, ONE
        if self.quote:
            return self.quote.input_nano_usd, self.quote.nano_usd_per_output_token
        # Its server may report a cost afterwards, so there must be something left.
        return 1, NOTHING

    def reservation(self, units: int, expires_ms: int) -> Reservation:
        if self.quote is None:
            return self.about._replace(unpriced_tokens=self.about.input_tokens + units, expires_ms=expires_ms)
        most = self.quote.input_nano_usd + ceil(self.quote.nano_usd_per_output_token * units)
        return self.about._replace(nano_usd=most, input_nano_usd=self.quote.input_nano_usd, expires_ms=expires_ms)


CONVERGE_AT_PERCENT = 75
KEPT_FOR_ANSWER_PERCENT = 20

_WHOSE = {"turn": "this turn's budget", "user": "your budget for today", "org": "the organisation's budget for today"}


@dataclass(frozen=True, slots=True)
class Limit:
    """In billionths of a dollar; for `turn_tokens`, in tokens."""

    scope: Scope
    setting: str
    amount: int

    def __str__(self) -> str:
        if self.scope == "turn_tokens":
            return f"this turn's {self.amount:,} tokens on a model with no price ({self.setting})"
        return f"{_WHOSE[self.scope]} of {in_dollars(self.amount)} ({self.setting})"


class Meter(NamedTuple):
    """A limit as it stands, and what the call would take of it: `fixed`, and `each` for each unit that it gets."""

    limit: Limit
    spent: int
    spent_by_turn: int
    reserved: int = 0
    fixed: int = 0
    each: Fraction = Fraction(0)

    @property
    def left(self) -> int:
        return max(0, self.limit.amount - self.spent)

    @property
    def allowance(self) -> int:
        """All that this turn can have had of the limit by its end."""
        return self.spent_by_turn + self.left

    @property
    def room_for_work(self) -> int:
        left = self.left
        return (100 * left - (self.spent_by_turn + left) * KEPT_FOR_ANSWER_PERCENT) // 100

    def units_within(self, room: int, most: int) -> int:
        # As exact as arithmetic on fractions, and many times quicker.
        price, per_units = self.each.as_integer_ratio()
        if price * most <= (max(room, 0) - self.fixed) * per_units:
            return most
        return (room - self.fixed) * per_units // price if price else 0


@dataclass(frozen=True, slots=True)
class Granted:
    units: int
    #: The limit for which it got less than it wanted.
    lowered_by: Limit | None = None


@dataclass(frozen=True, slots=True)
class Blocked:
    """By others' reservations alone."""

    limit: Limit


@dataclass(frozen=True, slots=True)
class Short:
    limit: Limit


@dataclass(frozen=True, slots=True)
class RunningLow:
    limit: Limit


Outcome = Granted | Blocked | Short | RunningLow


def decide(meters: Sequence[Meter], wanted: int, least: int, *, is_answer: bool, warns: bool) -> Outcome:
    """Units are a model's output tokens, or a tool's billionths of a dollar. With `warns`, RunningLow is possible."""
    rooms = [meter.left if is_answer else meter.room_for_work for meter in meters]
    affordable = [meter.units_within(room, wanted) for meter, room in zip(meters, rooms, strict=True)]
    units = min(affordable, default=wanted)
    tightest = meters[affordable.index(units)].limit if units < wanted else None
    if tightest and units < least:
        return Short(tightest)
    for meter in meters:
        if warns and meter.spent_by_turn and 100 * meter.spent_by_turn >= meter.allowance * CONVERGE_AT_PERCENT:
            return RunningLow(meter.limit)
    for meter, room in zip(meters, rooms, strict=True):
        if meter.reserved and meter.units_within(room - meter.reserved, units) < units:
            return Blocked(meter.limit)
    return Granted(units, tightest)


def running_low(limit: Limit) -> TurnLimited:
    message = f"Little is left of {limit}."
    return TurnLimited(must="converge", reason="budget_exhausted", message=message, limit=limit.setting)


def exhausted(limit: Limit) -> TurnLimited:
    message = f"Too little is left of {limit} to go on."
    return TurnLimited(must="answer", reason="budget_exhausted", message=message, limit=limit.setting)
