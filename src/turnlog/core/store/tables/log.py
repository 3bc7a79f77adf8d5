"""The tables of threads, events, turns, idempotency keys and step links."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, PrimaryKeyConstraint, Table, Text, text

from turnlog.core.store.tables.base import SerialKey, metadata, partial_index

# `cooled_seq`: how far its log has been searched for events to move to `cold_events`.
# `lineage`: in a fork, the key of the thread that its line of forks began with, which may since have been deleted.
threads = Table(
    "turnlog_threads",
    metadata,
    Column("thread_key", SerialKey, primary_key=True),
    Column("org_id", Text, nullable=False),
    Column("user_id", Text, nullable=False),
    Column("thread_id", Text, nullable=False),
    Column("thread_class", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("metadata", LargeBinary),
    Column("head_turn_id", Text),
    Column("tip", BigInteger, nullable=False, server_default="0"),
    Column("fence", BigInteger, nullable=False, server_default="0"),
    Column("closed", Boolean, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
    Column("updated_ms", BigInteger, nullable=False),
    Column("profile", Text),
    Column("erasures", Integer, nullable=False, server_default="0"),
    Column("cooled_seq", BigInteger, nullable=False, server_default="0"),
    Column("lineage", BigInteger),
    Index("turnlog_threads_by_id", "org_id", "user_id", "thread_id", unique=True),
    Index("turnlog_threads_by_time", "org_id", "user_id", "thread_class", "updated_ms", "thread_key"),
    Index("turnlog_threads_by_org", "org_id", "thread_class", "updated_ms", "thread_key"),
    Index("turnlog_threads_closed", "thread_key", sqlite_where=text("closed = 1"), postgresql_where=text("closed")),
    sqlite_autoincrement=True,
)

events = Table(
    "turnlog_events",
    metadata,
    Column("thread_key", BigInteger, nullable=False),
    Column("seq", BigInteger, nullable=False),
    Column("turn_id", Text),
    Column("type", Text, nullable=False),
    Column("overflow_id", Text),
    Column("body", LargeBinary, nullable=False),
    Column("private", LargeBinary),
    Column("checksum", BigInteger, nullable=False),
    PrimaryKeyConstraint("thread_key", "seq"),
)

# The two parts of an old, large event, each compressed. Its row in `events` stays, with an empty `body` and no
# `private`, so select those through `event_bytes.STORED`.
cold_events = Table(
    "turnlog_cold_events",
    metadata,
    Column("thread_key", BigInteger, primary_key=True),
    Column("seq", BigInteger, primary_key=True),
    Column("body", LargeBinary, nullable=False),
    Column("private", LargeBinary),
)

# An index of the log, except `attempts` and `worked_ms`, which describe the processes that ran the turn.
# `requeued_seq`: its last `turn_requeued` event, which then replaces `first_seq` in the queue's order.
turns = Table(
    "turnlog_turns",
    metadata,
    Column("turn_id", Text, primary_key=True),
    Column("thread_key", BigInteger, nullable=False),
    Column("parent_turn_id", Text),
    Column("root_turn_id", Text),
    Column("first_seq", BigInteger, nullable=False),
    Column("end_seq", BigInteger),
    Column("status", Text, nullable=False),
    Column("cancelling", Boolean, nullable=False),
    Column("steers", Integer, nullable=False, server_default="0"),
    Column("agent", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("partial_reason", Text),
    Column("error", LargeBinary),
    Column("input_tokens", BigInteger, nullable=False, server_default="0"),
    Column("output_tokens", BigInteger, nullable=False, server_default="0"),
    Column("cost_nano_usd", BigInteger),
    Column("attempts", Integer, nullable=False, server_default="0"),
    Column("worked_ms", BigInteger, nullable=False, server_default="0"),
    Column("created_ms", BigInteger, nullable=False),
    Column("cached_tokens", BigInteger, nullable=False, server_default="0"),
    Column("reasoning_tokens", BigInteger, nullable=False, server_default="0"),
    Column("unpriced_tokens", BigInteger, nullable=False, server_default="0"),
    Column("estimates", Integer, nullable=False, server_default="0"),
    Column("wake_ms", BigInteger),
    Column("requeued_seq", BigInteger),
    partial_index("turnlog_turns_paused", "wake_ms", where="wake_ms IS NOT NULL"),
    partial_index("turnlog_turns_by_root", "root_turn_id", where="root_turn_id IS NOT NULL"),
    partial_index("turnlog_turns_moving", "thread_key", where="end_seq IS NULL AND status != 'waiting'"),
    Index("turnlog_turns_by_thread", "thread_key", "first_seq", unique=True),
    partial_index("turnlog_turns_unfinished", "thread_key", "first_seq", where="end_seq IS NULL"),
    sqlite_with_rowid=False,
)

admissions = Table(
    "turnlog_admissions",
    metadata,
    Column("thread_key", BigInteger, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("request_hash", Text, nullable=False),
    Column("turn_id", Text, nullable=False),
    sqlite_with_rowid=False,
)

# Idempotency keys that were used in a store which a restore replaced, and whose turns the backup lacks. `scope` is the
# id of a thread or of a schedule, which may not exist here.
carried_keys = Table(
    "turnlog_carried_keys",
    metadata,
    Column("org_id", Text, primary_key=True),
    Column("user_id", Text, primary_key=True),
    Column("scope", Text, primary_key=True),
    Column("key_hash", Text, primary_key=True),
    Column("expires_ms", BigInteger),
    sqlite_with_rowid=False,
)

# Each step's thread and its parent. `told_seq` is the step's last event that concerns the parent, and `heard_seq` the
# last that the parent has read. So a step's end makes its parent runnable without locking the parent's thread.
steps = Table(
    "turnlog_steps",
    metadata,
    Column("thread_key", BigInteger, primary_key=True, autoincrement=False),
    Column("call_id", Text, nullable=False),
    Column("step_id", Text, nullable=False),
    Column("parent_thread_key", BigInteger, nullable=False),
    Column("parent_turn_id", Text, nullable=False),
    Column("root_thread_key", BigInteger, nullable=False),
    Column("root_turn_id", Text, nullable=False),
    Column("told_seq", BigInteger, nullable=False),
    Column("heard_seq", BigInteger, nullable=False),
    Index("turnlog_steps_by_parent", "parent_thread_key", "parent_turn_id"),
    Index("turnlog_steps_by_root", "root_thread_key"),
    partial_index("turnlog_steps_with_news", "thread_key", where="told_seq > heard_seq"),
)
