"""Threads, their logs, and the tables that index them."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    facts = op.create_table(
        "turnlog_facts",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.bulk_insert(facts, [{"name": "oldest_reader", "value": 1}, {"name": "epoch", "value": 0}])
    _create_threads()
    _create_turns()
    _create_content()


def _create_threads() -> None:
    op.create_table(
        "turnlog_threads",
        sa.Column("thread_key", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("org_id", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("thread_id", sa.Text, nullable=False),
        sa.Column("thread_class", sa.Text, nullable=False),
        sa.Column("title", sa.Text, nullable=False),
        sa.Column("metadata", sa.LargeBinary),
        sa.Column("head_turn_id", sa.Text),
        sa.Column("tip", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("fence", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("closed", sa.Boolean, nullable=False),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sa.Column("updated_ms", sa.BigInteger, nullable=False),
        sa.Index("turnlog_threads_by_id", "org_id", "user_id", "thread_id", unique=True),
        sa.Index("turnlog_threads_by_time", "org_id", "user_id", "thread_class", "updated_ms", "thread_key"),
        sa.Index(
            "turnlog_threads_closed",
            "thread_key",
            sqlite_where=sa.text("closed = 1"),
            postgresql_where=sa.text("closed"),
        ),
        sqlite_autoincrement=True,
    )


def _create_turns() -> None:
    op.create_table(
        "turnlog_turns",
        sa.Column("turn_id", sa.Text, primary_key=True),
        sa.Column("thread_key", sa.BigInteger, nullable=False),
        sa.Column("parent_turn_id", sa.Text),
        sa.Column("root_turn_id", sa.Text),
        sa.Column("first_seq", sa.BigInteger, nullable=False),
        sa.Column("end_seq", sa.BigInteger),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("cancelling", sa.Boolean, nullable=False),
        sa.Column("steers", sa.Integer, nullable=False, server_default="0"),
        sa.Column("agent", sa.Text, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("partial_reason", sa.Text),
        sa.Column("error", sa.LargeBinary),
        sa.Column("input_tokens", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("output_tokens", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("cost_nano_usd", sa.BigInteger),
        sa.Column("attempts", sa.Integer, nullable=False, server_default="0"),
        sa.Column("worked_ms", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sa.Index("turnlog_turns_by_thread", "thread_key", "first_seq", unique=True),
        sa.Index(
            "turnlog_turns_unfinished",
            "thread_key",
            "first_seq",
            sqlite_where=sa.text("end_seq IS NULL"),
            postgresql_where=sa.text("end_seq IS NULL"),
        ),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_admissions",
        sa.Column("thread_key", sa.BigInteger, primary_key=True),
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("request_hash", sa.Text, nullable=False),
        sa.Column("turn_id", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )


def _create_content() -> None:
    op.create_table(
        "turnlog_events",
        sa.Column("thread_key", sa.BigInteger, primary_key=True),
        sa.Column("seq", sa.BigInteger, primary_key=True),
        sa.Column("turn_id", sa.Text),
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("overflow_id", sa.Text),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Column("private", sa.LargeBinary),
    )
    op.create_table(
        "turnlog_artifacts",
        sa.Column("thread_key", sa.BigInteger, primary_key=True),
        sa.Column("artifact_id", sa.Text, primary_key=True),
        sa.Column("deflated", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "turnlog_prompts",
        sa.Column("hash", sa.Text, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "turnlog_prompt_uses",
        sa.Column("thread_key", sa.BigInteger, primary_key=True),
        sa.Column("hash", sa.Text, primary_key=True),
        sa.Index("turnlog_prompt_uses_by_hash", "hash"),
        sqlite_with_rowid=False,
    )
