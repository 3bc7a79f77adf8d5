"""The tables of charges, daily totals and budget reservations."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, Table, Text

from turnlog.core.store.tables.base import metadata

# The ledger: one row for each model attempt, and for each call that is metered or reported a cost. It holds no content
# and outlives threads. `kind` is `model` or `tool`, and `name` names it. A model's `purpose` is `reply` or `summary`.
# `outcome` is `ok`, or an error code. A null cost is unknown, not zero.
charges = Table(
    "turnlog_charges",
    metadata,
    Column("root_turn_id", Text, primary_key=True),
    Column("charge_id", Text, primary_key=True),
    Column("org_id", Text, nullable=False),
    Column("user_id", Text, nullable=False),
    Column("time_ms", BigInteger, nullable=False),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("purpose", Text),
    Column("outcome", Text, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("cached_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("reasoning_tokens", BigInteger, nullable=False),
    Column("cost_nano_usd", BigInteger),
    Column("estimated", Boolean, nullable=False),
    Index("turnlog_charges_by_time", "org_id", "time_ms"),
    sqlite_with_rowid=False,
)

# The ledger's sums, for the daily limits. `day` counts days since 1970, in UTC.
daily_spend = Table(
    "turnlog_daily_spend",
    metadata,
    Column("org_id", Text, primary_key=True),
    Column("day", Integer, primary_key=True),
    Column("user_id", Text, primary_key=True),
    Column("cost_nano_usd", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# Budget reserved for calls in progress. The `input_` columns are what a call is charged if its process dies.
reservations = Table(
    "turnlog_reservations",
    metadata,
    Column("turn_id", Text, primary_key=True),
    Column("charge_id", Text, primary_key=True),
    Column("root_turn_id", Text, nullable=False),
    Column("org_id", Text, nullable=False),
    Column("user_id", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("purpose", Text),
    Column("nano_usd", BigInteger, nullable=False),
    Column("unpriced_tokens", BigInteger, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("input_nano_usd", BigInteger),
    Column("expires_ms", BigInteger, nullable=False),
    sqlite_with_rowid=False,
)
