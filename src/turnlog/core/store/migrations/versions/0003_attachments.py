"""Attachments."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "turnlog_attachments",
        sa.Column("attachment_id", sa.Text, primary_key=True),
        sa.Column("org_id", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("media_type", sa.Text, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "turnlog_unsent_attachments",
        sa.Column("attachment_id", sa.Text, primary_key=True),
        sa.Column("uploaded_ms", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_attachment_uses",
        sa.Column("thread_key", sa.BigInteger, primary_key=True),
        sa.Column("attachment_id", sa.Text, primary_key=True),
        sa.Index("turnlog_attachment_uses_by_id", "attachment_id"),
        sqlite_with_rowid=False,
    )
    # A reader of schema 2 would leave a deleted thread's attachments behind.
    op.execute("UPDATE turnlog_facts SET value = 3 WHERE name = 'oldest_reader'")
