"""A call's amount under one rule, and the totals that include it.

`counts` and `totals` each have `turn`, `thread`, `user_hour`, `user_day`, `org_hour` and `org_day`. `totals` also has
`org_all`, which never resets. Hours and days are rolling. The log records the values that each decision read.

- A count is the number of started calls that the rule covers and that have this call's effect. Reads count only from
  when a rule uses their count.
- Sums use decimal numbers, so 0.1 and 0.2 make 0.3. A negative amount adds nothing. An amount that is not a number
  denies the call, so convert text: `double(args.price)`.
- `amount` and `per` can read any variable except `counts` and `totals`. Changing either expression starts the totals
  again, and changing the rule's name, limit or action does not.
- `7` and `"7"` are the same value of `per`. Other text must match exactly, so normalize it: `args.to.lowerAscii()`. The
  store keeps a hash of each value for good.
- A user's, a thread's and a turn's totals read each call that they include. An organisation's cost does not grow with
  its history.
"""

import math
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

from turnlog.core.store.calls.rule_state import Tallies
from turnlog.core.tools.conditions import Expression, Variables
from turnlog.core.tools.rules import Rule
from turnlog.util.exact_numbers import comparable_float, decimal_of, exact_sum
from turnlog.util.json_text import digest


class Amount(NamedTuple):
    value: int | float
    per: str | None
    #: Rules with the same `amount` and `per` share their totals, so renaming a rule or changing its limit resets none.
    total_key: str

    @classmethod
    def of(cls, rule: Rule, variables: Variables) -> "Amount":
        """Evaluate the rule's `amount` and `per`. Raises ValueError."""
        assert rule.amount
        value = _value_of("amount", rule.amount, variables)
        if type(value) not in (int, float) or not math.isfinite(value):
            raise ValueError("amount: it gives no finite number")
        per = _as_text(_value_of("per", rule.per, variables)) if rule.per else None
        expressions = ["".join((source or "").split()) for source in (rule.info.amount, rule.info.per)]
        return cls(value, per, digest([*expressions, per]))

    @property
    def added(self) -> Decimal:
        """A negative amount adds nothing, or a call could make room under a limit."""
        return max(Decimal(), Decimal(self.value) if isinstance(self.value, int) else decimal_of(self.value))

    def total(self, rule: Rule, tallies: Tallies, name: str) -> int | float:
        """The named total with this amount."""
        return self.added_to(part for tool, part in tallies.totals[self.total_key, name].items() if rule.covers(tool))

    def added_to(self, earlier: Iterable[Decimal]) -> int | float:
        """The sum has the amount's type if it can, because CEL does not mix integers and floats."""
        total = exact_sum([self.added, *earlier])
        is_integer = isinstance(self.value, int) and total == int(total) and total < 2**63
        return int(total) if is_integer else comparable_float(total)


def _value_of(key: str, expression: Expression, variables: Variables) -> Any:
    try:
        return expression.value(variables)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def _as_text(value: Any) -> str:
    """One text for each value of `per`. 7, 7.0 and "7" are the same order, however a tool's schema takes it."""
    if isinstance(value, list):
        return str([_as_text(item) for item in value])
    if value is not None and not isinstance(value, str | int | float):
        raise ValueError("per: it gives no text, number or list of those")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
