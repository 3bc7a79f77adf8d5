"""Whose each table's rows are. Deletion, erasure and export go by these lists, and a test holds them to the schema."""

from turnlog.core.store import tables

#: Deleted with their thread, by `thread_key`.
OF_A_THREAD = (
    tables.events,
    tables.cold_events,
    tables.turns,
    tables.admissions,
    tables.artifacts,
    tables.claims,
    tables.inputs,
    tables.shares,
    tables.steps,
    tables.prompt_uses,
    tables.attachment_uses,
)

#: Deleted with their user, by `org_id` and `user_id`.
OF_A_USER = (
    tables.attachments,
    tables.connections,
    tables.reservations,
    tables.carried_keys,
)

#: These outlive their user, whose `user_id` is then replaced by a pseudonym.
#: Jobs come first, as in a report's transaction: one that holds its job may have yet to write its charge.
LEDGERS = (
    tables.jobs,
    tables.charges,
    tables.daily_spend,
    tables.counts,
    tables.audit,
)
