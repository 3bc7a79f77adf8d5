"""The stored state that tool rules read: counts and totals of started calls, and an organisation's disabled tools.

Hours and days are rolling windows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from sqlalchemy import ClauseElement, Select, Table, bindparam, delete, func, select

from turnlog.core.identity.caller import Caller
from turnlog.core.store import audit
from turnlog.core.store.calls import amount_ledger
from turnlog.core.store.sql import Row, Tx, matching, upsert
from turnlog.core.store.tables import amounts, counts, disabled_tools
from turnlog.util.timestamps import now_ms

HOUR_MS = 3_600_000
NEVER_MS = 2**62


class Window(NamedTuple):
    """Which calls a count or a total includes: those that share these columns with the call, for this long."""

    columns: tuple[str, ...]
    length_ms: int | None = None


COUNTS = {
    "turn": Window(("thread_key", "turn_id")),
    "thread": Window(("thread_key",)),
    "user_hour": Window(("org_id", "user_id"), HOUR_MS),
    "user_day": Window(("org_id", "user_id"), 24 * HOUR_MS),
    "org_hour": Window(("org_id",), HOUR_MS),
    "org_day": Window(("org_id",), 24 * HOUR_MS),
}
TOTALS = COUNTS | {"org_all": Window(("org_id",))}


class CallScope(NamedTuple):
    """The call that counts and totals are read for, and its root turn. A call that runs again is in them already."""

    caller: Caller
    effect: str
    thread_key: int = 0
    turn_id: str = ""
    call_id: str = ""


@dataclass(frozen=True, slots=True)
class Tallies:
    """The counts and totals of other calls. Each is split by tool, since each rule covers its own tools."""

    #: By the window's name.
    counts: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    #: By the total's key and the window's name.
    totals: Mapping[tuple[str, str], Mapping[str, Decimal]] = field(default_factory=dict)


def _grouped(table: Table, window: Window, kind: str, *groups: str, until: str = "until_ms") -> Select[Any]:
    return (
        select(*table.c[groups], func.count())
        .where(matching(table, kind, *window.columns), table.c.call_id != bindparam("own_id"))
        .where(table.c.time_ms > bindparam("since_ms"), table.c.time_ms < bindparam(until))
        .group_by(*table.c[groups])
    )


def _amounts_in(window: Window) -> ClauseElement:
    if "org_id" not in window.columns:
        return _grouped(amounts, window, "total_key", "tool", "amount")
    first_minute = _grouped(amounts, window, "total_key", "tool", "amount", until="whole_from_ms")
    return amount_ledger.using_sums(first_minute, of_user="user_id" in window.columns)


def _counts_in(window: Window) -> ClauseElement:
    if "org_id" not in window.columns:
        return _grouped(counts, window, "effect", "tool")
    # It steps from tool to tool in the index, and counts a range for each. Grouping would sort the whole window.
    is_included = matching(counts, "effect", *window.columns)
    first = select(func.min(counts.c.tool).label("tool")).where(is_included)
    tools = first.cte("tools", recursive=True)
    following = first.where(counts.c.tool > tools.c.tool).correlate(tools).scalar_subquery()
    tools = tools.union_all(select(following).select_from(tools).where(tools.c.tool.is_not(None)))
    calls = (
        select(func.count())
        .where(is_included, counts.c.tool == tools.c.tool)
        .where(counts.c.time_ms > bindparam("since_ms"), counts.c.time_ms < bindparam("until_ms"))
        .correlate(tools)
    )
    own = calls.where(counts.c.call_id == bindparam("own_id"))
    return select(tools.c.tool, calls.scalar_subquery() - own.scalar_subquery())


_COUNT = {name: _counts_in(window) for name, window in COUNTS.items()}
_AMOUNTS = {name: _amounts_in(window) for name, window in TOTALS.items()}
_DISABLED = select(disabled_tools.c.tool).where(matching(disabled_tools, "org_id"))
_DISABLE = upsert(disabled_tools).on_conflict_do_nothing()
_ENABLE = delete(disabled_tools).where(matching(disabled_tools, "org_id", "tool"))


def tally(tx: Tx, scope: CallScope, count_names: frozenset[str], total_names: frozenset[tuple[str, str]]) -> Tallies:
    """Read the named counts and totals, without the call itself."""
    owner = {"org_id": scope.caller.org_id, "user_id": scope.caller.user_id}
    place = {"thread_key": scope.thread_key, "turn_id": scope.turn_id, "own_id": scope.call_id}

    def read(statement: ClauseElement, window: Window, **kind: str) -> list[Row]:
        # The window extends equally far into the future, in case the clock was set back.
        length_ms = window.length_ms
        since_ms, until_ms = (now_ms() - length_ms, now_ms() + length_ms) if length_ms else (0, NEVER_MS)
        span = {"since_ms": since_ms, "until_ms": until_ms}
        whole_from_ms = amount_ledger.minute_of(since_ms) + amount_ledger.MINUTE_MS
        return tx.all(statement, **owner, **place, **kind, **span, whole_from_ms=whole_from_ms)

    def count(name: str) -> dict[str, int]:
        return {tool: calls for tool, calls in read(_COUNT[name], COUNTS[name], effect=scope.effect) if calls}

    def total(key: str, name: str) -> dict[str, Decimal]:
        return amount_ledger.add_up(read(_AMOUNTS[name], TOTALS[name], total_key=key))

    return Tallies(
        {name: count(name) for name in count_names},
        {(key, name): total(key, name) for key, name in total_names},
    )


def lock_counts(tx: Tx, org_id: str) -> None:
    """Serialize an organisation's counted claims, so that two cannot both be the last that a limit allows."""
    tx.lock("counts", org_id)


def list_disabled_tools(tx: Tx, org_id: str) -> frozenset[str]:
    return frozenset(tx.column(_DISABLED, org_id=org_id))


def set_tool_enabled(tx: Tx, caller: Caller, tool: str, enabled: bool) -> None:
    if tx.run(_ENABLE if enabled else _DISABLE, org_id=caller.org_id, tool=tool):
        audit.record(tx, caller, "tool.enabled" if enabled else "tool.disabled", tool=tool)
