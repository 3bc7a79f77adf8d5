"""Lists which tables belong to a thread or a user.

Deletion and erasure use the lists, and a test checks them against the schema.
"""

from turnlog.core.store import tables

#: Deleted with their thread, by `thread_key`.
THREAD_TABLES = (
    tables.events,
    tables.cold_events,
    tables.turns,
    tables.admissions,
    tables.artifacts,
    tables.claims,
    tables.inputs,
    tables.shares,
    tables.steps,
    tables.copies,
    tables.prompt_uses,
    tables.attachment_uses,
    tables.search_terms,
    tables.outbox,
)

#: Deleted with their user, by `org_id` and `user_id`.
USER_TABLES = (
    tables.attachments,
    tables.connections,
    tables.reservations,
    tables.carried_keys,
    tables.create_keys,
)

#: These outlive their user, whose `user_id` is then replaced by a pseudonym. Jobs come first, to match the lock order
#: of a report's transaction, which locks its job and then writes its charge. Sums come after their ledger.
LEDGERS = (
    tables.jobs,
    tables.charges,
    tables.daily_spend,
    tables.daily_usage,
    tables.counts,
    tables.amounts,
    tables.amount_sums,
    tables.deleted_calls,
    tables.audit,
)
