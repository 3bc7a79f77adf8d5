"""The threads of steps."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "turnlog_steps",
        sa.Column("thread_key", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("call_id", sa.Text, nullable=False),
        sa.Column("step_id", sa.Text, nullable=False),
        sa.Column("parent_thread_key", sa.BigInteger, nullable=False),
        sa.Column("parent_turn_id", sa.Text, nullable=False),
        sa.Column("root_thread_key", sa.BigInteger, nullable=False),
        sa.Column("root_turn_id", sa.Text, nullable=False),
        sa.Column("told_seq", sa.BigInteger, nullable=False),
        sa.Column("heard_seq", sa.BigInteger, nullable=False),
    )
    op.create_index("turnlog_steps_by_parent", "turnlog_steps", ["parent_thread_key", "parent_turn_id"])
    op.create_index("turnlog_steps_by_root", "turnlog_steps", ["root_thread_key"])
    # An earlier release would run a step as a chat, with no share and all of its agent's tools.
    op.execute("UPDATE turnlog_facts SET value = 8 WHERE name = 'oldest_reader'")
