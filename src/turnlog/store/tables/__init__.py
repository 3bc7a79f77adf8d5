"""The schema as it stands after the last migration. Every name in the database begins with `turnlog_`.

Most rows belong to a thread, and through it to a user in an organisation: `holdings` says whose each table's are.
`thread_key` is internal and is never used again, so nothing that names a deleted thread can reach a new one of the
same id.
"""

from turnlog.store.tables.assets import (
    connections,
    disabled_folder_skills,
    disabled_tools,
    memories,
    profiles,
    skill_contents,
    skill_revisions,
    skill_stamps,
    skills,
)
from turnlog.store.tables.base import facts, metadata
from turnlog.store.tables.calls import claims, counts, deliveries, inputs, jobs
from turnlog.store.tables.content import (
    artifacts,
    attachment_uses,
    attachments,
    prompt_uses,
    prompts,
    unsent_attachments,
)
from turnlog.store.tables.log import admissions, carried_keys, cold_events, events, steps, threads, turns
from turnlog.store.tables.money import charges, daily_spend, reservations
from turnlog.store.tables.teams import audit, organisations, recent_messages, shares, tokens, users
from turnlog.store.tables.timers import firings, outbox, schedules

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
    "disabled_folder_skills",
    "disabled_tools",
    "events",
    "facts",
    "firings",
    "inputs",
    "jobs",
    "memories",
    "metadata",
    "organisations",
    "outbox",
    "profiles",
    "prompt_uses",
    "prompts",
    "recent_messages",
    "reservations",
    "schedules",
    "shares",
    "skill_contents",
    "skill_revisions",
    "skill_stamps",
    "skills",
    "steps",
    "threads",
    "tokens",
    "turns",
    "unsent_attachments",
    "users",
]
