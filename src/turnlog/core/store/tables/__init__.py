"""The core's tables, as they are after the last migration. Every name in the database starts with `turnlog_`.

Most rows belong to a thread, and through it to a user in an organisation: see `ownership`. `thread_key` is internal and
never reused, so a reference to a deleted thread cannot reach a new thread with the same id.
"""

from turnlog.core.store.tables.base import facts, metadata
from turnlog.core.store.tables.budget import charges, daily_spend, reservations
from turnlog.core.store.tables.calls import claims, connections, counts, deliveries, disabled_tools, inputs, jobs
from turnlog.core.store.tables.content import (
    artifacts,
    attachment_uses,
    attachments,
    prompt_uses,
    prompts,
    unsent_attachments,
)
from turnlog.core.store.tables.identity import audit, organisations, profiles, recent_messages, shares, tokens, users
from turnlog.core.store.tables.log import admissions, carried_keys, cold_events, events, steps, threads, turns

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
