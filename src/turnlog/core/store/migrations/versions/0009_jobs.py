"""Providers' jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "turnlog_jobs",
        sa.Column("job_id", sa.Text, primary_key=True),
        sa.Column("provider", sa.Text, nullable=False),
        sa.Column("vendor_id", sa.Text),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("org_id", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("thread_key", sa.BigInteger, nullable=False),
        sa.Column("turn_id", sa.Text, nullable=False),
        sa.Column("root_turn_id", sa.Text, nullable=False),
        sa.Column("call_id", sa.Text, nullable=False),
        sa.Column("tool", sa.Text, nullable=False),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sa.Column("report_seq", sa.BigInteger),
        sa.Column("max_nano_usd", sa.BigInteger),
        sa.Column("held_until_ms", sa.BigInteger),
        sa.Column("late_nano_usd", sa.BigInteger),
        sqlite_with_rowid=False,
    )
    is_held = sa.text("held_until_ms IS NOT NULL")
    op.create_index("turnlog_jobs_by_root", "turnlog_jobs", ["root_turn_id"])
    op.create_index("turnlog_jobs_by_thread", "turnlog_jobs", ["thread_key"])
    op.create_index(
        "turnlog_jobs_held", "turnlog_jobs", ["org_id", "held_until_ms"], sqlite_where=is_held, postgresql_where=is_held
    )
    op.create_table(
        "turnlog_job_deliveries",
        sa.Column("provider", sa.Text, primary_key=True),
        sa.Column("delivery_hash", sa.Text, primary_key=True),
        sa.Column("job_id", sa.Text, nullable=False),
        sqlite_with_rowid=False,
    )
    # An earlier release would take a call that waits on a job for one that waits on a person.
    op.execute("UPDATE turnlog_facts SET value = 9 WHERE name = 'oldest_reader'")
