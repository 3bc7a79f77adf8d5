"""Defines which old ledger rows retention may delete. Except in the audit log, a row stays as long as its thread.

So every limit on a turn or a thread still finds its rows, and `verify` finds those that the log requires. Each row is
checked again when it is deleted, and totals change only by the rows that this transaction deleted.
"""

from sqlalchemy import (
    ColumnElement,
    Table,
    and_,
    delete,
    exists,
    func,
    select,
)

from turnlog.core.store import deleted_calls, tables
from turnlog.core.store.budget import daily_usage, ledger
from turnlog.core.store.pruning import BEFORE, DeletedRows, PrunableTable
from turnlog.core.store.sql import Tx, matching, sql_literal
from turnlog.core.store.tables import charges, counts, deliveries, jobs, threads, turns

_DROP_DELIVERIES = delete(deliveries).where(matching(deliveries, "job_id"))


def _no_thread(table: Table) -> ColumnElement[bool]:
    return ~exists().where(threads.c.thread_key == table.c.thread_key)


def _no_turn_under(root_turn_id: ColumnElement[str]) -> ColumnElement[bool]:
    """A call over MCP has a thread of its own, which may outlive that of the turn that pays for it."""
    return and_(*(~exists().where(column == root_turn_id) for column in turns.c["turn_id", "root_turn_id"]))


def _drop_deliveries(tx: Tx, taken: DeletedRows) -> None:
    for job in taken:
        tx.run(_DROP_DELIVERIES, job_id=job["job_id"])


def _merge_spans(tx: Tx, taken: DeletedRows) -> None:
    deleted_calls.record(
        tx, sorted(deleted_calls.Span(row["org_id"], row["from_ms"], row["until_ms"]) for row in taken)
    )


# Nothing could read these counts any more, so their deletion is not audited.
COUNTS = PrunableTable(
    counts, counts.c.time_ms < BEFORE, _no_thread(counts), _no_turn_under(counts.c.turn_id), is_audited=False
)
JOBS = PrunableTable(
    jobs,
    jobs.c.created_ms < BEFORE,
    func.coalesce(jobs.c.held_until_ms, 0) < BEFORE,
    _no_turn_under(jobs.c.root_turn_id),
    then=_drop_deliveries,
)
CHARGES = PrunableTable(
    charges,
    charges.c.time_ms < BEFORE,
    _no_turn_under(charges.c.root_turn_id),
    # A job's report looks for what its submission was charged.
    ~exists().where(jobs.c.root_turn_id == charges.c.root_turn_id),
    then=ledger.subtract_from_sums,
    returning=daily_usage.RETURNED,
)
DELETED_CALLS = PrunableTable(
    tables.deleted_calls,
    tables.deleted_calls.c.until_ms < BEFORE,
    tables.deleted_calls.c.user_id != sql_literal(""),
    _no_thread(tables.deleted_calls),
    then=_merge_spans,
    is_audited=False,
)
AUDIT = PrunableTable(
    tables.audit,
    tables.audit.c.time_ms < BEFORE,
    # Keep the newest entry. SQLite would reuse its id, and a reader's cursor would then skip an entry.
    tables.audit.c.entry_id < select(func.max(tables.audit.alias().c.entry_id)).scalar_subquery(),
)
