"""Budget arithmetic, without I/O: what a call needs, the state of each limit, and how much the call is granted.

A call that would fit without other running calls waits, for up to half of the turn's remaining time. One that fits with
less output has its output limit lowered, down to 256 tokens (2,048 with reasoning). A crashed server's reservation
counts until its turn resumes or reaches its deadline.

If nothing fits, not even an answer without tools, the server writes one that lists the tools' results.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import ceil
from typing import NamedTuple

from turnlog.core.identity.outsiders import Outsiders, channel_of, is_unverified
from turnlog.core.log.events import TurnLimited
from turnlog.core.models.messages import Quote
from turnlog.core.store.budget.reservations import Reservation, Scope, next_day_ms
from turnlog.util.timestamps import now_ms, rfc3339
from turnlog.util.units import format_usd, nano_usd

CONVERGE_AT_PERCENT = 75
KEPT_FOR_ANSWER_PERCENT = 20

ZERO, ONE = Fraction(0), Fraction(1)

_LABELS = {
    "turn": "this turn's budget",
    "user": "your budget for today",
    "org": "the organisation's budget for today",
    "outsiders": "the channel's budget for today",
    "unverified": "the channel's budget for unverified senders for today",
}


class BudgetDemand(NamedTuple):
    """A call's demand: `wanted` units, and at least `least`. Without a `quote`, the units are unpriced tokens."""

    about: Reservation
    quote: Quote | None
    wanted: int
    least: int
    #: The call may use the part of the budget that is kept for the answer.
    is_answer: bool = False
    #: Return `RunningLow` in place of a grant if the budget is nearly spent.
    warn_if_low: bool = False

    @classmethod
    def of_tool(
        cls, call_id: str, tool: str, most_nano_usd: int, least_nano_usd: int, *, is_answer: bool
    ) -> "BudgetDemand":
        about = Reservation(charge_id=call_id, kind="tool", name=tool)
        return cls(about=about, quote=Quote(0, ONE), wanted=most_nano_usd, least=least_nano_usd, is_answer=is_answer)

    def cost_against(self, scope: Scope) -> tuple[int, Fraction]:
        """What the call counts against a limit: a fixed amount, and an amount per unit."""
        if scope == "turn_tokens":
            return self.about.input_tokens, ONE
        if self.quote:
            return self.quote.input_nano_usd, self.quote.nano_usd_per_output_token
        # The model's server may still report a cost, so some money must be left.
        return 1, ZERO

    def reservation(self, units: int, expires_ms: int) -> Reservation:
        if self.quote is None:
            return self.about._replace(unpriced_tokens=self.about.input_tokens + units, expires_ms=expires_ms)
        most = self.quote.input_nano_usd + ceil(self.quote.nano_usd_per_output_token * units)
        return self.about._replace(nano_usd=most, input_nano_usd=self.quote.input_nano_usd, expires_ms=expires_ms)


class Limit(NamedTuple):
    """A configured limit. `amount` is in billionths of a dollar, or in tokens for `turn_tokens`."""

    scope: Scope
    setting: str
    amount: int

    def __str__(self) -> str:
        if self.scope == "turn_tokens":
            return f"this turn's {self.amount:,} tokens on a model with no price ({self.setting})"
        return f"{_LABELS[self.scope]} of {format_usd(self.amount)} ({self.setting})"


def outside_limits(user_id: str, outsiders: Outsiders) -> list[Limit]:
    """The daily limits of an outside user."""
    section, day_usd = f"channels.{channel_of(user_id)}", outsiders.day_usd
    share = Limit("unverified", f"{section}.unverified_share", nano_usd(day_usd * outsiders.unverified_share))
    return [
        Limit("user", f"{section}.user_day_usd", nano_usd(outsiders.user_day_usd)),
        *([share] if is_unverified(user_id) else []),
        Limit("outsiders", f"{section}.day_usd", nano_usd(day_usd)),
    ]


class Meter(NamedTuple):
    """A limit's current state, and the call's cost against it: `fixed`, plus `each` per granted unit."""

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
        """The most that this turn can have spent under the limit when it ends."""
        return self.spent_by_turn + self.left

    @property
    def available_for_work(self) -> int:
        left = self.left
        return (100 * left - (self.spent_by_turn + left) * KEPT_FOR_ANSWER_PERCENT) // 100

    def units_within(self, available: int, most: int) -> int:
        # Integer arithmetic is as exact as fractions, and many times faster.
        price, per_units = self.each.as_integer_ratio()
        if price * most <= (max(available, 0) - self.fixed) * per_units:
            return most
        return (available - self.fixed) * per_units // price if price else 0


@dataclass(slots=True)
class Granted:
    units: int
    #: The limit that reduced the grant below what was wanted.
    lowered_by: Limit | None = None


@dataclass(frozen=True, slots=True)
class Blocked:
    """The call must wait: only other calls' reservations prevent the grant."""

    limit: Limit


@dataclass(frozen=True, slots=True)
class Insufficient:
    """Too little is left for the call's minimum."""

    limit: Limit


@dataclass(frozen=True, slots=True)
class RunningLow:
    limit: Limit


BudgetDecision = Granted | Blocked | Insufficient | RunningLow


def decide(meters: Sequence[Meter], wanted: int, least: int, *, is_answer: bool, warn_if_low: bool) -> BudgetDecision:
    """Decide on a demand. Units are a model's output tokens, or billionths of a dollar for a tool."""
    amounts = [meter.left if is_answer else meter.available_for_work for meter in meters]
    affordable = [meter.units_within(available, wanted) for meter, available in zip(meters, amounts, strict=True)]
    units = min(affordable, default=wanted)
    tightest = meters[affordable.index(units)].limit if units < wanted else None
    if tightest and units < least:
        return Insufficient(tightest)
    for meter in meters:
        if warn_if_low and meter.spent_by_turn and 100 * meter.spent_by_turn >= meter.allowance * CONVERGE_AT_PERCENT:
            return RunningLow(meter.limit)
    for meter, available in zip(meters, amounts, strict=True):
        if meter.reserved and meter.units_within(available - meter.reserved, units) < units:
            return Blocked(meter.limit)
    return Granted(units, tightest)


def running_low(limit: Limit) -> TurnLimited:
    message = f"Little is left of {limit}."
    return TurnLimited(must="converge", reason="budget_exhausted", message=message, limit=limit.setting)


def exhausted(limit: Limit) -> TurnLimited:
    message, resets_at = f"Too little is left of {limit} to go on.", None
    if limit.scope in ("user", "outsiders", "unverified", "org"):
        message, resets_at = f"{message} It resets at 00:00 UTC.", rfc3339(next_day_ms(now_ms()))
    return TurnLimited(
        must="answer", reason="budget_exhausted", message=message, limit=limit.setting, resets_at=resets_at
    )
