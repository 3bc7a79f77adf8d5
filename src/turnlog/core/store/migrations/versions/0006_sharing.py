"""Shared threads, approvers, erasure, and the store's id."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "turnlog_shares",
        sa.Column("thread_key", sa.BigInteger, primary_key=True),
        sa.Column("reader_id", sa.Text, primary_key=True),
        sa.Column("org_id", sa.Text, nullable=False),
        sa.Column("created_ms", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("turnlog_shares_by_reader", "turnlog_shares", ["org_id", "reader_id"])
    op.add_column("turnlog_inputs", sa.Column("approver", sa.Text))
    op.add_column("turnlog_inputs", sa.Column("needs_another", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("turnlog_threads", sa.Column("erasures", sa.Integer, nullable=False, server_default="0"))
    op.execute(f"INSERT INTO turnlog_facts (name, value) VALUES ('store_id', {secrets.randbits(48)})")
