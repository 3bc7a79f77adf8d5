"""Adds what the store still knows about the turns that were not read: their counts and amounts, and their times."""

from collections.abc import Callable, Iterator

from sqlalchemy import bindparam, false, select, true

from turnlog.core.store import copies
from turnlog.core.store.calls.rule_state import COUNTS, NEVER_MS
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.tables import amounts, counts, deleted_calls, threads
from turnlog.features.evals.rules_only.records import Gap, Position, Records, Scope, Start, Trace
from turnlog.util.timestamps import now_ms

#: Retention removes a deleted thread's counts once they are in no window.
COUNTS_KEPT_MS = max(window.length_ms or 0 for window in COUNTS.values())

_COLUMNS = ("call_id", "time_ms", "tool", *Scope._fields)
_COUNTS, _AMOUNTS = (
    select(*table.c[(*_COLUMNS, *more)])
    .where(matching(table, "org_id"))
    .order_by(table.c.time_ms.desc())
    .limit(bindparam("limit"))
    for table, more in ((counts, ("effect",)), (amounts, ("total_key", "amount")))
)
_DELETED = select(*deleted_calls.c["org_id", "user_id", "from_ms", "until_ms", "thread_key", "turn_id"]).where(
    matching(deleted_calls, "org_id")
)
_BEING_DELETED = select(*threads.c["user_id", "created_ms"]).where(
    matching(threads, "org_id"), threads.c.closed == true(), ~copies.IN_PROGRESS
)
_IS_OPEN = select(threads.c.thread_key).where(matching(threads, "thread_key"), threads.c.closed == false())


def add_unread_calls(
    tx: Tx,
    records: Records,
    org_id: str,
    *,
    limit: int,
    is_hidden: Callable[[Scope], bool] = lambda _: False,
) -> None:
    """Add the newest `limit` rows of each ledger, and the gaps that deletions left. Call it after reading the turns."""
    counted, added = (tx.all(one, org_id=org_id, limit=limit) for one in (_COUNTS, _AMOUNTS))
    effects = {row[0]: row[-1] for row in counted}
    amounts_of: dict[str, dict[str, str]] = {}
    for call_id, *_, total_key, amount in added:
        amounts_of.setdefault(call_id, {})[total_key] = amount
    for row in (*counted, *added):
        if row[0] not in records.starts:
            call_id, time_ms, tool, *scope = row[: len(_COLUMNS)]
            records.starts[call_id] = Start(
                position=Position(time_ms),
                scope=Scope(*scope),
                tool=tool,
                effect=effects.get(call_id, ""),
                was_counted=True,
                amounts=amounts_of.get(call_id, {}),
                is_hidden=is_hidden(Scope(*scope)),
            )
    records.gaps += _deletions(tx, records, org_id)
    if oldest_ms := max((rows[-1][1] for rows in (counted, added) if len(rows) == limit), default=0):
        older = [gap for gap in records.gaps if gap.from_ms <= oldest_ms]
        records.gaps += [gap._replace(until_ms=min(gap.until_ms, oldest_ms), trace=Trace.NOTHING) for gap in older]


def _deletions(tx: Tx, records: Records, org_id: str) -> Iterator[Gap]:
    """The gaps of deleted threads. The ledger has their counts for a day."""
    gaps = [Gap(*row) for row in tx.all(_DELETED, org_id=org_id)]
    gaps += [Gap(org_id, user_id, from_ms, NEVER_MS) for user_id, from_ms in tx.all(_BEING_DELETED, org_id=org_id)]
    pruned_until_ms = now_ms() - COUNTS_KEPT_MS
    for gap in gaps:
        yield gap
        # A thread that remains keeps its counts.
        if gap.from_ms < pruned_until_ms and not (gap.thread_key and tx.one(_IS_OPEN, thread_key=gap.thread_key)):
            yield gap._replace(until_ms=min(gap.until_ms, pruned_until_ms), trace=Trace.AMOUNTS)
    # A call with a turn's token has a thread of its own, which may outlive that of the turn.
    for scope in records.root_scopes():
        if scope.org_id == org_id and not tx.one(_IS_OPEN, thread_key=scope.thread_key):
            yield Gap(org_id, scope.user_id, 0, 0, scope.thread_key, scope.turn_id, Trace.AMOUNTS)
