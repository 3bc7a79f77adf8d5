"""Deletes a thread in three idempotent stages: close it, empty it, and drop its row."""

from collections.abc import Sequence
from functools import cache

from sqlalchemy import Delete, Table, delete, null, select, true, tuple_, update

from turnlog.core.errors import Problem
from turnlog.core.identity.caller import Caller
from turnlog.core.store import carried_keys, copies, deleted_calls, deleted_keys, step_links, tables, threads, turns
from turnlog.core.store.content import attachments, prompts
from turnlog.core.store.deleted_calls import FINAL_FENCE, Span
from turnlog.core.store.extension import StoreExtension
from turnlog.core.store.row_types import ThreadRow
from turnlog.core.store.sql import Tx, delete_by, matching, or_not_found
from turnlog.core.store.tables import by_owner

_THIS = matching(tables.threads, "thread_key")
_CLOSE = update(tables.threads).where(_THIS).values(closed=true(), title="", metadata=null())
_FENCE_OUT_RUNNERS = update(tables.threads).where(_THIS, tables.threads.c.fence < FINAL_FENCE).values(fence=FINAL_FENCE)
# These are deleted last, with the thread's row, because a retry uses them to find its steps and its unfinished forks.
_LAST = (tables.steps, tables.copies, tables.threads)
# The tables that grow with a thread, and how many of their rows a transaction deletes. A row goes before the one that
# it refers to.
BATCH_ROWS = {
    tables.artifacts: 8,
    tables.cold_events: 250,
    tables.admissions: 1000,
    tables.inputs: 500,
    tables.claims: 500,
    tables.events: 250,
    tables.turns: 1000,
}
_CLOSED = (
    select(tables.threads.c.thread_key)
    .where(tables.threads.c.closed == true(), ~copies.IN_PROGRESS)
    .order_by("thread_key")
    .limit(100)
)


def close(tx: Tx, caller: Caller, thread_id: str) -> list[int]:
    """Refuse new messages and stop every turn. Returns the keys of the thread and of its steps' threads."""
    thread = or_not_found(threads.lock(tx, caller, thread_id), "thread", thread_id)
    if step_links.get(tx, thread.thread_key):
        raise Problem(409, "step_thread", "A step's thread is deleted with the thread that it worked for.")
    closed = [close_locked(tx, thread)]
    steps = (threads.lock_by_key(tx, thread_key) for thread_key in step_links.descendants(tx, thread.thread_key))
    return closed + [close_locked(tx, step) for step in steps if step]


def close_locked(tx: Tx, thread: ThreadRow) -> int:
    tx.run(_CLOSE, thread_key=thread.thread_key)
    for turn in turns.unfinished(tx, thread.thread_key):
        turns.stop(tx, thread, turn, "deleted")
    deleted_keys.keep(tx, thread.thread_key)
    return thread.thread_key


def empty(tx: Tx, thread_key: int, extensions: Sequence[StoreExtension], spans: Sequence[Span]) -> bool:
    """Delete a batch of a closed thread's contents, and return whether there may be more. Its turns must have ended.

    The first batch records `spans`, from `deleted_calls.spans_in`.
    """
    if tx.run(_FENCE_OUT_RUNNERS, thread_key=thread_key):
        deleted_calls.record(tx, spans)
    # These two go first, since they read which prompts and files the thread used.
    prompts.release_all(tx, thread_key)
    if attachments.release_batch(tx, thread_key):
        return True
    carried_keys.delete_for_thread(tx, thread_key)
    for extension in extensions:
        if extension.before_thread_emptied:
            extension.before_thread_emptied(tx, thread_key)
    if any(tx.run(_delete_batch(table, rows), thread_key=thread_key) == rows for table, rows in BATCH_ROWS.items()):
        return True
    for table in (*by_owner.THREAD_TABLES, *(table for one in extensions for table in one.thread_tables)):
        if table not in _LAST and table not in BATCH_ROWS:
            tx.run(delete_by(table, "thread_key"), thread_key=thread_key)
    return False


@cache
def _delete_batch(table: Table, rows: int) -> Delete:
    key = list(table.primary_key)
    return delete(table).where(tuple_(*key).in_(select(*key).where(matching(table, "thread_key")).limit(rows)))


def drop(tx: Tx, thread_keys: Sequence[int]) -> None:
    for table in _LAST:
        tx.many(delete_by(table, "thread_key"), [{"thread_key": thread_key} for thread_key in thread_keys])


def unfinished(tx: Tx) -> list[int]:
    """The threads whose deletion has not finished."""
    return tx.column(_CLOSED)
