"""Schedules, and the ledger of their firings."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.create_table(
        "turnlog_schedules",
        sa.Column("schedule_id", sa.Text, primary_key=True),
        sa.Column("org_id", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("definition", sa.LargeBinary, nullable=False),
        sa.Column("rights", sa.LargeBinary, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("next_ms", sa.BigInteger),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("firings", sa.BigInteger, nullable=False),
        sa.Column("last_turn_id", sa.Text),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
    )
    op.create_index("turnlog_schedules_by_user", "turnlog_schedules", ["org_id", "user_id"])
    op.create_index("turnlog_schedules_by_time", "turnlog_schedules", ["next_ms"])
    op.create_table(
        "turnlog_firings",
        sa.Column("schedule_id", sa.Text, primary_key=True),
        sa.Column("number", sa.BigInteger, primary_key=True),
        sa.Column("org_id", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("due_ms", sa.BigInteger),
        sa.Column("key_hash", sa.Text),
        sa.Column("fired_ms", sa.BigInteger, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("count", sa.Integer, nullable=False),
        sa.Column("thread_id", sa.Text),
        sa.Column("turn_id", sa.Text),
        sqlite_with_rowid=False,
    )
    op.create_index("turnlog_firings_once", "turnlog_firings", ["schedule_id", "due_ms"], unique=True)
    op.create_index("turnlog_firings_by_key", "turnlog_firings", ["schedule_id", "key_hash"], unique=True)
    op.create_index("turnlog_firings_by_turn", "turnlog_firings", ["turn_id"], unique=True)
    op.create_index("turnlog_firings_by_user", "turnlog_firings", ["org_id", "user_id", "schedule_id", "number"])
    # An earlier release would let a run ask where it must not, and would leave an erased user's schedules behind.
    op.execute("UPDATE turnlog_facts SET value = 11 WHERE name = 'oldest_reader'")
