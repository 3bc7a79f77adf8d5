"""Cold storage for old large events, and what retention looks things up by."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "turnlog_cold_events",
        sa.Column("thread_key", sa.BigInteger, primary_key=True),
        sa.Column("seq", sa.BigInteger, primary_key=True),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Column("private", sa.LargeBinary),
    )
    op.add_column("turnlog_threads", sa.Column("cooled_seq", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("turnlog_schedules", sa.Column("pruned_firings", sa.BigInteger, nullable=False, server_default="0"))
    has_root = sa.text("root_turn_id IS NOT NULL")
    op.create_index(
        "turnlog_turns_by_root", "turnlog_turns", ["root_turn_id"], sqlite_where=has_root, postgresql_where=has_root
    )
    op.create_index("turnlog_job_deliveries_by_job", "turnlog_job_deliveries", ["job_id"])
    # An earlier release would serve a cold event as empty, and would leave it behind when its thread is deleted.
    op.execute("UPDATE turnlog_facts SET value = 12 WHERE name = 'oldest_reader'")
