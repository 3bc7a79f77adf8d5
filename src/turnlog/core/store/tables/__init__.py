"""The schema as it stands after the last migration. Every name in the database begins with `turnlog_`.

Most rows belong to a thread, and through it to a user in an organisation: `holdings` says whose each table's are.
`thread_key` is internal and is never used again, so nothing that names a deleted thread can reach a new one of the
same id.
"""

from turnlog.core.store.tables.base import facts, metadata
from turnlog.core.store.tables.budget import charges, daily_spend, reservations
from turnlog.core.store.tables.calls import claims, counts, deliveries, inputs, jobs
from turnlog.core.store.tables.content import (
    artifacts,
    attachment_uses,
    attachments,
    prompt_uses,
    prompts,
    unsent_attachments,
)
from turnlog.core.store.tables.identity import audit, organisations, recent_messages, shares, tokens, users
from turnlog.core.store.tables.log import admissions, carried_keys, cold_events, events, steps, threads, turns
from turnlog.core.store.tables.settings import connections, disabled_tools, profiles

__all__ = [
    "admissions",
    "artifacts",
    "attachment_uses",
    "attachments",
    "audit",
    "carried_keys",
    "charges",
    "claims",
    "cold_events",
    "connections",
    "counts",
    "daily_spend",
    "deliveries",
    "disabled_tools",
    "events",
    "facts",
    "inputs",
    "jobs",
    "metadata",
    "organisations",
    "profiles",
    "prompt_uses",
    "prompts",
    "recent_messages",
    "reservations",
    "shares",
    "steps",
    "threads",
    "tokens",
    "turns",
    "unsent_attachments",
    "users",
]
