"""What users and organisations keep outside any thread."""

from sqlalchemy import BigInteger, Column, Index, LargeBinary, Table, Text

from turnlog.core.store.tables.base import metadata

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


# Profiles that an admin made. Those of the configuration are not here.
profiles = Table(
    "turnlog_profiles",
    metadata,
    Column("org_id", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("settings", LargeBinary, nullable=False),
    sqlite_with_rowid=False,
)

disabled_tools = Table(
    "turnlog_disabled_tools",
    metadata,
    Column("org_id", Text, primary_key=True),
    Column("tool", Text, primary_key=True),
    sqlite_with_rowid=False,
)
