"""The table of memories."""

from sqlalchemy import BigInteger, Column, Table, Text

from turnlog.core.store.tables.base import metadata

memories = Table(
    "turnlog_memories",
    metadata,
    Column("org_id", Text, primary_key=True),
    Column("user_id", Text, primary_key=True),
    Column("memory_id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("created_ms", BigInteger, nullable=False),
)
