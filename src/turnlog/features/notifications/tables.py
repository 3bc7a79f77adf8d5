"""The table of notifications that have yet to be delivered."""

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, Table, Text

from turnlog.core.store.tables.base import metadata

# A row holds ids, never content. `address` is the NAME of a `[notifications.NAME]`. An attempt starts by incrementing
# `tries` and moving `due_ms` past its timeout, so if its process dies the row becomes due again.
outbox = Table(
    "turnlog_outbox",
    metadata,
    Column("webhook_id", Text, primary_key=True),
    Column("address", Text, nullable=False),
    Column("thread_key", BigInteger, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Column("tries", Integer, nullable=False),
    Column("due_ms", BigInteger, nullable=False),
    Index("turnlog_outbox_by_due", "address", "due_ms"),
    Index("turnlog_outbox_by_thread", "thread_key"),
)
