"""The baseline schema: format 0013, which is the first that was released.

Existing stores have exactly this schema, so it must never change. Add a new migration instead.
"""

import secrets
import time

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, Text, false, text

revision = "0013"
down_revision = None


def upgrade() -> None:
    _create_log_tables()
    _create_content_tables()
    _create_call_tables()
    _create_budget_tables()
    _create_identity_tables()
    _create_feature_tables()
    _insert_initial_rows()


def _insert_initial_rows() -> None:
    now_ms = time.time_ns() // 1_000_000
    op.execute(
        "INSERT INTO turnlog_facts (name, value) VALUES "
        f"('oldest_reader', 13), ('epoch', 0), ('store_id', {secrets.randbits(48)}), ('access_changes', 0)"
    )
    op.execute(f"INSERT INTO turnlog_organisations (org_id, name, created_ms) VALUES ('default', 'default', {now_ms})")
    op.execute(
        "INSERT INTO turnlog_users (org_id, user_id, name, role, origin, active, revision, created_ms) "
        f"VALUES ('default', '@owner', 'Owner', 'admin', 'owner', true, 0, {now_ms})"
    )


def _partial_index(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


def _create_log_tables() -> None:
    op.create_table(
        "turnlog_facts",
        Column("name", Text, primary_key=True),
        Column("value", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_threads",
        Column("thread_key", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("org_id", Text, nullable=False),
        Column("user_id", Text, nullable=False),
        Column("thread_id", Text, nullable=False),
        Column("thread_class", Text, nullable=False),
        Column("title", Text, nullable=False),
        Column("metadata", LargeBinary),
        Column("head_turn_id", Text),
        Column("tip", BigInteger, nullable=False, server_default="0"),
        Column("fence", BigInteger, nullable=False, server_default="0"),
        Column("closed", Boolean, nullable=False),
        Column("created_ms", BigInteger, nullable=False),
        Column("updated_ms", BigInteger, nullable=False),
        Column("profile", Text),
        Column("erasures", Integer, nullable=False, server_default="0"),
        Column("cooled_seq", BigInteger, nullable=False, server_default="0"),
        Index("turnlog_threads_by_id", "org_id", "user_id", "thread_id", unique=True),
        Index("turnlog_threads_by_time", "org_id", "user_id", "thread_class", "updated_ms", "thread_key"),
        Index("turnlog_threads_closed", "thread_key", sqlite_where=text("closed = 1"), postgresql_where=text("closed")),
        Index("turnlog_threads_by_org", "org_id", "thread_class", "updated_ms", "thread_key"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "turnlog_turns",
        Column("turn_id", Text, primary_key=True),
        Column("thread_key", BigInteger, nullable=False),
        Column("parent_turn_id", Text),
        Column("root_turn_id", Text),
        Column("first_seq", BigInteger, nullable=False),
        Column("end_seq", BigInteger),
        Column("status", Text, nullable=False),
        Column("cancelling", Boolean, nullable=False),
        Column("steers", Integer, nullable=False, server_default="0"),
        Column("agent", Text, nullable=False),
        Column("model", Text, nullable=False),
        Column("partial_reason", Text),
        Column("error", LargeBinary),
        Column("input_tokens", BigInteger, nullable=False, server_default="0"),
        Column("output_tokens", BigInteger, nullable=False, server_default="0"),
        Column("cost_nano_usd", BigInteger),
        Column("attempts", Integer, nullable=False, server_default="0"),
        Column("worked_ms", BigInteger, nullable=False, server_default="0"),
        Column("created_ms", BigInteger, nullable=False),
        Column("cached_tokens", BigInteger, nullable=False, server_default="0"),
        Column("reasoning_tokens", BigInteger, nullable=False, server_default="0"),
        Column("unpriced_tokens", BigInteger, nullable=False, server_default="0"),
        Column("estimates", Integer, nullable=False, server_default="0"),
        Column("wake_ms", BigInteger),
        Index("turnlog_turns_by_thread", "thread_key", "first_seq", unique=True),
        _partial_index("turnlog_turns_unfinished", "thread_key", "first_seq", where="end_seq IS NULL"),
        _partial_index("turnlog_turns_paused", "wake_ms", where="wake_ms IS NOT NULL"),
        _partial_index("turnlog_turns_by_root", "root_turn_id", where="root_turn_id IS NOT NULL"),
        _partial_index("turnlog_turns_moving", "thread_key", where="end_seq IS NULL AND status != 'waiting'"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_admissions",
        Column("thread_key", BigInteger, primary_key=True),
        Column("key", Text, primary_key=True),
        Column("request_hash", Text, nullable=False),
        Column("turn_id", Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_events",
        Column("thread_key", BigInteger, primary_key=True),
        Column("seq", BigInteger, primary_key=True),
        Column("turn_id", Text),
        Column("type", Text, nullable=False),
        Column("overflow_id", Text),
        Column("body", LargeBinary, nullable=False),
        Column("private", LargeBinary),
    )
    op.create_table(
        "turnlog_cold_events",
        Column("thread_key", BigInteger, primary_key=True),
        Column("seq", BigInteger, primary_key=True),
        Column("body", LargeBinary, nullable=False),
        Column("private", LargeBinary),
    )
    op.create_table(
        "turnlog_steps",
        Column("thread_key", BigInteger, primary_key=True, autoincrement=False),
        Column("call_id", Text, nullable=False),
        Column("step_id", Text, nullable=False),
        Column("parent_thread_key", BigInteger, nullable=False),
        Column("parent_turn_id", Text, nullable=False),
        Column("root_thread_key", BigInteger, nullable=False),
        Column("root_turn_id", Text, nullable=False),
        Column("told_seq", BigInteger, nullable=False),
        Column("heard_seq", BigInteger, nullable=False),
        Index("turnlog_steps_by_parent", "parent_thread_key", "parent_turn_id"),
        Index("turnlog_steps_by_root", "root_thread_key"),
        _partial_index("turnlog_steps_with_news", "thread_key", where="told_seq > heard_seq"),
    )


def _create_content_tables() -> None:
    op.create_table(
        "turnlog_artifacts",
        Column("thread_key", BigInteger, primary_key=True),
        Column("artifact_id", Text, primary_key=True),
        Column("deflated", LargeBinary, nullable=False),
    )
    op.create_table(
        "turnlog_prompts",
        Column("hash", Text, primary_key=True),
        Column("content", LargeBinary, nullable=False),
    )
    op.create_table(
        "turnlog_prompt_uses",
        Column("thread_key", BigInteger, primary_key=True),
        Column("hash", Text, primary_key=True),
        Index("turnlog_prompt_uses_by_hash", "hash"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_attachments",
        Column("attachment_id", Text, primary_key=True),
        Column("org_id", Text, nullable=False),
        Column("user_id", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("media_type", Text, nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("content", LargeBinary, nullable=False),
    )
    op.create_table(
        "turnlog_unsent_attachments",
        Column("attachment_id", Text, primary_key=True),
        Column("uploaded_ms", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_attachment_uses",
        Column("thread_key", BigInteger, primary_key=True),
        Column("attachment_id", Text, primary_key=True),
        Index("turnlog_attachment_uses_by_id", "attachment_id"),
        sqlite_with_rowid=False,
    )


def _create_call_tables() -> None:
    op.create_table(
        "turnlog_claims",
        Column("thread_key", BigInteger, primary_key=True),
        Column("call_id", Text, primary_key=True),
        Column("turn_id", Text, nullable=False),
        Column("seq", BigInteger, nullable=False),
        Column("tool", Text, nullable=False),
        Column("identity", Text, nullable=False),
        Column("state", Text, nullable=False),
        Column("result_seq", BigInteger),
        Column("recorded_seq", BigInteger),
        Column("effect", Text, nullable=False),
        Column("connection_id", Text),
        Column("key", Text, nullable=False),
        Column("root_thread_key", BigInteger, nullable=False),
        Column("root_turn_id", Text, nullable=False),
        Column("ordinal", BigInteger, nullable=False),
        Index("turnlog_claims_by_identity", "root_thread_key", "identity", "ordinal"),
        Index("turnlog_claims_in_order", "root_thread_key", "ordinal"),
        Index("turnlog_claims_by_recording", "thread_key", "recorded_seq"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_inputs",
        Column("input_id", Text, primary_key=True),
        Column("thread_key", BigInteger, nullable=False),
        Column("turn_id", Text, nullable=False),
        Column("call_id", Text, nullable=False),
        Column("seq", BigInteger, nullable=False),
        Column("resolved_seq", BigInteger),
        Column("tool", Text, nullable=False),
        Column("identity", Text, nullable=False),
        Column("kind", Text, nullable=False),
        Column("deferred", Boolean, nullable=False),
        Column("held", Boolean, nullable=False),
        Column("status", Text, nullable=False),
        Column("remember", Boolean, nullable=False),
        Column("follow_up_turn_id", Text),
        Column("created_ms", BigInteger, nullable=False),
        Column("expires_ms", BigInteger, nullable=False),
        Column("approver", Text),
        Column("needs_another", Boolean, nullable=False, server_default=false()),
        Column("org_id", Text, nullable=False, server_default=""),
        Column("user_id", Text, nullable=False, server_default=""),
        Index("turnlog_inputs_by_thread", "thread_key", "status"),
        Index("turnlog_inputs_by_expiry", "status", "expires_ms"),
        Index("turnlog_inputs_by_org", "org_id", "status", "created_ms", "thread_key", "seq"),
        Index("turnlog_inputs_by_user", "org_id", "user_id", "status", "created_ms", "thread_key", "seq"),
        Index("turnlog_inputs_by_approver", "org_id", "approver", "status", "created_ms", "thread_key", "seq"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_counts",
        Column("call_id", Text, primary_key=True),
        Column("org_id", Text, nullable=False),
        Column("user_id", Text, nullable=False),
        Column("thread_key", BigInteger, nullable=False),
        Column("turn_id", Text, nullable=False),
        Column("tool", Text, nullable=False),
        Column("effect", Text, nullable=False),
        Column("time_ms", BigInteger, nullable=False),
        Index("turnlog_counts_by_org", "org_id", "time_ms"),
        Index("turnlog_counts_by_user", "org_id", "user_id", "time_ms"),
        Index("turnlog_counts_by_thread", "thread_key", "turn_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_disabled_tools",
        Column("org_id", Text, primary_key=True),
        Column("tool", Text, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_connections",
        Column("connection_id", Text, primary_key=True),
        Column("org_id", Text, nullable=False),
        Column("user_id", Text),
        Column("provider", Text, nullable=False),
        Column("label", Text, nullable=False),
        Column("state", Text, nullable=False),
        Column("sealed", LargeBinary),
        Column("updated_ms", BigInteger, nullable=False),
        Index("turnlog_connections_by_owner", "org_id", "user_id"),
    )
    op.create_table(
        "turnlog_jobs",
        Column("job_id", Text, primary_key=True),
        Column("provider", Text, nullable=False),
        Column("vendor_id", Text),
        Column("state", Text, nullable=False),
        Column("org_id", Text, nullable=False),
        Column("user_id", Text, nullable=False),
        Column("thread_key", BigInteger, nullable=False),
        Column("turn_id", Text, nullable=False),
        Column("root_turn_id", Text, nullable=False),
        Column("call_id", Text, nullable=False),
        Column("tool", Text, nullable=False),
        Column("created_ms", BigInteger, nullable=False),
        Column("report_seq", BigInteger),
        Column("max_nano_usd", BigInteger),
        Column("held_until_ms", BigInteger),
        Column("late_nano_usd", BigInteger),
        Index("turnlog_jobs_by_root", "root_turn_id"),
        Index("turnlog_jobs_by_thread", "thread_key"),
        _partial_index("turnlog_jobs_held", "org_id", "held_until_ms", where="held_until_ms IS NOT NULL"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_job_deliveries",
        Column("provider", Text, primary_key=True),
        Column("delivery_hash", Text, primary_key=True),
        Column("job_id", Text, nullable=False),
        Index("turnlog_job_deliveries_by_job", "job_id"),
        sqlite_with_rowid=False,
    )


def _create_budget_tables() -> None:
    op.create_table(
        "turnlog_charges",
        Column("root_turn_id", Text, primary_key=True),
        Column("charge_id", Text, primary_key=True),
        Column("org_id", Text, nullable=False),
        Column("user_id", Text, nullable=False),
        Column("time_ms", BigInteger, nullable=False),
        Column("kind", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("purpose", Text),
        Column("outcome", Text, nullable=False),
        Column("input_tokens", BigInteger, nullable=False),
        Column("cached_tokens", BigInteger, nullable=False),
        Column("output_tokens", BigInteger, nullable=False),
        Column("reasoning_tokens", BigInteger, nullable=False),
        Column("cost_nano_usd", BigInteger),
        Column("estimated", Boolean, nullable=False),
        Index("turnlog_charges_by_time", "org_id", "time_ms"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_daily_spend",
        Column("org_id", Text, primary_key=True),
        Column("day", Integer, primary_key=True),
        Column("user_id", Text, primary_key=True),
        Column("cost_nano_usd", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_reservations",
        Column("turn_id", Text, primary_key=True),
        Column("charge_id", Text, primary_key=True),
        Column("root_turn_id", Text, nullable=False),
        Column("org_id", Text, nullable=False),
        Column("user_id", Text, nullable=False),
        Column("kind", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("purpose", Text),
        Column("nano_usd", BigInteger, nullable=False),
        Column("unpriced_tokens", BigInteger, nullable=False),
        Column("input_tokens", BigInteger, nullable=False),
        Column("input_nano_usd", BigInteger),
        Column("expires_ms", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_profiles",
        Column("org_id", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("settings", LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )


def _create_identity_tables() -> None:
    op.create_table(
        "turnlog_organisations",
        Column("org_id", Text, primary_key=True),
        Column("name", Text, nullable=False),
        Column("created_ms", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_users",
        Column("org_id", Text, primary_key=True),
        Column("user_id", Text, primary_key=True),
        Column("name", Text, nullable=False),
        Column("role", Text, nullable=False),
        Column("origin", Text, nullable=False),
        Column("active", Boolean, nullable=False),
        Column("host_rights", LargeBinary),
        Column("identity", Text),
        Column("revision", BigInteger, nullable=False),
        Column("created_ms", BigInteger, nullable=False),
        Index("turnlog_users_by_identity", "org_id", "identity", unique=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_tokens",
        Column("token_id", Text, primary_key=True),
        Column("secret_hash", Text, nullable=False),
        Column("org_id", Text, nullable=False),
        Column("user_id", Text, nullable=False),
        Column("kind", Text, nullable=False),
        Column("name", Text, nullable=False),
        Column("scopes", LargeBinary),
        Column("parent_id", Text),
        Column("created_ms", BigInteger, nullable=False),
        Column("expires_ms", BigInteger),
        Column("ceiling_ms", BigInteger),
        Index("turnlog_tokens_by_hash", "secret_hash", unique=True),
        Index("turnlog_tokens_by_user", "org_id", "user_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_recent_messages",
        Column("org_id", Text, nullable=False),
        Column("user_id", Text, nullable=False),
        Column("time_ms", BigInteger, nullable=False),
        Index("turnlog_recent_messages_by_user", "org_id", "user_id", "time_ms"),
    )
    op.create_table(
        "turnlog_shares",
        Column("thread_key", BigInteger, primary_key=True),
        Column("reader_id", Text, primary_key=True),
        Column("org_id", Text, nullable=False),
        Column("created_ms", BigInteger, nullable=False),
        Index("turnlog_shares_by_reader", "org_id", "reader_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_audit",
        Column("entry_id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("org_id", Text, nullable=False),
        Column("user_id", Text, nullable=False),
        Column("time_ms", BigInteger, nullable=False),
        Column("action", Text, nullable=False),
        Column("detail", LargeBinary, nullable=False),
        Index("turnlog_audit_by_org", "org_id", "entry_id"),
    )


def _create_feature_tables() -> None:
    op.create_table(
        "turnlog_memories",
        Column("org_id", Text, primary_key=True),
        Column("user_id", Text, primary_key=True),
        Column("memory_id", Text, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("text", Text, nullable=False),
        Column("created_ms", BigInteger, nullable=False),
    )
    op.create_table(
        "turnlog_skills",
        Column("org_id", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("revision", Integer, nullable=False),
        Column("enabled", Boolean, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_skill_revisions",
        Column("org_id", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("revision", Integer, primary_key=True),
        Column("user_id", Text, nullable=False),
        Column("created_ms", BigInteger, nullable=False),
        Column("skill", LargeBinary, nullable=False),
        Column("files", LargeBinary, nullable=False),
    )
    op.create_table(
        "turnlog_skill_contents",
        Column("org_id", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("hash", Text, primary_key=True),
        Column("content", LargeBinary, nullable=False),
    )
    op.create_table(
        "turnlog_disabled_folder_skills",
        Column("org_id", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_skill_stamps",
        Column("org_id", Text, primary_key=True),
        Column("stamp", Text, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_outbox",
        Column("webhook_id", Text, primary_key=True),
        Column("address", Text, nullable=False),
        Column("thread_key", BigInteger, nullable=False),
        Column("body", LargeBinary, nullable=False),
        Column("tries", Integer, nullable=False),
        Column("due_ms", BigInteger, nullable=False),
        Index("turnlog_outbox_by_due", "address", "due_ms"),
        Index("turnlog_outbox_by_thread", "thread_key"),
    )
    op.create_table(
        "turnlog_schedules",
        Column("schedule_id", Text, primary_key=True),
        Column("org_id", Text, nullable=False),
        Column("user_id", Text, nullable=False),
        Column("definition", LargeBinary, nullable=False),
        Column("rights", LargeBinary, nullable=False),
        Column("status", Text, nullable=False),
        Column("next_ms", BigInteger),
        Column("revision", BigInteger, nullable=False),
        Column("firings", BigInteger, nullable=False),
        Column("last_turn_id", Text),
        Column("created_ms", BigInteger, nullable=False),
        Column("pruned_firings", BigInteger, nullable=False, server_default="0"),
        Index("turnlog_schedules_by_user", "org_id", "user_id"),
        Index("turnlog_schedules_by_time", "next_ms"),
    )
    op.create_table(
        "turnlog_firings",
        Column("schedule_id", Text, primary_key=True),
        Column("number", BigInteger, primary_key=True),
        Column("org_id", Text, nullable=False),
        Column("user_id", Text, nullable=False),
        Column("due_ms", BigInteger),
        Column("key_hash", Text),
        Column("fired_ms", BigInteger, nullable=False),
        Column("outcome", Text, nullable=False),
        Column("reason", Text),
        Column("count", Integer, nullable=False),
        Column("thread_id", Text),
        Column("turn_id", Text),
        Index("turnlog_firings_once", "schedule_id", "due_ms", unique=True),
        Index("turnlog_firings_by_key", "schedule_id", "key_hash", unique=True),
        Index("turnlog_firings_by_turn", "turn_id", unique=True),
        Index("turnlog_firings_by_user", "org_id", "user_id", "schedule_id", "number"),
        sqlite_with_rowid=False,
    )
