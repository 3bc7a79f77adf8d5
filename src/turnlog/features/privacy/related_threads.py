"""Finds the threads that may hold copies of each other's events: forks, imports, steps and shared call histories."""

from sqlalchemy import BigInteger, ColumnElement, bindparam, exists, select, union

from turnlog.core.identity.caller import Caller
from turnlog.core.store import tables, threads
from turnlog.core.store.row_types import SELECT_THREADS, ThreadRow
from turnlog.core.store.sql import Tx, matching
from turnlog.core.store.tables import claims, steps, turns

_KEY, _LINEAGE, _THIS = tables.threads.c.thread_key, tables.threads.c.lineage, bindparam("key", type_=BigInteger)
_BY_KEY = SELECT_THREADS.where(matching(tables.threads, "thread_key"))


def _is_owners(thread_key: ColumnElement[int]) -> ColumnElement[bool]:
    """A subquery, so that no plan starts from all of the owner's threads."""
    thread = tables.threads.alias().c
    is_owned = (thread.org_id == bindparam("org_id")) & (thread.user_id == bindparam("user_id"))
    return exists().where(thread.thread_key == thread_key, is_owned)


# Each pair is one of the owner's threads, and a thread that it is linked to.
_LINKS = (
    (_KEY, _LINEAGE),
    (steps.c.thread_key, steps.c.parent_thread_key),
    (claims.c.thread_key, claims.c.root_thread_key),
)
_NEIGHBOURS = union(
    *(select(other).where(own == _THIS, other.is_not(None), _is_owners(own)) for own, other in _LINKS),
    *(select(own).where(other == _THIS, _is_owners(own)) for own, other in _LINKS),
)
_IS_FIRST = turns.c.parent_turn_id.is_(None) & _is_owners(turns.c.thread_key)
_FIRST_TIMES = select(turns.c.created_ms).where(turns.c.thread_key == _THIS, _IS_FIRST)
# A copied turn keeps its time, so it is older than its thread. That finds imports too, and forks whose source was
# deleted before lineages were recorded.
_IS_COPY = turns.c.created_ms < select(tables.threads.c.created_ms).where(turns.c.thread_key == _KEY).scalar_subquery()
_BEGUN_AT = select(turns.c.thread_key, _IS_COPY).where(matching(turns, "created_ms"), _IS_FIRST)


def find(tx: Tx, thread: ThreadRow) -> dict[int, ThreadRow]:
    """The thread and its related threads, by key. Threads that are being deleted are omitted."""
    rows = (tx.one_as(ThreadRow, _BY_KEY, thread_key=thread_key) for thread_key in sorted(_family(tx, thread)))
    return {row.thread_key: row for row in rows if row and not row.closed}


def lock(tx: Tx, thread: ThreadRow) -> dict[int, ThreadRow]:
    """Like `find`, and locks each of them."""
    locked: dict[int, ThreadRow | None] = {}
    # A thread may have been forked while we waited for its lock. A locked thread cannot be forked, so the loop ends.
    while new := _family(tx, thread) - locked.keys():
        locked |= {thread_key: threads.lock_by_key(tx, thread_key) for thread_key in sorted(new)}
    return {thread_key: row for thread_key, row in locked.items() if row and not row.closed}


def _family(tx: Tx, thread: ThreadRow) -> set[int]:
    """The keys of the related threads. They include deleted threads, which still link the others."""
    owner = {"org_id": thread.org_id, "user_id": thread.user_id}
    family, newest, seen_times = set[int](), {thread.thread_key}, set[int]()
    while newest:
        family |= newest
        found = {other for key in newest for other in tx.column(_NEIGHBOURS, key=key, **owner)}
        times = {time_ms for key in newest for time_ms in tx.column(_FIRST_TIMES, key=key, **owner)} - seen_times
        for time_ms in times:
            begun = tx.all(_BEGUN_AT, created_ms=time_ms, **owner)
            if any(is_copy for _, is_copy in begun):
                found.update(key for key, _ in begun)
        newest, seen_times = found - family, seen_times | times
    return family


def family_of(tx: Tx, owner: Caller, thread_id: str) -> list[int]:
    """The threads that an erasure in this one may have changed."""
    return list(find(tx, threads.find(tx, owner, thread_id)))
