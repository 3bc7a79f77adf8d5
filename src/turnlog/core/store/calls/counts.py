"""How many calls were started, for rules that count. Hours and days roll: they end now."""

from sqlalchemy import Select, bindparam, func, select

from turnlog.core.identity.caller import Caller
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.tables import counts
from turnlog.util.ids import now_ms

HOUR_MS = 3_600_000
NEVER_MS = 2**62


def _by_tool(*scope: str) -> Select[str, int]:
    return (
        select(counts.c.tool, func.count())
        .where(matching(counts, "effect", *scope), counts.c.time_ms > bindparam("since_ms"))
        .where(counts.c.time_ms < bindparam("until_ms"))
        .group_by(counts.c.tool)
    )


_BY_USER, _BY_ORG = _by_tool("org_id", "user_id"), _by_tool("org_id")
# Each count's query, and how far back it looks.
COUNTS: dict[str, tuple[Select[str, int], int | None]] = {
    "turn": (_by_tool("thread_key", "turn_id"), None),
    "thread": (_by_tool("thread_key"), None),
    "user_hour": (_BY_USER, HOUR_MS),
    "user_day": (_BY_USER, 24 * HOUR_MS),
    "org_hour": (_BY_ORG, HOUR_MS),
    "org_day": (_BY_ORG, 24 * HOUR_MS),
}

#: For each count by name, the number for each tool.
Tallies = dict[str, dict[str, int]]


def tally(tx: Tx, names: frozenset[str], effect: str, caller: Caller, thread_key: int, turn_id: str) -> Tallies:
    scope = {"org_id": caller.org_id, "user_id": caller.user_id, "thread_key": thread_key, "turn_id": turn_id}
    tallies: Tallies = {}
    for name in names:
        statement, window_ms = COUNTS[name]
        # A window reaches as far ahead, for a clock that was set back, and no further.
        since_ms, until_ms = (now_ms() - window_ms, now_ms() + window_ms) if window_ms else (0, NEVER_MS)
        tallies[name] = dict(tx.all(statement, **scope, effect=effect, since_ms=since_ms, until_ms=until_ms))
    return tallies


def lock(tx: Tx, org_id: str) -> None:
    """Counted claims in one organisation take turns, so that two cannot both be the last that a limit allows."""
    tx.lock("counts", org_id)
