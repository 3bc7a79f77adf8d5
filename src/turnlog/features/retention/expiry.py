"""Finds expired threads and closes them for deletion.

Each thread is checked again under its lock, which admitting a message also takes. So a message either comes first and
keeps the thread, or finds it closed and is refused.

Renaming or sharing does not renew a thread. An expired thread stays while it has an unfinished turn, a pending input or
a damaged newest event. An execution thread also stays while it has an unknown outcome, an unexpired rejection, or calls
that `counts.thread` or `totals.thread` could include.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, exists, false, or_, select

from turnlog.core.errors import StoreDamaged
from turnlog.core.identity.caller import Caller
from turnlog.core.log.turn_config import MCP_PREFIX
from turnlog.core.schemas.threads import ThreadClass
from turnlog.core.store import audit, deletion, step_links, stored_events, threads
from turnlog.core.store.extension import StoreExtension
from turnlog.core.store.pruning import ACTOR
from turnlog.core.store.row_types import SELECT_THREADS, ThreadRow
from turnlog.core.store.sql import Tx, matching, sql_literal
from turnlog.core.store.tables import admissions, claims, counts, inputs, steps, turns
from turnlog.core.store.tables import threads as all_threads
from turnlog.util.json_text import decode
from turnlog.util.timestamps import parse_rfc3339

logger = logging.getLogger(__name__)

THREADS_PER_BATCH = 200

_NEXT = (
    SELECT_THREADS.add_columns(all_threads.c.updated_ms)
    .where(all_threads.c.thread_key > bindparam("after"), all_threads.c.closed == false())
    .where(~exists().where(steps.c.thread_key == all_threads.c.thread_key))
    .order_by(all_threads.c.thread_key)
    .limit(THREADS_PER_BATCH)
)
# Skip a locked thread instead of waiting, because this transaction holds other locks.
_TRY_LOCK = SELECT_THREADS.where(matching(all_threads, "thread_key")).with_for_update(skip_locked=True)

_ITS_TURN, _ITS_INPUT, _other = matching(turns, "thread_key"), matching(inputs, "thread_key"), turns.alias()
_IS_ACTIVE = select(
    or_(
        exists().where(_ITS_TURN, turns.c.end_seq.is_(None)),
        exists().where(_ITS_INPUT, inputs.c.status == sql_literal("pending")),
        # A call that one of its turns made over MCP.
        exists().where(_ITS_TURN, _other.c.root_turn_id == turns.c.turn_id, _other.c.end_seq.is_(None)),
    )
)
# A repeated MCP call returns to the same thread, where these rows decide its outcome.
_IS_RELIED_ON = select(
    or_(
        exists().where(claims.c.root_thread_key == bindparam("thread_key"), claims.c.state == sql_literal("unknown")),
        exists().where(
            _ITS_INPUT, inputs.c.status == sql_literal("rejected"), inputs.c.expires_ms > bindparam("now_ms")
        ),
        # Its claims are in the call history of the thread that it worked for.
        exists().where(_ITS_TURN, _other.c.turn_id == turns.c.root_turn_id, _other.c.thread_key != turns.c.thread_key),
        # It has the admission by which a repeated request joins a turn in another thread.
        exists().where(
            matching(admissions, "thread_key"),
            _other.c.turn_id == admissions.c.turn_id,
            _other.c.thread_key != admissions.c.thread_key,
        ),
    )
)
_HAS_COUNTS = select(exists().where(matching(counts, "thread_key")))


@dataclass(frozen=True, slots=True)
class ExpiryCriteria:
    now_ms: int
    #: A thread expires if its newest event is older than this.
    before_ms: dict[ThreadClass, int]
    #: Whether a rule of the policy counts by thread.
    counts_by_thread: bool
    extensions: Sequence[StoreExtension] = ()


def due(tx: Tx, after: int, criteria: ExpiryCriteria) -> tuple[list[ThreadRow], int | None]:
    """The expired threads in the next batch, and the next cursor. A step's thread expires only with its parent."""
    rows = tx.all(_NEXT, after=after)
    quiet = [thread for row in rows if row[-1] < criteria.before_ms[(thread := ThreadRow(*row[:-1])).thread_class]]
    return [thread for thread in quiet if _has_expired(tx, thread, criteria)], rows[-1][0] if rows else None


def close(tx: Tx, thread_keys: Sequence[int], criteria: ExpiryCriteria) -> tuple[list[ThreadRow], list[int]]:
    """Close the threads that are still expired. Returns them, and the keys of all closed threads, including steps."""
    expired, closed = [], []
    by_org: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for thread_key in thread_keys:
        row = tx.one(_TRY_LOCK, thread_key=thread_key)
        if row is None or (thread := ThreadRow(*row)).closed:
            continue
        # An answer to a step's question takes only the step's lock.
        below = [step for key in step_links.descendants(tx, thread_key) if (step := threads.lock_by_key(tx, key))]
        if _has_expired(tx, thread, criteria):
            expired.append(thread)
            closed += [deletion.close_locked(tx, one) for one in (thread, *below)]
            by_org[thread.org_id, thread.thread_class].append(thread_key)
    for (org_id, thread_class), keys in by_org.items():
        audit.record(tx, Caller(ACTOR, org_id), "retention.deleted", thread_class=thread_class, thread_keys=keys)
    return expired, closed


def _is_older(tx: Tx, thread: ThreadRow, before_ms: int) -> bool:
    if not thread.tip:
        return True
    try:
        return parse_rfc3339(decode(stored_events.get(tx, thread.thread_key, thread.tip).body)["time"]) < before_ms
    except StoreDamaged:  # it must not end the pass before the threads that follow
        logger.warning("retention keeps thread %d, whose age cannot be read. Run: turnlog verify", thread.thread_key)
        return False


def _has_expired(tx: Tx, thread: ThreadRow, criteria: ExpiryCriteria) -> bool:
    key = thread.thread_key
    if not _is_older(tx, thread, criteria.before_ms[thread.thread_class]):
        return False
    if any(tx.value(_IS_ACTIVE, thread_key=one) for one in (key, *step_links.descendants(tx, key))):
        return False
    if any(extension.keeps_thread(tx, key) for extension in criteria.extensions if extension.keeps_thread):
        return False
    if thread.thread_class == "chat":
        return True
    if criteria.counts_by_thread and thread.thread_id.startswith(MCP_PREFIX) and tx.value(_HAS_COUNTS, thread_key=key):
        return False
    return not tx.value(_IS_RELIED_ON, thread_key=key, now_ms=criteria.now_ms)
