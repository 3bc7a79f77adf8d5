"""Notifications that have yet to be delivered."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "turnlog_outbox",
        sa.Column("webhook_id", sa.Text, primary_key=True),
        sa.Column("address", sa.Text, nullable=False),
        sa.Column("thread_key", sa.BigInteger, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Column("tries", sa.Integer, nullable=False),
        sa.Column("due_ms", sa.BigInteger, nullable=False),
    )
    op.create_index("turnlog_outbox_by_due", "turnlog_outbox", ["address", "due_ms"])
    op.create_index("turnlog_outbox_by_thread", "turnlog_outbox", ["thread_key"])
