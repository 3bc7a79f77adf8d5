"""The tables of tool calls: claims, inputs, counts, jobs, connections and disabled tools."""

from sqlalchemy import BigInteger, Boolean, Column, Index, LargeBinary, Table, Text, false

from turnlog.core.store.tables.base import metadata, partial_index

# An index of the log: each write or send that was started. `ordinal` orders those of a thread and of all that its
# turns started.
claims = Table(
    "turnlog_claims",
    metadata,
    Column("thread_key", BigInteger, primary_key=True),
    Column("call_id", Text, primary_key=True),
    Column("turn_id", Text, nullable=False),
    Column("seq", BigInteger, nullable=False),
    Column("tool", Text, nullable=False),
    Column("identity", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("result_seq", BigInteger),
    Column("recorded_seq", BigInteger),
    Column("effect", Text, nullable=False),
    Column("connection_id", Text),
    Column("key", Text, nullable=False),
    Column("root_thread_key", BigInteger, nullable=False),
    Column("root_turn_id", Text, nullable=False),
    Column("ordinal", BigInteger, nullable=False),
    partial_index("turnlog_claims_unknown", "tool", "root_thread_key", where="state = 'unknown'"),
    Index("turnlog_claims_by_identity", "root_thread_key", "identity", "ordinal"),
    Index("turnlog_claims_in_order", "root_thread_key", "ordinal"),
    Index("turnlog_claims_by_recording", "thread_key", "recorded_seq"),
    sqlite_with_rowid=False,
)

# An index of the log: each request to a person.
inputs = Table(
    "turnlog_inputs",
    metadata,
    Column("input_id", Text, primary_key=True),
    Column("thread_key", BigInteger, nullable=False),
    Column("turn_id", Text, nullable=False),
    Column("call_id", Text, nullable=False),
    Column("seq", BigInteger, nullable=False),
    Column("resolved_seq", BigInteger),
    Column("tool", Text, nullable=False),
    Column("identity", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("deferred", Boolean, nullable=False),
    Column("held", Boolean, nullable=False),
    Column("status", Text, nullable=False),
    Column("remember", Boolean, nullable=False),
    Column("follow_up_turn_id", Text),
    Column("created_ms", BigInteger, nullable=False),
    Column("expires_ms", BigInteger, nullable=False),
    Column("approver", Text),
    Column("needs_another", Boolean, nullable=False, server_default=false()),
    Column("org_id", Text, nullable=False, server_default=""),
    Column("user_id", Text, nullable=False, server_default=""),
    Index("turnlog_inputs_by_org", "org_id", "status", "created_ms", "thread_key", "seq"),
    Index("turnlog_inputs_by_user", "org_id", "user_id", "status", "created_ms", "thread_key", "seq"),
    Index("turnlog_inputs_by_approver", "org_id", "approver", "status", "created_ms", "thread_key", "seq"),
    Index("turnlog_inputs_by_thread", "thread_key", "status"),
    Index("turnlog_inputs_by_expiry", "status", "expires_ms"),
    sqlite_with_rowid=False,
)

# A ledger without content, for rules that count. It outlives threads, so that deleting one refunds nothing.
counts = Table(
    "turnlog_counts",
    metadata,
    Column("call_id", Text, primary_key=True),
    Column("org_id", Text, nullable=False),
    Column("user_id", Text, nullable=False),
    Column("thread_key", BigInteger, nullable=False),
    Column("turn_id", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("effect", Text, nullable=False),
    Column("time_ms", BigInteger, nullable=False),
    Index("turnlog_counts_by_org", "org_id", "time_ms"),
    Index("turnlog_counts_by_user", "org_id", "user_id", "time_ms"),
    Index("turnlog_counts_by_thread", "thread_key", "turn_id"),
    sqlite_with_rowid=False,
)

# A job holds no content and outlives its thread, so that a late cost can still be charged. `state`: `reserved`,
# `submitted`, `refused`, or a report's status. `report_seq` is the event of the final report. Until that arrives, or
# until `held_until_ms`, the budget counts `max_nano_usd` as spent. `late_nano_usd` is a cost that arrived after the
# call's end, and so is in no turn's events.
jobs = Table(
    "turnlog_jobs",
    metadata,
    Column("job_id", Text, primary_key=True),
    Column("provider", Text, nullable=False),
    Column("vendor_id", Text),
    Column("state", Text, nullable=False),
    Column("org_id", Text, nullable=False),
    Column("user_id", Text, nullable=False),
    Column("thread_key", BigInteger, nullable=False),
    Column("turn_id", Text, nullable=False),
    Column("root_turn_id", Text, nullable=False),
    Column("call_id", Text, nullable=False),
    Column("tool", Text, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
    Column("report_seq", BigInteger),
    Column("max_nano_usd", BigInteger),
    Column("held_until_ms", BigInteger),
    Column("late_nano_usd", BigInteger),
    Index("turnlog_jobs_by_root", "root_turn_id"),
    Index("turnlog_jobs_by_thread", "thread_key"),
    partial_index("turnlog_jobs_held", "org_id", "held_until_ms", where="held_until_ms IS NOT NULL"),
    sqlite_with_rowid=False,
)

# A signature does not cover the URL, so each delivery is tied to the first job that it came for.
deliveries = Table(
    "turnlog_job_deliveries",
    metadata,
    Column("provider", Text, primary_key=True),
    Column("delivery_hash", Text, primary_key=True),
    Column("job_id", Text, nullable=False),
    Index("turnlog_job_deliveries_by_job", "job_id"),
    sqlite_with_rowid=False,
)


# With no `user_id`, a connection is the organisation's.
connections = Table(
    "turnlog_connections",
    metadata,
    Column("connection_id", Text, primary_key=True),
    Column("org_id", Text, nullable=False),
    Column("user_id", Text),
    Column("provider", Text, nullable=False),
    Column("label", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("sealed", LargeBinary),
    Column("updated_ms", BigInteger, nullable=False),
    Index("turnlog_connections_by_owner", "org_id", "user_id"),
)


disabled_tools = Table(
    "turnlog_disabled_tools",
    metadata,
    Column("org_id", Text, primary_key=True),
    Column("tool", Text, primary_key=True),
    sqlite_with_rowid=False,
)
