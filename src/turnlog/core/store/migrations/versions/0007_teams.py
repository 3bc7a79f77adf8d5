"""Organisations, users, tokens and rate limits."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "turnlog_organisations",
        sa.Column("org_id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_users",
        sa.Column("org_id", sa.Text, primary_key=True),
        sa.Column("user_id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("origin", sa.Text, nullable=False),
        sa.Column("active", sa.Boolean, nullable=False),
        sa.Column("host_rights", sa.LargeBinary),
        sa.Column("identity", sa.Text),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("turnlog_users_by_identity", "turnlog_users", ["org_id", "identity"], unique=True)
    op.create_table(
        "turnlog_tokens",
        sa.Column("token_id", sa.Text, primary_key=True),
        sa.Column("secret_hash", sa.Text, nullable=False),
        sa.Column("org_id", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("scopes", sa.LargeBinary),
        sa.Column("parent_id", sa.Text),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sa.Column("expires_ms", sa.BigInteger),
        sa.Column("ceiling_ms", sa.BigInteger),
        sqlite_with_rowid=False,
    )
    op.create_index("turnlog_tokens_by_hash", "turnlog_tokens", ["secret_hash"], unique=True)
    op.create_index("turnlog_tokens_by_user", "turnlog_tokens", ["org_id", "user_id"])
    op.create_table(
        "turnlog_recent_messages",
        sa.Column("org_id", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("time_ms", sa.BigInteger, nullable=False),
    )
    op.create_index("turnlog_recent_messages_by_user", "turnlog_recent_messages", ["org_id", "user_id", "time_ms"])
    _enter_those_already_here(time.time_ns() // 1_000_000)


def _enter_those_already_here(now_ms: int) -> None:
    into_users = "INSERT INTO turnlog_users (org_id, user_id, name, role, origin, active, revision, created_ms)"
    op.execute(f"{into_users} VALUES ('default', '@owner', 'Owner', 'admin', 'owner', true, 0, {now_ms})")
    # Until now, anyone else came from a host's `authenticate`.
    op.execute(
        f"{into_users} SELECT org_id, user_id, user_id, 'member', 'host', true, 0, min(created_ms)"
        " FROM turnlog_threads WHERE user_id <> '@owner' GROUP BY org_id, user_id"
    )
    op.execute(
        "INSERT INTO turnlog_organisations (org_id, name, created_ms)"
        " SELECT org_id, org_id, min(created_ms) FROM turnlog_users GROUP BY org_id"
    )
    op.execute("INSERT INTO turnlog_facts (name, value) VALUES ('access_changes', 0)")
