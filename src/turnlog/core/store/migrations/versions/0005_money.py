"""The ledger of money, reservations, profiles and paused turns."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("turnlog_threads", sa.Column("profile", sa.Text))
    for name in ("cached_tokens", "reasoning_tokens", "unpriced_tokens"):
        op.add_column("turnlog_turns", sa.Column(name, sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("turnlog_turns", sa.Column("estimates", sa.Integer, nullable=False, server_default="0"))
    op.add_column("turnlog_turns", sa.Column("wake_ms", sa.BigInteger))
    paused = sa.text("wake_ms IS NOT NULL")
    op.create_index("turnlog_turns_paused", "turnlog_turns", ["wake_ms"], sqlite_where=paused, postgresql_where=paused)
    op.create_table(
        "turnlog_charges",
        sa.Column("root_turn_id", sa.Text, primary_key=True),
        sa.Column("charge_id", sa.Text, primary_key=True),
        sa.Column("org_id", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("time_ms", sa.BigInteger, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("purpose", sa.Text),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("input_tokens", sa.BigInteger, nullable=False),
        sa.Column("cached_tokens", sa.BigInteger, nullable=False),
        sa.Column("output_tokens", sa.BigInteger, nullable=False),
        sa.Column("reasoning_tokens", sa.BigInteger, nullable=False),
        sa.Column("cost_nano_usd", sa.BigInteger),
        sa.Column("estimated", sa.Boolean, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_index("turnlog_charges_by_time", "turnlog_charges", ["org_id", "time_ms"])
    op.create_table(
        "turnlog_daily_spend",
        sa.Column("org_id", sa.Text, primary_key=True),
        sa.Column("day", sa.Integer, primary_key=True),
        sa.Column("user_id", sa.Text, primary_key=True),
        sa.Column("cost_nano_usd", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_reservations",
        sa.Column("turn_id", sa.Text, primary_key=True),
        sa.Column("charge_id", sa.Text, primary_key=True),
        sa.Column("root_turn_id", sa.Text, nullable=False),
        sa.Column("org_id", sa.Text, nullable=False),
        sa.Column("user_id", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("purpose", sa.Text),
        sa.Column("nano_usd", sa.BigInteger, nullable=False),
        sa.Column("unpriced_tokens", sa.BigInteger, nullable=False),
        sa.Column("input_tokens", sa.BigInteger, nullable=False),
        sa.Column("input_nano_usd", sa.BigInteger),
        sa.Column("expires_ms", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "turnlog_profiles",
        sa.Column("org_id", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("settings", sa.LargeBinary, nullable=False),
        sqlite_with_rowid=False,
    )
