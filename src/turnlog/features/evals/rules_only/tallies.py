"""The counts and totals that a rule would have read when a recorded call was decided.

They are added up from the started calls, as if the rule had always been there. A total, or a count of reads, that the
rules of the time already kept starts where it started then.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cache
from itertools import accumulate
from operator import attrgetter, itemgetter
from typing import NamedTuple

from turnlog.core.store.calls.rule_state import NEVER_MS, TOTALS
from turnlog.core.tools.amounts import Amount
from turnlog.core.tools.rules import Rule
from turnlog.features.evals.rules_only.records import Gap, Position, RecordedDecision, Records, Scope, Start, Trace
from turnlog.util.exact_numbers import decimal_of, exact_add, exact_sum

_ONE = Decimal(1)
_SCOPE_IN = {name: attrgetter(*window.columns) for name, window in TOTALS.items()}


class _Entry(NamedTuple):
    """What one started call adds."""

    start: Start
    #: A total's key, or "" in a count. None if the amount is not known.
    key: str | None
    amount: Decimal
    #: The rules of the time added it too.
    was_kept: bool


class _Timeline:
    """A sum that changes over time."""

    def __init__(self, changes: list[tuple[Position, Decimal]]) -> None:
        changes.sort(key=itemgetter(0))
        self._changes, self._positions = changes, [position for position, _ in changes]
        self._sums = [*accumulate((change for _, change in changes), exact_add, initial=Decimal())]

    def before(self, position: Position) -> Decimal:
        return self._sums[bisect_left(self._positions, position)]

    def others(self, first: Position, end: Position, thread_key: int) -> list[Decimal]:
        """The changes in that span that are not those of this thread, whose order the log gives."""
        span = self._changes[bisect_left(self._positions, first) : bisect_left(self._positions, end)]
        return [change for position, change in span if position.thread_key != thread_key]


_EMPTY = _Timeline([])


class _Series:
    """The entries of one count or total, in every scope."""

    def __init__(self, entries: Iterable[_Entry], hidden: Iterable[Start] = ()) -> None:
        """The amounts of the `hidden` calls are not known, and neither is whether the rules of the time added them."""
        self._entries = sorted(entries, key=attrgetter("start.position"))
        self._hidden = [_Entry(start, None, _ONE, False) for start in hidden]
        first = next((n for n, entry in enumerate(self._entries) if entry.was_kept), len(self._entries))
        self.has_unknown = bool(self._hidden) or any(entry.key is None for entry in self._entries)
        #: The entries from this one on were made while the rules of the time kept the sum.
        self._first_kept = first
        self._timelines: dict[tuple[str, int], dict[tuple[object, str | None], _Timeline]] = {}

    def was_kept_at(self, position: Position, *, has_reading: bool) -> bool:
        """Between the last call that was not added and the first that was, a reading shows that the rule was there."""
        if self._first_kept == len(self._entries):
            return False
        if has_reading:
            return self._first_kept == 0 or position > self._entries[self._first_kept - 1].start.position
        return position >= self._entries[self._first_kept].start.position

    def timeline(self, window: str, scope: Scope, key: str | None, *, was_kept: bool) -> _Timeline:
        if (name := (window, self._first_kept if was_kept else 0)) not in self._timelines:
            self._timelines[name] = self._build(*name)
        return self._timelines[name].get((_SCOPE_IN[window](scope), key), _EMPTY)

    def _build(self, window: str, first: int) -> dict[tuple[object, str | None], _Timeline]:
        length_ms, scope_of = TOTALS[window].length_ms, _SCOPE_IN[window]
        changes: dict[tuple[object, str | None], list[tuple[Position, Decimal]]] = defaultdict(list)
        for start, key, amount, _ in (*self._entries[first:], *self._hidden):
            own, end = changes[scope_of(start.scope), key], start.retracted
            own.append((start.position, amount))
            if length_ms:
                expiry = Position(start.position.time_ms + length_ms)
                end = min(end, expiry) if end else expiry
            if end:
                own.append((end, amount.copy_negate()))
        return {name: _Timeline(own) for name, own in changes.items()}


class _GapIndex:
    """Finds whether a window overlaps a gap."""

    def __init__(self, gaps: list[Gap]) -> None:
        self._gaps = sorted(gaps, key=attrgetter("from_ms"))
        #: For each scope: when its gaps begin, and the latest end up to each.
        self._spans: dict[tuple[str, Trace | None], dict[object, tuple[list[int], list[int]]]] = {}

    def overlaps(self, window: str, scope: Scope, time_ms: int, needed: Trace | None) -> bool:
        """A gap does not count if the ledgers hold the `needed` trace of its calls. With None, no trace is enough."""
        return self._any_between(window, scope, time_ms - (TOTALS[window].length_ms or NEVER_MS), time_ms, needed)

    def covers(self, window: str, scope: Scope, time_ms: int) -> bool:
        """Whether a call that was not read may have started earlier, and still been running then."""
        return self._any_between(window, scope, time_ms - 1, time_ms - 1, None)

    def _any_between(self, window: str, scope: Scope, since_ms: int, time_ms: int, needed: Trace | None) -> bool:
        if (window, needed) not in self._spans:
            self._spans[window, needed] = self._build(window, needed)
        if not (spans := self._spans[window, needed]):
            return False
        for name in {_SCOPE_IN[window](scope), _SCOPE_IN[window](scope._replace(user_id=""))} & spans.keys():
            starts, ends = spans[name]
            if (begun := bisect_right(starts, time_ms)) and ends[begun - 1] > since_ms:
                return True
        return False

    def _build(self, window: str, needed: Trace | None) -> dict[object, tuple[list[int], list[int]]]:
        spans: dict[object, tuple[list[int], list[int]]] = {}
        for gap in (gap for gap in self._gaps if needed is None or gap.trace < needed):
            name = _SCOPE_IN[window](Scope(gap.org_id, gap.user_id, gap.thread_key, gap.turn_id))
            starts, ends = spans.setdefault(name, ([], []))
            starts.append(gap.from_ms)
            ends.append(max([gap.until_ms, *ends[-1:]]))
        return spans


class TallyHistory:
    """Gives a rule's counts and totals without the call itself. Each is None if it is not known."""

    def __init__(
        self, records: Records, amount_of: Callable[[Rule, RecordedDecision], Amount | None], draft_name: str | None
    ) -> None:
        """`amount_of` gives None for an unknown amount. The rule `draft_name` gets no hidden call's amount."""
        self._records, self._amount_of, self._draft_name = records, amount_of, draft_name
        self._gaps = _GapIndex(records.gaps)
        self._series: dict[tuple[object, ...], _Series] = {}

    def count(self, rule: Rule, window: str, decision: RecordedDecision) -> int | None:
        read = decision.readings.counts.get(rule.info.name, {}).get(window) if decision.readings else None
        series, reading = self._counts(rule, decision.spec.effect), None if read is None else Decimal(read)
        was_kept = series.was_kept_at(decision.position, has_reading=read is not None)
        count = self._sum(series, window, decision, "", reading, was_kept)
        return None if count is None else int(count)

    def total(self, rule: Rule, window: str, decision: RecordedDecision, amount: Amount) -> Decimal | None:
        read = decision.readings.totals.get(rule.info.name, {}).get(window) if decision.readings else None
        series, reading = self._totals(rule), None
        if read is not None and rule.info.name != self._draft_name:
            reading = exact_add(decimal_of(read), amount.added.copy_negate())
        was_kept = series.was_kept_at(decision.position, has_reading=read is not None)
        return self._sum(series, window, decision, amount.total_key, reading, was_kept)

    def _sum(
        self,
        series: _Series,
        window: str,
        decision: RecordedDecision,
        key: str,
        reading: Decimal | None,
        was_kept: bool,
    ) -> Decimal | None:
        """`reading` is that of a rule with the same name, which may have been another rule."""
        position, is_total = decision.position, bool(key)
        timeline = series.timeline(window, decision.scope, key, was_kept=was_kept)
        value = timeline.before(position)
        if was_kept and reading == value:
            return value
        if reading is not None and (was_kept or not is_total):
            # Other threads may have started calls between the reading and its event.
            first, end = Position(decision.earliest_ms), Position(position.time_ms + 1)
            earlier = [change.copy_negate() for change in timeline.others(first, position, position.thread_key)]
            doubtful = [*earlier, *timeline.others(position, end, position.thread_key)]
            lowest = exact_sum([value, *(change for change in doubtful if change < 0)])
            highest = exact_sum([value, *(change for change in doubtful if change > 0)])
            if lowest <= reading <= highest and was_kept:
                return reading
            # The ledger lacks a deleted call that had no effect, though it counted while it ran.
            if (
                reading > highest
                and not is_total
                and self._gaps.overlaps(window, decision.scope, position.time_ms, None)
            ):
                return None
        has_unknown = (
            series.has_unknown and series.timeline(window, decision.scope, None, was_kept=was_kept).before(position) > 0
        )
        is_counted = was_kept or decision.spec.effect != "read"
        needed = Trace.AMOUNTS if is_total and was_kept else Trace.COUNTS if is_counted else None
        if has_unknown or self._gaps.overlaps(window, decision.scope, position.time_ms, needed):
            return None
        # The ledgers drop a call that had no effect, though it counted while it ran.
        if self._gaps.covers(window, decision.scope, position.time_ms):
            return None
        if decision.verdict.action == "allow":
            return value
        # A call that was stopped at a limit came after the others of its millisecond.
        return exact_sum([value, *timeline.others(position, Position(position.time_ms + 1), position.thread_key)])

    def _counts(self, rule: Rule, effect: str) -> _Series:
        if (name := (rule.info.tool, effect)) not in self._series:
            starts = (start for start in self._starts_under(rule) if start.effect == effect)
            self._series[name] = _Series(_Entry(start, "", _ONE, start.was_counted) for start in starts)
        return self._series[name]

    def _totals(self, rule: Rule) -> _Series:
        is_draft = rule.info.name == self._draft_name
        if (name := (rule.info.tool, rule.info.amount, rule.info.per, is_draft)) not in self._series:
            self._series[name] = self._amounts(rule, is_draft)
        return self._series[name]

    def _starts_under(self, rule: Rule) -> list[Start]:
        covers = cache(rule.covers)
        return [start for start in self._records.starts.values() if covers(start.tool)]

    def _amounts(self, rule: Rule, is_draft: bool) -> _Series:
        entries, unread, hidden, keys = [], [], [], set()
        for start in self._starts_under(rule):
            if amount := start.decision and self._amount_of(rule, start.decision):
                keys.add(amount.total_key)
                if added := start.amounts.get(amount.total_key) or amount.added:
                    entries.append(_Entry(start, amount.total_key, Decimal(added), amount.total_key in start.amounts))
            elif is_draft and start.is_hidden and start.amounts:
                hidden.append(start)
            else:
                unread.append(start)
        # The ledger has the amounts of the time under their keys, which do not show the rule that they belong to.
        decisions = (one for call in self._records.calls for one in call.decisions if rule.covers(one.spec.name))
        stopped = (self._amount_of(rule, one) for one in decisions if one.verdict.action != "allow")
        keys.update(amount.total_key for amount in (stopped if unread else ()) if amount)
        for start in unread:
            entries += [_Entry(start, key, Decimal(start.amounts[key]), True) for key in keys & start.amounts.keys()]
        kept = [entry.start.position for entry in entries if entry.was_kept]
        first, last = min(kept, default=Position(NEVER_MS)), max(kept, default=Position(0))
        unknown = (start for start in unread if not (start.amounts and first <= start.position <= last))
        return _Series([*entries, *(_Entry(start, None, _ONE, False) for start in unknown)], hidden)
