"""Indexes that keep the engine's sweep, and the lists of inputs and threads, from reading more than they return."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    for name in ("org_id", "user_id"):
        op.add_column("turnlog_inputs", sa.Column(name, sa.Text, nullable=False, server_default=""))
    op.execute(
        "UPDATE turnlog_inputs SET (org_id, user_id) = "
        "(SELECT org_id, user_id FROM turnlog_threads WHERE thread_key = turnlog_inputs.thread_key)"
    )
    in_order = ["status", "created_ms", "thread_key", "seq"]
    op.create_index("turnlog_inputs_by_org", "turnlog_inputs", ["org_id", *in_order])
    op.create_index("turnlog_inputs_by_user", "turnlog_inputs", ["org_id", "user_id", *in_order])
    op.create_index("turnlog_inputs_by_approver", "turnlog_inputs", ["org_id", "approver", *in_order])
    op.create_index("turnlog_threads_by_org", "turnlog_threads", ["org_id", "thread_class", "updated_ms", "thread_key"])
    for name, table, condition in (
        ("turnlog_turns_moving", "turnlog_turns", sa.text("end_seq IS NULL AND status != 'waiting'")),
        ("turnlog_steps_with_news", "turnlog_steps", sa.text("told_seq > heard_seq")),
    ):
        op.create_index(name, table, ["thread_key"], sqlite_where=condition, postgresql_where=condition)
    # An earlier release would store inputs that no list shows.
    op.execute("UPDATE turnlog_facts SET value = 13 WHERE name = 'oldest_reader'")
