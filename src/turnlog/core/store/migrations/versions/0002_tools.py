"""Claims, inputs, the ledgers of tool calls, connections and memories."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _create_indexes_of_the_log()
    _create_ledgers()
    _create_holdings()
    # A reader of schema 1 would skip the events about approvals.
    op.execute("UPDATE turnlog_facts SET value = 2 WHERE name = 'oldest_reader'")


def _create_indexes_of_the_log() -> None:
    op.create_table(
        "turnlog_claims",
        sa.Column("thread_key", sa.BigInteger, primary_key=True),
        sa.Column("call_id", sa.Text, primary_key=True),
        sa.Column("turn_id", sa.Text, nullable=False),
        sa.Column("seq", sa.BigInteger, nullable=False),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("identity", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("result_seq", sa.BigInteger),
        sa.Column("recorded_seq", sa.BigInteger),
        sa.Column("effect", sa.Text, nullable=False),
        sa.Column("connection_id", sa.Text),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("root_thread_key", sa.BigInteger, nullable=False),
        sa.Column("root_turn_id", sa.Text, nullable=False),
        sa.Column("ordinal", sa.BigInteger, nullable=False),
        sa.Index("turnlog_claims_by_identity", "root_thread_key", "identity", "ordinal"),
        sa.Index("turnlog_claims_in_order", "root_thread_key", "ordinal"),
        sa.Index("turnlog_claims_by_recording", "thread_key", "recorded_seq"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_inputs",
        sa.Column("input_id", sa.Text, primary_key=True),
        sa.Column("thread_key", sa.BigInteger, nullable=False),
        sa.Column("turn_id", sa.Text, nullable=False),
        sa.Column("call_id", sa.Text, nullable=False),
        sa.Column("seq", sa.BigInteger, nullable=False),
        sa.Column("resolved_seq", sa.BigInteger),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("identity", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("deferred", sa.Boolean, nullable=False),
        sa.Column("held", sa.Boolean, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("remember", sa.Boolean, nullable=False),
        sa.Column("follow_up_turn_id", sa.Text),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sa.Column("expires_ms", sa.BigInteger, nullable=False),
        sa.Index("turnlog_inputs_by_thread", "thread_key", "status"),
        sa.Index("turnlog_inputs_by_expiry", "status", "expires_ms"),
        sqlite_with_rowid=False,
    )


def _create_ledgers() -> None:
    op.create_table(
        "turnlog_counts",
        sa.Column("call_id", sa.Text, primary_key=True),
        sa.Column("org_id", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("thread_key", sa.BigInteger, nullable=False),
        sa.Column("turn_id", sa.Text, nullable=False),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("effect", sa.Text, nullable=False),
        sa.Column("time_ms", sa.BigInteger, nullable=False),
        sa.Index("turnlog_counts_by_org", "org_id", "time_ms"),
        sa.Index("turnlog_counts_by_user", "org_id", "user_id", "time_ms"),
        sa.Index("turnlog_counts_by_thread", "thread_key", "turn_id"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_audit",
        sa.Column("entry_id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("org_id", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("time_ms", sa.BigInteger, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("detail", sa.LargeBinary, nullable=False),
        sa.Index("turnlog_audit_by_org", "org_id", "entry_id"),
    )


def _create_holdings() -> None:
    op.create_table(
        "turnlog_disabled_tools",
        sa.Column("org_id", sa.Text, primary_key=True),
        sa.Column("tool", sa.Text, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_connections",
        sa.Column("connection_id", sa.Text, primary_key=True),
        sa.Column("org_id", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text),
        sa.Column("provider", sa.Text, nullable=False),
        sa.Column("label", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("sealed", sa.LargeBinary),
        sa.Column("updated_ms", sa.BigInteger, nullable=False),
        sa.Index("turnlog_connections_by_owner", "org_id", "user_id"),
    )
    op.create_table(
        "turnlog_memories",
        sa.Column("org_id", sa.Text, primary_key=True),
        sa.Column("user_id", sa.Text, primary_key=True),
        sa.Column("memory_id", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
    )
